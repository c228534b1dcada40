"""Finds the matrix of features and its rows' keys among a file's arrays or a table's columns, and checks it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
from numpy.typing import NDArray

from symnet_fast.errors import SymNetError, quoted
from symnet_fast.faults import Fault
from symnet_fast.features.sidecar import Provenance
from symnet_fast.files import StrPath
from symnet_fast.formats.arrays import ARRAY_SUFFIXES, Array, open_arrays
from symnet_fast.formats.text import folded
from symnet_fast.tables.columns import VAGUE_HEADINGS, Columns

_CHECKED_AT_ONCE = 4096  # rows
_ID_NAMES = ("id", "ids", "files")
_OTHER_ID_NAMES = ("image_ids", "filenames", "file_names", "paths", "images", "keys", "key")  # where they hold one each


@dataclass(frozen=True)
class Features:
    path: Path
    matrix: NDArray[np.floating]
    provenance: Provenance | None

    def are_equal(self, rows: list[int]) -> bool:
        """But for rounding, which differs between batches."""
        own = self.matrix[rows].astype(np.float64)
        return bool(np.linalg.norm(own - own[0], axis=1).max() <= 1e-3 * np.linalg.norm(own[0]))


def keys_in_arrays(path: Path) -> Provenance | None:
    """Returns a file's ids, and its other arrays that could be keys."""
    with matrix_and_ids(path, None) as (matrix, ids):
        own_ids = [] if ids is None else as_ids(ids[:]).to_pylist()
    others = {}
    with open_arrays(path) as arrays:
        for name in arrays if len(arrays) > 1 else ():
            with suppress(ValueError, TypeError):  # of an array that is never used
                if (array := arrays[name]()).shape == matrix.shape[:1] and (values := array[:]).dtype.kind in "iuUS":
                    others[name] = as_ids(values).to_pylist()
    return Provenance(own_ids, [], None, others=others) if own_ids or others else None


def key_columns_in(schema: pa.Schema) -> list[str]:
    of_ids = id_column_in(schema)
    return [own.name for own in schema if _could_be_key(own.type) or own.name == of_ids]


def _could_be_key(kind: pa.DataType) -> bool:
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return pa.types.is_integer(kind) or pa.types.is_string(kind) or pa.types.is_large_string(kind)


def is_npy(path: Path) -> bool:
    return path.suffix.lower() not in (".parquet", *ARRAY_SUFFIXES[1:])


@contextmanager
def matrix_and_ids(path: Path, width: int | None) -> Iterator[tuple[Array, Array | None]]:
    """Of a file in any format but Parquet."""
    with open_arrays(path) as arrays:
        usual = [name for name in arrays if name in _OTHER_ID_NAMES or Columns(["image"]).are_in([name])]
        named_like_ids = [name for name in _ID_NAMES if name in arrays]
        named_like_ids += [name for name in usual if len(arrays[name]().shape) == 1]
        others = [name for name in arrays if name not in named_like_ids]
        if "features" not in others and len(others) != 1:
            raise SymNetError(f"{path} must hold one array, or one named 'features'; it has {quoted(others) or 'none'}")
        matrix = arrays["features" if "features" in others else others[0]]()
        require_matrix(path, matrix.shape, matrix[:0].dtype if matrix.shape else "a single value", width)
        ids = next((arrays[name]() for name in named_like_ids), None)
        if ids is not None:
            require_an_id_each(path, matrix.shape[0], int(np.prod(ids.shape)))
        yield matrix, ids[:].ravel() if ids is not None and ids.shape[0] != matrix.shape[0] else ids


def feature_columns(schema: pa.Schema, path: StrPath, id_column: str | None) -> list[str]:
    """They are a column of lists, or else every column but the ids."""
    if are_all_features(schema, id_column):
        return [name for name in schema.names if name != id_column]
    lists = [field.name for field in schema if is_list(field.type)]
    if "features" not in lists and len(lists) != 1:
        raise SymNetError(
            f"{path} must have one column of lists, or one named 'features'; it has {quoted(lists) or 'none'}"
        )
    return ["features"] if "features" in lists else lists


def are_all_features(schema: pa.Schema, id_column: str | None) -> bool:
    id_column = id_column_in(schema, id_column)
    kinds = [column.type for column in schema if column.name != id_column]
    return bool(kinds) and all(map(pa.types.is_floating, kinds))


