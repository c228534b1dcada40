"""The task of a SymNet that gives each image one attribute from each of its groups."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.errors import SymNetError, quoted
from symnet_fast.model.acceptance import thresholds_at
from symnet_fast.model.symnet import Rows
from symnet_fast.names import group_slices, values_of
from symnet_fast.options.configs import Candidates, LabelledData
from symnet_fast.tagging.attribute_task import AttributeTask
from symnet_fast.tagging.columns import ACCEPTANCES, DETAILS, Column, Columns, GroupColumn
from symnet_fast.tagging.deployed import BestTags, Deployed, Part, targets_with
from symnet_fast.tagging.figures import Counting, ScoredSplit
from symnet_fast.tagging.symnet_task import SymNetTask
from symnet_fast.tagging.task import PromisedPart, refuse_options


class GroupTask(AttributeTask):
    """A row's results hold each group's `top_k` best attributes in turn."""

    ranks = "values in the largest group"
    listed_as = "groups"
    labels_needed = "an `attribute_column` for each of the model's groups"
    usual_top_k = 1
    wide_needs_every_tag = False

    def ranked_columns(self) -> Columns:
        group = GroupColumn("attributes", list(self.model.groups))
        return {"group": group, **super().ranked_columns(), "attribute": Column("attributes", self._values)}

    def wide_columns(self) -> Columns:
        columns = {}
        acceptances = {"accepted": ACCEPTANCES["accepted"]}
        for place, group in enumerate(self.model.groups):
            columns[group] = Column("attributes", self._values, place)
            columns[f"{group}_score"] = replace(DETAILS["attribute_score"], place=place)
            acceptances[f"{group}_accepted"] = replace(ACCEPTANCES["attribute_accepted"], place=place)
        columns |= self._columns_of_whole_image()
        if "object" in columns:
            acceptances["object_accepted"] = ACCEPTANCES["object_accepted"]
        return columns if self.target_precision is None else columns | acceptances

    def promised_parts(self) -> dict[str, PromisedPart]:
        groups = group_slices(self.model.groups).items()
        return {name: PromisedPart(f"{name}_accepted", own, name) for name, own in groups} | self._promised_object()

    def require_kind(self, dataset: Dataset, origin: LabelledData) -> None:
        others = {*map(str.casefold, dataset.groups)} - {*map(str.casefold, self.model.groups)}
        if others:
            raise SymNetError(f"the model has no group {quoted(sorted(others))}; it has {quoted([*self.model.groups])}")
        super().require_kind(dataset, origin)

    def figures(self, scored: ScoredSplit, counting: Counting = Counting()) -> dict[str, Any]:
        of_attributes = super().figures(scored, counting)
        deployed = self.deployed(scored)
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
        rows = scored.rows
        targets = None if self.model.group_thresholds is None else targets_with(self.target_precision)
        logits = scored.logits.to(self.scorer.device), scored.objects.to(self.scorer.device)
        tags = self.scorer.network.tags(*logits, self._novelty_in(scored), self._rule_at(targets), 1)
        best = BestTags(tags, targets)
        choices = {
            name: best.choice("attribute", self._values[group], rows.values[:, place], place, group.start)
            for place, (name, group) in enumerate(group_slices(self.model.groups).items())
        }
        mean_accuracy = float(np.mean([choice.accuracy for choice in choices.values() if choice.labelled.any()]))
        if len(self.model.objects) > 1:
            has_object = np.array([bool(name) for name in rows.objects])[rows.object]
            choices["object"] = replace(best.choice("object", rows.objects, rows.object), labelled=has_object)
        whole = Part(
            np.prod([choice.scores for choice in choices.values()], axis=0),
            np.all([choice.right for choice in choices.values()], axis=0),
            np.all([choice.labelled for choice in choices.values()], axis=0),
            best.accepted(),
        )
        return Deployed(whole, choices, best.unknown, {"attribute": mean_accuracy})

    @cached_property
    def _values(self) -> list[str]:
        return values_of(self.model.attributes, self.model.groups)

    def _marginals(self, features: Rows) -> dict[str, Tensor]:
        return {}

    def _choose(self, candidates: Candidates) -> None:
        refuse_options(candidates, "classes", "target_precision")
        SymNetTask._choose(self, candidates)
        self.count = max(self.model.groups.values())
        if self.target_precision is not None:
            thresholds = thresholds_at(self.model.group_thresholds, self.target_precision)
            self._mention_unreached(thresholds, ["whole tag", *self.model.groups, "object"])
