"""Copies a user's table, so that a command can hand it back with more columns."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from symnet_fast.datasets.dataset import UNCHECKED_SPLIT
from symnet_fast.errors import SymNetError, log
from symnet_fast.features.listing import in_table
from symnet_fast.files import folder_of
from symnet_fast.formats.text import as_written, with_slashes
from symnet_fast.options.configs import LabelledData
from symnet_fast.storage import is_on_s3, is_url, url_of
from symnet_fast.tables.headings import heading_in, with_cells
from symnet_fast.tables.opening import open_table
from symnet_fast.tables.passed import PassedColumns, as_text
from symnet_fast.tables.table import Table
from symnet_fast.tables.workbook_writer import Originals


def cells_under(copy: pa.Table, heading: str) -> list[str]:
    """Returns them as text, and all empty if there is no such column."""
    if (heading := heading_in(copy, heading)) not in copy.column_names:
        return [""] * len(copy)
    return [(cell or "").strip() for cell in as_text(copy[heading]).to_pylist()]


def originals_of(given: LabelledData, table: Table, out: Path) -> Originals:
    """Returns what a workbook needs to keep its numbers and dates in its copy."""
    if out.suffix.lower() != ".xlsx" or table.found_with is None:
        return {}
    return PassedColumns(open_table(given.source, given.reading.encoding), table.found_with).originals()


def with_column(copy: pa.Table, heading: str, cells: Sequence[str]) -> pa.Table:
    """An empty cell is stored as a null."""
    return with_cells(copy, heading, [cell or None for cell in cells])


def copy_of(given: LabelledData, table: Table, out: Path) -> pa.Table:
    """Returns every row with all its cells, and with paths that lead from `out`. A folder becomes a table."""
    if table.photos is not None and not table.path.suffix == out.suffix == ".parquet":
        raise SymNetError(f"{given.source} holds its images, so only one Parquet file can be copied, into another")
    if folder := folder_of(given.source):
        if "image" not in table.columns:
            raise SymNetError(f"{folder} has no images to list in a table")
        listing = in_table(replace(table, columns={"image": table.columns["image"]}, faults={}), "skip")
        paths = [
            listing.url(row) or os.path.relpath(listing.root / name, out.parent)
            for row, name in enumerate(listing.names)
        ]
        columns = {"split" if name == UNCHECKED_SPLIT else name: cells for name, cells in table.columns.items()}
        columns["image"] = paths
        if any(columns.get("attribute", ())) and not any(columns["object"]):
            columns = {"label": columns.pop("attribute")} | {
                name: columns[name] for name in columns if name != "object"
            }
        return pa.table(columns)
    assert table.found_with is not None
    copy = pa.concat_tables(PassedColumns(open_table(given.source, given.reading.encoding), table.found_with))
    if (
        "image" not in table.columns
        or table.photos is not None
        or all(map(is_url, filter(None, table.columns["image"])))
    ):
        return copy
    if is_on_s3(table.path):
        way_back = url_of(table.path.parent)
    elif (way_back := os.path.relpath(table.path.parent.resolve(), out.parent.resolve())) == ".":
        return copy
    if given.reading.images:
        log.info(f"note: from {out}, the photos' pattern is {os.path.join(way_back, given.reading.images)!r}")  # noqa: PTH118
        return copy
    # A path starts from its table's folder, and from the copy's it would name another photo or none.
    (place,) = table.found_with.places_in(copy.column_names)["image"]
    paths = [_from(way_back, as_written(cell or "")) for cell in copy.column(place).to_pylist()]
    if not is_url(way_back):
        log.info(f"note: the copy's paths start from its own folder, {out.parent}")
    return copy.set_column(place, copy.column_names[place], pa.array(paths, pa.string()))


def _from(start: str, cell: str) -> str:
    if not cell or is_url(cell):
        return cell
    path = Path(start, with_slashes(cell))
    return url_of(path) if is_on_s3(path) else path.as_posix()
