"""Scores a collection's images against one query."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from symnet_fast.errors import SymNetError, quoted
from symnet_fast.model.folding import Folded, fold
from symnet_fast.model.scores import distance
from symnet_fast.model.symnet import Rows, SymNet
from symnet_fast.names import indices_of, with_group
from symnet_fast.runtime.pairs import PairRule, marginals_in_blocks
from symnet_fast.runtime.scorer import Scorer


class Query(Scorer):
    """Its scores are logarithms of the probabilities that tagging gives. Higher ones match better.

    Where attributes do not compete, only the query's own are computed.
    """

    def __init__(
        self,
        model: SymNet,
        attributes: Sequence[str],
        device: str | torch.device = "cpu",
        precision: str = "auto",
        backend: str = "auto",
        world: str | None = None,
        unseen_share: float | None = None,
    ) -> None:
        names = [with_group(name, model.attributes, model.groups) for name in attributes]
        self._named = indices_of("attribute", names, model.attributes, f"it has {quoted(model.attributes)}")
        self._kind, self._world, self._unseen_share = model.kind, world, unseen_share
        self._own = list(range(len(names))) if model.kind == "attributes" else self._named  # among those computed
        if model.kind != "pairs" and (world is not None or unseen_share is not None):
            raise SymNetError("this model does not score pairs, so `world` and `unseen_share` do not apply")
        super().__init__(model, device, precision, backend)

    def matching(self, object_: str | None) -> Callable[[Rows], Tensor]:
        """The log-probability of all the attributes, and of the object."""
        objects = indices_of("object", [object_] if object_ else [], self.objects, f"it has {quoted(self.objects)}")
        rule = self._rule_with([(attribute, object_) for attribute in self._own for object_ in objects])

        def score(chunk: Tensor) -> Tensor:
            has, _, shows = self._log_probabilities(chunk, rule, objects[0] if objects else None)
            return has.sum(dim=1, keepdim=True) + (shows[:, objects[0], None] if objects else 0)

        return lambda features: self._one_result(features, score)[:, 0]

    def like(self, example: Rows, removed: int, distance_only: bool = False) -> Callable[[Rows], Tensor]:
        """Nearness to one image's embedding, less the first `removed` attributes and plus the rest.

        Images differ more than an attribute moves them, so the distance alone mostly finds what the example was like
        before. Its logarithm, which has no scale, is joined by the log-probability that a match shows the edit.
        """
        target, likeliest = self.embed(example), int(self.object_log_probabilities(example).argmax())
        for place, attribute in enumerate(self._own):
            target = (self.decouple if place < removed else self.couple)(target, torch.tensor([attribute]))
        rule = self._rule_with([(attribute, likeliest) for attribute in self._own[removed:]])
        own_object = self._one_result(example, lambda chunk: self._log_probabilities(chunk, rule, None)[2])
        if not (target.isfinite().all() and own_object.isfinite().all()):
            raise SymNetError("the example's features are NaN, infinite or huge")

        def score(chunk: Tensor) -> Tensor:
            gap = distance(self._network.embed(chunk), target, self._architecture.distance)[:, None]
            if distance_only:
                return -gap
            has, lacks, shows = self._log_probabilities(chunk, rule, None)
            edit = torch.cat([lacks[:, :removed], has[:, removed:]], dim=1).sum(dim=1, keepdim=True)
            return edit + (shows + own_object).logsumexp(dim=1, keepdim=True) - gap.clamp(min=1e-6).log()

        return lambda features: self._one_result(features, score)[:, 0]

    def _rule_with(self, pairs: list[tuple[int, int]]) -> PairRule | None:
        """The `pairs` must be among its candidates."""
        if self._kind != "pairs":
            return None
        rule = self.rule(self._world or "open", None, self._unseen_share)
        if lacking := [f"{self.attributes[a]} {self.objects[o]}" for a, o in pairs if rule.bias[a, o].isneginf()]:
            raise SymNetError(f"{quoted(lacking)} is no candidate pair; leave out `world` and `unseen_share`")
        return rule

    def _log_probabilities(
        self, chunk: Tensor, rule: PairRule | None, given_object: int | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """That an image has each of the query's attributes, that it lacks each, and that it shows each object."""
        network = self._network
        if rule is None and not self._own:
            return chunk[:, :0], chunk[:, :0], network.object_log_probabilities(chunk)
        attributes, objects = network.whole_logits(chunk)[2:]
        if self._kind == "attributes":
            return F.logsigmoid(attributes), F.logsigmoid(-attributes), objects.log_softmax(dim=1)
        finest = torch.float32 if chunk.is_mps else torch.float64  # in which the best matches do not tie at 1
        attributes, objects = attributes.to(finest), objects.to(finest)
        if rule is None:
            has, shows = network.normalised(attributes).exp(), objects.softmax(dim=1)
        else:
            attributes, objects = network.pair_terms(attributes, objects, rule, None)
            has, shows = marginals_in_blocks(attributes, objects, rule)
            if given_object is not None:
                has = (attributes + rule.bias[:, given_object]).softmax(dim=1)
        tiny = torch.finfo(finest).tiny
        has = has[:, torch.tensor(self._own, dtype=torch.int64)]
        has, lacks, shows = (p.clamp(min=tiny).log() for p in (has, 1 - has, shows))
        return has, lacks, shows

    def _fold(self, model: SymNet) -> Folded:
        if self._kind == "attributes":
            return fold(model).only(self._named or [0])  # the kernels take no empty vocabulary
        return fold(model)
