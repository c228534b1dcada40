"""The one result of tagging, and the rule that accepts a tag. TorchScript compiles this, and torch.export traces it."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from symnet_fast.model.scores import certain_of


class TagBatch(NamedTuple):
    """Each input's best tags, from any kind of model. A field is [B, k], or [B, 0] if the model cannot tell it.

    An empty place has the index -1, and a row that fails has NaN scores. Exports name their outputs by these fields,
    and the C++ `Tagger` reads them in this order.
    """

    scores: Tensor
    attributes: Tensor
    objects: Tensor  # or a zero-shot model's classes
    attribute_scores: Tensor
    object_scores: Tensor
    unseen: Tensor
    unknown: Tensor
    accepted: Tensor
    attribute_accepted: Tensor
    object_accepted: Tensor


def ranking_only(scores: Tensor, attributes: Tensor, objects: Tensor) -> TagBatch:
    """Returns a batch that has no details."""
    return TagBatch(scores, attributes, objects, *[scores[:, :0]] * 7)


def is_accepted(scores: Tensor, thresholds: Tensor, novelty: Tensor | None) -> Tensor:
    """The held-out rows vouch for nothing that is unknown, however high its `scores [B, k]`, and for little near that.

    `novelty` is relative. As it goes from -1 to 0, the doubt that a threshold allows shrinks to nothing.
    The thresholds of T target precisions, [T, 1, 1] or [T, 1, k], give an answer for each: [T, B, k].
    """
    if novelty is None:
        return scores >= thresholds
    strangeness = (1 + novelty).clamp(0, 1).unsqueeze(1)
    return (scores >= thresholds + strangeness * (1 - thresholds).clamp(min=0)) & (novelty <= 0).unsqueeze(1)


def attribute_tags(
    by_attribute: Tensor,
    by_object: Tensor,
    novelty: Tensor | None,
    group_sizes: list[int],
    thresholds: Tensor,
    k: int,
    known_objects: Tensor | None = None,
) -> TagBatch:
    """From log-probabilities: the k likeliest attributes, or each group's in turn, all with the likeliest object.

    `thresholds` are for the whole tag, each group and the object, or are empty. A small group's spare places have -1.
    """
    sizes = group_sizes if len(group_sizes) > 0 else [by_attribute.size(1)]
    of_groups: list[Tensor] = []
    indices: list[Tensor] = []
    start = 0
    for size in sizes:
        logs, index = by_attribute[:, start : start + size].topk(min(k, size), dim=1)  # a NaN comes first
        of_groups.append(F.pad(logs.exp(), [0, k - min(k, size)]))
        indices.append(F.pad(start + index, [0, k - min(k, size)], value=-1.0))
        start += size
    scores, attributes = torch.cat(of_groups, dim=1), torch.cat(indices, dim=1)

    if known_objects is not None:
        by_object = certain_of(by_object, known_objects)
    log, likeliest = by_object.max(dim=1, keepdim=True)
    objects, of_object, nothing = likeliest.expand_as(scores), log.exp().expand_as(scores), scores[:, :0] > 0
    unknown = nothing if novelty is None else (novelty > 0).unsqueeze(1).expand_as(scores)
    accepted = [nothing, nothing, nothing]
    if thresholds.numel() > 0:
        places = torch.arange(scores.size(1), device=scores.device)
        whole = scores[:, ::k].prod(dim=1, keepdim=True) * of_object
        accepted = [
            is_accepted(whole, thresholds[..., :1], novelty) & (places % k == 0),
            is_accepted(scores, thresholds.index_select(-1, 1 + places // k), novelty),
            is_accepted(of_object, thresholds[..., -1:], novelty),
        ]
    return TagBatch(
        scores, attributes, objects, scores, of_object, nothing, unknown, accepted[0], accepted[1], accepted[2]
    )
