"""Reads tables as people save them, or in memory. Every cell becomes text."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa

from symnet_fast.errors import SymNetError, quoted
from symnet_fast.files import folder_of, is_path, name_of, require_file
from symnet_fast.formats import records, suffixes, tars
from symnet_fast.formats.columns import Columns, MissingColumns
from symnet_fast.formats.folders import by_number, file_names, shard_names, split_in_name
from symnet_fast.formats.frames import as_arrow
from symnet_fast.formats.grids import read_grid
from symnet_fast.formats.suffixes import has_suffix
from symnet_fast.formats.text import as_written, clean, text_of
from symnet_fast.formats.workbooks import ERROR_VALUES
from symnet_fast.limits import MOST_TABLE_BYTES
from symnet_fast.options.shared import TableOrPath

_MAY_BE_LISTS = ("attribute", "attributes", "other box")  # a list becomes JSON


@dataclass(frozen=True)
class Table:
    """Labels are cleaned. Ids, paths and the other columns are as written."""

    path: Path
    lines: list[int]  # where each row ends in the file, for messages
    columns: dict[str, list[str]]
    unit: str = "line"  # what `lines` counts
    others: dict[str, list[str]] = field(default_factory=dict)  # by heading
    faults: dict[int, str] = field(default_factory=dict)  # by line
    stored: Callable[[int], bytes | None] | None = None  # by line, the images that are inside the table
    found_with: Columns | None = None  # what was looked for, if it was read from a table
    headings: Sequence[str] = ()  # of the columns that were met in it, read or not

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, row: int) -> str:
        return f"{self.path}, {self.unit} {self.lines[row]}"

    def only(self, rows: Iterable[int]) -> "Table":
        kept = list(rows)
        columns, others = (
            {name: [cells[row] for row in kept] for name, cells in own.items()} for own in (self.columns, self.others)
        )
        lines = [self.lines[row] for row in kept]
        faults = {line: self.faults[line] for line in lines if line in self.faults}
        return replace(self, lines=lines, columns=columns, others=others, faults=faults)


class _Row(NamedTuple):
    line: int
    header: tuple[str, ...]  # records need not all have the same
    values: Sequence[Any]


def read_table(
    source: TableOrPath,
    required: Sequence[str],
    optional: Sequence[str] = (),
    *,
    may_be_empty: Collection[str] = (),
    with_others: bool = False,
    encoding: str | None = None,
) -> Table:
    """Returns the named columns, which must be filled in on every row that is not blank."""
    return whole_table(source, Columns(required, optional, may_be_empty, with_others, encoding=encoding))


def whole_table(source: TableOrPath, columns: Columns) -> Table:
    is_text = is_path(source) and not folder_of(source) and not has_suffix(str(source), (".parquet", *suffixes.TARS))
    if is_text and (size := require_file(source).stat().st_size) > MOST_TABLE_BYTES:
        raise SymNetError(
            f"{source} has {size / 2**30:.1f} GiB, and the limit for a table that is read whole is "
            f"{MOST_TABLE_BYTES >> 30} GiB; remove its unused columns or some rows"
        )
    (table,) = table_pieces(source, columns, rows=None)
    return table


def headings_of(source: TableOrPath, table: Table) -> Sequence[str]:
    """Returns all those of the `source` that the `table` was read from. Of columnar data, only some were met."""
    if not is_path(source):
        return as_arrow(source).column_names
    first = files_of(source)[0]
    if not has_suffix(first, ".parquet"):
        return table.headings
    with records.reading_parquet(first) as file:
        return file.schema_arrow.names


def has_columns(source: TableOrPath, columns: Columns) -> bool:
    with suppress(MissingColumns):
        return bool(next(table_pieces(source, replace(columns, keeps_faults=True), rows=1)))
    return False


def table_pieces(source: TableOrPath, columns: Columns, rows: int | None) -> Iterator[Table]:
    """Streams a table, that many rows at a time. A folder stands for its Parquet or tar shards."""
    return _pieces(*_opened(source, columns), columns, rows)


def table_of(batch: pa.Table, path: Path, first_row: int, columns: Columns) -> Table:
    """Some rows of a Parquet file, already in memory. `first_row` counts from 0."""
    return next(_pieces(*_held(batch, path, first_row, columns), columns, None))


def shards_of(folder: Path, names: Sequence[str] | None = None) -> list[Path]:
    """A tar shard may have a Parquet file of metadata beside it, so those come first."""
    names = file_names(folder) if names is None else names
    found = shard_names(names, suffixes.TARS) or shard_names(names, ".parquet")
    return [folder / name for name in sorted(found, key=by_number)]


def files_of(source: TableOrPath) -> list[Path]:
    return (shards_of(folder) if (folder := folder_of(source)) else None) or [require_file(source)]


def stored_image_column(schema: pa.Schema) -> str | None:
    """The one named image, or else the only one that holds files."""
    holding = [own.name for own in schema if records.holds_images(own.type)]
    if named := [name for name in schema.names if clean(name).casefold() == "image"]:
        return named[0] if named[0] in holding else None
    usual = [name for name in holding if f".{name}".lower() in (*suffixes.IMAGES, ".img", ".image_bytes", ".bytes")]
    return next(iter(usual or [name for name in holding if pa.types.is_struct(schema.field(name).type)]), None)


def headings_to_read(schema: pa.Schema, columns: Columns) -> list[str]:
    """Without the images that are inside."""
    header = ["" if records.holds_images(own.type) else own.name for own in schema]
    wanted = {place for places in columns.places_in(header).values() for place in places}
    return [
        own.name
        for place, own in enumerate(schema)
        if place in wanted or (columns.with_others and header[place] and not pa.types.is_nested(own.type))
    ]


def _opened(source: TableOrPath, columns: Columns) -> tuple[Table, Iterator[_Row]]:
    """A table with no rows yet, and its rows."""
    if not is_path(source):
        return _held(as_arrow(source), name_of(source), 0, columns)
    path, files = Path(source), files_of(source)
    if has_suffix(files[0], suffixes.TARS):
        stored = records.StoredImages(lambda: tars.tar_images(files))
        samples = _with_splits(path, files, tars.tar_records)
        return Table(path, [], {}, "sample", stored=stored), _of_records(enumerate(samples, 1))
    if has_suffix(files[0], ".parquet"):
        return _parquet(path, files, columns)
    if has_suffix(path, suffixes.JSON_LINES):
        return Table(path, [], {}), _of_records(records.json_records(path))
    grid = read_grid(path, columns)
    header = tuple(grid.header)
    return Table(path, [], {}, grid.unit), (_Row(line, header, cells) for line, cells in grid.rows)


def _parquet(path: Path, files: list[Path], columns: Columns) -> tuple[Table, Iterator[_Row]]:
    with records.reading_parquet(files[0]) as file:
        inside = _images_to_read(file.schema_arrow, path, columns)

    def headings(own: pa.Schema) -> list[str]:
        has_paths = inside in own.names and pa.types.is_struct(kind := own.field(inside).type) and kind.num_fields > 1
        return [*headings_to_read(own, columns), *[f"{inside}.path"] * has_paths] or own.names[:1]

    stored = records.StoredImages(lambda: records.parquet_images(files, inside)) if inside else None
    rows = _with_splits(path, files, lambda shards: _records_in(records.parquet_batches(shards, headings)))
    return Table(path, [], {}, "row", stored=stored), _of_columnar(rows, 0, inside, path)


def _with_splits(
    folder: Path, shards: list[Path], read: Callable[[list[Path]], Iterator[records.Record]]
) -> Iterator[records.Record]:
    """Where the shards' names tell several splits apart, those serve the rows that have no column for it."""
    splits = {shard: split_in_name(shard.relative_to(folder).as_posix()) for shard in shards} if len(shards) > 1 else {}
    if len(set(splits.values())) < 2:
        yield from read(shards)
        return
    for shard, split in splits.items():
        for record in read([shard]):
            yield record if "split" in map(str.casefold, record) else record | {"split": split}


