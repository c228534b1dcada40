"""The scores from which tags are accepted, for each precision that a user may ask for."""

from bisect import bisect_left

import torch
from torch import Tensor

from symnet_fast.errors import SymNetError

# The last dimension of a model's thresholds. Files depend on it.
PRECISIONS = (*(percent / 100 for percent in range(1, 100)), 0.995, 0.999)

NEVER = 2.0  # the threshold for a precision that the held-out rows do not reach

RETRAIN = "this model is imported or from an earlier release, so train it again"


def thresholds_at(thresholds: Tensor | None, target_precision: float | list[float] | None) -> Tensor:
    """Returns those of the next precision up, and none without a target. A list of T targets gives [T, 1, parts]."""
    if target_precision is None:
        return torch.empty(0)
    if isinstance(target_precision, list):
        return torch.stack([thresholds_at(thresholds, target) for target in target_precision]).unsqueeze(1)
    if not 0 < target_precision <= PRECISIONS[-1]:
        raise SymNetError(f"`target_precision` must be above 0 and at most {PRECISIONS[-1]}, got {target_precision}")
    if thresholds is None:
        raise SymNetError(f"`target_precision` needs thresholds that training stores; {RETRAIN}")
    return thresholds[..., bisect_left(PRECISIONS, target_precision - 1e-9)]
