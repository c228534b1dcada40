"""A table's columns as the user wrote them, to pass through to an output unread."""

import base64
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa

from symnet_fast.errors import SymNetError
from symnet_fast.formats.text import folded
from symnet_fast.tables.columnar import Columnar
from symnet_fast.tables.columns import Columns
from symnet_fast.tables.container import ROWS_AT_ONCE, Container
from symnet_fast.tables.opening import OpenTable
from symnet_fast.tables.workbooks import Workbook


class PassedColumns:
    """Batches may differ in their columns, so a table with no schema is read once to find one for all."""

    def __init__(self, table: OpenTable, columns: Columns, kept: Callable[[Columnar], list[str]] | None = None) -> None:
        """`columns` shows which row is the header. `kept` chooses among the columns of a table that has a schema."""
        self._table, self._columns = table, columns
        self._kept = kept or (lambda container: container.schema.names)
        types: dict[str, set[pa.DataType]] = defaultdict(set)
        for container in table.containers:
            if isinstance(container, Columnar):
                parts: Iterable[pa.Table] = [self._named(container.schema.empty_table().select(self._kept(container)))]
            else:
                parts = self._parts_of(container)
            for field in (field for part in parts for field in part.schema):
                types[field.name].add(field.type)
        self.schema = pa.schema({name: _common_type(kinds) for name, kinds in types.items()})

    def __iter__(self) -> Iterator[pa.Table]:
        for container in self._table.containers:
            yield from map(self._conformed, self._parts_of(container))

    def beside(self, tables: Iterable[pa.Table]) -> Iterator[tuple[pa.Table, pa.Table]]:
        """Yields each of the `tables` with as many of these rows."""
        parts, waiting = iter(self), self.schema.empty_table()
        for table in tables:
            while len(waiting) < len(table):
                if (part := next(parts, None)) is None:
                    raise SymNetError("the input has lost rows since the job began; run it again")
                waiting = pa.concat_tables([waiting, part])
            yield table, waiting.slice(0, len(table))
            waiting = waiting.slice(len(table))

    def originals(self) -> dict[tuple[int, str], Any]:
        """Returns the cells of a workbook that are no text, by their column's place and the text that they became."""
        first = self._table.containers[0]
        return first.originals(self.schema.names) if isinstance(first, Workbook) else {}

    def _parts_of(self, container: Container) -> Iterator[pa.Table]:
        if isinstance(container, Columnar):
            batches = container.selected(self._kept(container), ROWS_AT_ONCE)
        else:
            batches = container.batches(self._columns, ROWS_AT_ONCE)
        return (self._named(batch.cells) for batch in batches)

    def _named(self, cells: pa.Table) -> pa.Table:
        """A column with no heading, or with an earlier one's, is named after its place."""
        names: dict[str, None] = {}
        for place, heading in enumerate(cells.column_names, start=1):
            if self._table.ids_are_places and folded(heading) == "id":
                heading = f"input_{heading}"
            while not heading or heading in names:
                heading = f"{heading}_" if heading.startswith("column_") else f"column_{place}"
            names[heading] = None
        return cells.rename_columns(list(names))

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
