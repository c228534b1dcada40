"""The task of a SymNet that gives each image one label. It ranks pairs whose only object has no name."""

from dataclasses import replace

from torch import Tensor

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.errors import SymNetError
from symnet_fast.model.symnet import Rows
from symnet_fast.options.configs import Candidates
from symnet_fast.tagging.columns import ACCEPTANCES, DETAILS, SCORE, Column, Columns
from symnet_fast.tagging.deployed import Deployed
from symnet_fast.tagging.figures import Counting, ScoredSplit
from symnet_fast.tagging.pair_task import PairTask
from symnet_fast.tagging.task import PromisedPart


class LabelTask(PairTask):
    ranks = listed_as = "labels"
    labels_needed = "one label an image"
    accepted_parts = ("label",)

    def require_known_objects(self) -> None:
        raise SymNetError("this model gives one label, so known objects do not apply")

    def ranked_columns(self) -> Columns:
        return {"label": Column("attributes", self.model.attributes), **SCORE}

    def tag_columns(self) -> Columns:
        columns = self.ranked_columns() | {"unknown": DETAILS["unknown"]}
        return columns if self.target_precision is None else columns | {"accepted": ACCEPTANCES["accepted"]}

    def promised_parts(self) -> dict[str, PromisedPart]:
        return {"label": self._promised_attribute("accepted", "label")}

    def deployed(self, scored: ScoredSplit, counting: Counting = Counting()) -> Deployed:
        deployed = super().deployed(scored, counting)
        label = replace(deployed.choices["attribute"], accepted=deployed.whole.accepted)
        return Deployed(label, {"label": label}, deployed.unknown, {})

    def _fits(self, dataset: Dataset) -> bool:
        return dataset.kind == "pairs" and not any(dataset.objects)

    def _marginals(self, features: Rows) -> dict[str, Tensor]:
        return {}

    def _choose(self, candidates: Candidates) -> None:
        if candidates.pairs is not None:
            raise SymNetError("this model gives one label, so `pairs` does not apply")
        super()._choose(candidates)
