"""Finds the inputs in a folder, and accounts for its other files."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from symnet_fast.errors import log, warn
from symnet_fast.formats.suffixes import IMAGES, TABLES, has_suffix

# What usually lies beside the inputs, and is none.
_COMPANIONS = (*TABLES, ".json", ".xml", ".md", ".html", ".yaml", ".npy", ".safetensors", ".db", ".ini", "_success")
# The folders in which a NAS or an operating system keeps thumbnails, deleted files and snapshots.
_OF_THE_SYSTEM = re.compile(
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
    return [name for name in names if has_suffix(name, IMAGES) and not _OF_THE_SYSTEM.search(name)]


def shard_names(names: Sequence[str], suffixes: tuple[str, ...] | str) -> list[str]:
    """Spark and its like begin the names of unfinished work and of their own records with an underscore."""
    return [
        name
        for name in names
        if has_suffix(name, suffixes) and not re.search("(^|/)_", name) and not _OF_THE_SYSTEM.search(name)
    ]


def split_in_name(name: str) -> str:
    """Returns the last such word of a path like data/train-00000.parquet or test/0.tar, or nothing."""
    words = re.findall(r"(?<![a-z])(train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?)(?![a-z])", name.lower())
    return words[-1] if words else ""


def by_number(name: str) -> list[list[str | int]]:
    """A key that sorts part_9 before part_10."""
    pieces = (enumerate(re.split(r"([0-9]+)", part)) for part in name.split("/"))
    return [[int(piece) if place % 2 else piece for place, piece in own] for own in pieces]


def mention_unused(folder: Path, names: Sequence[str], used: Sequence[str], kind: str) -> None:
    if unused := sorted(set(names) - set(used)):
        counts = Counter(Path(name).suffix.lower() or "with no suffix" for name in unused)
        listed = ", ".join(f"{count:,} {suffix}" for suffix, count in counts.most_common(6))
        message = f"{len(unused):,} files in {folder} are passed over, because they are not read as {kind}: {listed}"
        if all(has_suffix(name, _COMPANIONS) or _OF_THE_SYSTEM.search(name) for name in unused):
            log.info(f"note: {message}")
        else:
            warn(message)
