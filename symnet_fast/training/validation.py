"""Everything that is decided on validation data: the quality of an epoch, and the model's calibration."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import lru_cache, partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.errors import SymNetError
from symnet_fast.metrics.attributes import aucs_of, varies
from symnet_fast.metrics.curve import sweep
from symnet_fast.metrics.pairs import rank_pairs
from symnet_fast.model.scores import text_logits
from symnet_fast.model.sharpening import scale_logits
from symnet_fast.model.symnet import SymNet
from symnet_fast.names import group_slices
from symnet_fast.progress import Progress, silent
from symnet_fast.runtime.scorer import Scorer
from symnet_fast.training.confidence import best_scores, fit_sharpness, fit_thresholds
from symnet_fast.training.cooccurrence import PRIOR_WEIGHTS, pair_prior
from symnet_fast.training.operating_points import calibrate_pairs, carry_over_pairs, exact_scorer, logits_of

# 1/16 to 16 in half octaves, nearest to 1 first so that a tie keeps the trained scale.
GAMMAS = [2 ** (step / 2) for step in sorted(range(-8, 9), key=abs)]
TEXT_WEIGHTS = [0.0, 0.125, 0.25, 0.5, 1.0, 2.0]  # 0 wins a tie, as it should where the names mean nothing

Record = dict[str, object]  # what a model's training record says of its calibration


class _Calibration(NamedTuple):
    gamma: float
    prior_weight: float
    text_weights: tuple[float, float] = (0.0, 0.0)


class Validation(ABC):
    metric: str

    def __init__(self, data: Dataset, device: torch.device) -> None:
        self._data, self._device = data, device

    def figures(self, model: SymNet) -> dict[str, float]:
        """The metric, and the log loss that breaks its ties. Both are NaN if the scores overflow."""
        logits, objects = self._scores(model)
        if not (logits.sum() + objects.sum()).isfinite():
            return {self.metric: math.nan, "log_loss": math.nan}
        return {self.metric: self._quality(model, logits, objects), "log_loss": self._log_loss(model, logits, objects)}

    @abstractmethod
    def calibrate(self, model: SymNet, text_vectors: Tensor | None = None, progress: Progress = silent) -> Record:
        """Sets the calibration of a model whose gamma is 1.

        A model of pairs also takes the `text_vectors`, with the weights that suit them.
        """

    @torch.no_grad()
    def carry_over(self, model: SymNet, chosen: SymNet) -> None:
        """Gives the calibration of `chosen` to a model that has trained on its validation rows too."""
        model.gamma.copy_(chosen.gamma)

    def scorer(self, model: SymNet) -> Scorer:
        return exact_scorer(model, self._device)

    @abstractmethod
    def _quality(self, model: SymNet, logits: Tensor, objects: Tensor) -> float: ...

    def _log_loss(self, model: SymNet, logits: Tensor, objects: Tensor) -> float:
        """Returns that of the true attributes and the true object."""
        attribute_sum = model.normalised(logits).cpu().numpy()[self._data.present].sum()
        object_sum = objects.cpu().numpy()[np.arange(len(objects)), self._data.object].sum()
        return -float(attribute_sum + object_sum) / len(logits)

    def _scores(self, model: SymNet) -> tuple[Tensor, Tensor]:
        return logits_of(self.scorer(model), self._data.features)


class PairValidation(Validation):
    """By closed-world AUC on the exact curve, or by pair accuracy if there is no curve."""

    def __init__(self, data: Dataset, pair_counts: Tensor, corrected: bool, device: torch.device) -> None:
        super().__init__(data, device)
        self._counts, self._corrected, self._seen = pair_counts, corrected, pair_counts.cpu().numpy() > 0
        self._candidates = self._seen | data.pairs_in("val")
        is_seen = self._seen.ravel()[data.pair]
        self.has_both_groups = bool(is_seen.any() and not is_seen.all())
        self.metric = "auc" if self.has_both_groups else "accuracy"

    @torch.no_grad()
    def calibrate(self, model: SymNet, text_vectors: Tensor | None = None, progress: Progress = silent) -> Record:
        logits, objects = self._scores(model)
        if text_vectors is not None:
            features = torch.from_numpy(self._data.features.astype(np.float32))
            of_text = text_logits(features, text_vectors).to(logits).split([logits.shape[1], objects.shape[1]], dim=1)

        @lru_cache(maxsize=1)  # a table of millions of pairs is slow to make
        def take_prior(weight: float) -> None:
            if self._corrected:
                model.pair_prior.copy_(pair_prior(self._counts, weight))

        def scores_at(choice: _Calibration) -> tuple[Tensor, Tensor]:
            """The model takes the choice's prior."""
            take_prior(choice.prior_weight)
            if not any(choice.text_weights):
                return choice.gamma * logits, objects
            of_attributes, of_objects = map(torch.mul, of_text, choice.text_weights)
            return choice.gamma * logits + of_attributes, (objects + of_objects).log_softmax(dim=1)

        def best_of(choices: Iterable[_Calibration]) -> _Calibration:
            by_prior = sorted(choices := list(choices), key=lambda choice: choice.prior_weight)
            qualities = {choice: self._quality(model, *scores_at(choice)) for choice in by_prior}
            return max(choices, key=qualities.__getitem__)

        scales = list(product(GAMMAS, PRIOR_WEIGHTS if self._corrected else [0.0]))
        best = best_of(_Calibration(*scale) for scale in scales)
        if text_vectors is not None:
            best = best_of(best._replace(text_weights=weights) for weights in product(TEXT_WEIGHTS, TEXT_WEIGHTS))
            best = best_of([_Calibration(*scale, best.text_weights) for scale in scales])
            model.text_vectors, model.text_weights = text_vectors.to(logits), logits.new_tensor(best.text_weights)
        model.gamma.fill_(best.gamma)
        scores = scores_at(best)
        calibrate_pairs(model, self.scorer(model), self._data, self._counts, progress)
        record = {"validation": {self.metric: self._quality(model, *scores)}}
        return record | ({"prior_weight": best.prior_weight} if self._corrected else {})

    @torch.no_grad()
    def carry_over(self, model: SymNet, chosen: SymNet) -> None:
        super().carry_over(model, chosen)
        model.text_vectors, model.text_weights = chosen.text_vectors, chosen.text_weights
        if self._corrected:
            model.pair_prior.copy_(pair_prior(self._counts, chosen.training_record["prior_weight"]))
        carry_over_pairs(model, chosen, self._counts)

    def _quality(self, model: SymNet, logits: Tensor, objects: Tensor) -> float:
        attributes, truth = model.normalised(logits), self._data.pair
        ranking = rank_pairs(attributes, objects, truth, self._seen, self._candidates, prior=model.pair_prior)
        return sweep(ranking).auc if self.has_both_groups else float(ranking.right_without_bias(top_k=1).mean())


