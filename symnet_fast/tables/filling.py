"""Fills the empty label cells of a user's table with accepted tags, and marks them."""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from symnet_fast.errors import SymNetError
from symnet_fast.formats.text import as_written, clean, folded, text_of
from symnet_fast.tables.headings import heading_in, with_cells

FILLED, _DISAGREES = "filled", "disagrees: "


class Fill(NamedTuple):
    heading: str  # in the user's table
    tags: str  # this and the next are columns of the wide records
    accepted: str


def heading_of_marks(heading: str) -> str:
    return f"{heading}_fill"


def filled(table: pa.Table, records: pa.Table, fills: Sequence[Fill]) -> pa.Table:
    """`records` has a row for each of the table's. A column that the table lacks goes last."""
    for heading, tags, accepted in fills:
        heading = heading_in(table, heading)
        marks_heading = heading_in(table, heading_of_marks(heading))
        cells, marks = _cells_of(table, heading), _cells_of(table, marks_heading)
        given = zip(records[tags].to_pylist(), records[accepted].to_pylist(), strict=True)
        for row, (tag, is_accepted) in enumerate(given):
            label, earlier = clean(as_written(cells[row] or "")), marks[row] or ""
            mark = None
            if is_accepted and not label:
                cells[row], mark = tag, FILLED
            elif label and earlier == FILLED:  # it is still a model's tag, and no label
                mark = FILLED
            elif is_accepted and folded(label) != folded(tag):
                mark = _DISAGREES + tag
            if earlier in ("", FILLED) or earlier.startswith(_DISAGREES):  # anything else is the user's own note
                marks[row] = mark
        table = with_cells(with_cells(table, heading, cells), marks_heading, marks)
    return table


def _cells_of(table: pa.Table, heading: str) -> list[str | None]:
    if heading not in table.column_names:
        return [None] * len(table)
    if pa.types.is_nested(table[heading].type):
        raise SymNetError(f"the column {heading!r} holds lists or records, and only one of text can be filled")
    return [None if cell is None else text_of(cell) for cell in table[heading].to_pylist()]
