"""Opens a matrix of backbone features, with whatever the file or its notes say about the rows."""

import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet
import safetensors
import safetensors.torch
import torch
from numpy.typing import NDArray

from symnet_fast.data.extracted import Notes, read_notes
from symnet_fast.data.pickles import read_torch_file
from symnet_fast.errors import SymNetError, some
from symnet_fast.files import StrPath, require_file

_CHECKED_AT_ONCE = 4096  # rows
_ID_NAMES = ("id", "ids", "files")


@dataclass(frozen=True)
class Features:
    path: Path
    matrix: NDArray[np.floating]
    notes: Notes | None


def open_features(path: StrPath, width: int | None = None) -> Features:
    """A .npy file is mapped. The other formats are read whole."""
    path = require_file(path)
    suffix = path.suffix.lower()
    if suffix in _READERS:
        try:
            matrix, notes = _matrix_and_ids(path, _READERS[suffix](path))
        except SymNetError:
            raise
        except (EOFError, ValueError, pa.ArrowException, safetensors.SafetensorError, zipfile.BadZipFile) as error:
            raise SymNetError(f"{path} is not a whole {suffix} file of numbers ({error})") from error
    else:
        try:
            matrix = np.lib.format.open_memmap(path, mode="r")
        except (SyntaxError, TokenError, TypeError, ValueError) as error:  # NumPy parses the header as Python
            raise SymNetError(
                f"{path} is not a whole .npy file of numbers ({error}); write it with numpy.save"
            ) from error
        notes = read_notes(path)
    if matrix.ndim != 2 or matrix.shape[1] == 0 or matrix.dtype.kind != "f":
        raise SymNetError(
            f"{path} must hold floating point features of shape [images, width], "
            f"but holds {matrix.dtype} of shape {list(matrix.shape)}"
        )
    if width is not None and matrix.shape[1] != width:
        raise SymNetError(
            f"{path} has {matrix.shape[1]} features an image but the model takes {width}; "
            "use features from the backbone that the model was trained on"
        )
    if notes is not None and len(notes.ids) != len(matrix):
        raise SymNetError(f"{path} has {len(matrix)} rows of features but {len(notes.ids)} ids")
    return Features(path, matrix, notes)


def holds_features(path: StrPath) -> bool:
    """Only Parquet needs a look inside: it may also be a table of images."""
    if Path(path).suffix.lower() != ".parquet":
        return Path(path).suffix.lower() in (".npy", *_READERS)
    try:
        return any(_is_list(field.type) for field in pyarrow.parquet.read_schema(require_file(path)))
    except pa.ArrowException:
        return True  # open_features explains


def _matrix_and_ids(path: Path, arrays: Mapping[str, Any]) -> tuple[NDArray[Any], Notes | None]:
    others = [name for name in arrays if name not in _ID_NAMES]
    if "features" not in others and len(others) != 1:
        raise SymNetError(f"{path} must hold one array, or one named 'features'; it has {some(others) or 'none'}")
    ids = next((arrays[name] for name in _ID_NAMES if name in arrays), None)
    notes = None if ids is None else Notes([str(id_) for id_ in _as_numpy(ids).ravel().tolist()], [], None)
    return _as_numpy(arrays["features" if "features" in others else others[0]]), notes


def _as_numpy(values: Any) -> NDArray[Any]:
    if isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).detach().numpy()
    return np.asarray(values)


def _from_npz(path: Path) -> Mapping[str, Any]:
    with path.open("rb") as file:
        return dict(np.lib.npyio.NpzFile(file, allow_pickle=False))


def _from_torch(path: Path) -> Mapping[str, Any]:
    saved = read_torch_file(path)
    return saved if isinstance(saved, dict) else {"features": saved}


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)


def _from_parquet(path: Path) -> Mapping[str, Any]:
    schema = pyarrow.parquet.read_schema(path)
    lists = [field.name for field in schema if _is_list(field.type)]
    lists = ["features"] if "features" in lists else lists
    if len(lists) != 1:
        raise SymNetError(
            f"{path} must have one column of lists, or one named 'features'; it has {some(lists) or 'none'}"
        )
    table = pyarrow.parquet.read_table(path, columns=[*lists, *(name for name in _ID_NAMES if name in schema.names)])
    column = table[lists[0]].combine_chunks()
    lengths = pyarrow.compute.list_value_length(column).fill_null(0).to_numpy()
    if len(uneven := np.flatnonzero(lengths != lengths[:1])):
        raise SymNetError(
            f"{path}, row {uneven[0]} (counting from 0) has {lengths[uneven[0]]} features, but row 0 has {lengths[0]}"
        )
    matrix = column.flatten().to_numpy(zero_copy_only=False).reshape(len(lengths), lengths[0] if len(lengths) else 0)
    return {"features": matrix} | {name: table[name].to_pylist() for name in table.column_names[1:]}


_READERS: dict[str, Callable[[Path], Mapping[str, Any]]] = {
    ".npz": _from_npz,
    ".parquet": _from_parquet,
    ".safetensors": safetensors.torch.load_file,
    ".t7": _from_torch,
}


def require_finite(matrix: NDArray[np.floating], path: StrPath, first_row: int = 0) -> None:
    for start in range(0, len(matrix), _CHECKED_AT_ONCE):
        with np.errstate(over="ignore"):  # beyond float32 counts as infinite
            block = matrix[start : start + _CHECKED_AT_ONCE].astype(np.float32, copy=False)
        if len(bad := np.flatnonzero(~np.isfinite(block).all(axis=1))):
            raise SymNetError(
                f"{path}, row {first_row + start + bad[0]} (counting from 0): a feature is NaN or infinite; "
                "extract that image again or remove it"
            )


def overflow_error(path: StrPath, row: int) -> SymNetError:
    """For finite features whose scores are not."""
    return SymNetError(
        f"{path}, row {row} (counting from 0): the scores overflow; "
        "check that these features are on the scale of the training features"
    )
