"""Finds the images in a folder or a table, and gives each an id."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from symnet_fast.errors import SymNetError
from symnet_fast.features import images
from symnet_fast.features.boxes import BOX_COLUMNS, Box, boxes_in, ids_in
from symnet_fast.files import StrPath, is_path, require_file
from symnet_fast.formats.table import Table, read_table
from symnet_fast.formats.text import with_slashes


@dataclass(frozen=True)
class Listing:
    ids: list[str]
    root: Path
    names: list[str]  # paths, relative to the root or absolute
    table: Table | None = None  # whose rows these are
    boxes: list[Box | None] | None = None
    held: Mapping[str, images.Content] = field(default_factory=dict)  # by name, those that are in memory

    def __len__(self) -> int:
        return len(self.ids)

    def path(self, row: int) -> Path:
        return self.root / self.names[row]

    def content(self, row: int) -> images.Content:
        return self.held[name] if (name := self.names[row]) in self.held else images.read_bytes(self.path(row))

    def part(self, start: int, stop: int) -> "Listing":
        rows = slice(start, stop)
        table = self.table and self.table.only(range(len(self))[rows])
        return Listing(self.ids[rows], self.root, self.names[rows], table, self.boxes and self.boxes[rows], self.held)

    def where(self, row: int) -> str:
        """The start of a message about this image."""
        return "" if self.table is None else f"{self.table.where(row)}: "


def list_images(source: StrPath) -> Listing:
    """`source` is a folder, one image, or a table with the column `image` and perhaps `id`."""
    source = Path(source)
    if source.is_dir():
        return _in_folder(source)
    if source.suffix.lower() in images.SUFFIXES:
        return as_given([require_file(source)])
    return in_table(read_table(source, ("image",), ("id", *BOX_COLUMNS), may_be_empty=BOX_COLUMNS))


def as_given(given: Sequence[object]) -> Listing:
    """Paths, or images in memory, which are named after their places."""
    names = [os.fspath(image) if is_path(image) else f"<input {place}>" for place, image in enumerate(given)]
    held = {
        name: images.held_content(image, name) for name, image in zip(names, given, strict=True) if not is_path(image)
    }
    return Listing(list(map(_as_text, names)), Path(), names, held=held)


def in_table(table: Table) -> Listing:
    names = [with_slashes(cell) for cell in table.columns["image"]]
    root = table.path if table.path.is_dir() else table.path.parent
    listing = Listing(ids_in(table) or names, root, names, table, boxes_in(table))
    first: dict[str, int] = {}
    for row, id_ in enumerate(listing.ids):
        if names[earlier := first.setdefault(id_, row)] != names[row]:
            raise SymNetError(
                f"{listing.where(row)}the id {id_!r} is that of another image, on {table.unit} {table.lines[earlier]}"
            )
    return listing


def image_names(folder: Path) -> list[str]:
    """Sorted paths, relative to the folder."""

    def fail(error: OSError) -> None:
        raise error

    names = []
    for parent, folders, files in os.walk(folder, onerror=fail):
        folders[:] = [name for name in folders if not name.startswith(".")]
        wanted = (name for name in files if name.lower().endswith(images.SUFFIXES) and not name.startswith("."))
        names += [Path(parent, name).relative_to(folder).as_posix() for name in wanted]
    return sorted(names)


def _in_folder(folder: Path) -> Listing:
    if not (names := image_names(folder)):
        raise SymNetError(f"{folder} holds no images; their names must end in one of {', '.join(images.SUFFIXES)}")
    return Listing(list(map(_as_text, names)), folder, names)


def _as_text(name: str) -> str:
    """A file's name need not be valid UTF-8, but an id must be."""
    return os.fsencode(name).decode("utf-8", "backslashreplace")
