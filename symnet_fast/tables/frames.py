"""Tables that are already in memory."""

import io
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
from PIL import ExifTags, Image

from symnet_fast.errors import SymNetError, quoted
from symnet_fast.files import name_of
from symnet_fast.tables.class_labels import with_class_names
from symnet_fast.tables.columnar import Columnar
from symnet_fast.tables.container import RowBatch


@dataclass(frozen=True)
class Frame(Columnar):
    table: pa.Table

    @property
    def schema(self) -> pa.Schema:
        return self.table.schema

    def __len__(self) -> int:
        return len(self.table)

    def selected(self, names: Sequence[str], rows: int) -> Iterator[RowBatch]:
        table = self.table.select([name for name in names if name in self.schema.names])
        if f"{self.photo_column}.path" in names:
            paths = pyarrow.compute.struct_field(self.table[self.photo_column], "path")
            table = table.append_column(self.photo_column, pyarrow.compute.make_struct(paths))
        for first in range(0, len(self), rows):
            yield RowBatch(table[first : first + rows], range(1, len(self) + 1)[first : first + rows])


def as_arrow(table: Any) -> pa.Table:
    """Takes an Arrow table, a pandas frame or a dict of columns. A named index counts as a column."""
    if hasattr(table, "columns") and hasattr(table, "items"):
        indices = {name: table.index.get_level_values(name) for name in table.index.names if name is not None}
        columns = [*table.items(), *((name, index) for name, index in indices.items() if name not in table.columns)]
    elif isinstance(table, Mapping):
        columns = list(table.items())
    elif hasattr(table, "__arrow_c_stream__") and hasattr(table, "schema"):
        whole = pa.table(table)
        whole = with_class_names(whole, whole.schema, name_of(table))
        columns = list(zip(whole.column_names, whole.columns, strict=True))
    else:
        raise SymNetError(f"expected a path, or a pandas or Arrow table, got {type(table).__name__}")
    columns = [(str(name), _as_files(cells) if _are_pixels(cells) else cells) for name, cells in columns]
    if deep := [name for name, cells in columns if getattr(cells, "ndim", 1) > 2 and name.casefold() == "image"]:
        raise SymNetError(f"the column {deep[0]!r} of {name_of(table)} must hold RGB pixels, uint8 [H, W, 3]")
    columns = [(name, cells) for name, cells in columns if getattr(cells, "ndim", 1) <= 2]
    if repeated := [name for name, count in Counter(name for name, _ in columns).items() if count > 1]:
        raise SymNetError(f"{name_of(table)} has more than one column named {quoted(repeated)}; rename the others")
    return pa.table({name: _column(cells) for name, cells in columns})


def _are_pixels(cells: Any) -> bool:
    if isinstance(cells, pa.Array | pa.ChunkedArray) and not isinstance(cells.type, pa.BaseExtensionType):
        return False
    first = next(_cells_of(cells), None) if isinstance(cells, Iterable) else None
    return isinstance(first, Image.Image) or (getattr(first, "ndim", 0) >= 2 and np.asarray(first).dtype == np.uint8)


def _cells_of(cells: Any) -> Iterator[Any]:
    if not isinstance(cells, pa.Array | pa.ChunkedArray):
        return iter(cells)
    return (cell.to_numpy() if hasattr(cell, "to_numpy") else cell.as_py() for cell in cells)


def _as_files(pictures: Any) -> pa.Array:
    """Arrow has no type for pictures of any size. Uncompressed files serve, and go the way of any stored image."""

    def file_of(picture: Any) -> bytes:
        image = picture if isinstance(picture, Image.Image) else Image.fromarray(np.asarray(picture))
        orientation = {ExifTags.Base.Orientation: image.getexif().get(ExifTags.Base.Orientation, 1)}
        image.copy().save(file := io.BytesIO(), "TIFF", tiffinfo=orientation)
        return file.getvalue()

    return pa.array(map(file_of, _cells_of(pictures)), pa.large_binary())


def _column(cells: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(cells, pa.Array | pa.ChunkedArray):
        return cells
    if getattr(cells, "ndim", 1) == 2:
        return pa.FixedSizeListArray.from_arrays(np.asarray(cells).ravel(), cells.shape[1])
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError, UnicodeError):  # sizes such as 8 and "M" share a column, as in a file
        return pa.array(map(_text, cells), pa.string())


def _text(cell: object) -> str | None:
    is_missing = cell is None or (str(cell) in ("nan", "<NA>", "NaT") and not isinstance(cell, str))
    return None if is_missing else str(cell).encode(errors="backslashreplace").decode()
