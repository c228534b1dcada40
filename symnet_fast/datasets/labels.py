"""Reads labels and their features into a Dataset, and a table of candidate pairs into names."""

from collections import Counter
from collections.abc import Sized
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from symnet_fast.datasets.classes import ClassTable, as_class_table
from symnet_fast.datasets.dataset import PICKED, SEPARATOR, SPLIT_NAMES, Dataset, Labels, Pairs
from symnet_fast.datasets.label_tables import images_of, one_row_an_image
from symnet_fast.datasets.layouts import read_labels
from symnet_fast.datasets.likeness import stray_rows
from symnet_fast.datasets.pair_lists import read_lists, split_folder
from symnet_fast.errors import SymNetError, quoted, warn
from symnet_fast.faults import Fault
from symnet_fast.features.identity import SKIPPED, rows_for
from symnet_fast.features.matrices import Features, feature_row, finite_rows, why_unscored
from symnet_fast.files import StrPath, folder_of, is_path, require_input
from symnet_fast.formats.text import clean, folded
from symnet_fast.limits import MOST_ATTRIBUTES, MOST_PAIRS
from symnet_fast.names import in_group
from symnet_fast.options.choices import SPLITS
from symnet_fast.options.configs import LabelledData
from symnet_fast.options.shared import TableOrPath
from symnet_fast.tables.opening import read_table
from symnet_fast.tables.table import Table


def with_features(labels: Labels, features: Features, default_split: str | None, on_error: str) -> Dataset:
    table, matrix = matched(labels, features, on_error, default_split)
    return dataset_of(labels, table, matrix, read_splits(table, default_split))


def matched(
    labels: Labels, features: Features, on_error: str, default_split: str | None = "train"
) -> tuple[Table, NDArray[np.floating]]:
    """The sound rows that have features, and those features."""
    table, path, matrix = labels.table, features.path, features.matrix
    rows = None if features.provenance is None else rows_for(table, features.provenance, path, features.are_equal)
    rows = _positions(labels, features) if rows is None else rows
    if skipped := np.count_nonzero(rows == SKIPPED):
        warn(f"{skipped} rows of {table.path} are left out, because their images were skipped when {path} was made")
    used, finite = np.unique(rows[rows >= 0]), finite_rows(matrix)
    faults = {row: why_unscored(matrix[row], "") for row in used[~finite[used]].tolist()}
    splits = table.columns.get("split") or [default_split or "train"] * len(table)
    learnt = np.unique(rows[(rows >= 0) & [SPLIT_NAMES.get(split.casefold()) != "test" for split in splits]])
    for row, message in stray_rows(matrix, learnt[finite[learnt]]).items():  # a test row can spoil only its own tag
        faults[row] = Fault("features unlike the others", message)
    unscored = np.flatnonzero(np.isin(rows, list(faults))).tolist()
    placed = {row: faults[rows[row]].at(feature_row(path, rows[row])) for row in unscored}
    kept = [row for row in table.sound_rows(on_error, placed) if rows[row] >= 0]
    if not kept:
        raise SymNetError(f"no row of {table.path} has features in {path}")
    if not np.array_equal(rows[kept], np.arange(len(matrix))):
        matrix = matrix[rows[kept]]
    table, firsts = one_row_an_image(labels, table.only(kept), matrix)
    return table, matrix if len(firsts) == len(matrix) else matrix[firsts]


def _positions(labels: Labels, features: Features) -> NDArray[np.int64]:
    """With a row for each tag, the features may have one for each image."""
    table, count = labels.table, len(features.matrix)
    if count == len(table):
        return np.arange(count)
    places: dict[object, int] = {}
    rows = [places.setdefault(image, len(places)) for image in (images_of(table) or [] if labels.has_tags else [])]
    if not rows or len(places) != count:
        raise SymNetError(
            f"{table.path} has {len(table)} rows but {features.path} has {count}; "
            "the features must follow the table, row for row"
        )
    return np.array(rows)


def dataset_of(labels: Labels, table: Table, matrix: NDArray[np.floating], splits: NDArray[np.str_]) -> Dataset:
    """`table` has those of the labels' rows that are kept."""
    objects, object_ = _encode(table.columns["object"], "object", table)
    attribute: NDArray[np.int64] | NDArray[np.bool_]
    groups: dict[str, int] = {}
    if (classes := labels.classes) is not None:
        rows, trained = classes.rows_of(objects)[object_], splits != "test"
        _require_size(table, attributes := classes.attributes, objects)
        attribute = classes.present(np.unique(rows[trained] if trained.any() else rows))[rows]
    elif labels.groups:
        attributes, attribute, groups = _encode_groups(table, labels.groups, objects)
    elif "attributes" in table.columns:
        lists = [list(filter(None, map(clean, cell.split(SEPARATOR)))) for cell in table.columns["attributes"]]
        attributes, index = _encode([name for names in lists for name in names], "attribute", table, labels.attributes)
        _require_size(table, attributes, objects)
        attribute = np.zeros((len(table), len(attributes)), bool)
        attribute[np.repeat(np.arange(len(table)), list(map(len, lists))), index] = True
    else:
        attributes, attribute = _encode(table.columns["attribute"], "attribute", table)
        _require_size(table, attributes, objects)
        _mention_joined_names(table, attributes)
    lines = np.array(table.lines, np.int64)
    data = Dataset(attributes, objects, matrix, attribute, object_, splits, labels.listed, classes, (), groups, lines)
    if PICKED in table.columns:
        return replace(data, picks=np.array(list(map(folded, table.columns[PICKED]))))
    return data


