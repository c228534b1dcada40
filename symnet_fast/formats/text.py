"""Opens text files in the encodings that spreadsheets write, and reads names and numbers from their cells."""

import io
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import chardet

from symnet_fast.errors import SymNetError, log, warn
from symnet_fast.limits import MOST_LINE_CHARACTERS
from symnet_fast.storage import open_file

# Spreadsheets pass over spaces and invisible characters to find a formula's sign, and some take its wide forms too.
FORMULA_START = "[\x01-\x20\x7f-\xa0\u2000-\u200f\u2028-\u202f\u2060\u3000\ufeff]*[-=+@\uff0b\uff0d\uff1d\uff20]"

# What a formula shows when it has failed. A table that is saved as text keeps them.
ERROR_VALUES = frozenset(("#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"))

# Not Windows-1250, for which Western tables would often be taken.
_CODE_PAGES = ("cp1252", "cp1251", "cp1253", "gb18030", "big5hkscs", "cp932", "cp949")
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be")
SAMPLED_BYTES = 1 << 16  # from which an encoding is found
_INVISIBLE, _SPACES = re.compile("[\0\u200b\ufeff]"), re.compile(r"[^\S\n]+")
_UNDECODED = re.compile("[\udc80-\udcff]")  # as `surrogateescape` leaves bytes
# UTF-8 that no Windows-1252 text has by chance: a Latin accent, a dash or quote, or two other letters in a row.
_PLAINLY_UTF8 = re.compile(rb"[\xc2\xc3\xc5][\x80-\xbf]|\xe2\x80[\x90-\xa6]|(?:[\xc4-\xef][\x80-\xbf]+){2}")


def text_lines(path: Path, code_page: str | None = None) -> Iterator[str]:
    """Yields each with a plain line end, except perhaps the last. `code_page` serves if it is not Unicode."""
    with open_file(path) as raw:  # the first letter that tells may come late
        blocks = iter(partial(raw.read, 1 << 12), b"")
        sample = next((block + raw.read(SAMPLED_BYTES) for block in blocks if not block.isascii()), b"")
    encoding = encoding_of(sample, path, code_page)
    try:
        with io.TextIOWrapper(open_file(path), encoding, "strict" if "16" in encoding else "surrogateescape") as file:
            for number, line in enumerate(iter(partial(file.readline, MOST_LINE_CHARACTERS + 1), ""), start=1):
                if len(line) > MOST_LINE_CHARACTERS:
                    raise SymNetError(f"{path}, line {number} is over the limit of {MOST_LINE_CHARACTERS:,} characters")
                if not line.isascii() and is_misread(line, path, encoding, is_named=bool(code_page)):
                    raise _mixed_encodings(path, number)
                yield line
    except UnicodeDecodeError as error:
        raise _not_text(path) from error


def encoding_of(sample: bytes, path: Path, code_page: str | None) -> str:
    """Returns that of a file's text, from a part that is not ASCII. A note names any but Unicode."""
    choices = [*_UNICODE, *([code_page] if code_page else _CODE_PAGES)]
    try:
        found = chardet.detect(
            sample.rstrip(b"\0\x1a"),
            include_encodings=choices,
            no_match_encoding=code_page or "cp1252",
            compat_names=False,
        )
    except ValueError:
        raise SymNetError(
            f"unknown `encoding` {code_page!r}; give a name such as cp1250, latin-1 or shift_jis"
        ) from None
    if not (encoding := found["encoding"] if sample else code_page or "utf-8"):
        raise _not_text(path)
    word = re.search(r"\w{0,20}[^\0-\x7f]\w{0,20}", sample.decode(encoding, "ignore"))
    if word and encoding not in _UNICODE:
        _mention_code_page(path, encoding, word[0])
    return encoding


def is_misread(text: str, path: Path, encoding: str, is_named: bool) -> bool:
    """Says whether this part of a file is in another encoding. Against the user's word, a likeness only warns."""
    if _UNDECODED.search(text):
        return True
    if not _looks_like_utf8(text, encoding):
        return False
    if is_named:
        _warn_of_utf8(path, encoding)
    return not is_named


@cache
def _warn_of_utf8(path: Path, encoding: str) -> None:
    warn(f"some of {path} looks like UTF-8, but all of it is read as {encoding}; check its letters")


