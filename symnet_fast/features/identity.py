"""The one rule by which a table's rows meet their features.

A key is a column of the table whose values name rows of the features. Rows are matched by any key that is unique and
complete, and two such keys must agree. They are matched by position only if the two sides have no key in common.
"""

import filecmp
import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from symnet_fast.errors import SymNetError, log, warn
from symnet_fast.faults import Fault
from symnet_fast.features.boxes import boxes_in, paths_in
from symnet_fast.features.listing import root_of
from symnet_fast.features.sidecar import Provenance
from symnet_fast.formats.text import clean, counts_rows, folded, with_slashes
from symnet_fast.storage import is_url, shown
from symnet_fast.tables.table import Table

SKIPPED, MISSING = -1, -2  # in place of a row of features: its image could not be read, or it is not there at all

_FILES_COMPARED = 8

_Index = dict[str, list[int]]
_AreEqual = Callable[[list[int]], bool]  # whether these rows of features show one image


class _Attempt(NamedTuple):
    column: str
    cells: list[str]
    rows: NDArray[np.int64]
    ambiguity: str | None

    @property
    def missing(self) -> int:
        return int(np.count_nonzero(self.rows == MISSING))


def rows_for(table: Table, provenance: Provenance, features: Path, are_equal: _AreEqual) -> NDArray[np.int64] | None:
    """The row of features for each row of the table, or None for their positions. A row that has none gets a fault."""
    attempts = list(_attempts(table, provenance, features, are_equal))
    if not attempts:
        _mention_position(table, provenance, features)
        return None
    best = min(attempts, key=lambda attempt: (attempt.missing, attempt.ambiguity is not None))
    if best.ambiguity:
        raise SymNetError(f"{best.ambiguity}; give both sides a unique column, and name it with `id_column`")
    for other in attempts:
        differs = np.flatnonzero((other.rows != best.rows) & (best.rows >= 0) & (other.rows >= 0)).tolist()
        counts = other.column != best.column and not other.ambiguity and 2 * other.missing <= len(table)
        if counts and (rows := [row for row in differs if not are_equal([best.rows[row], other.rows[row]])]):
            raise SymNetError(
                f"{table.where(rows[0])}: its {best.column} and its {other.column} name different rows of {features}; "
                "remove the column that is no key, or extract them again from this table"
            )
    _require_same_photos(table, provenance, features, best.rows)
    missing = best.missing
    for row in np.flatnonzero(best.rows == MISSING).tolist():
        fault = f"{features} has no features for the {best.column} {best.cells[row]!r}"
        fault += f" ({missing:,} rows are like this); extract them from this table"
        if missing == len(table):
            raise SymNetError(f"{table.where(row)}: {fault}")
        table.blame(row, Fault("no features", fault))
    if unused := max(map(len, [provenance.ids, *provenance.others.values()])) - len(
        np.unique(best.rows[best.rows >= 0])
    ):
        log.info(f"note: {unused:,} rows of {features} are not used, because {table.path} does not name them")
    return best.rows


