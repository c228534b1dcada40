"""Makes a validation set for data that has none."""

from dataclasses import replace

import numpy as np

from symnet_fast.data.dataset import Dataset

_HELD_OUT_PAIRS = 0.15
_HELD_OUT_IMAGES = 0.1


def hold_out_validation(data: Dataset, seed: int) -> Dataset:
    """Moves whole training pairs, and some images of the others, to "val". Every attribute and object stays trained."""
    random = np.random.default_rng(seed)
    pair, in_training = data.pair, data.split == "train"
    remaining = data.only("train").pair_counts() > 0
    quota = round(_HELD_OUT_PAIRS * remaining.sum())
    split = data.split.copy()
    for index in random.permutation(np.flatnonzero(remaining)):
        attribute, object_ = divmod(index, len(data.objects))
        rows = np.flatnonzero(in_training & (pair == index))
        if quota > 0 and remaining[attribute].sum() > 1 and remaining[:, object_].sum() > 1:
            remaining[attribute, object_] = False
            quota -= 1
        else:
            count = max(round(_HELD_OUT_IMAGES * len(rows)), 1) if len(rows) > 2 else 0
            rows = random.choice(rows, count, replace=False)
        split[rows] = "val"
    return replace(data, split=split)
