"""A table whose cells have been read as text."""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from symnet_fast.errors import SymNetError
from symnet_fast.faults import Fault, Skips
from symnet_fast.tables.columns import Columns


@dataclass(frozen=True)
class Table:
    """Labels are cleaned. Ids, paths and the other columns are as written."""

    path: Path
    lines: list[int]  # where each row ends in the file, for messages
    columns: dict[str, list[str]]
    unit: str = "line"  # what `lines` counts
    others: dict[str, list[str]] = field(default_factory=dict)  # by heading
    faults: dict[int, Fault] = field(default_factory=dict)  # by line
    headings: Mapping[str, str] = field(default_factory=dict)  # the file's own, for each name in `columns`
    header: Sequence[str] = ()  # all the file's headings, read or not
    files: Sequence[tuple[int, Path]] = ()  # of a folder: each one, after how many `lines` it starts
    found_with: Columns | None = None  # what was looked for, if it was read from a table
    folder: Path | None = None  # that the user gave, if these are rows of one file in it
    photos: Callable[[], Iterator[bytes | None]] | None = None  # streams those inside it, one for each line

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, row: int) -> str:
        line, files = self.lines[row], self.files or [(0, self.path)]
        before, path = files[bisect_left(files, line, key=lambda file: file[0]) - 1]
        return f"{path}, {self.unit} {line - before}"

    def name_of(self, row: int) -> str:
        """Returns the row's place, with no more of its path than it needs."""
        return self.where(row).removeprefix(str(self.path))[1:].strip()

    def blame(self, row: int, fault: Fault) -> None:
        """A row keeps its first fault."""
        self.faults.setdefault(self.lines[row], fault)

    def placed_faults(self) -> dict[int, Fault]:
        """Returns them by row, in order."""
        rows = (row for row, line in enumerate(self.lines) if line in self.faults) if self.faults else ()
        return {row: self.faults[self.lines[row]].at(self.where(row)) for row in rows}

    def sound_rows(self, on_error: str, other_faults: Mapping[int, Fault] | None = None) -> list[int]:
        """Stops at a bad row, or tells the user that it is skipped. `other_faults` are by row, with places."""
        faults = {**(other_faults or {}), **self.placed_faults()}
        with Skips(on_error) as skips:
            skips.add(*(faults[row] for row in sorted(faults)))
        if len(faults) == len(self):
            raise SymNetError(f"none of the {len(self):,} rows of {self.path} can be used")
        return [row for row in range(len(self)) if row not in faults]

    def only(self, rows: Iterable[int]) -> "Table":
        kept = list(rows)
        columns = {name: [cells[row] for row in kept] for name, cells in self.columns.items()}
        others = {name: [cells[row] for row in kept] for name, cells in self.others.items()}
        lines = [self.lines[row] for row in kept]
        faults = {line: self.faults[line] for line in lines if line in self.faults}
        return replace(self, lines=lines, columns=columns, others=others, faults=faults)


def joined(path: Path, pieces: Sequence[Table]) -> Table:
    """Returns the pieces as one table. A column that a piece lacks is empty there."""

    def whole_columns(parts: list[dict[str, list[str]]]) -> dict[str, list[str]]:
        columns: dict[str, list[str]] = {name: [] for part in parts for name in part}
        for piece, part in zip(pieces, parts, strict=True):
            for name, cells in columns.items():
                cells += part.get(name) or [""] * len(piece)
        return columns

    lines, faults, files = list[int](), dict[int, Fault](), list[tuple[int, Path]]()
    for piece in pieces:
        if not files or files[-1][1] != piece.path:
            files.append((lines[-1] if lines else 0, piece.path))
        before = files[-1][0]
        lines += (before + line for line in piece.lines)
        faults |= {before + line: fault for line, fault in piece.faults.items()}
    columns = whole_columns([piece.columns for piece in pieces])
    others = whole_columns([piece.others for piece in pieces])
    headings = {name: heading for piece in pieces for name, heading in piece.headings.items()}
    header = list(dict.fromkeys(heading for piece in pieces for heading in piece.header))
    return Table(path, lines, columns, pieces[0].unit, others, faults, headings, header, files, pieces[0].found_with)
