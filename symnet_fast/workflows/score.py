"""From a model and features or images to a file of scores, as a stream that can be resumed."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from symnet_fast import storage
from symnet_fast.backbones.spec import checked_record
from symnet_fast.datasets.dataset import LABEL_HEADINGS
from symnet_fast.errors import SymNetError, log, warn
from symnet_fast.faults import Skips
from symnet_fast.features.listing import Listing
from symnet_fast.files import folder_of, is_path, name_of, require_input
from symnet_fast.formats.layout import Layout
from symnet_fast.formats.text import folded
from symnet_fast.options.configs import BackboneRequest, Candidates, Compute, KnownObjects, Reading, Records
from symnet_fast.options.shared import FeaturesOrPath
from symnet_fast.progress import Progress
from symnet_fast.released.jobs import candidates_to_resume_with
from symnet_fast.sources.known_objects import with_objects
from symnet_fast.sources.opening import open_source
from symnet_fast.sources.source import Needs, Source
from symnet_fast.streaming.cluster import Cluster
from symnet_fast.streaming.drift import DriftWatch, watch_for
from symnet_fast.streaming.journal import Journal, ScoredBatch, open_journal
from symnet_fast.streaming.pipeline import Pipeline
from symnet_fast.streaming.records import records_for
from symnet_fast.streaming.stamps import have_changed
from symnet_fast.tables.filling import Fill
from symnet_fast.tables.workbook_writer import require_room
from symnet_fast.tables.writers import require_record_format, write_filled, write_records
from symnet_fast.tagging.models import ModelOrPath, task_for
from symnet_fast.tagging.tagger import Tagger
from symnet_fast.tagging.task import Task
from symnet_fast.workflows.remembered import with_remembered_images

_ADVICE = (
    "Draw 300 of these photos with `symnet review MODEL INPUT --pick random --top-k 300`, label them, "
    "and give them to `symnet calibrate`."
)


@dataclass(frozen=True)
class Scored:
    """What a scoring job did.

    Attributes:
        images: How many inputs were scored.
        backend: The backend that ran.
        precision: The precision that it ran in.
        skipped: How many inputs were skipped.
        engine: What ran the backbone, if one ran.
        engine_precision: The backbone's precision, if one ran.
        doubts: With a `target_precision`, each part of the tag that may miss it on this input, with the reason.
        advice: What to do about those doubts, if there are any.
    """

    images: int
    backend: str
    precision: str
    skipped: int = 0
    engine: str | None = None
    engine_precision: str | None = None
    doubts: Mapping[str, str] = field(default_factory=dict, hash=False)
    advice: str | None = None


@dataclass(frozen=True)
class Job:
    """The options that decide a job's records."""

    candidates: Candidates
    compute: Compute
    backbone: BackboneRequest
    reading: Reading
    objects: KnownObjects
    records: Records


