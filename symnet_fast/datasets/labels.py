"""Reads labels and their features into a Dataset, and a table of candidate pairs into names."""

from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from symnet_fast.datasets.classes import ClassTable, as_class_table
from symnet_fast.datasets.dataset import SEPARATOR, Dataset, Labels, Pairs
from symnet_fast.datasets.layouts import read_labels
from symnet_fast.datasets.pair_lists import read_lists, split_folder
from symnet_fast.errors import SymNetError, quoted, require_skipping, warn
from symnet_fast.features.boxes import BOX_COLUMNS
from symnet_fast.features.matrices import Features, feature_row, finite_rows, why_unscored
from symnet_fast.features.notes import rows_for
from symnet_fast.files import StrPath, folder_of, is_path, name_of, require_file
from symnet_fast.formats.table import Table, read_table
from symnet_fast.formats.text import clean
from symnet_fast.names import in_group
from symnet_fast.options.choices import SPLITS
from symnet_fast.options.groups import NamedColumns, TableOrPath

MOST_ATTRIBUTES, MOST_PAIRS = 10_000, 50_000_000

_SPLIT_NAMES = {name: name for name in SPLITS} | {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "testing": "test",
}


def read_dataset(
    data: TableOrPath,
    features: Features,
    *,
    default_split: str | None,
    on_error: str = "stop",
    classes: StrPath | ClassTable | None = None,
    named: NamedColumns = NamedColumns(),
) -> Dataset:
    """Data with no splits has every row in `default_split`."""
    labels = read_labels(data, () if features.notes is None else ("id", "image", *BOX_COLUMNS), classes, named)
    return with_features(labels, features, default_split, on_error)


def with_features(labels: Labels, features: Features, default_split: str | None, on_error: str) -> Dataset:
    table, matrix = matched(labels.table, features, on_error)
    return dataset_of(labels, table, matrix, read_splits(table, default_split))


def matched(table: Table, features: Features, on_error: str = "stop") -> tuple[Table, NDArray[np.floating]]:
    """The rows that have features, and those features. They are matched by id if they can be, and else by position."""
    path, matrix = features.path, features.matrix
    rows = None if features.notes is None else rows_for(table, features.notes, path)
    if rows is None and len(matrix) != len(table.lines):
        raise SymNetError(
            f"{table.path} has {len(table.lines)} rows but {path} has {len(matrix)}; "
            "the features must follow the table, row for row"
        )
    rows = np.arange(len(matrix)) if rows is None else rows
    if skipped := np.count_nonzero(rows < 0):
        warn(f"{skipped} rows of {table.path} are left out, because their images were skipped when {path} was made")
    for row in np.intersect1d(np.flatnonzero(~finite_rows(matrix)), rows):
        fault = f"{feature_row(path, row)}: {why_unscored(matrix[row])}"
        require_skipping(on_error, fault, "rows")
        warn(f"skipped a row: {fault}")
        rows[rows == row] = -1
    if np.array_equal(rows, np.arange(len(matrix))):
        return table, matrix
    return table.only(np.flatnonzero(rows >= 0)), matrix[rows[rows >= 0]]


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
        if joined := [name for name in attributes if SEPARATOR in name]:
            names = quoted(joined, 3)
            warn(f"{table.path}: each of {names} is one attribute; to split them, name the column 'attributes'")
    lines = np.array(table.lines, np.int64)
    return Dataset(attributes, objects, matrix, attribute, object_, splits, labels.listed, classes, (), groups, lines)


def _encode_groups(
    table: Table, names: tuple[str, ...], objects: list[str]
) -> tuple[list[str], NDArray[np.bool_], dict[str, int]]:
    """An empty cell leaves its image with no attribute of that group."""
    attributes, groups, places = list[str](), {}, []
    for group in names:
        cells = table.columns[group.casefold()]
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


def _require_size(table: Table, attributes: list[str], objects: list[str]) -> None:
    if len(attributes) > MOST_ATTRIBUTES or len(attributes) * len(objects) > MOST_PAIRS:
        raise SymNetError(
            f"{table.path} has {len(attributes):,} attributes and {len(objects):,} objects, and the limits are "
            f"{MOST_ATTRIBUTES:,} attributes and {MOST_PAIRS:,} combinations; check that these columns hold labels"
        )


def read_class_labels(data: TableOrPath, classes: StrPath | ClassTable | None) -> ClassTable:
    """The class table that is given, or else the data set's own."""
    if classes is not None:
        return as_class_table(classes)
    if folder_of(data) is None:
        name = require_file(data) if is_path(data) else name_of(data)
        raise SymNetError(f"give the class x attribute table that goes with {name} as `classes`")
    if (table := read_labels(data).classes) is None:
        raise SymNetError(f"{data} has no class x attribute table; give one with `classes`")
    return table


def read_pairs_by_split(data: StrPath) -> dict[str, Pairs]:
    """Names keep their spelling and case. A benchmark needs only its pair lists."""
    if Path(data).is_dir():
        return read_lists(split_folder(Path(data)))
    table = read_table(data, ("attribute", "object"), ("split",))
    rows = list(zip(table.columns["attribute"], table.columns["object"], read_splits(table, "train"), strict=True))
    return {split: {(a, o) for a, o, own in rows if own == split} for split in SPLITS}


def read_pairs(path: StrPath) -> list[tuple[str, str]]:
    table = read_table(path, required=("attribute", "object"))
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
        if cell.casefold() not in _SPLIT_NAMES:
            raise SymNetError(f"{table.where(row)}: the split is {cell!r}; use train, val or test")
    return np.array([_SPLIT_NAMES[cell.casefold()] for cell in cells])
