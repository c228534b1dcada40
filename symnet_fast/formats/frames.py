"""Tables that are already in memory."""

import io
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import ExifTags, Image

from symnet_fast.errors import SymNetError, quoted
from symnet_fast.files import name_of
from symnet_fast.formats.class_labels import with_class_names


def as_arrow(table: Any, is_needed: Callable[[str], object] = lambda name: True) -> pa.Table:
    """From an Arrow table, a pandas frame or a dict of columns. A named index counts as a column."""
    if hasattr(table, "columns") and hasattr(table, "items"):
        indices = {name: table.index.get_level_values(name) for name in table.index.names if name is not None}
        columns = [*table.items(), *((name, index) for name, index in indices.items() if name not in table.columns)]
    elif isinstance(table, Mapping):
        columns = list(table.items())
    elif hasattr(table, "__arrow_c_stream__") and hasattr(table, "schema"):
        whole = pa.table(table)
        columns = list(
            zip(whole.column_names, with_class_names(whole, whole.schema, name_of(table)).columns, strict=True)
        )
    else:
        raise SymNetError(f"expected a path, or a pandas or Arrow table, got {type(table).__name__}")
    needed = [(str(name), cells) for name, cells in columns if is_needed(str(name))]
    needed = [(name, _as_files(cells) if _are_pixels(cells) else cells) for name, cells in needed]
    if deep := [name for name, cells in needed if getattr(cells, "ndim", 1) > 2 and name.casefold() == "image"]:
        raise SymNetError(f"the column {deep[0]!r} of {name_of(table)} must hold RGB pixels, uint8 [H, W, 3]")
    needed = [(name, cells) for name, cells in needed if getattr(cells, "ndim", 1) <= 2]
    if repeated := [name for name, count in Counter(name for name, _ in needed).items() if count > 1]:
        raise SymNetError(f"{name_of(table)} has more than one column named {quoted(repeated)}; rename the others")
    return pa.table({name: _column(cells) for name, cells in needed})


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
    except (pa.ArrowException, OverflowError):  # sizes such as 8 and "M" share a column, as text would in a file
        return pa.array(map(_text, cells), pa.string())


def _text(cell: object) -> str | None:
    is_missing = cell is None or (str(cell) in ("nan", "<NA>", "NaT") and not isinstance(cell, str))
    return None if is_missing else str(cell)
