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

ARRAY_SUFFIXES = (".npy", ".npz", ".safetensors", ".t7", ".mat")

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
        if suffix == ".npz":
            archive = stack.enter_context(zipfile.ZipFile(path))

            def member(name: str) -> Array:
                return _numpy_array(stack.enter_context(archive.open(name)))

            yield {name.removesuffix(".npy"): partial(member, name) for name in archive.namelist()}
        elif suffix == ".safetensors":
            with safetensors.safe_open(path, framework="pt") as file:
                names = list(file.keys())
            yield {name: partial(_SafetensorsRows, path, name) for name in names}
        elif suffix == ".t7":
            saved = read_torch_file(path)
            named = saved if isinstance(saved, dict) else {"features": saved}
            yield {name: partial(as_numpy, values) for name, values in named.items()}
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
        kind = suffix if (suffix := path.suffix.lower()) in (*ARRAY_SUFFIXES, ".parquet") else ".npy"
        remedy = "; write it with numpy.save" if kind == ".npy" else ""
        raise SymNetError(f"{path} is not a whole {kind} file of numbers ({error}){remedy}") from error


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