def _mention_joined_names(table: Table, attributes: list[str]) -> None:
    """A shop's export may have several values in a few cells. A name such as N/A is no such list."""
    for mark in (SEPARATOR, ",", ";", "/"):
        if joined := [
            name for name in attributes if sum(len(part.strip()) > (mark == "/") for part in name.split(mark)) > 1
        ]:
            warn(
                f"{table.path}: each of {quoted(joined, 3)} is one attribute; to split them, give `separator={mark!r}`"
            )


def _encode_groups(
    table: Table, names: tuple[str, ...], objects: list[str]
) -> tuple[list[str], NDArray[np.bool_], dict[str, int]]:
    """An empty cell leaves its image with no attribute of that group."""
    attributes, groups, places = list[str](), {}, []
    for group in names:
        cells = table.columns[folded(group)]
        labelled = [row for row, cell in enumerate(cells) if cell]
        if not labelled:
            raise SymNetError(f"{table.path}: the column {group!r} is empty")
        if empty := len(cells) - len(labelled):
            warn(f"{table.path}: {empty:,} rows have no {group}, so they count only for the other groups")
        values, index = _encode([cells[row] for row in labelled], group, table)
        places.append((labelled, len(attributes) + index))
        attributes += [in_group(group, value) for value in values]
        groups[group] = len(values)
    _require_size(table, attributes, objects)
    present = np.zeros((len(table), len(attributes)), bool)
    for place in places:
        present[place] = True
    return attributes, present, groups


def _require_size(table: Table, attributes: Sized, objects: Sized) -> None:
    if len(attributes) > MOST_ATTRIBUTES or len(attributes) * len(objects) > MOST_PAIRS:
        raise SymNetError(
            f"{table.path} has {len(attributes):,} attributes and {len(objects):,} objects, and the limits are "
            f"{MOST_ATTRIBUTES:,} attributes and {MOST_PAIRS:,} combinations; check that these columns hold labels"
        )


def read_class_labels(data: LabelledData, otherwise: ClassTable | None = None) -> ClassTable:
    """Returns the class table that the user gave, or `otherwise`, or else the data set's own."""
    if (classes := data.classes or otherwise) is not None:
        return as_class_table(classes, data.reading.encoding)
    if folder_of(data.source) is None:
        name = require_input(data.source) if is_path(data.source) else data.name
        raise SymNetError(f"give the class x attribute table that goes with {name} as `classes`")
    labels = read_labels(LabelledData(data.source))
    if (table := labels.classes or labels.described) is None:
        raise SymNetError(f"{data.name} has no class x attribute table; give one with `classes`")
    return table


def read_pairs_by_split(data: StrPath, encoding: str | None = None) -> dict[str, Pairs]:
    """Names keep their spelling and case. A benchmark needs only its pair lists."""
    if Path(data).is_dir():
        return read_lists(split_folder(Path(data)))
    table = read_table(data, ("attribute", "object"), ("split",), encoding=encoding)
    rows = list(zip(table.columns["attribute"], table.columns["object"], read_splits(table, "train"), strict=True))
    return {split: {(a, o) for a, o, own in rows if own == split} for split in SPLITS}


def read_pairs(path: TableOrPath, encoding: str | None = None) -> list[tuple[str, str]]:
    table = read_table(path, ("attribute", "object"), encoding=encoding)
    return list(zip(table.columns["attribute"], table.columns["object"], strict=True))


def _encode(
    cells: list[str], kind: str, table: Table, names: list[str] | None = None
) -> tuple[list[str], NDArray[np.int64]]:
    """The names, sorted unless given, and each cell's index. Of names that differ only in case, the commonest stays."""
    spelling, merged = dict[str, str](), []
    for name, _ in Counter(cells).most_common():
        if spelling.setdefault(name.casefold(), name) != name:
            merged.append(name)
    if merged:
        warn(f"{table.path}: merged the {kind} labels {quoted(merged)} with those that differ only in case")
    names = names or sorted(spelling.values())
    index = {clean(name).casefold(): i for i, name in enumerate(names)}
    found = {cell: index[clean(cell).casefold()] for cell in set(cells)}
    return names, np.array([found[cell] for cell in cells], np.int64)


def read_splits(table: Table, default: str | None) -> NDArray[np.str_]:
    """With no `default`, the caller has no use for splits, and every row counts as train."""
    if default is None:
        return np.full(len(table.lines), "train")
    if "split" not in table.columns:
        warn(f"{table.path} has no split column, so every row counts as {default}")
        return np.full(len(table.lines), default)
    cells = table.columns["split"]
    for row, cell in enumerate(cells):
        if cell.casefold() not in SPLIT_NAMES:
            raise SymNetError(f"{table.where(row)}: the split is {cell!r}; use train, val or test")
    return np.array([SPLIT_NAMES[cell.casefold()] for cell in cells])
