"""Tables whose header is a row: delimited text, workbooks, and CelebA's text files."""

import csv
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path
from statistics import median_high
from typing import NamedTuple

from symnet_fast.errors import SymNetError, quoted, warn
from symnet_fast.formats.columns import Columns
from symnet_fast.formats.suffixes import WORKBOOKS, has_suffix, refuse_unread_format
from symnet_fast.formats.text import clean, folded, text_lines, unescaped
from symnet_fast.formats.workbooks import read_sheets
from symnet_fast.limits import MOST_LINE_CHARACTERS

_DELIMITERS = ",;\t|"
_END = "\x03"  # added as a last row, which only an unclosed quote can swallow
_HEADER_WITHIN = 20  # rows, to allow for a title above it

_Rows = Iterator[tuple[int, list[str]]]  # each one's last line, and its cells as written


class Grid(NamedTuple):
    header: list[str]
    rows: _Rows  # a row has at least as many cells as the header, and more only if some of those are filled
    unit: str


def read_grid(path: Path, columns: Columns) -> Grid:
    """The header is the first row that has the required columns."""
    try:
        is_workbook = has_suffix(path, WORKBOOKS)
        header, rows = _find_header(path, _sheets(path, columns) if is_workbook else _readings(path), columns)
    except SymNetError:
        refuse_unread_format(path)
        raise
    return Grid(list(map(clean, header)), _body(path, header, rows), "row" if is_workbook else "line")


def _find_header(path: Path, readings: list[Callable[[], _Rows]], columns: Columns) -> tuple[list[str], _Rows]:
    """Failing the required columns, it is the first row that is as wide as most, in the reading that has most cells."""
    candidates = []
    for reading in readings:
        first = []
        for _, cells in islice(rows := reading(), _HEADER_WITHIN):
            if columns.needed and columns.are_in(cells):
                return cells, rows
            first.append(cells)
        if widths := [sum(map(bool, cells)) for cells in first if cells != [_END]]:
            place = next(place for place, width in enumerate(widths) if width >= median_high(widths))
            candidates.append((median_high(widths), first[place], reading, place))
    if not candidates:
        raise SymNetError(f"{path} is empty; it needs a header and rows")
    _, header, reading, place = max(candidates, key=lambda candidate: candidate[0])
    if columns.needed:
        raise columns.missing_from(path, header)
    return header, islice(reading(), place + 1, None)


def _body(path: Path, header: list[str], rows: _Rows) -> _Rows:
    after, headings = "the header", list(map(folded, header))
    for line, cells in rows:
        if cells == [_END]:
            break
        if cells[-1].endswith(_END):
            raise SymNetError(f"{path}: an unclosed quote in the row after {after} swallows the rest of the file")
        if folded(cells[0]) == headings[0] and list(map(folded, cells)) == headings:
            continue  # files joined end to end repeat their header
        after = f"line {line}"
        is_too_long = any(map(clean, cells[len(header) :]))
        yield line, cells if is_too_long else cells[: len(header)] + [""] * (len(header) - len(cells))
    if after == "the header":
        raise SymNetError(f"{path} has a header but no rows")


def _readings(path: Path) -> list[Callable[[], _Rows]]:
    first = [line.split() for line in islice(text_lines(path), 3)]
    if len(first) == 3 and "".join(first[0]).isdecimal() and len(first[0]) == 1 < len(first[1]) <= len(first[2]):
        return [partial(_counted_words, path, has_image_heading=len(first[1]) == len(first[2]))]
    return [partial(_split_lines, path, delimiter) for delimiter in _DELIMITERS]


def _split_lines(path: Path, delimiter: str) -> _Rows:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_LINE_CHARACTERS))
    reader = csv.reader(chain(text_lines(path), [_END]), delimiter=delimiter, skipinitialspace=True)
    try:
        yield from ((reader.line_num, list(map(unescaped, cells))) for cells in reader if any(map(clean, cells)))
    except csv.Error as error:
        raise SymNetError(f"{path}, line {reader.line_num}: {error}; look for an unclosed quote above") from error


def _counted_words(path: Path, has_image_heading: bool) -> _Rows:
    """The number of rows, then the headings, and then each image's name and values."""
    lines = ((number, words) for number, line in enumerate(text_lines(path), start=1) if (words := line.split()))
    (_, (count,)), (number, header), rows = next(lines), next(lines), 0
    yield number, header if has_image_heading else ["image", *header]
    for row in lines:
        rows += 1
        yield row
    if rows != int(count):
        warn(f"{path} has {rows:,} rows, although its first line says {count}")


def _sheets(path: Path, columns: Columns) -> list[Callable[[], _Rows]]:
    sheets = read_sheets(path)

    def rows(name: str) -> _Rows:
        return ((number, cells) for number, cells in enumerate(sheets[name], start=1) if any(map(clean, cells)))

    def is_wanted(cells: list[str]) -> bool:
        return columns.are_in(cells) and bool(columns.places_in(cells))

    wanted = [name for name in sheets if any(is_wanted(cells) for _, cells in islice(rows(name), _HEADER_WITHIN))]
    if len(wanted) > 1:
        raise SymNetError(f"{path} has such a table on each of the sheets {quoted(wanted)}; join them, or keep one")
    return [partial(rows, name) for name in wanted or sheets]
