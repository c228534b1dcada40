"""Writes tables as CSV, JSON Lines, Parquet or .xlsx."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
import pyarrow.parquet

from symnet_fast.errors import SymNetError
from symnet_fast.file_kinds import FileKind
from symnet_fast.files import replacing
from symnet_fast.formats.layout import Layout, joined
from symnet_fast.formats.text import FORMULA_START
from symnet_fast.outputs import require_output
from symnet_fast.tables.filling import Fill, filled
from symnet_fast.tables.passed import PassedColumns, as_text, for_json
from symnet_fast.tables.workbook_writer import Originals, write_workbook

SUFFIXES = (".csv", ".jsonl", ".parquet", ".xlsx")

_RECORDS_AT_ONCE = 1 << 16  # at least, so that Parquet's row groups are not tiny
_NEGATIVE_NUMBER = r"^ *-[0-9]*[.,]?[0-9]+$"


def require_record_format(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise SymNetError(f"cannot tell the format of {path}; end its name with {', '.join(SUFFIXES)}")


def write_records(
    path: Path, batches: Iterable[pa.RecordBatch], layout: Layout, others: PassedColumns | None = None
) -> None:
    """The file appears only when it is complete. With `others`, there must be a record for each of their rows."""
    # Parquet stores names as dictionaries anyway, so it is spared spelling them out.
    compact = path.suffix.lower() == ".parquet"
    empty = layout.named(layout.indexed.empty_table(), compact)
    tables: Iterable[pa.Table] = (layout.named(table, compact) for table in _gathered(batches))
    if others is not None and others.schema.names:
        empty, tables = (
            joined(empty, others.schema.empty_table(), layout.id_column),
            (joined(*both, layout.id_column) for both in others.beside(tables)),
        )
    write_tables(path, tables, empty.schema)


def write_filled(
    path: Path, batches: Iterable[pa.RecordBatch], layout: Layout, table: PassedColumns, fills: Sequence[Fill]
) -> None:
    """Writes the user's `table`, for each of whose rows there must be a wide record."""
    schema = filled(table.schema.empty_table(), layout.named(layout.indexed.empty_table()), fills).schema
    tables = (filled(own, records, fills) for records, own in table.beside(map(layout.named, _gathered(batches))))
    write_tables(path, tables, schema, table.originals() if path.suffix.lower() == ".xlsx" else None)


def write_rows(path: Path, rows: list[dict[str, Any]]) -> None:
    """A small table, in any of the formats."""
    table = pa.Table.from_pylist(rows)
    write_tables(path, [table], table.schema)


def write_labels(
    path: Path, table: pa.Table, kind: FileKind, inputs: Iterable[object], originals: Originals | None = None
) -> None:
    """For a table that looks like a user's own. As JSON Lines, an earlier one is known only by being the same."""
    if not (
        path.is_file() and path.suffix.lower() == ".jsonl" and path.read_bytes() == b"".join(_json_blocks([table]))
    ):
        write_tables(require_output(path, kind, inputs), [table], table.schema, originals)


def write_tables(path: Path, tables: Iterable[pa.Table], schema: pa.Schema, originals: Originals | None = None) -> None:
    require_record_format(path)
    suffix = path.suffix.lower()
    with replacing(path) as partial, partial.open("wb") as file:
        if suffix == ".jsonl":
            file.writelines(_json_blocks(tables))
            return
        if suffix == ".xlsx":
            write_workbook(path, file, tables, schema.names, originals or {})
            return
        if suffix == ".csv":
            file.write(_header_line(schema.names))
            options = pyarrow.csv.WriteOptions(include_header=False)
            writer = pyarrow.csv.CSVWriter(file, _for_csv(schema.empty_table()).schema, write_options=options)
            tables = map(_for_csv, tables)
        else:
            repeating = [field.name for field in schema if field.name != "id" and field.type != pa.float32()]
            writer = pyarrow.parquet.ParquetWriter(
                file, schema, use_dictionary=repeating, write_statistics=["id", "score"], store_schema=False
            )
        with writer:
            for table in tables:
                writer.write_table(table)


def _gathered(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    waiting, count = [], 0
    for batch in batches:
        waiting.append(batch)
        if (count := count + len(batch)) >= _RECORDS_AT_ONCE:
            yield pa.Table.from_batches(waiting)
            waiting, count = [], 0
    if count:
        yield pa.Table.from_batches(waiting)


def _for_csv(table: pa.Table) -> pa.Table:
    def is_plain(kind: pa.DataType) -> bool:
        return pa.types.is_integer(kind) or kind in (pa.bool_(), pa.float32(), pa.float64())

    return pa.table([own if is_plain(own.type) else _inert(as_text(own)) for own in table.columns], table.column_names)


def _inert(texts: pa.Array | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """A leading apostrophe keeps a spreadsheet from running a label as a formula. A negative number is none."""
    marked = pyarrow.compute.replace_substring_regex(texts, f"^({FORMULA_START})", r"'\1")
    if marked.equals(texts):
        return texts
    return pyarrow.compute.if_else(pyarrow.compute.match_substring_regex(texts, _NEGATIVE_NUMBER), texts, marked)


def _header_line(names: list[str]) -> bytes:
    """pyarrow would quote every name."""
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(_inert(pa.array(names)).to_pylist())
    return line.getvalue().encode()


def _json_blocks(tables: Iterable[pa.Table]) -> Iterator[bytes]:
    return ("".join(_json_lines(batch)).encode() for table in tables for batch in table.to_batches(4096))


def _json_lines(batch: pa.RecordBatch) -> Iterator[str]:
    def values_of(column: pa.Array) -> list[Any]:
        if column.type == pa.float32():  # the digits that identify each, and no more
            column = column.cast(pa.string()).cast(pa.float64())
        return column.to_pylist() if column.type in (pa.string(), pa.int32()) else for_json(column.to_pylist())

    names = batch.column_names
    for values in zip(*map(values_of, batch.columns), strict=True):
        yield json.dumps(dict(zip(names, values, strict=True)), ensure_ascii=False) + "\n"
