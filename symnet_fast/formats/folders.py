"""Finds the inputs in a folder, and accounts for its other files."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from symnet_fast.errors import warn
from symnet_fast.formats.suffixes import IMAGES, has_suffix

_SPLIT = "train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?"
# The folders in which a NAS or an operating system keeps thumbnails, deleted files and snapshots.
OF_THE_SYSTEM = re.compile(
    r"(^|/)(@eaDir|#recycle|#snapshot|@Recycle|@Recently-Snapshot|__MACOSX|\$RECYCLE\.BIN|System Volume Information)/",
    re.IGNORECASE,
)


def file_names(folder: Path) -> list[str]:
    """Sorted paths, relative to the folder. Links are followed, and hidden files and folders are left out."""

    def walk(parent: str, prefix: str, ancestors: frozenset[str]) -> Iterator[str]:
        if (real := os.path.realpath(parent)) in ancestors:
            warn(f"{parent} is left out, because it links back to {real}")
            return
        for entry in list(os.scandir(parent)):
            if entry.name.startswith("."):
                continue
            if os.path.isdir(entry) if entry.is_symlink() else entry.is_dir():  # noqa: PTH112  (a loop is no error)
                yield from walk(entry.path, f"{prefix}{entry.name}/", ancestors | {real})
            else:
                yield prefix + entry.name

    return sorted(walk(str(folder), "", frozenset()))


def image_names(names: Sequence[str]) -> list[str]:
    return [name for name in names if has_suffix(name, IMAGES) and not OF_THE_SYSTEM.search(name)]


def shard_names(names: Sequence[str], suffixes: tuple[str, ...] | str) -> list[str]:
    """Spark and its like begin the names of unfinished work and of their own records with an underscore."""
    return [
        name
        for name in names
        if has_suffix(name, suffixes) and not re.search("(^|/)_", name) and not OF_THE_SYSTEM.search(name)
    ]


def split_in_name(name: str) -> str:
    """Returns the last such word of a path like data/train-00000.parquet or test/0.tar, or nothing."""
    words = re.findall(f"(?<![a-z])({_SPLIT})(?![a-z])", name.lower())
    return words[-1] if words else ""


def split_of_folder(name: str) -> str:
    """Returns the first folder of a path like valid/1.jpg, or nothing if that is no split."""
    found = re.match(f"({_SPLIT})/", name, re.IGNORECASE)
    return found[1] if found else ""


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Sorts part_9 before part_10."""
    from natsort import natsorted

    return natsorted(names, key=lambda name: name.split("/"))
