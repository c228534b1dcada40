"""Seen against unseen accuracy as a bias on the unseen pairs' scores sweeps its range."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from symnet_fast.errors import SymNetError, require_choice
from symnet_fast.metrics.confidence import Floats
from symnet_fast.metrics.ranking import Ranking, rank, rows_per_block
from symnet_fast.options.choices import AVERAGES, PROTOCOLS

# The constants of the literature's approximate curve.
_CZSL_LARGEST_BIAS = 1000.0
_CZSL_NUDGE = 1e-4
_CZSL_STEPS = 20


@dataclass(frozen=True)
class GeneralizedResult:
    """The curve and its summaries. Accuracies are fractions of 1.

    Attributes:
        auc: The area under the curve of seen against unseen accuracy.
        best_hm: The highest harmonic mean of the two.
        best_seen: The highest seen accuracy.
        best_unseen: The highest unseen accuracy.
        best_bias: The bias at which `best_hm` is reached.
        biases: The bias at each point of the curve.
        seen: The seen accuracy at each point.
        unseen: The unseen accuracy at each point.
    """

    auc: float
    best_hm: float
    best_seen: float
    best_unseen: float
    best_bias: float
    biases: Floats = field(repr=False, compare=False)
    seen: Floats = field(repr=False, compare=False)
    unseen: Floats = field(repr=False, compare=False)


def generalized(
    scores: ArrayLike | torch.Tensor,
    truth: ArrayLike | torch.Tensor,
    seen: ArrayLike | torch.Tensor,
    candidates: ArrayLike | torch.Tensor,
    top_k: int = 1,
    protocol: str = "exact",
    *,
    average: str = "image",
) -> GeneralizedResult:
    """The generalized zero-shot metrics, as fractions of 1.

    Args:
        scores: [N, P], of each image and pair. The bias is added to them as they are given.
        truth: [N], each image's pair. One that is no candidate counts as wrong.
        seen: [P] booleans, the pairs that had a training image.
        candidates: [P] booleans, the pairs that may be predicted.
        top_k: An image is right if its pair is among this many.
        protocol: exact, or czsl for the literature's approximation.
        average: Give equal weight to each image, or to each pair.
    """
    matrix, labels, seen_mask, candidate_mask = (_as_array(x) for x in (scores, truth, seen, candidates))
    if matrix.ndim != 2:
        raise SymNetError(f"scores must be [images, pairs], got shape {list(matrix.shape)}")
    images, pairs = matrix.shape
    if labels.shape != (images,) or labels.dtype.kind not in "iu":
        raise SymNetError(f"truth must be {images} integers, got {labels.dtype} of shape {list(labels.shape)}")
    if ((labels < 0) | (labels >= pairs)).any():
        raise SymNetError(f"truth must hold pair indices from 0 to {pairs - 1}")
    for name, mask in (("seen", seen_mask), ("candidates", candidate_mask)):
        if mask.shape != (pairs,) or not np.isin(mask, (0, 1)).all():
            raise SymNetError(f"{name} must be {pairs} booleans, got {mask.dtype} of shape {list(mask.shape)}")
    if top_k < 1:
        raise SymNetError(f"top_k must be at least 1, got {top_k}")
    step = rows_per_block(pairs)
    blocks = (torch.from_numpy(matrix[i : i + step].astype(np.float64)) for i in range(0, images, step))
    return sweep(rank(blocks, labels, seen_mask, candidate_mask, top_k), top_k, protocol, average)


def sweep(ranking: Ranking, top_k: int = 1, protocol: str = "exact", average: str = "image") -> GeneralizedResult:
    require_choice("protocol", protocol, PROTOCOLS)
    if not ranking.has_both_groups:
        raise SymNetError("the generalized metrics need images of both seen and unseen pairs")
    biases = _exact_biases(ranking, top_k) if protocol == "exact" else _czsl_biases(ranking, top_k)
    seen, unseen = (accuracy(ranking, group, biases, top_k, average) for group in (True, False))
    area = np.sum(np.diff(unseen) * (seen[1:] + seen[:-1]) / 2)
    if protocol == "exact":
        area += unseen[0] * seen[0]  # non-zero only with fewer than top_k seen candidates
    harmonic = harmonic_mean(seen, unseen)
    # The middle of a plateau is the operating point least sensitive to new data.
    plateau = np.flatnonzero(harmonic == harmonic.max())
    best = plateau[len(plateau) // 2]
    return GeneralizedResult(
        auc=float(area),
        best_hm=float(harmonic[best]),
        best_seen=float(seen.max()),
        best_unseen=float(unseen.max()),
        best_bias=float(biases[best]),
        biases=biases,
        seen=seen,
        unseen=unseen,
    )


def accuracy(ranking: Ranking, seen: bool, biases: ArrayLike, top_k: int = 1, average: str = "image") -> Floats:
    """Top-k accuracy on the seen or the unseen images at each bias. A tie between the groups goes to the seen pair."""
    require_choice("average", average, AVERAGES)
    group = ranking.is_seen == seen
    thresholds, weights = ranking.thresholds(top_k)[group], ranking.weights(average)[group]
    order = np.argsort(thresholds)
    cumulative = np.concatenate([[0.0], np.cumsum(weights[order])])
    passed = cumulative[np.searchsorted(thresholds[order], np.asarray(biases), side="left")]
    return np.asarray((cumulative[-1] - passed if seen else passed) / cumulative[-1])


def harmonic_mean(a: Floats | float, b: Floats | float) -> Floats:
    return np.asarray(2 * a * b / np.maximum(a + b, np.finfo(np.float64).tiny))


def _exact_biases(ranking: Ranking, top_k: int) -> Floats:
    """One bias inside every interval on which no prediction changes."""
    thresholds = ranking.thresholds(top_k)
    changes = np.unique(thresholds[np.isfinite(thresholds)])
    if not len(changes):
        return np.zeros(1)
    beyond = 1 + np.abs(changes).max()
    return np.concatenate([[changes[0] - beyond], (changes[:-1] + changes[1:]) / 2, [changes[-1] + beyond]])


def _czsl_biases(ranking: Ranking, top_k: int) -> Floats:
    right = ~ranking.is_seen & (ranking.thresholds(top_k) < _CZSL_LARGEST_BIAS)
    gaps = np.sort(ranking.rivals[right, top_k - 1] - ranking.true_score[right] - _CZSL_NUDGE)
    gaps = np.nan_to_num(gaps, neginf=-_CZSL_LARGEST_BIAS)  # with fewer than top_k seen candidates
    return np.append(gaps[:: max(len(gaps) // _CZSL_STEPS, 1)], _CZSL_LARGEST_BIAS)


def _as_array(values: ArrayLike | torch.Tensor) -> NDArray[Any]:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    return np.asarray(values)
