"""A table's columns as the user wrote them, to pass through to an output unread."""

import base64
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from symnet_fast.files import is_path
from symnet_fast.formats.arrays import naming_damage
from symnet_fast.formats.frames import as_arrow
from symnet_fast.formats.table import JSON_SUFFIXES, delimited_cells, json_records
from symnet_fast.options.groups import TableOrPath

_ROWS_AT_ONCE = 4096


class OtherColumns:
    """A stream of tables that may differ in their columns, as one schema. It is read once for that and once for use."""

    def __init__(self, parts: Callable[[], Iterable[pa.Table]], schemas: Iterable[pa.Schema] | None = None) -> None:
        types: dict[str, set[pa.DataType]] = defaultdict(set)
        for schema in (part.schema for part in parts()) if schemas is None else schemas:
            for field in schema:
                types[field.name].add(field.type)
        self.schema, self._parts = pa.schema({name: _common_type(own) for name, own in types.items()}), parts

    @classmethod
    def of_table(cls, source: TableOrPath, required: Sequence[str]) -> "OtherColumns":
        """It has the rows that `table_pieces` gives. The `required` columns show which line is the header."""
        if not is_path(source):
            return cls(lambda: [as_arrow(source)])
        if (path := Path(source)).suffix.lower() in JSON_SUFFIXES:
            return cls(lambda: _json_parts(path))
        return cls(lambda: _text_parts(path, required), [next(_text_parts(path, required)).schema])

    @classmethod
    def of_shards(cls, paths: Sequence[Path], kept: Callable[[pa.Schema, Path], list[str]]) -> "OtherColumns":
        def schema_of(path: Path) -> pa.Schema:
            schema = pyarrow.parquet.read_schema(path)
            return pa.schema(map(schema.field, kept(schema, path)))

        def parts() -> Iterator[pa.Table]:
            for path in paths:
                with naming_damage(path), pyarrow.parquet.ParquetFile(path) as file:
                    yield from map(pa.table, file.iter_batches(_ROWS_AT_ONCE, columns=kept(file.schema_arrow, path)))

        return cls(parts, map(schema_of, paths))

    def beside(self, tables: Iterable[pa.Table]) -> Iterator[tuple[pa.Table, pa.Table]]:
        """Each of the `tables` with as many of these rows."""
        parts, waiting = iter(self._parts()), self.schema.empty_table()
        for table in tables:
            while len(waiting) < len(table):
                waiting = pa.concat_tables([waiting, self._conformed(next(parts))])
            yield table, waiting.slice(0, len(table))
            waiting = waiting.slice(len(table))

    def _conformed(self, part: pa.Table) -> pa.Table:
        def column(field: pa.Field) -> pa.Array | pa.ChunkedArray:
            if field.name not in part.column_names:
                return pa.nulls(len(part), field.type)
            own = part[field.name]
            return as_text(own) if field.type == pa.string() else own.cast(field.type, safe=False)

        return pa.table(list(map(column, self.schema)), schema=self.schema)


def as_text(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Lists and records become JSON, and bytes Base64."""
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        return column.cast(pa.string())
    values = map(for_json, column.to_pylist())
    return pa.array(
        (v if v is None or isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values), pa.string()
    )


def for_json(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: for_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(for_json, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value if value is None or isinstance(value, str | int) else str(value)


def _common_type(types: set[pa.DataType]) -> pa.DataType:
    """Text, if there is no other."""
    plain = (kind.value_type if pa.types.is_dictionary(kind) else kind for kind in types)
    try:
        return pa.unify_schemas([pa.schema({"": kind}) for kind in plain], promote_options="permissive").types[0]
    except pa.ArrowException:
        return pa.string()


def _json_parts(path: Path) -> Iterator[pa.Table]:
    records = (record for _, record in json_records(path, numbers_as_text=False))
    while some := list(islice(records, _ROWS_AT_ONCE)):
        names = dict.fromkeys(name for record in some for name in record)
        yield as_arrow({name: [record.get(name) for record in some] for name in names})


def _text_parts(path: Path, required: Sequence[str]) -> Iterator[pa.Table]:
    header, rows = delimited_cells(path, required)
    # A column with no name, or with an earlier one's, is named after its place.
    names = [
        name if name and name not in header[:place] else f"column_{place + 1}" for place, name in enumerate(header)
    ]
    while some := [cells for _, cells in islice(rows, _ROWS_AT_ONCE)]:
        yield pa.table([pa.array(column, pa.string()) for column in zip(*some, strict=True)], names)
