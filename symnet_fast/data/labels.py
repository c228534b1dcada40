"""Reads labels and their features into a Dataset, and a table of candidate pairs into names."""

from collections import Counter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from symnet_fast.data.boxes import BOX_COLUMNS
from symnet_fast.data.dataset import SPLITS, Dataset, Pairs
from symnet_fast.data.extracted import rows_for
from symnet_fast.data.features import Features, feature_row, finite_rows, why_unscored
from symnet_fast.data.layouts import Labels, read_labels
from symnet_fast.data.pair_lists import read_lists, split_folder
from symnet_fast.data.table import Table, read_table
from symnet_fast.errors import SymNetError, some, warn
from symnet_fast.files import StrPath

_SPLIT_NAMES = {name: name for name in SPLITS} | {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "testing": "test",
}


def read_dataset(data: StrPath, features: Features, *, default_split: str, on_error: str = "stop") -> Dataset:
    """Data with no splits has every row in `default_split`."""
    labels = read_labels(data, () if features.notes is None else ("id", "image", *BOX_COLUMNS))
    return with_features(labels, features, default_split, on_error)


def with_features(labels: Labels, features: Features, default_split: str, on_error: str) -> Dataset:
    table, matrix = matched(labels.table, features, on_error)
    return dataset_of(table, matrix, read_splits(table, default_split), labels.listed)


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
        if on_error == "stop":
            raise SymNetError(f"{fault}. To go on without such rows, use --on-error skip")
        warn(f"skipped a row: {fault}")
        rows[rows == row] = -1
    if np.array_equal(rows, np.arange(len(matrix))):
        return table, matrix
    return table.only(np.flatnonzero(rows >= 0)), matrix[rows[rows >= 0]]


def dataset_of(
    table: Table, matrix: NDArray[np.floating], splits: NDArray[np.str_], listed: dict[str, Pairs]
) -> Dataset:
    attributes, attribute = _encode(table, "attribute")
    objects, object_ = _encode(table, "object")
    return Dataset(attributes, objects, matrix, attribute, object_, splits, listed)


def read_pairs_by_split(data: StrPath) -> dict[str, Pairs]:
    """Names keep their spelling and case. A benchmark needs only its pair lists."""
    if Path(data).is_dir():
        return read_lists(split_folder(Path(data)))
    table = read_labels(data).table
    rows = list(zip(table.columns["attribute"], table.columns["object"], read_splits(table, "train"), strict=True))
    return {split: {(a, o) for a, o, own in rows if own == split} for split in SPLITS}


def read_pairs(path: StrPath) -> list[tuple[str, str]]:
    table = read_table(path, required=("attribute", "object"))
    return list(zip(table.columns["attribute"], table.columns["object"], strict=True))


def _encode(table: Table, column: str) -> tuple[list[str], NDArray[np.int64]]:
    """The sorted names, and each row's index. Of names that differ only in case, the commonest stands for all."""
    cells, spelling, merged = table.columns[column], dict[str, str](), []
    for name, _ in Counter(cells).most_common():
        if spelling.setdefault(name.casefold(), name) != name:
            merged.append(name)
    if merged:
        warn(f"{table.path}: merged the {column} labels {some(merged)} with those that differ only in case")
    names = sorted(spelling.values())
    index = {name.casefold(): i for i, name in enumerate(names)}
    return names, np.array([index[cell.casefold()] for cell in cells], np.int64)


def read_splits(table: Table, default: str) -> NDArray[np.str_]:
    if "split" not in table.columns:
        warn(f"{table.path} has no split column, so every row counts as {default}")
        return np.full(len(table.lines), default)
    cells = table.columns["split"]
    for row, cell in enumerate(cells):
        if cell.casefold() not in _SPLIT_NAMES:
            raise SymNetError(f"{table.where(row)}: the split is {cell!r}; use train, val or test")
    return np.array([_SPLIT_NAMES[cell.casefold()] for cell in cells])
