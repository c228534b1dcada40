"""From moving distances to attribute and pair scores. The reference and the scorer share these definitions."""

import torch
from torch import Tensor
from torch.nn import functional as F


def attribute_log_probabilities(plus: Tensor, minus: Tensor, gamma: Tensor, scoring: str) -> Tensor:
    """`gamma [2, A]` scales d+ and d-. "sigmoid" is section 3.4.3; "softmax" makes the attributes compete."""
    logits = gamma[1] * minus - gamma[0] * plus
    return F.logsigmoid(logits) if scoring == "sigmoid" else logits.log_softmax(dim=1)


def pair_bias(candidates: Tensor, seen: Tensor, unseen_bias: Tensor) -> Tensor:
    """What is added to each pair's log-probability, [A, O]: 0 if seen, the bias if unseen, -inf if no candidate."""
    return torch.where(seen, 0, unseen_bias).masked_fill(~candidates, -torch.inf)


def given(log_probabilities: Tensor, known: Tensor) -> Tensor:
    """Makes each row certain of its `known` index, unless that is -1."""
    others = torch.arange(log_probabilities.size(1), device=known.device) != known[:, None]
    return torch.where(known[:, None] < 0, log_probabilities, torch.where(others, -torch.inf, 0.0))
