"""What `symnet extract` writes: a .npy matrix, and beside it a JSON file with the rows' ids and the backbone."""

import json
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from symnet_fast.errors import SymNetError
from symnet_fast.file_kinds import FEATURES_MARK, checksum_of_ends
from symnet_fast.files import StrPath, replacing
from symnet_fast.formats.arrays import Array
from symnet_fast.storage import is_file, open_file

_KIND, _VERSION = FEATURES_MARK, 1
_BLOCK_ROWS = 1024  # that share a CRC-32. Files depend on it


@dataclass(frozen=True)
class Provenance:
    """What says where rows of features came from, by which a table's rows find them."""

    ids: list[str]  # none if the rows have only `others`
    skipped: list[str]  # the ids of images that could not be read
    backbone: dict[str, Any] | None
    folder: str | None = None  # where the images' paths started
    images: list[str] = field(default_factory=list)  # their paths, where the ids are something else
    others: dict[str, list[str]] = field(default_factory=dict)  # a table's other columns that could be keys


def sidecar_path(features: StrPath) -> Path:
    return Path(features).with_suffix(".json")


def write_extracted(path: Path, width: int, blocks: Iterable[NDArray[np.float32]], provenance: Provenance) -> None:
    """`provenance` is read after the last block. The two files appear only when both are complete."""
    beside = sidecar_path(path)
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
            rows, crcs = 0, list[int]()
            for row in chain.from_iterable(np.ascontiguousarray(block, "<f4") for block in blocks):
                crcs.append(zlib.crc32(row, crcs.pop() if rows % _BLOCK_ROWS else 0))
                file.write(row)
                rows += 1
            file.seek(0)
            np.lib.format.write_array_header_1_0(file, header(rows))
        content = {"kind": _KIND, "format_version": _VERSION, "checksum": checksum_of_ends(matrix)}
        content |= {"block_crcs": crcs, **vars(provenance)}
        content = {key: value for key, value in content.items() if value or key in ("ids", "skipped", "backbone")}
        text.write_text(json.dumps(content) + "\n", encoding="utf-8")


class Sidecar:
    """Streams its lists, which may hold millions of ids."""

    def __init__(self, features: StrPath) -> None:
        self.path, self._features = sidecar_path(features), features
        if not isinstance(version := self._value("format_version"), int) or version > _VERSION:
            raise SymNetError(f"{self.path} has format version {version}; upgrade symnet_fast")
        if self._value("checksum") != checksum_of_ends(Path(features)):
            raise SymNetError(
                f"{self.path} describes other features than {features}; delete it if you changed them on purpose, "
                "or delete both and extract again"
            )
        self.backbone: dict[str, Any] | None = self._value("backbone")

    @classmethod
    def beside(cls, features: StrPath) -> "Sidecar | None":
        """None unless `symnet extract` wrote the file beside these features."""
        return cls(features) if _is_ours(sidecar_path(features)) else None

    def checked(self, matrix: Array) -> Array:
        """Returns the same rows, which are held to their checksums as they are read. Older files have none."""
        crcs = next(self._values("block_crcs"), None)
        return matrix if crcs is None else _CheckedRows(matrix, crcs, self._features)

    def ids(self) -> Iterator[str]:
        return self._values("ids.item")

    def whole(self) -> Provenance:
        ids, skipped, images = (list(self._values(f"{key}.item")) for key in ("ids", "skipped", "images"))
        return Provenance(ids, skipped, self.backbone, next(self._values("folder"), None), images)

    def _value(self, key: str) -> Any:
        for value in self._values(key):
            return value
        raise self._damaged()

    def _values(self, key: str) -> Iterator[Any]:
        import ijson

        with open_file(self.path) as file:
            try:
                yield from ijson.items(file, key, use_float=True)
            except (ijson.JSONError, UnicodeError) as error:
                raise self._damaged() from error

    def _damaged(self) -> SymNetError:
        return SymNetError(f"{self.path} is damaged; extract the features again, or delete it")


class _CheckedRows:
    def __init__(self, matrix: Array, crcs: list[int], path: StrPath) -> None:
        self.shape, self._matrix, self._crcs, self._path = matrix.shape, matrix, crcs, path

    def __getitem__(self, rows: slice, /) -> NDArray[Any]:
        wanted = range(self.shape[0])[rows]
        blocks = range(wanted.start // _BLOCK_ROWS, -(-wanted.stop // _BLOCK_ROWS))
        first = blocks.start * _BLOCK_ROWS
        values = self._matrix[first : blocks.stop * _BLOCK_ROWS]
        for block in blocks:
            start = block * _BLOCK_ROWS
            if [zlib.crc32(values[start - first :][:_BLOCK_ROWS].data)] != self._crcs[block : block + 1]:
                raise SymNetError(
                    f"{self._path} has changed since it was extracted, somewhere in the rows {start:,} to "
                    f"{min(start + _BLOCK_ROWS, self.shape[0]) - 1:,}; extract it again, or if you changed it on "
                    f"purpose, delete {sidecar_path(self._path)}"
                )
        return values[wanted.start - first : wanted.stop - first]


def _is_ours(path: Path) -> bool:
    if not is_file(path):
        return False
    with open_file(path, is_read_in_order=False) as file:
        return _KIND.encode() in file.read(100)
