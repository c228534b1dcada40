"""The task of a zero-shot model."""

from functools import cached_property

from torch import Tensor

from symnet_fast.datasets.classes import as_class_table
from symnet_fast.errors import SymNetError
from symnet_fast.model.symnet import Rows
from symnet_fast.options.configs import Candidates
from symnet_fast.runtime.tags import TagBatch, ranking_only
from symnet_fast.tagging.columns import SCORE, Column, Columns
from symnet_fast.tagging.task import Task, refuse_options
from symnet_fast.zsl.model import ZeroShotModel
from symnet_fast.zsl.scorer import ClassScorer


class ClassTask(Task[ZeroShotModel, ClassScorer]):
    ranks = listed_as = "classes"

    @cached_property
    def scorer(self) -> ClassScorer:
        return ClassScorer(self.model, self.compute.device, self.compute.precision, self.compute.backend)

    def require_known_objects(self) -> None:
        raise SymNetError("a zero-shot model scores classes, so known objects do not apply")

    def rank(self, features: Rows, top_k: int, objects: Tensor | None = None) -> TagBatch:
        scores, classes = self.scorer.top_classes(features, top_k)
        return ranking_only(scores, attributes=classes[:, :0], objects=classes)

    def ranked_columns(self) -> Columns:
        return {"class": Column("objects", self.model.classes), **SCORE}

    def _choose(self, candidates: Candidates) -> None:
        refuse_options(candidates, "classes")
        if candidates.classes is not None:
            self.model = self.model.with_classes(as_class_table(candidates.classes, candidates.encoding))
        self.count = len(self.model.classes)
