"""Tables whose rows are records: JSON Lines and Parquet."""

import json
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from symnet_fast.errors import SymNetError
from symnet_fast.formats.class_labels import with_class_names
from symnet_fast.formats.text import text_lines

Record = dict[str, Any]

_IMAGES_AT_ONCE, _IMAGES_KEPT = 64, 1024


def json_records(path: Path, numbers_as_text: bool = True) -> Iterator[tuple[int, Record]]:
    """With their lines."""
    for number, line in enumerate(text_lines(path), start=1):
        if not line.strip():
            continue
        record = None
        with suppress(ValueError):
            record = parsed_json(line, numbers_as_text)
        if not isinstance(record, dict):
            raise SymNetError(f"{path}, line {number}: expected one JSON object on each line, not nested too deeply")
        yield number, record


def parsed_json(text: str | bytes, numbers_as_text: bool) -> Any:
    """Raises a ValueError for anything but JSON. As text, numbers keep their spelling."""
    as_number = str if numbers_as_text else None
    try:
        return json.loads(text, parse_int=as_number, parse_float=as_number)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


@contextmanager
def reading_parquet(path: Path) -> Iterator[pyarrow.parquet.ParquetFile]:
    """Without a buffer, pyarrow reads a whole row group of a column at once."""
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            yield file
    except pa.ArrowException as error:
        raise SymNetError(f"{path} is not a whole Parquet file ({error})") from error


def parquet_batches(
    paths: Sequence[Path], columns_of: Callable[[pa.Schema], list[str]], rows: int = 4096
) -> Iterator[pa.RecordBatch]:
    for path in paths:
        with reading_parquet(path) as file:
            columns = columns_of(file.schema_arrow)
            for group in range(file.num_row_groups):
                for batch in file.iter_batches(rows, [group], columns, use_threads=False):
                    yield with_class_names(batch, file.schema_arrow, path)


def holds_images(kind: pa.DataType) -> bool:
    """Files' bytes, alone or as Hugging Face stores them, with their paths."""
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return kind in (pa.binary(), pa.large_binary(), pa.binary_view())


def bytes_in(cell: bytes | Record | None) -> bytes | None:
    return cell["bytes"] if isinstance(cell, dict) else cell


def parquet_images(paths: Sequence[Path], column: str) -> Iterator[bytes | None]:
    for batch in parquet_batches(paths, lambda _: [column], _IMAGES_AT_ONCE):
        yield from map(bytes_in, batch[column].to_pylist())


class StoredImages:
    """The images inside a table's file, by row from 1. It streams, for threads that ask for them roughly in order."""

    def __init__(self, stream: Callable[[], Iterator[bytes | None]]) -> None:
        self._open, self._lock = stream, threading.Lock()
        self._stream: Iterator[bytes | None] | None = None
        self._passed: dict[int, bytes | None] = {}
        self._read = 0

    def __call__(self, row: int) -> bytes | None:
        with self._lock:
            if self._stream is None or (row <= self._read and row not in self._passed):
                self._stream, self._read, self._passed = self._open(), 0, {}
            try:
                while self._read < row:
                    self._passed[self._read + 1] = next(self._stream)
                    self._read += 1
                    self._passed.pop(self._read - _IMAGES_KEPT, None)
            except SymNetError:
                self._stream = None
                raise
            return self._passed.pop(row)
