"""The two tasks of a SymNet: one pair for each image, or any number of attributes."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, ClassVar

from torch import Tensor

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.datasets.labels import read_pairs
from symnet_fast.errors import SymNetError
from symnet_fast.files import name_of
from symnet_fast.model.scores import certain_of
from symnet_fast.model.symnet import Rows, SymNet
from symnet_fast.options.groups import Labelled
from symnet_fast.runtime.network import TopPairs
from symnet_fast.runtime.scorer import Scorer
from symnet_fast.runtime.shortlist import require_attribute_head, require_room
from symnet_fast.tagging.exports import SymNetExports
from symnet_fast.tagging.figures import Counting, ScoredSplit, score_split
from symnet_fast.tagging.task import Candidates, Ranked, Task, refuse_pair_options


class SymNetTask(Task[SymNet, Scorer]):
    labels_needed: ClassVar[str]
    gives_every_attribute: ClassVar[bool]  # in an export that has one function

    def score_split(self, dataset: Dataset, split: str, origin: Labelled) -> ScoredSplit:
        if dataset.kind != self.model.kind:
            raise SymNetError(
                f"{origin.data_name} has another kind of labels than the model was trained on; "
                f"it needs {self.labels_needed}"
            )
        return score_split(self.model, self.scorer, dataset, split, origin)

    @abstractmethod
    def figures(self, scored: ScoredSplit, counting: Counting = Counting()) -> dict[str, Any]:
        """docs/evaluation.md lists the keys."""

    def predictions(self, features: Rows, top_k: int) -> dict[str, Ranked]:
        attributes = self.model.attributes
        logs, indices = self.scorer.log_probabilities(features)[0].topk(min(max(top_k, 1), len(attributes)))
        return {
            "pairs": self.by_name(features, min(top_k, self.count)),
            "attributes": [
                [{"attribute": attributes[index], "score": score} for score, index in zip(*row, strict=True)]
                for row in zip(logs.exp().tolist(), indices.tolist(), strict=True)
            ],
        }

    def exports(self, top_k: int | None, world: str) -> SymNetExports:
        top_k = PairTask(self.model, self.compute, Candidates(world)).checked_top_k(
            top_k
        )  # both kinds' files rank pairs
        return SymNetExports(self.model, top_k, world, self.gives_every_attribute)

    def _choose(self, candidates: Candidates) -> None:
        if candidates.classes is not None:
            raise SymNetError("`classes` needs a zero-shot model; make one from a SymNet with `symnet zsl train`")
        self.names = {"attribute": self.model.attributes, "object": self.model.objects}
        self.possible_objects = {name.casefold(): index for index, name in enumerate(self.model.objects)}

    def _new_scorer(self) -> Scorer:
        return Scorer(self.model, self.compute.device, self.compute.precision, self.compute.backend)


class PairTask(SymNetTask):
    ranks, labels_needed, gives_every_attribute = "candidate pairs", "an 'attribute' column", False

    def checked_top_k(self, top_k: int | None) -> int:
        require_room(self.shortlist, top_k := super().checked_top_k(top_k))
        return top_k

    def rank(self, features: Rows, top_k: int, objects: Tensor | None) -> Sequence[Tensor]:
        return self._top_pairs(features, top_k, objects)

    def figures(self, scored: ScoredSplit, counting: Counting = Counting()) -> dict[str, Any]:
        return scored.pair_figures(self.world, counting)

    @cached_property
    def _top_pairs(self) -> Callable[[Rows, int, Tensor | None], TopPairs]:
        return self.scorer.ranking(self.world, self.chosen_pairs, self.shortlist)

    def _new_scorer(self) -> Scorer:
        scorer = super()._new_scorer()
        scorer.ranking(self.world, None, self.shortlist)  # refuses a shortlist now, if its backend has none
        return scorer

    def _choose(self, candidates: Candidates) -> None:
        super()._choose(candidates)
        mask, self.shortlist = self.model.candidates(self.world), candidates.shortlist
        if self.shortlist is not None:
            require_attribute_head(self.model.architecture)
            require_room(self.shortlist, 1)
        if candidates.pairs is not None:
            names = read_pairs(candidates.pairs)
            try:
                self.chosen_pairs = mask = self.model.pair_mask(names)
            except SymNetError as error:
                raise SymNetError(f"{name_of(candidates.pairs)}: {error}") from error
        self.count, has_a_pair = int(mask.sum()), mask.any(dim=0).tolist()
        self.possible_objects = {name: index for name, index in self.possible_objects.items() if has_a_pair[index]}


class AttributeTask(SymNetTask):
    """Ranks the attributes by their own probabilities, each with the image's likeliest object."""

    ranks, labels_needed, gives_every_attribute = "attributes", "an 'attributes' column, or `classes`", True

    def rank(self, features: Rows, top_k: int, objects: Tensor | None) -> Sequence[Tensor]:
        by_attribute, by_object = self.scorer.log_probabilities(features)
        logs, attributes = by_attribute.topk(top_k, dim=1)  # a NaN comes first
        likeliest = (by_object if objects is None else certain_of(by_object, objects)).argmax(dim=1, keepdim=True)
        return logs.exp(), attributes, likeliest.expand_as(attributes)

    def figures(self, scored: ScoredSplit, counting: Counting = Counting()) -> dict[str, Any]:
        if counting.synonyms is not None or counting != Counting():
            raise SymNetError("`protocol`, `average` and `synonyms` do not apply to a multi-attribute model")
        return scored.attribute_figures()

    def _choose(self, candidates: Candidates) -> None:
        refuse_pair_options(candidates)
        super()._choose(candidates)
        self.count = self.usual_top_k = len(self.model.attributes)
