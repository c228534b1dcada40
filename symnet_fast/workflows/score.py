"""From a model and features or images to a file of scores, as a stream that can be resumed."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import pyarrow as pa
import torch

from symnet_fast.errors import SymNetError, warn
from symnet_fast.files import StrPath, require_output
from symnet_fast.formats.writers import Layout, require_record_format, write_records
from symnet_fast.model.symnet import SymNet
from symnet_fast.progress import Progress, silent
from symnet_fast.streaming.cluster import Cluster
from symnet_fast.streaming.journal import Done, Journal, open_journal
from symnet_fast.streaming.known_objects import WithObjects
from symnet_fast.streaming.pipeline import Job, read_candidates, stamp_of
from symnet_fast.streaming.sources import Source, Wanted, open_source
from symnet_fast.workflows.inputs import Reading
from symnet_fast.workflows.models import AnyModel, opened, path_of


@dataclass(frozen=True)
class Scored:
    images: int
    backend: str
    precision: str
    skipped: int = 0


def score(
    model: AnyModel | StrPath,
    features: StrPath,
    *,
    out: StrPath,
    top_k: int | None = None,
    world: str = "closed",
    pairs: StrPath | None = None,
    classes: StrPath | None = None,
    min_score: float = 0.0,
    object_column: str | None = None,
    objects: StrPath | None = None,
    device: str | torch.device = "cpu",
    precision: str = "auto",
    backend: str = "auto",
    backbone: str | None = None,
    cache: bool = True,
    on_error: str = "stop",
    resume: bool = False,
    ray: str | None = None,
    ray_cores: int | None = None,
    progress: Progress = silent,
) -> Scored:
    """Writes a record for each input and rank to `out`, in the format that its suffix names.

    `features` is a feature file, a folder of Parquet shards, or images: a folder, a table or one file.
    """
    out = require_output(out, (features, pairs, classes, objects, path_of(model)))
    require_record_format(out)
    if ray is None and ray_cores is not None:
        raise SymNetError("--ray-cores needs --ray")
    model = opened(model, classes)
    if not isinstance(model, SymNet) and (objects or object_column):
        raise SymNetError("a zero-shot model scores classes, so known objects do not apply")
    reading = Reading(model, backbone, device, cache, on_error)
    job = Job(reading, model, top_k, world, read_candidates(model, pairs), min_score, precision, backend)
    # With Ray this machine may have no GPU. It only checks the options then, and learns the output's columns.
    here = (
        job if ray is None else replace(job, reading=replace(reading, device="cpu"), precision="auto", backend="auto")
    )
    tagger = here.tagger()
    source = _open(Path(features) if ray is None else Path(features).resolve(), reading, model, object_column, objects)
    if source.files and Path(features).is_dir() and out.resolve().is_relative_to(Path(features).resolve()):
        raise SymNetError(f"{out} would be read as one of the shards in {features}; write it outside that folder")
    layout, tally = Layout(tagger.ranker.names, source.has_ids), _Tally(source, progress)

    with ExitStack() as stack:
        cluster = None if ray is None else stack.enter_context(Cluster(ray, ray_cores, job, source))
        journal = stack.enter_context(open_journal(out, _describe(job, source, object_column), resume))
        start = _resume_point(journal, layout, source)
        if cluster is None:
            stream = tagger.stream(source.pieces(start, tagger.rows_at_once(source.of_images)))
        else:
            stream = cluster.stream(start, layout)
        stack.enter_context(closing(stream))

        def records() -> Iterator[pa.RecordBatch]:
            yield from map(tally.add, journal.replay(layout.indexed))
            for done in stream:
                journal.add(done)
                yield tally.add(done)
            if source.rows and not tally.scored:
                raise SymNetError(f"none of the {source.rows:,} rows of {features} could be scored")

        write_records(out, records(), layout)
    ran = cluster or tagger.ranker
    return Scored(tally.scored, ran.backend, ran.precision, source.rows - tally.scored)


class _Tally:
    def __init__(self, source: Source, progress: Progress) -> None:
        self.scored, self._source, self._progress = 0, source, progress
        progress(0, source.rows)

    def add(self, done: Done) -> pa.RecordBatch:
        for fault in done.faults:
            warn(f"skipped {'an image' if self._source.of_images else 'a row'}: {fault}")
        self.scored += done.scored
        self._progress(done.end, self._source.rows)
        return done.records


def _open(path: Path, reading: Reading, model: AnyModel, object_column: str | None, objects: StrPath | None) -> Source:
    source = open_source(path, Wanted(model.feature_dim, object_column if objects is None else None))
    if source.backbone is not None:
        reading.checked_record(source.backbone, path)
    return source if objects is None else WithObjects(source, path, Path(objects), object_column or "object")


def _describe(job: Job, source: Source, object_column: str | None) -> dict[str, Any]:
    """All that decides the records. The device, the backend and --on-error may change between a job's runs."""
    files = [(path.name, (status := path.stat()).st_size, status.st_mtime_ns) for path in source.files]
    return {
        "model": job.model.fingerprint(),
        "input": _digest([source.rows, files]),
        "options": _digest([job.top_k, job.world, float(job.min_score), object_column]),
        "candidate pairs": _digest(None if job.candidates is None else job.candidates.nonzero().tolist()),
    }


def _digest(facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _resume_point(journal: Journal, layout: Layout, source: Source) -> int:
    end = stamp = 0
    for done in journal.replay(layout.indexed):
        end, stamp = done.end, stamp + done.stamp
    if end and source.of_images:
        finished = takewhile(lambda piece: piece.first < end, source.pieces(0, 4096))
        if sum(stamp_of(piece, end - piece.first) for piece in finished) != stamp:
            raise SymNetError(
                "cannot resume, because images that were already scored have changed; leave out --resume to start again"
            )
    return end
