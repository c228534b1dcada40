"""Figures for images that have several attributes. `present` is booleans [N, A] throughout."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symnet_fast.metrics.confidence import Floats


def varies(present: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.asarray(present.any(axis=0) & ~present.all(axis=0))


def correlation_of(present: NDArray[np.bool_]) -> Floats:
    """Eq. 10. An attribute that never varies has correlation 0 with all, itself included."""
    centred = present - present.mean(axis=0)
    unit = centred / np.where(varies(present), np.linalg.norm(centred, axis=0), 1)
    return unit.T @ unit


def aucs_of(present: NDArray[np.bool_], scores: NDArray[np.floating]) -> Floats:
    """Each attribute's area under the ROC curve, or NaN if it never varies."""
    from sklearn.metrics import roc_auc_score

    return _by_attribute(roc_auc_score, present, scores)


def average_precisions_of(present: NDArray[np.bool_], scores: NDArray[np.floating]) -> Floats:
    from sklearn.metrics import average_precision_score

    return _by_attribute(average_precision_score, present, scores)


def _by_attribute(metric: Callable[[Any, Any], float], present: NDArray[np.bool_], scores: NDArray[Any]) -> Floats:
    return np.array([metric(present[:, a], scores[:, a]) if ok else np.nan for a, ok in enumerate(varies(present))])
