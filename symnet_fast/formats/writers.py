"""Writes scores as CSV, JSON Lines or Parquet: one record for each input and rank."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.csv
import pyarrow.parquet

from symnet_fast.errors import SymNetError
from symnet_fast.files import replacing

SUFFIXES = (".csv", ".jsonl", ".parquet")

_RECORDS_AT_ONCE = 1 << 16  # at least, so that Parquet's row groups are not tiny


@dataclass(frozen=True)
class Layout:
    """Records travel with indices in place of names, until they are written."""

    names: Mapping[str, Sequence[str]]  # for each column of names, in order
    has_ids: bool  # or else a row's id is its number

    def schema(self, of_names: pa.DataType) -> pa.Schema:
        columns = {"rank": pa.int32(), **dict.fromkeys(self.names, of_names), "score": pa.float32()}
        return pa.schema({"id": pa.string() if self.has_ids else pa.int64(), **columns})

    @property
    def indexed(self) -> pa.Schema:
        return self.schema(pa.int32())

    def named(self, records: pa.Table, as_dictionaries: bool = False) -> pa.Table:
        for column, names in self.names.items():
            indices, words = records[column].combine_chunks(), pa.array(names, pa.string())
            values = pa.DictionaryArray.from_arrays(indices, words) if as_dictionaries else words.take(indices)
            records = records.set_column(records.column_names.index(column), column, values)
        return records


def require_record_format(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise SymNetError(f"cannot tell the format of {path}; end its name with {', '.join(SUFFIXES)}")


def write_records(path: Path, batches: Iterable[pa.RecordBatch], layout: Layout) -> None:
    """The file appears only when it is complete."""
    # Parquet stores names as dictionaries anyway, so it is spared spelling them out.
    compact = path.suffix.lower() == ".parquet"
    schema = layout.schema(pa.dictionary(pa.int32(), pa.string()) if compact else pa.string())
    write_tables(path, (layout.named(table, compact) for table in _gathered(batches)), schema)


def write_rows(path: Path, rows: list[dict[str, Any]]) -> None:
    """A small table, in any of the formats."""
    table = pa.Table.from_pylist(rows)
    write_tables(path, [table], table.schema)


def write_tables(path: Path, tables: Iterable[pa.Table], schema: pa.Schema) -> None:
    require_record_format(path)
    suffix = path.suffix.lower()
    with replacing(path) as partial, partial.open("wb") as file:
        if suffix == ".jsonl":
            for batch in (batch for table in tables for batch in table.to_batches(4096)):
                file.write("".join(map(_json_line, batch.to_pylist())).encode())
            return
        if suffix == ".csv":
            file.write(_header_line(schema.names))
            writer = pyarrow.csv.CSVWriter(file, schema, write_options=pyarrow.csv.WriteOptions(include_header=False))
            tables = map(_inert, tables)
        else:
            repeating = [name for name in schema.names if name not in ("id", "score")]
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


def _inert(table: pa.Table) -> pa.Table:
    """A leading apostrophe keeps a spreadsheet from running a label as a formula."""
    columns = [
        pyarrow.compute.replace_substring_regex(column, "^([-=+@])", r"'\1") if column.type == pa.string() else column
        for column in table.columns
    ]
    return pa.table(columns, schema=table.schema)


def _header_line(names: list[str]) -> bytes:
    """pyarrow would quote every name."""
    line = io.StringIO()
    csv.writer(line, lineterminator="\n").writerow(_inert(pa.table({"name": names}))["name"].to_pylist())
    return line.getvalue().encode()


def _json_line(record: dict[str, float]) -> str:
    if "score" in record:
        record["score"] = float(str(np.float32(record["score"])))  # the digits that identify the float32, and no more
    return json.dumps(record, ensure_ascii=False) + "\n"
