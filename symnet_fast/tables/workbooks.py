"""Reads a workbook's cells as the person who made it sees them."""

import re
import zipfile
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from symnet_fast.errors import SymNetError, quoted, warn
from symnet_fast.formats.text import ERROR_VALUES, clean, text_of
from symnet_fast.limits import MOST_EMPTY_CELLS
from symnet_fast.storage import is_on_s3, open_file
from symnet_fast.tables.columns import Columns
from symnet_fast.tables.grids import HEADER_WITHIN, Grid, Rows

_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>(?!</)')


class Workbook(Grid):
    def readings(self, columns: Columns) -> list[Callable[[], Rows]]:
        far_cells = _far_cells(self.path)
        sheets = _read_sheets(self.path, without=far_cells)

        def rows(name: str) -> Rows:
            return ((number, cells) for number, cells in enumerate(sheets[name], start=1) if any(map(clean, cells)))

        def is_header(cells: list[str]) -> bool:
            return columns.are_in(cells) and bool(columns.places_in(cells))

        wanted = [name for name in sheets if any(is_header(cells) for _, cells in islice(rows(name), HEADER_WITHIN))]
        if len(wanted) > 1:
            raise SymNetError(
                f"{self.path} has such a table on each of the sheets {quoted(wanted)}; join them, or keep one"
            )
        for name, cell in far_cells.items():
            cause = f"the sheet {name!r} of {self.path} is nearly empty up to the cell {cell}; delete the far cells"
            if not sheets:
                raise SymNetError(cause)
            warn(f"a sheet is not read, because {cause}")
        return [partial(rows, name) for name in wanted or sheets]

    def originals(self, headings: Collection[str]) -> dict[tuple[int, str], Any]:
        """Returns the numbers, flags and dates of the sheet that has these headings, by column and text.

        If that text is also stored as text in its column, it stays so.
        """

        def headings_in(rows: list[list[Any]]) -> int:
            return max(
                (len({clean(text_of(cell)) for cell in row} & {*headings}) for row in rows[:HEADER_WITHIN]), default=0
            )

        far_cells = _far_cells(self.path)
        with _opened(self.path) as book:
            sheets = (book.get_sheet_by_name(name) for name in book.sheet_names if name not in far_cells)
            rows = max((sheet.to_python(skip_empty_area=False) for sheet in sheets), key=headings_in)
        texts = {(column, cell) for row in rows for column, cell in enumerate(row) if isinstance(cell, str)}
        found = {(column, text_of(cell)): cell for row in rows for column, cell in enumerate(row)}
        return {key: cell for key, cell in found.items() if key not in texts}


def _read_sheets(path: Path, without: dict[str, str]) -> dict[str, list[list[str]]]:
    """Returns each sheet's rows by its name."""
    import python_calamine as calamine

    def text(cell: Any) -> str:
        if isinstance(cell, calamine.CellError):
            return cell.value if cell.value in ERROR_VALUES else "#VALUE!"
        return text_of(cell)

    sheets = {}
    has_merged_cells = path.suffix.lower() != ".ods"  # that the library can read
    try:
        with _opened(path) as book:
            for name in (name for name in book.sheet_names if name not in without):
                sheet = book.get_sheet_by_name(name, load_merged_cells=has_merged_cells)
                rows = [list(map(text, row)) for row in sheet.to_python(skip_empty_area=False, preserve_errors=True)]
                for (top, left), (bottom, _) in sheet.merged_cell_ranges or () if has_merged_cells else ():
                    _fill_down(rows[top : bottom + 1], left)
                sheets[name] = rows
    except calamine.PasswordError as error:
        raise SymNetError(f"{path} has a password; save a copy without one") from error
    except calamine.CalamineError as error:
        raise SymNetError(f"{path} is not a whole workbook ({error})") from error
    return sheets


def _opened(path: Path) -> Any:
    """By its path the library knows a workbook's kind, and so names its faults better."""
    from python_calamine import CalamineWorkbook

    if not is_on_s3(path):
        return CalamineWorkbook.from_path(path)
    with open_file(path) as file:
        return CalamineWorkbook.from_filelike(file)


def _fill_down(rows: list[list[str]], column: int) -> None:
    """A merged cell's value is stored in its first row alone. A row that has nothing else stays blank."""
    for row in rows[1:]:
        if column < len(row) and any(row):
            row[column] = rows[0][column]


def _far_cells(path: Path) -> dict[str, str]:
    """Returns the last corner of each .xlsx sheet that a stray cell makes huge. The library would fill all of it."""
    found = {}
    # The library names any damage, and the other kinds of workbook have no such members.
    with (
        suppress(zipfile.BadZipFile, KeyError, ElementTree.ParseError),
        open_file(path) as file,
        zipfile.ZipFile(file) as book,
    ):
        links = ElementTree.fromstring(book.read("xl/_rels/workbook.xml.rels"))
        members = {link.get("Id"): "xl/" + link.get("Target", "").removeprefix("/xl/") for link in links}
        for sheet in ElementTree.fromstring(book.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
            (link,) = (value for key, value in sheet.attrib.items() if key.endswith("}id"))
            filled, last_row, letters = 0, 0, {b"A"}
            with book.open(members[link]) as xml:
                for block in iter(partial(xml.read, 1 << 24), b""):
                    cells = _FILLED_CELL.findall(block)
                    filled += len(cells)
                    last_row = max([last_row, *(int(row) for _, row in cells[-1:])])
                    letters.update(column for column, _ in cells)
            last_column = max(letters, key=lambda column: (len(column), column))
            width = sum((letter - ord("@")) * 26**place for place, letter in enumerate(reversed(last_column)))
            if width * last_row > max(MOST_EMPTY_CELLS + filled, 20 * filled):
                found[sheet.attrib["name"]] = f"{last_column.decode()}{last_row}"
    return found
