"""The one data set type that readers return."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from symnet_fast.names import indices_of

SPLITS = ("train", "val", "test")

Pairs = set[tuple[str, str]]


@dataclass(frozen=True)
class Dataset:
    """Images with one attribute and one object each."""

    attributes: list[str]
    objects: list[str]
    features: NDArray[np.floating]  # [N, F]
    attribute: NDArray[np.int64]  # [N] indices into `attributes`
    object: NDArray[np.int64]  # [N] indices into `objects`
    split: NDArray[np.str_]  # [N], each one of SPLITS
    listed: dict[str, Pairs] = field(default_factory=dict)  # a benchmark's pairs by split, with or without images

    def __len__(self) -> int:
        return len(self.split)

    @property
    def pair(self) -> NDArray[np.int64]:
        """Each image's index into the flattened attributes x objects grid."""
        return self.attribute * len(self.objects) + self.object

    def pair_counts(self) -> NDArray[np.int64]:
        """Images of each pair, [A, O]."""
        shape = (len(self.attributes), len(self.objects))
        return np.bincount(self.pair, minlength=shape[0] * shape[1]).reshape(shape)

    def pairs_in(self, *splits: str) -> NDArray[np.bool_]:
        """[A, O]: the pairs that have an image in these splits, or are listed for them."""
        mask = np.zeros((len(self.attributes), len(self.objects)), bool)
        mask.ravel()[self.pair[np.isin(self.split, splits)]] = True
        attribute, object_ = (
            {name.casefold(): i for i, name in enumerate(names)} for names in (self.attributes, self.objects)
        )
        for a, o in ((a.casefold(), o.casefold()) for split in splits for a, o in self.listed.get(split, ())):
            if a in attribute and o in object_:
                mask[attribute[a], object_[o]] = True
        return mask

    def only(self, split: str) -> "Dataset":
        rows = self.split == split
        return replace(
            self,
            features=self.features[rows],
            attribute=self.attribute[rows],
            object=self.object[rows],
            split=self.split[rows],
        )

    def in_vocabulary(self, attributes: Sequence[str], objects: Sequence[str]) -> "Dataset":
        """The same images, indexed by a model's names."""
        return replace(
            self,
            attributes=list(attributes),
            objects=list(objects),
            attribute=_reindex("attribute", self.attribute, self.attributes, attributes),
            object=_reindex("object", self.object, self.objects, objects),
        )


def _reindex(kind: str, labels: NDArray[np.int64], old: Sequence[str], new: Sequence[str]) -> NDArray[np.int64]:
    used, place = np.unique(labels, return_inverse=True)
    found = indices_of(kind, [old[i] for i in used], new, "remove those rows, or train with them")
    return np.array(found, np.int64)[place]
