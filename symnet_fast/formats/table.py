"""Reads tables as people save them: delimited text, JSON Lines and Parquet, or in memory. Every cell stays text."""

import csv
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from symnet_fast.errors import SymNetError, quoted
from symnet_fast.files import is_path, name_of, require_file
from symnet_fast.formats.frames import as_arrow
from symnet_fast.formats.text import clean, text_lines
from symnet_fast.options.groups import TableOrPath

MOST_BYTES = 2 << 30  # of a table that is read whole

_DELIMITERS = ",;\t|"
_END = "\x03"  # added as a last row, which only an unclosed quote can swallow
JSON_SUFFIXES = (".jsonl", ".ndjson")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *JSON_SUFFIXES, ".parquet")
_BATCH_ROWS = 4096
_HEADER_WITHIN = 20  # rows, to allow for a title above it

# A row's place in its file, and its cells by column.
_Row = tuple[int, dict[str, str]]


class MissingColumns(SymNetError):
    """Lets a reader try another kind of table."""


@dataclass(frozen=True)
class Table:
    path: Path
    lines: list[int]  # where each row ends in the file, for messages
    columns: dict[str, list[str]]
    unit: str = "line"  # what `lines` counts

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.lines[row]}"

    def only(self, rows: Iterable[int]) -> "Table":
        kept = list(rows)
        columns = {name: [cells[row] for row in kept] for name, cells in self.columns.items()}
        return Table(self.path, [self.lines[row] for row in kept], columns, self.unit)


@dataclass(frozen=True)
class Columns:
    """Which to read. Their names are in lower case, and match a header in any case."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    may_be_empty: Collection[str] = ()
    with_others: bool = False  # under their names as written; these may be empty too

    def name_for(self, heading: str) -> str | None:
        name = (heading := clean(heading)).casefold()
        if name in self.required or name in self.optional:
            return name
        return heading if self.with_others and heading else None


def read_table(
    source: TableOrPath,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    may_be_empty: Collection[str] = (),
    with_others: bool = False,
) -> Table:
    """Returns the named columns, which must be filled in on every row that is not blank."""
    if is_path(source) and (size := require_file(source).stat().st_size) > MOST_BYTES:
        raise SymNetError(
            f"{source} has {size / 2**30:.1f} GiB, and the limit for a table that is read whole is "
            f"{MOST_BYTES >> 30} GiB; remove its unused columns or some rows"
        )
    (table,) = table_pieces(source, Columns(required, optional, may_be_empty, with_others), rows=None)
    return table


def has_columns(source: TableOrPath, names: Sequence[str]) -> bool:
    with suppress(MissingColumns):
        return bool(next(table_pieces(source, Columns(names, may_be_empty=names), rows=1)))
    return False


def table_pieces(source: TableOrPath, columns: Columns, rows: int | None) -> Iterator[Table]:
    """Streams a table, that many rows at a time."""
    path = require_file(source) if is_path(source) else name_of(source)
    suffix = path.suffix.lower()
    if not is_path(source):
        found, unit = _record_rows(path, "row", _frame_records(source, columns), columns), "row"
    elif suffix == ".parquet":
        found, unit = _record_rows(path, "row", _parquet_records(path, columns), columns), "row"
    elif suffix in JSON_SUFFIXES:
        found, unit = _record_rows(path, "line", json_records(path), columns), "line"
    else:
        found, unit = _delimited_rows(path, columns), "line"
    names: list[str] | None = None
    while len(table := _gathered(Table(path, [], {name: [] for name in names or ()}, unit), islice(found, rows))):
        names = list(table.columns)
        yield _checked(table, columns)
    if names is None:
        raise SymNetError(f"{path} has no rows")


def table_of(batch: pa.Table, path: Path, first_row: int, columns: Columns) -> Table:
    """Some rows of a Parquet file, already in memory. `first_row` counts from 0."""
    records = batch.select([name for name in batch.column_names if columns.name_for(name)]).to_pylist()
    rows = _record_rows(path, "row", enumerate(records, start=first_row + 1), columns)
    return _checked(_gathered(Table(path, [], {}, "row"), rows), columns)


def _checked(table: Table, columns: Columns) -> Table:
    if not set(columns.required) <= set(table.columns):
        raise MissingColumns(f"{table.path} needs the columns {quoted(columns.required)}")
    for name in (*columns.required, *columns.optional):
        if name not in columns.may_be_empty and "" in table.columns.get(name, ()):
            where = table.where(table.columns[name].index(""))
            raise SymNetError(f"{where}: the {name} is empty; fill it in or remove the row")
    return table


def _gathered(table: Table, rows: Iterable[_Row]) -> Table:
    for line, cells in rows:
        if cells.keys() != table.columns.keys():  # records need not all have the same keys
            table.columns.update({name: [""] * len(table) for name in cells if name not in table.columns})
        for name, column in table.columns.items():
            column.append(cells.get(name, ""))
        table.lines.append(line)
    return table


def delimited_cells(path: Path, required: Sequence[str]) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    """The header, and each row's last line and its cells as written, one for each heading."""
    header, rows = _find_header(path, required)
    folded = [heading.casefold() for heading in header]

    def body() -> Iterator[tuple[int, list[str]]]:
        after = "the header"
        for line, cells in rows:
            if cells == [_END]:
                break
            if cells[-1].endswith(_END):
                raise SymNetError(f"{path}: an unclosed quote in the row after {after} swallows the rest of the file")
            if clean(cells[0]).casefold() == folded[0] and [clean(cell).casefold() for cell in cells] == folded:
                continue  # files joined end to end repeat their header
            if any(map(clean, cells[len(header) :])):
                raise SymNetError(
                    f"{path}, line {line}: {len(cells)} cells under {len(header)} column names; "
                    "put quotes around a cell that contains the separator"
                )
            after = f"line {line}"
            yield line, cells[: len(header)] + [""] * (len(header) - len(cells))
        if after == "the header":
            raise SymNetError(f"{path} has a header but no rows")

    return header, body()


