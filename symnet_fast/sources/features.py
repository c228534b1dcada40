"""Shards of features: arrays, in memory or in a file, and tables that have them in their columns."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from symnet_fast.errors import SymNetError
from symnet_fast.features import matrices
from symnet_fast.features.sidecar import Provenance, Sidecar
from symnet_fast.formats.arrays import Array
from symnet_fast.sources.source import Batch, Needs, Shard
from symnet_fast.storage import is_on_s3
from symnet_fast.tables.cells import checked, text_of_batch
from symnet_fast.tables.columnar import Columnar
from symnet_fast.tables.columns import Columns
from symnet_fast.tables.container import RowBatch


@dataclass(frozen=True)
class Description:
    """The columns of a table that name the rows of features, and their known objects."""

    table: Columnar
    needs: Needs

    @property
    def id_column(self) -> str | None:
        schema, wanted = self.table.schema, self.needs.reading.id_column
        if (found := matrices.id_column_in(schema, wanted)) is None and wanted:
            raise Columns([wanted]).missing_from(self.table.path, schema.names)
        return found

    @property
    def feature_columns(self) -> list[str]:
        return matrices.feature_columns(self.table.schema, self.table.path, self.id_column)

    @property
    def names(self) -> list[str]:
        header = self.table.schema.names
        of_objects = Columns(self.needs.object_columns).places_in(header).values()
        return [*filter(None, [self.id_column]), *(header[place] for places in of_objects for place in places)]

    def added_to(self, batch: Batch, rows: RowBatch) -> Batch:
        if column := self.id_column:
            batch = replace(batch, ids=matrices.as_ids(rows.cells[column]))
        for name in self.needs.object_columns:
            columns = Columns([name], may_be_empty=[name])
            batch = replace(batch, objects=checked(text_of_batch(rows, self.table, columns), columns).columns[name])
        return batch

    def provenance(self) -> Provenance | None:
        schema = self.table.schema
        if not (names := matrices.key_columns_in(schema)):
            return None
        cells = self.table.whole(names)
        keys = {name: matrices.as_ids(cells[name]).to_pylist() for name in names}
        id_column, image_column = matrices.id_column_in(schema), matrices.image_column_in(schema)
        images = keys[image_column] if image_column and image_column != id_column else []
        return Provenance(keys[id_column] if id_column else [], [], None, None, images, keys)


@dataclass(frozen=True)
class FeatureTable(Shard):
    description: Description

    @property
    def has_ids(self) -> bool:
        return self.description.id_column is not None

    def batches(self, start: int, step: int) -> Iterator[Batch]:
        table, first = self.description.table, self.first
        of_features = self.description.feature_columns
        for rows in table.selected(list(dict.fromkeys([*of_features, *self.description.names])), step):
            if (skipped := max(start - first, 0)) < len(rows.lines):
                wanted = RowBatch(rows.cells[skipped:], rows.lines[skipped:])
                in_file = wanted.lines[0] - 1
                matrix = matrices.matrix_of(
                    wanted.cells.select(of_features), self.path, self.description.needs.width, in_file
                )
                yield self.description.added_to(_batch_of(matrix, first + skipped, self.path, in_file), wanted)
            first += len(rows.lines)

    def parts(self) -> Sequence[Shard]:
        return [
            replace(self, description=replace(self.description, table=part), rows=rows, first=self.first + before)
            for part, before, rows in self.description.table.parts()
        ] or [self]

    def provenance(self) -> Provenance | None:
        return self.description.provenance()


@dataclass(frozen=True)
class FeatureArray(Shard):
    held: NDArray[np.floating] | None = None  # or else it is in the file
    has_own_ids: bool = False
    sidecar: Sidecar | None = None
    description: Description | None = None  # from a Parquet file beside it

    @classmethod
    def in_file(cls, path: Path, width: int | None, description: Description | None = None) -> Self:
        with matrices.matrix_and_ids(path, width) as (matrix, ids):
            rows = matrix.shape[0]
        if sidecar := Sidecar.beside(path) if matrices.is_npy(path) else None:
            matrices.require_an_id_each(path, rows, sum(1 for _ in sidecar.ids()))
        if description is not None and len(description.table) != rows:
            raise SymNetError(f"{path} has {rows} rows but {description.table.path} has {len(description.table)}")
        return cls(path, rows, None, ids is not None or sidecar is not None, sidecar, description)

    @property
    def has_ids(self) -> bool:
        return self.has_own_ids or (self.description is not None and self.description.id_column is not None)

    @property
    def backbone(self) -> dict[str, Any] | None:
        return self.sidecar.backbone if self.sidecar else None

    @property
    def files(self) -> list[Path]:
        beside = (self.sidecar, self.description.table if self.description else None)
        return [self.path, *(file.path for file in beside if file is not None)]

    def batches(self, start: int, step: int) -> Iterator[Batch]:
        start, description = max(start - self.first, 0), self.description
        listed_ids = islice(self.sidecar.ids(), start, None) if self.sidecar else None
        cells = description.table.whole(description.names) if description else None  # small beside the features
        with self._opened(is_read_at_once=step > self.rows) as (matrix, ids):
            matrix = self.sidecar.checked(matrix) if self.sidecar else matrix
            for first in range(start, self.rows, step):
                rows = slice(first, first + step)
                batch = _batch_of(matrix[rows], self.first + first, self.path, first)
                if listed_ids is not None:
                    batch = replace(batch, ids=pa.array(islice(listed_ids, step), pa.string()))
                elif ids is not None:
                    batch = replace(batch, ids=matrices.as_ids(ids[rows]))
                if description is not None and cells is not None:
                    batch = description.added_to(batch, RowBatch(cells[rows], range(1, self.rows + 1)[rows]))
                yield batch

    def provenance(self) -> Provenance | None:
        if self.description is not None:
            return self.description.provenance()
        if self.sidecar is not None:
            return self.sidecar.whole()
        return None if self.held is not None or matrices.is_npy(self.path) else matrices.keys_in_arrays(self.path)

    def _opened(self, is_read_at_once: bool) -> AbstractContextManager[tuple[Array, Array | None]]:
        if self.held is not None:
            return nullcontext((self.held, None))
        # It is mapped, so that a caller may keep only some rows.
        if is_read_at_once and matrices.is_npy(self.path) and not is_on_s3(self.path):
            return nullcontext((np.lib.format.open_memmap(self.path, mode="r"), None))
        return matrices.matrix_and_ids(self.path, None)


def _batch_of(matrix: NDArray[np.floating], first: int, path: Path, first_in_file: int) -> Batch:
    return Batch(first, matrix, lambda row: matrices.feature_row(path, first_in_file + row))
