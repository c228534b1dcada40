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
    prior: Tensor | None = None,
    synonyms: NDArray[np.bool_] | None = None,
    depth: int = 1,
    as_probabilities: bool = False,
) -> Ranking:
    """`truth` indexes the flattened [A, O] masks, and must be among the candidates.

    `prior [A, O]` is added to the scores. Where `synonyms [A, A]` calls two attributes equal, their pairs with the
    image's object are one candidate: the true pair takes the best of their scores, and the others drop out.
    """
    columns = np.flatnonzero(candidates)
    attribute, object_ = (torch.from_numpy(index) for index in np.divmod(columns, candidates.shape[1]))
    step, places = rows_per_block(len(columns)), np.searchsorted(columns, truth)
    offsets = 0.0 if prior is None else prior.cpu().flatten()[columns]

    def blocks() -> Iterator[Tensor]:
        for start in range(0, len(truth), step):
            rows = slice(start, start + step)
            scores = attribute_log_probabilities[rows].cpu().index_select(1, attribute).add_(offsets)
            scores.add_(object_log_probabilities[rows].cpu().index_select(1, object_))
            if synonyms is not None:
                true = torch.from_numpy(places[rows, None])
                equal = torch.from_numpy(synonyms)[attribute[true], attribute] & (object_[true] == object_)
                best = scores.masked_fill(~equal, -torch.inf).amax(dim=1, keepdim=True)
                scores.masked_fill_(equal, -torch.inf).scatter_(1, true, best)
            yield scores.double().exp_() if as_probabilities else scores  # float32 would flush small ones to equal 0s

    return rank(blocks(), places, seen.ravel()[columns], np.ones(len(columns), bool), depth)
