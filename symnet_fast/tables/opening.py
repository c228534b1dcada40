"""Opens a table, whatever holds it: a file, a folder of shards, or memory."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from symnet_fast.errors import SymNetError, log
from symnet_fast.files import is_path, name_of, require_file
from symnet_fast.formats.folders import file_names, in_natural_order, shard_names, split_in_name, split_of_folder
from symnet_fast.formats.suffixes import TARS, has_suffix
from symnet_fast.limits import MOST_TABLE_BYTES
from symnet_fast.options.shared import TableOrPath
from symnet_fast.tables.cells import checked, text_of_batch
from symnet_fast.tables.columnar import Columnar
from symnet_fast.tables.columns import Columns, MissingColumns
from symnet_fast.tables.container import ROWS_AT_ONCE, Container
from symnet_fast.tables.delimited import Delimited
from symnet_fast.tables.frames import Frame, as_arrow
from symnet_fast.tables.json_lines import JsonLines
from symnet_fast.tables.parquet import Parquet
from symnet_fast.tables.table import Table, joined
from symnet_fast.tables.tars import Tar
from symnet_fast.tables.workbooks import Workbook

# By their suffixes. A tar shard may have a Parquet file of metadata beside it, so it comes first.
CONTAINERS: dict[tuple[str, ...], type[Container]] = {
    TARS: Tar,
    (".parquet",): Parquet,
    (".csv", ".tsv", ".txt"): Delimited,
    (".jsonl", ".ndjson"): JsonLines,
    (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"): Workbook,
}


@dataclass(frozen=True)
class OpenTable:
    """A table's containers, in order. Each gives Arrow batches, which this also reads as text."""

    path: Path
    containers: Sequence[Container]
    ids_are_places: bool = False

    @property
    def has_photos(self) -> bool:
        """Says whether they are inside the table."""
        return self.containers[0].has_photos

    def read(self, columns: Columns) -> Table:
        """Returns all the rows. Those of several files are numbered on from one file to the next."""
        for container in self.containers:
            if not container.is_shard and not isinstance(container, Frame):
                _require_size(container.path)
        table = checked(joined(self.path, list(self._pieces(columns, ROWS_AT_ONCE))), columns)
        if not (self.has_photos and columns.takes_photos_inside):
            return table
        ids = table.columns.get("id") or table.columns["image"]
        if len(set(ids)) < len(ids) and self.may_number_its_rows(columns):
            return self.with_places_as_ids().read(columns)
        return replace(table, photos=self.photos)

    def pieces(self, columns: Columns, rows: int = ROWS_AT_ONCE) -> Iterator[Table]:
        """Streams the rows. A column that has appeared stays."""
        earlier = None
        for piece in self._pieces(columns, rows):
            earlier = checked(piece, columns, earlier)
            yield earlier

    def photos(self) -> Iterator[bytes | None]:
        return chain.from_iterable(container.photos() for container in self.containers)

    def has_columns(self, columns: Columns) -> bool:
        with suppress(MissingColumns):
            return bool(next(self.pieces(replace(columns, keeps_faults=True), rows=1)))
        return False

    def may_number_its_rows(self, columns: Columns) -> bool:
        """Each row with a photo inside is another photo, whatever its name. Ids that the user chose stay."""
        return (
            self.has_photos and columns.takes_photos_inside and "id" not in columns.renamed and not self.ids_are_places
        )

    def with_places_as_ids(self) -> "OpenTable":
        example = self.containers[0].place_of(1)
        log.info(f"note: the photos' ids in {self.path} repeat, so each row's id is its place, such as {example!r}")
        return replace(self, ids_are_places=True)

    def _pieces(self, columns: Columns, rows: int) -> Iterator[Table]:
        first = self.containers[0]
        if isinstance(first, Columnar):  # which need not be read to know
            header = [*first.schema.names, *(["image"] if first.has_photos and columns.takes_photos_inside else [])]
            if not columns.are_in(header):
                raise columns.missing_from(self.path, list(dict.fromkeys(header)))
        has_splits = "split" in columns.optional and len({split_in_name(own.name) for own in self.containers}) > 1
        is_empty = True
        for container in self.containers:
            for batch in container.batches_to_read(columns, rows):
                piece = text_of_batch(batch, container, columns)
                if has_splits:
                    piece.columns.setdefault("split", [split_in_name(container.name)] * len(piece))
                if self.ids_are_places:
                    piece.columns["id"] = list(map(container.place_of, batch.lines))
                is_empty = False
                yield piece
        if is_empty:
            raise SymNetError(f"{self.path} has no rows")


def open_table(source: TableOrPath, encoding: str | None = None, names: Sequence[str] | None = None) -> OpenTable:
    """Nothing is read yet. A folder stands for its `table_names`, and `names` spares listing it again."""
    if not is_path(source):
        return OpenTable(name_of(source), [Frame(name_of(source), as_arrow(source))])
    path = Path(source)
    if path.is_dir() and (found := table_names(file_names(path) if names is None else names)):
        containers = [_container_of(name)(path / name, name=name, encoding=encoding) for name in found]
        # A downloader leaves an empty shard where all its downloads failed.
        return OpenTable(path, [own for own in containers if not own.is_empty] or containers)
    return OpenTable(path, [_container_of(path)(require_file(path), encoding=encoding)])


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
    return open_table(source, encoding).read(Columns(required, optional, may_be_empty, with_others))


def is_table(path: Path | str) -> bool:
    return any(has_suffix(path, suffixes) for suffixes in CONTAINERS)


def table_names(names: Sequence[str]) -> list[str]:
    """Returns those of a folder's files that make one table: its shards, or the one table in each split's folder."""
    for suffixes, container in CONTAINERS.items():
        if container.is_shard and (shards := shard_names(names, suffixes)):
            return in_natural_order(shards)
    tables = [name for name in names if name.count("/") == 1 and split_of_folder(name) and is_table(name)]
    tables = [name for name in tables if not has_suffix(name, ".txt")]  # a photo's caption, or a note
    folders = {name.partition("/")[0] for name in tables}
    return tables if len(folders) == len(tables) else []


def _container_of(path: Path | str) -> type[Container]:
    return next((container for suffixes, container in CONTAINERS.items() if has_suffix(path, suffixes)), Delimited)


def _require_size(path: Path) -> None:
    if (size := path.stat().st_size) > MOST_TABLE_BYTES:
        raise SymNetError(
            f"{path} has {size / 2**30:.1f} GiB, and the limit for a table that is read whole is "
            f"{MOST_TABLE_BYTES >> 30} GiB; remove its unused columns or some rows"
        )
