"""Gives rows their splits so that adding rows to a table moves none of the earlier ones.

A row's split follows from hashes of its names, and from the rows before it, but never from those after it.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from symnet_fast.datasets.dataset import Dataset

_HELD_OUT = ("test", "val")
# Each of those takes this share of the pairs that training can spare, and of the other pairs' images.
_SHARE_OF_PAIRS, _SHARE_OF_IMAGES = 0.17, 0.1


class _Lottery:
    def __init__(self, share: float, seed: int) -> None:
        self._share, self._seed = share, seed
        self.drawn = Counter[str]()

    def draw(self, key: str) -> str:
        digest = hashlib.sha256(f"{self._seed} {key}".encode(errors="replace")).digest()
        place = int(int.from_bytes(digest[:8]) / 2**64 / self._share)
        split = _HELD_OUT[place] if place < len(_HELD_OUT) else "train"
        if split == "train" and self.drawn["train"]:  # a small table must not be left to chance
            split = next((lacking for lacking in _HELD_OUT if not self.drawn[lacking]), split)
        self.drawn[split] += 1
        return split


def filled_splits(data: Dataset, kin: NDArray[np.int64], keys: Sequence[str], seed: int) -> NDArray[np.str_]:
    """Fills the empty cells of `data.split`. Rows with one number in `kin` get one split, by the first one's key."""
    splits = data.split.astype("U5")
    of_pairs, of_images = _Lottery(_SHARE_OF_PAIRS, seed), _Lottery(_SHARE_OF_IMAGES, seed)
    trained = data.rows(splits == "train")
    has_attribute, has_object = (counts > 0 for counts in trained.label_counts())
    split_of_kin = dict[int, str]()
    split_of_pair = dict[int, str]()
    pairs = np.zeros(len(data), np.int64) if data.is_multi_attribute else data.pair

    def attributes_of(row: int) -> NDArray[np.int64]:
        return np.flatnonzero(data.attribute[row]) if data.is_multi_attribute else data.attribute[row : row + 1]

    def can_be_spared(row: int) -> bool:
        return bool(has_attribute[attributes_of(row)].all() and has_object[data.object[row]])

    for split in ("test", "val", "train"):  # in this order, a pair with any train row stays seen
        for row in np.flatnonzero(splits == split).tolist():
            split_of_kin[kin[row]] = split
            if can_be_spared(row):
                split_of_pair[pairs[row]] = split
    of_pairs.drawn.update(split_of_pair.values())
    of_images.drawn.update(splits[splits != ""].tolist())

    def drawn_for(row: int) -> str:
        if not can_be_spared(row):
            return "train"
        if not data.is_multi_attribute:
            if pairs[row] not in split_of_pair:
                name = f"{data.attributes[data.attribute[row]]} {data.objects[data.object[row]]}"
                split_of_pair[pairs[row]] = of_pairs.draw(name.casefold())
            if split_of_pair[pairs[row]] != "train":
                return split_of_pair[pairs[row]]
        return of_images.draw(keys[row])

    for row in np.flatnonzero(splits == "").tolist():
        if kin[row] not in split_of_kin:
            split_of_kin[kin[row]] = drawn_for(row)
        splits[row] = split_of_kin[kin[row]]
        if splits[row] == "train":
            has_attribute[attributes_of(row)] = has_object[data.object[row]] = True
            split_of_pair[pairs[row]] = "train"
    return splits
