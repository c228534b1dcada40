"""What JSON Lines and tar shards share: each row is a JSON record, which need not have the others' fields."""

import json
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from symnet_fast.limits import MOST_NESTING
from symnet_fast.tables.columns import Columns
from symnet_fast.tables.container import Container, RowBatch, batched
from symnet_fast.tables.frames import as_arrow

Record = dict[str, Any]

# Marks a column whose cells are JSON, because Arrow has no type for a mixture of text, lists and records.
AS_JSON = {b"symnet_fast": b"json"}


class Records(Container):
    @abstractmethod
    def records(self, columns: Columns, numbers_as_text: bool) -> Iterator[tuple[int, Record]]:
        """Yields each with its line."""

    def batches(self, columns: Columns, rows: int) -> Iterator[RowBatch]:
        for lines, cells in self._by_column(columns, rows, numbers_as_text=False):
            yield RowBatch(as_arrow(cells), lines)

    def batches_to_read(self, columns: Columns, rows: int) -> Iterator[RowBatch]:
        """Numbers keep their spelling, which matters in an id or a size."""
        for lines, cells in self._by_column(columns, rows, numbers_as_text=True):
            schema = pa.schema(pa.field(name, pa.string(), metadata=AS_JSON) for name in cells)
            yield RowBatch(pa.table([list(map(json.dumps, column)) for column in cells.values()], schema=schema), lines)

    def _by_column(
        self, columns: Columns, rows: int, numbers_as_text: bool
    ) -> Iterator[tuple[list[int], dict[str, list[Any]]]]:
        for numbered in batched(self.records(columns, numbers_as_text), rows):
            lines, records = zip(*numbered, strict=True)
            names = dict.fromkeys(name for record in records for name in record)
            yield list(lines), {name: [record.get(name) for record in records] for name in names}


def parsed_json(text: str, numbers_as_text: bool) -> Any:
    """Raises a ValueError that says what else the text is."""
    as_number = str if numbers_as_text else None
    try:
        value = json.loads(text, parse_int=as_number, parse_float=as_number)
        if text.count("[") + text.count("{") <= MOST_NESTING or _depth_of(value) <= MOST_NESTING:
            return value
    except RecursionError:
        pass
    except ValueError:
        raise ValueError("is not JSON") from None
    raise ValueError(f"is nested too deeply; the limit is {MOST_NESTING} levels")


def _depth_of(value: Any) -> int:
    if not isinstance(value, dict | list):
        return 0
    return 1 + max(map(_depth_of, value.values() if isinstance(value, dict) else value), default=0)