def _attempts(table: Table, provenance: Provenance, features: Path, are_equal: _AreEqual) -> Iterator[_Attempt]:
    def attempt(column: str, cells: list[str], index: _Index, found: Sequence[str | None]) -> _Attempt:
        rows, ambiguity = np.full(len(cells), MISSING), None
        for row, key in enumerate(found):
            if key is not None:
                rows[row] = (own := index[key])[0]
                if len(own) > 1 and not ambiguity and (SKIPPED in own or not are_equal(own)):
                    ambiguity = f"{features} has several rows for the {column} {cells[row]!r}"
        return _Attempt(
            column, cells, rows, ambiguity or (None if column == "image" else _repeat_in(table, column, cells))
        )

    def by_name(column: str, cells: list[str], index: _Index) -> _Attempt:
        simplified = _composed if column == "image" else clean  # release 0.1.0 stored cleaned ids
        return attempt(column, cells, index, list(map(_finder(index, cells, simplified), cells)))

    of_ids, has_usual_key = _index(provenance.ids, provenance.skipped), False
    if any(ids := table.columns.get("id", [])) and provenance.ids:
        has_usual_key = True
        yield by_name("id", ids, of_ids)
        if set(map(_file_name, table.columns.get("image", ()))).isdisjoint(map(_file_name, provenance.ids)):
            yield by_name("id", ids, _renamed(of_ids, _stem))  # for photos that are named after their ids
    if any(table.columns.get("image", ())) and provenance.ids:
        names = table.columns["image"]
        if any(map(is_url, provenance.images)) and provenance.folder is not None:  # as `extract` stores URLs
            names = list(map(shown, names))
        has_usual_key, paths = True, paths_in(names, boxes_in(table))
        index = _renamed(_index(provenance.images, []) if provenance.images else of_ids, with_slashes)
        by_path = attempt("image", paths, index, _ends_of(paths, index, table, provenance))
        by_path.rows[np.isin(ids or paths, provenance.skipped) & (by_path.rows == MISSING)] = SKIPPED
        yield by_path
        if by_path.missing == len(table) and not any("/" in path for path in paths):
            yield by_name("image", paths, _renamed({k: own for k, own in index.items() if "/" in k}, _file_name))

    # Another column is a key if the features have one of that name. With no other key, it may hold the values of any.
    id_heading = folded(table.headings.get("id", "id"))
    own = table.others | {
        name: table.columns[role] for role, name in (("id", id_heading), ("image", "image")) if role in table.columns
    }
    theirs = {
        folded(name): keys
        for name, keys in provenance.others.items()
        if _tells_rows_apart(keys) and keys != provenance.ids
    }
    shared = [heading for heading in own if folded(heading) in theirs and not (has_usual_key and heading == "image")]
    counting = [heading for heading in shared if counts_rows(theirs[folded(heading)])]
    keys = [(heading, _index(theirs[folded(heading)], [])) for heading in shared if heading not in counting]
    if not (has_usual_key or keys):
        indices = [of_ids, _renamed(of_ids, _stem), *(_index(k, []) for k in theirs.values() if not counts_rows(k))]
        for heading, cells in own.items():
            holding = (index for index in indices if 2 * sum(cell in index for cell in set(cells)) > len(cells))
            if len(cells) > 1 and (found := next(holding, None)):
                log.info(f"note: rows are matched to {features} by the column {heading!r}")
                keys.append((heading, found))
        keys = keys or [(heading, _index(theirs[folded(heading)], [])) for heading in counting]
    yield from (by_name(heading, own[heading], index) for heading, index in keys)


def _tells_rows_apart(keys: list[str]) -> bool:
    """Mostly. A few repeats are a fault to report, and do not make it something else."""
    return len(set(keys)) >= 0.8 * len(keys)


def _mention_position(table: Table, provenance: Provenance, features: Path) -> None:
    unused = [
        keys
        for keys in (provenance.ids, *provenance.others.values())
        if keys and _tells_rows_apart(keys) and not counts_rows(keys)
    ]
    cause = f"no column of {table.path} has the ids of {features}" + (f", such as {unused[0][0]!r}" if unused else "")
    if unused and table.found_with and "id" in table.found_with.renamed:
        raise SymNetError(f"`id_column` cannot serve, because {cause}")
    # Captions and the like are no ids. Where there are ids, nothing says that the two sides are in one order.
    if any(keys is provenance.ids or not any(" " in key for key in keys) for keys in unused):
        raise SymNetError(f"the rows cannot be matched, because {cause}; add one, or name it with `id_column`")
    if unused:
        warn(f"rows are matched by position, because {cause}; add one, or name it with `id_column`")


def _file_name(path: str) -> str:
    return with_slashes(path).rpartition("/")[2]


def _stem(path: str) -> str:
    return _file_name(path).rpartition(".")[0]


def _index(ids: Sequence[str], skipped: Sequence[str]) -> _Index:
    index = defaultdict(list)
    for row, id_ in enumerate(ids):
        index[id_].append(row)
    return {id_: [SKIPPED] for id_ in skipped} | index


def _renamed(index: _Index, rename: Callable[[str], str]) -> _Index:
    renamed: _Index = defaultdict(list)
    for key, rows in index.items():
        renamed[rename(key)] += rows
    return dict(renamed)


def _finder(index: _Index, cells: Sequence[str], simplified: Callable[[str], str]) -> Callable[[str], str | None]:
    """As written, or else by a simpler spelling, if no cell has that row as written and no other has taken it."""
    spellings, written, owners = {simplified(key): key for key in index}, set(cells), dict[str, str]()

    def find(cell: str) -> str | None:
        if cell in index:
            return cell if cell else None
        key = spellings.get(simplified(cell))
        return key if key and key not in written and owners.setdefault(key, cell) == cell else None

    return find


