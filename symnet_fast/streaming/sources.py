"""The inputs of a scoring job, read a piece at a time: features, Parquet shards, and lists of images."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from numpy.typing import NDArray
from torch import Tensor

from symnet_fast.errors import SymNetError
from symnet_fast.features import images
from symnet_fast.features import matrices as features
from symnet_fast.features.boxes import BOX_COLUMNS
from symnet_fast.features.listing import Listing, in_table, list_images
from symnet_fast.features.notes import NotesFile
from symnet_fast.files import is_path, require_file
from symnet_fast.formats.arrays import naming_damage
from symnet_fast.formats.frames import as_arrow
from symnet_fast.formats.other_columns import OtherColumns
from symnet_fast.formats.table import TABLE_SUFFIXES, Columns, Table, read_table, table_of, table_pieces
from symnet_fast.options.groups import FeaturesOrPath, TableOrPath

_READ_BUFFER = 1 << 20  # without one, pyarrow reads a whole row group of a column at once


@dataclass(frozen=True)
class Piece:
    """Consecutive rows of the input."""

    first: int  # the number of its first row in the whole input
    content: NDArray[np.floating] | Listing
    where: Callable[[int], str]  # from a row of this piece to its place in the user's files
    ids: pa.Array | None = None  # without them, a row's id is its number
    objects: list[str] | None = None  # those that are known already; "" for the others

    def __len__(self) -> int:
        return len(self.content)

    @property
    def of_images(self) -> bool:
        return isinstance(self.content, Listing)


@dataclass(frozen=True)
class InputNeeds:
    """What a job needs of its input."""

    width: int
    object_column: str | None = None

    @property
    def object_columns(self) -> tuple[str, ...]:
        return () if self.object_column is None else (self.object_column.casefold(),)

    @property
    def image_columns(self) -> Columns:
        own = self.object_columns
        return Columns(("image", *own), ("id", *BOX_COLUMNS), may_be_empty=(*own, *BOX_COLUMNS))


class Source(ABC):
    rows: int
    files: list[Path]  # those whose change would change the input
    has_ids = True
    of_images = False
    backbone: dict[str, Any] | None = None  # what made the features, if the files say

    @abstractmethod
    def pieces(self, start: int, step: int) -> Iterator[Piece]:
        """From row `start` on, at most `step` rows at a time."""

    def other_columns(self) -> OtherColumns | None:
        """All but the features, if the input is a table."""
        return None


def open_source(source: FeaturesOrPath, needs: InputNeeds) -> Source:
    if not is_path(source):
        of_images = not isinstance(source, np.ndarray | Tensor) and _lists_images(as_arrow(source).schema)
        return _ImageTable(source, needs) if of_images else _HeldFeatures(source, needs)
    path = Path(source)
    suffix = path.suffix.lower()
    if shards := _shards_in(path):
        return Shards(shards, needs)
    if suffix in TABLE_SUFFIXES and not path.is_dir():
        return _ImageTable(path, needs)
    if needs.object_column is not None:
        raise SymNetError(f"{path} has no columns; give the table that has {needs.object_column!r} with `objects`")
    return _ImageFiles(path) if path.is_dir() or suffix in images.SUFFIXES else _Arrays(require_file(path), needs)


def piece_of(batch: pa.Table, needs: InputNeeds, path: Path, first_in_file: int, first: int) -> Piece:
    """From rows of a Parquet file, or of a data set like one."""
    if not _has_features(batch.schema):
        return _image_piece(table_of(batch, path, first_in_file, needs.image_columns), needs, first)
    column, id_column = features.feature_columns(batch.schema, path)
    matrix = features.matrix_of(batch[column], path, needs.width, first_in_file)
    ids = None if id_column is None else features.as_ids(batch[id_column])
    piece = Piece(first, matrix, _placer(path, first_in_file), ids)
    for name in needs.object_columns:
        table = table_of(batch, path, first_in_file, Columns([name], may_be_empty=[name]))
        piece = replace(piece, objects=table.columns[name])
    return piece


def other_names(schema: pa.Schema, path: Path) -> list[str]:
    """Of all the columns but the features."""
    of_features = features.feature_columns(schema, path)[0] if _has_features(schema) else None
    return [name for name in schema.names if name != of_features]


@dataclass(frozen=True)
class RowGroup:
    """The unit of work that one machine takes."""

    path: Path
    index: int
    rows: int
    first_in_file: int
    first: int
    of_images: bool

    def pieces(self, needs: InputNeeds, start: int, step: int) -> Iterator[Piece]:
        with (
            naming_damage(self.path),
            pyarrow.parquet.ParquetFile(self.path, buffer_size=_READ_BUFFER, pre_buffer=False) as file,
        ):
            done, columns = 0, _columns_to_read(file.schema_arrow, self.path, needs)
            for batch in file.iter_batches(step, [self.index], columns, use_threads=False):
                skipped = max(start - self.first - done, 0)
                if skipped < len(batch):
                    rows, offset = pa.table(batch.slice(skipped)), done + skipped
                    yield piece_of(rows, needs, self.path, self.first_in_file + offset, self.first + offset)
                done += len(batch)


class Shards(Source):
    """Parquet files of features or of images' paths, in the order of their names."""

    def __init__(self, paths: list[Path], needs: InputNeeds) -> None:
        self.files, self.needs, self.rows = paths, needs, 0
        self._groups: list[RowGroup] = []
        for path in paths:
            with naming_damage(path), pyarrow.parquet.ParquetFile(path) as file:
                of_images = not _has_features(file.schema_arrow)
                has_ids = of_images or features.feature_columns(file.schema_arrow, path)[1] is not None
                sizes = [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]
            if path != paths[0] and (of_images, has_ids) != (self.of_images, self.has_ids):
                raise SymNetError(f"{path} and {paths[0]} differ in whether they have features and ids")
            self.of_images, self.has_ids, before = of_images, has_ids, self.rows
            for index, rows in enumerate(sizes):
                self._groups.append(RowGroup(path, index, rows, self.rows - before, self.rows, of_images))
                self.rows += rows

    def row_groups(self, start: int) -> list[RowGroup]:
        return [group for group in self._groups if group.rows and group.first + group.rows > start]

    def pieces(self, start: int, step: int) -> Iterator[Piece]:
        for group in self.row_groups(start):
            yield from group.pieces(self.needs, start, step)

    def other_columns(self) -> OtherColumns:
        return OtherColumns.of_shards(self.files, other_names)


