"""Reads a data set's labels from a table or from one of the field's folder layouts. Each gives the same Table."""

from dataclasses import replace
from pathlib import Path

from symnet_fast.datasets.attribute_sets import read_attribute_set
from symnet_fast.datasets.classes import ClassTable, as_class_table
from symnet_fast.datasets.dataset import SKIPPED, SPLIT_NAMES, UNCHECKED_SPLIT, Labels
from symnet_fast.datasets.label_tables import read_label_table
from symnet_fast.datasets.labelled_folders import labelled_by_folders
from symnet_fast.datasets.pair_lists import read_lists, split_folder
from symnet_fast.errors import SymNetError
from symnet_fast.faults import Fault
from symnet_fast.files import folder_of
from symnet_fast.formats.folders import split_of_folder
from symnet_fast.formats.pickles import read_torch_file
from symnet_fast.options.configs import LabelledData
from symnet_fast.sources.kinds import Folder, label_needs, open_folder
from symnet_fast.tables.opening import OpenTable, is_table, open_table, split_folders_without_one_table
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
    folder = folder_of(data.source)
    labels = _in_folder(folder, data) if folder else open_table(data.source, data.reading.encoding)
    if isinstance(labels, OpenTable):
        labels = read_label_table(labels, data, with_keys, by_class=described_by is not None)
    elif described_by is not None and not any(labels.table.columns["object"]):  # a folder for each class
        labels.table.columns["object"] = labels.table.columns.pop("attribute")
    if data.vocabulary is not None:  # new photos come without splits, as they do without labels
        cells = labels.table.columns.get("split") or [""] * len(labels.table)
        labels.table.columns["split"] = ["train" if cell in ("", SKIPPED) else cell for cell in cells]
    _check_splits(labels.table, uses_splits)
    return (
        labels if described_by is None else replace(labels, classes=as_class_table(described_by, data.reading.encoding))
    )


def _in_folder(folder: Path, data: LabelledData) -> Labels | OpenTable:
    """Returns the labels of a known layout, or else the table that the folder's files make."""
    labels: Labels | None
    if (folder / "train_pairs.txt").exists() or any(folder.glob("*/train_pairs.txt")):
        labels = _benchmark(split_folder(folder).resolve())
    elif (labels := read_attribute_set(folder)) is None:
        opened = open_folder(folder, label_needs(data.reading))
        if (table := opened.label_table) is not None:
            opened.mention_beside_table()
            return table
        _refuse_uneven_tables(opened)
        labels = Labels(labelled_by_folders(opened, data.vocabulary))
    if data.columns.are_named or data.reading.id_column or data.reading.images:
        raise SymNetError(f"{folder} is a folder in a known layout, so the options that name columns do not apply")
    return labels


def _refuse_uneven_tables(folder: Folder) -> None:
    """To read the splits that have their table would leave the others out."""
    tables = split_folders_without_one_table(folder.names)
    has_split_tables = any(split_of_folder(name) and is_table(name) for name in folder.names)
    if tables and has_split_tables and not folder.has_pair_folders:
        counts = ", and ".join(f"{name} has {count or 'none'}" for name, count in tables.items())
        raise SymNetError(
            f"each split's folder in {folder.path} needs one label table, but {counts}. "
            "A .txt file does not count there, so name such a table .csv"
        )


def _check_splits(table: Table, are_used: bool) -> None:
    if not are_used:
        if "split" in table.columns:
            table.columns[UNCHECKED_SPLIT] = table.columns.pop("split")
        return
    for row, cell in enumerate(table.columns.get("split", ())):
        if cell == SKIPPED:
            table.blame(row, Fault("no split", "it had a fault when the table was split, and so has no split"))
        elif not cell and "split" not in table.headings:
            message = "the other files' names give their splits, but this one's does not; put train, val or test in it"
            table.blame(row, Fault("no split", message))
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
    on_disk = {folder.name.replace(" ", "_"): folder.name for folder in sorted(root.glob("images/*"))}
    paths = [name.split("/", 2) for name in table.columns["image"]]
    found = ["/".join([top, on_disk.get(folder, folder), *rest]) for top, folder, *rest in paths]
    if found != table.columns["image"]:
        table.columns.update(id=["/".join(parts[1:]) for parts in paths], image=found)
    if not table.lines:
        raise SymNetError(f"no record of {path} has a pair that is listed in {splits}")
    return Labels(table, listed, sorted([*root.glob("features.t7"), *root.glob("*_featurers.t7")]))  # sic
