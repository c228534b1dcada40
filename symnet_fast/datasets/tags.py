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
from symnet_fast.formats.table import Table
from symnet_fast.formats.text import clean, folded

_MARKS = ("\n", ";", ",", "#", "/")  # other separators, the least likely to be part of a name first
_YES, _NO = {"1", "1.0", "+1", "true", "yes", "y", "x"}, {"0", "0.0", "false", "no", "n"}
_MINUS = {"-1", "-1.0"}
_FLAGS = _YES | _NO | _MINUS

Tags = list[list[str]]


def are_lists(cells: Sequence[str]) -> bool:
    """As JSON, Python and NumPy print them."""
    return any(cells) and all(re.fullmatch(r"\[.*\]|\{.*\}", cell, re.DOTALL) for cell in cells if cell)


def tags_in(table: Table, cells: Sequence[str], separator: str | None) -> tuple[Tags, list[str] | None]:
    """Each row's names; and all the names in order, if the cells are vectors of flags."""
    if separator is None and are_lists(cells):
        lists = [_items_of(cell) for cell in cells]
        return _of_vectors(table, lists) if _are_vectors(lists) else (lists, None)
    mark = _separator_of(table, set(cells)) if separator is None else separator.replace("\\t", " ").replace("\t", " ")
    return [_split(cell, mark) for cell in cells], None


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
                fault = f"the flag {name!r} is {repr(cell) if cell else 'empty'}; write 1 or 0, or remove the row"
                table.faults.setdefault(table.lines[row], fault)
    return tags


def _split(cell: str, mark: str) -> list[str]:
    return list(filter(None, map(clean, cell.split(mark))))


def _items_of(cell: str) -> list[str]:
    inner = cell[1:-1]
    with suppress(ValueError):
        return [clean(str(item)) for item in json.loads(f"[{inner}]") if item not in (None, "")]
    if texts := re.findall(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""", inner):
        with suppress(ValueError, SyntaxError):
            return list(filter(None, (clean(ast.literal_eval(text)) for text in texts)))
    return _split(inner, " " if re.fullmatch(r"[-\d.\s]*", inner) else ",")


def _are_vectors(lists: Tags) -> bool:
    """A list of names repeats none."""
    items = [item + "0" * item.endswith(".") for item in chain.from_iterable(lists)]
    return (
        len(set(map(len, lists))) == 1
        and set(map(folded, items)) <= _FLAGS
        and any(len(set(own)) < len(own) for own in lists)
    )


def _of_vectors(table: Table, vectors: Tags) -> tuple[Tags, list[str]]:
    names = [f"attribute_{place + 1}" for place in range(len(vectors[0]))]
    warn(
        f"{table.path} has vectors of flags, so its attributes are {names[0]} to {names[-1]}; "
        "to name them, give each a column"
    )
    columns = ([item.removesuffix(".") for item in column] for column in zip(*vectors, strict=True))
    return flagged(table, dict(zip(names, columns, strict=True))), names


def _separator_of(table: Table, cells: set[str]) -> str:
    """A mark is a separator if the pieces that it leaves also occur without one another."""
    if any(SEPARATOR in cell for cell in cells):
        return SEPARATOR
    for mark in (*_MARKS, " "):
        if not (joined := sorted(cell for cell in cells if mark in cell)):
            continue
        uses = Counter(folded(piece) for cell in cells for piece in set(_split(cell, mark)))
        pieces, alone = {folded(piece) for cell in joined for piece in _split(cell, mark)}, set(map(folded, cells))
        choice = f"give `separator={mark!r}` to split such cells, or `separator='|'` to keep them whole"
        if mark in " /":  # these are common within names
            if pieces <= alone:
                warn(
                    f"{table.path}: cells such as {joined[0]!r} are split at {mark!r}; `separator='|'` keeps them whole"
                )
                return mark
            if len(uses) >= len(cells):
                continue
        elif (
            mark == "\n"
            or 2 * sum(uses[piece] > 1 for piece in pieces) >= len(pieces)
            or (mark == "#" and all(cell[0] == mark for cell in joined))
        ):
            log.info(f"note: the tags of {table.path} are split at {mark!r}")
            return mark
        raise SymNetError(f"{table.path}: {quoted(joined, 2)} could be one attribute or several; {choice}")
    if spaced := sorted(cell for cell in cells if " " in cell):
        log.info(
            f"note: each cell of {table.path}, such as {spaced[0]!r}, is one attribute; `separator` would split it"
        )
    return SEPARATOR
