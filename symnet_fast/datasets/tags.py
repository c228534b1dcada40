"""Reads each image's several attributes, from one column of tags or from a column of flags for each."""

import ast
import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain

from symnet_fast.datasets.dataset import SEPARATOR
from symnet_fast.errors import SymNetError, log, quoted, warn
from symnet_fast.faults import Fault
from symnet_fast.formats.text import clean, folded
from symnet_fast.tables.table import Table

_MARKS = (
    "\n",
    ";",
    ",",
    "\uff1b",
    "\uff0c",
    "\u3001",
    "#",
)  # other separators, the least likely to be part of a name first
_YES, _NO = {"1", "1.0", "+1", "true", "yes", "y", "x"}, {"0", "0.0", "false", "no", "n"}
_MINUS = {"-1", "-1.0"}
_FLAGS = _YES | _NO | _MINUS

_NO_LIST = {"", "nan", "none", "null"}  # how a missing one is printed
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_CHOICES = re.compile(r'\{\s*"choices"\s*:\s*(\[.*\])\s*\}', re.DOTALL)

Tags = list[list[str]]


def with_choices_as_lists(cells: list[str]) -> list[str]:
    """Label Studio writes one choice as its name, and several as {"choices": [...]}. Then all become lists."""
    found = list(map(_CHOICES.fullmatch, cells))
    if not any(found):
        return cells
    return [
        choices[1] if choices else json.dumps([cell] if cell else [])
        for cell, choices in zip(cells, found, strict=True)
    ]


def single_choices(table: Table, column: str) -> list[str]:
    """Returns the cells of a column that takes one name. A row with several of Label Studio's choices gets a fault."""
    cells = list(table.columns[column])
    for row, cell in enumerate(cells):
        if choices := _CHOICES.fullmatch(cell):
            names = _items_of(choices[1], table.where(row))
            if len(names) == 1:
                cells[row] = names[0]
            else:
                table.blame(row, Fault(f"not one {column}", f"the {column} has {len(names)} choices, {cell}; keep one"))
    return cells


def are_lists(cells: Sequence[str]) -> bool:
    """As JSON, Python and NumPy print them."""
    filled = [cell for cell in cells if cell.casefold() not in _NO_LIST]
    return 2 * sum(map(_is_list, filled)) > len(filled)


def tags_in(table: Table, cells: Sequence[str], separator: str | None) -> tuple[Tags, list[str] | None]:
    """Each row's names; and all the names in order, if the cells are vectors of flags."""
    if separator is None and are_lists(cells):
        lists = [_items_of(cell, table.where(row)) for row, cell in enumerate(cells)]
    else:
        mark = (
            _separator_of(table, set(cells)) if separator is None else separator.replace("\\t", " ").replace("\t", " ")
        )
        lists = [_split(cell, mark) for cell in cells]
    return _of_vectors(table, lists) if _are_vectors(lists) else (lists, None)


def are_flags(cells: Sequence[str]) -> bool:
    """A few stray cells are their rows' faults, and do not make the column something else."""
    counts = Counter(cells)
    flags = sum(count for cell, count in counts.items() if folded(cell) in _FLAGS)
    return len(cells) - counts[""] - flags <= min(flags / 2, 1 + flags / 50) and flags > 0


def flagged(table: Table, columns: Mapping[str, Sequence[str]]) -> Tags:
    """An empty cell means no, unless the table has another way to say that."""
    values = {folded(cell) for cells in columns.values() for cell in set(cells)}
    if values & _NO and values & _MINUS:
        raise SymNetError(f"{table.path} has flags of 1, 0 and -1; write 0 or -1 for absent, and remove unsure rows")
    tags: Tags = [[] for _ in range(len(table))]
    for name, cells in columns.items():
        spelt = {cell: folded(cell) for cell in set(cells)}
        for row, cell in enumerate(cells):
            if spelt[cell] in _YES:
                tags[row].append(name)
            elif spelt[cell] not in _FLAGS and (cell or values & (_NO | _MINUS)):
                message = f"the flag {name!r} is {repr(cell) if cell else 'empty'}; write 1 or 0, or remove the row"
                table.blame(row, Fault("a bad flag", message))
    return tags


def _split(cell: str, mark: str) -> list[str]:
    return list(filter(None, map(clean, cell.split(mark))))


