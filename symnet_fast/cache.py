"""Where the package keeps what it could compute again."""

import os
import tempfile
from contextlib import suppress
from pathlib import Path


def cache_folder() -> Path:
    if chosen := os.environ.get("SYMNET_CACHE"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "symnet_fast")


def cache_folders(name: str) -> list[Path]:
    """A folder of the cache, then a spare among the temporary files for users whose home is read-only or missing."""
    folders = []
    with suppress(RuntimeError):
        folders.append(cache_folder() / name)
    with suppress(OSError):
        spare = Path(tempfile.gettempdir(), f"symnet_fast-{os.getuid()}")
        if not (folders and can_write_in(folders[0])):
            spare.mkdir(mode=0o700, exist_ok=True)
            # Anyone could have made it first, and Triton loads code from its cache.
            if spare.lstat().st_uid == os.getuid() and not spare.lstat().st_mode & 0o077:
                folders.append(spare / name)
    return folders


def writable_cache_folder(name: str) -> Path:
    for folder in cache_folders(name):
        if can_write_in(folder):
            return folder
    raise PermissionError("no cache folder is writable; name one in SYMNET_CACHE")


def can_write_in(folder: Path) -> bool:
    """Makes the folder if it is missing."""
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        return os.access(folder, os.W_OK)
    return False
