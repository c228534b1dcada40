"""What delimited text and workbooks share: rows of text, one of which is the header."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain, islice, zip_longest
from statistics import median_high

import pyarrow as pa

from symnet_fast.errors import SymNetError
from symnet_fast.faults import Fault
from symnet_fast.formats.suffixes import IMAGES, has_suffix, refuse_unread_format
from symnet_fast.formats.text import clean, folded
from symnet_fast.tables.columns import Columns
from symnet_fast.tables.container import Container, RowBatch, batched

HEADER_WITHIN = 20  # rows, to allow for a title above it

Rows = Iterator[tuple[int, list[str]]]  # of each that is not blank: its last line, and its cells as written


class Misread(SymNetError):
    """The rest of a reading makes no sense. That is no error until the reading has been chosen."""


class Grid(Container):
    @abstractmethod
    def readings(self, columns: Columns) -> list[Callable[[], Rows]]:
        """Returns the ways in which the file could be cut into a table: one for each delimiter, or for each sheet."""

    def batches(self, columns: Columns, rows: int) -> Iterator[RowBatch]:
        """A row with more cells than the header has a fault, and keeps them in columns with no heading."""
        try:
            header, body = self._find_header(columns)
        except SymNetError:
            refuse_unread_format(self.path)
            raise
        is_empty = True
        for numbered in batched(_fitted(header, body), rows):
            cells = [pa.array(column, pa.string()) for column in zip_longest(*(cells for _, cells in numbered))]
            names = [*map(clean, header), *[""] * (len(cells) - len(header))]
            faults = {line: _too_many(len(row), len(header)) for line, row in numbered if len(row) > len(header)}
            is_empty = False
            yield RowBatch(pa.table(cells, names), [line for line, _ in numbered], faults)
        if is_empty:
            raise SymNetError(f"{self.path} has a header but no rows")

    def _find_header(self, columns: Columns) -> tuple[list[str], Rows]:
        """It is the first row that has the required columns.

        Failing those, it is the first row that is as wide as most, in the reading that has most cells.
        """
        candidates = []
        for reading in self.readings(columns):
            first_rows, rows, header = [], reading(), None
            with suppress(Misread):
                for _, cells in islice(rows, HEADER_WITHIN):
                    if columns.needed and columns.are_in(cells):
                        header = cells
                        break
                    first_rows.append(cells)
            if header is not None:
                return _below_any_title(header, rows, columns)
            if widths := list(map(_width_of, first_rows)):
                place = next(place for place, width in enumerate(widths) if width >= median_high(widths))
                candidates.append((median_high(widths), first_rows[place], reading, place))
        if not candidates:
            raise SymNetError(f"{self.path} is empty; it needs a header and rows")
        _, header, reading, place = max(candidates, key=lambda candidate: candidate[0])
        if photo := _photo_in(header):
            raise SymNetError(
                f"{self.path} has no header, since its first row names the photo {photo!r}; add a line that names "
                "the columns, such as image and attributes, with a comma or a tab between the cells of every line"
            )
        if columns.needed:
            raise columns.missing_from(self.path, header)
        return header, islice(reading(), place + 1, None)


def _below_any_title(header: list[str], rows: Rows, columns: Columns) -> tuple[list[str], Rows]:
    """A title may have the few headings that a command needs. The true header is wider, and precedes every photo."""
    first_rows = list(islice(rows, HEADER_WITHIN))
    for place, (_, cells) in enumerate(first_rows):
        if _photo_in(cells):
            break
        if _width_of(cells) > _width_of(header) and columns.are_in(cells):
            return cells, chain(first_rows[place + 1 :], rows)
    return header, chain(first_rows, rows)


def _width_of(cells: list[str]) -> int:
    return sum(map(bool, cells))


def _photo_in(cells: list[str]) -> str | None:
    return next((word for cell in cells for word in cell.split() if has_suffix(word, IMAGES)), None)


def _fitted(header: list[str], rows: Rows) -> Rows:
    """Yields each row as wide as the header, unless it has filled cells beyond that."""
    headings = list(map(folded, header))
    for line, cells in rows:
        if folded(cells[0]) == headings[0] and list(map(folded, cells)) == headings:
            continue  # files joined end to end repeat their header
        is_too_long = any(map(clean, cells[len(header) :]))
        yield line, cells if is_too_long else cells[: len(header)] + [""] * (len(header) - len(cells))


def _too_many(cells: int, headings: int) -> Fault:
    message = f"{cells} cells under {headings} column names; put quotes around a cell that contains the separator"
    return Fault("too many cells", message)
