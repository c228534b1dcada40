"""The task of a zero-shot model."""

from collections.abc import Sequence

from torch import Tensor

from symnet_fast.datasets.classes import as_class_table
from symnet_fast.errors import SymNetError
from symnet_fast.model.symnet import Rows
from symnet_fast.options.configs import Candidates
from symnet_fast.tagging.task import Ranked, Task, refuse_options
from symnet_fast.zsl.model import ZeroShotModel
from symnet_fast.zsl.scorer import ClassScorer


class ClassTask(Task[ZeroShotModel, ClassScorer]):
    ranks = "classes"

    def require_known_objects(self) -> None:
        raise SymNetError("a zero-shot model scores classes, so known objects do not apply")

    def rank(self, features: Rows, top_k: int, objects: Tensor | None) -> Sequence[Tensor]:
        return self.scorer.top_classes(features, top_k)

    def predictions(self, features: Rows, top_k: int) -> dict[str, Ranked]:
        return {"classes": self.by_name(features, min(top_k, self.count))}

    def _choose(self, candidates: Candidates) -> None:
        refuse_options(candidates, "classes")
        if candidates.classes is not None:
            self.model = self.model.with_classes(as_class_table(candidates.classes, candidates.encoding))
        self.names, self.count, self.possible_objects = {"class": self.model.classes}, len(self.model.classes), {}

    def _new_scorer(self) -> ClassScorer:
        return ClassScorer(self.model, self.compute.device, self.compute.precision, self.compute.backend)
