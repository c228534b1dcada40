"""Guards a command's output path before any work is spent: against replacing other files, and against another run."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from symnet_fast.errors import SymNetError
from symnet_fast.file_kinds import FileKind, kind_of_file
from symnet_fast.files import StrPath, is_path, require_writable


def require_output(path: StrPath, kind: FileKind, inputs: Iterable[object] = ()) -> Path:
    """Only an empty file, or an earlier output of this kind that the command does not read, may be replaced."""
    path = require_writable(path)
    if any(_is_same(Path(source), path) for source in inputs if is_path(source)):
        raise SymNetError(f"{path} is also an input; write to another file")
    if path.exists() and path.stat().st_size and (found := kind_of_file(path)) != kind:
        what = f"is {found.value}, not" if found else "exists, and is not recognised as"
        raise SymNetError(f"{path} {what} {kind.value}, so it is kept; write to another file, or delete it first")
    return path


@contextmanager
def claimed(path: StrPath) -> Iterator[None]:
    """Refuses at once if another run is writing there."""
    import filelock

    real = Path(os.path.realpath(require_writable(path)))
    lock = filelock.FileLock(real.with_name(f".{real.name}.lock"))
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise SymNetError(f"another job is writing {path}; wait for it, or write to another file") from None
    except (NotImplementedError, OSError):
        pass  # some network file systems have no locks
    try:
        yield
    finally:
        with suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()


def _is_same(source: Path, path: Path) -> bool:
    with suppress(OSError, ValueError):
        return source.samefile(path) if path.exists() else os.path.realpath(source) == os.path.realpath(path)
    return False
