"""Writes a table as .xlsx. Text stays text, whatever it looks like."""

import datetime
import json
from collections.abc import Iterable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import IO, Any

import pyarrow as pa

from symnet_fast.errors import SymNetError
from symnet_fast.tables.passed import for_json

MOST_ROWS = (1 << 20) - 1  # below the header

_MOST_COLUMNS, _MOST_CHARACTERS, _MOST_EXACT = 1 << 14, (1 << 15) - 1, 10**15
_TIME_FORMATS = {datetime.datetime: "yyyy-mm-dd hh:mm:ss", datetime.date: "yyyy-mm-dd", datetime.time: "hh:mm:ss"}

# The numbers, flags and dates of a workbook that was read as text, by their column's place and that text.
Originals = Mapping[tuple[int, str], Any]


def require_room(path: Path, rows: int) -> None:
    if path.suffix.lower() == ".xlsx" and rows > MOST_ROWS:
        raise SymNetError(f"{path} could hold only {MOST_ROWS:,} rows; write .csv or .parquet instead")


def write_workbook(
    path: Path, file: IO[bytes], tables: Iterable[pa.Table], headings: list[str], originals: Originals
) -> None:
    import xlsxwriter

    if len(headings) > _MOST_COLUMNS:
        raise SymNetError(f"{path} could hold only {_MOST_COLUMNS:,} columns; write .csv or .parquet instead")
    with xlsxwriter.Workbook(file, {"constant_memory": True, "remove_timezone": True, "use_zip64": True}) as book:
        sheet = book.add_worksheet()
        sheet.freeze_panes(1, 0)
        as_text = book.add_format({"num_format": "@"})  # so that it stays text when someone edits the cell
        formats = {kind: book.add_format({"num_format": code}) for kind, code in _TIME_FORMATS.items()}

        def write(row: int, column: int, value: Any) -> None:
            if kind := next((kind for kind in formats if isinstance(value, kind)), None):
                sheet.write_datetime(row, column, value, formats[kind])
                return
            if isinstance(value, Decimal) and Decimal(repr(float(value))) == value:
                value = float(value)
            value = for_json(value)
            if isinstance(value, float | bool) or (isinstance(value, int) and abs(value) < _MOST_EXACT):
                sheet.write(row, column, value)
            elif value not in (None, ""):
                text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
                if len(text) > _MOST_CHARACTERS:
                    raise SymNetError(f"a cell of {headings[column]!r} is too long for {path}; write .csv or .parquet")
                sheet.write_string(row, column, text, as_text)

        for column, heading in enumerate(headings):
            write(0, column, heading)
        rows = (values for table in tables for values in zip(*map(_values_of, table.columns), strict=True))
        for row, values in enumerate(rows, start=1):
            require_room(path, row)
            for column, value in enumerate(values):
                write(row, column, originals.get((column, value), value) if isinstance(value, str) else value)


def _values_of(cells: pa.ChunkedArray) -> list[Any]:
    if cells.type == pa.float32():  # the digits that identify each, and no more
        cells = cells.cast(pa.string()).cast(pa.float64())
    return list(cells.to_pylist())
