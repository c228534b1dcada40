"""Reads a data set's labels from a table or from one of the field's folder layouts. Each gives the same Table."""

from dataclasses import replace
from pathlib import Path

from symnet_fast.datasets.attribute_sets import read_attribute_set
from symnet_fast.datasets.classes import ClassTable, as_class_table
from symnet_fast.datasets.dataset import SKIPPED, SPLIT_NAMES, Labels
from symnet_fast.datasets.label_tables import read_label_table
from symnet_fast.datasets.pair_lists import read_lists, split_folder
from symnet_fast.errors import SymNetError, quoted, without_library_noise
from symnet_fast.faults import Fault
from symnet_fast.features.listing import in_folder
from symnet_fast.files import folder_of
from symnet_fast.formats.folders import file_names, image_names, split_of_folder
from symnet_fast.formats.pickles import read_torch_file
from symnet_fast.formats.text import clean
from symnet_fast.options.configs import LabelledData
from symnet_fast.tables.opening import table_names
from symnet_fast.tables.table import Table

_METADATA_KEYS = {"image": "image", "attribute": "attr", "object": "obj", "split": "set"}


def read_labels(
    data: LabelledData, with_keys: bool = False, classes: ClassTable | None = None, uses_splits: bool = True
) -> Labels:
    """`with_keys` reads a table's ids, images and boxes too. Its bad rows stay, with their faults.

    `classes` stands for the data's own option, which gives each image the attributes of its object.
    """
    described_by = classes or data.classes
    if data.columns.attribute_columns and described_by is not None:
        raise SymNetError("give `attribute_column` or `classes`, not both")
    labels = _in_folder(folder, data) if (folder := folder_of(data.source)) else None
    labels = labels or read_label_table(data, with_keys, by_class=described_by is not None)
    _check_splits(labels.table, uses_splits)
    return (
        labels if described_by is None else replace(labels, classes=as_class_table(described_by, data.reading.encoding))
    )


def _in_folder(folder: Path, data: LabelledData) -> Labels | None:
    """Returns None if it holds shards, or a table for each split, which are one table."""
    labels: Labels | None
    if (folder / "train_pairs.txt").exists() or any(folder.glob("*/train_pairs.txt")):
        labels = _benchmark(split_folder(folder).resolve())
    elif (labels := read_attribute_set(folder)) is None:
        with without_library_noise():  # the folder is walked again
            names = file_names(folder)
        tables, has_photos_in_folders = table_names(names), any("/" in name for name in image_names(names))
        if tables and (split_of_folder(tables[0]) or not has_photos_in_folders):
            return None
        labels = Labels(_pair_folders(folder))
    if data.columns.are_named or data.reading.id_column or data.reading.images:
        raise SymNetError(f"{folder} is a folder in a known layout, so the options that name columns do not apply")
    return labels


def _check_splits(table: Table, are_used: bool) -> None:
    if not are_used:
        table.columns.pop("split", None)
        return
    for row, cell in enumerate(table.columns.get("split", ())):
        if cell == SKIPPED:
            table.blame(row, Fault("no split", "it had a fault when the table was split, and so has no split"))
        elif cell.casefold() not in SPLIT_NAMES:
            message = f"the split is {repr(cell) if cell else 'empty'}; use train, val or test"
            table.blame(row, Fault("a bad split", message))


def _benchmark(splits: Path) -> Labels:
    root, listed = splits.parent, read_lists(splits)
    names = (f"metadata_{splits.name}.t7", "metadata.t7")
    path = next((root / name for name in names if (root / name).exists()), None)
    if path is None:
        raise SymNetError(f"{root} has pair lists, but neither {names[0]} nor {names[1]} to say what each image shows")
    records, known = read_torch_file(path), set.union(*listed.values())
    table = Table(path, [], {column: [] for column in _METADATA_KEYS}, unit="record")
    for number, record in enumerate(records if isinstance(records, list) else [None], start=1):
        if not (isinstance(record, dict) and record.keys() >= set(_METADATA_KEYS.values())):
            raise SymNetError(f"{path}, record {number}: expected a list of dicts with image, attr, obj and set")
        cells = {column: str(record[key]) for column, key in _METADATA_KEYS.items()}
        if cells["split"] != "NA" and (cells["attribute"], cells["object"]) in known:  # as the benchmarks do
            table.lines.append(number)
            for column, cell in (cells | {"image": f"images/{cells['image']}"}).items():
                table.columns[column].append(cell)
    # MIT-States unpacks with spaces in its folders' names, where its records and features have underscores.
    on_disk = {own.name.replace(" ", "_"): own.name for own in sorted(root.glob("images/*"))}
    parts = [name.split("/", 2) for name in table.columns["image"]]
    if (found := ["/".join([own[0], on_disk.get(own[1], own[1]), *own[2:]]) for own in parts]) != table.columns[
        "image"
    ]:
        table.columns.update(id=["/".join(own[1:]) for own in parts], image=found)
    if not table.lines:
        raise SymNetError(f"no record of {path} has a pair that is listed in {splits}")
    return Labels(table, listed, sorted([*root.glob("features.t7"), *root.glob("*_featurers.t7")]))  # sic


def _pair_folders(folder: Path) -> Table:
    """They may lie in a folder for each split."""
    inner = "images/" if (folder / "images").is_dir() else ""
    images = in_folder(folder / inner).names
    splits = list(map(split_of_folder, images))
    below = [name.partition("/")[2] for name in images] if all(splits) else images
    if all(splits) and not any("/" in name for name in below):
        raise SymNetError(
            f"{folder / inner} has a folder of photos for each split, but no labels; "
            "put one label table in each, or folders named <attribute>_<object>"
        )
    folders = [clean(name.partition("/")[0]) if "/" in name else "" for name in below]
    pairs = [name.split("_" if "_" in name else " ") for name in folders]
    odd = {name.partition("/")[0] for name, pair in zip(below, pairs, strict=True) if len(pair) != 2 or not all(pair)}
    if odd:
        raise SymNetError(
            f"{folder / inner} must hold only folders named <attribute>_<object>, with one underscore, "
            f"but it has {quoted(sorted(odd))}; rename them, or give a label table"
        )
    columns = {
        "attribute": [attribute for attribute, _ in pairs],
        "object": [object_ for _, object_ in pairs],
        "image": [inner + name for name in images],
    }
    if all(splits):
        columns["split"] = splits
    return Table(folder, list(range(1, len(images) + 1)), columns, unit="image")
