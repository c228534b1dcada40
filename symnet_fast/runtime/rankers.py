"""What `score` writes for each kind of model."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import torch
from torch import Tensor

from symnet_fast.errors import SymNetError
from symnet_fast.model.scores import given
from symnet_fast.runtime.scorer import Scorer


class Ranker(Protocol):
    backend: str
    precision: str
    device: torch.device
    names: Mapping[str, Sequence[str]]  # of each output column's indices
    possible_objects: Mapping[str, int]  # those that a row may name as known, by their names in lower case

    def rank(self, features: Tensor, objects: Tensor | None) -> Sequence[Tensor]:
        """Scores, then each column's indices, all [B, k]. An empty place has -1, and a row that fails has NaN."""


class PairRanker:
    def __init__(self, scorer: Scorer, top_k: int, world: str, candidates: Tensor) -> None:
        self.backend, self.precision, self.device = scorer.backend, scorer.precision, scorer.device
        self.names: Mapping[str, Sequence[str]] = {"attribute": scorer.attributes, "object": scorer.objects}
        usable = candidates.any(dim=0).tolist()
        self.possible_objects: Mapping[str, int] = {n.casefold(): i for i, n in enumerate(scorer.objects) if usable[i]}
        self._top_pairs = scorer.ranking(checked_top_k(top_k, int(candidates.sum())), world, candidates)

    def rank(self, features: Tensor, objects: Tensor | None) -> Sequence[Tensor]:
        return self._top_pairs(features, objects)


class AttributeRanker:
    """For a multi-attribute model: the attributes' own probabilities, each with the image's likeliest object."""

    def __init__(self, scorer: Scorer, top_k: int | None) -> None:
        self.backend, self.precision, self.device = scorer.backend, scorer.precision, scorer.device
        self.names: Mapping[str, Sequence[str]] = {"attribute": scorer.attributes, "object": scorer.objects}
        self.possible_objects: Mapping[str, int] = {name.casefold(): i for i, name in enumerate(scorer.objects)}
        count = len(scorer.attributes)
        self._scorer, self._top_k = scorer, count if top_k is None else checked_top_k(top_k, count, "attributes")

    def rank(self, features: Tensor, objects: Tensor | None) -> Sequence[Tensor]:
        by_attribute, by_object = self._scorer.log_probabilities(features)
        logs, attributes = by_attribute.topk(self._top_k, dim=1)  # a NaN comes first
        likeliest = (by_object if objects is None else given(by_object, objects)).argmax(dim=1, keepdim=True)
        return logs.exp(), attributes, likeliest.expand_as(attributes)


def checked_top_k(top_k: int, count: int, of: str = "candidate pairs") -> int:
    if not 1 <= top_k <= count:
        raise SymNetError(f"--top-k must be from 1 to {count}, the number of {of}, got {top_k}")
    return top_k