class AttributeValidation(Validation):
    """By the mean of the attributes' AUCs. No scale changes that, so gamma is fitted by log loss."""

    metric = "mauc"

    def __init__(self, data: Dataset, device: torch.device) -> None:
        super().__init__(data, device)
        if len(data) and not varies(data.present).any():
            raise SymNetError("every validation row has the same attributes, so no epoch can be chosen; add val rows")

    @torch.no_grad()
    def calibrate(self, model: SymNet, text_vectors: Tensor | None = None, progress: Progress = silent) -> Record:
        logits, objects = self._scores(model)
        model.gamma.fill_(min(GAMMAS, key=lambda gamma: self._log_loss(model, gamma * logits, objects)))
        return {"validation": {self.metric: self._quality(model, logits, objects)}}

    def _quality(self, model: SymNet, logits: Tensor, objects: Tensor) -> float:
        return float(np.nanmean(aucs_of(self._data.present, logits.cpu().numpy())))

    def _log_loss(self, model: SymNet, logits: Tensor, objects: Tensor) -> float:
        return float(F.binary_cross_entropy_with_logits(logits, torch.from_numpy(self._data.present).to(logits)))


class GroupValidation(Validation):
    """By the mean of the groups' accuracies. Each group, and the object, then gets a temperature and thresholds."""

    metric = "accuracy"

    @torch.no_grad()
    def calibrate(self, model: SymNet, text_vectors: Tensor | None = None, progress: Progress = silent) -> Record:
        logits, objects = self._scores(model)
        sharpnesses: list[float] = []
        judged: list[tuple[Tensor, Any, Any]] = []  # each part's scores, the rows that are right, and the labelled ones
        for part_logits, right, labelled in self._parts(model, logits, objects):
            sharpness = fit_sharpness(partial(best_scores, part_logits[torch.from_numpy(labelled)]), right[labelled])
            sharpnesses.append(sharpness)
            judged.append((best_scores(part_logits, sharpness), right, labelled))
        of_attributes = np.repeat(sharpnesses[:-1], list(model.groups.values()))
        scale_logits(model, torch.from_numpy(of_attributes), sharpnesses[-1])
        scores, rights, labelleds = zip(*judged, strict=True)
        whole_tag = torch.stack(scores).prod(dim=0), np.all(rights, axis=0), np.all(labelleds, axis=0)
        thresholds = [fit_thresholds(score[rows], right[rows]) for score, right, rows in (whole_tag, *judged)]
        model.group_thresholds = torch.stack(thresholds)
        return {"validation": {self.metric: self._quality(model, logits, objects)}, "object_sharpness": sharpnesses[-1]}

    @torch.no_grad()
    def carry_over(self, model: SymNet, chosen: SymNet) -> None:
        super().carry_over(model, chosen)
        scale_logits(model, torch.ones_like(model.gamma[0]), chosen.training_record["object_sharpness"])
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
