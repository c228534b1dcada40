"""What Parquet files and tables in memory share: a schema, columns that are read one by one, and photos in one."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import repeat

import pyarrow as pa

from symnet_fast.formats.suffixes import IMAGES
from symnet_fast.formats.text import folded
from symnet_fast.tables.columns import Columns
from symnet_fast.tables.container import ROWS_AT_ONCE, Container, RowBatch

_PHOTOS_AT_ONCE = 64


class Columnar(Container):
    @property
    @abstractmethod
    def schema(self) -> pa.Schema: ...

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def selected(self, names: Sequence[str], rows: int) -> Iterator[RowBatch]:
        """Yields these columns alone. `photo.path` stands for that column of records with only that field."""

    def whole(self, names: Sequence[str]) -> pa.Table:
        parts = [batch.cells for batch in self.selected(names, ROWS_AT_ONCE)]
        return pa.concat_tables(parts) if parts else self.schema.empty_table()

    def batches(self, columns: Columns, rows: int) -> Iterator[RowBatch]:
        return self.selected(self.schema.names, rows)

    def batches_to_read(self, columns: Columns, rows: int) -> Iterator[RowBatch]:
        header = ["" if _holds_files(column.type) else column.name for column in self.schema]
        wanted = {place for places in columns.places_in(header).values() for place in places}
        if columns.with_others:
            wanted |= {place for place, kind in enumerate(self.schema.types) if not pa.types.is_nested(kind)}
        names = [header[place] for place in sorted(wanted) if header[place]]
        if not (self.has_photos and columns.takes_photos_inside):
            return self.selected(names or self.schema.names[:1], rows)
        kind = self.schema.field(self.photo_column).type
        if pa.types.is_struct(kind) and kind.get_field_index("path") >= 0:
            names.append(f"{self.photo_column}.path")
        if "key" in header and "key" not in names:
            names.append("key")
        return map(self._with_photo_names, self.selected(names, rows))

    @cached_property
    def photo_column(self) -> str | None:
        """It is the one named image, or else one that holds files and has a usual name or Hugging Face's type."""
        holding = [column for column in self.schema if _holds_files(column.type)]
        if "image" in map(folded, self.schema.names):
            return next((column.name for column in holding if folded(column.name) == "image"), None)
        usual = [
            column for column in holding if f".{column.name}".lower() in (*IMAGES, ".img", ".image_bytes", ".bytes")
        ]
        return next((column.name for column in usual or holding if usual or pa.types.is_struct(column.type)), None)

    @property
    def has_photos(self) -> bool:
        return self.photo_column is not None

    def photos(self) -> Iterator[bytes | None]:
        if self.photo_column is None:  # its rows name files, among shards that hold their photos
            yield from repeat(None, len(self))
            return
        for batch in self.selected([self.photo_column], _PHOTOS_AT_ONCE):
            for cell in batch.cells[0].to_pylist():
                yield cell["bytes"] if isinstance(cell, dict) else cell

    def _with_photo_names(self, batch: RowBatch) -> RowBatch:
        """A photo is named by its own path, or by a column of paths, or else by its place."""
        cells = dict(zip(batch.cells.column_names, batch.cells.columns, strict=True))
        choices = []
        if self.photo_column in cells:
            choices.append(cells.pop(self.photo_column).flatten()[0].to_pylist())
        for place in Columns(["image"]).places_in(list(cells)).get("image", []):
            choices.append(list(cells.values())[place].to_pylist())
        choices.append(map(self.place_of, batch.lines))
        cells["image"] = [str(next(filter(None, names))) for names in zip(*choices, strict=True)]
        if "key" in cells and "id" not in map(folded, self.schema.names):  # as img2dataset writes
            cells["id"] = cells["key"]
        return replace(batch, cells=pa.table(cells))


def _holds_files(kind: pa.DataType) -> bool:
    """They are bytes, alone or as Hugging Face stores them, with their paths."""
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())