def _held(table: pa.Table, path: Path, first_row: int, columns: Columns) -> tuple[Table, Iterator[_Row]]:
    inside = _images_to_read(table.schema, path, columns)
    stored = (lambda line: records.bytes_in(table[inside][line - first_row - 1].as_py())) if inside else None
    batches = table.select(
        [*headings_to_read(table.schema, columns), *filter(None, [inside])] or [0][: table.num_columns]
    )
    return Table(path, [], {}, "row", stored=stored), _of_columnar(
        _records_in(batches.to_batches(256)), first_row, inside, path
    )


def _images_to_read(schema: pa.Schema, path: Path, columns: Columns) -> str | None:
    """It also refuses a schema that lacks a column."""
    is_wanted = "image" in (*columns.required, *columns.optional) and not columns.image_pattern
    inside = stored_image_column(schema) if is_wanted else None
    if not columns.are_in(header := [*schema.names, *["image"] * bool(inside)]):
        raise columns.missing_from(path, list(dict.fromkeys(header)))
    return inside


def _records_in(batches: Iterable[pa.RecordBatch]) -> Iterator[records.Record]:
    return (record for batch in batches for record in batch.to_pylist())


def _of_columnar(rows: Iterable[records.Record], first_row: int, inside: str | None, path: Path) -> Iterator[_Row]:
    """An image that is inside is named by its own path, or by a column of paths, or else by its place."""
    numbered = enumerate(rows, start=first_row + 1)

    def named(line: int, record: records.Record) -> tuple[int, records.Record]:
        own = record.pop(inside or "", None)
        places = _places_of_paths(tuple(record))
        name = (own.get("path") if isinstance(own, dict) else None) or (places and [*record.values()][places[0]])
        return line, record | {"image": name or f"{path.name}#{line - 1}"}

    return _of_records(numbered if inside is None else (named(*row) for row in numbered))