class _Arrays(Source):
    def __init__(self, path: Path, needs: InputNeeds) -> None:
        self._path, self._width = path, needs.width
        with features.matrix_and_ids(path, needs.width) as (matrix, ids):
            self.rows, self.files = matrix.shape[0], [path]
        self._notes = NotesFile.beside(path) if features.is_npy(path) else None
        self.has_ids = ids is not None or self._notes is not None
        if self._notes:
            features.require_an_id_each(path, self.rows, sum(1 for _ in self._notes.ids()))
            self.files, self.backbone = [path, self._notes.path], self._notes.backbone

    def pieces(self, start: int, step: int) -> Iterator[Piece]:
        noted = self._notes and islice(self._notes.ids(), start, None)
        with features.matrix_and_ids(self._path, self._width) as (matrix, ids):
            for first in range(start, self.rows, step):
                rows = slice(first, first + step)
                own = None if ids is None else features.as_ids(ids[rows])
                own = pa.array(islice(noted, step), pa.string()) if noted else own
                yield Piece(first, matrix[rows], _placer(self._path, first), own)


class _HeldFeatures(Source):
    """An array or a table in memory."""

    def __init__(self, source: FeaturesOrPath, needs: InputNeeds) -> None:
        self._features = features.open_features(source, needs.width)
        self.rows, self.files, self.has_ids = len(self._features.matrix), [], self._features.notes is not None
        self._source, self._objects = source, None
        for name in needs.object_columns:
            self._objects = read_table(source, [name], may_be_empty=[name]).columns[name]

    def pieces(self, start: int, step: int) -> Iterator[Piece]:
        path, matrix, notes = self._features.path, self._features.matrix, self._features.notes
        for first in range(start, self.rows, step):
            rows = slice(first, first + step)
            ids = notes and pa.array(notes.ids[rows], pa.string())
            yield Piece(first, matrix[rows], _placer(path, first), ids, self._objects and self._objects[rows])

    def other_columns(self) -> OtherColumns | None:
        if isinstance(self._source, np.ndarray | Tensor):
            return None
        table = as_arrow(self._source)
        if not _has_features(table.schema):  # every column but the ids holds one feature
            table = table.select([field.name for field in table.schema if not pa.types.is_floating(field.type)])
        return OtherColumns(lambda: [table.select(other_names(table.schema, self._features.path))])


