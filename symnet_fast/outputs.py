"""Guards a command's output path before any work is spent: against its own inputs, and against another run."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from symnet_fast.errors import SymNetError
from symnet_fast.files import StrPath, is_path, require_writable

Result = TypeVar("Result")

_PICTURE = re.compile(rb"\xff\xd8\xff|\x89PNG|GIF8|RIFF....WEBP|II\*\0|MM\0\*|....ftyp(avif|hei|mif1)", re.DOTALL)
_SAFETENSORS = re.compile(rb'.{4}\0{4}\{"', re.DOTALL)
_OURS = re.compile(rb"symnet_fast|SymNet report")
_OUR_HEADINGS = re.compile(rb"\b((object_|label_)?score|val_\w+|ablation)\b")  # every table of ours has one


def require_output(path: StrPath, inputs: Iterable[object] = (), *, is_picture: bool = False) -> Path:
    """An earlier output may be replaced. What the command reads, or is plainly the user's own data, may not."""
    path = require_writable(path)
    sources = [Path(source) for source in inputs if is_path(source)]
    if any(_is_same(source, path) for source in sources):
        raise SymNetError(f"{path} is also an input; write to another file")
    if path.exists() and (what := _as_data(path, sources, is_picture)):
        raise SymNetError(f"{path} is {what}, and would be lost; write to another file, or delete it first")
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


def claiming_out(workflow: Callable[[Any], Result]) -> Callable[[Any], Result]:
    """For a workflow whose options have `out`."""

    @functools.wraps(workflow)
    def run(options: Any) -> Result:
        if options.out is None:
            return workflow(options)
        with claimed(options.out):
            return workflow(options)

    return run


def _is_same(source: Path, path: Path) -> bool:
    with suppress(OSError, ValueError):
        return source.samefile(path) if path.exists() else os.path.realpath(source) == os.path.realpath(path)
    return False


def _as_data(path: Path, sources: list[Path], is_picture: bool) -> str | None:
    with path.open("rb") as file:
        start = file.read(1 << 12)
        file.seek(max(file.seek(0, 2) - (1 << 14), 0))
        end = file.read()
    headings = end if start.startswith(b"PAR1") else start.partition(b"\n")[0]
    is_ours = _OURS.search(start + end) or (
        path.suffix.lower() in (".csv", ".jsonl", ".parquet") and _OUR_HEADINGS.search(headings)
    )
    if b"symnet_fast features" in start[:100]:
        return "the ids of extracted features"
    if path.suffix.lower() == ".json" and start:  # no command writes one there
        return "a JSON file, such as a backbone's settings"
    if _PICTURE.match(start) and not is_picture:
        return "a picture"
    if _SAFETENSORS.match(start) and b"symnet_fast" not in start:
        return "a safetensors file of other weights or features"
    if not start or is_ours or (path.suffix == ".npy" and path.with_suffix(".json").exists()):
        return None
    real = Path(os.path.realpath(path))
    folders = (source for source in sources if os.path.isdir(source))  # noqa: PTH112  (a name may be too long)
    return next((f"a file of the input {own}" for own in folders if real.is_relative_to(os.path.realpath(own))), None)