def _is_list(cell: str) -> bool:
    return cell[:1] + cell[-1:] in ("[]", "{}")


def _items_of(cell: str, where: str) -> list[str]:
    if not _is_list(cell):
        return [] if cell.casefold() in _NO_LIST else [cell]
    if not re.search(r"[\[{]" if cell[0] == "[" else r"[\[{:]", re.sub(_QUOTED, "", cell[1:])):
        return _listed_in(cell[1:-1])
    flags = dict(re.findall(rf"({_QUOTED})\s*:\s*([^,}}]+)", cell)) if cell[0] == "{" else {}
    if flags and all(folded(flag) in _FLAGS for flag in flags.values()):
        return [clean(_unquoted(name)) for name, flag in flags.items() if folded(flag) in _YES]
    raise SymNetError(f"{where}: the attributes must be a list of names, or names with flags; got {cell[:60]!r}")


def _listed_in(text: str) -> list[str]:
    """Items may be quoted or not. NumPy leaves out the commas."""
    items = re.findall(rf"{_QUOTED}|[^,\s]+" if re.fullmatch(r"[-\d.\s]*", text) else rf"{_QUOTED}|[^,\s][^,]*", text)
    names = (_unquoted(item) for item in items if item.strip() not in ("None", "null", "nan"))
    return list(filter(None, map(clean, names)))


def _unquoted(item: str) -> str:
    for parse in (json.loads, ast.literal_eval) if re.fullmatch(_QUOTED, item) else ():
        with suppress(ValueError, SyntaxError):
            return str(parse(item))
    return item


def _are_vectors(lists: Tags) -> bool:
    lengths, items = set(map(len, lists)) - {0}, set(chain.from_iterable(lists))
    return len(lengths) == 1 < min(lengths) and {folded(item.removesuffix(".")) for item in items} <= _FLAGS


def _of_vectors(table: Table, vectors: Tags) -> tuple[Tags, list[str]]:
    names = [f"attribute_{place + 1}" for place in range(max(map(len, vectors)))]
    vectors = [vector or [""] * len(names) for vector in vectors]
    warn(
        f"{table.path} has vectors of flags, so its attributes are {names[0]} to {names[-1]}; "
        "to name them, give each a column"
    )
    columns = ([item.removesuffix(".") for item in column] for column in zip(*vectors, strict=True))
    return flagged(table, dict(zip(names, columns, strict=True))), names


def _separator_of(table: Table, cells: set[str]) -> str:
    """A mark is a separator if the pieces that it leaves also occur without one another."""
    mark = next((mark for mark in (SEPARATOR, *_MARKS) if any(mark in cell for cell in cells)), None)
    if mark is None:  # a space is common within names, so it needs more proof
        spaced = {cell for cell in cells if " " in cell}
        if len(spaced) > 1 and {word for cell in spaced for word in cell.split()} <= cells:
            warn(f"{table.path}: cells such as {min(spaced)!r} are split at spaces; `separator='|'` keeps them whole")
            return " "
    elif mark != SEPARATOR:
        joined = sorted(cell for cell in cells if mark in cell)
        uses = Counter(folded(piece) for cell in cells for piece in set(_split(cell, mark)))
        recur = [uses[piece] > 1 for piece in {folded(piece) for cell in joined for piece in _split(cell, mark)}]
        if not (mark == "\n" or 2 * sum(recur) >= len(recur) or all(cell[0] == "#" for cell in joined)):
            raise SymNetError(
                f"{table.path}: {quoted(joined, 2)} could be one attribute or several; "
                f"give `separator={mark!r}` to split such cells, or `separator='|'` to keep them whole"
            )
        log.info(f"note: the tags of {table.path} are split at {mark!r}")
    names = {name for cell in cells for name in _split(cell, mark or SEPARATOR)}
    for other in (*_MARKS, *"/ " * (mark is None)):
        joined, pieces = (
            sorted(name for name in names if other in name),
            {p for name in names for p in _split(name, other)},
        )
        if joined and (len(pieces) < len(names) or any(set(_split(name, other)) <= names for name in joined)):
            warn(
                f"{table.path}: each of {quoted(joined, 2)} is taken for one attribute; "
                f"`separator={other!r}` would split it"
            )
    return mark or SEPARATOR