def run(
    model: ModelOrPath,
    given: FeaturesOrPath,
    job: Job,
    out: Path,
    resume: bool,
    ray: str | None,
    ray_cores: int | None,
    progress: Progress,
) -> Scored:
    require_record_format(out)
    if ray is None and ray_cores is not None:
        raise SymNetError("`ray_cores` needs `ray`")
    candidates = candidates_to_resume_with(out, job.candidates) if resume else job.candidates
    tagger = Tagger.for_job(task_for(model, job.compute, candidates), job.backbone)
    columns = records_for(tagger.task, job.records).columns
    if job.objects:
        tagger.task.require_known_objects()
    # With Ray, the GPUs may be elsewhere.
    pipeline = Pipeline.of(tagger, job.records, job.reading.on_error) if ray is None else None
    job = replace(job, reading=with_remembered_images(getattr(tagger.task.model, "columns", {}), given, job.reading))
    if ray is not None and is_path(given) and not storage.is_on_s3(given):
        given = Path(given).resolve()  # the workers have other working folders
    source = _open(given, job, tagger)
    if source.files and (folder := folder_of(given)) and out.resolve().is_relative_to(folder.resolve()):
        raise SymNetError(f"{out} would be read as one of the shards in {folder}; write it outside that folder")
    layout, skips = Layout(columns, source.has_ids, job.reading.id_column), Skips("skip", source.has_photos)
    began_as = _states_of(source.files)
    tally = _Tally(source, skips, watch_for(tagger.task), progress)
    others = source.passed_columns() if job.records.wide and source.passed_columns else None
    if job.records.fill and not (others and others.schema.names):
        raise SymNetError(f"`fill` needs a table whose cells it can fill, and {name_of(given)} is none")
    require_room(out, source.rows)
    tagger.task.mention_limits(job.records.wide)

    with skips, ExitStack() as stack:
        if ray is not None:
            cluster = stack.enter_context(Cluster(ray, ray_cores, tagger, job.records, source, job.reading.on_error))
        journal = stack.enter_context(open_journal(out, _describe(given, job, tagger, source), resume))
        start = _resume_point(journal, layout, source, job.reading.on_error, resume)
        if pipeline is None:
            stream = cluster.stream(start, layout)
        else:
            stream = pipeline.stream(source.batches(start, pipeline.rows_at_once(source.has_photos)))
        stack.enter_context(closing(stream))

        def records() -> Iterator[pa.RecordBatch]:
            yield from map(tally.add, journal.replay(layout.indexed))
            for scored in stream:
                journal.add(scored)
                yield tally.add(scored)
            # A table is read more than once, so after a change its tags could stand beside other rows.
            for path, before, now in zip(source.files, began_as, _states_of(source.files), strict=True):
                if now != before:
                    raise SymNetError(f"{path} changed while it was being scored, so nothing is written; run it again")
            if source.rows and not tally.scored:
                raise SymNetError(f"none of the {source.rows:,} rows of {name_of(given)} could be scored")

        if job.records.fill and others is not None:
            write_filled(out, records(), layout, others, _fills(tagger.task, job, others.schema.names))
        else:
            write_records(out, records(), layout, others)
    ran = cluster if pipeline is None else tagger
    done = Scored(
        tally.scored, ran.backend, ran.precision, source.rows - tally.scored, ran.engine, ran.engine_precision
    )
    if tally.watch is None or not (doubts := tally.watch.doubts()):
        return done
    _warn_of(doubts, job.candidates.target_precision)
    return replace(done, doubts=doubts, advice=_ADVICE)


def _warn_of(doubts: Mapping[str, str], target_precision: float | None) -> None:
    reasons = [
        f"for {' and '.join(part for part in doubts if doubts[part] == reason)}, because {reason}"
        for reason in dict.fromkeys(doubts.values())
    ]
    warn(f"the precision of {target_precision} is in doubt {'; and '.join(reasons)}. {_ADVICE}")


class _Tally:
    def __init__(self, source: Source, skips: Skips, watch: DriftWatch | None, progress: Progress) -> None:
        self.watch = watch
        self.scored, self._source, self._skips, self._progress = 0, source, skips, progress
        progress(0, source.rows)

    def add(self, batch: ScoredBatch) -> pa.RecordBatch:
        self._skips.add(*batch.faults)
        self.scored += batch.scored
        if self.watch is not None:
            self.watch.add(batch)
        self._progress(batch.end, self._source.rows)
        return batch.records


def _fills(task: Task[Any, Any], job: Job, headings: Sequence[str]) -> list[Fill]:
    """A label's column has the heading that it had in training, or else a usual one."""
    fills, present = [], set(map(folded, headings))
    for column, part in task.promised_parts().items():
        choices = [part.heading, column]
        if column == "object" and job.objects.column:
            choices.insert(0, job.objects.column)
        elif column == "label" and not task.model.label_heading:
            choices += [*LABEL_HEADINGS, "attribute", "object"]
        heading = next((heading for heading in choices if folded(heading) in present), None)
        if heading is None:
            warn(f"the table has no column {part.heading!r}, so it gets one; if yours has another heading, rename it")
        fills.append(Fill(heading or part.heading, column, part.accepted))
    return fills


