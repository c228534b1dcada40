"""Opens text files in the encodings that spreadsheets write."""

import codecs
import math
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from symnet_fast.errors import SymNetError

_INVISIBLE, _SPACES = re.compile("[\0\u200b\ufeff]"), re.compile(r"[^\S\n]+")


def text_lines(path: Path) -> Iterator[str]:
    """Each with a plain line end, except perhaps the last."""
    with path.open(encoding=_encoding_of(path)) as file:
        yield file.readline().removeprefix("\ufeff")
        yield from file


def clean(cell: str) -> str:
    """Removes differences that nobody can see: stray and unusual spaces, and the two spellings of an accent."""
    if cell.isascii() and cell.isprintable() and "  " not in cell:
        return cell.strip()
    return _SPACES.sub(" ", _INVISIBLE.sub("", unicodedata.normalize("NFC", cell))).strip()


def number_in(cell: str, where: str) -> float:
    """Takes a decimal comma too, except where it could be a separator of thousands."""
    if re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", cell):
        raise SymNetError(f"{where}: {cell!r} could mean two numbers; write it with a decimal point or none")
    with suppress(ValueError):
        if "_" not in cell and math.isfinite(number := float(cell.replace(",", ".").replace("\u2212", "-"))):
            return number
    raise SymNetError(f"{where}: expected a number, got {cell!r}")


def with_slashes(path: str) -> str:
    return path.replace("\\", "/")


def _encoding_of(path: Path) -> str:
    """Tries them in a fixed order. Statistical detection misreads short UTF-8 labels."""
    with path.open("rb") as file:
        marked_utf16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    for encoding in ("utf-16",) if marked_utf16 else ("utf-8", "cp1252"):
        with suppress(UnicodeDecodeError), path.open(encoding=encoding) as file:
            while file.read(1 << 20):
                pass
            return encoding
    raise SymNetError(f"{path} is not a text table; save it as CSV in UTF-8")
