"""Chooses the unlabelled photos whose labels would teach a model most."""

import numpy as np
import torch
from numpy.typing import NDArray

from symnet_fast.errors import without_library_noise
from symnet_fast.model.linear_head import blank_head
from symnet_fast.model.symnet import SymNet

_CANDIDATES_A_PICK = 10  # on val rows, 3 and 40 did worse
_AXES = 64


def hard_rows(
    model: SymNet, features: NDArray[np.floating], doubts: NDArray[np.floating], count: int, seed: int
) -> list[int]:
    """Returns rows that have high `doubts`, the highest first. Those are clustered, so that no two teach the same."""
    from scipy.cluster.vq import kmeans2

    candidates = np.argsort(-doubts, kind="stable")[: max(count, min(_CANDIDATES_A_PICK * count, len(doubts) // 2))]
    if len(candidates) <= count:
        return candidates.tolist()
    rows = torch.from_numpy(features[candidates].astype(np.float32))
    directions = blank_head(rows, model.backbone.stage_widths if model.backbone else ()).directions(rows)
    projection = np.random.default_rng(seed).normal(size=(directions.shape[1], _AXES))
    points = directions.double().numpy() @ projection
    starts = points[np.random.default_rng(seed).choice(len(points), count, replace=False)]
    with without_library_noise():  # of an empty cluster
        centres, clusters = kmeans2(points, starts, minit="matrix")
    nearest_first = np.argsort(np.linalg.norm(points - centres[clusters], axis=1), kind="stable")
    chosen = nearest_first[np.unique(clusters[nearest_first], return_index=True)[1]]
    spare = np.setdiff1d(np.arange(len(candidates)), chosen)[: count - len(chosen)]
    return candidates[np.sort(np.concatenate([chosen, spare]))].tolist()
