"""Decides what a table or a folder holds. Labels and inputs are both read by these rules."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Literal

from symnet_fast.errors import SymNetError, log, quoted, warn
from symnet_fast.features import matrices
from symnet_fast.features.listing import image_columns, in_table, located, mention_unused
from symnet_fast.formats.folders import file_names, image_names, shard_names
from symnet_fast.options.configs import Reading
from symnet_fast.sources.photos import photo_columns
from symnet_fast.sources.source import Needs
from symnet_fast.storage import is_file
from symnet_fast.tables.columnar import Columnar
from symnet_fast.tables.columns import Columns
from symnet_fast.tables.container import ROWS_AT_ONCE
from symnet_fast.tables.opening import OpenTable, open_table, table_names

_PHOTOS_LOOKED_FOR = 64
_IN_A_PAIRS_FOLDER = re.compile(r"(^|/)[^/_]+[_ ][^/_]+/")


@dataclass(frozen=True)
class Folder:
    path: Path
    needs: Needs
    names: list[str]  # of all its files
    photos: list[str]
    table: OpenTable | None  # that its shards, or the tables in its splits' folders, make

    @cached_property
    def kind(self) -> Literal["photos", "arrays", "table"]:
        """Photos may have their labels or features beside them, and shards a preview. The more numerous count."""
        table, photos = self.table, self.photos
        if table is not None and (table.has_photos or holds_features(table, replace(self.needs, only=None))):
            return "table" if not photos or _has_more_rows(table, len(photos)) else "photos"
        arrays = [] if self.needs.only == "photos" else shard_names(self.names, ".npy")
        if arrays and (not photos or _rows_in(self.path, arrays, self.needs.width) > len(photos)):
            return "arrays"
        if table is None:
            return "photos"
        if not photos:
            return "table"
        # Elsewhere, a table of paths may be an earlier job's output, which lacks the newer photos.
        unlisted = self._unlisted_photos if table.is_in_split_folders else None
        return "table" if unlisted is not None and _has_more_rows(table, len(unlisted)) else "photos"

    @property
    def label_table(self) -> OpenTable | None:
        """A table that only lies beside the inputs has their labels, unless the names of the photos' folders do."""
        if self.table is None or (self.has_pair_folders and self.kind != "table"):
            return None
        return self.table

    @property
    def has_pair_folders(self) -> bool:
        return any(map(_IN_A_PAIRS_FOLDER.search, self.photos))

    def mention_beside_table(self) -> None:
        """Tells the user of the files that a reading of the table leaves out."""
        assert self.table is not None
        used = [container.name for container in self.table.containers]
        if self.photos and self._unlisted_photos is not None:
            used += self.photos
            if unlisted := self._unlisted_photos:
                warn(
                    f"{len(unlisted):,} photos in {self.path} are passed over, because no table there lists them: "
                    f"{quoted(unlisted, 3)}"
                )
        elif self.kind == "photos" and not self.table.has_photos:  # the table names them in some other way
            used += self.photos
        mention_unused(self.path, shard_names(self.names, ""), used, "its table")

    @cached_property
    def _unlisted_photos(self) -> list[str] | None:
        """It is None unless the table has paths of photos."""
        columns = image_columns(self.needs.reading)
        containers = self.table.containers if self.table else []
        with_paths = [container for container in containers if not container.has_photos]
        if not with_paths:
            return None
        unlisted = {os.path.abspath(self.path / name): name for name in self.photos}  # noqa: PTH100  (it resolves ..)
        try:
            for piece in OpenTable(self.path, with_paths).pieces(columns):
                listing = in_table(piece, "skip")
                for row in range(len(listing)):
                    unlisted.pop(os.path.abspath(listing.path(row)), None)  # noqa: PTH100
        except SymNetError:  # whoever goes on to read the table will meet its fault
            return None
        return list(unlisted.values())


def open_folder(path: Path, needs: Needs) -> Folder:
    names = file_names(path)
    photos = [] if needs.only == "features" else image_names(names)
    tables = shard_names(names, ".parquet") if needs.only == "features" else table_names(names)
    table = open_table(path, needs.reading.encoding, tables) if tables else None
    return Folder(path, replace(needs, reading=located(needs.reading, path)), names, photos, table)


def holds_features(table: OpenTable, needs: Needs) -> bool:
    """A table of photos may have lists of its own, such as labels, boxes and its captions' vectors."""
    container = table.containers[0]
    if not isinstance(container, Columnar) or needs.only == "photos" or needs.reading.images:
        return False
    if needs.only == "features":
        return True
    schema = container.schema
    lists = [column for column in schema if matrices.is_list(column.type) and "box" not in column.name.casefold()]
    vectors = [column.name for column in lists if matrices.is_vector(column.type)]
    if "features" in vectors or container.has_photos or not needs.takes_other_vectors:
        return "features" in vectors
    if not Columns(["image"]).are_in(schema.names):
        return bool(lists) or matrices.are_all_features(schema, needs.reading.id_column)
    if not vectors:
        return False
    has_photos = needs.has_backbone and _names_existing_photos(table)
    scored = "its photos, not the vectors in" if has_photos else "no photos, but the vectors in"
    log.info(f"note: of {table.path}, {scored} {quoted(vectors)} are scored")
    return not has_photos


def label_needs(reading: Reading) -> Needs:
    """A label table's other lists may be its labels, so only a column named features stands for its photos."""
    return Needs(reading, takes_other_vectors=False)


def series_of(name: str) -> str:
    return re.sub(r"\d+", "#", name)


def _names_existing_photos(table: OpenTable) -> bool:
    with suppress(SymNetError):
        listing = in_table(next(table.pieces(photo_columns(Needs()), _PHOTOS_LOOKED_FOR)), "skip")
        return any(not listing.url(row) and is_file(listing.path(row)) for row in range(len(listing)))
    return False


def _has_more_rows(table: OpenTable, count: int) -> bool:
    """It reads no further than it must, since shards may be huge."""

    def sizes() -> Iterator[int]:
        for container in table.containers:
            if isinstance(container, Columnar):
                yield len(container)
            else:
                yield from (len(batch.lines) for batch in container.batches_to_read(Columns([]), ROWS_AT_ONCE))

    return any(rows > count for rows in accumulate(sizes()))


def _rows_in(folder: Path, arrays: list[str], width: int | None) -> int:
    """Counts those of the largest series of .npy files that could be the model's features."""
    rows = Counter[str]()
    for name in arrays:
        with suppress(SymNetError), matrices.matrix_and_ids(folder / name, width) as (matrix, _):
            rows[series_of(name)] += matrix.shape[0]
    return max(rows.values(), default=0)
