"""What `symnet extract` writes: a .npy matrix, and beside it a JSON file with the rows' ids and the backbone."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symnet_fast.errors import SymNetError
from symnet_fast.features.boxes import ids_in
from symnet_fast.files import StrPath, replacing
from symnet_fast.formats.table import Table
from symnet_fast.formats.text import with_slashes

_KIND, _VERSION = "symnet_fast features", 1
_SAMPLED_BYTES = 1 << 20


@dataclass(frozen=True)
class Notes:
    ids: list[str]
    skipped: list[str]  # the ids of images that could not be read
    backbone: dict[str, Any] | None


def notes_path(features: StrPath) -> Path:
    return Path(features).with_suffix(".json")


def write_extracted(path: Path, width: int, blocks: Iterable[NDArray[np.float32]], notes: Callable[[], Notes]) -> None:
    """`notes` is called after the last block. The two files appear only when both are complete."""
    beside = notes_path(path)
    if beside.exists() and not _is_ours(beside):
        raise SymNetError(
            f"{beside} would be overwritten, and is not from symnet extract; choose another name for `out`"
        )

    def header(rows: int) -> dict[str, Any]:
        return {"descr": "<f4", "fortran_order": False, "shape": (rows, width)}

    # The notes go in place first. If a kill comes between the two, their checksum shows the mismatch.
    with replacing(path) as matrix, replacing(beside) as text:
        with matrix.open("wb") as file:
            np.lib.format.write_array_header_1_0(file, header(0))  # NumPy pads it so that the row count may grow
            rows = sum(file.write(block.astype("<f4").tobytes()) for block in blocks) // (4 * width)
            file.seek(0)
            np.lib.format.write_array_header_1_0(file, header(rows))
        content = {"kind": _KIND, "format_version": _VERSION, "checksum": _checksum(matrix), **vars(notes())}
        text.write_text(json.dumps(content) + "\n", encoding="utf-8")


class NotesFile:
    """Streams its lists, which may hold millions of ids."""

    def __init__(self, features: StrPath) -> None:
        self.path = notes_path(features)
        if not isinstance(version := self._value("format_version"), int) or version > _VERSION:
            raise SymNetError(f"{self.path} has format version {version}; upgrade symnet_fast")
        if self._value("checksum") != _checksum(Path(features)):
            raise SymNetError(f"{self.path} describes other features than {features}; extract them again, or delete it")
        self.backbone: dict[str, Any] | None = self._value("backbone")

    @classmethod
    def beside(cls, features: StrPath) -> "NotesFile | None":
        """None unless `symnet extract` wrote the file beside these features."""
        return cls(features) if _is_ours(notes_path(features)) else None

    def ids(self) -> Iterator[str]:
        return self._values("ids.item")

    def whole(self) -> Notes:
        return Notes(list(self.ids()), list(self._values("skipped.item")), self.backbone)

    def _value(self, key: str) -> Any:
        for value in self._values(key):
            return value
        raise self._damaged()

    def _values(self, key: str) -> Iterator[Any]:
        import ijson

        with self.path.open("rb") as file:
            try:
                yield from ijson.items(file, key, use_float=True)
            except (ijson.JSONError, UnicodeError) as error:
                raise self._damaged() from error

    def _damaged(self) -> SymNetError:
        return SymNetError(f"{self.path} is damaged; extract the features again, or delete it")


def rows_for(table: Table, notes: Notes, features: StrPath) -> NDArray[np.int64] | None:
    """The row of features for each row of the table, or -1 if its image was skipped. None if it names no images."""
    index = dict.fromkeys(notes.skipped, -1) | {id_: row for row, id_ in enumerate(notes.ids)}
    unmatched, columns = None, table.columns | ({"id": ids} if (ids := ids_in(table)) else {})
    for column, finder in (("id", _by_id), ("image", _by_path), ("id", _by_stem)):
        if column in columns:
            rows = list(map(finder(index), columns[column]))
            if None not in rows:
                return np.array(rows, np.int64)
            attempt = rows.count(None), rows.index(None), column
            unmatched = min(unmatched or attempt, attempt)
    if unmatched is None:
        return None
    count, row, column = unmatched
    raise SymNetError(
        f"{table.where(row)}: {features} has no features for the {column} "
        f"{columns[column][row]!r} ({count} rows are like this); extract them from this table"
    )


def _by_id(index: dict[str, int]) -> Callable[[str], int | None]:
    return index.get


def _by_path(index: dict[str, int]) -> Callable[[str], int | None]:
    """Ids from a folder are relative to it, so they may be only the end of a table's paths. Each serves one path."""
    owners: dict[str, str] = {}

    def find(cell: str) -> int | None:
        parts = (path := with_slashes(cell)).split("/")
        end = next((end for end in ("/".join(parts[i:]) for i in range(len(parts))) if end in index), None)
        return index[end] if end is not None and owners.setdefault(end, path) == path else None

    return find


def _by_stem(index: dict[str, int]) -> Callable[[str], int | None]:
    """For images that are named after their ids."""
    stems: dict[str, int | None] = {}
    for id_, row in index.items():
        stem = id_.rpartition("/")[2].rpartition(".")[0]
        stems[stem] = None if stem in stems else row
    return stems.get


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _KIND.encode() in file.read(100)


def _checksum(path: Path) -> str:
    """Of the start, which holds the shape, and of the end; the whole may be tens of gigabytes."""
    with path.open("rb") as file:
        start = file.read(_SAMPLED_BYTES)
        file.seek(max(path.stat().st_size - _SAMPLED_BYTES, 0))
        return hashlib.sha256(start + file.read()).hexdigest()
