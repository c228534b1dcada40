"""Reads tables as people save them: delimited text, JSON Lines and Parquet. Every cell stays text."""

import codecs
import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from symnet_fast.errors import SymNetError, some
from symnet_fast.files import StrPath, require_file

_DELIMITERS = ",;\t|"
_END = "\x03"  # added as a last row, which only an unclosed quote can swallow
_RECORD_SUFFIXES = (".jsonl", ".ndjson", ".parquet")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *_RECORD_SUFFIXES)
_HEADER_WITHIN = 20  # rows, to allow for a title above it


@dataclass(frozen=True)
class Table:
    path: Path
    lines: list[int]  # where each row ends in the file, for messages
    columns: dict[str, list[str]]
    unit: str = "line"  # what `lines` counts

    def where(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.lines[row]}"

    def only(self, rows: Iterable[int]) -> "Table":
        kept = list(rows)
        columns = {name: [cells[row] for row in kept] for name, cells in self.columns.items()}
        return Table(self.path, [self.lines[row] for row in kept], columns, self.unit)


def read_table(path: StrPath, required: Sequence[str], optional: Sequence[str] = ()) -> Table:
    """Returns the named columns, which must be filled in on every row that is not blank."""
    path = require_file(path)
    if path.suffix.lower() in _RECORD_SUFFIXES:
        return _read_records(path, required, optional)
    header, rows = _find_header(path, read_text(path), required)
    if repeated := [name for name in (*required, *optional) if header.count(name) > 1]:
        raise SymNetError(f"{path} has more than one column named {some(repeated)}; remove or rename the others")
    places = {name: header.index(name) for name in (*required, *optional) if name in header}
    table = Table(path, [], {name: [] for name in places})
    for line, cells in rows:
        if cells == [_END]:
            break
        if cells[-1].endswith(_END):
            after = f"line {table.lines[-1]}" if table.lines else "the header"
            raise SymNetError(f"{path}: an unclosed quote in the row after {after} swallows the rest of the file")
        if [cell.casefold() for cell in cells] == header:
            continue  # files joined end to end repeat their header
        if any(cells[len(header) :]):
            raise SymNetError(
                f"{path}, line {line}: {len(cells)} cells under {len(header)} column names; "
                "put quotes around a cell that contains the separator"
            )
        for name, place in places.items():
            if place >= len(cells) or not cells[place]:
                raise SymNetError(f"{path}, line {line}: the {name} is empty; fill it in or remove the row")
            if "\n" in cells[place]:
                raise SymNetError(f"{path}, line {line}: the {name} spans lines; look for an unclosed quote above")
            table.columns[name].append(cells[place])
        table.lines.append(line)
    if not table.lines:
        raise SymNetError(f"{path} has a header but no rows")
    return table


def _read_records(path: Path, required: Sequence[str], optional: Sequence[str]) -> Table:
    wanted, in_parquet = (*required, *optional), path.suffix.lower() == ".parquet"
    records = dict(_parquet_records(path, wanted) if in_parquet else _json_records(path))
    if not records:
        raise SymNetError(f"{path} has no rows")
    present = {_clean(key).casefold() for record in records.values() for key in record}
    if not set(required) <= present:
        raise SymNetError(f"{path} needs the columns {some(required)}")
    table = Table(
        path, list(records), {name: [] for name in wanted if name in present}, "row" if in_parquet else "line"
    )
    for row, record in enumerate(records.values()):
        cells = {_clean(key).casefold(): value for key, value in record.items()}
        for name, column in table.columns.items():
            if isinstance(value := cells.get(name), bytes | dict | list):
                raise SymNetError(
                    f"{table.where(row)}: the {name} must be text or a number, not {type(value).__name__}"
                )
            if value is None or not (cell := _clean(str(value))):
                raise SymNetError(f"{table.where(row)}: the {name} is empty; fill it in or remove the row")
            column.append(cell)
    return table


def _json_records(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(io.StringIO(read_text(path), newline=None), start=1):
        if line.strip():
            record = None
            with suppress(ValueError):
                record = json.loads(line, parse_int=str, parse_float=str)  # numbers keep their spelling
            if not isinstance(record, dict):
                raise SymNetError(f"{path}, line {number}: expected one JSON object on each line")
            yield number, record


def _parquet_records(path: Path, wanted: Sequence[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    try:
        names = [name for name in pyarrow.parquet.read_schema(path).names if _clean(name).casefold() in wanted]
        return enumerate(pyarrow.parquet.read_table(path, columns=names).to_pylist(), start=1)
    except pa.ArrowException as error:
        raise SymNetError(f"{path} is not a whole Parquet file ({error})") from error


def read_text(path: Path) -> str:
    """The encodings that spreadsheets write, in a fixed order. Statistical detection misreads short UTF-8 labels."""
    content = path.read_bytes()
    marked_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    for encoding in ("utf-16",) if marked_utf16 else ("utf-8", "cp1252"):
        with suppress(UnicodeDecodeError):
            return content.decode(encoding).removeprefix("\ufeff")
    raise SymNetError(f"{path} is not a text table; save it as CSV in UTF-8")


def _find_header(path: Path, text: str, required: Sequence[str]) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    for delimiter in _DELIMITERS:
        rows = _rows(path, text, delimiter)
        for _, cells in islice(rows, _HEADER_WITHIN):
            header = [cell.casefold() for cell in cells]
            if set(required) <= set(header):
                return header, rows
    first = text.strip().partition("\n")[0].strip()[:80]
    raise SymNetError(f"{path} needs a header with the columns {some(required)}; its first line is {first!r}")


def _rows(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(f"{text}\n{_END}", newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            cleaned = [_clean(cell) for cell in cells]
            if any(cleaned):
                yield reader.line_num, cleaned
    except csv.Error as error:
        raise SymNetError(f"{path}, line {reader.line_num}: {error}; look for an unclosed quote above") from error


def _clean(cell: str) -> str:
    """Removes differences that nobody can see: stray and unusual spaces, and the two spellings of an accent."""
    visible = re.sub("[\0\u200b\ufeff]", "", unicodedata.normalize("NFC", cell))
    return re.sub(r"[^\S\n]+", " ", visible).strip()