def _composed(path: str) -> str:
    """Systems spell accents differently. Nothing else in a path may differ."""
    return unicodedata.normalize("NFC", path)


def _repeat_in(table: Table, column: str, cells: list[str]) -> str | None:
    """Rows may share a key if they are about one image, as with a row for each tag."""
    first: dict[str, int] = {}
    telling = table.columns.get("image") or table.columns.get("split")
    for row, cell in enumerate(cells if telling else ()):
        if telling and cell and folded(telling[earlier := first.setdefault(cell, row)]) != folded(telling[row]):
            return f"{table.where(row)}: the {column} {cell!r} is also on {table.name_of(earlier)}"
    return None


def _ends_of(paths: list[str], index: _Index, table: Table, provenance: Provenance) -> list[str | None]:
    """Ids from a folder are relative to it, so they may be only the ends of a table's paths, after one common start."""
    found: list[str | None] = []
    find, starts = _finder(index, paths, _composed), defaultdict(list)
    for row, parts in enumerate(path.split("/") for path in paths):
        ends = ((place, find("/".join(parts[place:]))) for place in range(len(parts)))
        place, key = next((end for end in ends if end[1] is not None), (0, None))
        found.append(key)
        if key is not None:
            starts["/".join([*parts[:place], ""])].append(row)
    fitting = {start: rows for start, rows in starts.items() if _is_their_folder(start, rows, table, provenance, found)}
    start = max(fitting, key=lambda start: len(fitting[start]), default=None)
    kept = set(fitting[start] if start is not None else ())
    if start and provenance.folder is None and not any("/" in (found[row] or "") for row in kept):
        warn(f"the features' ids name no folder, so they are taken for the images in {start!r}")
    return [key if row in kept else None for row, key in enumerate(found)]


def _is_their_folder(start: str, rows: list[int], table: Table, provenance: Provenance, keys: list[str | None]) -> bool:
    """Whether the features were extracted from the folder that these rows' paths start with, or from a copy of it."""
    if provenance.folder is None:
        return True
    own, theirs = Path(os.path.realpath(root_of(table.path) / start)), Path(provenance.folder)
    names = (keys[row] or "" for row in _some_of(rows))
    if verdicts := [same for name in names if (same := _are_copies(own / name, theirs / name)) is not None]:
        return all(verdicts)
    last = [part for part in Path(start).parts if part != ".."][-2:]
    return own == theirs or not last or list(theirs.parts[-len(last) :]) == last


def _require_same_photos(table: Table, provenance: Provenance, features: Path, rows: NDArray[np.int64]) -> None:
    """Two tables may both count their ids from 0. A few of the photos that they name tell, or else their names do."""
    if provenance.folder is None or "image" not in table.columns:
        return
    for row in _some_of(np.flatnonzero(rows >= 0).tolist()):
        own, theirs = with_slashes(table.columns["image"][row]), (provenance.images or provenance.ids)[rows[row]]
        if is_url(own) and is_url(theirs):  # the same photos may have moved to another host, or been signed anew
            own, theirs = shown(own), shown(theirs)
            same: bool | None = _path_in(theirs).startswith(_path_in(own))  # a box may follow it
        else:
            same = _are_copies(root_of(table.path) / own, Path(provenance.folder, theirs))
        if same is None:
            same = not (own and provenance.images) or _stem(_composed(own)) in _composed(theirs)
        if not same:
            raise SymNetError(
                f"{table.where(row)}: its image is {own!r}, but its row of {features} was made from "
                f"{theirs if is_url(theirs) else Path(provenance.folder, theirs)}; extract them from this table"
            )


def _path_in(url: str) -> str:
    return url.partition("?")[0].split("/", 3)[-1]


def _some_of(rows: list[int]) -> list[int]:
    return rows[:: max(len(rows) // _FILES_COMPARED, 1)]


def _are_copies(first: Path, second: Path) -> bool | None:
    """None unless both files are at hand."""
    with suppress(OSError, ValueError):
        return first.samefile(second) or filecmp.cmp(first, second, shallow=False)
    return None
