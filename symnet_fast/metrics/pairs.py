"""Ranks the pairs of a model that scores attributes and objects separately, without holding all pair scores."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from symnet_fast.metrics.ranking import Ranking, rank, rows_per_block


def rank_pairs(
    attribute_log_probabilities: Tensor,
    object_log_probabilities: Tensor,
    truth: NDArray[np.int64],
    seen: NDArray[np.bool_],
    candidates: NDArray[np.bool_],
    *,
    depth: int = 1,
    as_probabilities: bool = False,
) -> Ranking:
    """`truth` indexes the flattened [A, O] masks, and must be among the candidates."""
    columns = np.flatnonzero(candidates)
    attribute, object_ = (torch.from_numpy(index) for index in np.divmod(columns, candidates.shape[1]))
    step = rows_per_block(len(columns))

    def blocks() -> Iterator[Tensor]:
        for by_attribute, by_object in zip(
            attribute_log_probabilities.split(step), object_log_probabilities.split(step), strict=True
        ):
            scores = by_attribute.cpu().index_select(1, attribute).add_(by_object.cpu().index_select(1, object_))
            yield scores.double().exp_() if as_probabilities else scores  # float32 would flush small ones to equal 0s

    return rank(blocks(), np.searchsorted(columns, truth), seen.ravel()[columns], np.ones(len(columns), bool), depth)
