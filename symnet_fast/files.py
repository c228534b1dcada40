"""Writing files so that a kill or a full disk never damages what is already saved."""

import errno
import glob
import os
import shutil
import stat
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeGuard

from symnet_fast import storage
from symnet_fast.errors import SymNetError

StrPath = str | os.PathLike[str]

FULL_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_ACCESS_LIST = "system.posix_acl_access"


def is_path(source: object) -> TypeGuard[StrPath]:
    """Or else it is a model, a table or an array in memory."""
    return isinstance(source, str | os.PathLike)


def name_of(source: object) -> Path:
    """For messages. The images of a table in memory are thereby relative to the working folder."""
    return Path(source) if is_path(source) else Path(f"<{type(source).__name__}>")


def folder_of(source: object) -> Path | None:
    """None unless it is the path of a folder."""
    return Path(source) if is_path(source) and storage.is_folder(Path(source)) else None


def require_input(path: object) -> Path:
    """Returns the path of a table or a shard, which may lie on S3."""
    if not (is_path(path) and storage.is_on_s3(path)):
        return require_file(path)
    if not storage.is_file(Path(path)):
        raise SymNetError(f"{path} does not exist, or is a folder with no table; check the path")
    return Path(path)


def require_file(path: object) -> Path:
    if not is_path(path):
        raise SymNetError(f"expected the path of a file, got {type(path).__name__}")
    path = Path(path)
    if _is_remote(path):
        raise SymNetError(f"{path} must be on this machine; download it, or list it in a table if it is a photo")
    _refuse_loop(path)
    if path.is_dir():
        raise SymNetError(f"{path} is a folder; give the path of a file")
    if not path.exists():
        raise SymNetError(f"{path} does not exist; check the path")
    if not path.is_file():
        raise SymNetError(f"{path} is a pipe or a device, but an input is read more than once; save it as a file")
    return path


def require_writable(path: StrPath) -> Path:
    if _is_remote(path := Path(path)):
        raise SymNetError(f"cannot write {path}; write to this machine, and upload the file")
    _refuse_loop(path)
    if path.exists() and not path.is_file():
        raise SymNetError(f"{path} is a folder or a device; give a file name to write to")
    if not path.parent.is_dir():
        raise SymNetError(f"cannot write {path}: the folder {path.parent} does not exist")
    if not os.access(path.parent, os.W_OK):
        raise SymNetError(f"cannot write {path}: the folder {path.parent} is not writable")
    return path


def _is_remote(path: Path) -> bool:
    return storage.is_url(path.as_posix().replace(":/", "://", 1))


def _refuse_loop(path: Path) -> None:
    try:
        path.stat()
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise SymNetError(f"{path} is a loop of symbolic links; remove the link, or give another path") from None


@contextmanager
def naming_a_full_disk(path: Path) -> Iterator[None]:
    """A failed write names no file, and torch's writers do not even give the cause."""
    try:
        yield
    except OSError as error:
        if error.errno in FULL_DISK:
            raise OSError(error.errno, error.strerror, str(path)) from error
        raise
    except RuntimeError as error:
        if shutil.disk_usage(path.parent).free < 1 << 16:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path)) from error
        raise


@contextmanager
def replacing(path: StrPath) -> Iterator[Path]:
    """Yields a temporary path that takes the place of `path` only if the block succeeds."""
    path = require_writable(path).resolve()  # writes through a link
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with naming_a_full_disk(path):
            if path.exists():
                partial.touch(0o600)  # private until it takes the permissions of the file that it replaces
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            copy_permissions(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def copy_permissions(source: Path, target: Path) -> None:
    """Gives `target` the owner, mode and access list of `source`, if that exists, as far as this user may."""
    if not source.exists():
        return
    status = source.stat()
    for owner, group in ((status.st_uid, -1), (-1, status.st_gid)):
        with suppress(OSError):
            os.chown(target, owner, group)
    with suppress(OSError, AttributeError):  # only Linux has these
        os.setxattr(target, _ACCESS_LIST, os.getxattr(source, _ACCESS_LIST))
    of_another_group = 0 if target.stat().st_gid == status.st_gid else stat.S_IRWXG
    with suppress(OSError):  # some file systems have no modes
        target.chmod(stat.S_IMODE(status.st_mode) & ~of_another_group)


def remove_partials(path: Path) -> None:
    """What killed writers of `path` left. The caller must know that none is still running."""
    path = path.resolve()
    for partial in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.partial"):
        partial.unlink(missing_ok=True)
