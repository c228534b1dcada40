"""From moving distances to attribute and pair scores.

The reference and the folded network share these definitions, so the functions stay within what TorchScript compiles.
"""

import torch
from torch import Tensor
from torch.nn import functional as F


def distance(x: Tensor, y: Tensor, kind: str) -> Tensor:
    """Along the last dimension. A norm is not squared, and torch defines its gradient at zero as zero."""
    if kind == "cosine":
        return 1 - (F.normalize(x, dim=-1) * F.normalize(y, dim=-1)).sum(dim=-1)
    return torch.linalg.vector_norm(x - y, 1 if kind == "l1" else 2, dim=-1)


def scaled_rmd(plus: Tensor, minus: Tensor, gamma_plus: Tensor, gamma_minus: Tensor) -> Tensor:
    return gamma_minus * minus - gamma_plus * plus


def text_logits(features: Tensor, vectors: Tensor) -> Tensor:
    """The text tower's `vectors` lie in the space of the backbone's usual features, which are the first columns."""
    return F.linear(F.normalize(features[:, : vectors.size(1)], dim=1), vectors)


def attribute_log_probabilities(logits: Tensor, scoring: str, group_sizes: list[int]) -> Tensor:
    """The sigmoid is section 3.4.3. The softmax makes the attributes compete: those of each group, if there are any."""
    if len(group_sizes) > 0:
        return torch.cat([group.log_softmax(dim=1) for group in logits.split(group_sizes, dim=1)], dim=1)
    return F.logsigmoid(logits) if scoring == "sigmoid" else logits.log_softmax(dim=1)


def certain_of(log_probabilities: Tensor, known: Tensor) -> Tensor:
    """Makes each row certain of its `known` index, unless that is -1."""
    others = torch.arange(log_probabilities.size(1), device=known.device) != known[:, None]
    return torch.where(known[:, None] < 0, log_probabilities, torch.where(others, -torch.inf, 0.0))
