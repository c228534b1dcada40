"""Gets a workflow its labelled data, with features from a file, from memory or from images."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from symnet_fast.backbones.reader import FeatureReader
from symnet_fast.datasets.classes import ClassTable
from symnet_fast.datasets.dataset import Dataset, Labels
from symnet_fast.datasets.digests import image_digest
from symnet_fast.datasets.labels import dataset_of, read_class_labels, read_dataset, read_splits, with_features
from symnet_fast.datasets.layouts import read_labels
from symnet_fast.errors import SymNetError, quoted, without_library_noise
from symnet_fast.features.boxes import BOX_COLUMNS
from symnet_fast.features.listing import Listing, in_table
from symnet_fast.files import StrPath, folder_of, is_path
from symnet_fast.formats.frames import as_arrow
from symnet_fast.formats.table import has_columns
from symnet_fast.model.config import BackboneRecord
from symnet_fast.model.symnet import SymNet
from symnet_fast.options.choices import SPLITS
from symnet_fast.options.groups import FeaturesOrPath, Labelled, NamedColumns
from symnet_fast.reporting.sheets import thumbnail
from symnet_fast.zsl.evaluation import ClassImages

LabelledOptions = TypeVar("LabelledOptions", bound=Labelled)


def labelled(
    options: Labelled,
    reader: FeatureReader,
    only_split: str | None = None,
    classes: ClassTable | None = None,
    uses_splits: bool = True,
) -> tuple[Dataset, BackboneRecord | None]:
    """A data set, and its backbone if that is known. Data with no splits is all `only_split`, or else train.

    Images outside `only_split` are not read, and get zeros.
    """
    default_split = (only_split or "train") if uses_splits else None
    dataset, record = _read(options, reader, only_split, default_split, classes or options.classes)
    return replace(dataset, stage_widths=record.stage_widths if record else ()), record


def _read(
    options: Labelled,
    reader: FeatureReader,
    only_split: str | None,
    default_split: str | None,
    described_by: ClassTable | StrPath | None,
) -> tuple[Dataset, BackboneRecord | None]:
    on_error, named = reader.options.on_error, options.part(NamedColumns)
    if (features := features_given(options)) is not None:
        opened, record = reader.opened(features)
        dataset = read_dataset(
            options.data, opened, default_split=default_split, on_error=on_error, classes=described_by, named=named
        )
        return dataset, record

    labels = read_labels(options.data, ("image", *BOX_COLUMNS), described_by, named)
    if cached := _cached_features(labels, reader):
        opened, record = reader.opened(cached)
        return with_features(labels, opened, default_split, on_error), record
    table = labels.table
    if "image" not in table.columns:
        raise SymNetError(
            f"{options.data_name} has no image column; add one with each image's path, or give `features`"
        )
    splits, listing = read_splits(table, default_split), in_table(table)
    extractor, lacking = reader.extractor(listing), np.isin(splits, only_split or SPLITS)
    matrix = np.zeros((len(splits), extractor.feature_dim), np.float32)
    digests = np.zeros(len(splits), np.int64)
    for rows, block in reader.of_readable_images(listing, options.progress, np.flatnonzero(lacking).tolist()):
        matrix[rows], lacking[rows], digests[rows] = block, False, [image_digest(listing, row) for row in rows]
    if lacking.any():
        table, matrix, splits = table.only(np.flatnonzero(~lacking)), matrix[~lacking], splits[~lacking]
    return replace(dataset_of(labels, table, matrix, splits), image_digests=digests[~lacking]), extractor.record


def with_columns_of(model: SymNet, options: LabelledOptions) -> LabelledOptions:
    """Unless the options name columns, those of the model's training table serve where this table has them."""
    if not model.columns or options.part(NamedColumns) != NamedColumns() or options.classes or folder_of(options.data):
        return options
    remembered = replace(options, **model.columns)
    wanted = [name.casefold() for name in (*remembered.attribute_columns, remembered.object_column) if name]
    return remembered if model.groups or has_columns(options.data, wanted) else options


class RowNames(NamedTuple):
    ids: list[str]
    pictures: Listing | None

    def thumbnail(self, row: int) -> Image.Image | None:
        if (pictures := self.pictures) is None:
            return None
        return thumbnail(pictures.path(row), pictures.boxes[row] if pictures.boxes else None)


def row_names(options: Labelled, rows: Dataset) -> RowNames:
    """What the user calls each row: its id, or else its image, or else its place in the table."""
    assert rows.lines is not None
    named, of_images = options.part(NamedColumns), ("image", *BOX_COLUMNS)
    for columns in (("id", *of_images), ("id",), of_images):  # with features, nothing has required them to be sound
        with suppress(SymNetError), without_library_noise():
            table = read_labels(options.data, columns, options.classes, named).table
            place = {line: row for row, line in enumerate(table.lines)}
            table = table.only(place[line] for line in rows.lines.tolist())
            pictures = in_table(table) if "image" in table.columns else None
            if ids := pictures.ids if pictures else table.columns.get("id"):
                return RowNames(ids, pictures)
    unit = read_labels(options.data, (), options.classes, named).table.unit
    return RowNames([f"{unit} {line}" for line in rows.lines], None)


def features_given(options: Labelled) -> FeaturesOrPath | None:
    """A table in memory may have them as a column."""
    if options.features is not None or is_path(options.data):
        return options.features
    column = as_arrow(options.data, lambda name: name == "features")
    return column if column.num_columns else None


def class_images(
    options: Labelled, reader: FeatureReader, only_split: str | None = None, classes: ClassTable | None = None
) -> ClassImages:
    """`classes` serves where the options have none."""
    table = read_class_labels(options.data, options.classes or classes)
    dataset, record = labelled(options, reader, only_split, table)
    rows = table.rows_of(dataset.objects)[dataset.object]
    return ClassImages(options.features_name, table, dataset.features, rows, dataset.split == "test", record)


def _cached_features(labels: Labels, reader: FeatureReader) -> Path | None:
    """A benchmark's own features serve unless it has images, and a backbone is known or asked for."""
    found = labels.cached_features
    if not found or (reader.has_a_backbone_in_mind and "image" in labels.table.columns):
        return None
    if len(found) > 1:
        names = quoted([path.name for path in found])
        raise SymNetError(f"{found[0].parent} has the cached features {names}; choose one with `features`")
    return found[0]
