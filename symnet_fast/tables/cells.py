"""Reads the cells of an Arrow batch as text, and finds the rows that cannot be used."""

import json
import posixpath
from itertools import islice
from typing import Any

from symnet_fast import storage
from symnet_fast.errors import SymNetError, quoted
from symnet_fast.faults import Fault, empty_cell
from symnet_fast.formats.suffixes import IMAGES, has_suffix
from symnet_fast.formats.text import ERROR_VALUES, as_written, clean, text_of, with_slashes
from symnet_fast.tables.columnar import Columnar
from symnet_fast.tables.columns import Columns
from symnet_fast.tables.container import Container, RowBatch
from symnet_fast.tables.records import AS_JSON
from symnet_fast.tables.table import Table

_MAY_BE_LISTS = ("attribute", "attributes", "other box")  # a list becomes JSON
_LOOKS_ON_S3 = 8


def text_of_batch(batch: RowBatch, container: Container, columns: Columns) -> Table:
    header = batch.cells.column_names
    found = columns.places_in(header)
    if repeated := [header[places[0]] for places in found.values() if len(places) > 1]:
        raise SymNetError(
            f"{container.path} has more than one column named {quoted(repeated)}; remove or rename the others"
        )
    headings = {name: header[place] for name, (place,) in found.items()}
    whole_header = container.schema.names if isinstance(container, Columnar) else header
    table = Table(
        container.path,
        list(batch.lines),
        {},
        container.unit,
        {},
        dict(batch.faults),
        headings,
        whole_header,
        (),
        columns,
        container.folder,
    )
    for name, (place,) in found.items():
        table.columns[name] = [_cell(table, row, name, value) for row, value in enumerate(_values(batch, place))]
    if columns.image_pattern:
        table.columns["image"] = columns.images_of(table.columns, len(table))
        needs_ids = "id" in columns.optional and "id" not in table.columns
        if needs_ids and (ids := columns.ids_without_secrets(table.columns, len(table))):
            table.columns["id"] = ids
    if "image" in table.columns and "/" in container.name and (columns.image_pattern or not container.has_photos):
        table.columns["image"] = _from_the_top(container, table.columns["image"], bool(columns.image_pattern))
    if columns.with_others:
        taken = {place for (place,) in found.values()}
        for place, heading in enumerate(map(clean, header)):
            if heading and place not in taken:
                while heading in table.others:  # a repeated one stays
                    heading += " "
                table.others[heading] = list(map(_as_key, _values(batch, place)))
    return table


def checked(table: Table, columns: Columns, earlier: Table | None = None) -> Table:
    """Refuses a table that lacks a column, and blames the rows that lack a cell. `earlier` is the piece before."""
    for name in earlier.columns if earlier else ():
        table.columns.setdefault(name, [""] * len(table))
    heading = clean(table.headings.get("image", "image"))
    is_certain = columns.image_pattern or heading.casefold() == "image" or (earlier and "image" in earlier.columns)
    if not is_certain and not any(
        has_suffix(cell, IMAGES) or _is_url_of_photo(cell) for cell in table.columns["image"]
    ):
        table.others[heading] = table.columns.pop("image")  # a column such as `path` may be anything
    if not table.columns.keys() >= columns.needed.keys():
        raise columns.missing_from(table.path, table.header, table.columns)
    for name in (*columns.required, *columns.optional):
        if name not in columns.may_be_empty:
            for row in (row for row, cell in enumerate(table.columns.get(name, ())) if not cell):
                table.blame(row, empty_cell(columns.renamed.get(name, name)))
    if table.faults and not columns.keeps_faults:
        raise SymNetError(str(next(iter(table.placed_faults().values()))))
    return table


def _from_the_top(container: Container, paths: list[str], are_of_pattern: bool) -> list[str]:
    """Returns the paths of a file in a subfolder as the whole table has them. A shard's or a pattern's may be so."""
    beside = (container.path.parent / with_slashes(path) for path in paths if not storage.is_url(path))
    if storage.is_on_s3(container.path):  # where each look is a request
        beside = (path for path in islice(beside, _LOOKS_ON_S3))
    if (container.is_shard or are_of_pattern) and not any(map(storage.is_file, beside)):
        return paths
    folder = posixpath.dirname(container.name)
    return [path if not path or storage.is_url(path) else posixpath.join(folder, path) for path in paths]


def _is_url_of_photo(cell: str) -> bool:
    return storage.is_url(cell) and has_suffix(cell.partition("?")[0], IMAGES)


def _values(batch: RowBatch, place: int) -> list[Any]:
    values = batch.cells[place].to_pylist()
    return json.loads(f"[{','.join(values)}]") if batch.cells.field(place).metadata == AS_JSON else values


def _cell(table: Table, row: int, name: str, value: Any) -> str:
    if isinstance(value, bytes | dict | list):
        if name in _MAY_BE_LISTS and isinstance(value, list):
            return json.dumps([_as_key(item) for item in value if item is not None])
        if name in _MAY_BE_LISTS and isinstance(value, dict) and value.keys() == {"choices"}:  # Label Studio's
            return json.dumps(value)
        raise SymNetError(f"{table.where(row)}: the {name} must be text or a number, not {type(value).__name__}")
    is_key = name in ("id", "image") or name.startswith("{")
    cell = _as_key(value) if is_key or value is None else clean(str(value))
    if "\n" in cell and table.unit == "line" and name != "attributes":
        raise SymNetError(f"{table.where(row)}: the {name} spans lines; look for an unclosed quote above")
    if cell in ERROR_VALUES:
        message = f"the {table.headings[name]} is {cell}, a spreadsheet's error; correct it"
        table.blame(row, Fault("a spreadsheet's error", message))
    return cell


def _as_key(value: object) -> str:
    if value is None or isinstance(value, bytes | dict | list):
        return ""
    return as_written(text_of(value))
