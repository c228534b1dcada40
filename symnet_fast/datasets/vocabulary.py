"""Leaves out the labels that are too rare to learn, or that a model lacks."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.errors import SymNetError, quoted, warn
from symnet_fast.formats.text import folded
from symnet_fast.names import group_slices


class Narrowed(NamedTuple):
    data: Dataset
    rows: NDArray[np.bool_]  # those that are kept
    left_out: dict[str, int]  # each label's images, the most first


def without_rare_labels(data: Dataset, min_count: int) -> Dataset:
    """Test rows do not count. Leaving out one label's rows can make another rare, so it repeats."""
    if min_count < 0 or (min_count > 1 and data.classes is not None):
        raise SymNetError(f"`min_count` must be at least 0, and does not go with `classes`; got {min_count}")
    before, names = len(data), list[str]()
    while min_count > 1:
        of_attributes, of_objects = data.rows(data.split != "test").label_counts()
        # A multi-attribute model may be tested on objects that it never trains on.
        is_for_testing = (of_objects == 0) & (data.kind == "attributes")
        narrowed = _keeping(data, of_attributes >= min_count, (of_objects >= min_count) | is_for_testing)
        if not narrowed.left_out:
            break
        data, names = narrowed.data, [*names, *narrowed.left_out]
        if not len(data) or not data.attributes:
            raise SymNetError(f"no label has {min_count} images to train on; lower `min_count`")
    if names:
        rows = f", with their {before - len(data):,} rows" if len(data) < before else ""
        warn(f"left out {len(names):,} labels that have fewer than {min_count} images{rows}: {quoted(names)}")
    return data


def known_labels(data: Dataset, attributes: Sequence[str], objects: Sequence[str]) -> Narrowed:
    """A multi-attribute model takes images of any object."""
    has_attribute = np.isin(list(map(folded, data.attributes)), list(map(folded, attributes)))
    has_object = np.isin(list(map(folded, data.objects)), list(map(folded, objects)))
    return _keeping(data, has_attribute, has_object | data.is_multi_attribute)


def _keeping(data: Dataset, attributes: NDArray[np.bool_], objects: NDArray[np.bool_]) -> Narrowed:
    """A row goes with its object, or with its only attribute. Of several attributes, it loses just those."""
    rows = objects[data.object] if data.is_multi_attribute else attributes[data.attribute] & objects[data.object]
    if attributes.all() and objects.all():
        return Narrowed(data, rows, {})
    counts = zip([*data.attributes, *data.objects], np.concatenate(data.label_counts()).tolist(), strict=True)
    left_out = sorted(compress(counts, ~np.concatenate([attributes, objects])), key=lambda entry: -entry[1])
    kept = data.rows(rows)
    attribute = kept.attribute[:, attributes] if data.is_multi_attribute else (attributes.cumsum() - 1)[kept.attribute]
    sizes = {group: int(attributes[own].sum()) for group, own in group_slices(data.groups).items()}
    kept = replace(
        kept,
        attributes=list(compress(data.attributes, attributes)),
        objects=list(compress(data.objects, objects)),
        attribute=attribute,
        object=(objects.cumsum() - 1)[kept.object],
        groups={group: size for group, size in sizes.items() if size},
    )
    return Narrowed(kept, rows, dict(left_out))
