"""Shards of photos: files that are listed already, and tables that name or hold them."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import pyarrow as pa

from symnet_fast.errors import SymNetError
from symnet_fast.features.listing import MOST_HELD_PHOTOS, Listing, image_columns, in_table
from symnet_fast.sources.source import Batch, Needs, Shard
from symnet_fast.tables.columnar import Columnar
from symnet_fast.tables.columns import Columns
from symnet_fast.tables.container import ROWS_AT_ONCE
from symnet_fast.tables.ids import id_clashes, repeated_ids
from symnet_fast.tables.opening import OpenTable
from symnet_fast.tables.table import Table


@dataclass(frozen=True)
class PhotoFiles(Shard):
    listing: Listing

    has_photos = True

    def batches(self, start: int, step: int) -> Iterator[Batch]:
        for listing in (self.listing.only(range(start, self.rows)) if start else self.listing).in_parts(step):
            yield _batch_of(listing, start)
            start += len(listing)


@dataclass(frozen=True)
class PhotoTable(Shard):
    table: OpenTable  # of one container
    needs: Needs

    has_photos = True

    def batches(self, start: int, step: int) -> Iterator[Batch]:
        columns, first = photo_columns(self.needs), self.first
        photos = None
        if self.table.gives_photos(columns):
            photos = islice(self.table.photos(), max(start - first, 0), None)
            step = min(step, MOST_HELD_PHOTOS)
        for piece in self.table.pieces(columns, max(step, ROWS_AT_ONCE)):
            for row in range(max(start - first, 0), len(piece), step):
                rows = piece.only(range(row, min(row + step, len(piece))))
                listing = in_table(rows, self.needs.reading.on_error)
                if photos is not None:
                    listing = listing.holding(photos)
                objects = next((rows.columns[name] for name in self.needs.object_columns), None)
                yield _batch_of(listing, first + row, objects)
            first += len(piece)

    def parts(self) -> Sequence[Shard]:
        parts = self.table.containers[0].parts()
        return [
            replace(self, table=replace(self.table, containers=[part]), rows=rows, first=self.first + before)
            for part, before, rows in parts
        ] or [self]


def photo_columns(needs: Needs) -> Columns:
    return image_columns(needs.reading, *needs.object_columns)


def surveyed(table: OpenTable, needs: Needs) -> tuple[OpenTable, Counter[Path]]:
    """Returns the table with ids that tell its photos apart, and each of its files' number of rows.

    This pass also finds a fault in the table before hours go into its photos.
    """
    columns = photo_columns(needs)
    counts = Counter[Path]()
    if all(isinstance(container, Columnar) and not len(container) for container in table.containers):
        return table, counts

    def pieces_with_ids() -> Iterator[Table]:
        for piece in table.pieces(columns):
            counts[piece.path] += len(in_table(piece, needs.reading.on_error))
            if "id" in piece.columns or table.gives_photos(columns):
                yield piece

    repeated = repeated_ids(pieces_with_ids())
    if table.needs_places_as_ids(columns, repeated):
        return table.with_places_as_ids(), counts
    if repeated:
        require_one_photo_an_id((in_table(piece, "skip") for piece in table.pieces(columns)), repeated)
    return table, counts


def require_one_photo_an_id(listings: Iterable[Listing], among: set[int] | None = None) -> None:
    """Rows may share an id if they name the same photo. `among` has the hashes of the ids to look at."""
    pieces = (listing.table for listing in listings if listing.table is not None)
    if clash := next(id_clashes(pieces, among), None):
        raise SymNetError(clash)


def _batch_of(listing: Listing, first: int, objects: list[str] | None = None) -> Batch:
    def where(row: int) -> str:
        return f"{listing.where(row)}: {listing.path(row)}".removeprefix(": ")

    return Batch(first, listing, where, pa.array(listing.ids, pa.string()), objects)
