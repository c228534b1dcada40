"""Reads a data set's labels from a table or from one of the field's folder layouts. Each gives the same Table."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from symnet_fast.datasets.attribute_sets import read_attribute_set
from symnet_fast.datasets.classes import ClassTable, as_class_table
from symnet_fast.datasets.dataset import Labels
from symnet_fast.datasets.pair_lists import read_lists, split_folder
from symnet_fast.errors import SymNetError, quoted
from symnet_fast.features.boxes import BOX_COLUMNS
from symnet_fast.features.listing import list_images
from symnet_fast.files import StrPath, folder_of
from symnet_fast.formats.pickles import read_torch_file
from symnet_fast.formats.table import MissingColumns, Table, read_table
from symnet_fast.options.groups import NamedColumns, TableOrPath

_METADATA_KEYS = {"image": "image", "attribute": "attr", "object": "obj", "split": "set"}


def read_labels(
    data: TableOrPath,
    optional: tuple[str, ...] = (),
    classes: StrPath | ClassTable | None = None,
    named: NamedColumns = NamedColumns(),
) -> Labels:
    """`optional` names the columns of a table that will be used, since only those need be filled in.

    `classes` is a class x attribute table, which gives each image the attributes of its object.
    """
    if named.attribute_columns and classes is not None:
        raise SymNetError("give `attribute_column` or `classes`, not both")
    if named != NamedColumns() and folder_of(data) is not None:
        raise SymNetError(f"{data} is a folder, so `attribute_column` and `object_column` do not apply")
    if named != NamedColumns():
        labels = _with_named_columns(data, ("split", *optional), named, by_class=classes is not None)
    elif (folder := folder_of(data)) is None:
        labels = Labels(_label_table(data, ("split", *optional), by_class=classes is not None))
    elif (folder / "train_pairs.txt").exists() or any(folder.glob("*/train_pairs.txt")):
        labels = _benchmark(split_folder(folder).resolve())
    else:
        labels = read_attribute_set(folder) or Labels(_pair_folders(folder))
    return labels if classes is None else replace(labels, classes=as_class_table(classes))


def _label_table(source: TableOrPath, optional: tuple[str, ...], by_class: bool) -> Table:
    def read(*required: str, also: tuple[str, ...] = ()) -> Table:
        return read_table(source, required, (*optional, *also), may_be_empty=("attributes", *BOX_COLUMNS))

    if by_class:
        with suppress(MissingColumns):
            table = read("class")
            table.columns["object"] = table.columns.pop("class")
            return table
        return read("object")
    try:
        return read("attribute", "object")
    except MissingColumns as error:
        with suppress(MissingColumns):
            table = read("attributes", also=("object",))
            table.columns.setdefault("object", [""] * len(table))
            return table
        raise MissingColumns(
            f"{error}. For several attributes an image, name the column 'attributes', or give `classes`"
        ) from None


def _with_named_columns(source: TableOrPath, optional: tuple[str, ...], named: NamedColumns, by_class: bool) -> Labels:
    """Several attribute columns are groups, and then the table need have no objects."""
    groups = tuple(named.attribute_columns) if len(named.attribute_columns) > 1 else ()
    of_groups = [name.casefold() for name in groups]
    roles = {} if groups or by_class else {"attribute": next(iter(named.attribute_columns), "attribute").casefold()}
    if named.object_column or not groups:
        roles["object"] = (named.object_column or "object").casefold()
    table = read_table(
        source,
        (*of_groups, *roles.values()),
        (*optional, *["object"] * ("object" not in roles)),
        may_be_empty=(*of_groups, *BOX_COLUMNS),
    )
    table.columns.update({role: table.columns[column] for role, column in roles.items()})
    table.columns.setdefault("object", [""] * len(table))
    return Labels(table, groups=groups)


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
    if not table.lines:
        raise SymNetError(f"no record of {path} has a pair that is listed in {splits}")
    return Labels(table, listed, sorted([*root.glob("features.t7"), *root.glob("*_featurers.t7")]))  # sic


def _pair_folders(folder: Path) -> Table:
    inner = "images/" if (folder / "images").is_dir() else ""
    images = list_images(folder / inner).names
    pairs = [name.partition("/")[0].split("_") if "/" in name else [] for name in images]
    if odd := {
        name.partition("/")[0] for name, pair in zip(images, pairs, strict=True) if len(pair) != 2 or not all(pair)
    }:
        raise SymNetError(
            f"{folder / inner} must hold only folders named <attribute>_<object>, with one underscore, "
            f"but it has {quoted(sorted(odd))}; rename them, or give a label table"
        )
    columns = {
        "attribute": [a for a, _ in pairs],
        "object": [o for _, o in pairs],
        "image": [inner + name for name in images],
    }
    return Table(folder, list(range(1, len(images) + 1)), columns, unit="image")
