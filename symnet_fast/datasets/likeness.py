"""Finds the rows of features that are copies of one another, and those that lie absurdly far from the rest."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

# Both are multiples of the usual distance from the rows' centre.
_COPY_DISTANCE = 0.002  # what rounding leaves between the features of one photo in two batches
_STRAY_DISTANCE = 20

_GAP = 5  # times the distance of the next row
_LEAST_FILLER = 99
_ROUNDING = 1e-3  # of a row's length

_SAMPLED_ROWS, _FEWEST_ROWS, _ROWS_AT_ONCE = 1024, 10, 4096
_SKETCH_WIDTH = 16


def first_copies(features: NDArray[np.floating]) -> NDArray[np.int64]:
    """Returns for each row the first that has the same features, but for rounding. That is usually itself."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    rows = np.arange(len(features))
    if not features.size:
        return rows
    centre, distances = _centre_and_distances(features, rows)
    radius = _COPY_DISTANCE * (float(np.median(distances)) or 1e-3 * float(np.linalg.norm(centre)) or 1e-9)
    # A random projection keeps distances, and is narrow enough for a tree.
    projection = np.random.default_rng(0).normal(0, _SKETCH_WIDTH**-0.5, (features.shape[1], _SKETCH_WIDTH))
    sketch = np.concatenate([(block - centre) @ projection for block in _blocks(features, rows)]) / radius
    # A placeholder photo may have a million copies, which must not be paired with one another.
    points, point_of_row = np.unique((8 * sketch).round() / 8, axis=0, return_inverse=True)
    near = KDTree(points).query_pairs(1.0, output_type="ndarray")
    _, groups = connected_components(coo_array((np.ones(len(near)), tuple(near.T)), (len(points),) * 2), directed=False)
    _, firsts, group_of_row = np.unique(groups[point_of_row.ravel()], return_index=True, return_inverse=True)
    return firsts[group_of_row]


def stray_rows(features: NDArray[np.floating], rows: NDArray[np.int64]) -> dict[int, str]:
    """Returns those of the finite `rows` that hold no real features, such as -9999 for "missing", and why not.

    One of them would outweigh all the others when the features are standardised.
    """
    if len(rows) < _FEWEST_ROWS:
        return {}
    reasons = _with_fillers(features, rows)
    reasons |= _far_away(features, rows[~np.isin(rows, [*reasons])])
    return {row: f"{reason}; extract that image again or remove it" for row, reason in reasons.items()}


def _with_fillers(features: NDArray[np.floating], rows: NDArray[np.int64]) -> dict[int, str]:
    """A filler is one large number that recurs, far beyond all others. Most rows may have it, so none stands out."""
    values, counts = np.unique(features[rows[:: len(rows) // _SAMPLED_ROWS + 1]], return_counts=True)
    order = np.argsort(np.abs(values))
    if len(values) < _FEWEST_ROWS or counts[order[-1]] < 2:
        return {}
    largest_other, filler = values[order[-2:]]
    if abs(float(filler)) < max(_LEAST_FILLER, _STRAY_DISTANCE * abs(float(largest_other))):
        return {}
    has_it = np.concatenate([(block == filler).any(axis=1) for block in _blocks(features, rows)])
    return dict.fromkeys(rows[has_it].tolist(), f"a feature is {filler:g}, which stands for a missing value")


def _far_away(features: NDArray[np.floating], rows: NDArray[np.int64]) -> dict[int, str]:
    """They lie beyond a gap, which the long tail of a real feature does not have."""
    if len(rows) < _FEWEST_ROWS:
        return {}
    centre, sampled = _centre_and_distances(features, rows)
    if len(sampled) < _FEWEST_ROWS or not (usual := np.median(sampled)):
        return {}
    times = np.concatenate([np.linalg.norm(block - centre, axis=1) for block in _blocks(features, rows)]) / usual
    ordered = np.sort(times)
    beyond_gaps = ordered[1:][(ordered[1:] > _STRAY_DISTANCE) & (ordered[1:] > _GAP * ordered[:-1])]
    reasons = {}
    for row in rows[times >= beyond_gaps.min(initial=np.inf)].tolist():
        value = features[row, np.abs(features[row] - centre).argmax()]
        reasons[row] = (
            f"its features are over {_STRAY_DISTANCE} times as far from the others as is usual (one is {value:g})"
        )
    return reasons


def _centre_and_distances(
    features: NDArray[np.floating], rows: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """They are those of a sample in which equal rows count once, so that a filler moves neither, however common."""
    sampled = np.sort(np.random.default_rng(0).permutation(rows)[:_SAMPLED_ROWS])
    sample = np.array([*{features[row].tobytes(): features[row] for row in sampled}.values()], np.float64)
    products = sample @ sample.T
    squares = products.diagonal()
    are_equal = squares + squares[:, None] - 2 * products <= _ROUNDING**2 * squares
    is_first = ~np.tril(are_equal, -1).any(axis=1)
    sample = sample[is_first] if is_first.sum() >= _FEWEST_ROWS else sample  # or the rows only share a large mean
    centre = np.median(sample, axis=0)
    return centre, np.linalg.norm(sample - centre, axis=1)


def _blocks(features: NDArray[np.floating], rows: NDArray[np.int64]) -> Iterator[NDArray[np.floating]]:
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        yield features[rows[start : start + _ROWS_AT_ONCE]]
