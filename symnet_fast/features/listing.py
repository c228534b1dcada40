"""Photos with their ids: those in a folder, those that a table names or holds, and those in memory."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

from symnet_fast import storage
from symnet_fast.errors import SymNetError, log, warn
from symnet_fast.faults import Fault, FaultError, empty_cell, require_skipping
from symnet_fast.features import images
from symnet_fast.features.boxes import BOX_COLUMNS, Box, boxes_in, paths_in, use_whole_images
from symnet_fast.files import is_path
from symnet_fast.formats.folders import OF_THE_SYSTEM, file_names, image_names, split_of_folder
from symnet_fast.formats.suffixes import IMAGES, has_suffix
from symnet_fast.formats.text import with_slashes
from symnet_fast.options.configs import Reading
from symnet_fast.tables.columns import Columns
from symnet_fast.tables.container import batched
from symnet_fast.tables.opening import is_table
from symnet_fast.tables.table import Table

KEY_COLUMNS = ("id", "image", *BOX_COLUMNS)
MOST_HELD_PHOTOS = 1024  # of those inside a table, in memory at once

# What usually lies beside the inputs, as tables do too.
_COMPANIONS = (
    ".json",
    ".xml",
    ".md",
    ".html",
    ".yaml",
    ".npy",
    ".safetensors",
    ".db",
    ".ini",
    "_success",
)


@dataclass(frozen=True)
class Listing:
    ids: list[str]
    root: Path
    names: list[str]  # paths as written, relative to the root or absolute
    table: Table | None = None  # whose rows these are
    boxes: list[Box | None] | None = None
    held: Mapping[int, images.Content | None] = field(default_factory=dict)  # by row: in memory, or null in the table
    may_fetch: bool = True  # the names that are URLs

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def names_its_photos(self) -> bool:
        """Says whether they are files or have URLs, and so may change by themselves."""
        return not self.held and (self.table is None or self.table.photos is None)

    @cached_property
    def is_of_files(self) -> bool:
        return self.names_its_photos and not self._is_on_s3 and not any(map(storage.is_url, self.names))

    @cached_property
    def _is_on_s3(self) -> bool:
        return storage.is_on_s3(self.root)

    def url(self, row: int) -> str | None:
        """Returns where the photo must be fetched from, if anywhere."""
        name = self.names[row]
        is_remote = storage.is_url(name) or (self._is_on_s3 and not name.startswith("/"))
        if not (is_remote and self.may_fetch) or row in self.held or self._fault_of(row):
            return None
        if storage.is_url(name):
            return name
        if self.table is None:  # it was listed, and a key may hold anything
            return f"{storage.url_of(self.root)}/{name}"
        return storage.url_of(self.root / with_slashes(name))

    def path(self, row: int) -> Path:
        """It is as written. Failing that, systems differ in their slashes, and in how they spell an accent."""
        name = self.names[row]
        if storage.is_url(name):  # it then serves only messages
            return Path(storage.shown(name))
        if name.isascii() and "\\" not in name:
            return self.root / name
        others = (unicodedata.normalize(form, with_slashes(name)) for form in ("NFC", "NFD"))
        paths = [self.root / spelling for spelling in (name, with_slashes(name), *others)]
        return next(filter(os.path.exists, paths), paths[1])

    def identity(self, row: int) -> object:
        """It is the same for rows that show one file."""
        return object() if row in self.held else (self.root, self.names[row])

    def content(self, row: int) -> images.Content:
        """It fetches nothing; `reading.py` does that."""
        if fault := self._fault_of(row):
            raise FaultError(fault)
        if (held := self.held.get(row)) is not None:
            return held
        if row in self.held and not os.path.isfile(self.path(row)):  # noqa: PTH113  (a name may be too long)
            raise FaultError(Fault("no photo", "the row holds no photo, as after a failed download, and names no file"))
        if storage.is_url(self.names[row]):
            message = f"{self.path(row)} is a URL, and a Tagger fetches nothing; download it, and give its bytes"
            raise FaultError(Fault("a URL", message))
        return images.read_bytes(self.path(row))

    def _fault_of(self, row: int) -> Fault | None:
        return None if self.table is None else self.table.faults.get(self.table.lines[row])

    def where(self, row: int) -> str:
        """Returns its place in the table, if there is one."""
        return "" if self.table is None else self.table.where(row)

    def only(self, rows: Sequence[int]) -> "Listing":
        return Listing(
            [self.ids[row] for row in rows],
            self.root,
            [self.names[row] for row in rows],
            None if self.table is None else self.table.only(rows),
            None if self.boxes is None else [self.boxes[row] for row in rows],
            {place: self.held[row] for place, row in enumerate(rows) if row in self.held},
            self.may_fetch,
        )

    def in_parts(self, size: int) -> Iterator["Listing"]:
        """Yields at most `size` rows at a time, in order. The photos inside a table can be read only from these."""
        if self.table is None or self.table.photos is None:
            yield from map(self.only, batched(range(len(self)), size))
            return
        lines = set(self.table.lines)
        photos = (photo for line, photo in enumerate(self.table.photos(), start=1) if line in lines)
        for rows in batched(range(len(self)), min(size, MOST_HELD_PHOTOS)):
            yield self.only(rows).holding(photos)

    def holding(self, photos: Iterator[bytes | None]) -> "Listing":
        """Returns a copy that has the next of the `photos` for each row."""
        return replace(self, held=dict(enumerate(islice(photos, len(self)))))

    def require_pooling(self, pooling: str) -> None:
        """Warns if its boxes will be ignored, and refuses that if an image has several."""
        if self.table and self.boxes and pooling != "box":
            cause = "the model was not trained on boxes; cut them out as images, or train on a table with boxes"
            use_whole_images(self.table, self.boxes, cause)


def image_columns(reading: Reading, *also: str) -> Columns:
    """Returns those of a table that lists images. The columns that are `also` required may be empty."""
    columns = Columns(("image", *also), ("id", *BOX_COLUMNS), may_be_empty=(*also, *BOX_COLUMNS), keeps_faults=True)
    return with_image_options(columns, reading)


def with_image_options(columns: Columns, reading: Reading) -> Columns:
    renamed = {**columns.renamed, **({"id": reading.id_column} if reading.id_column else {})}
    return replace(columns, renamed=renamed, image_pattern=reading.images, has_options=True)


def located(reading: Reading, table: object) -> Reading:
    """A pattern starts from the table's folder, or from the working folder if only that has its first folder."""
    if reading.images and is_path(table) and not storage.is_on_s3(table):
        start = Path(reading.images.partition("{")[0] + "_").parent
        roots = [root_of(Path(table))]
        if Path(table).is_dir():  # which may have a table in each split's folder
            roots += [folder for folder in Path(table).iterdir() if split_of_folder(f"{folder.name}/")]
        if start.is_dir() and not any((root / start).is_dir() for root in roots):
            return replace(reading, images=f"{Path.cwd()}/{reading.images}")
    return reading


