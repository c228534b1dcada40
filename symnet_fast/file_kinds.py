"""Tells from a file's content whether this package wrote it, and as what. In doubt, the answer is no."""

import csv
import hashlib
import json
import mmap
import re
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum
from pathlib import Path

from symnet_fast.storage import open_file


class FileKind(Enum):
    """The values are for messages."""

    MODEL = "a model"
    ZERO_SHOT_MODEL = "a zero-shot model"
    CHECKPOINT = "a checkpoint"
    STUDENT_CHECKPOINT = "a student's checkpoint"
    LOG = "a log of losses"
    EXPORT = "an export"
    FEATURES = "a file of extracted features"
    TAGS = "a table of tags"
    REVIEW = "a review of labels"
    MATCHES = "a search's results"
    RUNS = "a table of ablations"
    SPLIT = "a table from `symnet data split`"
    CLASSES = "a written class table"
    REPORT = "a report"
    SHEET = "a contact sheet"
    PLOT = "a plot"


SHEET_MARK, PLOT_MARK = "symnet_fast", "symnet_fast plot"  # in the pictures' metadata
FEATURES_MARK = "symnet_fast features"  # opens the JSON file beside them

_START_BYTES, _END_BYTES = 1 << 20, 1 << 20
_OF_TENSORS = {
    b"model": FileKind.MODEL,
    b"zero-shot model": FileKind.ZERO_SHOT_MODEL,
    b"checkpoint": FileKind.CHECKPOINT,
    b"student checkpoint": FileKind.STUDENT_CHECKPOINT,
}
_TENSOR_HEADER = re.compile(rb'.{8}\{"__metadata__":\{"symnet_fast":"\{\\"kind\\": \\"([\w -]+)', re.DOTALL)
_ONNX_DESCRIPTION = b"\x0a\x0bsymnet_fast\x12"  # a key of the metadata, as protobuf writes it
_CELL = r'(?:(?:"[^"]*+")++|[-+.\de]++|true|false|nan|-?inf|)'  # our writer quotes all text, and nothing else
_ROWS_AS_WRITTEN = re.compile(rf"(?:{_CELL}(?:,{_CELL})*+\n)*+")


def kind_of_file(path: Path) -> FileKind | None:
    with path.open("rb") as file:
        start = file.read(_START_BYTES)
    if header := _TENSOR_HEADER.match(start):
        return _OF_TENSORS.get(header[1])
    if start.startswith(b"\x93NUMPY"):
        return FileKind.FEATURES if _has_our_notes(path) else None
    if start.startswith((b"\x89PNG", b"\xff\xd8", b"%PDF", b"<?xml")):
        return _kind_of_picture(path)
    if start.startswith(b"<!doctype html>"):
        return FileKind.REPORT if b"<title>SymNet report" in start[:1000] else None
    with suppress(ValueError, csv.Error, zipfile.BadZipFile):  # each library's word for a file that is none of its own
        if start.startswith((b"PK\x03\x04", b"\x08")):
            return FileKind.EXPORT if _is_export(path, is_zip=start.startswith(b"PK")) else None
        return _kind_of_table(path, start)
    return None


def tag_columns(headings: Sequence[str]) -> list[str]:
    """Returns the columns that hold a model's tags, if `symnet score` wrote a table with these lower-case headings."""
    line = f",{','.join(headings)},"  # a user may have added columns on either side
    if ranked := re.search(r",id,(?:rank,(?:group,)?(attribute,object)|(?:rank,)?(class|label)),score,", line):
        return (ranked[1] or ranked[2]).split(",")
    present = set(headings)
    scored = [name for name in headings if f"{name}_score" in present]
    if "unknown" in headings or "unseen" in headings:
        return ["attributes", *scored] if ",id,attributes," in line else scored
    return [name for name in scored if f"input_{name}" in headings]


def checksum_of_ends(path: Path) -> str:
    """It ties a .npy file to its notes without reading what may be tens of gigabytes."""
    with open_file(path, is_read_in_order=False) as file:
        start = file.read(_END_BYTES)
        file.seek(max(file.seek(0, 2) - _END_BYTES, 0))
        return hashlib.sha256(start + file.read()).hexdigest()


def _has_our_notes(features: Path) -> bool:
    with suppress(OSError), features.with_suffix(".json").open("rb") as file:
        start = file.read(200)
        return FEATURES_MARK.encode() in start and checksum_of_ends(features).encode() in start
    return False


def _kind_of_picture(path: Path) -> FileKind | None:
    if _contains(path, PLOT_MARK.encode()):
        return FileKind.PLOT
    marks = (b"Software\0" + SHEET_MARK.encode(), b"\xff\xfe\0\x0d" + SHEET_MARK.encode())  # of PNG and of JPEG
    return FileKind.SHEET if any(_contains(path, mark) for mark in marks) else None


def _is_export(path: Path, is_zip: bool) -> bool:
    if not is_zip:
        return _contains(path, _ONNX_DESCRIPTION)
    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
        return any(name.endswith("/extra/symnet_fast.json") for name in names) or any(
            b'"symnet_fast"' in archive.read(name) for name in names if name.endswith("_metadata.json")
        )


def _contains(path: Path, mark: bytes) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.rfind(mark) >= 0


def _kind_of_table(path: Path, start: bytes) -> FileKind | None:
    """A table that another program has saved since may hold the user's corrections, so our writer's habits count."""
    if start.startswith(b"PAR1"):
        import pyarrow.parquet

        facts = pyarrow.parquet.read_metadata(path)
        is_as_written = not facts.metadata and facts.created_by.startswith("parquet-cpp-arrow")
        return _kind_by_headings(facts.schema.to_arrow_schema().names) if is_as_written else None
    first_line, _, rows = start.decode(errors="replace").partition("\n")
    if first_line.startswith("{"):
        record = json.loads(first_line)
        kind = _kind_by_headings(list(record)) if json.dumps(record, ensure_ascii=False) == first_line else None
        return None if kind in (FileKind.SPLIT, FileKind.CLASSES) else kind  # any Python program has these habits
    if first_line.startswith("epoch,total,"):
        return FileKind.LOG
    other_rows = _ROWS_AS_WRITTEN.sub("", rows, count=1)
    is_cut_short = len(start) == _START_BYTES and len(other_rows) < len(rows) / 2
    is_as_written = not first_line.startswith('"') and (is_cut_short or not other_rows)
    return _kind_by_headings(next(csv.reader([first_line]), [])) if is_as_written else None


def _kind_by_headings(headings: list[str]) -> FileKind | None:
    if headings[:1] == ["id"] and tag_columns(headings):
        return FileKind.TAGS
    if headings == ["rank", "id", "column", "label", "suggested", "label_score", "suggested_score"]:
        return FileKind.REVIEW
    if headings == ["rank", "id", "score"]:
        return FileKind.MATCHES
    if headings[:3] == ["ablation", "seed", "backend"]:
        return FileKind.RUNS
    if headings[-1:] == ["split"]:
        return FileKind.SPLIT
    return FileKind.CLASSES if headings[:1] == ["class"] else None
