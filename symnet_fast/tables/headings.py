"""Finds and sets the columns of a user's table, however it spells their headings."""

from collections.abc import Sequence

import pyarrow as pa

from symnet_fast.formats.text import folded


def heading_in(table: pa.Table, heading: str) -> str:
    """Returns the table's own spelling of it, or the given one if there is no such column."""
    return next((name for name in table.column_names if folded(name) == folded(heading)), heading)


def with_cells(table: pa.Table, heading: str, cells: Sequence[str | None]) -> pa.Table:
    """Returns the table with these cells in its column of that name, or else in a new last one."""
    heading, column = heading_in(table, heading), pa.array(cells, pa.string())
    if heading in table.column_names:
        return table.set_column(table.column_names.index(heading), heading, column)
    return table.append_column(heading, column)
