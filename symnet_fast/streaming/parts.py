"""The units of a sharded input. One machine reads one at a time, and needs nothing but its path."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet

from symnet_fast.errors import SymNetError
from symnet_fast.features import matrices
from symnet_fast.features.notes import NotesFile
from symnet_fast.formats import records
from symnet_fast.formats.class_labels import with_class_names
from symnet_fast.formats.table import stored_image_column
from symnet_fast.streaming.pieces import InputNeeds, Piece, count_images, described, image_pieces, piece_of, placer

_MOST_STORED_IMAGES = 1024  # in a piece, which holds their files


class Contents(NamedTuple):
    """What all the shards of one input must share."""

    of_images: bool
    has_ids: bool
    backbone: dict[str, Any] | None = None


@dataclass(frozen=True)
class Part(ABC):
    path: Path
    rows: int
    contents: Contents
    first: int = field(default=0, kw_only=True)  # its first row's number in the whole input

    @property
    def files(self) -> list[Path]:
        return [self.path]

    def __str__(self) -> str:
        return str(self.path)

    @abstractmethod
    def pieces(self, needs: InputNeeds, start: int, step: int) -> Iterator[Piece]:
        """From the input's row `start` on, at most `step` rows at a time."""


@dataclass(frozen=True)
class RowGroup(Part):
    index: int
    first_in_file: int

    @classmethod
    def all_of(cls, path: Path, needs: InputNeeds) -> Iterator["RowGroup"]:
        with records.reading_parquet(path) as file:
            of_images = not needs.has_features(schema := file.schema_arrow)
            sizes = [file.metadata.row_group(index).num_rows for index in range(file.num_row_groups)]
        needs.columns_to_read(schema, path)
        contents, first_in_file = Contents(of_images, of_images or needs.id_column_in(schema, path) is not None), 0
        for index, rows in enumerate(sizes or [0]):
            yield cls(path, rows, contents, index, first_in_file)
            first_in_file += rows

    def __str__(self) -> str:
        return f"{self.path}, row group {self.index}"

    def pieces(self, needs: InputNeeds, start: int, step: int) -> Iterator[Piece]:
        with records.reading_parquet(self.path) as file:
            done, columns = 0, needs.columns_to_read(file.schema_arrow, self.path)
            step = min(step, _MOST_STORED_IMAGES) if stored_image_column(file.schema_arrow) in columns else step
            for batch in file.iter_batches(step, [self.index], columns, use_threads=False):
                skipped = max(start - self.first - done, 0)
                if skipped < len(batch):
                    rows, offset = (
                        pa.table(with_class_names(batch.slice(skipped), file.schema_arrow, self.path)),
                        done + skipped,
                    )
                    yield piece_of(rows, needs, self.path, self.first_in_file + offset, self.first + offset)
                done += len(batch)


class TarShard(Part):
    @classmethod
    def of(cls, path: Path, needs: InputNeeds) -> "TarShard":
        return cls(path, count_images(path, needs), Contents(of_images=True, has_ids=True))

    def pieces(self, needs: InputNeeds, start: int, step: int) -> Iterator[Piece]:
        return image_pieces(self.path, needs, self.first, start, step)


@dataclass(frozen=True)
class ArrayFile(Part):
    notes: NotesFile | None
    table: Path | None  # a Parquet file that describes its rows

    @classmethod
    def of(cls, path: Path, table: Path | None, needs: InputNeeds) -> "ArrayFile":
        with matrices.matrix_and_ids(path, needs.width) as (matrix, ids):
            rows, has_ids = matrix.shape[0], ids is not None
        if notes := NotesFile.beside(path) if matrices.is_npy(path) else None:
            matrices.require_an_id_each(path, rows, sum(1 for _ in notes.ids()))
        if table is not None:
            with records.reading_parquet(table) as file:
                if file.metadata.num_rows != rows:
                    raise SymNetError(f"{path} has {rows} rows but {table} has {file.metadata.num_rows}")
                has_ids = needs.id_column_in(file.schema_arrow, table) is not None
        return cls(
            path, rows, Contents(False, has_ids or notes is not None, notes.backbone if notes else None), notes, table
        )

    @property
    def files(self) -> list[Path]:
        return [self.path, *filter(None, [self.notes.path if self.notes else None, self.table])]

    def pieces(self, needs: InputNeeds, start: int, step: int) -> Iterator[Piece]:
        start = max(start - self.first, 0)
        noted = islice(self.notes.ids(), start, None) if self.notes else None
        table = None if self.table is None else pyarrow.parquet.read_table(self.table)  # it is small beside its shard
        with matrices.matrix_and_ids(self.path, needs.width) as (matrix, ids):
            matrix = self.notes.checked(matrix) if self.notes else matrix
            for first in range(start, self.rows, step):
                rows = slice(first, first + step)
                own = None if ids is None else matrices.as_ids(ids[rows])
                own = pa.array(islice(noted, step), pa.string()) if noted else own
                piece = Piece(self.first + first, matrix[rows], placer(self.path, first), own)
                yield piece if table is None else described(piece, table[rows], needs, self.table or self.path, first)
