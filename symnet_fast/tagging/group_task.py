"""The task of a SymNet that gives each image one attribute from each of its groups."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.errors import SymNetError, quoted
from symnet_fast.formats.layout import Column
from symnet_fast.model.symnet import Rows
from symnet_fast.names import group_slices, values_of
from symnet_fast.options.configs import Candidates, LabelledData
from symnet_fast.progress import Progress, silent
from symnet_fast.runtime.attribute_tags import attribute_tags, group_thresholds
from symnet_fast.tagging.attribute_task import AttributeTask
from symnet_fast.tagging.deployed import Choice, Deployed, Part, targets_with
from symnet_fast.tagging.figures import Counting, ScoredSplit
from symnet_fast.tagging.symnet_task import SymNetTask, details_of
from symnet_fast.tagging.task import Ranked, refuse_options


class GroupTask(AttributeTask):
    """A row's results hold each group's `top_k` best attributes in turn."""

    ranks, labels_needed = "values in the largest group", "an `attribute_column` for each of the model's groups"

    def wide_columns(self) -> dict[str, Column]:
        columns: dict[str, Column] = {}
        for group in self.model.groups:
            columns |= {group: self.names["attribute"], f"{group}_score": float}
        columns |= self._object_columns() | {"unknown": bool}
        if self.target_precision is not None:
            parts = [part for part in (*self.model.groups, "object") if part in columns]
            columns |= dict.fromkeys(["accepted", *(f"{part}_accepted" for part in parts)], bool)
        return columns

    def wide(self, features: Rows, objects: Tensor | None) -> dict[str, Tensor]:
        details = self.details(features, 1, objects)
        row = {name: values[:, 0] for name, values in details.items()} | {"score": details["score"].prod(dim=1)}
        for place, group in enumerate(self.model.groups):
            of_attribute = {name: values for name, values in details.items() if name.startswith("attribute")}
            row |= {group + name.removeprefix("attribute"): own[:, place] for name, own in of_attribute.items()}
        return row

    def predictions(self, features: Rows, top_k: int) -> dict[str, Ranked]:
        return {"groups": self.by_name(features, min(top_k, self.count))}

    def score_split(
        self, dataset: Dataset, split: str, origin: LabelledData, progress: Progress = silent
    ) -> ScoredSplit:
        if dataset.groups and (
            others := {*map(str.casefold, dataset.groups)} - {*map(str.casefold, self.model.groups)}
        ):
            raise SymNetError(f"the model has no group {quoted(sorted(others))}; it has {quoted([*self.model.groups])}")
        return super().score_split(dataset, split, origin, progress)

    def figures(self, scored: ScoredSplit, counting: Counting = Counting()) -> dict[str, Any]:
        of_attributes, deployed = super().figures(scored, counting), self.deployed(scored)
        groups = {
            name: {
                "accuracy": part.accuracy,
                "calibration_error": part.reliability.error,
                "images": int(part.labelled.sum()),
            }
            for name, part in deployed.choices.items()
            if name in self.model.groups and part.labelled.any()
        }
        return of_attributes | {"groups": groups, "attribute_accuracy": deployed.of_kind["attribute"]}

    def deployed(self, scored: ScoredSplit, counting: Counting = Counting()) -> Deployed:
        rows, novelty, sizes = scored.rows, self._novelty_in(scored), list(self.model.groups.values())
        novelty = None if novelty is None else novelty.cpu()

        def best_tags(target_precision: float | None) -> dict[str, NDArray[Any]]:
            thresholds = group_thresholds(self.model, target_precision).to(scored.objects)
            tags = attribute_tags(scored.attributes, scored.objects, novelty, sizes, thresholds, 1)
            return {name: values.numpy() for name, values in details_of(tags).items()}

        targets = [] if self.model.group_thresholds is None else targets_with(self.target_precision)
        top, by_target = best_tags(None), {target: best_tags(target) for target in targets}

        def accepted(flag: str, place: int = 0) -> dict[float, NDArray[np.bool_]]:
            return {target: tags[flag][:, place] for target, tags in by_target.items()}

        def choice(names: list[str], part: str, place: int, first: int, truth: NDArray[np.int64]) -> Choice:
            scores, given = top[f"{part}_score"][:, place].astype(float), top[part][:, place] - first
            return Choice(scores, given == truth, truth >= 0, accepted(f"{part}_accepted", place), names, given, truth)

        choices, values = {}, rows.values
        for place, (name, group) in enumerate(group_slices(self.model.groups).items()):
            names = list(self.names["attribute"][group])
            choices[name] = choice(names, "attribute", place, group.start, values[:, place] - group.start)
        of_groups = float(np.mean([part.accuracy for part in choices.values() if part.labelled.any()]))
        if len(self.model.objects) > 1:
            of_object = choice(rows.objects, "object", 0, 0, rows.object)
            choices["object"] = replace(
                of_object, labelled=np.array([bool(name) for name in rows.objects])[rows.object]
            )
        scores, rights, labelled = zip(
            *((own.scores, own.right, own.labelled) for own in choices.values()), strict=True
        )
        whole = Part(np.prod(scores, axis=0), np.all(rights, axis=0), np.all(labelled, axis=0), accepted("accepted"))
        unknown = None if novelty is None else top["unknown"][:, 0]
        return Deployed(whole, choices, unknown, {"attribute": of_groups})

    def _details(
        self, by_attribute: Tensor, by_object: Tensor, novelty: Tensor | None, top_k: int, objects: Tensor | None
    ) -> dict[str, Tensor]:
        details = super()._details(by_attribute, by_object, novelty, top_k, objects)
        groups = torch.arange(details["score"].shape[1], device=by_attribute.device) // top_k
        return details | {"group": groups.where(details["attribute"] >= 0, -1)}

    def _choose(self, candidates: Candidates) -> None:
        refuse_options(candidates, "classes", "target_precision")
        SymNetTask._choose(self, candidates)
        groups = self.model.groups
        self.names = {"group": list(groups), **self.names, "attribute": values_of(self.model.attributes, groups)}
        self.count, self.usual_top_k = max(groups.values()), 1
        if self.target_precision is not None:
            thresholds = group_thresholds(self.model, self.target_precision)
            self._mention_unreached(thresholds, ["whole tag", *groups, "object"])
