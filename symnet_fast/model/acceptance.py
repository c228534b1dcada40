"""The scores from which tags are accepted, for each precision that a user may ask for."""

from bisect import bisect_left
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from symnet_fast.errors import SymNetError

# The last dimension of a model's thresholds. Files depend on it.
PRECISIONS = (*(percent / 100 for percent in range(1, 100)), 0.995, 0.999)

NEVER = 2.0  # the threshold for a precision that the held-out rows do not reach

_LABELS_FOR_A_BETTER_MODEL = 1000

RETRAIN = "this model is imported or from an earlier release, so train it again"


def thresholds_at(thresholds: Tensor | None, target_precision: float | list[float] | None) -> Tensor:
    """Returns those of the next precision up, and none without a target. A list of T targets gives [T, 1, parts]."""
    if target_precision is None:
        return torch.empty(0)
    if isinstance(target_precision, list):
        return torch.stack([thresholds_at(thresholds, target) for target in target_precision]).unsqueeze(1)
    require_target(target_precision)
    if thresholds is None:
        raise SymNetError(f"`target_precision` needs thresholds that training stores; {RETRAIN}")
    return thresholds[..., _place_of(target_precision)]


def require_target(target_precision: float) -> None:
    if not 0 < target_precision <= PRECISIONS[-1]:
        raise SymNetError(f"`target_precision` must be above 0 and at most {PRECISIONS[-1]}, got {target_precision}")


def remedy_for_no_threshold(training_record: Mapping[str, Any], target_precision: float) -> str:
    if (sample := training_record.get("sample")) is None:
        return "lower `target_precision`, or train with more rows"
    rows, needed = sample["rows"], sample["needed"][_place_of(target_precision)]
    # Without an estimate, not even the best scores reach the target, and the model itself must first get better.
    # If the sample should have sufficed, the scores promise too much, and only many more labels will tell.
    more = max(rows, _LABELS_FOR_A_BETTER_MODEL) if needed is None else max(needed - rows, rows / 2, 10)
    return (
        f"label about {int(float(f'{more:.2g}')):,} more photos, which `symnet review` draws with `pick='random'`, "
        "or lower `target_precision`"
    )


def _place_of(target_precision: float) -> int:
    return bisect_left(PRECISIONS, target_precision - 1e-9)
