"""A table's columns as the user wrote them, to pass through to an output unread."""

import base64
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from symnet_fast.errors import SymNetError
from symnet_fast.files import StrPath
from symnet_fast.formats import records, suffixes, tars
from symnet_fast.formats.class_labels import with_class_names
from symnet_fast.formats.columns import Columns
from symnet_fast.formats.frames import as_arrow
from symnet_fast.formats.grids import read_grid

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
    def of_table(cls, source: StrPath, columns: Columns) -> "OtherColumns":
        """It has the rows that `table_pieces` gives. The `columns` show which line is the header."""
        if suffixes.has_suffix(Path(source), ".parquet"):
            return cls.of_shards([Path(source)], lambda schema: schema.names)
        if suffixes.has_suffix(path := Path(source), suffixes.JSON_LINES):
            return cls(lambda: _record_parts(own for _, own in records.json_records(path, numbers_as_text=False)))
        return cls(lambda: _text_parts(path, columns))

    @classmethod
    def of_shards(cls, paths: Sequence[Path], kept: Callable[[pa.Schema], list[str]]) -> "OtherColumns":
        """`kept` chooses among a Parquet file's columns."""
        if suffixes.has_suffix(paths[0], suffixes.TARS):
            return cls(lambda: _record_parts(tars.tar_records(paths, numbers_as_text=False)))

        def schema_of(path: Path) -> pa.Schema:
            stored = pyarrow.parquet.read_schema(path)
            return with_class_names(stored.empty_table().select(kept(stored)), stored, path).schema

        return cls(lambda: map(pa.table, records.parquet_batches(paths, kept, _ROWS_AT_ONCE)), map(schema_of, paths))

    def whole(self) -> pa.Table:
        return pa.concat_tables(map(self._conformed, self._parts()))

    def beside(self, tables: Iterable[pa.Table]) -> Iterator[tuple[pa.Table, pa.Table]]:
        """Each of the `tables` with as many of these rows."""
        parts, waiting = iter(self._parts()), self.schema.empty_table()
        for table in tables:
            while len(waiting) < len(table):
                if (part := next(parts, None)) is None:
                    raise SymNetError("the input has lost rows since the job began; run it again")
                waiting = pa.concat_tables([waiting, self._conformed(part)])
            yield table, waiting.slice(0, len(table))
            waiting = waiting.slice(len(table))

    def _conformed(self, part: pa.Table) -> pa.Table:
        columns = dict(zip(part.column_names, part.columns, strict=True))

        def column(field: pa.Field) -> pa.Array | pa.ChunkedArray:
            if (cells := columns.get(field.name)) is None:
                return pa.nulls(len(part), field.type)
            return as_text(cells) if field.type == pa.string() else cells.cast(field.type, safe=False)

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


def _record_parts(rows: Iterator[records.Record]) -> Iterator[pa.Table]:
    while some := list(islice(rows, _ROWS_AT_ONCE)):
        names = dict.fromkeys(name for record in some for name in record)
        yield as_arrow({name: [record.get(name) for record in some] for name in names})


def _text_parts(path: Path, columns: Columns) -> Iterator[pa.Table]:
    header, rows, _ = read_grid(path, columns)
    first_place = {name: place for place, name in reversed(list(enumerate(header)))}
    while some := [cells for _, cells in islice(rows, _ROWS_AT_ONCE)]:
        # A column with no name, or with an earlier one's, is named after its place. So are a bad row's extra cells.
        columns_of_cells = list(zip_longest(*some))
        names = [
            name if name and first_place[name] == place else f"column_{place + 1}"
            for place, (name, _) in enumerate(zip_longest(header, columns_of_cells))
        ]
        yield pa.table([pa.array(column, pa.string()) for column in columns_of_cells], names)
