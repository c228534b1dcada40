"""What the tasks of a SymNet share."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, ClassVar

from torch import Tensor

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.errors import SymNetError, warn
from symnet_fast.model.acceptance import RETRAIN, remedy_for_no_threshold
from symnet_fast.model.symnet import Rows, SymNet
from symnet_fast.options.configs import Candidates, LabelledData
from symnet_fast.progress import Progress, silent
from symnet_fast.runtime.pairs import PairRule
from symnet_fast.runtime.scorer import Scorer
from symnet_fast.runtime.tags import TagBatch, ranking_only
from symnet_fast.tagging.columns import ACCEPTANCES, DETAILS, SCORE, Column, Columns, Ranked, spelled_out
from symnet_fast.tagging.deployed import Deployed
from symnet_fast.tagging.figures import Counting, ScoredSplit, score_split
from symnet_fast.tagging.task import PromisedPart, Task


class SymNetTask(Task[SymNet, Scorer]):
    listed_as = "pairs"
    labels_needed: ClassVar[str]

    @cached_property
    def scorer(self) -> Scorer:
        scorer = Scorer(self.model, self.compute.device, self.compute.precision, self.compute.backend)
        if self.shortlist is not None:
            scorer.require_shortlist()
        return scorer

    @cached_property
    def rule(self) -> PairRule:
        return self._rule_at(self.target_precision)

    @cached_property
    def vetting_rule(self) -> PairRule | None:
        return self._vetting_rule_at(self.target_precision)

    def tag(self, features: Rows, top_k: int, objects: Tensor | None = None) -> TagBatch:
        return self.scorer.tagged(features, self.rule, top_k, objects, self.shortlist, self.vetting_rule)

    def ranked_columns(self) -> Columns:
        attribute = Column("attributes", self.model.attributes)
        return {"attribute": attribute, "object": Column("objects", self.model.objects), **SCORE}

    def tag_columns(self) -> Columns:
        return self.ranked_columns() | DETAILS | ({} if self.target_precision is None else ACCEPTANCES)

    def predictions(self, features: Rows, top_k: int) -> dict[str, Ranked]:
        lists = super().predictions(features, top_k)
        for name, probabilities in self._marginals(features).items():
            scores, indices = probabilities.topk(min(top_k, probabilities.shape[1]))
            columns = {name: self.ranked_columns()[name], **SCORE}
            lists[f"{name}s"] = spelled_out(columns, ranking_only(scores, indices, indices))
        return lists

    def score_split(
        self, dataset: Dataset, split: str, origin: LabelledData, progress: Progress = silent
    ) -> ScoredSplit:
        self.require_kind(dataset, origin)
        return score_split(self.model, self.scorer, dataset, split, origin, progress)

    def require_kind(self, dataset: Dataset, origin: LabelledData) -> None:
        if not self._fits(dataset):
            raise SymNetError(
                f"{origin.name} has another kind of labels than the model was trained on; it needs {self.labels_needed}"
            )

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
        if self.target_precision is not None and not self.model.promises_precision:
            raise SymNetError(
                "this model was distilled with no labels, so it cannot promise a `target_precision`; "
                "give it a labelled sample with `symnet calibrate`, or distill it again with `labels`"
            )
        self.possible_objects = {name.casefold(): index for index, name in enumerate(self.model.objects)}

    def _promised_object(self) -> dict[str, PromisedPart]:
        if not any(self.model.objects):
            return {}
        names = slice(len(self.model.attributes), None)
        return {"object": PromisedPart("object_accepted", names, self.model.columns.get("object_column", "object"))}

    def _fits(self, dataset: Dataset) -> bool:
        return dataset.kind == self.model.kind

    @abstractmethod
    def _marginals(self, features: Rows) -> dict[str, Tensor]:
        """Returns the probabilities of all the names in each column that `predict` also ranks alone."""

    @property
    def _is_narrowed(self) -> bool:
        return self.world == "closed" or self.chosen_pairs is not None

    def _rule_at(self, target_precision: float | list[float] | None) -> PairRule:
        return self.scorer.rule(self.world, self.chosen_pairs, self.unseen_share, target_precision)

    def _vetting_rule_at(self, target_precision: float | list[float] | None) -> PairRule | None:
        """Returns the rule over every pair, under which a tag among narrowed candidates must be accepted too."""
        if target_precision is None or not (self._is_narrowed and self.vets_narrowed_tags):
            return None
        return self.scorer.rule("open", None, self.unseen_share, target_precision)

    def _novelty_in(self, scored: ScoredSplit) -> Tensor | None:
        return None if self.model.novelty is None else self.scorer.novelty(scored.rows.features)

    def _mention_unreached(self, thresholds: Tensor, parts: Sequence[str]) -> None:
        if unreached := [part for part, threshold in zip(parts, thresholds, strict=False) if threshold > 1]:
            assert self.target_precision is not None
            warn(
                f"no {' and no '.join(unreached)} is accepted, because the held-out rows do not show a precision of "
                f"{self.target_precision} at any score; "
                + remedy_for_no_threshold(self.model.training_record, self.target_precision)
            )
