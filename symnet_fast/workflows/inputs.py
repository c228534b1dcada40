"""Gets a workflow its labelled data, with features from a file, from memory or from images."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from symnet_fast.backbones.reader import FeatureReader
from symnet_fast.datasets.classes import ClassTable
from symnet_fast.datasets.dataset import Dataset, Labels
from symnet_fast.datasets.labels import dataset_of, read_class_labels, read_dataset, read_splits, with_features
from symnet_fast.datasets.layouts import read_labels
from symnet_fast.errors import SymNetError, quoted
from symnet_fast.features.boxes import BOX_COLUMNS
from symnet_fast.features.listing import in_table
from symnet_fast.files import StrPath, is_path
from symnet_fast.formats.frames import as_arrow
from symnet_fast.model.config import BackboneRecord
from symnet_fast.options.choices import SPLITS
from symnet_fast.options.groups import FeaturesOrPath, Labelled
from symnet_fast.zsl.evaluation import ClassImages


def labelled(
    options: Labelled, reader: FeatureReader, only_split: str | None = None, classes: ClassTable | None = None
) -> tuple[Dataset, BackboneRecord | None]:
    """A data set, and its backbone if that is known. Data with no splits is all `only_split`, or else train.

    Images outside `only_split` are not read, and get zeros.
    """
    dataset, record = _read(options, reader, only_split, classes or options.classes)
    return replace(dataset, stage_widths=record.stage_widths if record else ()), record


def _read(
    options: Labelled, reader: FeatureReader, only_split: str | None, described_by: ClassTable | StrPath | None
) -> tuple[Dataset, BackboneRecord | None]:
    default_split, on_error = only_split or "train", reader.options.on_error
    if (features := features_given(options)) is not None:
        opened, record = reader.opened(features)
        return read_dataset(
            options.data, opened, default_split=default_split, on_error=on_error, classes=described_by
        ), record

    labels = read_labels(options.data, ("image", *BOX_COLUMNS), described_by)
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
    for rows, block in reader.of_readable_images(listing, options.progress, np.flatnonzero(lacking).tolist()):
        matrix[rows], lacking[rows] = block, False
    if lacking.any():
        table, matrix, splits = table.only(np.flatnonzero(~lacking)), matrix[~lacking], splits[~lacking]
    return dataset_of(labels, table, matrix, splits), extractor.record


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
