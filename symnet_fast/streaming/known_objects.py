"""Joins a table of objects that are already known to an input that has no column for them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path

from symnet_fast.datasets.labels import sound_rows
from symnet_fast.errors import SymNetError, warn
from symnet_fast.features.identity import rows_for
from symnet_fast.features.listing import KEY_COLUMNS
from symnet_fast.features.matrices import is_npy
from symnet_fast.features.notes import Notes, NotesFile
from symnet_fast.formats.columns import Columns
from symnet_fast.formats.other_columns import OtherColumns
from symnet_fast.formats.table import Table, read_table, table_pieces
from symnet_fast.formats.text import folded
from symnet_fast.streaming.pieces import Piece
from symnet_fast.streaming.sources import Source

_STEP = 1 << 14


class WithObjects(Source):
    """Rows are matched as a label table's are: by id if both sides have ids, and else by position."""

    def __init__(self, source: Source, source_path: Path, table: Path, column: str, on_error: str) -> None:
        self.rows, self.files, self.has_ids = source.rows, [*source.files, table], source.has_ids
        self.of_images, self.backbone = source.of_images, source.backbone
        self._source, self._table, self._column = source, table, column.casefold()
        self._by_id = self._matched_by_id(source_path, on_error) if source.has_ids else None
        if self._by_id is None and (rows := sum(1 for _ in self._names())) != self.rows:
            raise SymNetError(
                f"{table} has {rows} rows but {source_path} has {self.rows}; the two must match row for row, "
                "and a blank row does not count, so give the table a second column if some objects are unknown"
            )

    def pieces(self, start: int, step: int) -> Iterator[Piece]:
        names = islice(self._by_id or self._names(), start, None)
        for piece in self._source.pieces(start, step):
            yield replace(piece, objects=list(islice(names, len(piece))))

    def other_columns(self) -> OtherColumns | None:
        return self._source.other_columns()

    def _names(self) -> Iterator[str]:
        tables = table_pieces(self._table, Columns([self._column], may_be_empty=[self._column]), _STEP)
        return chain.from_iterable(table.columns[self._column] for table in tables)

    def _matched_by_id(self, source_path: Path, on_error: str) -> list[str] | None:
        own = [self._column]
        table = read_table(self._table, own, KEY_COLUMNS, may_be_empty=(*own, *KEY_COLUMNS), with_others=True)
        if (
            not self.of_images
            and source_path.is_file()
            and is_npy(source_path)
            and (beside := NotesFile.beside(source_path))
        ):
            notes = beside.whole()
        else:
            pieces = self._source.pieces(0, _STEP)
            notes = Notes([id_ for piece in pieces if piece.ids for id_ in piece.ids.to_pylist()], [], None)
        if (rows := rows_for(table, notes, source_path, are_equal=lambda _: False)) is None:
            return None
        ids = {row: notes.ids[rows[row]] for row in sound_rows(table, on_error) if rows[row] >= 0}
        found = _objects_by_id(table, self._column, ids)
        return [found.get(id_, "") for id_ in notes.ids]


class ObjectsOfBatches:
    """A batch shows too little of the input for a key to be inferred, so the table spells its ids as the batches do."""

    def __init__(self, path: Path, column: str, id_column: str | None) -> None:
        column, keys = folded(column), [folded(id_column)] if id_column else ["id", "image"]
        table = read_table(path, [column], keys, may_be_empty=[column, *keys])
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
