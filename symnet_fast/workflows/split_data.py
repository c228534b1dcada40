"""From a label table to a copy of it with a split that holds out pairs."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from symnet_fast.datasets.dataset import SKIPPED, Dataset
from symnet_fast.datasets.digests import photo_digests
from symnet_fast.datasets.label_tables import images_of, one_row_an_image
from symnet_fast.datasets.labels import dataset_of
from symnet_fast.datasets.layouts import read_labels
from symnet_fast.datasets.splits import hold_out_validation
from symnet_fast.errors import SymNetError, log
from symnet_fast.features import images
from symnet_fast.features.listing import in_table
from symnet_fast.file_kinds import FileKind
from symnet_fast.files import folder_of, require_writable
from symnet_fast.formats.text import as_written, folded, with_slashes
from symnet_fast.options.choices import SPLITS
from symnet_fast.options.configs import LabelledData
from symnet_fast.progress import Progress
from symnet_fast.storage import is_on_s3, is_url, url_of
from symnet_fast.tables.opening import open_table
from symnet_fast.tables.passed import PassedColumns
from symnet_fast.tables.table import Table
from symnet_fast.tables.writers import require_record_format, write_labels

_COMPARED_SIDE = 64  # pixels. Files that differ only in their metadata or container are copies too
_JPEG_MARGIN = 16  # only a JPEG of 2,048 pixels a side is decoded at a reduced size, and so unlike its PNG copy


def run(given: LabelledData, out: Path, seed: int, progress: Progress) -> dict[str, dict[str, int]]:
    """Every row stays in its place, so that features still follow the table. A skipped one is marked so."""
    require_record_format(require_writable(out))
    labels = read_labels(given, with_keys=True, uses_splits=False)
    if (whole := labels.table).photos is not None and not whole.path.suffix == out.suffix == ".parquet":
        raise SymNetError(
            f"{given.source} holds its images, so it can be split only from one Parquet file into another"
        )
    photo_on = dict(zip(whole.lines, _photos_of(whole, given, progress), strict=True))
    table, _ = one_row_an_image(labels, whole.only(whole.sound_rows(given.reading.on_error)))
    data = dataset_of(labels, table, np.empty((len(table), 0), np.float32), np.full(len(table), "train"))
    photos = [photo_on[line] for line in table.lines]
    data = _with_splits(data, np.unique(photos, return_inverse=True)[1], seed)
    if not all(split in data.split for split in SPLITS):
        raise SymNetError(f"{given.source} has too few images to spare some for val and for test; add some")
    split_of = dict(zip(photos, data.split.tolist(), strict=True))
    splits = [SKIPPED if line in whole.faults else split_of[photo_on[line]] for line in whole.lines]
    copy = _copy_of(given, whole, out).append_column("split", pa.array(splits))
    write_labels(out, copy, FileKind.SPLIT, [given.source])
    return data.split_counts()


def _with_splits(data: Dataset, photos: NDArray[np.int64], seed: int) -> Dataset:
    """The rows that have one number in `photos` get one split."""
    for part, its_seed in (("test", seed), ("val", seed + 1)):
        data = replace(data, split=np.char.replace(hold_out_validation(data, its_seed, photos).split, "val", part))
    if data.kind == "pairs":  # a pair that val holds out is not tested too
        is_held = np.isin(data.pair, np.setdiff1d(data.only("val").pair, data.only("train").pair))
        data = replace(data, split=np.where(np.isin(photos, photos[is_held]), "val", data.split))
    return data


def _photos_of(table: Table, given: LabelledData, progress: Progress) -> list[str]:
    """Returns for each row a name that only the rows of the same photo have.

    When bad rows are skipped, one whose photo cannot be read gets a fault, or a pair with no photo could be held out.
    """
    keys = images_of(table) or [("", str(line)) for line in table.lines]
    names = [f"name {key[0]}" if key[0] else f"line {key[1]}" for key in keys]
    if "image" not in table.columns:
        return names
    first_rows = dict[str, int]()
    for row, name in enumerate(names):
        first_rows.setdefault(name, row)
    listing = in_table(replace(table, columns={"image": table.columns["image"]}, faults={}), "skip")
    found = photo_digests(listing.only(list(first_rows.values())), _digest_of_pixels, progress)
    digests = dict(zip(first_rows, found, strict=True))
    for row, name in enumerate(names):
        if isinstance(digest := digests[name], bytes):
            names[row] = digest.hex()
        elif given.reading.on_error == "skip":
            table.blame(row, digest)
    return names


def _digest_of_pixels(content: images.Content, path: Path) -> bytes:
    return hashlib.sha256(images.decode(content, path, _COMPARED_SIDE, "stretch", _JPEG_MARGIN).tobytes()).digest()


def _copy_of(given: LabelledData, table: Table, out: Path) -> pa.Table:
    if folder := folder_of(given.source):
        if "image" not in table.columns:
            raise SymNetError(f"{folder} has no images to list in a table")
        listing = in_table(replace(table, columns={"image": table.columns["image"]}, faults={}), "skip")
        paths = [
            listing.url(row) or os.path.relpath(listing.root / name, out.parent)
            for row, name in enumerate(listing.names)
        ]
        return pa.table({name: cells for name, cells in table.columns.items() if name != "split"} | {"image": paths})
    assert table.found_with is not None
    copy = pa.concat_tables(PassedColumns(open_table(given.source, given.reading.encoding), table.found_with))
    if former := [name for name in copy.column_names if folded(name) == "split"]:
        log.info(f"note: the copy has a new split, in place of that of {given.source}")
    copy = copy.drop_columns(former)
    if (
        "image" not in table.columns
        or table.photos is not None
        or all(map(is_url, filter(None, table.columns["image"])))
    ):
        return copy
    if is_on_s3(table.path):
        way_back = url_of(table.path.parent)
    elif (way_back := os.path.relpath(table.path.parent.resolve(), out.parent.resolve())) == ".":
        return copy
    if given.reading.images:
        log.info(f"note: from {out}, the photos' pattern is {os.path.join(way_back, given.reading.images)!r}")  # noqa: PTH118
        return copy
    # A path starts from its table's folder, and from the copy's it would name another photo or none.
    (place,) = table.found_with.places_in(copy.column_names)["image"]
    paths = [_from(way_back, as_written(cell or "")) for cell in copy.column(place).to_pylist()]
    if not is_url(way_back):
        log.info(f"note: the copy's paths start from its own folder, {out.parent}")
    return copy.set_column(place, copy.column_names[place], pa.array(paths, pa.string()))


def _from(start: str, cell: str) -> str:
    if not cell or is_url(cell):
        return cell
    path = Path(start, with_slashes(cell))
    return url_of(path) if is_on_s3(path) else path.as_posix()
