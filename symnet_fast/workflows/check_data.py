"""Summarises a data set, and finds what would spoil training or evaluation on it."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.datasets.dataset import Dataset
from symnet_fast.datasets.digests import photo_digests
from symnet_fast.datasets.label_tables import one_row_an_image
from symnet_fast.datasets.labels import dataset_of, matched, read_splits
from symnet_fast.errors import warn
from symnet_fast.faults import Fault, empty_cell
from symnet_fast.features import images
from symnet_fast.features.boxes import Box
from symnet_fast.features.listing import in_table
from symnet_fast.options.configs import BackboneRequest, LabelledData
from symnet_fast.progress import Progress
from symnet_fast.tables.ids import id_clashes
from symnet_fast.tables.table import Table
from symnet_fast.workflows.inputs import labels_and_features

FEWEST_IMAGES = 5  # to train on, below which a label is hardly learnt


def run(data: LabelledData, progress: Progress) -> dict[str, Any]:
    on_error = data.reading.on_error
    labels, opened, _ = labels_and_features(data, resolve_backbone(BackboneRequest()))
    digests: list[bytes | Fault] = []
    boxes, compared_by = None, None
    if opened is not None:
        table, matrix = matched(labels, opened, on_error)
        digests, compared_by = [hashlib.sha256(values.tobytes()).digest() for values in matrix], "features"
    else:
        table, _ = one_row_an_image(labels, labels.table.only(labels.table.sound_rows(on_error)))
    if opened is None and "image" in table.columns:
        digests, compared_by = photo_digests(in_table(table, on_error), _digest_of_file, progress), "images"
    unreadable = {row: digest for row, digest in enumerate(digests) if isinstance(digest, Fault)}
    if unreadable and on_error == "skip":  # the counts are then of what `train` would use
        kept = table.sound_rows(on_error, unreadable)
        table, digests = table.only(kept), [digests[row] for row in kept]
    if compared_by == "images":
        boxes = in_table(table, on_error).boxes
    rows_by_content: dict[bytes, list[int]] = defaultdict(list)
    for row, digest in enumerate(digests):
        if isinstance(digest, bytes):
            rows_by_content[digest].append(row)

    dataset = dataset_of(labels, table, np.empty((len(table), 0), np.float32), read_splits(table, "train"))
    shared = [rows for rows in rows_by_content.values() if len(set(dataset.split[rows])) > 1]
    return _summary(dataset) | {
        "compared_by": compared_by,
        "shared_between_splits": [[f"{table.name_of(row)} ({dataset.split[row]})" for row in rows] for rows in shared],
        "same_image_different_labels": [
            [f"{table.name_of(row)} ({_label_of(dataset, row)})" for row in rows]
            for rows in _by_region(rows_by_content.values(), boxes)
            if len({_label_of(dataset, row) for row in rows}) > 1
        ],
        "unreadable_images": list(map(str, unreadable.values())),
        "bad_ids": _bad_ids(labels.table),
    }


def _bad_ids(table: Table) -> list[str]:
    """Training from photos has no use for ids, but `score` and `extract` refuse these rows."""
    if not table.columns.keys() >= {"id", "image"}:
        return []
    empty = empty_cell(table.headings.get("id", "id"))
    messages = [str(empty.at(table.where(row))) for row, id_ in enumerate(table.columns["id"]) if not id_]
    messages += id_clashes([table])
    if messages:
        warn(f"`score` and `extract` would refuse the ids of {len(messages):,} rows. The first is {messages[0]}")
    return messages


def _digest_of_file(content: images.Content, path: Path) -> bytes:
    assert isinstance(content, bytes)
    images.decode(content, path, size=8, resize="stretch")
    return hashlib.sha256(content).digest()


def _by_region(copies: Iterable[list[int]], boxes: list[Box | None] | None) -> Iterator[list[int]]:
    """Those of the copies' rows that also have the same box."""
    for rows in (rows for rows in copies if len(rows) > 1):
        by_box = defaultdict(list)
        for row in rows:
            by_box[boxes[row] if boxes else None].append(row)
        yield from by_box.values()


def _label_of(dataset: Dataset, row: int) -> str:
    attributes = compress(dataset.attributes, dataset.rows(np.array([row])).present[0])
    return f"{', '.join(attributes)} {dataset.objects[dataset.object[row]]}".strip()


def _rare(names: list[str], images: NDArray[np.int64]) -> dict[str, int]:
    return {
        name: count for name, count in zip(names, images.tolist(), strict=True) if name and 0 < count < FEWEST_IMAGES
    }


def _summary(dataset: Dataset) -> dict[str, Any]:
    train, anywhere = dataset.only("train"), dataset.pair_counts() > 0
    of_attributes, of_objects = train.label_counts()
    pictured = {(dataset.attributes[a].casefold(), dataset.objects[o].casefold()) for a, o in np.argwhere(anywhere)}
    listed = set[tuple[str, str]]().union(*dataset.listed.values())
    return {
        "attributes": len(dataset.attributes),
        "objects": len(dataset.objects),
        "pairs": int(anywhere.sum()),
        "splits": dataset.split_counts(),
        "listed_pairs_with_no_image": sorted(
            f"{a} {o}" for a, o in listed if (a.casefold(), o.casefold()) not in pictured
        ),
        "untrained_attributes": [dataset.attributes[a] for a in np.flatnonzero(of_attributes == 0)],
        "untrained_objects": [dataset.objects[o] for o in np.setdiff1d(dataset.object, train.object)],
        "rare_attributes": _rare(dataset.attributes, of_attributes),
        "rare_objects": _rare(dataset.objects, of_objects),
    }
