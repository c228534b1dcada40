"""The losses and the validation of a model that gives one attribute from each of several groups."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from symnet_fast.model.scores import attribute_log_probabilities
from symnet_fast.model.symnet import SymNet
from symnet_fast.names import group_slices
from symnet_fast.progress import Progress, silent
from symnet_fast.training.batches import Batch
from symnet_fast.training.confidence import fit_sharpness, fit_thresholds
from symnet_fast.training.grid import Grid
from symnet_fast.training.multi_attribute import MultiAttribute
from symnet_fast.training.recipes import Recipe
from symnet_fast.training.validation import Validation


class GroupedAttributes(MultiAttribute):
    """As with any several attributes, except that those of a group compete."""

    def __init__(
        self, recipe: Recipe, present: Tensor, object_counts: Tensor, groups: Mapping[str, int], grid: Grid
    ) -> None:
        super().__init__(recipe, present, object_counts, grid)
        self._sizes = list(groups.values())

    def _attribute_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        """The groups' mean cross-entropy. A group in which an image has no label adds nothing."""
        return -(attribute_log_probabilities(logits, "softmax", self._sizes) * batch.attribute).sum(dim=1) / len(
            self._sizes
        )


class GroupValidation(Validation):
    """By the mean of the groups' accuracies. Each group, and the object, then gets a temperature and thresholds."""

    metric = "accuracy"

    @torch.no_grad()
    def calibrate(
        self, model: SymNet, text_vectors: Tensor | None = None, progress: Progress = silent
    ) -> dict[str, object]:
        logits, objects = self._scores(model)
        parts = self._parts(model, logits, objects)
        sharpnesses = [
            fit_sharpness(partial(_best_score, own[torch.from_numpy(rows)]), right[rows]) for own, right, rows in parts
        ]
        scores = [_best_score(own, sharpness) for (own, _, _), sharpness in zip(parts, sharpnesses, strict=True)]
        for group, sharpness in zip(group_slices(model.groups).values(), sharpnesses, strict=False):
            model.gamma[:, group] = sharpness
        _sharpen_objects(model, sharpnesses[-1])
        _, rights, labelleds = zip(*parts, strict=True)
        whole = torch.stack(scores).prod(dim=0), np.all(rights, axis=0), np.all(labelleds, axis=0)
        each = whole, *zip(scores, rights, labelleds, strict=True)
        model.group_thresholds = torch.stack([fit_thresholds(own[rows], right[rows]) for own, right, rows in each])
        return {"validation": {self.metric: self._quality(model, logits, objects)}, "object_sharpness": sharpnesses[-1]}

    @torch.no_grad()
    def carry_over(self, model: SymNet, chosen: SymNet) -> None:
        super().carry_over(model, chosen)
        _sharpen_objects(model, chosen.training_record["object_sharpness"])
        model.group_thresholds = chosen.group_thresholds

    def _quality(self, model: SymNet, logits: Tensor, objects: Tensor) -> float:
        groups = self._parts(model, logits, objects)[:-1]
        return float(np.mean([right[labelled].mean() for _, right, labelled in groups if labelled.any()] or 0))

    def _parts(
        self, model: SymNet, logits: Tensor, objects: Tensor
    ) -> list[tuple[Tensor, NDArray[np.bool_], NDArray[np.bool_]]]:
        """For each group and then the object: its logits, the rows that they get right, and those with a label."""
        groups = zip(group_slices(model.groups).values(), self._data.values.T, strict=True)
        parts = [*((logits[:, group], values - group.start) for group, values in groups), (objects, self._data.object)]
        return [(own, own.argmax(dim=1).cpu().numpy() == truth, truth >= 0) for own, truth in parts]


def _best_score(logits: Tensor, sharpness: float) -> Tensor:
    return (sharpness * logits).softmax(dim=1).amax(dim=1).cpu()


def _sharpen_objects(model: SymNet, sharpness: float) -> None:
    for parameter in model.object_head.output.parameters():
        parameter.mul_(sharpness)
