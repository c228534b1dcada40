"""Summarises a data set, and finds what would spoil training or evaluation on it."""

import hashlib
from collections import defaultdict
from typing import Any

import numpy as np

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.datasets.labels import dataset_of, matched, read_splits
from symnet_fast.datasets.layouts import read_labels
from symnet_fast.errors import SymNetError
from symnet_fast.features import images
from symnet_fast.features.boxes import BOX_COLUMNS
from symnet_fast.features.listing import in_table
from symnet_fast.features.matrices import open_features
from symnet_fast.options.choices import SPLITS
from symnet_fast.options.groups import Labelled
from symnet_fast.options.keywords import takes
from symnet_fast.workflows.inputs import features_given


@takes(Labelled)
def check_data(options: Labelled) -> dict[str, Any]:
    """Returns what `symnet data check --json` prints. Images are compared by their bytes, or else by their features."""
    opened = None if (features := features_given(options)) is None else open_features(features)
    keys = ("id", "image", *BOX_COLUMNS) if opened is None or opened.notes else ()
    labels = read_labels(options.data, keys, options.classes)
    if opened is None and len(labels.cached_features) == 1:
        opened = open_features(labels.cached_features[0])
    table, unreadable = labels.table, []
    rows_by_content: dict[bytes, list[int]] = defaultdict(list)
    if opened is not None:
        table, matrix = matched(table, opened)
        for row, values in enumerate(matrix):
            rows_by_content[hashlib.sha256(values.tobytes()).digest()].append(row)
    elif "image" in table.columns:
        listing = in_table(table)
        for row in range(len(listing)):
            options.progress(row, len(listing))
            try:
                content = images.read_bytes(listing.path(row))
                images.decode(content, listing.path(row), size=8, resize="stretch")
                rows_by_content[hashlib.sha256(content).digest()].append(row)
            except SymNetError as error:
                unreadable.append(f"{listing.where(row)}{error}")

    no_features = np.empty((len(table.lines), 0), np.float32)
    dataset = dataset_of(labels, table, no_features, read_splits(table, "train"))
    shared = [rows for rows in rows_by_content.values() if len(set(dataset.split[rows])) > 1]
    return _summary(dataset) | {
        "compared_by": "features" if opened is not None else "images" if "image" in table.columns else None,
        "shared_between_splits": [
            [f"{table.unit} {table.lines[r]} ({dataset.split[r]})" for r in rows] for rows in shared
        ],
        "unreadable_images": unreadable,
    }


def _summary(dataset: Dataset) -> dict[str, Any]:
    has_images = {split: dataset.only(split).pair_counts() > 0 for split in SPLITS}
    seen, anywhere = has_images["train"], dataset.pair_counts() > 0
    pictured = {(dataset.attributes[a].casefold(), dataset.objects[o].casefold()) for a, o in np.argwhere(anywhere)}
    listed = set[tuple[str, str]]().union(*dataset.listed.values())
    return {
        "attributes": len(dataset.attributes),
        "objects": len(dataset.objects),
        "pairs": int(anywhere.sum()),
        "splits": {
            split: {
                "images": int((dataset.split == split).sum()),
                "seen_pairs": int((pairs & seen).sum()),
                "unseen_pairs": int((pairs & ~seen).sum()),
            }
            for split, pairs in has_images.items()
        },
        "listed_pairs_with_no_image": sorted(
            f"{a} {o}" for a, o in listed if (a.casefold(), o.casefold()) not in pictured
        ),
        "untrained_attributes": [dataset.attributes[a] for a in np.flatnonzero(~seen.any(axis=1))],
        "untrained_objects": [dataset.objects[o] for o in np.setdiff1d(dataset.object, dataset.only("train").object)],
    }