def id_column_in(schema: pa.Schema, named: str | None = None) -> str | None:
    """The one that is `named`, or else one with a usual name for ids or for images."""
    by_name = {folded(name): name for name in reversed(schema.names)}
    if named is not None:
        return by_name.get(folded(named))
    others = (own.name for own in schema if folded(own.name) in _OTHER_ID_NAMES and _could_be_key(own.type))
    return next((by_name[name] for name in _ID_NAMES if name in by_name), image_column_in(schema) or next(others, None))


def image_column_in(schema: pa.Schema) -> str | None:
    """Not one named just `path` or the like, which may be anything."""
    names = [own.name for own in schema if _could_be_key(own.type) and folded(own.name) not in VAGUE_HEADINGS]
    return next((names[place] for place in Columns(["image"]).places_in(names).get("image", [])), None)


def is_list(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)  # tensor columns are extension types
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def is_vector(kind: pa.DataType) -> bool:
    return is_list(kind) and pa.types.is_floating(getattr(kind, "storage_type", kind).value_type)


def matrix_of(columns: pa.Table, path: StrPath, width: int | None, first_row: int) -> NDArray[np.floating]:
    """Takes the `feature_columns` of some rows."""
    if not is_list(columns[0].type):
        matrix = np.column_stack([column.to_numpy() for column in columns.columns])
        require_matrix(path, matrix.shape, matrix.dtype, width)
        return matrix
    lists = columns[0].combine_chunks()
    lists = getattr(lists, "storage", lists)
    lengths = pyarrow.compute.list_value_length(lists).fill_null(0).to_numpy()
    usual = width if width in lengths or not len(lengths) else lengths[0]
    if len(uneven := np.flatnonzero(lengths != usual)):
        raise SymNetError(
            f"{path}, row {first_row + uneven[0]} (counting from 0) has {lengths[uneven[0]]} features, "
            f"but other rows have {usual}"
        )
    matrix = lists.flatten().to_numpy(zero_copy_only=False).reshape(len(lengths), usual or 0)
    require_matrix(path, matrix.shape, matrix.dtype, width)
    return matrix


def as_ids(values: NDArray[Any] | pa.ChunkedArray) -> pa.Array:
    """Ids are text, whatever the file's type."""
    if isinstance(values, np.ndarray):
        return pa.array(map(_as_id, values.ravel().tolist()), pa.string())
    if pa.types.is_integer(values.type) or pa.types.is_string(values.type):
        return values.combine_chunks().cast(pa.string()).fill_null("None")
    return pa.array(map(_as_id, values.to_pylist()), pa.string())


def _as_id(value: object) -> str:
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def require_an_id_each(path: Path, rows: int, ids: int) -> None:
    if ids != rows:
        raise SymNetError(f"{path} has {rows} rows of features but {ids} ids")


def require_matrix(path: StrPath, shape: tuple[int, ...], dtype: Any, width: int | None) -> None:
    if len(shape) != 2 or shape[1] == 0 or dtype.kind != "f":
        raise SymNetError(
            f"{path} must hold floating point features of shape [images, width], "
            f"but holds {dtype} of shape {list(shape)}"
        )
    if width is not None and shape[1] != width:
        raise SymNetError(
            f"{path} has {shape[1]} features an image but the model takes {width}; "
            "use features from the backbone that the model was trained on"
        )


def finite_rows(matrix: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Beyond float32 counts as infinite."""
    finite = np.empty(len(matrix), bool)
    with np.errstate(over="ignore"):
        for start in range(0, len(matrix), _CHECKED_AT_ONCE):
            rows = slice(start, start + _CHECKED_AT_ONCE)
            finite[rows] = np.isfinite(matrix[rows].astype(np.float32, copy=False)).all(axis=1)
    return finite


def feature_row(path: StrPath, row: int) -> str:
    return f"{path}, row {row} (counting from 0)"


def why_unscored(features: NDArray[np.floating], place: str) -> Fault:
    """Returns the fault of one row whose scores are not finite."""
    if finite_rows(features[None])[0]:
        reason, remedy = "the scores overflow", "check that these features are on the scale of the training features"
    else:
        reason, remedy = "a feature is NaN or infinite", "extract that image again or remove it"
    return Fault(reason, f"{reason}; {remedy}", place)
