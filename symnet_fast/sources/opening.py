"""Decides what an input is: photos or features, in memory, in a file, in a table or in a folder."""

import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from torch import Tensor

from symnet_fast import storage
from symnet_fast.errors import SymNetError, quoted
from symnet_fast.features import matrices
from symnet_fast.features.listing import Listing, as_given, in_folder, located, mention_unused
from symnet_fast.files import is_path, name_of, require_input
from symnet_fast.formats.arrays import as_numpy
from symnet_fast.formats.folders import in_natural_order, shard_names
from symnet_fast.formats.suffixes import IMAGES, has_suffix
from symnet_fast.options.shared import FeaturesOrPath
from symnet_fast.sources.features import Description, FeatureArray, FeatureTable
from symnet_fast.sources.kinds import holds_features, open_folder, series_of
from symnet_fast.sources.photos import PhotoFiles, PhotoTable, photo_columns, surveyed
from symnet_fast.sources.source import Needs, Source
from symnet_fast.tables.columnar import Columnar
from symnet_fast.tables.columns import Columns
from symnet_fast.tables.frames import Frame
from symnet_fast.tables.opening import OpenTable, is_table, open_table
from symnet_fast.tables.parquet import Parquet
from symnet_fast.tables.passed import PassedColumns


def open_source(given: FeaturesOrPath, needs: Needs) -> Source:
    needs = replace(needs, reading=located(needs.reading, given))
    if isinstance(given, np.ndarray | Tensor):
        _require_no_columns(name_of(given), needs)
        matrix = as_numpy(given)
        matrices.require_matrix(name_of(given), matrix.shape, matrix.dtype, needs.width)
        return Source([FeatureArray(name_of(given), len(matrix), matrix)], [])
    if not is_path(given):
        return _of_table(open_table(given), needs)
    if storage.is_folder(path := Path(given)):
        return _of_folder(path, needs)
    require_input(path)
    if needs.only != "features" and has_suffix(path, IMAGES):
        _require_no_columns(path, needs)
        return of_listing(as_given([storage.url_of(path) if storage.is_on_s3(path) else path], may_fetch=True))
    if needs.only == "photos" or (has_suffix(path, ".parquet") if needs.only == "features" else is_table(path)):
        return _of_table(open_table(path, needs.reading.encoding), needs)
    _require_no_columns(path, needs)
    shard = FeatureArray.in_file(path, needs.width)
    return Source([shard], shard.files)


def open_features(given: FeaturesOrPath, width: int | None = None) -> matrices.Features:
    """Returns all the rows at once. One .npy file is mapped."""
    source = open_source(given, Needs(width=width, only="features"))
    blocks = [
        batch.content for batch in source.batches(step=sys.maxsize >> 1) if not isinstance(batch.content, Listing)
    ]
    if not blocks:
        raise SymNetError(f"{name_of(given)} has no rows of features")
    if len(widths := {block.shape[1] for block in blocks}) > 1:
        raise SymNetError(f"{name_of(given)} has rows of {min(widths)} features, and others of {max(widths)}")
    matrix = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
    return matrices.Features(name_of(given), matrix, source.provenance())


def of_listing(listing: Listing) -> Source:
    return Source([PhotoFiles(listing.root, len(listing), listing)], [])


def passed_names(container: Columnar, needs: Needs, has_features: bool) -> list[str]:
    """Returns those of all columns but the features, and the photos that are inside."""
    left_out = [container.photo_column]
    if has_features:
        left_out += Description(container, needs).feature_columns
    return [name for name in container.schema.names if name not in left_out]


def _of_table(table: OpenTable, needs: Needs) -> Source:
    files = [container.path for container in table.containers if not isinstance(container, Frame)]
    shards: list[FeatureTable | PhotoTable] = []
    if has_features := holds_features(table, needs):
        for container in table.containers:
            assert isinstance(container, Columnar)
            description = Description(container, needs)
            description.feature_columns  # noqa: B018  (a fault should not wait)
            shards.append(FeatureTable(container.path, len(container), description))
    else:
        table, counts = surveyed(table, needs)
        for container in table.containers:
            of_one_file = replace(table, path=container.path, containers=[container])
            shards.append(PhotoTable(container.path, counts[container.path], of_one_file, needs))
    kept = partial(passed_names, needs=needs, has_features=has_features)
    return Source(
        shards, files, partial(PassedColumns, table, photo_columns(needs), kept), table.containers[0].is_shard
    )


def _of_folder(path: Path, needs: Needs) -> Source:
    folder = open_folder(path, needs)
    if folder.kind == "table":
        assert folder.table is not None
        if needs.only != "features":
            folder.mention_beside_table()
        return _of_table(folder.table, needs)
    if folder.kind == "arrays":
        source = _of_arrays(path, folder.names, needs)
        if needs.only != "features":
            used = [file.relative_to(path).as_posix() for file in source.files]
            mention_unused(path, shard_names(folder.names, ""), used, "shards")
        return source
    if needs.only == "features":
        raise SymNetError(f"{path} holds no .npy or Parquet files of features")
    _require_no_columns(path, needs)
    return of_listing(in_folder(path, folder.names))


def _of_arrays(folder: Path, names: Sequence[str], needs: Needs) -> Source:
    """Each .npy file may be described by a Parquet file that has the same name, or the same numbers."""

    def number_of(name: str) -> object:
        return tuple(map(int, re.findall(r"\d+", Path(name).stem))) or Path(name).stem

    arrays = in_natural_order(shard_names(names, ".npy"))
    arrays = [name for name in arrays if "img_emb" in name] or arrays  # clip-retrieval also writes text_emb
    if len(series := set(map(series_of, arrays))) > 1:
        raise SymNetError(f"{folder} has the .npy files {quoted(sorted(series))}; give one file, or one series' folder")
    by_number = {number_of(name): Parquet(folder / name) for name in shard_names(names, ".parquet")}
    if not by_number:
        _require_no_columns(folder, needs)
    elif lacking := [name for name in arrays if number_of(name) not in by_number]:
        raise SymNetError(f"{folder} has Parquet files, but none that goes with {quoted(lacking, 3)}")
    tables = [by_number.get(number_of(name)) for name in arrays]
    shards = [
        FeatureArray.in_file(folder / name, needs.width, None if table is None else Description(table, needs))
        for name, table in zip(arrays, tables, strict=True)
    ]
    described = OpenTable(folder, [table for table in tables if table is not None])
    passed = partial(PassedColumns, described, Columns([])) if by_number else None
    return Source(shards, [file for shard in shards for file in shard.files], passed, is_sharded=True)


def _require_no_columns(path: Path, needs: Needs) -> None:
    if needs.object_column is not None:
        raise SymNetError(f"{path} has no columns; give the table that has {needs.object_column!r} with `objects`")
    if needs.reading.id_column or needs.reading.images:
        raise SymNetError(f"{path} is no table, so `id_column` and `images` do not apply")
