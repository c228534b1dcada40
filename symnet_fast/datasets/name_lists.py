"""Reads the names that a model is to look for, and indexes partly labelled rows by them."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from symnet_fast.datasets.dataset import LABEL_HEADINGS, Dataset
from symnet_fast.errors import SymNetError, quoted, warn
from symnet_fast.formats.text import folded
from symnet_fast.limits import MOST_ATTRIBUTES, MOST_PAIRS
from symnet_fast.options.configs import LabelColumns, Vocabulary
from symnet_fast.options.shared import TableOrPath
from symnet_fast.tables.opening import read_table


def read_names(source: TableOrPath, columns: LabelColumns, encoding: str | None) -> Vocabulary:
    """The two columns are lists of their own, and may have the label table's headings. One alone lists labels."""
    of_attributes = list(dict.fromkeys(["attribute", *map(folded, columns.attribute_columns)]))
    of_objects = list(dict.fromkeys(["object", *map(folded, filter(None, [columns.object_column]))]))
    headings = list(dict.fromkeys([*of_attributes, *of_objects, *LABEL_HEADINGS]))
    table = read_table(source, (), headings, may_be_empty=headings, with_others=True, encoding=encoding)

    def names_under(wanted: Iterable[str]) -> list[str]:
        return _distinct(next((table.columns[heading] for heading in wanted if heading in table.columns), []))

    attributes, objects = names_under(of_attributes), names_under(of_objects)
    if not (attributes and objects):
        lists = [heading for heading, cells in (table.columns | table.others).items() if any(cells)]
        attributes, objects = attributes or objects or names_under(LABEL_HEADINGS), [""]
        if len(lists) > 1 or not attributes:
            raise SymNetError(
                f"{table.path} needs the columns 'attribute' and 'object', or only 'label' for one label a photo; "
                f"it has {quoted(list(table.header))}"
            )
    if len(attributes) < 2:
        raise SymNetError(f"{table.path} must name at least two attributes or labels, and has {quoted(attributes)}")
    if len(attributes) > MOST_ATTRIBUTES or len(attributes) * len(objects) > MOST_PAIRS:
        raise SymNetError(
            f"{table.path} has {len(attributes):,} attributes and {len(objects):,} objects, "
            f"and the limits are {MOST_ATTRIBUTES:,} attributes and {MOST_PAIRS:,} combinations"
        )
    return Vocabulary(attributes, objects)


def indexed_by(data: Dataset, listed: Vocabulary) -> Dataset:
    """An empty label becomes -1. A label that is not listed joins the names."""
    attributes, attribute = _indexed("attribute", data.attributes, data.attribute, listed.attributes)
    if listed.objects == [""]:
        objects, object_ = listed.objects, attribute.clip(max=0)
    else:
        objects, object_ = _indexed("object", data.objects, data.object, listed.objects)
    return replace(data, attributes=attributes, objects=objects, attribute=attribute, object=object_)


def _indexed(
    kind: str, own: list[str], labels: NDArray[np.int64], listed: list[str]
) -> tuple[list[str], NDArray[np.int64]]:
    names = _distinct([*listed, *(own[label] for label in np.unique(labels))])
    if added := [name for name in names if name not in listed]:
        warn(f"the {kind} labels {quoted(added)} are not among the `names`, so they are added; check their spelling")
    index = {folded(name): place for place, name in enumerate(names)}
    return names, np.array([index.get(folded(name), -1) for name in own], np.int64)[labels]


def _distinct(cells: list[str]) -> list[str]:
    """Returns them sorted. Of names that differ only in case, the first stays."""
    return sorted({folded(name): name for name in reversed(cells) if name}.values())
