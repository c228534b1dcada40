"""Reads files written by torch.save, without running anything that they name."""

import pickle
import re
from typing import Any

import torch

from symnet_fast.errors import SymNetError, without_library_noise
from symnet_fast.files import StrPath, require_file

_NUMPY_SCALAR_PARTS = ("numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar", "numpy.dtype")


class Skipped:
    """Takes the place of a NumPy scalar, such as a checkpoint's AUC, so that NumPy never parses the file's bytes."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


def read_torch_file(path: StrPath, mapped: bool = False) -> Any:
    """Tensors, on the CPU, and plain Python values."""
    path = require_file(path)
    stand_ins: list[Any] = [(Skipped, name) for name in _NUMPY_SCALAR_PARTS]
    with path.open("rb") as file, torch.serialization.safe_globals(stand_ins), without_library_noise():
        try:
            return torch.load(path if mapped else file, map_location="cpu", weights_only=True, mmap=mapped)
        except MemoryError:
            raise
        except Exception as error:  # a damaged pickle can raise nearly anything
            named = re.search(r"GLOBAL (\S+)", str(error)) if isinstance(error, pickle.UnpicklingError) else None
            if named:
                raise SymNetError(
                    f"{path} holds a Python object ({named[1]}), and loading that could run code; "
                    "save it again with only tensors, numbers and strings"
                ) from error
            raise SymNetError(f"{path} is truncated, or was not written by torch.save") from error
