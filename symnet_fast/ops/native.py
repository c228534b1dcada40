"""Loads the compiled operator library, and keeps the reason if that fails."""

import functools
from pathlib import Path

import torch

import symnet_fast


def library_path() -> Path | None:
    folders = (Path(folder, "lib") for folder in symnet_fast.__path__)
    return next((path for folder in folders for path in sorted(folder.glob("libsymnet_fast_ops.*"))), None)


@functools.cache
def load_operators() -> str | None:
    """Returns None once the library is loaded, or else why it is not."""
    path = library_path()
    if path is None:
        return f"the operator library is not built in {symnet_fast.__path__[0]}; run `pip install .` in the checkout"
    try:
        torch.ops.load_library(str(path))
    except OSError as error:
        return f"{path} failed to load under torch {torch.__version__}: {error.__cause__ or error}"
    return None