def _open(given: FeaturesOrPath, job: Job, tagger: Tagger) -> Source:
    table, column, backbone = job.objects.table, job.objects.column, tagger.extractor.spec
    own_column = column if table is None else None
    source = open_source(given, Needs(job.reading, backbone.feature_dim, own_column, has_backbone=bool(backbone.name)))
    if source.backbone is not None:
        checked_record(backbone, source.backbone, name_of(given))
    if table is None:
        return source
    return with_objects(source, name_of(given), require_input(table), column or "object", job.reading)


def _describe(given: FeaturesOrPath, job: Job, tagger: Tagger, source: Source) -> dict[str, Any]:
    """All that decides the records. The backend and `on_error` may change between a job's runs."""
    pairs, pattern = tagger.task.chosen_pairs, job.reading.images
    if pattern and storage.is_url(pattern):  # which may hold a secret
        pattern = _digest(pattern)
    return {
        "model": tagger.task.model.fingerprint(),
        "input": _digest([source.rows, _states_of(source.files)]) if is_path(given) else _digest_of_rows(source),
        "options": _digest([job.records.top_k, tagger.task.world, float(job.records.min_score), job.objects.column]),
        "candidate pairs": _digest(None if pairs is None else pairs.nonzero().tolist()),
        "shortlist": job.candidates.shortlist,
        "backbone": None if tagger.task.model.backbone else job.backbone.backbone,
        "precision": _precision_of(job.compute, source),
        "columns": [job.reading.id_column, pattern] if job.reading.id_column or pattern else None,
        "layout": "wide" if job.records.wide else None,
        "unseen share": job.candidates.unseen_share,
        "target precision": job.candidates.target_precision,
    }


def _states_of(files: Sequence[Path]) -> list[tuple[str, int, int | str]]:
    return [(path.name, *storage.size_and_version(path)) for path in files]


def _precision_of(compute: Compute, source: Source) -> str:
    """What auto means depends on the device, and for a backbone on the processor too."""
    if compute.precision != "auto":
        return compute.precision
    return (
        "fp32"
        if (kind := str(compute.device).partition(":")[0]) == "cpu" and not source.has_photos
        else f"auto on {kind}"
    )


def _digest_of_rows(source: Source) -> str:
    """An input in memory has no file whose size and time could stand for it."""
    digest = hashlib.sha256()
    for batch in source.batches():
        content = batch.content
        digest.update(_digest([batch.ids and batch.ids.to_pylist(), batch.objects]).encode())
        if not isinstance(content, Listing):
            digest.update(content.tobytes())
            continue
        digest.update(_digest([content.names, content.boxes]).encode())
        for photo in content.held.values():
            digest.update(photo if isinstance(photo, bytes) else b"")
    return digest.hexdigest()


def _digest(facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _resume_point(journal: Journal, layout: Layout, source: Source, on_error: str, resume: bool) -> int:
    """Without `resume`, a job goes on only where that gives what starting again would."""
    end = faults = 0
    for batch in journal.replay(layout.indexed):
        end, faults = batch.end, faults + len(batch.faults)
    stamps = ((batch.end, batch.stamp) for batch in journal.replay(layout.indexed))
    is_stale = end > 0 and source.has_photos and have_changed(source, stamps, end)
    if is_stale and resume:
        raise SymNetError(
            "cannot resume, because images that were already scored have changed; leave out `resume` to start again"
        )
    if is_stale or (faults and on_error == "stop" and not resume):
        journal.start_again()
        return 0
    if end:
        log.info(f"Going on with the unfinished job, after its {end:,} finished rows.")
    return end
