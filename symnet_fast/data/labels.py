"""Reads a label table and its features into a Dataset, and a table of candidate pairs into names."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from symnet_fast.data.dataset import SPLITS, Dataset
from symnet_fast.data.extracted import Notes, rows_for
from symnet_fast.data.features import open_features, require_finite
from symnet_fast.data.table import Table, read_table
from symnet_fast.errors import SymNetError, some, warn
from symnet_fast.files import StrPath

_SPLIT_NAMES = {name: name for name in SPLITS} | {
    "training": "train",
    "valid": "val",
    "validation": "val",
    "testing": "test",
}


def read_dataset(
    labels: StrPath, features: StrPath, *, default_split: str, width: int | None = None, notes: Notes | None = None
) -> Dataset:
    """A table with no `split` column has every row in `default_split`. With `notes`, rows are matched by id."""
    table = read_table(
        labels, ("attribute", "object"), optional=("split",) if notes is None else ("split", "id", "image")
    )
    matrix = open_features(features, width)
    rows = None if notes is None else rows_for(table, notes, features)
    if rows is None and len(matrix) != len(table.lines):
        raise SymNetError(
            f"{labels} has {len(table.lines)} rows but {features} has {len(matrix)}; "
            "the features must follow the table, row for row"
        )
    require_finite(matrix, features)
    if rows is not None and not np.array_equal(rows, np.arange(len(matrix))):
        if skipped := np.count_nonzero(rows < 0):
            warn(f"{skipped} rows of {labels} are left out, because their images were skipped when {features} was made")
        table, matrix = table.only(np.flatnonzero(rows >= 0)), matrix[rows[rows >= 0]]
    return dataset_of(table, matrix, read_splits(table, default_split))


def dataset_of(table: Table, matrix: NDArray[np.floating], splits: NDArray[np.str_]) -> Dataset:
    attributes, attribute = _encode(table, "attribute")
    objects, object_ = _encode(table, "object")
    return Dataset(attributes, objects, matrix, attribute, object_, splits)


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
    for line, cell in zip(table.lines, cells, strict=True):
        if cell.casefold() not in _SPLIT_NAMES:
            raise SymNetError(f"{table.path}, line {line}: the split is {cell!r}; use train, val or test")
    return np.array([_SPLIT_NAMES[cell.casefold()] for cell in cells])
