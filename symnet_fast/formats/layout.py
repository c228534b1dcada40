"""The columns of a job's output. Records travel with indices in place of names, until they are written."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute

from symnet_fast.formats.text import folded


@dataclass(frozen=True)
class NameSet:
    """Any number of names in one cell."""

    names: Sequence[str]
    separator: str


Cells = list[str] | NameSet | type[int] | type[float] | type[bool]

_TYPES = {int: pa.int32(), float: pa.float32(), bool: pa.bool_()}


@dataclass(frozen=True)
class Layout:
    columns: Mapping[str, Cells]  # those after the id
    has_ids: bool  # or else a row's id is its number
    id_column: str | None = None  # the input's, if the user named it

    @property
    def indexed(self) -> pa.Schema:
        types = {name: _indexed_type(column) for name, column in self.columns.items()}
        return pa.schema({"id": pa.string() if self.has_ids else pa.int64(), **types})

    def named(self, records: pa.Table, as_dictionaries: bool = False) -> pa.Table:
        for place, column in enumerate(self.columns.values(), start=1):
            if isinstance(column, type):
                continue
            indices = records.column(place).combine_chunks()
            if isinstance(column, NameSet):
                words = pa.array(column.names, pa.string()).take(indices.values)
                lists = pa.ListArray.from_arrays(indices.offsets, words, mask=indices.is_null())
                values = pyarrow.compute.binary_join(lists, column.separator)
            else:
                words = pa.array(column, pa.string())
                values = pa.DictionaryArray.from_arrays(indices, words) if as_dictionaries else words.take(indices)
            records = records.set_column(place, records.column_names[place], values)
        return records


def joined(records: pa.Table, others: pa.Table, id_column: str | None = None) -> pa.Table:
    """The input's own id stands for ours, with the user's spelling and type. A name that is taken is changed."""
    own_id = next((name for name in others.column_names if folded(name) == folded(id_column or "id")), None)
    if own_id is not None:
        records = records.set_column(0, "id", others[own_id])
    columns = dict(zip(records.column_names, records.columns, strict=True))
    taken, of_others = set(map(str.casefold, columns)), dict(zip(others.column_names, others.columns, strict=True))
    for name in (name for name in of_others if name != own_id):
        free = name
        while free.casefold() in taken or (free != name and free in of_others):
            free = f"input_{free}"
        taken.add(free.casefold())
        columns[free] = of_others[name]
    return pa.table(columns)


def _indexed_type(column: Cells) -> pa.DataType:
    if isinstance(column, type):
        return _TYPES[column]
    return pa.list_(pa.int32()) if isinstance(column, NameSet) else pa.int32()
