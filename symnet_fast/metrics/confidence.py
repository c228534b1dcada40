"""How far tags' scores can be trusted. Throughout, `scores [N]` are probabilities, and `right [N]` booleans."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]

_BINS = 10


class PrecisionCurve(NamedTuple):
    """A point for each distinct score, from the highest down, at which the tags that reach it are accepted."""

    thresholds: Floats
    precision: Floats
    coverage: Floats
    rows: Floats  # how many equally weighted rows would measure that precision as well


class Reliability(NamedTuple):
    """Of each tenth of the scores' range that has any."""

    mean_score: Floats
    accuracy: Floats
    rows: NDArray[np.int64]

    @property
    def error(self) -> float:
        """The expected calibration error."""
        return float(np.average(np.abs(self.mean_score - self.accuracy), weights=self.rows))


def precision_curve(scores: Floats, right: NDArray[np.bool_], weights: Floats | None = None) -> PrecisionCurve:
    order = np.argsort(-scores, kind="stable")
    scores, weights = scores[order], np.ones(len(order)) if weights is None else weights[order]
    ends = np.append(np.flatnonzero(np.diff(scores)), len(scores) - 1)
    total, hits, squares = (np.cumsum(values)[ends] for values in (weights, weights * right[order], weights**2))
    return PrecisionCurve(scores[ends], hits / total, total / total[-1], total**2 / squares)


def reliability(scores: Floats, right: NDArray[np.bool_]) -> Reliability:
    bins = np.minimum((scores * _BINS).astype(int), _BINS - 1)
    rows = np.bincount(bins)
    mean_score, accuracy = (np.bincount(bins, values)[rows > 0] / rows[rows > 0] for values in (scores, right))
    return Reliability(mean_score, accuracy, rows[rows > 0])
