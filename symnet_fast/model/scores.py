"""From moving distances to attribute and pair scores.

The reference, the scorer and the exports share these definitions, so they stay within what TorchScript compiles.
"""

import torch
from torch import Tensor
from torch.nn import functional as F


def distance(x: Tensor, y: Tensor, kind: str) -> Tensor:
    """Along the last dimension. A norm is not squared, and torch defines its gradient at zero as zero."""
    if kind == "cosine":
        return 1 - (F.normalize(x, dim=-1) * F.normalize(y, dim=-1)).sum(dim=-1)
    return torch.linalg.vector_norm(x - y, 1 if kind == "l1" else 2, dim=-1)


def scaled_rmd(plus: Tensor, minus: Tensor, gamma: Tensor) -> Tensor:
    """`gamma [2, A]` scales d+ and d-."""
    return gamma[1] * minus - gamma[0] * plus


def attribute_log_probabilities(logits: Tensor, scoring: str) -> Tensor:
    """The sigmoid is section 3.4.3, and the softmax makes the attributes compete."""
    return F.logsigmoid(logits) if scoring == "sigmoid" else logits.log_softmax(dim=1)


def pair_bias(candidates: Tensor, seen: Tensor, unseen_bias: Tensor, prior: Tensor) -> Tensor:
    """What is added to each pair's log-probability, [A, O]: its prior, the bias if unseen, -inf if no candidate."""
    return (prior + torch.where(seen, 0, unseen_bias)).masked_fill(~candidates, -torch.inf)


def given(log_probabilities: Tensor, known: Tensor) -> Tensor:
    """Makes each row certain of its `known` index, unless that is -1."""
    others = torch.arange(log_probabilities.size(1), device=known.device) != known[:, None]
    return torch.where(known[:, None] < 0, log_probabilities, torch.where(others, -torch.inf, 0.0))
