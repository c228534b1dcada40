"""What every format of table gives: its rows, as Arrow batches."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from itertools import islice
from pathlib import Path
from typing import ClassVar, Self, TypeVar

import pyarrow as pa

from symnet_fast.faults import Fault
from symnet_fast.tables.columns import Columns

Item = TypeVar("Item")

ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class RowBatch:
    cells: pa.Table  # headings may repeat, or be empty
    lines: Sequence[int]  # where each row ends in its file, from 1
    faults: Mapping[int, Fault] = field(default_factory=dict)  # by line


@dataclass(frozen=True)
class Container(ABC):
    """One file of a table, or a table in memory. A new format needs only `batches`."""

    unit: ClassVar[str] = "row"  # what `RowBatch.lines` counts
    is_shard: ClassVar[bool] = False  # whether a folder of such files is one table

    path: Path
    _: KW_ONLY
    name: str = ""  # its path within the folder that the user gave
    encoding: str | None = None  # as the user named it

    @abstractmethod
    def batches(self, columns: Columns, rows: int) -> Iterator[RowBatch]:
        """Yields every column with its own type, at most `rows` at a time. `columns` shows which row is the header."""

    def batches_to_read(self, columns: Columns, rows: int) -> Iterator[RowBatch]:
        """Yields at least these columns, to be read as text. A photo that is inside has only its name, as `image`."""
        return self.batches(columns, rows)

    @property
    def has_photos(self) -> bool:
        return False

    @property
    def is_empty(self) -> bool:
        """Says whether a folder's table should pass over this shard."""
        return False

    def photos(self) -> Iterator[bytes | None]:
        """Yields the file that is inside each row."""
        raise NotImplementedError

    def parts(self) -> list[tuple[Self, int, int]]:
        """Returns any runs of rows that can be read by themselves, each with the rows before it and its own."""
        return []

    @property
    def folder(self) -> Path:
        """It is the one that the user gave, or else the file's own."""
        return self.path.parents[self.name.count("/")]

    def place_of(self, line: int) -> str:
        """Returns a name that no other row of the table has."""
        return f"{self.name or self.path.name}#{line - 1}"


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])
