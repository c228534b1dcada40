"""The photos that a student learns from, with their targets. They stay on disk, so memory does not grow with them."""

from collections.abc import Collection
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from symnet_fast.faults import Fault
from symnet_fast.features.images import decode
from symnet_fast.features.listing import Listing
from symnet_fast.features.reading import each_content

Pixels = NDArray[np.uint8]  # [N, S, S, 3]


class RecordFile:
    """Rows of arrays in a file. It reads and does not map, because mapped pages count as the process's memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._record: np.dtype[Any] = np.dtype([])
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, **columns: NDArray[Any]) -> None:
        self._record = np.dtype([(name, values.dtype, values.shape[1:]) for name, values in columns.items()])
        records = np.empty(len(next(iter(columns.values()))), self._record)
        for name, values in columns.items():
            records[name] = values
        self._file.seek(self._count * self._record.itemsize)
        self._file.write(records.tobytes())
        self._count += len(records)

    def read(self, rows: Collection[int], *names: str) -> dict[str, NDArray[Any]]:
        """Returns the named columns of these rows, or else all of them."""
        columns = {name: np.empty(len(rows), self._record[name]) for name in names or self._record.names or ()}
        for place, row in enumerate(rows):
            self._file.seek(int(row) * self._record.itemsize)
            record = np.frombuffer(self._file.read(self._record.itemsize), self._record)[0]
            for name, values in columns.items():
                values[place] = record[name]
        return columns


def decoded(listing: Listing, side: int) -> tuple[list[int], Pixels, list[Fault]]:
    """Returns the rows that can be read, their pixels as the student will get them, and why the others cannot."""
    results = list(each_content(partial(decode, size=side, resize="stretch", jpeg_margin=1), [listing]))
    rows = [row for row, result in enumerate(results) if not isinstance(result, Fault)]
    pixels = np.array([results[row] for row in rows], np.uint8).reshape(-1, side, side, 3)
    return rows, pixels, [result for result in results if isinstance(result, Fault)]
