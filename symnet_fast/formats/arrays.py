"""Arrays inside files, read a slice of rows at a time so that memory does not grow with the file."""

import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, Protocol

import numpy as np
import pyarrow as pa
import safetensors
import torch
from numpy.typing import NDArray

from symnet_fast.errors import SymNetError
from symnet_fast.formats.matlab import read_variables
from symnet_fast.formats.pickles import read_torch_file
from symnet_fast.formats.suffixes import TORCH_FILES, refuse_unread_format
from symnet_fast.storage import is_on_s3, open_file

ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors", *TORCH_FILES, ".mat", ".txt")

# NumPy parses a header as Python, hence the first three.
_DAMAGE = (SyntaxError, TokenError, TypeError, EOFError, ValueError, zipfile.BadZipFile, zipfile.zlib.error)  # type: ignore[attr-defined]


class Array(Protocol):
    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: slice, /) -> NDArray[Any]: ...


@contextmanager
def open_arrays(path: Path) -> Iterator[Mapping[str, Callable[[], Array]]]:
    """A way to open each array, by name. A file of any other suffix is taken for .npy."""
    suffix = path.suffix.lower()
    with ExitStack() as stack, naming_damage(path):
        if is_on_s3(path) and suffix != ".npz":
            if suffix != ".npy":
                raise SymNetError(f"{path} must be downloaded first; S3 is read for .npy, .npz and Parquet")
            remote = stack.enter_context(open_file(path, is_read_in_order=False))
            yield {"features": lambda: _numpy_array(remote)}
        elif suffix == ".npz":
            archive = stack.enter_context(zipfile.ZipFile(stack.enter_context(open_file(path))))

            def member(name: str) -> Array:
                return _numpy_array(stack.enter_context(archive.open(name)))

            yield {name.removesuffix(".npy"): partial(member, name) for name in archive.namelist()}
        elif suffix == ".safetensors":
            with safetensors.safe_open(path, framework="pt") as file:
                names = list(file.keys())
            yield {name: partial(_SafetensorsRows, path, name) for name in names}
        elif suffix in TORCH_FILES:
            yield _torch_arrays(read_torch_file(path, mapped=zipfile.is_zipfile(path)))
        elif suffix == ".txt":  # as in AwA2, with a line for each image
            yield {"features": lambda: np.loadtxt(path, np.float32, ndmin=2)}
        elif suffix == ".mat":  # as in xlsa17, with a column for each image
            yield {"features": lambda: read_variables(path, ("features",))["features"].T}
        else:
            mapped = np.lib.format.open_memmap(path, mode="r")  # also checks the file's length
            plain = stack.enter_context(path.open("rb"))
            yield {"features": lambda: _numpy_array(plain) if mapped.flags.c_contiguous else mapped}


@contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except SymNetError:
        raise
    except (*_DAMAGE, pa.ArrowException, safetensors.SafetensorError) as error:
        refuse_unread_format(path)
        kind = suffix if (suffix := path.suffix.lower()) in (*ARRAY_SUFFIXES, ".parquet") else ".npy"
        remedy = "; write it with numpy.save" if kind == ".npy" else ""
        raise SymNetError(f"{path} is not a whole {kind} file of numbers ({error}){remedy}") from error


def _torch_arrays(saved: object) -> dict[str, Callable[[], Array]]:
    """A tensor, a list of rows, named arrays, or each image's row under its name."""
    named: dict[str, Any] = saved if isinstance(saved, dict) else {"features": saved}
    rows = [row.squeeze() for row in named.values() if isinstance(row, torch.Tensor) and row.squeeze().ndim == 1]
    if "features" not in named and len(rows) == len(named) > 1:
        named = {"features": rows, "ids": list(map(str, named))}

    def array(values: Any) -> Array:
        if isinstance(values, list) and values and isinstance(values[0], torch.Tensor):
            values = np.stack(list(map(as_numpy, values)))
        return _TensorRows(values) if isinstance(values, torch.Tensor) and values.ndim else as_numpy(values)

    return {name: partial(array, values) for name, values in named.items()}


class _TensorRows:
    """Converts only what is asked for."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.shape, self._tensor = tuple(tensor.shape), tensor

    def __getitem__(self, rows: slice, /) -> NDArray[Any]:
        return as_numpy(self._tensor[rows].clone())


def _numpy_array(file: IO[bytes]) -> Array:
    formats = np.lib.format
    header = formats.read_array_header_1_0 if formats.read_magic(file) == (1, 0) else formats.read_array_header_2_0
    shape, by_columns, dtype = header(file)
    if by_columns or dtype.hasobject or not shape:
        file.seek(0)
        return formats.read_array(file, allow_pickle=False)
    return _NumpyRows(file, shape, dtype)


class _NumpyRows:
    """Reads rather than maps, because mapped pages count as the process's memory."""

    def __init__(self, file: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.shape, self._file, self._dtype, self._offset = shape, file, dtype, file.tell()

    def __getitem__(self, rows: slice, /) -> NDArray[Any]:
        wanted = range(self.shape[0])[rows]
        block = np.empty((len(wanted), *self.shape[1:]), self._dtype)
        self._file.seek(self._offset + wanted.start * block[:1].nbytes)
        if self._file.readinto(block.reshape(-1).view(np.uint8)) != block.nbytes:
            raise EOFError("it ends early")
        return block


class _SafetensorsRows:
    """Maps the file again for each slice, for the same reason."""

    def __init__(self, path: Path, name: str) -> None:
        self._path, self._name = path, name
        with safetensors.safe_open(path, framework="pt") as file:
            self.shape = tuple(file.get_slice(name).get_shape())

    def __getitem__(self, rows: slice, /) -> NDArray[Any]:
        with safetensors.safe_open(self._path, framework="pt") as file:
            return as_numpy(file.get_tensor(self._name)[rows].clone())


def as_numpy(values: Any) -> NDArray[Any]:
    if isinstance(values, torch.Tensor):
        return (values.float() if values.dtype == torch.bfloat16 else values).numpy(force=True)
    return np.asarray(values)
