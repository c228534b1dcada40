"""Finds the images in a folder or a table, and gives each an id."""

import os
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from symnet_fast.errors import SymNetError
from symnet_fast.features import images
from symnet_fast.features.boxes import BOX_COLUMNS, Box, boxes_in, ids_in, use_whole_images
from symnet_fast.files import StrPath, is_path, require_file
from symnet_fast.formats import suffixes
from symnet_fast.formats.columns import Columns
from symnet_fast.formats.folders import file_names, image_names, mention_unused, shard_names
from symnet_fast.formats.table import Table, shards_of, whole_table
from symnet_fast.formats.text import with_slashes
from symnet_fast.options.configs import Reading
from symnet_fast.skips import require_skipping

KEY_COLUMNS = ("id", "image", *BOX_COLUMNS)


@dataclass(frozen=True)
class Listing:
    ids: list[str]
    root: Path
    names: list[str]  # paths as written, relative to the root or absolute
    table: Table | None = None  # whose rows these are
    boxes: list[Box | None] | None = None
    held: Mapping[str, images.Content] = field(default_factory=dict)  # by name, those that are in memory

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def is_of_files(self) -> bool:
        return not self.held and (self.table is None or self.table.stored is None)

    def path(self, row: int) -> Path:
        """As written. Failing that, systems differ in their slashes, and in how they spell an accent."""
        name = self.names[row]
        if name.isascii() and "\\" not in name:
            return self.root / name
        others = (unicodedata.normalize(form, with_slashes(name)) for form in ("NFC", "NFD"))
        paths = [self.root / own for own in (name, with_slashes(name), *others)]
        return next(filter(os.path.exists, paths), paths[1])

    def identity(self, row: int) -> object:
        """The same for rows that show one file."""
        return self.names[row] if self.table is None or self.table.stored is None else row

    def content(self, row: int) -> images.Content:
        if (table := self.table) is not None:
            if fault := table.faults.get(table.lines[row]):
                raise SymNetError(fault)
            if table.stored is not None and (stored := table.stored(table.lines[row])) is not None:
                return stored
        return self.held[name] if (name := self.names[row]) in self.held else images.read_bytes(self.path(row))

    def part(self, start: int, stop: int) -> "Listing":
        rows = slice(start, stop)
        table = self.table and self.table.only(range(len(self))[rows])
        return Listing(self.ids[rows], self.root, self.names[rows], table, self.boxes and self.boxes[rows], self.held)

    def require_pooling(self, pooling: str) -> None:
        """Warns if its boxes will be ignored, and refuses that if an image has several."""
        if self.table and self.boxes and pooling != "box":
            cause = "the model was not trained on boxes; cut them out as images, or train on a table with boxes"
            use_whole_images(self.table, self.boxes, cause)

    def where(self, row: int) -> str:
        """The start of a message about this image."""
        return "" if self.table is None else f"{self.table.where(row)}: "


def image_columns(named: Reading, *also: str) -> Columns:
    """Of a table that lists images. The columns that are `also` required may be empty."""
    columns = Columns(("image", *also), ("id", *BOX_COLUMNS), may_be_empty=(*also, *BOX_COLUMNS), keeps_faults=True)
    return with_image_options(columns, named)


def with_image_options(columns: Columns, named: Reading) -> Columns:
    renamed = {**columns.renamed, **({"id": named.id_column} if named.id_column else {})}
    return replace(columns, renamed=renamed, image_pattern=named.images, has_options=True, encoding=named.encoding)


def list_images(source: StrPath, named: Reading = Reading()) -> Listing:
    """`source` is a folder, one image, or a table or shards with the column `image` and perhaps `id`."""
    source, on_error = Path(source), named.on_error
    if source.is_dir():
        names = file_names(source)
        photos, shards, table = image_names(names), shards_of(source, names), None
        with suppress(*[SymNetError] * bool(photos)):  # those beside photos need not be a table of images
            table = whole_table(source, image_columns(located(named, source))) if shards else None
        if table is None or (photos and (table.stored is None or len(table) <= len(photos))):
            named.refuse_columns_for(source)
            return in_folder(source, names)
        mention_unused(source, shard_names(names, ""), [own.relative_to(source).as_posix() for own in shards], "shards")
        return in_table(table, on_error)
    if suffixes.has_suffix(source, suffixes.IMAGES):
        named.refuse_columns_for(source)
        return as_given([require_file(source)])
    return in_table(whole_table(source, image_columns(located(named, source))), on_error)


def located(named: Reading, table: object) -> Reading:
    """A pattern starts from the table's folder, or from the working folder if only that has its first folder."""
    if named.images and is_path(table):
        start = Path(named.images.partition("{")[0] + "_").parent
        if not (root_of(Path(table)) / start).is_dir() and start.is_dir():
            return replace(named, images=f"{Path.cwd()}/{named.images}")
    return named


def as_given(given: Sequence[object]) -> Listing:
    """Paths, or images in memory, which are named after their places."""
    names = [os.fspath(image) if is_path(image) else f"<input {place}>" for place, image in enumerate(given)]
    held = {
        name: images.held_content(image, name) for name, image in zip(names, given, strict=True) if not is_path(image)
    }
    return Listing(list(map(_as_text, names)), Path(), names, held=held)


def in_table(table: Table, on_error: str = "stop") -> Listing:
    """A row with a fault stays, and fails as an unreadable image does. Unless those are skipped, it fails here."""
    names = table.columns["image"]
    for line in (line for line, name in zip(table.lines, names, strict=True) if not name):
        table.faults.setdefault(line, "the image is empty; fill it in or remove the row")
    boxes = boxes_in(table)
    listing = Listing(ids_in(table, boxes), root_of(table.path), names, table, boxes)
    if table.faults:
        line = min(table.faults)
        require_skipping(on_error, f"{table.path}, {table.unit} {line}: {table.faults[line]}", "rows")
    first: dict[str, int] = {}
    for row, id_ in enumerate(listing.ids if "id" in table.columns else ()):
        if table.lines[row] not in table.faults and names[earlier := first.setdefault(id_, row)] != names[row]:
            raise SymNetError(
                f"{listing.where(row)}the id {id_!r} is that of another image, on {table.unit} {table.lines[earlier]}; "
                "name a unique column with `id_column`"
            )
    return listing


def root_of(table: Path) -> Path:
    return table if table.is_dir() else table.parent


def in_folder(folder: Path, names: Sequence[str] | None = None) -> Listing:
    names = file_names(folder) if names is None else names
    if not (found := image_names(names)):
        raise SymNetError(f"{folder} holds no images; their names must end in one of {', '.join(suffixes.IMAGES)}")
    mention_unused(folder, names, found, "images")
    return Listing(list(map(_as_text, found)), folder, found)


def _as_text(name: str) -> str:
    """A file's name need not be valid UTF-8, but an id must be."""
    return os.fsencode(name).decode("utf-8", "backslashreplace")
