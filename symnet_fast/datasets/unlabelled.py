"""Tells a table's labelled rows from the others, of which a sample is enough."""

import hashlib
import heapq
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from symnet_fast.datasets.dataset import SPLIT_NAMES
from symnet_fast.errors import SymNetError, log
from symnet_fast.tables.table import Table

ENOUGH_PHOTOS = 2000


def has_label(table: Table, columns: Sequence[str] = ("attribute", "object")) -> NDArray[np.bool_]:
    """Says of each row whether any of these columns is filled in."""
    filled = [list(map(bool, table.columns[name])) for name in columns if name in table.columns]
    return np.asarray(np.array(filled, bool).reshape(-1, len(table)).any(axis=0))


def whole_rows(table: Table) -> list[int]:
    """Returns those that have an attribute, and an object too if any row has one."""
    is_whole = has_label(table, ["attribute"]) & (has_label(table, ["object"]) | (not any(table.columns["object"])))
    if not is_whole.any():
        raise SymNetError(f"no row of {table.path} has all its labels")
    if not is_whole.all():
        log.info(f"note: {(~is_whole).sum():,} rows of {table.path} lack labels, and are passed over")
    return np.flatnonzero(is_whole).tolist()


def is_in_test(table: Table) -> NDArray[np.bool_]:
    splits = table.columns.get("split") or [""] * len(table)
    return np.array([SPLIT_NAMES.get(split.casefold()) == "test" for split in splits])


def sample_of_rows(table: Table, rows: Sequence[int], count: int = ENOUGH_PHOTOS, salt: str = "") -> list[int]:
    """It goes by the photos' paths, so an edited table gives nearly the same sample, whose features are cached."""
    keys = table.columns.get("image") or table.columns.get("id") or [""] * len(table)

    def rank(row: int) -> bytes:
        key = keys[row] or str(table.lines[row])
        return hashlib.sha256(f"{salt}{key}".encode(errors="replace")).digest()

    return sorted(heapq.nsmallest(count, rows, key=rank))