@cache  # a command opens one table several times
def _mention_code_page(path: Path, encoding: str, word: str) -> None:
    log.info(f"note: {path} is read as {encoding}, which gives {word!r}; if that is wrong, name its `encoding`")


def _not_text(path: Path) -> SymNetError:
    return SymNetError(f"{path} is not a text table; save it as CSV in UTF-8")


def _looks_like_utf8(text: str, encoding: str) -> bool:
    if encoding in ("cp1251", "cp1253"):  # their letters can look like UTF-8 in places, but hardly all along a line
        is_valid_utf8 = "\ufffd" not in text.encode(encoding).decode(errors="replace")
        return is_valid_utf8 and not _reads_as_words(text)
    return encoding == "cp1252" and bool(_PLAINLY_UTF8.search(text.encode(encoding)))


def _reads_as_words(text: str) -> bool:
    """A short word may be valid UTF-8 by chance. Misread UTF-8 has signs, Latin letters or capitals within words."""
    words = (word for word in re.findall(r"[A-Za-z\x80-\U0010ffff]+", text) if not word.isascii())
    return all(
        word.isalpha() and not re.search("[A-Za-z]", word) and (word.islower() or word.istitle() or word.isupper())
        for word in words
    )


def _mixed_encodings(path: Path, misread: int) -> SymNetError:
    with io.TextIOWrapper(open_file(path), "utf-8", "surrogateescape") as file:
        number = next((n for n, line in enumerate(file, start=1) if _UNDECODED.search(line)), misread)
    return SymNetError(
        f"{path}, line {number}: this is not UTF-8, and the file is not all in one code page; "
        "save all of it as UTF-8, or name its `encoding`"
    )


def clean(cell: str) -> str:
    """Removes differences that nobody can see: stray and unusual spaces, and the two spellings of an accent."""
    if cell.isascii() and cell.isprintable() and "  " not in cell:
        return cell.strip()
    return _SPACES.sub(" ", _INVISIBLE.sub("", unicodedata.normalize("NFC", cell))).strip()


def folded(name: str) -> str:
    """The form in which names are compared."""
    return clean(name).casefold()


def as_written(cell: str) -> str:
    """For paths and ids. It removes only the padding around a cell."""
    return cell.strip() if cell.isprintable() else cell.replace("\0", "").strip().strip("\u200b\ufeff").strip()


def unescaped(cell: str) -> str:
    """Undoes the apostrophe with which our own CSV files keep a cell from becoming a formula."""
    return cell[1:] if cell[:1] == "'" and re.match(FORMULA_START, cell[1:]) else cell


def text_of(value: object) -> str:
    """A workbook stores 15970 as 15970.0, and so does pandas wherever a column has a gap."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def counts_rows(cells: list[str]) -> bool:
    """Such a column says no more than the rows' positions do."""
    return any(cells == list(map(str, range(first, first + len(cells)))) for first in (0, 1))


def decimal_mark_of(cells: Iterable[str]) -> str | None:
    """That of the numbers which leave no doubt, if they agree."""
    telling = (
        re.search(r"([.,])\d+$", cell) for cell in cells if not re.fullmatch(r"[-+]?[1-9]\d{0,2}([.,]\d{3})+", cell)
    )
    marks = {found[1] for found in telling if found}
    return marks.pop() if len(marks) == 1 else None


def number_in(cell: str, where: str, decimal_mark: str | None = None) -> float:
    """Takes a decimal comma too. Where it could separate thousands, the file's own `decimal_mark` must decide."""
    text = cell.replace("\u2212", "-")
    if decimal_mark is not None:
        between = "." if decimal_mark == "," else ","
        if re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}([{between}]\d{{3}})+([{decimal_mark}]\d*)?", text):
            text = text.replace(between, "")
    elif re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):
        raise SymNetError(f"{where}: {cell!r} could mean two numbers; write it with a decimal point or none")
    with suppress(ValueError):
        if "_" not in text and math.isfinite(number := float(text.replace(",", "."))):
            return number
    raise SymNetError(f"{where}: expected a number, got {cell!r}")


def with_slashes(path: str) -> str:
    return path.replace("\\", "/")
