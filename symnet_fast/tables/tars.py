"""WebDataset's tar files, in which neighbouring files with one key make a sample."""

import json
import re
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, cached_property, partial
from itertools import groupby
from pathlib import Path

from symnet_fast.errors import SymNetError, log, quoted, warn
from symnet_fast.formats.folders import OF_THE_SYSTEM
from symnet_fast.formats.suffixes import IMAGES, has_suffix
from symnet_fast.formats.text import SAMPLED_BYTES, encoding_of, folded, is_misread
from symnet_fast.limits import MOST_IMAGE_BYTES
from symnet_fast.storage import open_file
from symnet_fast.tables.columns import Columns
from symnet_fast.tables.records import Record, Records, parsed_json

_LABEL_FILES = (".json", ".txt", ".cls")
_OF_A_TOOL = re.compile(r"(^|/)(__\w+__|\.[^./][^/]*)/")  # a folder like WebDataset's __meta__, or a hidden one
_HIDDEN_OR_NO_SUFFIX = re.compile(r"(^|/)(\.[^/]*|[^./]*)$")


class Tar(Records):
    unit = "sample"
    is_shard = True

    @property
    def has_photos(self) -> bool:
        return True

    @property
    def is_empty(self) -> bool:
        return not any(_members(self.path, ()))

    def records(self, columns: Columns, numbers_as_text: bool) -> Iterator[tuple[int, Record]]:
        """A sample's key is its id. Its .json file's fields, and its .txt and .cls files, are columns."""
        passed_over = list[str]()
        prefers_json_id = folded(columns.renamed.get("id", "")) == "id"
        for line, (key, files) in enumerate(_samples(self.path, _LABEL_FILES), start=1):
            record: Record = {"id": key, "image": _image_among(self.path, key, files)}
            passed_over += _other_images(self.path, record["image"], files)
            for name, content in files.items():
                text = self._text_of(name, content).strip()
                if has_suffix(name, ".json"):
                    try:
                        fields = parsed_json(text, numbers_as_text)
                    except ValueError as error:
                        raise SymNetError(f"{self.path}: {name} {error}") from None
                    fields = fields if isinstance(fields, dict) else {"json": json.dumps(json.loads(text))}
                    record |= {
                        f"json_{field}" if field.casefold() in record else field: fields[field] for field in fields
                    }
                elif content:
                    record[name[len(key) + 1 :]] = text
            if prefers_json_id:
                record["id"] = next((record[name] for name in record if folded(name) == "json_id"), key)
            yield line, record
        if passed_over:
            count, examples = len(passed_over), quoted(passed_over, 3)
            warn(f"{count:,} images are passed over, because their samples have another: {examples}")

    def photos(self) -> Iterator[bytes | None]:
        for key, files in _samples(self.path, IMAGES):
            yield files.get(_image_among(self.path, key, files))

    def _text_of(self, name: str, content: bytes) -> str:
        if content.isascii():
            return content.decode()
        with suppress(UnicodeDecodeError):
            text = content.decode(self._found_encoding)
            if not is_misread(text, self.path, self._found_encoding, is_named=bool(self.encoding)):
                return text.removeprefix("\ufeff")
        raise SymNetError(
            f"{self.path}: the text files are not all in one encoding, since {name} is not {self._found_encoding}; "
            "write them all as UTF-8, or name their `encoding`"
        )

    @cached_property
    def _found_encoding(self) -> str:
        """One label is too short to tell it, so all the shard's text files share one."""
        sample = bytearray()
        for _, content in _members(self.path, _LABEL_FILES):
            if not content.isascii():
                sample += content + b"\n"
            if len(sample) >= SAMPLED_BYTES:
                break
        return encoding_of(bytes(sample), self.path, self.encoding)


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


def _samples(path: Path, read: tuple[str, ...]) -> Iterator[tuple[str, dict[str, bytes]]]:
    """Yields neighbouring files whose names agree up to the first dot. Those with a suffix in `read` are read."""

    def key_of(member: tuple[str, bytes]) -> str:
        folder, slash, base = member[0].rpartition("/")
        return folder + slash + base.partition(".")[0]

    for key, members in groupby(_members(path, read), key_of):
        files = list(members)
        if len(dict(files)) < len(files):
            raise SymNetError(f"{path}: the sample {key!r} has two files with one name; write the shard again")
        yield key, dict(files)


def _members(path: Path, read: tuple[str, ...]) -> Iterator[tuple[str, bytes]]:
    set_aside = 0
    try:
        with open_file(path) as shard, tarfile.open(fileobj=shard) as archive:
            while (member := archive.next()) is not None:
                archive.members.clear()  # type: ignore[attr-defined]  # or memory would grow with the file
                name = member.name.removeprefix("./")
                if member.isdir() or _HIDDEN_OR_NO_SUFFIX.search(name):
                    continue
                if _OF_A_TOOL.search(name) or OF_THE_SYSTEM.search(name):
                    if has_suffix(name, IMAGES):
                        set_aside += 1
                    continue
                if has_suffix(name, (*IMAGES, *_LABEL_FILES)) and member.size > MOST_IMAGE_BYTES:
                    raise SymNetError(
                        f"{path}: {name} has {member.size >> 20:,} MiB, and the limit is {MOST_IMAGE_BYTES >> 20} MiB"
                    )
                file = archive.extractfile(member) if member.isfile() and has_suffix(name, read) else None
                yield name, file.read() if file else b""
            _require_end(archive)
    except (tarfile.TarError, EOFError, zlib.error) as error:
        raise SymNetError(f"{path} is not a whole tar file ({str(error).splitlines()[0]})") from error
    if set_aside:
        _mention_set_aside(path, set_aside)


@cache  # a command reads one shard several times
def _mention_set_aside(path: Path, images: int) -> None:
    log.info(f"note: {images:,} images in {path} are passed over, because they lie in a tool's or a system's folder")


def _require_end(archive: tarfile.TarFile) -> None:
    """tarfile just stops at a header that is damaged or blank, whatever follows it."""
    archive.fileobj.seek(archive.offset)
    if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
        raise EOFError("it ends early, or a header is damaged")
    if any(block.strip(b"\0") for block in iter(partial(archive.fileobj.read, 1 << 16), b"")):
        raise EOFError("more follows its end, so a header is damaged, or it is several joined; give each by itself")
