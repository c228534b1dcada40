"""The inputs of a scoring job, read a piece at a time: features, shards, and lists of images."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor

from symnet_fast.errors import SymNetError
from symnet_fast.features import matrices
from symnet_fast.features.listing import Listing, in_folder, list_images
from symnet_fast.features.shards import numbered_shards
from symnet_fast.files import is_path, require_file
from symnet_fast.formats import suffixes
from symnet_fast.formats.folders import file_names, image_names, mention_unused, shard_names
from symnet_fast.formats.frames import as_arrow
from symnet_fast.formats.other_columns import OtherColumns
from symnet_fast.formats.records import reading_parquet
from symnet_fast.formats.suffixes import has_suffix
from symnet_fast.formats.table import shards_of, stored_image_column
from symnet_fast.formats.tars import has_samples
from symnet_fast.options.shared import FeaturesOrPath, TableOrPath
from symnet_fast.streaming.parts import ArrayFile, Part, RowGroup, TarShard
from symnet_fast.streaming.pieces import InputNeeds, Piece, count_images, described, image_pieces, listed, placer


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
        """All but the features and the images themselves, if the input is a table."""
        return None


def open_source(source: FeaturesOrPath, needs: InputNeeds) -> Source:
    if not is_path(source):
        if isinstance(source, np.ndarray | Tensor):
            return _HeldFeatures(source, None, needs)
        table = as_arrow(source)
        of_images = needs.names_images(table.schema) and not needs.has_features(table.schema)
        return _ImageTable(table, needs) if of_images else _HeldFeatures(source, table, needs)
    if (path := Path(source)).is_dir():
        return _in_folder(path, needs)
    if has_suffix(require_file(path), (".parquet", *suffixes.TARS)):
        return Shards(_parts_of([path], needs), needs)
    if has_suffix(path, suffixes.TABLES):
        return _ImageTable(path, needs)
    _require_no_columns(path, needs)
    if has_suffix(path, suffixes.IMAGES):
        return _ImageFiles(list_images(path))
    return Shards([ArrayFile.of(path, None, needs)], needs, is_one_array=True)


class Shards(Source):
    def __init__(self, parts: Iterable[Part], needs: InputNeeds, is_one_array: bool = False) -> None:
        self.needs, self.is_one_array, self.rows, self._parts = needs, is_one_array, 0, list[Part]()
        for part in parts:
            if self._parts and part.contents != self._parts[0].contents:
                raise SymNetError(
                    f"{part.path} and {self._parts[0].path} differ in whether they have features and ids, "
                    "or in their backbone"
                )
            self._parts.append(replace(part, first=self.rows))
            self.rows += part.rows
        self.files = list(dict.fromkeys(file for part in self._parts for file in part.files))
        self.of_images, self.has_ids, self.backbone = self._parts[0].contents

    def parts(self, start: int) -> list[Part]:
        return [part for part in self._parts if part.rows and part.first + part.rows > start]

    def pieces(self, start: int, step: int) -> Iterator[Piece]:
        for part in self.parts(start):
            yield from part.pieces(self.needs, start, step)

    def other_columns(self) -> OtherColumns | None:
        tables = [file for file in self.files if has_suffix(file, (".parquet", *suffixes.TARS))]
        kept = (lambda schema: schema.names) if isinstance(self._parts[0], ArrayFile) else self.needs.other_names
        return OtherColumns.of_shards(tables, kept) if tables else None


class _HeldFeatures(Source):
    """An array or a table in memory."""

    def __init__(self, source: FeaturesOrPath, table: pa.Table | None, needs: InputNeeds) -> None:
        self._features, self._needs = matrices.open_features(source, needs.width), needs
        if table is None:
            _require_no_columns(self._features.path, needs)
        elif needs.has_features(table.schema):
            table = table.select(needs.other_names(table.schema))
        else:  # every column but the ids holds one feature
            table = table.select([own.name for own in table.schema if not pa.types.is_floating(own.type)])
        self.rows, self.files, self._table = len(self._features.matrix), [], table
        self.has_ids = table is not None and needs.id_column_in(table.schema, self._features.path) is not None

    def pieces(self, start: int, step: int) -> Iterator[Piece]:
        path, table = self._features.path, self._table
        for first in range(start, self.rows, step):
            piece = Piece(first, self._features.matrix[first : first + step], placer(path, first))
            yield piece if table is None else described(piece, table[first : first + step], self._needs, path, first)

    def other_columns(self) -> OtherColumns | None:
        return None if (table := self._table) is None else OtherColumns(lambda: [table])


class _ImageTable(Source):
    of_images = True

    def __init__(self, table: TableOrPath, needs: InputNeeds) -> None:
        self.files, self._table, self._needs = [Path(table)] if is_path(table) else [], table, needs
        self.rows = count_images(table, needs)

    def pieces(self, start: int, step: int) -> Iterator[Piece]:
        return image_pieces(self._table, self._needs, 0, start, step)

    def other_columns(self) -> OtherColumns:
        if isinstance(table := self._table, pa.Table):
            return OtherColumns(lambda: [table.select(self._needs.other_names(table.schema))])
        return OtherColumns.of_table(Path(table), self._needs.image_columns)


class _ImageFiles(Source):
    of_images = True

    def __init__(self, listing: Listing) -> None:
        self._listing, self.rows, self.files = listing, len(listing), []

    def pieces(self, start: int, step: int) -> Iterator[Piece]:
        for first in range(start, self.rows, step):
            yield listed(self._listing.part(first, first + step), first)


def _in_folder(folder: Path, needs: InputNeeds) -> Source:
    """Photos may have their own labels or features beside them, and shards a preview. The more numerous count."""
    names = file_names(folder)
    photos, tables = image_names(names), shards_of(folder, names)
    has_arrays = bool(shard_names(names, ".npy")) and not (tables and _holds_inputs(tables[0], needs))
    source = None
    if has_arrays and (not photos or _rows_in(folder, shard_names(names, ".npy"), needs.width) > len(photos)):
        source = Shards((ArrayFile.of(*files, needs) for files in numbered_shards(folder, names).items()), needs)
    elif tables and (not photos or _holds_inputs(tables[0], needs)):
        source = Shards(_parts_of(tables, needs), needs)
    if source is None or source.rows <= len(photos) != 0:
        _require_no_columns(folder, needs)
        return _ImageFiles(in_folder(folder, names))
    if not any(has_suffix(file, suffixes.TABLES) for file in source.files):
        _require_no_columns(folder, needs)
    mention_unused(
        folder, shard_names(names, ""), [file.relative_to(folder).as_posix() for file in source.files], "shards"
    )
    return source


def _rows_in(folder: Path, arrays: list[str], width: int) -> int:
    """In the largest series of .npy files that could be the model's features."""
    rows = Counter[str]()
    for name in arrays:
        with suppress(SymNetError), matrices.matrix_and_ids(folder / name, width) as (matrix, _):
            rows[re.sub(r"\d+", "#", name)] += matrix.shape[0]
    return max(rows.values(), default=0)


def _holds_inputs(shard: Path, needs: InputNeeds) -> bool:
    """Rather than describing inputs that are in other files."""
    if has_suffix(shard, suffixes.TARS):
        return True
    with reading_parquet(shard) as file:
        schema = file.schema_arrow
    return needs.has_features(schema) or stored_image_column(schema) is not None


def _parts_of(shards: list[Path], needs: InputNeeds) -> Iterator[Part]:
    if has_suffix(shards[0], suffixes.TARS):
        return (TarShard.of(path, needs) for path in [*filter(has_samples, shards)] or shards)
    return chain.from_iterable(RowGroup.all_of(path, needs) for path in shards)


def _require_no_columns(path: Path, needs: InputNeeds) -> None:
    if needs.object_column is not None:
        raise SymNetError(f"{path} has no columns; give the table that has {needs.object_column!r} with `objects`")
    needs.named.refuse_columns_for(path)
