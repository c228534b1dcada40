"""WebDataset's tar files, in which neighbouring files with one key make a sample."""

import json
import re
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

from symnet_fast.errors import SymNetError, quoted, warn
from symnet_fast.formats.records import Record, parsed_json
from symnet_fast.formats.suffixes import IMAGES, has_suffix
from symnet_fast.limits import MOST_IMAGE_BYTES

_LABEL_FILES = (".json", ".txt", ".cls")
_NO_SAMPLE = re.compile(r"(^|/)(__\w+(/|$)|\.[^/]*$|[^./]*$)")  # a tool's own folder, a hidden file, or no suffix


def tar_records(paths: Sequence[Path], numbers_as_text: bool = True) -> Iterator[Record]:
    """A sample's key is its id. Its .json file's fields, and its .txt and .cls files, are columns."""
    passed_over = list[str]()
    for path, key, files in _samples(paths, lambda name: has_suffix(name, _LABEL_FILES)):
        record: Record = {"id": key, "image": _image_among(path, key, files)}
        passed_over += _other_images(path, record["image"], files)
        for name, content in files.items():
            if has_suffix(name, ".json"):
                try:
                    fields = parsed_json(content, numbers_as_text)
                except ValueError:
                    raise SymNetError(f"{path}: {name} is not JSON") from None
                fields = fields if isinstance(fields, dict) else {"json": json.dumps(json.loads(content))}
                record |= {f"json_{field}" if field.casefold() in record else field: fields[field] for field in fields}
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


def has_samples(path: Path) -> bool:
    """A downloader leaves an empty shard where all its downloads failed."""
    return any(_members(path, lambda _: False))


def _other_images(path: Path, image: str, names: Iterable[str]) -> list[str]:
    """Returns a sample's masks and the like. One with labels of its own is another photo, whose name has a dot."""
    others = [name for name in names if has_suffix(name, IMAGES) and name != image]
    labelled = {name.rpartition(".")[0] for name in names if has_suffix(name, _LABEL_FILES)}
    if other := next((name for name in others if name.rpartition(".")[0] in labelled), None):
        raise SymNetError(
            f"{path}: {image!r} and {other!r} are one sample, because a key ends at its first dot, "
            "but they have labels of their own; write the shard with no other dot in a name"
        )
    return others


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
                if member.isdir() or _NO_SAMPLE.search(name):
                    continue
                if has_suffix(name, (*IMAGES, *_LABEL_FILES)) and member.size > MOST_IMAGE_BYTES:
                    raise SymNetError(
                        f"{path}: {name} has {member.size >> 20:,} MiB, and the limit is {MOST_IMAGE_BYTES >> 20} MiB"
                    )
                file = archive.extractfile(member) if member.isfile() and is_read(name) else None
                yield name, file.read() if file else b""
            _require_end(archive)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise SymNetError(f"{path} is not a whole tar file ({str(error).splitlines()[0]})") from error


def _require_end(archive: tarfile.TarFile) -> None:
    """tarfile just stops at a header that is damaged or blank, whatever follows it."""
    archive.fileobj.seek(archive.offset)
    if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise EOFError("it ends early, or a header is damaged")
    if any(block.strip(b"\0") for block in iter(partial(archive.fileobj.read, 1 << 16), b"")):
        raise EOFError("more follows its end, so a header is damaged, or it is several joined; give each by itself")
