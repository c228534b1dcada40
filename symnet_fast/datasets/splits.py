"""Makes a validation set for data that has none."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from symnet_fast.datasets.dataset import Dataset

_HELD_OUT_PAIRS = _HELD_OUT_OBJECTS = 0.15
_HELD_OUT_IMAGES = 0.1


def hold_out_validation(data: Dataset, seed: int) -> Dataset:
    """Moves whole training pairs, and some images of the others, to "val". Every attribute and object stays trained."""
    random = np.random.default_rng(seed)
    if data.is_multi_attribute:
        return replace(data, split=np.where(_multi_attribute_rows(data, random), "val", data.split))
    in_training, split = np.flatnonzero(data.split == "train"), data.split.copy()
    by_pair = in_training[np.argsort(data.pair[in_training], kind="stable")]
    pairs, starts = np.unique(data.pair[by_pair], return_index=True)
    attributes, objects = np.divmod(pairs, len(data.objects))
    rows_of, pairs_of_attribute, pairs_of_object = (
        np.split(by_pair, starts[1:]),
        np.bincount(attributes),
        np.bincount(objects),
    )
    quota = round(_HELD_OUT_PAIRS * len(pairs))
    for place in random.permutation(len(pairs)):
        attribute, object_, rows = attributes[place], objects[place], rows_of[place]
        if quota > 0 and pairs_of_attribute[attribute] > 1 and pairs_of_object[object_] > 1:
            pairs_of_attribute[attribute] -= 1
            pairs_of_object[object_] -= 1
            quota -= 1
        else:
            count = max(round(_HELD_OUT_IMAGES * len(rows)), 1) if len(rows) > 2 else 0
            rows = random.choice(rows, count, replace=False)
        split[rows] = "val"
    return replace(data, split=split)


def _multi_attribute_rows(data: Dataset, random: np.random.Generator) -> NDArray[np.bool_]:
    """Whole objects where the attributes must carry over to new ones, and otherwise single images."""
    in_training = data.split == "train"
    trained, tested = np.unique(data.object[in_training]), np.unique(data.object[data.split == "test"])
    for_new_objects = data.classes is not None or (len(tested) > 0 and not np.isin(tested, trained).any())
    if for_new_objects and len(trained) >= 4:
        held = random.choice(trained, max(round(_HELD_OUT_OBJECTS * len(trained)), 2), replace=False)
        return in_training & np.isin(data.object, held)
    held = random.choice(np.flatnonzero(in_training), round(_HELD_OUT_IMAGES * in_training.sum()), replace=False)
    return np.isin(np.arange(len(data)), held)
