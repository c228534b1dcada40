"""The one data set type that readers return, and its labels before they meet their features."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symnet_fast.datasets.classes import ClassTable
from symnet_fast.formats.table import Table
from symnet_fast.names import indices_of
from symnet_fast.options.choices import Kind

SEPARATOR = "|"  # between the names in a cell of the `attributes` column

Pairs = set[tuple[str, str]]


@dataclass(frozen=True)
class Labels:
    """The table has `object`, and unless there are `classes`, `attribute` or `attributes`."""

    table: Table
    listed: dict[str, Pairs] = field(default_factory=dict)  # a benchmark's pairs by split, with or without images
    cached_features: list[Path] = field(default_factory=list)
    classes: ClassTable | None = None
    attributes: list[str] | None = None  # a benchmark's, in its order, with or without images


@dataclass(frozen=True)
class Dataset:
    """Images with one object each, and with either one attribute or any number."""

    attributes: list[str]
    objects: list[str]
    features: NDArray[np.floating]  # [N, F]
    attribute: NDArray[Any]  # [N] indices into `attributes`, or for multi-attribute data booleans [N, A]
    object: NDArray[np.int64]  # [N] indices into `objects`
    split: NDArray[np.str_]  # [N], each one of SPLITS
    listed: dict[str, Pairs] = field(default_factory=dict)  # a benchmark's pairs by split, with or without images
    classes: ClassTable | None = None  # where the attributes come from, if they describe objects rather than images
    stage_widths: Sequence[int] = ()  # of the features' last blocks of columns, which a backbone's earlier stages fill

    def __len__(self) -> int:
        return len(self.split)

    @property
    def kind(self) -> Kind:
        """That of a model trained on it."""
        return "attributes" if self.is_multi_attribute else "pairs"

    @property
    def is_multi_attribute(self) -> bool:
        return self.attribute.ndim == 2

    @property
    def present(self) -> NDArray[np.bool_]:
        """[N, A], for either kind of data."""
        return self.attribute if self.is_multi_attribute else self.attribute[:, None] == np.arange(len(self.attributes))

    @property
    def pair(self) -> NDArray[np.int64]:
        """Each single-attribute image's index into the flattened attributes x objects grid."""
        return self.attribute * len(self.objects) + self.object

    def pair_counts(self) -> NDArray[np.int64]:
        """Images of each pair, [A, O]."""
        return self._counts(slice(None))

    def _counts(self, rows: slice | NDArray[np.bool_]) -> NDArray[np.int64]:
        shape, attribute, object_ = (len(self.attributes), len(self.objects)), self.attribute[rows], self.object[rows]
        if self.is_multi_attribute:
            image, attribute = attribute.nonzero()
            object_ = object_[image]
        return np.bincount(attribute * shape[1] + object_, minlength=shape[0] * shape[1]).reshape(shape)

    def pairs_in(self, *splits: str) -> NDArray[np.bool_]:
        """[A, O]: the pairs that have an image in these splits, or are listed for them."""
        mask = self._counts(np.isin(self.split, splits)) > 0
        attribute, object_ = (
            {name.casefold(): i for i, name in enumerate(names)} for names in (self.attributes, self.objects)
        )
        for a, o in ((a.casefold(), o.casefold()) for split in splits for a, o in self.listed.get(split, ())):
            if a in attribute and o in object_:
                mask[attribute[a], object_[o]] = True
        return mask

    def only(self, split: str) -> "Dataset":
        return self.rows(self.split == split)

    def rows(self, rows: NDArray[np.bool_] | NDArray[np.int64]) -> "Dataset":
        return replace(
            self,
            features=self.features[rows],
            attribute=self.attribute[rows],
            object=self.object[rows],
            split=self.split[rows],
        )

    def in_vocabulary(self, attributes: Sequence[str], objects: Sequence[str]) -> "Dataset":
        """The same images, indexed by a model's names. Multi-attribute images may show new objects, which go last."""
        if self.is_multi_attribute:
            image, own = self.attribute.nonzero()
            attribute = np.zeros((len(self), len(attributes)), bool)
            attribute[image, _reindex("attribute", own, self.attributes, attributes)] = True
            known = {name.casefold() for name in objects}
            objects = [*objects, *(name for name in self.objects if name.casefold() not in known)]
        else:
            attribute = _reindex("attribute", self.attribute, self.attributes, attributes)
        object_ = _reindex("object", self.object, self.objects, objects)
        return replace(self, attributes=list(attributes), objects=list(objects), attribute=attribute, object=object_)


def _reindex(kind: str, labels: NDArray[np.int64], old: Sequence[str], new: Sequence[str]) -> NDArray[np.int64]:
    used, place = np.unique(labels, return_inverse=True)
    found = indices_of(kind, [old[i] for i in used], new, "remove those rows, or train with them")
    return np.array(found, np.int64)[place]
