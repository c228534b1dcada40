"""Writing files so that a kill or a full disk never damages what is already saved."""

import glob
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeGuard

from symnet_fast.errors import SymNetError

StrPath = str | os.PathLike[str]


def is_path(source: object) -> TypeGuard[StrPath]:
    """Or else it is a model, a table or an array in memory."""
    return isinstance(source, str | os.PathLike)


def name_of(source: object) -> Path:
    """For messages. The images of a table in memory are thereby relative to the working folder."""
    return Path(source) if is_path(source) else Path(f"<{type(source).__name__}>")


def folder_of(source: object) -> Path | None:
    """None unless it is the path of a folder."""
    return Path(source) if is_path(source) and Path(source).is_dir() else None


def require_file(path: object) -> Path:
    if not is_path(path):
        raise SymNetError(f"expected the path of a file, got {type(path).__name__}")
    path = Path(path)
    if path.is_dir():
        raise SymNetError(f"{path} is a folder; give the path of a file")
    if not path.exists():
        raise SymNetError(f"{path} does not exist; check the path")
    return path


def require_output(path: StrPath, inputs: Iterable[object] = ()) -> Path:
    """Refuses an output path before any work is spent on it."""
    path = Path(path)
    if path.exists() and not path.is_file():
        raise SymNetError(f"{path} is a folder or a device; give a file name to write to")
    if not path.parent.is_dir():
        raise SymNetError(f"cannot write {path}: the folder {path.parent} does not exist")
    if not os.access(path.parent, os.W_OK):
        raise SymNetError(f"cannot write {path}: the folder {path.parent} is not writable")
    if any(is_path(source) and Path(source).resolve() == path.resolve() for source in inputs):
        raise SymNetError(f"{path} is also an input; write to another file")
    return path


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yields a temporary path that takes the place of `path` only if the block succeeds."""
    path = require_output(path).resolve()  # writes through a link
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(path: Path) -> None:
    """What killed writers of `path` left. The caller must know that none is still running."""
    path = path.resolve()
    for partial in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.partial"):
        partial.unlink(missing_ok=True)
