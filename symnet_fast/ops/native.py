"""Loads the compiled operator libraries, and keeps the reason if that fails."""

import functools
import importlib
from pathlib import Path

import torch

import symnet_fast


def library_path(name: str = "ops") -> Path | None:
    folders = (Path(folder, "lib") for folder in symnet_fast.__path__)
    return next((path for folder in folders for path in sorted(folder.glob(f"libsymnet_fast_{name}.*"))), None)


@functools.cache
def load_operators() -> str | None:
    """Returns None once the library is loaded, or else why it is not."""
    path = library_path()
    if path is None:
        return f"the operator library is not built in {symnet_fast.__path__[0]}; run `pip install .` in the checkout"
    return _load(path)


@functools.cache
def load_cuda_operators() -> str | None:
    """The same for the CUDA library, which adds kernels to the operators that the first one defines."""
    if reason := load_operators():
        return reason
    if torch.version.cuda is None:
        return f"torch {torch.__version__} is not a CUDA build"
    path = library_path("cuda")
    if path is None:
        try:
            cause = importlib.import_module("symnet_fast._C").build_info()["cuda"]["left_out_because"]
        except (ImportError, KeyError):
            cause = "the build is incomplete or out of date"
        return f"the CUDA kernels are not built ({cause or 'their library is gone'}); install again where nvcc works"
    return _load(path)


def _load(path: Path) -> str | None:
    try:
        torch.ops.load_library(str(path))
    except OSError as error:
        return f"{path} failed to load under torch {torch.__version__}: {error.__cause__ or error}"
    return None