def _delimited_rows(path: Path, columns: Columns) -> Iterator[_Row]:
    header, rows = delimited_cells(path, columns.required)
    folded = [heading.casefold() for heading in header]
    places = {name: place for place, heading in enumerate(header) if (name := columns.name_for(heading))}
    if repeated := [name for name in places if folded.count(name.casefold()) > 1]:
        raise _repeated(path, repeated)
    for line, cells in rows:
        row = {name: clean(cells[place]) for name, place in places.items()}
        if name := next((name for name, cell in row.items() if "\n" in cell), None):
            raise SymNetError(f"{path}, line {line}: the {name} spans lines; look for an unclosed quote above")
        yield line, row


def _repeated(path: Path, names: list[str]) -> SymNetError:
    return SymNetError(f"{path} has more than one column named {quoted(names)}; remove or rename the others")


def _find_header(path: Path, required: Sequence[str]) -> tuple[list[str], Iterator[tuple[int, list[str]]]]:
    for delimiter in _DELIMITERS:
        rows = _split_lines(path, delimiter)
        for _, cells in islice(rows, _HEADER_WITHIN):
            if set(required) <= {clean(cell).casefold() for cell in cells}:
                return list(map(clean, cells)), rows
    first = next(filter(None, map(str.strip, text_lines(path))), "")[:80]
    raise MissingColumns(f"{path} needs a header with the columns {quoted(required)}; its first line is {first!r}")


def _split_lines(path: Path, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(chain(text_lines(path), [_END]), delimiter=delimiter, skipinitialspace=True)
    try:
        for cells in reader:
            if any(map(clean, cells)):
                yield reader.line_num, cells
    except csv.Error as error:
        raise SymNetError(f"{path}, line {reader.line_num}: {error}; look for an unclosed quote above") from error


def _record_rows(
    path: Path, unit: str, records: Iterable[tuple[int, dict[str, Any]]], columns: Columns
) -> Iterator[_Row]:
    for number, record in records:
        row = {}
        for key, value in record.items():
            if name := columns.name_for(key):
                if name in row:
                    raise _repeated(path, [name])
                if name == "attributes" and isinstance(value, list):
                    value = "|".join(str(item) for item in value if item is not None)
                if isinstance(value, bytes | dict | list):
                    kind = type(value).__name__
                    raise SymNetError(f"{path}, {unit} {number}: the {name} must be text or a number, not {kind}")
                row[name] = "" if value is None else clean(str(value))
        yield number, row


def json_records(path: Path, numbers_as_text: bool = True) -> Iterator[tuple[int, dict[str, Any]]]:
    """As text, numbers keep their spelling."""
    as_number = str if numbers_as_text else None
    for number, line in enumerate(text_lines(path), start=1):
        if line.strip():
            record = None
            with suppress(ValueError):
                record = json.loads(line, parse_int=as_number, parse_float=as_number)
            if not isinstance(record, dict):
                raise SymNetError(f"{path}, line {number}: expected one JSON object on each line")
            yield number, record


def _parquet_records(path: Path, columns: Columns) -> Iterator[tuple[int, dict[str, Any]]]:
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            names = [name for name in file.schema_arrow.names if columns.name_for(name)]
            yield from _numbered(file.iter_batches(_BATCH_ROWS, columns=names))
    except pa.ArrowException as error:
        raise SymNetError(f"{path} is not a whole Parquet file ({error})") from error


def _frame_records(frame: object, columns: Columns) -> Iterator[tuple[int, dict[str, Any]]]:
    table = as_arrow(frame, columns.name_for)
    if not set(columns.required) <= set(map(columns.name_for, table.column_names)):
        raise MissingColumns(f"{name_of(frame)} needs the columns {quoted(columns.required)}")
    return _numbered(table.to_batches(_BATCH_ROWS))


def _numbered(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[int, dict[str, Any]]]:
    return enumerate((record for batch in batches for record in batch.to_pylist()), start=1)
