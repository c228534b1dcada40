"""Joins a table of objects that are already known to an input that has no column for them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from symnet_fast.errors import SymNetError, warn
from symnet_fast.features.identity import rows_for
from symnet_fast.features.listing import KEY_COLUMNS
from symnet_fast.formats.text import folded
from symnet_fast.options.configs import Reading
from symnet_fast.sources.source import Source
from symnet_fast.tables.columns import Columns
from symnet_fast.tables.opening import open_table, read_table
from symnet_fast.tables.table import Table


def with_objects(source: Source, source_path: Path, path: Path, column: str, reading: Reading) -> Source:
    """Rows are matched as a label table's are: by id if both sides have ids, and else by position."""
    opened, column = open_table(path, reading.encoding), folded(column)
    joined = replace(source, files=[*source.files, path], is_sharded=False)
    if source.has_ids and (provenance := source.provenance()):
        table = opened.read(Columns([column], KEY_COLUMNS, may_be_empty=(column, *KEY_COLUMNS), with_others=True))
        if (rows := rows_for(table, provenance, source_path, are_equal=lambda _: False)) is not None:
            ids = {row: provenance.ids[rows[row]] for row in table.sound_rows(reading.on_error) if rows[row] >= 0}
            found = _objects_by_id(table, column, ids)
            objects = [found.get(id_, "") for id_ in provenance.ids]
            return replace(joined, objects=lambda: iter(objects))

    def by_position() -> Iterator[str]:
        pieces = opened.pieces(Columns([column], may_be_empty=[column]))
        return chain.from_iterable(piece.columns[column] for piece in pieces)

    if (count := sum(1 for _ in by_position())) != source.rows:
        raise SymNetError(
            f"{path} has {count} rows but {source_path} has {source.rows}; the two must match row for row, "
            "and a blank row does not count, so give the table a second column if some objects are unknown"
        )
    return replace(joined, objects=by_position)


class ObjectsOfBatches:
    """A batch shows too little of the input for a key to be inferred, so the table spells its ids as the batches do."""

    def __init__(self, path: Path, column: str, reading: Reading) -> None:
        column = folded(column)
        keys = [folded(reading.id_column)] if reading.id_column else ["id", "image"]
        table = read_table(path, [column], keys, may_be_empty=[column, *keys], encoding=reading.encoding)
        if (ids := next((table.columns[key] for key in keys if key in table.columns), None)) is None:
            raise SymNetError(f"{path} needs the column {keys[0]!r}, because a batch's rows have no fixed numbers")
        self._path, self._by_id = path, _objects_by_id(table, column, dict(enumerate(ids)))

    def of(self, ids: Sequence[str]) -> list[str]:
        if ids and not any(id_ in self._by_id for id_ in ids):
            warn(f"{self._path} has none of a batch's ids, such as {ids[0]!r}, so no object of that batch is known")
        return [self._by_id.get(id_, "") for id_ in ids]


def _objects_by_id(table: Table, column: str, ids: Mapping[int, str]) -> dict[str, str]:
    """`ids` are by the table's row. An object that is not known is empty."""
    found: dict[str, str] = {}
    for row, id_ in ids.items():
        name, earlier = table.columns[column][row], found.get(id_, "")
        if name and earlier and name.casefold() != earlier.casefold():
            raise SymNetError(f"{table.where(row)}: {id_!r} has the object {earlier!r} on an earlier row; keep one")
        found[id_] = earlier or name
    return found
