"""The one data set type that readers return."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from symnet_fast.names import indices_of

SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Dataset:
    """Images with one attribute and one object each."""

    attributes: list[str]
    objects: list[str]
    features: NDArray[np.floating]  # [N, F]
    attribute: NDArray[np.int64]  # [N] indices into `attributes`
    object: NDArray[np.int64]  # [N] indices into `objects`
    split: NDArray[np.str_]  # [N], each one of SPLITS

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
