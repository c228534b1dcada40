"""A scoring job's finished work, kept beside its output until that is complete, so that the job can be resumed.

The file is a series of frames: two 8-byte lengths, a CRC-32, some JSON, and an Arrow record batch. The first frame
describes the job. A frame that a kill or a full disk cut short fails its CRC, and is dropped with all that follow.
"""

import json
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from symnet_fast.errors import SymNetError, warn
from symnet_fast.faults import Fault
from symnet_fast.files import copy_permissions, remove_partials
from symnet_fast.streaming.stamps import Stamp

_KIND, _VERSION = "symnet_fast scoring journal", 2
_FRAME = struct.Struct("<QQI")


@dataclass(frozen=True)
class ScoredBatch:
    """The results of consecutive rows of the input."""

    end: int  # the rows before this one are finished
    scored: int
    faults: list[Fault]  # why the other rows were skipped
    records: pa.RecordBatch
    stamp: Stamp
    clusters: list[int]  # counts of some of the rows by their nearest prototypes, if the job watches for drift

    def facts(self) -> dict[str, Any]:
        """Returns all but the records, as a frame's JSON has it."""
        facts: dict[str, Any] = {"end": self.end, "scored": self.scored, "stamp": self.stamp.of_files}
        if self.stamp.of_downloads:
            facts["downloads"] = self.stamp.of_downloads
        if self.clusters:
            facts["clusters"] = self.clusters
        return facts | {"faults": list(map(str, self.faults)), "reasons": [fault.reason for fault in self.faults]}

    @classmethod
    def of(cls, facts: dict[str, Any], records: bytes, schema: pa.Schema) -> Self:
        reasons = facts.get("reasons") or ["a fault before the job was resumed"] * len(facts["faults"])
        faults = list(map(Fault, reasons, facts["faults"]))
        batch = pa.ipc.read_record_batch(pa.py_buffer(records), schema)
        stamp = Stamp(facts["stamp"], facts.get("downloads", []))
        return cls(facts["end"], facts["scored"], faults, batch, stamp, facts.get("clusters", []))


def journal_path(out: Path) -> Path:
    return out.with_name(f".{out.name}.journal")


def version_of_unfinished(out: Path) -> int | None:
    """Returns the format version of the journal beside `out`, or None if there is none that holds any work."""
    with suppress(FileNotFoundError), journal_path(out).open("rb") as file:
        if len(frames := list(islice(_frames(file, 0), 2))) == 2:
            return frames[0][0].get("format_version")
    return None


@contextmanager
def open_journal(out: Path, job: dict[str, Any], resume: bool) -> Iterator["Journal"]:
    """`job` describes all that decides the results. The file goes if the block succeeds, or if it holds no work.

    The caller has claimed `out`.
    """
    path = journal_path(out)
    with path.open("a+b", buffering=0) as file:
        copy_permissions(out, path)
        remove_partials(out)
        journal = Journal(path, file, job, resume)
        try:
            yield journal
        except BaseException:
            if journal.is_empty:
                path.unlink()
            raise
        path.unlink()


def _differs(name: str, job: dict[str, Any], begun: dict[str, Any]) -> bool:
    is_unrecorded = name in ("precision", "backbone") and name not in begun  # as in journals of format 1
    return not is_unrecorded and job.get(name) != begun.get(name)


class Journal:
    def __init__(self, path: Path, file: Any, job: dict[str, Any], resume: bool) -> None:
        """It keeps the finished work of the same job. Another job's is an error with `resume`, and else goes."""
        self._file, self._job = file, job
        frames = _frames(file, 0)
        header, self._start = next(frames, ({}, b""))[0], file.tell()
        self.is_empty = next(frames, None) is None
        if self.is_empty:
            if resume:
                warn(f"there is no unfinished job in {path}, so scoring starts from the beginning")
            self.start_again()
            return
        if header.get("kind") != _KIND or header["format_version"] > _VERSION:
            raise SymNetError(f"{path} is from a later release; upgrade symnet_fast, or delete it to start again")
        changed = [name for name in header["job"] | job if _differs(name, job, header["job"])]
        if header["format_version"] < _VERSION and not resume:
            changed = ["release"]
        cause = f"the {' and the '.join(changed)} changed since {path} was begun"
        if changed and resume:
            raise SymNetError(f"cannot resume, because {cause}; restore that, or leave out `resume` to start again")
        if changed:
            warn(f"scoring starts again, because {cause}")
            self.start_again()

    def start_again(self) -> None:
        self._file.truncate(0)
        self._write({"kind": _KIND, "format_version": _VERSION, "job": self._job}, b"")
        self._start, self.is_empty = self._file.tell(), True

    def replay(self, schema: pa.Schema) -> Iterator[ScoredBatch]:
        """The work so far. It must be read to its end before more is added."""
        end = self._start
        for facts, body in _frames(self._file, end):
            end = self._file.tell()
            yield ScoredBatch.of(facts, body, schema)
        self._file.truncate(end)

    def add(self, scored: ScoredBatch) -> None:
        self._write(scored.facts(), scored.records.serialize())
        self.is_empty = False

    def _write(self, facts: dict[str, Any], body: Any) -> None:
        text = json.dumps(facts).encode()
        for part in (_FRAME.pack(len(text), len(body), zlib.crc32(body, zlib.crc32(text))) + text, body):
            left = memoryview(part)
            while left:
                left = left[self._file.write(left) :]


def _frames(file: Any, offset: int) -> Iterator[tuple[dict[str, Any], bytes]]:
    size = file.seek(0, 2)
    file.seek(offset)
    while len(head := file.read(_FRAME.size)) == _FRAME.size:
        text_bytes, body_bytes, crc = _FRAME.unpack(head)
        if not text_bytes or text_bytes + body_bytes > size:
            return
        text, body = file.read(text_bytes), file.read(body_bytes)
        if zlib.crc32(body, zlib.crc32(text)) != crc:
            return
        yield json.loads(text), body
