"""The tags of a model whose attributes have probabilities of their own, or compete only within their groups.

TorchScript compiles `attribute_tags`, and torch.export traces it.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from symnet_fast.model.acceptance import thresholds_at
from symnet_fast.model.scores import certain_of
from symnet_fast.model.symnet import SymNet
from symnet_fast.runtime.pairs import PairTags, is_accepted


def group_thresholds(model: SymNet, target_precision: float | None) -> Tensor:
    return torch.empty(0) if target_precision is None else thresholds_at(model.group_thresholds, target_precision)


def attribute_tags(
    by_attribute: Tensor,
    by_object: Tensor,
    novelty: Tensor | None,
    group_sizes: list[int],
    thresholds: Tensor,
    k: int,
    known_objects: Tensor | None = None,
) -> PairTags:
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
            is_accepted(whole, thresholds[0], novelty) & (places % k == 0),
            is_accepted(scores, thresholds[1 + places // k], novelty),
            is_accepted(of_object, thresholds[-1], novelty),
        ]
    return PairTags(
        scores, attributes, objects, scores, of_object, nothing, unknown, accepted[0], accepted[1], accepted[2]
    )