def root_of(table: Path) -> Path:
    return table if storage.is_folder(table) else table.parent


def as_given(given: Sequence[object], may_fetch: bool = False) -> Listing:
    """Takes paths, or images in memory, which are named after their places."""
    names = [os.fspath(image) if is_path(image) else f"<input {row}>" for row, image in enumerate(given)]
    held = {row: images.held_content(image, names[row]) for row, image in enumerate(given) if not is_path(image)}
    return Listing(list(map(_as_text, names)), Path(), names, held=held, may_fetch=may_fetch)


def in_table(table: Table, on_error: str = "stop") -> Listing:
    """A row with a fault stays, and fails as an unreadable image does. Unless those are skipped, it fails here."""
    names = table.columns["image"]
    for row in (row for row, name in enumerate(names) if not name):
        table.blame(row, empty_cell("image"))
    boxes = boxes_in(table)
    for fault in table.placed_faults().values():
        require_skipping(on_error, fault, "rows")
    return Listing(
        table.columns.get("id") or paths_in(names, boxes), table.folder or root_of(table.path), names, table, boxes
    )


def in_folder(folder: Path, names: Sequence[str] | None = None) -> Listing:
    names = file_names(folder) if names is None else names
    if not (found := image_names(names)):
        raise SymNetError(f"{folder} holds no images; their names must end in one of {', '.join(IMAGES)}")
    mention_unused(folder, names, found, "images")
    return Listing(list(map(_as_text, found)), folder, found)


def mention_unused(folder: Path, names: Sequence[str], used: Sequence[str], kind: str) -> None:
    if unused := sorted(set(names) - set(used)):
        counts = Counter(Path(name).suffix.lower() or "with no suffix" for name in unused)
        listed = ", ".join(f"{count:,} {suffix}" for suffix, count in counts.most_common(6))
        message = f"{len(unused):,} files in {folder} are passed over, because they are not read as {kind}: {listed}"
        if all(is_table(name) or has_suffix(name, _COMPANIONS) or OF_THE_SYSTEM.search(name) for name in unused):
            log.info(f"note: {message}")
        else:
            warn(message)


def _as_text(name: str) -> str:
    """A file's name need not be valid UTF-8, but an id must be."""
    return os.fsencode(name).decode("utf-8", "backslashreplace")
