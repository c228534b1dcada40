"""What the tasks of a SymNet share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.errors import SymNetError, warn
from symnet_fast.model.acceptance import RETRAIN
from symnet_fast.model.symnet import SymNet
from symnet_fast.options.configs import Candidates, LabelledData
from symnet_fast.progress import Progress, silent
from symnet_fast.runtime.pairs import PairTags
from symnet_fast.runtime.scorer import Scorer
from symnet_fast.tagging.deployed import Deployed
from symnet_fast.tagging.figures import Counting, ScoredSplit, score_split
from symnet_fast.tagging.task import Ranked, Task

SCORES = ("score", "attribute_score", "object_score")
ACCEPTED = ("accepted", "attribute_accepted", "object_accepted")
_TAG_FIELDS = ("score", "attribute", "object", *SCORES[1:], "unseen", "unknown", *ACCEPTED)  # as in PairTags


def details_of(tags: PairTags) -> dict[str, Tensor]:
    """What the model can tell, under the names of a Tag's fields."""
    return {name: values for name, values in zip(_TAG_FIELDS, tags, strict=True) if values.shape[1]}


class SymNetTask(Task[SymNet, Scorer]):
    labels_needed: ClassVar[str]

    def score_split(
        self, dataset: Dataset, split: str, origin: LabelledData, progress: Progress = silent
    ) -> ScoredSplit:
        if dataset.kind != self.model.kind:
            raise SymNetError(
                f"{origin.name} has another kind of labels than the model was trained on; it needs {self.labels_needed}"
            )
        return score_split(self.model, self.scorer, dataset, split, origin, progress)

    @abstractmethod
    def figures(self, scored: ScoredSplit, counting: Counting = Counting()) -> dict[str, Any]:
        """The paper's. docs/training.md lists the keys."""

    def deployed(self, scored: ScoredSplit, counting: Counting = Counting()) -> Deployed | None:
        """None unless each tag is simply right or wrong."""
        return None

    def mention_limits(self, wide: bool) -> None:
        if wide and self.model.novelty is None:
            warn(f"the column unknown stays empty, because it needs prototypes that training stores; {RETRAIN}")

    def _choose(self, candidates: Candidates) -> None:
        if candidates.classes is not None:
            raise SymNetError("`classes` needs a zero-shot model; make one from a SymNet with `symnet zsl train`")
        self.names = {"attribute": self.model.attributes, "object": self.model.objects}
        self.possible_objects = {name.casefold(): index for index, name in enumerate(self.model.objects)}

    def _new_scorer(self) -> Scorer:
        return Scorer(self.model, self.compute.device, self.compute.precision, self.compute.backend)

    def _novelty_in(self, scored: ScoredSplit) -> Tensor | None:
        return None if self.model.novelty is None else self.scorer.novelty(scored.rows.features)

    def _mention_unreached(self, thresholds: Tensor, parts: Sequence[str]) -> None:
        if unreached := [part for part, threshold in zip(parts, thresholds, strict=True) if threshold > 1]:
            warn(
                f"no {' and no '.join(unreached)} is accepted, because the held-out rows do not show a precision of "
                f"{self.target_precision} at any score; lower `target_precision`, or train with more rows"
            )

    def _likeliest(self, column: str, probabilities: Tensor, top_k: int) -> Ranked:
        """For `predictions`."""
        names, (scores, indices) = self.names[column], probabilities.topk(min(max(top_k, 1), probabilities.shape[1]))
        return [
            [{column: names[index], "score": score} for score, index in zip(*row, strict=True)]
            for row in zip(scores.tolist(), indices.tolist(), strict=True)
        ]
