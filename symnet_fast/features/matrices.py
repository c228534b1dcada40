"""Opens a matrix of backbone features, with whatever the file or its notes say about the rows."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet
import torch
from numpy.typing import NDArray

from symnet_fast.errors import SymNetError, quoted
from symnet_fast.features.notes import Notes, NotesFile
from symnet_fast.features.shards import numbered_shards
from symnet_fast.files import StrPath, folder_of, is_path, name_of, require_file
from symnet_fast.formats.arrays import ARRAY_SUFFIXES, Array, as_numpy, naming_damage, open_arrays
from symnet_fast.formats.columns import VAGUE_HEADINGS, Columns
from symnet_fast.formats.folders import file_names, shard_names
from symnet_fast.formats.frames import as_arrow
from symnet_fast.formats.table import shards_of
from symnet_fast.formats.text import folded
from symnet_fast.options.shared import FeaturesOrPath

_CHECKED_AT_ONCE = 4096  # rows
_ID_NAMES = ("id", "ids", "files")
_OTHER_ID_NAMES = ("image_ids", "filenames", "file_names", "paths", "images", "keys", "key")  # where they hold one each


@dataclass(frozen=True)
class Features:
    path: Path
    matrix: NDArray[np.floating]
    notes: Notes | None

    def are_equal(self, rows: list[int]) -> bool:
        """But for rounding, which differs between batches."""
        own = self.matrix[rows].astype(np.float64)
        return bool(np.linalg.norm(own - own[0], axis=1).max() <= 1e-3 * np.linalg.norm(own[0]))


def open_features(source: FeaturesOrPath, width: int | None = None) -> Features:
    """A .npy file is mapped. The other formats are read whole."""
    if isinstance(source, np.ndarray | torch.Tensor):
        matrix = as_numpy(source)
        _require_matrix(name_of(source), matrix.shape, matrix.dtype, width)
        return Features(name_of(source), matrix, None)
    if not is_path(source):
        return _in_table(as_arrow(source), name_of(source), width)
    if folder := folder_of(source):
        return _in_folder(folder, width)
    if (path := require_file(source)).suffix.lower() == ".parquet":
        return _in_table(_read_parquet(path, with_features=True), path, width)
    with matrix_and_ids(path, width) as (rows, ids):
        if not is_npy(path):
            own, others = [] if ids is None else as_ids(ids[:]).to_pylist(), _other_arrays(path, rows.shape[0])
            return Features(path, rows[:], Notes(own, [], None, others=others) if own or others else None)
    matrix, beside = np.lib.format.open_memmap(path, mode="r"), NotesFile.beside(path)
    if beside is None:
        return Features(path, matrix, None)
    notes = beside.whole()
    require_an_id_each(path, len(matrix), len(notes.ids))
    return Features(path, beside.checked(matrix)[:], notes)


def _other_arrays(path: Path, rows: int) -> dict[str, list[str]]:
    """Those that could be keys."""
    found = {}
    with open_arrays(path) as arrays:
        for name in arrays if len(arrays) > 1 else ():
            with suppress(ValueError, TypeError):  # of an array that is never used
                if (array := arrays[name]()).shape == (rows,) and (values := array[:]).dtype.kind in "iuUS":
                    found[name] = as_ids(values).to_pylist()
    return found


def _in_folder(folder: Path, width: int | None) -> Features:
    names, parts = file_names(folder), list[Features]()
    shards = numbered_shards(folder, names) if shard_names(names, ".npy") else dict.fromkeys(shards_of(folder, names))
    for path, described in shards.items():
        parts.append(part := open_features(path, parts[0].matrix.shape[1] if parts else width))
        if described is not None:
            require_an_id_each(path, len(part.matrix), len(table := _read_parquet(described, with_features=False)))
            parts[-1] = Features(path, part.matrix, _notes_in(table))
    if not parts:
        raise SymNetError(f"{folder} holds no .npy or Parquet files of features")
    matrix, noted = np.concatenate([part.matrix for part in parts]), [part.notes for part in parts if part.notes]
    kinds = {(bool(own.ids), tuple(own.others), repr(own.backbone)) for own in noted}
    if noted and (len(noted) < len(parts) or len(kinds) > 1):
        raise SymNetError(f"the files in {folder} differ in their ids, columns or backbone")
    if not noted:
        return Features(folder, matrix, None)
    ids, skipped = ([id_ for own in noted for id_ in getattr(own, name)] for name in ("ids", "skipped"))
    others = {name: [cell for own in noted for cell in own.others[name]] for name in noted[0].others}
    return Features(folder, matrix, Notes(ids, skipped, noted[0].backbone, others=others))


def _read_parquet(path: Path, with_features: bool) -> pa.Table:
    with naming_damage(path):
        schema = pyarrow.parquet.read_schema(path)
        return pyarrow.parquet.read_table(
            path, columns=_key_columns_in(schema) + ([feature_column(schema, path)] if with_features else [])
        )


def _in_table(table: pa.Table, path: Path, width: int | None) -> Features:
    """They are a column of lists, or else every column but the ids."""
    of_ids = id_column_in(table.schema)
    others = [table[name] for name in table.column_names if name != of_ids]
    if others and all(pa.types.is_floating(column.type) for column in others):
        matrix = np.column_stack([column.to_numpy() for column in others])
        _require_matrix(path, matrix.shape, matrix.dtype, width)
    else:
        matrix = matrix_of(table[feature_column(table.schema, path)], path, width)
    return Features(path, matrix, _notes_in(table))


def _notes_in(table: pa.Table) -> Notes | None:
    of_ids = id_column_in(table.schema)
    keys = {name: as_ids(table[name]).to_pylist() for name in _key_columns_in(table.schema)}
    of_images = _image_column_in(table.schema)
    images = keys.get(of_images or "", []) if of_images != of_ids else []
    return Notes(keys[of_ids] if of_ids else [], [], None, None, images, keys) if keys else None


def _key_columns_in(schema: pa.Schema) -> list[str]:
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
        _require_matrix(path, matrix.shape, matrix[:0].dtype if matrix.shape else "a single value", width)
        ids = next((arrays[name]() for name in named_like_ids), None)
        if ids is not None:
            require_an_id_each(path, matrix.shape[0], int(np.prod(ids.shape)))
        yield matrix, ids[:].ravel() if ids is not None and ids.shape[0] != matrix.shape[0] else ids


def feature_column(schema: pa.Schema, path: StrPath) -> str:
    lists = [field.name for field in schema if is_list(field.type)]
    if "features" not in lists and len(lists) != 1:
        raise SymNetError(
            f"{path} must have one column of lists, or one named 'features'; it has {quoted(lists) or 'none'}"
        )
    return "features" if "features" in lists else lists[0]


def id_column_in(schema: pa.Schema, named: str | None = None) -> str | None:
    """The one that is `named`, or else one with a usual name for ids or for images."""
    by_name = {folded(name): name for name in reversed(schema.names)}
    if named is not None:
        return by_name.get(folded(named))
    others = (own.name for own in schema if folded(own.name) in _OTHER_ID_NAMES and _could_be_key(own.type))
    return next(
        (by_name[name] for name in _ID_NAMES if name in by_name), _image_column_in(schema) or next(others, None)
    )


def _image_column_in(schema: pa.Schema) -> str | None:
    """Not one named just `path` or the like, which may be anything."""
    names = [own.name for own in schema if _could_be_key(own.type) and folded(own.name) not in VAGUE_HEADINGS]
    return next((names[place] for place in Columns(["image"]).places_in(names).get("image", [])), None)


def is_list(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)  # tensor columns are extension types
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def matrix_of(column: pa.ChunkedArray, path: StrPath, width: int | None, first_row: int = 0) -> NDArray[np.floating]:
    lists = getattr(whole := column.combine_chunks(), "storage", whole)
    lengths = pyarrow.compute.list_value_length(lists).fill_null(0).to_numpy()
    usual = width if width in lengths or not len(lengths) else lengths[0]
    if len(uneven := np.flatnonzero(lengths != usual)):
        raise SymNetError(
            f"{path}, row {first_row + uneven[0]} (counting from 0) has {lengths[uneven[0]]} features, "
            f"but other rows have {usual}"
        )
    matrix = lists.flatten().to_numpy(zero_copy_only=False).reshape(len(lengths), usual or 0)
    _require_matrix(path, matrix.shape, matrix.dtype, width)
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


def _require_matrix(path: StrPath, shape: tuple[int, ...], dtype: Any, width: int | None) -> None:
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


def why_unscored(features: NDArray[np.floating]) -> str:
    """For one row whose scores are not finite."""
    if finite_rows(features[None])[0]:
        return "the scores overflow; check that these features are on the scale of the training features"
    return "a feature is NaN or infinite; extract that image again or remove it"
