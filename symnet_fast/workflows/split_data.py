"""From a label table to a copy of it in which every row has a split, and some pairs are held out."""

import hashlib
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from symnet_fast.datasets.dataset import SKIPPED, SPLIT_NAMES
from symnet_fast.datasets.digests import photo_digests
from symnet_fast.datasets.label_tables import images_of, one_row_an_image
from symnet_fast.datasets.labels import dataset_of
from symnet_fast.datasets.layouts import read_labels
from symnet_fast.datasets.stable_splits import filled_splits
from symnet_fast.errors import SymNetError, log, quoted, warn
from symnet_fast.features import images
from symnet_fast.features.listing import in_table
from symnet_fast.file_kinds import FileKind
from symnet_fast.files import require_writable
from symnet_fast.formats.text import folded
from symnet_fast.options.choices import SPLITS
from symnet_fast.options.configs import LabelledData
from symnet_fast.progress import Progress
from symnet_fast.tables.table import Table
from symnet_fast.tables.writers import require_record_format, write_labels
from symnet_fast.workflows.table_copies import cells_under, copy_of, originals_of, with_column

_PRODUCT_HEADING = re.compile(r"sku|(product|item|style|parent)[ _-]?(id|code|number)", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"#?n/?a|none|null|nan|unknown|tbd|[-?.]+", re.IGNORECASE)
_MOST_PHOTOS_OF_A_PRODUCT = 50
_COMPARED_SIDE = 64  # pixels. Files that differ only in their metadata or container are copies too
_JPEG_MARGIN = 16  # only a JPEG of 2,048 pixels a side is decoded at a reduced size, and so unlike its PNG copy


def run(given: LabelledData, out: Path, seed: int, progress: Progress) -> dict[str, dict[str, int]]:
    """Every row stays in its place, so that features still follow the table. A skipped one is marked so."""
    require_record_format(require_writable(out))
    labels = read_labels(given, with_keys=True, uses_splits=False)
    whole = labels.table
    copy = copy_of(given, whole, out)
    cells = [("" if cell == SKIPPED else cell) for cell in cells_under(copy, "split")]
    earlier = _earlier_splits(whole, cells)
    photos = _photos_of(whole, given, progress)
    kin = _kin_of([photos, *_products_in(whole)])
    _mention_parted_kin(whole, kin, earlier)

    table, _ = one_row_an_image(labels, whole.only(whole.sound_rows(given.reading.on_error)))
    rows = np.flatnonzero(np.isin(whole.lines, table.lines))
    # Even a row that is skipped, or that is joined to another, hands its split on to its kin.
    split_of_kin = {kin[row]: split for row, split in enumerate(earlier) if split}
    known = np.array([earlier[row] or split_of_kin.get(kin[row], "") for row in rows])
    data = dataset_of(labels, table, np.empty((len(table), 0), np.float32), known)
    data = replace(data, split=filled_splits(data, kin[rows], [photos[row] for row in rows], seed))
    if not any(earlier) and not all(split in data.split for split in SPLITS):
        raise SymNetError(f"{given.source} has too few images to spare some for val and for test; add some")
    split_of_kin |= zip(kin[rows], data.split.tolist(), strict=True)
    splits = [
        cell or (SKIPPED if line in whole.faults else split_of_kin[own])
        for cell, line, own in zip(cells, whole.lines, kin, strict=True)
    ]
    if any(earlier):
        log.info(f"note: {sum(map(bool, earlier)):,} rows keep their splits; for new ones, delete that column")
    originals = originals_of(given, whole, out)
    if not originals:  # they go by their columns' places, and otherwise a last column shows that the file is ours
        copy = copy.drop_columns([name for name in copy.column_names if folded(name) == "split"])
    write_labels(out, with_column(copy, "split", splits), FileKind.SPLIT, [given.source], originals)
    return data.split_counts()


def _earlier_splits(table: Table, cells: list[str]) -> list[str]:
    for row, cell in enumerate(cells):
        if cell and cell.casefold() not in SPLIT_NAMES and table.lines[row] not in table.faults:
            raise SymNetError(f"{table.where(row)}: the split is {cell!r}; use train, val or test, or leave it empty")
    return [SPLIT_NAMES.get(cell.casefold(), "") for cell in cells]


def _products_in(table: Table) -> list[list[str]]:
    """Returns the columns whose equal cells mean one product, which may have several photos."""
    columns = [table.columns["id"]] if "id" in table.columns else []
    for heading, cells in table.others.items():
        if _PRODUCT_HEADING.fullmatch(heading) and len(set(cells)) < len(cells):
            log.info(f"note: rows with the same {heading} stay in one split")
            columns.append(cells)
    return [_without_placeholders(table, cells) for cells in columns]


def _without_placeholders(table: Table, cells: list[str]) -> list[str]:
    most = max(_MOST_PHOTOS_OF_A_PRODUCT, len(cells) // 20)
    common = {cell for cell, rows in Counter(cells).items() if cell and rows > most}
    if common:
        warn(
            f"{table.path}: over {most:,} rows share each of the ids {quoted(sorted(common))}, so those name no product"
        )
    return ["" if cell in common or _PLACEHOLDER.fullmatch(cell.strip()) else cell for cell in cells]


def _kin_of(columns: list[list[str]]) -> NDArray[np.int64]:
    """Returns a number for each row, which it shares with those that have the same cell in any of the columns."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    rows, links = len(columns[0]), list[tuple[int, int]]()
    for cells in columns:
        first_rows = dict[str, int]()
        links += ((row, first_rows.setdefault(cell, row)) for row, cell in enumerate(cells) if cell)
    graph = coo_array((np.ones(len(links)), tuple(np.array(links).T)), (rows, rows))
    return np.asarray(connected_components(graph, directed=False)[1], np.int64)


def _mention_parted_kin(table: Table, kin: NDArray[np.int64], splits: list[str]) -> None:
    first_splits = dict[int, str]()
    parted = [row for row, split in enumerate(splits) if split and first_splits.setdefault(kin[row], split) != split]
    if parted:
        warn(
            f"{len(parted):,} rows keep another split than an earlier row of their photo or product, which flatters a "
            f"model; the first is {table.where(parted[0])}. Empty their split cells to mend that"
        )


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
