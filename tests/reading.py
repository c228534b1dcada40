"""Reads labels and data sets as the workflows do, with the public functions' keywords."""

from symnet_fast.datasets import labels, layouts
from symnet_fast.options.configs import LabelColumns, LabelledData, Reading
from symnet_fast.sources.opening import open_source
from symnet_fast.sources.source import Needs


def labelled_data(source, classes=None, attribute_column=(), object_column=None, separator=None, **reading):
    return LabelledData(
        source, None, classes, Reading(**reading), LabelColumns(attribute_column, object_column, separator)
    )


def read_labels(source, with_keys=False, **options):
    return layouts.read_labels(labelled_data(source, **options), with_keys)


def read_dataset(source, features, default_split, on_error="stop", **options):
    read = layouts.read_labels(
        labelled_data(source, **options), features.provenance is not None, None, default_split is not None
    )
    return labels.with_features(read, features, default_split, on_error)


def list_images(source):
    ((_, listing),) = open_source(source, Needs(only="photos")).listings()
    return listing
