"""Consecutive rows of a scoring job's input, and how a table's rows become such a piece."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from symnet_fast.features import matrices
from symnet_fast.features.listing import Listing, image_columns, in_table
from symnet_fast.formats import records
from symnet_fast.formats.columns import Columns
from symnet_fast.formats.table import Table, headings_to_read, stored_image_column, table_of, table_pieces
from symnet_fast.formats.text import folded
from symnet_fast.options.configs import Reading
from symnet_fast.options.shared import TableOrPath


@dataclass(frozen=True)
class Piece:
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
    named: Reading = Reading()

    @property
    def object_columns(self) -> tuple[str, ...]:
        return () if self.object_column is None else (folded(self.object_column),)

    @property
    def image_columns(self) -> Columns:
        return image_columns(self.named, *self.object_columns)

    def has_features(self, schema: pa.Schema) -> bool:
        """A table of images may have lists of its own, such as labels and boxes."""
        lists = [own for own in schema if matrices.is_list(own.type) and "box" not in own.name.casefold()]
        if stored_image_column(schema):  # other vectors beside the photos may be anything, such as their captions'
            lists = [own for own in lists if own.name == "features"]
        if self.named.images is None and self.names_images(schema):
            kinds = (getattr(own.type, "storage_type", own.type).value_type for own in lists)
            return any(map(pa.types.is_floating, kinds))
        return bool(lists) and self.named.images is None

    def names_images(self, schema: pa.Schema) -> bool:
        return bool(self.named.images or stored_image_column(schema) or Columns(["image"]).are_in(schema.names))

    def id_column_in(self, schema: pa.Schema, path: Path) -> str | None:
        """Of a table of features."""
        if (found := matrices.id_column_in(schema, self.named.id_column)) is None and self.named.id_column:
            raise Columns([self.named.id_column]).missing_from(path, schema.names)
        return found

    def columns_to_read(self, schema: pa.Schema, path: Path) -> list[str]:
        if not self.has_features(schema):
            own = [*headings_to_read(schema, self.image_columns), stored_image_column(schema)]
            return list(filter(None, own)) or schema.names[:1]
        own = [matrices.feature_column(schema, path), self.id_column_in(schema, path)]
        return list(dict.fromkeys([*filter(None, own), *headings_to_read(schema, Columns(self.object_columns))]))

    def other_names(self, schema: pa.Schema) -> list[str]:
        """Of all the columns but the features and the images that are inside."""
        of_features = matrices.feature_column(schema, "the input") if self.has_features(schema) else None
        inside = stored_image_column(schema)
        return [
            own.name
            for own in schema
            if own.name != of_features and not (own.name == inside and records.holds_images(own.type))
        ]


def piece_of(batch: pa.Table, needs: InputNeeds, path: Path, first_in_file: int, first: int) -> Piece:
    """From rows of a Parquet file, or of a data set like one."""
    if not needs.has_features(batch.schema):
        return _image_piece(table_of(batch, path, first_in_file, needs.image_columns), needs, first)
    matrix = matrices.matrix_of(batch[matrices.feature_column(batch.schema, path)], path, needs.width, first_in_file)
    return described(Piece(first, matrix, placer(path, first_in_file)), batch, needs, path, first_in_file)


def described(piece: Piece, batch: pa.Table, needs: InputNeeds, path: Path, first_in_file: int) -> Piece:
    """Features, with the ids and the known objects in their rows of a table."""
    if column := needs.id_column_in(batch.schema, path):
        piece = replace(piece, ids=matrices.as_ids(batch[column]))
    for name in needs.object_columns:
        table = table_of(batch, path, first_in_file, Columns([name], may_be_empty=[name]))
        piece = replace(piece, objects=table.columns[name])
    return piece


def image_pieces(table: TableOrPath, needs: InputNeeds, first: int, start: int, step: int) -> Iterator[Piece]:
    """Of a table whose first row is the input's row `first`, from the input's row `start` on."""
    for part in table_pieces(table, needs.image_columns, step):
        if (skipped := max(start - first, 0)) < len(part):
            yield _image_piece(part.only(range(skipped, len(part))), needs, first + skipped)
        first += len(part)


def count_images(table: TableOrPath, needs: InputNeeds) -> int:
    """This pass also finds a fault in the table before hours go into its images."""
    return sum(len(in_table(part, needs.named.on_error)) for part in table_pieces(table, needs.image_columns, 1 << 14))


def listed(listing: Listing, first: int) -> Piece:
    return Piece(first, listing, lambda row: f"{listing.where(row)}{listing.path(row)}", pa.array(listing.ids))


def placer(path: Path, first: int) -> Callable[[int], str]:
    return lambda row: matrices.feature_row(path, first + row)


def _image_piece(table: Table, needs: InputNeeds, first: int) -> Piece:
    objects = next((table.columns[name] for name in needs.object_columns), None)
    return replace(listed(in_table(table, needs.named.on_error), first), objects=objects)
