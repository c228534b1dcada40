"""Tables whose rows are records: JSON Lines, Parquet, and WebDataset's tar files."""

import json
import tarfile
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet

from symnet_fast.errors import SymNetError, quoted, warn
from symnet_fast.formats.suffixes import IMAGES, has_suffix
from symnet_fast.formats.text import text_lines

Record = dict[str, Any]

_IMAGES_AT_ONCE, _IMAGES_KEPT = 64, 1024


def json_records(path: Path, numbers_as_text: bool = True) -> Iterator[tuple[int, Record]]:
    """With their lines. As text, numbers keep their spelling."""
    for number, line in enumerate(text_lines(path), start=1):
        if line.strip():
            if (record := _json_object(line, numbers_as_text)) is None:
                raise SymNetError(f"{path}, line {number}: expected one JSON object on each line")
            yield number, record


def _json_object(text: str | bytes, numbers_as_text: bool) -> Record | None:
    as_number = str if numbers_as_text else None
    with suppress(ValueError):
        if isinstance(record := json.loads(text, parse_int=as_number, parse_float=as_number), dict):
            return record
    return None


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
                yield from file.iter_batches(rows, [group], columns, use_threads=False)


def holds_images(kind: pa.DataType) -> bool:
    """Files' bytes, alone or as Hugging Face stores them, with their paths."""
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def bytes_in(cell: bytes | Record | None) -> bytes | None:
    return cell["bytes"] if isinstance(cell, dict) else cell


def parquet_images(paths: Sequence[Path], column: str) -> Iterator[bytes | None]:
    for batch in parquet_batches(paths, lambda _: [column], _IMAGES_AT_ONCE):
        yield from map(bytes_in, batch[column].to_pylist())


def tar_records(paths: Sequence[Path], numbers_as_text: bool = True) -> Iterator[Record]:
    """A sample's key is its id. Its .json file's fields, and its .txt and .cls files, are columns."""
    passed_over = list[str]()
    for path, key, files in _samples(paths, lambda name: has_suffix(name, (".json", ".txt", ".cls"))):
        record = {"id": key, "image": _image_among(path, key, files)}
        passed_over += [name for name in files if has_suffix(name, IMAGES) and name != record["image"]]
        for name, content in files.items():
            if has_suffix(name, ".json"):
                if (fields := _json_object(content, numbers_as_text)) is None:
                    raise SymNetError(f"{path}: {name} is not a JSON object")
                record |= {f"json_{own}" if own.casefold() in record else own: value for own, value in fields.items()}
            elif content:
                record[name[len(key) + 1 :]] = content.decode(errors="replace").strip()
        yield record
    if passed_over:
        warn(
            f"{len(passed_over):,} images are passed over, because their samples have another: {quoted(passed_over, 3)}"
        )


def tar_images(paths: Sequence[Path]) -> Iterator[bytes | None]:
    for path, key, files in _samples(paths, lambda name: has_suffix(name, IMAGES)):
        yield files.get(_image_among(path, key, files))


def _image_among(path: Path, key: str, names: Iterable[str]) -> str:
    """A mask or the like has more to its name, as in 0001.seg.png."""
    images = [name for name in names if has_suffix(name, IMAGES)]
    plain = [name for name in images if name.rpartition(".")[0] == key] or images
    if len(plain) > 1:
        raise SymNetError(f"{path}: the sample {key!r} has the images {plain[0]!r} and {plain[1]!r}; keep one in each")
    return plain[0] if plain else ""


def _samples(paths: Sequence[Path], is_read: Callable[[str], bool]) -> Iterator[tuple[Path, str, dict[str, bytes]]]:
    """Neighbouring files whose names agree up to the first dot. Those that are not read are empty."""

    def key_of(name: str) -> str:
        folder, slash, base = name.rpartition("/")
        return folder + slash + base.partition(".")[0]

    for path in paths:
        for key, files in groupby(_members(path, is_read), lambda file: key_of(file[0])):
            if len(by_name := dict(listed := list(files))) < len(listed):
                raise SymNetError(f"{path}: the sample {key!r} has two files with one name; write the shard again")
            yield path, key, by_name


def _members(path: Path, is_read: Callable[[str], bool]) -> Iterator[tuple[str, bytes]]:
    try:
        with tarfile.open(path) as archive:
            while (member := archive.next()) is not None:
                archive.members.clear()  # type: ignore[attr-defined]  # or memory would grow with the file
                name = member.name.removeprefix("./")
                if not member.isdir() and not Path(name).name.startswith("."):
                    file = archive.extractfile(member) if member.isfile() and is_read(name) else None
                    yield name, file.read() if file else b""
            archive.fileobj.seek(archive.offset)
            if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):  # tarfile would just stop there
                raise EOFError("it ends early, or a header is damaged")
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise SymNetError(f"{path} is not a whole tar file ({str(error).splitlines()[0]})") from error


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
