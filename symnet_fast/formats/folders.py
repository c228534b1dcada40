"""Finds the inputs in a folder, and accounts for its other files."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from symnet_fast import storage
from symnet_fast.errors import warn
from symnet_fast.formats.suffixes import IMAGES, has_suffix

_SPLIT = "train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?"
_SPLIT_FOLDER = re.compile(rf"(?:split=)?({_SPLIT}|dev)(?:[-_]?\d+)?", re.IGNORECASE)  # also train2017, or Hive's
# The folders in which a NAS or an operating system keeps thumbnails, deleted files and snapshots.
OF_THE_SYSTEM = re.compile(
    r"(^|/)(@eaDir|#recycle|#snapshot|@Recycle|@Recently-Snapshot|__MACOSX|\$RECYCLE\.BIN|System Volume Information)/",
    re.IGNORECASE,
)


def file_names(folder: Path) -> list[str]:
    """Sorted paths, relative to the folder. Links are followed, and hidden files and folders are left out."""
    if storage.is_on_s3(folder):
        return sorted(name for name in storage.names_on_s3(folder) if "/." not in f"/{name}")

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


def splits_in_names(names: Sequence[str]) -> list[str] | None:
    """Returns the split of each file of one table, or None if their paths do not differ in that.

    A split's own folder counts before a word in a name, since tools call any shard that they write "train".
    """
    by_word = list(map(_last_split_word, names))
    by_folder = [_innermost_split_folder(name) or word for name, word in zip(names, by_word, strict=True)]
    by_word_in_folder = [_last_split_word(posixpath.dirname(name)) for name in names]
    for splits in (by_folder, by_word, by_word_in_folder):
        if len(set(splits)) > 1 and set(splits) != {"dev", ""}:  # by itself, dev may mean anything
            return splits
    return None


def split_of_folder(name: str) -> str:
    """Returns the split that the first folder of a path like valid/1.jpg stands for, or nothing."""
    folder, slash, _ = name.partition("/")
    found = _SPLIT_FOLDER.fullmatch(folder)
    return found[1] if found and slash else ""


def _innermost_split_folder(name: str) -> str:
    splits = (split_of_folder(f"{folder}/") for folder in reversed(name.lower().split("/")[:-1]))
    return next(filter(None, splits), "")


def _last_split_word(name: str) -> str:
    """The word dev counts only where there is no other, since COCO's test-dev is a test."""
    for pattern in (_SPLIT, "dev"):
        if words := re.findall(f"(?<![a-z])({pattern})(?![a-z])", name.lower()):
            return str(words[-1])
    return ""


def in_natural_order(names: Iterable[str]) -> list[str]:
    """Sorts part_9 before part_10."""
    from natsort import natsorted

    return natsorted(names, key=lambda name: name.split("/"))
