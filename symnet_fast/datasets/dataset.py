"""The one data set type that readers return, and its labels before they meet their features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symnet_fast.datasets.classes import ClassTable
from symnet_fast.names import group_slices, indices_of
from symnet_fast.options.choices import SPLITS, Kind
from symnet_fast.tables.table import Table

SEPARATOR = "|"  # between the names in a cell of the `attributes` column

SPLIT_NAMES = {name: name for name in SPLITS} | {
    "training": "train",
    "dev": "val",
    "valid": "val",
    "validation": "val",
    "testing": "test",
}
SKIPPED = "skipped"  # the split that `split_data` gives a row that it cannot use
UNCHECKED_SPLIT = "unchecked split"  # where a Table keeps that column for a command that does not go by it

LABEL_HEADINGS = ("label", "class", "category")  # of a table with one label an image
# `review` adds a column that says how it picked the rows to label, and columns of guesses whose headings start so.
PICKED, SUGGESTED = "review_pick", "suggested_"
HARD, RANDOM = "hard", "random"

Pairs = set[tuple[str, str]]


@dataclass(frozen=True)
class Labels:
    """The table has `object`, and unless there are `classes` or `groups`, `attribute` or `attributes`."""

    table: Table
    listed: dict[str, Pairs] = field(default_factory=dict)  # a benchmark's pairs by split, with or without images
    cached_features: list[Path] = field(default_factory=list)
    classes: ClassTable | None = None
    attributes: list[str] | None = None  # a benchmark's, in its order, with or without images
    groups: tuple[str, ...] = ()  # columns of the table, each with one attribute an image or none
    has_tags: bool = False  # so that an image may have a row for each
    described: ClassTable | None = None  # the classes of a set that also labels each image


@dataclass(frozen=True)
class Dataset:
    """Images with one object each, and with one attribute, any number, or at most one of each group."""

    attributes: list[str]
    objects: list[str]
    features: NDArray[np.floating]  # [N, F]
    attribute: NDArray[Any]  # [N] indices into `attributes`, or for multi-attribute data booleans [N, A]
    object: NDArray[np.int64]  # [N] indices into `objects`
    split: NDArray[np.str_]  # [N], each one of SPLITS
    listed: dict[str, Pairs] = field(default_factory=dict)  # a benchmark's pairs by split, with or without images
    classes: ClassTable | None = None  # where the attributes come from, if they describe objects rather than images
    stage_widths: Sequence[int] = ()  # of the features' last blocks of columns, which a backbone's earlier stages fill
    groups: dict[str, int] = field(default_factory=dict)  # each one's number of attributes, in their order
    lines: NDArray[np.int64] | None = None  # [N] the rows' places in their table, as `Table.lines`
    image_digests: NDArray[np.int64] | None = None  # [N], if the features were made from image files
    picks: NDArray[np.str_] | None = None  # [N] HARD, RANDOM or anything else, if the table is from `review`

    def __len__(self) -> int:
        return len(self.split)

    @property
    def kind(self) -> Kind:
        """That of a model trained on it."""
        return "groups" if self.groups else "attributes" if self.is_multi_attribute else "pairs"

    @property
    def is_multi_attribute(self) -> bool:
        return self.attribute.ndim == 2

    @property
    def is_hard(self) -> NDArray[np.bool_]:
        """[N]. Rows that were picked for being hard are no sample of the photos, so they must not calibrate."""
        return np.zeros(len(self), bool) if self.picks is None else self.picks == HARD

    @property
    def present(self) -> NDArray[np.bool_]:
        """[N, A], for either kind of data."""
        return self.attribute if self.is_multi_attribute else self.attribute[:, None] == np.arange(len(self.attributes))

    @property
    def pair(self) -> NDArray[np.int64]:
        """Each single-attribute image's index into the flattened attributes x objects grid."""
        return self.attribute * len(self.objects) + self.object

    @property
    def values(self) -> NDArray[np.int64]:
        """[N, groups]: the index of each image's attribute in each group, or -1. Pairs have one group."""
        if not self.is_multi_attribute:
            return self.attribute[:, None]
        parts = ((group.start, self.attribute[:, group]) for group in group_slices(self.groups).values())
        return np.stack([np.where(own.any(axis=1), first + own.argmax(axis=1), -1) for first, own in parts], axis=1)

    def pair_counts(self) -> NDArray[np.int64]:
        """Images of each pair, [A, O]."""
        return self._counts(slice(None))

    def label_counts(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Images of each attribute, and of each object."""
        several, attributes = self.is_multi_attribute, len(self.attributes)
        of_attributes = self.attribute.sum(axis=0) if several else np.bincount(self.attribute, minlength=attributes)
        return of_attributes, np.bincount(self.object, minlength=len(self.objects))

    def split_counts(self) -> dict[str, dict[str, int]]:
        pictured = {split: self._counts(self.split == split) > 0 for split in SPLITS}
        return {
            split: {
                "images": int((self.split == split).sum()),
                "seen_pairs": int((pairs & pictured["train"]).sum()),
                "unseen_pairs": int((pairs & ~pictured["train"]).sum()),
            }
            for split, pairs in pictured.items()
        }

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
            lines=None if self.lines is None else self.lines[rows],
            image_digests=None if self.image_digests is None else self.image_digests[rows],
            picks=None if self.picks is None else self.picks[rows],
        )

    def in_vocabulary(
        self, attributes: Sequence[str], objects: Sequence[str], groups: Mapping[str, int] | None = None
    ) -> "Dataset":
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
        renamed = replace(self, attributes=list(attributes), objects=list(objects), groups=dict(groups or {}))
        return replace(renamed, attribute=attribute, object=object_)


def _reindex(kind: str, labels: NDArray[np.int64], old: Sequence[str], new: Sequence[str]) -> NDArray[np.int64]:
    used, place = np.unique(labels, return_inverse=True)
    found = indices_of(kind, [old[i] for i in used], new, "remove those rows, or train with them")
    return np.array(found, np.int64)[place]
