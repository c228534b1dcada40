"""Tables that are already in memory."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from symnet_fast.errors import SymNetError, quoted
from symnet_fast.files import name_of


def as_arrow(table: Any, is_needed: Callable[[str], object] = lambda name: True) -> pa.Table:
    """From an Arrow table, a pandas frame or a dict of columns. A named index counts as a column."""
    if hasattr(table, "columns") and hasattr(table, "items"):
        indices = {name: table.index.get_level_values(name) for name in table.index.names if name is not None}
        columns = [*table.items(), *((name, index) for name, index in indices.items() if name not in table.columns)]
    elif isinstance(table, Mapping):
        columns = list(table.items())
    elif hasattr(table, "__arrow_c_stream__") and hasattr(table, "schema"):
        columns = list(zip((whole := pa.table(table)).column_names, whole.columns, strict=True))
    else:
        raise SymNetError(f"expected a path, or a pandas or Arrow table, got {type(table).__name__}")
    needed = [(str(name), cells) for name, cells in columns if is_needed(str(name)) and getattr(cells, "ndim", 1) <= 2]
    if repeated := [name for name, count in Counter(name for name, _ in needed).items() if count > 1]:
        raise SymNetError(f"{name_of(table)} has more than one column named {quoted(repeated)}; rename the others")
    return pa.table({name: _column(cells) for name, cells in needed})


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
