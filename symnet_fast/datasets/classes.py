"""A class x attribute table: the labels of data that describes each class rather than each image."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from symnet_fast.errors import SymNetError, log, quoted, warn
from symnet_fast.files import StrPath
from symnet_fast.formats.text import counts_rows, decimal_mark_of, number_in
from symnet_fast.tables.opening import read_table

MISSING = -1

_NUMBER_LIKE = re.compile(r"[-+\u2212]?[.,]?\d[\d.,eE+ -]*")
_INDEX_HEADING = re.compile(r"(class[ _]?)?(no\.?|nr\.?|n°|#|number|index|idx|row|id)|unnamed: \d+", re.IGNORECASE)
_SIGNED_SHARE = 0.1  # fewer negative values than this are taken for mistakes


@dataclass(frozen=True)
class ClassTable:
    path: Path
    classes: list[str]
    attributes: list[str]
    values: NDArray[np.float64]  # [C, A]; NaN where missing
    binary: NDArray[np.bool_] | None = None  # the data set's own reading of the values, if it has one

    def __post_init__(self) -> None:
        for kind, names in (("class", self.classes), ("attribute", self.attributes)):
            if repeated := [name for name, count in Counter(map(str.casefold, names)).items() if count > 1]:
                raise SymNetError(f"{self.path} names the {kind} {quoted(repeated)} more than once")

    def rows_of(self, classes: list[str]) -> NDArray[np.int64]:
        index = {name.casefold(): row for row, name in enumerate(self.classes)}
        if unknown := [name for name in classes if name.casefold() not in index]:
            raise SymNetError(f"{self.path} has no row for the class {quoted(unknown)}; add one")
        return np.array([index[name.casefold()] for name in classes], np.int64)

    def means(self, trained: NDArray[np.int64]) -> NDArray[np.float64]:
        """Each attribute's mean over the rows of the training classes, or 0 if they all lack its value."""
        values = self.values[trained]
        return np.nansum(values, axis=0) / np.maximum((~np.isnan(values)).sum(axis=0), 1)

    def present(self, trained: NDArray[np.int64]) -> NDArray[np.bool_]:
        """[C, A]. A graded attribute is present above its mean over the training classes. A missing one is absent."""
        return self.values > self.thresholds(trained) if self.binary is None else self.binary

    def thresholds(self, trained: NDArray[np.int64]) -> NDArray[np.float64]:
        """Where the data set has its own reading, these reproduce it if any can."""
        values = self.values[trained]
        if self.binary is not None:
            known = ~np.isnan(self.values)
            low = np.max(self.values, axis=0, where=known & ~self.binary, initial=0)
            high = np.min(self.values, axis=0, where=known & self.binary, initial=np.inf)
            return np.where(low < high, np.where(np.isinf(high), low, (low + high) / 2), self.means(trained))
        is_flag = (np.isin(values, (0, 1)) | np.isnan(values)).all(axis=0)
        return np.where(is_flag, 0.5, self.means(trained) * (1 + 1e-12))  # a mean of equal values may round down


def as_class_table(classes: StrPath | ClassTable, encoding: str | None = None) -> ClassTable:
    return classes if isinstance(classes, ClassTable) else read_class_table(classes, encoding)


def read_class_table(path: StrPath, encoding: str | None = None) -> ClassTable:
    """A `class` column, and a column of numbers for each attribute. -1 or an empty cell is a missing value."""
    table = read_table(path, required=("class",), with_others=True, encoding=encoding)
    others = {name: cells for name, cells in table.others.items() if name.casefold() != "id"}
    if counting := [name for name, cells in others.items() if _numbers_the_rows(name, cells)]:
        log.info(f"note: the columns {quoted(counting)} of {path} only number its rows, so they are not attributes")
        others = {name: cells for name, cells in others.items() if name not in counting}
    attributes = [name for name, cells in others.items() if any(map(_NUMBER_LIKE.fullmatch, cells))]
    if attributes and (ignored := [name for name in others if name not in attributes]):
        warn(f"{path}: the columns {quoted(ignored)} hold no numbers, so they are not attributes")
    if table.columns["class"][-1].casefold() in ("total", "sum"):
        raise SymNetError(f"{table.where(len(table) - 1)}: this looks like a row of totals; remove or rename it")
    if not attributes:
        raise SymNetError(f"{path} needs a column of numbers for each attribute beside its class column")
    mark = decimal_mark_of(cell for name in attributes for cell in others[name])
    values = [
        [number_in(others[name][row] or "-1", f"{table.where(row)}, {name}", mark) for name in attributes]
        for row in range(len(table))
    ]
    return class_table(table.path, table.columns["class"], [name.rstrip() for name in attributes], np.array(values))


def _numbers_the_rows(heading: str, cells: list[str]) -> bool:
    return bool(_INDEX_HEADING.fullmatch(heading)) or (counts_rows(cells) and len(cells) >= 5)


def class_table(
    path: Path,
    classes: list[str],
    attributes: list[str],
    values: NDArray[np.floating],
    binary: NDArray[np.bool_] | None = None,
) -> ClassTable:
    """From values as files hold them, with -1 for a missing one unless they are signed vectors."""
    for matrix in (values, *([] if binary is None else [binary])):
        if matrix.shape != (len(classes), len(attributes)):
            raise SymNetError(
                f"{path} has {len(classes)} classes and {len(attributes)} attributes, "
                f"but a matrix of shape {list(matrix.shape)}"
            )
    if np.isfinite(values).all() and ((values < 0) & (values != MISSING)).sum() >= 1 + _SIGNED_SHARE * values.size:
        return ClassTable(path, classes, attributes, values.astype(float), binary)
    if len(bad := np.argwhere(~((values >= 0) & np.isfinite(values)) & (values != MISSING))):
        row, column = bad[0]
        raise SymNetError(
            f"{path}: {attributes[column]!r} of {classes[row]!r} is {values[row, column]:g}; "
            "a value must be at least 0, or -1 if it is missing"
        )
    if np.isin(values, (MISSING, 1)).all() and (values == MISSING).any():
        raise SymNetError(f"{path} holds only 1 and -1, but -1 means a missing value; write 0 for an absent attribute")
    return ClassTable(path, classes, attributes, np.where(values == MISSING, np.nan, values).astype(float), binary)
