"""Fits a model's Novelty: the prototypes to its training rows, and the limit to held-out ones."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.errors import without_library_noise
from symnet_fast.model.config import column_blocks
from symnet_fast.model.layers import Standardize
from symnet_fast.model.novelty import Novelty
from symnet_fast.runtime.scorer import Scorer

_MOST_PROTOTYPES, _ROWS_A_PROTOTYPE, _MOST_ROWS = 64, 16, 20_000
_FLAGGED_SHARE = 0.03  # of the held-out rows
_EDGE_QUANTILE, _EDGE_MARGIN = 0.995, 1.25  # the training range ends this far beyond that quantile of the lengths
_PRIOR_ROWS = 3  # of usual likeness, which steady a prototype that has few images


def fit_novelty(scorer: Scorer, train: Dataset) -> Novelty:
    """Its limit is left at 0."""
    from scipy.cluster.vq import kmeans2

    features, object_logits = _sample(scorer, train.features)
    width = column_blocks(features.shape[1], train.stage_widths)[0].stop
    novelty = Novelty(min(_MOST_PROTOTYPES, math.ceil(len(features) / _ROWS_A_PROTOTYPE)), width, features.shape[1])
    standardize = Standardize(features.shape[1], 0.0)
    standardize.fit(features, train.stage_widths)
    edge = _EDGE_MARGIN * standardize(features).norm(dim=1).quantile(_EDGE_QUANTILE).clamp(min=1e-6)
    novelty.centre.copy_(standardize.mean)
    novelty.reach.copy_((standardize.scale / edge).square().clamp(max=1e30))
    centred = features - novelty.centre
    unit = F.normalize(centred[:, :width], dim=1)
    with without_library_noise():  # of an empty cluster, which keeps its start
        means, _ = kmeans2(unit.numpy(), unit[: len(novelty.prototypes)].numpy().copy(), minit="matrix")
    directions = F.normalize(torch.from_numpy(means), dim=1)
    likeness, nearest = (unit @ directions.T).max(dim=1)
    totals, counts = (nearest.bincount(values, len(directions)) for values in (likeness, None))
    own_likeness = (totals + _PRIOR_ROWS * likeness.mean()) / (counts + _PRIOR_ROWS)
    novelty.prototypes.copy_(directions / own_likeness.clamp(min=1e-3)[:, None])

    signs = novelty.signs(centred, object_logits)
    spreads = signs.std(dim=0, correction=0)
    novelty.weights.copy_(torch.where(spreads > 1e-4 * signs.abs().mean(dim=0), 1 / spreads, 0))
    novelty.usual.copy_((signs @ novelty.weights).mean())
    return novelty


def fit_limit(novelty: Novelty, scorer: Scorer, held_out: NDArray[np.floating]) -> None:
    """Too few rows to flag that share leave none flagged."""
    ordered = novelty(*_sample(scorer, held_out)).sort().values
    place = min(math.ceil((1 - _FLAGGED_SHARE) * (len(ordered) + 1)), len(ordered))
    novelty.limit += ordered[place - 1] + 1e-3  # so that rounding cannot tip that row over


def _sample(scorer: Scorer, rows: NDArray[np.floating]) -> tuple[Tensor, Tensor]:
    """Features in a random order, and their objects' logits."""
    features = rows[np.random.default_rng(0).permutation(len(rows))[:_MOST_ROWS]].astype(np.float32)
    return torch.from_numpy(features), scorer.object_log_probabilities(features).cpu()
