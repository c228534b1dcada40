"""Reads a workbook's cells as the person who made it sees them."""

from pathlib import Path
from typing import Any

from symnet_fast.errors import SymNetError
from symnet_fast.formats.text import text_of

# What a formula shows when it has failed. A table that is saved as text keeps them.
ERROR_VALUES = frozenset(("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"))


def read_sheets(path: Path) -> dict[str, list[list[str]]]:
    """Returns each sheet's rows by its name."""
    import python_calamine as calamine

    def text(cell: Any) -> str:
        if isinstance(cell, calamine.CellError):
            return cell.value if cell.value in ERROR_VALUES else "#VALUE!"
        return text_of(cell)

    sheets = {}
    has_merged_cells = path.suffix.lower() != ".ods"  # that the library can read
    try:
        with calamine.CalamineWorkbook.from_path(path) as book:
            for name in book.sheet_names:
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


def _fill_down(rows: list[list[str]], column: int) -> None:
    """A merged cell's value is stored in its first row alone. A row that has nothing else stays blank."""
    for row in rows[1:]:
        if column < len(row) and any(row):
            row[column] = rows[0][column]
