"""Records what a model's own rows are like, so that a job can tell when its rows differ.

Val rows hold whole pairs, which skews their shares. So the train rows count as usual too, if there are any.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.model.novelty import Novelty
from symnet_fast.runtime.scorer import Scorer

_MOST_ROWS = 20_000


def usual_tags(scorer: Scorer, held_out: NDArray[np.floating], train: Dataset | None = None) -> dict[str, Any]:
    """Each list of `names` counts the attributes, and then the objects."""
    rows = _some_of(held_out)
    tags = scorer.tagged(rows, scorer.rule("open"), 1, None, None)
    of_attributes = tags.attributes.flatten().clamp(min=0).cpu().bincount(minlength=len(scorer.attributes))
    of_objects = tags.objects[:, 0].clamp(min=0).cpu().bincount(minlength=len(scorer.objects))
    names = [of_attributes.tolist() + of_objects.tolist()]
    if train is not None:
        names.append(np.concatenate(train.label_counts()).tolist())
    return {"unknown": int(tags.unknown[:, :1].sum()) / len(rows), "names": names}


def usual_photos(novelty: Novelty | None, *features: NDArray[np.floating]) -> dict[str, Any]:
    """Counts each set of rows by their nearest prototypes."""
    if novelty is None:
        return {"clusters": []}
    samples = (torch.from_numpy(_some_of(rows).astype(np.float32)) for rows in features if len(rows))
    return {"clusters": [novelty.cluster_counts(rows).tolist() for rows in samples]}


def _some_of(features: NDArray[np.floating]) -> NDArray[np.floating]:
    return features[:: len(features) // _MOST_ROWS + 1]