class _ImageTable(Source):
    of_images = True

    def __init__(self, table: TableOrPath, needs: InputNeeds) -> None:
        self.files, self._table, self._needs = [Path(table)] if is_path(table) else [], table, needs
        # This pass also finds a fault in the table before hours go into its images.
        self.rows = sum(len(in_table(part)) for part in table_pieces(table, needs.image_columns, 1 << 14))

    def pieces(self, start: int, step: int) -> Iterator[Piece]:
        first = 0
        for table in table_pieces(self._table, self._needs.image_columns, step):
            if (skipped := max(start - first, 0)) < len(table):
                yield _image_piece(table.only(range(skipped, len(table))), self._needs, first + skipped)
            first += len(table)

    def other_columns(self) -> OtherColumns:
        return OtherColumns.of_table(self._table, self._needs.image_columns.required)


class _ImageFiles(Source):
    of_images = True

    def __init__(self, path: Path) -> None:
        self._listing = list_images(path)
        self.rows, self.files = len(self._listing), []

    def pieces(self, start: int, step: int) -> Iterator[Piece]:
        for first in range(start, self.rows, step):
            yield _listed(self._listing.part(first, first + step), first)


def _placer(path: Path, first: int) -> Callable[[int], str]:
    return lambda row: features.feature_row(path, first + row)


def _image_piece(table: Table, needs: InputNeeds, first: int) -> Piece:
    objects = next((table.columns[name] for name in needs.object_columns), None)
    return replace(_listed(in_table(table), first), objects=objects)


def _listed(listing: Listing, first: int) -> Piece:
    return Piece(first, listing, lambda row: f"{listing.where(row)}{listing.path(row)}", pa.array(listing.ids))


def _has_features(schema: pa.Schema) -> bool:
    """A table of images may have lists of its own, such as labels."""
    lists = [field for field in schema if features.is_list(field.type)]
    if any(name.casefold() == "image" for name in schema.names):
        return any(pa.types.is_floating(getattr(f.type, "storage_type", f.type).value_type) for f in lists)
    return bool(lists)


def _lists_images(schema: pa.Schema) -> bool:
    return any(name.casefold() == "image" for name in schema.names) and not _has_features(schema)


def _columns_to_read(schema: pa.Schema, path: Path, needs: InputNeeds) -> list[str]:
    if not _has_features(schema):
        return [name for name in schema.names if needs.image_columns.name_for(name)] or schema.names[:1]
    own, objects = features.feature_columns(schema, path), Columns(needs.object_columns)
    return [name for name in schema.names if name in own or objects.name_for(name)]


def _shards_in(path: Path) -> list[Path]:
    """A folder that holds any image is a folder of images, whatever else is in it."""
    if not path.is_dir():
        return [require_file(path)] if path.suffix.lower() == ".parquet" else []
    shards = []
    for parent, folders, names in os.walk(path):
        folders[:] = [name for name in folders if not name.startswith(".")]
        visible = [name for name in names if not name.startswith(".")]
        if any(name.lower().endswith(images.SUFFIXES) for name in visible):
            return []
        shards += [Path(parent, name) for name in visible if name.lower().endswith(".parquet") and name[0] != "_"]
    return sorted(shards)
