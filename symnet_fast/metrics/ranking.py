"""Reduces an images x pairs score matrix, block by block, to the few numbers that the metrics need."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from symnet_fast.errors import SymNetError

BLOCK_ELEMENTS = 1 << 22


@dataclass(frozen=True)
class Ranking:
    """Where each image's true pair stands among the seen and among the unseen candidates.

    A bias on the unseen pairs never reorders either group, so this decides top-k correctness at every bias.
    """

    truth: NDArray[np.int64]  # [N] pair indices
    is_seen: NDArray[np.bool_]  # [N] whether the true pair is a training pair
    true_score: NDArray[np.float64]  # [N]
    ahead: NDArray[np.int64]  # [N] candidates of the true pair's own group that rank above it
    rivals: NDArray[np.float64]  # [N, depth] the other group's best scores, descending, padded with -inf

    @property
    def has_both_groups(self) -> bool:
        return bool(self.is_seen.any() and not self.is_seen.all())

    def thresholds(self, top_k: int) -> NDArray[np.float64]:
        """A seen image is right at biases below its threshold, and an unseen image at biases above it."""
        places_left = top_k - self.ahead
        reachable = (places_left > 0) & (self.true_score > -np.inf)
        margin = np.full(len(self.truth), -np.inf)
        margin[reachable] = self.true_score[reachable] - self.rivals[reachable, places_left[reachable] - 1]
        return np.where(self.is_seen, margin, -margin)

    def right_without_bias(self, top_k: int) -> NDArray[np.bool_]:
        thresholds = self.thresholds(top_k)
        return np.where(self.is_seen, thresholds >= 0, thresholds < 0)

    def weights(self, average: str) -> NDArray[np.float64]:
        """Each image's share of its group: equal for "image", and equal in total for each pair for "pair"."""
        if average == "image":
            return np.ones(len(self.truth))
        _, pair, counts = np.unique(self.truth, return_inverse=True, return_counts=True)
        return 1.0 / counts[pair]

    def mean(self, right: NDArray[np.bool_], average: str, among: NDArray[np.bool_] | slice = slice(None)) -> float:
        return float(np.average(right[among], weights=self.weights(average)[among]))


def rows_per_block(pairs: int) -> int:
    return max(1, BLOCK_ELEMENTS // max(pairs, 1))


def rank(blocks: Iterable[Tensor], truth: ArrayLike, seen: ArrayLike, candidates: ArrayLike, depth: int) -> Ranking:
    """Ranks consecutive row blocks of the score matrix. Among equal scores the lower pair index comes first."""
    truth, seen, candidates = np.asarray(truth, np.int64), np.asarray(seen, bool), np.asarray(candidates, bool)
    ranking = Ranking(
        truth=truth,
        is_seen=seen[truth],
        true_score=np.full(len(truth), -np.inf),
        ahead=np.zeros(len(truth), np.int64),
        rivals=np.full((len(truth), depth), -np.inf),
    )
    groups = {True: np.flatnonzero(seen & candidates), False: np.flatnonzero(~seen & candidates)}
    start = 0
    for block in blocks:
        scores, rows = block.numpy(), np.arange(start, start + len(block))
        _require_comparable(scores, start)
        true_score = np.where(candidates[truth[rows]], scores[rows - start, truth[rows]], -np.inf)
        ranking.true_score[rows] = true_score
        for group_is_seen, columns in groups.items():
            group, own = scores.take(columns, axis=1), ranking.is_seen[rows] == group_is_seen
            mine, level = group[own], true_score[own, None]
            above = (mine > level) | ((mine == level) & (columns < truth[rows[own], None]))
            ranking.ahead[rows[own]] = np.count_nonzero(above, axis=1)
            best = torch.from_numpy(group[~own]).topk(min(depth, len(columns)), dim=1).values
            ranking.rivals[rows[~own], : best.shape[1]] = best.numpy()
        start += len(block)
    return ranking


def _require_comparable(scores: NDArray[np.floating], first_row: int) -> None:
    bad = np.flatnonzero(~(scores.max(axis=1) < np.inf))
    if len(bad):
        raise SymNetError(f"the scores of row {first_row + bad[0]} contain NaN or +inf")
