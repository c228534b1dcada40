"""What `symnet extract` writes: a .npy matrix, and beside it a JSON file with the rows' ids and the backbone."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symnet_fast.errors import SymNetError
from symnet_fast.files import StrPath, replacing

_KIND, _VERSION = "symnet_fast features", 1
_SAMPLED_BYTES = 1 << 20


@dataclass(frozen=True)
class Notes:
    ids: list[str]  # none if the rows have only `others`
    skipped: list[str]  # the ids of images that could not be read
    backbone: dict[str, Any] | None
    folder: str | None = None  # where the images' paths started
    images: list[str] = field(default_factory=list)  # their paths, where the ids are something else
    others: dict[str, list[str]] = field(default_factory=dict)  # a table's other columns that could be keys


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
        content = {key: value for key, value in content.items() if value or key in ("ids", "skipped", "backbone")}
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
        ids, skipped, images = (list(self._values(f"{key}.item")) for key in ("ids", "skipped", "images"))
        return Notes(ids, skipped, self.backbone, next(self._values("folder"), None), images)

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