@cache
def _places_of_paths(header: tuple[str, ...]) -> list[int]:
    return Columns(["image"]).places_in(header).get("image", [])


def _of_records(numbered: Iterable[tuple[int, records.Record]]) -> Iterator[_Row]:
    return (_Row(line, tuple(record), list(record.values())) for line, record in numbered)


def _pieces(empty: Table, rows: Iterator[_Row], columns: Columns, count: int | None) -> Iterator[Table]:
    gatherer, pieces = _Gatherer(empty, columns), 0
    while len(table := gatherer.table_of(islice(rows, count))):
        pieces += 1
        yield table
    if not pieces:
        raise SymNetError(f"{empty.path} has no rows")


class _Gatherer:
    """Turns rows into tables. A column that has appeared stays."""

    def __init__(self, empty: Table, columns: Columns) -> None:
        self._empty, self._columns = replace(empty, found_with=columns), columns
        self._names: dict[str, None] = {}
        self._lists_images = False
        self._places: dict[tuple[str, ...], tuple[dict[str, int], dict[str, int]]] = {}

    def table_of(self, rows: Iterable[_Row]) -> Table:
        table = replace(self._empty, lines=[], columns={name: [] for name in self._names}, others={}, faults={})
        for row in rows:
            named, others = self._places.get(row.header) or self._find_places(row.header)
            if len(row.values) > len(row.header):
                table.faults[row.line] = (
                    f"{len(row.values)} cells under {len(row.header)} column names; "
                    "put quotes around a cell that contains the separator"
                )
            cells = {name: self._cell(row, name, row.values[place]) for name, place in named.items()}
            if not ERROR_VALUES.isdisjoint(cells.values()):
                name = next(name for name, cell in cells.items() if cell in ERROR_VALUES)
                fault = f"the {row.header[named[name]]} is {cells[name]}, a spreadsheet's error; correct it"
                table.faults.setdefault(row.line, fault)
            if self._columns.image_pattern:
                cells["image"] = self._columns.image_of(cells)
            _append(table.columns, cells, len(table))
            if others:
                _append(table.others, {name: _as_key(row.values[place]) for name, place in others.items()}, len(table))
            table.lines.append(row.line)
        for cells_of_column in table.others.values():
            cells_of_column += [""] * (len(table) - len(cells_of_column))
        self._names = dict.fromkeys(table.columns)
        table = replace(table, headings=list(dict.fromkeys(chain.from_iterable(self._places))))
        return self._checked(table) if len(table) else table

    def _find_places(self, header: tuple[str, ...]) -> tuple[dict[str, int], dict[str, int]]:
        found = self._columns.places_in(header)
        if repeated := [header[places[0]] for places in found.values() if len(places) > 1]:
            raise SymNetError(
                f"{self._empty.path} has more than one column named {quoted(repeated)}; remove or rename the others"
            )
        named, others = {name: places[0] for name, places in found.items()}, dict[str, int]()
        for place, heading in enumerate(map(clean, header if self._columns.with_others else ())):
            if heading and place not in named.values():
                others[heading + " " * sum(own.rstrip() == heading for own in others)] = place  # a repeated one stays
        self._places[header] = named, others
        return named, others

    def _cell(self, row: _Row, name: str, value: Any) -> str:
        if not isinstance(value, str):
            if isinstance(value, dict) and value.keys() == {"choices"} and name in _MAY_BE_LISTS:  # Label Studio's
                return json.dumps(value)
            if isinstance(value, list) and name in _MAY_BE_LISTS:
                return json.dumps([_as_key(item) for item in value if item is not None])
            if isinstance(value, bytes | dict | list):
                raise SymNetError(
                    f"{self._where(row)}: the {name} must be text or a number, not {type(value).__name__}"
                )
        is_key = name in ("id", "image") or name.startswith("{")
        cell = _as_key(value) if is_key else "" if value is None else clean(str(value))
        if "\n" in cell and self._empty.unit == "line" and name != "attributes":
            raise SymNetError(f"{self._where(row)}: the {name} spans lines; look for an unclosed quote above")
        return cell

    def _where(self, row: _Row) -> str:
        return f"{self._empty.path}, {self._empty.unit} {row.line}"

    def _doubt_images(self, table: Table) -> None:
        """A column such as `path` is taken for the images only if its first cells name some."""
        if self._columns.image_pattern or self._lists_images or "image" not in table.columns:
            return
        heading = clean(next(header[named["image"]] for header, (named, _) in self._places.items() if "image" in named))
        names_some = any(has_suffix(cell, suffixes.IMAGES) for cell in table.columns["image"])
        if not (names_some or heading.casefold() == "image"):
            table.others[heading] = table.columns.pop("image")
        self._lists_images = "image" in table.columns

    def _checked(self, table: Table) -> Table:
        columns = self._columns
        self._doubt_images(table)
        if not table.columns.keys() >= columns.needed.keys():
            raise columns.missing_from(table.path, table.headings, table.columns)
        for name in (*columns.required, *columns.optional):
            if name not in columns.may_be_empty and "" in (cells := table.columns.get(name, [])):
                fault = f"the {columns.renamed.get(name, name)} is empty; fill it in or remove the row"
                table.faults.update(
                    {
                        line: table.faults.get(line, fault)
                        for line, cell in zip(table.lines, cells, strict=True)
                        if not cell
                    }
                )
        if table.faults and not columns.keeps_faults:
            raise SymNetError(f"{table.path}, {table.unit} {min(table.faults)}: {table.faults[min(table.faults)]}")
        return table


def _append(columns: dict[str, list[str]], cells: Mapping[str, str], earlier_rows: int) -> None:
    if cells.keys() != columns.keys():
        columns.update({name: [] for name in cells if name not in columns})
        for column in columns.values():
            column += [""] * (earlier_rows - len(column))
    for name, column in columns.items():
        column.append(cells.get(name, ""))


def _as_key(value: object) -> str:
    if value is None or isinstance(value, bytes | dict | list):
        return ""
    return as_written(text_of(value))
