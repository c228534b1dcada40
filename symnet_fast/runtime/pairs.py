"""An operating point in the form that scoring takes, and the sums of its pair probabilities.

TorchScript compiles all but `rule_for`, and torch.export traces all but that and the loop over blocks.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from symnet_fast.model.acceptance import thresholds_at
from symnet_fast.model.pairs import OperatingPoint
from symnet_fast.runtime.tags import TagBatch, is_accepted


class PairRule(NamedTuple):
    bias: Tensor  # [A, O], times the sharpness already
    listed: Tensor  # the candidates' flat indices, or none if the whole table is to be ranked
    seen: Tensor  # [A, O]
    thresholds: Tensor  # for the whole tag, its attribute or each group, and its object; none without a target
    sharpness: float
    candidates: int


class TopPairs(NamedTuple):
    """A named tuple of three tensors, each [B, k] with the best pair first.

    Attributes:
        scores: The pairs' probabilities.
        attributes: Indices into the scorer's `attributes`. A row with a NaN has -1.
        objects: Indices into the scorer's `objects`, likewise.
    """

    scores: Tensor
    attributes: Tensor
    objects: Tensor


def rule_for(
    point: OperatingPoint, seen: Tensor, target_precision: float | list[float] | None, like: Tensor
) -> PairRule:
    """On the device of `like`, and in its type."""
    return rule_of(point._replace(thresholds=thresholds_at(point.thresholds, target_precision)), seen, like)


def rule_of(point: OperatingPoint, seen: Tensor, like: Tensor) -> PairRule:
    """For a point that has only the thresholds of the target precision, or none."""
    bias, given = (point.sharpness * point.bias).to(like), point.thresholds
    thresholds = bias.new_empty([0]) if given is None else given.to(like)
    listed = (bias.flatten() != -torch.inf).nonzero()[:, 0]
    # On the CPU, a listed pair costs as much as three of the table, and each of its rows as much as 64 more.
    is_faster = len(listed) < bias.numel() and 3 * len(listed) <= bias.numel() + 64 * len(bias)
    kept = listed if is_faster and len(listed) == point.candidates else listed.new_empty([0])
    return PairRule(bias, kept, seen.to(like.device), thresholds, point.sharpness, point.candidates)


def marginals(attributes: Tensor, objects: Tensor, rule: PairRule) -> tuple[Tensor, Tensor]:
    """The pair probabilities summed over the objects, [B, A], and over the attributes, [B, O]. It takes one block."""
    if rule.listed.numel() > 0:
        attribute, object_ = rule.listed // objects.size(1), rule.listed % objects.size(1)
        scores = attributes.index_select(1, attribute) + objects.index_select(1, object_)
        shares = scores.add_(rule.bias.flatten().index_select(0, rule.listed)).softmax(dim=1)
        return (
            torch.zeros_like(attributes).scatter_add(1, attribute.expand_as(shares), shares),
            torch.zeros_like(objects).scatter_add(1, object_.expand_as(shares), shares),
        )
    table = (objects.unsqueeze(1) + rule.bias).add_(attributes.unsqueeze(2))
    table = table.sub_(table.amax(dim=[1, 2], keepdim=True)).exp_()
    of_attributes = table.sum(dim=2)
    total = of_attributes.sum(dim=1, keepdim=True)
    return of_attributes / total, table.sum(dim=1) / total


def marginals_in_blocks(attributes: Tensor, objects: Tensor, rule: PairRule) -> tuple[Tensor, Tensor]:
    """Its memory is bounded."""
    pairs = rule.listed.numel() if rule.listed.numel() > 0 else rule.bias.numel()
    step = max(1, (1 << 20 if attributes.is_cpu else 1 << 22) // pairs)
    if attributes.is_cpu and rule.listed.numel() == 0 and step == 1 and attributes.size(0) > 4:
        return _marginals_by_products(attributes, objects, rule.bias)
    of_attributes, of_objects = attributes.split(step), objects.split(step)
    parts = [marginals(of_attributes[block], of_objects[block], rule) for block in range(len(of_attributes))]
    return torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])


def _marginals_by_products(attributes: Tensor, objects: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """For a huge table, which all the rows then share. Each factor is scaled alone, which needs float64's range."""
    of_attributes, of_objects = attributes.double().softmax(dim=1), objects.double().softmax(dim=1)
    of_pairs = (bias.double() - bias.max()).exp_()
    by_attribute, by_object = of_attributes * (of_objects @ of_pairs.t()), of_objects * (of_attributes @ of_pairs)
    total = by_attribute.sum(dim=1, keepdim=True)
    return (by_attribute / total).to(attributes.dtype), (by_object / total).to(objects.dtype)


def pair_tags(
    top: TopPairs, sums: tuple[Tensor, Tensor], novelty: Tensor | None, rule: PairRule, upheld: list[Tensor] | None
) -> TagBatch:
    """`sums` are the marginals. `upheld` is from `accepted_among_all`, if the candidates are narrowed."""
    scores, attribute, object_ = top[0], top[1].clamp(min=0), top[2].clamp(min=0)
    # Rounding must not put a sum below one of its terms, or above 1.
    of_attribute = sums[0].gather(1, attribute).clamp(max=1.0).maximum(scores)
    of_object = sums[1].gather(1, object_).clamp(max=1.0).maximum(scores)
    unseen = ~rule.seen[attribute, object_] & (top[1] >= 0)
    unknown = unseen[:, :0] if novelty is None else (novelty > 0).unsqueeze(1).expand_as(scores)
    accepted = [unseen[:, :0], unseen[:, :0], unseen[:, :0]]
    if rule.thresholds.numel() > 0:
        accepted = _accepted_parts([scores, of_attribute, of_object], rule, novelty)
    if upheld is not None:
        accepted = [accepted[part] & upheld[part] for part in range(3)]
    return TagBatch(
        scores, top[1], top[2], of_attribute, of_object, unseen, unknown, accepted[0], accepted[1], accepted[2]
    )


def accepted_among_all(
    top: TopPairs,
    rule: PairRule,
    every_pair: PairRule,
    terms: tuple[Tensor, Tensor],
    best: TopPairs,
    sums: tuple[Tensor, Tensor],
) -> list[Tensor]:
    """Says which parts of `top` would be accepted if the user had not narrowed the candidates to the `rule`'s.

    A photo of a pair that is no candidate gives its probability to the nearest one that is, so a narrowed score
    vouches for nothing. `terms`, `best` and `sums` are those under `every_pair`.
    """
    attribute, object_ = top.attributes.clamp(min=0), top.objects.clamp(min=0)
    best_attribute, best_object = best.attributes.clamp(min=0), best.objects.clamp(min=0)
    best_logits = _logits_of(best_attribute, best_object, terms, every_pair)
    scores = best.scores * (_logits_of(attribute, object_, terms, every_pair) - best_logits).exp()
    accepted = _accepted_parts([scores, sums[0].gather(1, attribute), sums[1].gather(1, object_)], every_pair, None)
    is_candidate = rule.bias[best_attribute, best_object] > -torch.inf
    return [part & is_candidate for part in accepted]


def _logits_of(attribute: Tensor, object_: Tensor, terms: tuple[Tensor, Tensor], rule: PairRule) -> Tensor:
    return terms[0].gather(1, attribute) + terms[1].gather(1, object_) + rule.bias[attribute, object_]


def _accepted_parts(scores: list[Tensor], rule: PairRule, novelty: Tensor | None) -> list[Tensor]:
    """`scores` are those of the pairs, their attributes and their objects."""
    return [is_accepted(scores[part], rule.thresholds.narrow(-1, part, 1), novelty) for part in range(3)]
