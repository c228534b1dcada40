"""Holds out the rows on which a model is chosen and calibrated."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from symnet_fast.datasets.dataset import Dataset

SPARE = "spare"  # the split of a val row that must not calibrate, and that nobody asked to train on

_HELD_OUT_PAIRS = _HELD_OUT_OBJECTS = 0.15
_HELD_OUT_IMAGES = 0.1
# Seen pairs and unseen pairs each need this share of the val rows, or so many rows.
_LEAST_SHARE, _ENOUGH_ROWS = 0.1, 300


def without_trained_copies(data: Dataset, copies: NDArray[np.int64]) -> Dataset:
    """Sets aside each val row that shows a train row's photo. `copies` has the first row with each row's photo."""
    is_trained = np.isin(copies, copies[data.split == "train"])
    return replace(data, split=np.where((data.split == "val") & is_trained, SPARE, data.split))


def with_both_groups(data: Dataset, seed: int, copies: NDArray[np.int64]) -> Dataset:
    """Adds train rows to val rows that have too few seen or unseen pairs to calibrate every pair's tags."""
    if data.is_multi_attribute:
        return data
    seen = np.isin(np.arange(len(data.attributes) * len(data.objects)), data.pair[data.split == "train"])
    is_seen = seen[data.pair[data.split == "val"]]
    least = min(_LEAST_SHARE * len(is_seen), _ENOUGH_ROWS)
    lacks_seen = is_seen.sum() < least
    lacks_unseen = (~is_seen).sum() < least and not seen.all()
    if not (lacks_seen or lacks_unseen):
        return data
    pairs = max(round(_HELD_OUT_PAIRS * seen.sum()), 1) if lacks_unseen else 0
    return hold_out_validation(data, seed, copies, pairs, with_images=lacks_seen)


def hold_out_validation(
    data: Dataset,
    seed: int,
    copies: NDArray[np.int64] | None = None,
    pairs: int | None = None,
    with_images: bool = True,
) -> Dataset:
    """Moves whole training pairs, and some images of the others, to "val". Every attribute and object stays trained.

    The train rows that have the same number in `copies` stay together, and count as one.
    """
    random, in_training = np.random.default_rng(seed), np.flatnonzero(data.split == "train")
    photos = in_training if copies is None else copies[in_training]
    _, firsts, photo_of_row = np.unique(photos, return_index=True, return_inverse=True)
    originals, split = np.sort(in_training[firsts]), data.split.copy()
    if data.is_multi_attribute:
        is_held = _multi_attribute_rows(data, originals, random)
    else:
        is_held = _pair_rows(data, originals, random, pairs, with_images)
    split[in_training[is_held[in_training[firsts]][photo_of_row]]] = "val"
    return replace(data, split=split)


def _pair_rows(
    data: Dataset, in_training: NDArray[np.int64], random: np.random.Generator, quota: int | None, with_images: bool
) -> NDArray[np.bool_]:
    is_held = np.zeros(len(data), bool)
    by_pair = in_training[np.argsort(data.pair[in_training], kind="stable")]
    pairs, starts = np.unique(data.pair[by_pair], return_index=True)
    attributes, objects = np.divmod(pairs, len(data.objects))
    rows_of = np.split(by_pair, starts[1:])
    pairs_of_attribute = np.bincount(attributes)
    pairs_of_object = np.bincount(objects)
    quota = round(_HELD_OUT_PAIRS * len(pairs)) if quota is None else quota
    for place in random.permutation(len(pairs)):
        attribute, object_, rows = attributes[place], objects[place], rows_of[place]
        if quota > 0 and pairs_of_attribute[attribute] > 1 and pairs_of_object[object_] > 1:
            pairs_of_attribute[attribute] -= 1
            pairs_of_object[object_] -= 1
            quota -= 1
        else:
            count = max(round(_HELD_OUT_IMAGES * len(rows)), 1) if with_images and len(rows) > 2 else 0
            rows = random.choice(rows, count, replace=False)
        is_held[rows] = True
    return is_held


def _multi_attribute_rows(
    data: Dataset, in_training: NDArray[np.int64], random: np.random.Generator
) -> NDArray[np.bool_]:
    """Whole objects where the attributes must carry over to new ones, and otherwise single images."""
    trained, tested = np.unique(data.object[in_training]), np.unique(data.object[data.split == "test"])
    for_new_objects = data.classes is not None or (len(tested) > 0 and not np.isin(tested, trained).any())
    if for_new_objects and len(trained) >= 4:
        held = random.choice(trained, max(round(_HELD_OUT_OBJECTS * len(trained)), 2), replace=False)
        return np.isin(data.object, held)
    fewest = 2 if len(in_training) > 3 else 0  # in one image, no attribute varies
    held = random.choice(in_training, max(round(_HELD_OUT_IMAGES * len(in_training)), fewest), replace=False)
    return np.isin(np.arange(len(data)), held)
