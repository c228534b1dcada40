"""Reads an input's files wherever they lie: on this machine, or on S3 through fsspec.

An object on S3 travels as the Path that its URL makes, such as Path("s3://bucket/key"). So names, suffixes and folders
work as they do for any file, and only the functions here must tell the two apart.
"""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from symnet_fast.errors import SymNetError, import_extra, without_secrets
from symnet_fast.limits import requests_per_host

_SCHEMES = ("http://", "https://", "s3://")
_BLOCK_BYTES = 4 << 20  # of one request, where a file is read from start to end


def is_url(name: str) -> bool:
    return name[:8].lower().startswith(_SCHEMES)


def is_on_s3(path: str | os.PathLike[str]) -> bool:
    return os.fspath(path)[:4].lower() == "s3:/"


def url_of(path: Path) -> str:
    """Returns that of a path on S3."""
    return f"s3://{_key_of(path)}"


def shown(name: str) -> str:
    """Returns a URL without its secrets, and any other name as it is. Here the whole query is known, spaces and all."""
    if not is_url(name):
        return name
    address, *rest = re.split("[?#]", without_secrets(name), maxsplit=1)
    return address + ("?..." if rest else "")


def is_file(path: Path) -> bool:
    return _facts_of(path).get("type") == "file" if is_on_s3(path) else os.path.isfile(path)  # noqa: PTH113  (it may be too long)


def is_folder(path: Path) -> bool:
    return _facts_of(path).get("type") == "directory" if is_on_s3(path) else path.is_dir()


def size_and_version(path: Path) -> tuple[int, int | str]:
    """The version changes whenever the file does."""
    if is_on_s3(path):
        facts = _facts_of(path)
        return facts.get("size", 0), facts.get("ETag", "")
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def open_file(path: Path, is_read_in_order: bool = True) -> IO[bytes]:
    if not is_on_s3(path):
        return path.open("rb")
    return io.BufferedReader(_Object(path), _BLOCK_BYTES if is_read_in_order else io.DEFAULT_BUFFER_SIZE)


def names_on_s3(folder: Path) -> list[str]:
    """Returns those of all the objects below it, relative to it."""
    prefix = f"{_key_of(folder)}/"
    with _naming_failures(folder):
        return [key.removeprefix(prefix) for key in s3().find(prefix) if key.startswith(prefix) and key[-1] != "/"]


def s3() -> Any:
    """Returns the file system, which fsspec keeps for each thread. It finds its keys and endpoint as AWS's tools do."""
    settings = {"max_pool_connections": requests_per_host()}
    return import_extra("s3fs", "s3").S3FileSystem(use_listings_cache=False, config_kwargs=settings)


def s3_failure(error: Exception) -> str:
    if type(error).__name__ == "NoCredentialsError":
        return "no AWS keys were found; give them as for AWS's tools, or set FSSPEC_S3_ANON=1 for a public bucket"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


class _Object(io.RawIOBase):
    """Each read is one request, which fails if the object has changed since it was opened."""

    def __init__(self, path: Path) -> None:
        self._path = path
        with _naming_failures(path):
            self._file = s3().open(_key_of(path), cache_type="none")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def readall(self) -> bytes:
        with _naming_failures(self._path):
            return self._file.read()

    def readinto(self, buffer: Any) -> int:
        with _naming_failures(self._path):
            return self._file.readinto(buffer)


def _key_of(path: Path) -> str:
    key = "/".join(Path(os.path.normpath(path)).parts[1:])
    if re.match("[^/]*[:@]", key):
        raise SymNetError(f"{path} must be s3://BUCKET/KEY; give your keys as for AWS's tools, not in it")
    return key


def _facts_of(path: Path) -> dict[str, Any]:
    """They are empty if nothing is there."""
    with _naming_failures(path):
        try:
            return s3().info(_key_of(path))
        except FileNotFoundError:
            return {}


@contextmanager
def _naming_failures(path: Path) -> Iterator[None]:
    try:
        yield
    except (SymNetError, MemoryError):
        raise
    except Exception as error:  # s3fs turns the server's answers into OSErrors, and lets botocore's own errors pass
        raise SymNetError(f"{path} cannot be read: {s3_failure(error)}") from None
