"""Opens a table, whatever holds it: a file, a folder of shards, or memory."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from symnet_fast import storage
from symnet_fast.errors import SymNetError, log
from symnet_fast.files import is_path, name_of, require_input
from symnet_fast.formats.folders import file_names, in_natural_order, shard_names, split_of_folder, splits_in_names
from symnet_fast.formats.suffixes import TARS, has_suffix
from symnet_fast.limits import MOST_TABLE_BYTES
from symnet_fast.options.shared import TableOrPath
from symnet_fast.tables.cells import checked, text_of_batch
from symnet_fast.tables.columnar import Columnar
from symnet_fast.tables.columns import Columns, MissingColumns
from symnet_fast.tables.container import ROWS_AT_ONCE, Container
from symnet_fast.tables.delimited import Delimited
from symnet_fast.tables.frames import Frame, as_arrow
from symnet_fast.tables.ids import id_clashes, repeated_ids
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
        """Says whether any are inside the table."""
        return any(container.has_photos for container in self.containers)

    @property
    def is_in_split_folders(self) -> bool:
        return any(split_of_folder(container.name) for container in self.containers)

    def gives_photos(self, columns: Columns) -> bool:
        """Says whether a reading of these columns takes photos from inside the table."""
        return columns.takes_photos_inside and self.has_photos

    def read(self, columns: Columns) -> Table:
        """Returns all the rows. Those of several files are numbered on from one file to the next."""
        for container in self.containers:
            if not container.is_shard and not isinstance(container, Frame):
                _require_size(container.path)
        table = checked(joined(self.path, list(self._pieces(columns, ROWS_AT_ONCE))), columns)
        if "image" in table.columns and self.needs_places_as_ids(columns, repeated_ids([table])):
            return self.with_places_as_ids().read(columns)
        return replace(table, photos=self.photos) if self.gives_photos(columns) else table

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

    def needs_places_as_ids(self, columns: Columns, repeated: set[int]) -> bool:
        """Says whether its `repeated_ids` must give way. Ids that the user chose stay."""
        if not repeated or self.ids_are_places or "id" in columns.renamed:
            return False
        if self.gives_photos(columns):  # each row is then another photo, whatever its name
            return True
        return self.is_in_split_folders and any(id_clashes(self.pieces(columns), repeated))  # each may count from 0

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
        names = [container.name for container in self.containers]
        splits = splits_in_names(names) if "split" in columns.optional else None
        is_empty = True
        for place, container in enumerate(self.containers):
            for batch in container.batches_to_read(columns, rows):
                piece = text_of_batch(batch, container, columns)
                if splits:
                    piece.columns.setdefault("split", [splits[place]] * len(piece))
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
    if storage.is_folder(path) and (found := table_names(file_names(path) if names is None else names)):
        containers = [_container_of(name)(path / name, name=name, encoding=encoding) for name in found]
        # A downloader leaves an empty shard where all its downloads failed.
        return OpenTable(path, [container for container in containers if not container.is_empty] or containers)
    return OpenTable(path, [_container_of(path)(require_input(path), encoding=encoding)])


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
    if split_folders_without_one_table(names):
        return []
    tables = _tables_one_folder_down(names)
    # Under the same name, a table in a folder such as holdout/ is one more part. Its rows must not vanish.
    file_names_in_use = {Path(name).name for name in tables if split_of_folder(name)}
    return [name for name in tables if split_of_folder(name) or Path(name).name in file_names_in_use]


def split_folders_without_one_table(names: Sequence[str]) -> dict[str, int]:
    """Returns each one's number of tables."""
    counts = Counter(name.partition("/")[0] for name in _tables_one_folder_down(names))
    folders = dict.fromkeys(name.partition("/")[0] for name in names if split_of_folder(name))
    return {folder: counts[folder] for folder in folders if counts[folder] != 1}


def _tables_one_folder_down(names: Sequence[str]) -> list[str]:
    """A .txt file is taken for a photo's caption, or a note."""
    return [name for name in names if name.count("/") == 1 and is_table(name) and not has_suffix(name, ".txt")]


def _container_of(path: Path | str) -> type[Container]:
    return next((container for suffixes, container in CONTAINERS.items() if has_suffix(path, suffixes)), Delimited)


def _require_size(path: Path) -> None:
    if (size := storage.size_and_version(path)[0]) > MOST_TABLE_BYTES:
        raise SymNetError(
            f"{path} has {size / 2**30:.1f} GiB, and the limit for a table that is read whole is "
            f"{MOST_TABLE_BYTES >> 30} GiB; remove its unused columns or some rows"
        )
