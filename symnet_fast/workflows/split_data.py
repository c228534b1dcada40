"""From a label table to a copy of it with a split that holds out pairs."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from symnet_fast.datasets.dataset import SKIPPED
from symnet_fast.datasets.label_tables import images_of, one_row_an_image
from symnet_fast.datasets.labels import dataset_of, sound_rows
from symnet_fast.datasets.layouts import read_labels
from symnet_fast.datasets.splits import hold_out_validation
from symnet_fast.errors import SymNetError, log, warn
from symnet_fast.features.listing import in_table, root_of
from symnet_fast.files import folder_of
from symnet_fast.formats.other_columns import OtherColumns
from symnet_fast.formats.table import Table
from symnet_fast.formats.text import folded
from symnet_fast.formats.writers import require_record_format, write_tables
from symnet_fast.options.choices import SPLITS
from symnet_fast.options.commands import SplitData
from symnet_fast.options.groups import NamedColumns
from symnet_fast.outputs import require_output


def split_data(options: SplitData) -> dict[str, dict[str, int]]:
    """Every row stays in its place, so that features still follow the table. A skipped one is marked so."""
    require_record_format(out := require_output(options.out, options.inputs))
    labels = read_labels(options.data, with_keys=True, named=options.part(NamedColumns), uses_splits=False)
    if (whole := labels.table).stored is not None and not whole.path.suffix == out.suffix == ".parquet":
        raise SymNetError(
            f"{options.data} holds its images, so it can be split only from one Parquet file into another"
        )
    if "image" in whole.columns and whole.stored is None and options.on_error == "skip":
        _note_missing_images(whole)
    table, _ = one_row_an_image(labels, whole.only(sound_rows(whole, options.on_error)))
    data = dataset_of(labels, table, np.empty((len(table), 0), np.float32), np.full(len(table), "train"))
    for part, seed in (("test", options.seed), ("val", options.seed + 1)):
        data = replace(data, split=np.char.replace(hold_out_validation(data, seed).split, "val", part))
    if data.kind == "pairs":  # a pair that val holds out is not tested too
        is_held = np.isin(data.pair, np.setdiff1d(data.only("val").pair, data.only("train").pair))
        data = replace(data, split=np.where(is_held, "val", data.split))

    # An image that has several rows goes with the first, so that it is never in two splits.
    images = [key[0] or key[1] for key in images_of(whole) or [("", str(line)) for line in whole.lines]]
    image_on, split_of = dict(zip(whole.lines, images, strict=True)), dict[str, str]()
    data = replace(
        data,
        split=np.array(
            [split_of.setdefault(image_on[line], str(own)) for line, own in zip(table.lines, data.split, strict=True)]
        ),
    )
    if not all(split in data.split for split in SPLITS):
        raise SymNetError(f"{options.data} has too few images to spare some for val and for test; add some")
    splits = [SKIPPED if line in whole.faults else split_of[image_on[line]] for line in whole.lines]
    copy = _copy_of(options, whole, out).append_column("split", pa.array(splits))
    write_tables(out, [copy], copy.schema)
    return data.split_counts()


def _note_missing_images(table: Table) -> None:
    """Or else a pair with no photo at all could be held out."""
    listing = in_table(replace(table, columns={"image": table.columns["image"]}), "skip")
    for row, line in enumerate(table.lines):
        if not os.path.isfile(listing.path(row)):  # noqa: PTH113  (a name may be too long)
            table.faults.setdefault(line, f"{listing.path(row)} does not exist")


def _copy_of(options: SplitData, table: Table, out: Path) -> pa.Table:
    if folder := folder_of(options.data):
        if "image" not in table.columns:
            raise SymNetError(f"{folder} has no images to list in a table")
        paths = [os.path.relpath(root_of(table.path) / name, out.parent) for name in table.columns["image"]]
        return pa.table({name: cells for name, cells in table.columns.items() if name != "split"} | {"image": paths})
    assert table.found_with is not None
    copy = OtherColumns.of_table(options.data, table.found_with).whole()
    if own := [name for name in copy.column_names if folded(name) == "split"]:
        log.info(f"note: the copy has a new split, in place of that of {options.data}")
    is_relative = any(not Path(name).is_absolute() for name in table.columns.get("image", ())) and table.stored is None
    if is_relative and not out.parent.samefile(table.path.parent):
        warn(f"the images' paths start from {table.path.parent}, so move {out} there before you train on it")
    return copy.drop_columns(own)
