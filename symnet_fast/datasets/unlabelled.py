"""Tells a table's labelled rows from the others, of which a sample is enough."""

import hashlib
import heapq
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from symnet_fast.datasets.dataset import SPLIT_NAMES, UNCHECKED_SPLIT
from symnet_fast.errors import SymNetError, log
from symnet_fast.formats.text import folded
from symnet_fast.tables.table import Table

ENOUGH_PHOTOS = 2000


def has_label(table: Table, columns: Sequence[str] = ("attribute", "object")) -> NDArray[np.bool_]:
    """Says of each row whether any of these columns is filled in."""
    cells = {folded(heading): own for heading, own in table.others.items()} | table.columns
    filled = [list(map(bool, cells[name])) for name in map(folded, columns) if name in cells]
    return np.asarray(np.array(filled, bool).reshape(-1, len(table)).any(axis=0))


def without_unlabelled_train_rows(table: Table) -> list[int]:
    """A row has its labels if it has an attribute, and an object too if any row has one."""
    is_whole = has_label(table, ["attribute"]) & (has_label(table, ["object"]) | (not any(table.columns["object"])))
    if not is_whole.any():
        raise SymNetError(f"no row of {table.path} has all its labels")
    is_kept = is_whole | (_splits_of(table) != "train")
    if not is_kept.all():
        log.info(f"note: {(~is_kept).sum():,} rows of {table.path} lack labels, and are passed over")
    return np.flatnonzero(is_kept).tolist()


def is_in_test(table: Table) -> NDArray[np.bool_]:
    return np.asarray(_splits_of(table) == "test")


def _splits_of(table: Table) -> NDArray[np.str_]:
    cells = table.columns.get("split") or table.columns.get(UNCHECKED_SPLIT) or [""] * len(table)
    return np.array([SPLIT_NAMES.get(cell.casefold(), "train") for cell in cells])


def sample_of_rows(table: Table, rows: Sequence[int], count: int = ENOUGH_PHOTOS, salt: str = "") -> list[int]:
    """It goes by the photos' paths, so an edited table gives nearly the same sample, whose features are cached."""
    keys = table.columns.get("image") or table.columns.get("id") or [""] * len(table)

    def rank(row: int) -> bytes:
        key = keys[row] or str(table.lines[row])
        return hashlib.sha256(f"{salt}{key}".encode(errors="replace")).digest()

    return sorted(heapq.nsmallest(count, rows, key=rank))
