"""Fits scores to how often held-out tags are right: their temperature, and the thresholds for each precision."""

import math
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from symnet_fast.metrics.confidence import Floats, precision_curve
from symnet_fast.model.acceptance import NEVER, PRECISIONS

_SHARPNESS_RANGE = (1 / 16, 256)

# Standard errors to spare. In a small sample, one of the many thresholds that are tried often clears 1 by luck.
USUAL_MARGIN, SAMPLE_MARGIN = 1.0, 1.645


def best_scores(logits: Tensor, sharpness: float) -> Tensor:
    """Returns each row's highest probability, where the logits compete in one softmax."""
    return (sharpness * logits).softmax(dim=1).amax(dim=1).cpu()


def fit_sharpness(
    scores_at: Callable[[float], Tensor], right: NDArray[np.bool_], weights: Floats | None = None
) -> float:
    """The inverse temperature with the least log loss for "the top tag is right", which is what its score claims.

    As in Platt scaling, the targets stop short of 0 and 1, or rows that are all right would call for infinity.
    """
    from scipy.optimize import minimize_scalar

    if not len(right):
        return 1.0
    targets = np.where(right, (right.sum() + 1) / (right.sum() + 2), 1 / ((~right).sum() + 2))

    def loss(log_sharpness: float) -> float:
        scores = as_floats(scores_at(math.exp(log_sharpness))).clip(1e-7, 1 - 1e-7)
        return float(np.average(-targets * np.log(scores) - (1 - targets) * np.log1p(-scores), weights=weights))

    # Where scores round to 1 the loss is flat. The slight slope leads the search back from there.
    found = minimize_scalar(lambda x: loss(x) + 1e-6 * x**2, bounds=np.log(_SHARPNESS_RANGE), options={"xatol": 0.01})
    return math.exp(found.x)


def fit_thresholds(
    scores: Tensor, right: NDArray[np.bool_], weights: Floats | None = None, margin: float = USUAL_MARGIN
) -> Tensor:
    """For each of PRECISIONS, the lowest score at which the tags reach it with a `margin` to spare."""
    if not len(right):
        return torch.full([len(PRECISIONS)], NEVER)
    thresholds, precision, _, rows = precision_curve(as_floats(scores), right, weights)
    rows = rows / margin**2
    spread = np.sqrt(np.maximum(precision * (1 - precision), 0) / rows + 1 / (4 * rows**2))
    assured = (precision + 1 / (2 * rows) - spread) / (1 + 1 / rows)  # Wilson's lower bound

    def lowest(wanted: float) -> float:
        if not len(reached := np.flatnonzero(assured >= wanted)):
            return NEVER
        # If every held-out tag passes, the lowest of them says nothing against a score that reaches the target.
        return min(thresholds[-1], wanted) if reached[-1] == len(thresholds) - 1 else thresholds[reached[-1]]

    return torch.tensor(list(map(lowest, PRECISIONS)), dtype=torch.float32)


def rows_needed(scores: Tensor) -> list[int | None]:
    """For each of PRECISIONS, returns about how large a sample would assure it, if the scores are true.

    It is None where not even the best scores reach the precision.
    """
    best_first = np.sort(as_floats(scores))[::-1]
    counts = np.arange(1, len(best_first) + 1)
    expected, coverage = best_first.cumsum() / counts, counts / len(counts)

    def needed(wanted: float) -> int | None:
        if not (reaches := expected > wanted).any():
            return None
        accepted = SAMPLE_MARGIN**2 * wanted * (1 - wanted) / (expected[reaches] - wanted) ** 2  # by Wilson's bound
        return math.ceil((accepted / coverage[reaches]).min())

    return list(map(needed, PRECISIONS))


def as_floats(values: Tensor) -> Floats:
    return values.cpu().double().numpy()
