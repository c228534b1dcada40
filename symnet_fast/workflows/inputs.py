"""Gets a workflow its labelled data, with features from a file, from memory or from images."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from symnet_fast.backbones.backbone import load_backbone
from symnet_fast.backbones.extractor import Extractor
from symnet_fast.backbones.spec import BackboneSpec, checked_record
from symnet_fast.datasets.classes import ClassTable
from symnet_fast.datasets.dataset import Dataset, Labels
from symnet_fast.datasets.digests import image_digest
from symnet_fast.datasets.label_tables import one_row_an_image
from symnet_fast.datasets.labels import (
    dataset_of,
    read_class_labels,
    read_dataset,
    read_splits,
    require_size,
    sound_rows,
    with_features,
)
from symnet_fast.datasets.layouts import read_labels
from symnet_fast.errors import SymNetError, quoted, without_library_noise
from symnet_fast.features.listing import Listing, in_table
from symnet_fast.features.matrices import Features, open_features
from symnet_fast.files import is_path
from symnet_fast.formats.frames import as_arrow
from symnet_fast.formats.table import Table
from symnet_fast.model.config import BackboneRecord
from symnet_fast.options.choices import SPLITS
from symnet_fast.options.configs import LabelledData
from symnet_fast.options.shared import FeaturesOrPath
from symnet_fast.progress import Progress, silent
from symnet_fast.skips import Skips
from symnet_fast.zsl.evaluation import ClassImages


def labelled(
    data: LabelledData,
    backbone: BackboneSpec,
    progress: Progress = silent,
    only_split: str | None = None,
    classes: ClassTable | None = None,
    uses_splits: bool = True,
) -> tuple[Dataset, BackboneRecord | None]:
    """A data set, and its backbone if that is known. Data with no splits is all `only_split`, or else train.

    Images outside `only_split` are not read, and get zeros.
    """
    default_split = (only_split or "train") if uses_splits else None
    dataset, record = _read(data, backbone, progress, only_split, default_split, classes)
    return replace(dataset, stage_widths=record.stage_widths if record else ()), record


def _read(
    data: LabelledData,
    backbone: BackboneSpec,
    progress: Progress,
    only_split: str | None,
    default_split: str | None,
    classes: ClassTable | None,
) -> tuple[Dataset, BackboneRecord | None]:
    on_error = data.reading.on_error
    if (features := features_given(data)) is not None:
        opened, record = opened_features(features, backbone)
        return read_dataset(data, opened, default_split, classes), record

    labels = read_labels(data, True, classes, uses_splits=default_split is not None)
    if cached := _cached_features(labels, backbone):
        opened, record = opened_features(cached, backbone)
        return with_features(labels, opened, default_split, on_error), record
    if "image" not in labels.table.columns:
        columns = f" among {quoted(list(labels.table.others))}" * bool(labels.table.others)
        raise SymNetError(
            f"{data.name} has no image column{columns}; add one with each image's path, "
            "make the paths with `images='photos/{id}.jpg'`, or give `features`"
        )
    require_size(labels)
    table, _ = one_row_an_image(labels, labels.table.only(sound_rows(labels.table, on_error)))
    splits, listing = read_splits(table, default_split), images_in(table, on_error)
    extractor = Extractor(backbone)
    engine = extractor.load(listing)
    lacking = np.isin(splits, only_split or SPLITS)
    matrix = np.zeros((len(splits), engine.feature_dim), np.float32)
    digests = np.zeros(len(splits), np.int64)
    for rows, block in of_readable_images(extractor, listing, on_error, progress, np.flatnonzero(lacking).tolist()):
        matrix[rows], lacking[rows] = block, False
        if listing.is_of_files:
            digests[rows] = [image_digest(listing, row) for row in rows]
    if lacking.any():
        table, matrix, splits = table.only(np.flatnonzero(~lacking)), matrix[~lacking], splits[~lacking]
    dataset = dataset_of(labels, table, matrix, splits)
    return replace(dataset, image_digests=digests[~lacking] if listing.is_of_files else None), engine.record


def of_readable_images(
    extractor: Extractor, listing: Listing, on_error: str, progress: Progress, rows: Sequence[int] | None = None
) -> Iterator[tuple[list[int], NDArray[np.float32]]]:
    """Yields some rows and their features at a time. `on_error` decides about the other rows."""
    listing.require_pooling(extractor.load(listing).record.pooling)
    rows = range(len(listing)) if rows is None else rows
    read = 0
    progress(0, len(rows))
    with Skips(on_error, of_images=True) as skips:
        for block in extractor.blocks(listing, rows):
            for fault in block.faults.values():
                skips.add(fault)
            read += len(block.rows)
            progress(read + len(skips), len(rows))
            if block.rows:
                yield block.rows, block.features
    if rows and not read:
        raise SymNetError(f"none of the {len(rows):,} images could be read; check their paths")


def opened_features(source: FeaturesOrPath, backbone: BackboneSpec) -> tuple[Features, BackboneRecord | None]:
    """Returns stored features, and the backbone that made them if that is known."""
    features = open_features(source, backbone.feature_dim)
    if features.notes is not None and features.notes.backbone is not None:
        return features, checked_record(backbone, features.notes.backbone, features.path)
    if backbone.feature_dim is not None or not backbone.is_chosen:
        return features, None
    if not backbone.request.backbone:
        option = "stages" if backbone.request.stages else "resize"
        raise SymNetError(f"`{option}` says how a backbone made {features.path}, so it needs `backbone`")
    return features, load_backbone(replace(backbone, feature_dim=features.matrix.shape[1])).record


def images_in(table: Table, on_error: str) -> Listing:
    """Of a label table. Its paths say which image a row has, so its ids need not be unique."""
    return in_table(
        replace(table, columns={name: own for name, own in table.columns.items() if name != "id"}), on_error
    )


class RowNames(NamedTuple):
    ids: list[str]
    pictures: Listing | None


def row_names(data: LabelledData, rows: Dataset) -> RowNames:
    """What the user calls each row: its id, or else its image, or else its place in the table."""
    assert rows.lines is not None
    with without_library_noise():  # the table has been read once
        try:
            table = read_labels(data, True).table
        except SymNetError:  # with features, nothing has required its keys to be sound
            table = read_labels(data, False).table
        place = {line: row for row, line in enumerate(table.lines)}
        table = replace(table.only(place[line] for line in rows.lines.tolist()), faults={})
        pictures = images_in(table, "skip") if "image" in table.columns else None
    ids = table.columns.get("id") or (pictures.ids if pictures else [""] * len(table))
    return RowNames([id_ or f"{table.unit} {line}" for id_, line in zip(ids, table.lines, strict=True)], pictures)


def features_given(data: LabelledData) -> FeaturesOrPath | None:
    """A table in memory may have them as a column."""
    if data.features is not None or is_path(data.source):
        return data.features
    column = as_arrow(data.source, lambda name: name == "features")
    return column if column.num_columns else None


def class_images(
    data: LabelledData,
    backbone: BackboneSpec,
    progress: Progress,
    only_split: str | None = None,
    classes: ClassTable | None = None,
) -> ClassImages:
    """`classes` serves where the options have none."""
    table = read_class_labels(data, classes)
    dataset, record = labelled(data, backbone, progress, only_split, table)
    rows = table.rows_of(dataset.objects)[dataset.object]
    return ClassImages(data.features_name, table, dataset.features, rows, dataset.split == "test", record)


def _cached_features(labels: Labels, backbone: BackboneSpec) -> Path | None:
    """A benchmark's own features serve unless it has images, and a backbone is known or asked for."""
    found = labels.cached_features
    if not found or (backbone.is_chosen and "image" in labels.table.columns):
        return None
    if len(found) > 1:
        names = quoted([path.name for path in found])
        raise SymNetError(f"{found[0].parent} has the cached features {names}; choose one with `features`")
    return found[0]
