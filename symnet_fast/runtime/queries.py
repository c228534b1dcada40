"""Scores a collection's images against one query, computing only the attributes that the query names."""

from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from symnet_fast.errors import SymNetError, quoted
from symnet_fast.model.folding import Folded, fold
from symnet_fast.model.scores import distance
from symnet_fast.model.symnet import Rows, SymNet
from symnet_fast.names import indices_of
from symnet_fast.runtime.scorer import Scorer


class Query(Scorer):
    """A scorer whose attribute indices count the query's own attributes. Higher scores match better."""

    def __init__(
        self, model: SymNet, attributes: Sequence[str], device: str | torch.device, precision: str, backend: str
    ) -> None:
        self._own = indices_of("attribute", attributes, model.attributes, f"it has {quoted(model.attributes)}")
        super().__init__(model, device, precision, backend)

    def matching(self, object_: str | None) -> Callable[[Rows], Tensor]:
        """The log-probability of all the attributes, and of the object. A softmax would need every attribute."""
        objects = indices_of("object", [object_] if object_ else [], self.objects, f"it has {quoted(self.objects)}")

        def score(features: Rows) -> Tensor:
            of_attributes = F.logsigmoid(self.attribute_logits(features)).sum(dim=1) if self._own else 0
            of_object = self.object_log_probabilities(features)[:, objects[0]] if objects else 0
            return torch.as_tensor(of_attributes + of_object)

        return score

    def like(self, example: Rows, removed: int, distance_only: bool = False) -> Callable[[Rows], Tensor]:
        """Nearness to one image's embedding, less the first `removed` attributes and plus the rest.

        Images differ more than an attribute moves them, so the distance alone mostly finds what the example was like
        before. Its logarithm, which has no scale, is joined by the log-probability that a match shows the edit.
        """
        target, own_object = self.embed(example), self.object_log_probabilities(example)
        for place in range(len(self._own)):
            target = (self.decouple if place < removed else self.couple)(target, torch.tensor([place]))
        if not (target.isfinite().all() and own_object.isfinite().all()):
            raise SymNetError("the example's features are NaN, infinite or huge")
        signs = torch.where(torch.arange(len(self._own), device=self.device) < removed, -1, 1)

        def score(features: Rows) -> Tensor:
            gap = distance(self.embed(features), target, self._architecture.distance)
            if distance_only:
                return -gap
            total = (self.object_log_probabilities(features) + own_object).logsumexp(dim=1) - gap.clamp(min=1e-6).log()
            return total + F.logsigmoid(signs * self.attribute_logits(features)).sum(dim=1) if self._own else total

        return score

    def _fold(self, model: SymNet) -> Folded:
        return fold(model).only(self._own or [0])  # the kernels take no empty vocabulary


class QueryRanker:
    """Gives the scoring pipeline one record for each image."""

    def __init__(self, query: Query, score: Callable[[Rows], Tensor]) -> None:
        self.scorer, self._score = query, score
        self.names: Mapping[str, Sequence[str]] = {"query": [""]}
        self.possible_objects: Mapping[str, int] = {}

    def rank(self, features: Rows, top_k: int, objects: Tensor | None) -> Sequence[Tensor]:
        scores = self._score(features)[:, None]
        return scores.masked_fill(~scores.isfinite(), torch.nan), torch.zeros_like(scores, dtype=torch.int64)
