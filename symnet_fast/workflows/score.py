"""From a model and features or images to a file of scores, as a stream that can be resumed."""

import hashlib
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import pyarrow as pa

from symnet_fast.errors import SymNetError, log
from symnet_fast.features.listing import Listing, located
from symnet_fast.file_kinds import FileKind
from symnet_fast.files import folder_of, is_path, name_of, require_file
from symnet_fast.formats.layout import Layout
from symnet_fast.formats.suffixes import TABLES, has_suffix
from symnet_fast.formats.writers import require_record_format, write_records
from symnet_fast.options.commands import Score
from symnet_fast.options.groups import ImageColumns
from symnet_fast.options.keywords import takes
from symnet_fast.outputs import claiming_out, require_output
from symnet_fast.progress import Progress
from symnet_fast.skips import Skips
from symnet_fast.streaming.cluster import Cluster
from symnet_fast.streaming.journal import Journal, ScoredPiece, began_in_format_1, open_journal
from symnet_fast.streaming.known_objects import WithObjects
from symnet_fast.streaming.pieces import InputNeeds
from symnet_fast.streaming.pipeline import Pipeline, stamp_of
from symnet_fast.streaming.records import records_for
from symnet_fast.streaming.sources import Source, open_source
from symnet_fast.tagging.tagger import Tagger
from symnet_fast.workflows.remembered import with_images_of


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
    """

    images: int
    backend: str
    precision: str
    skipped: int = 0
    engine: str | None = None
    engine_precision: str | None = None


@takes(Score)
@claiming_out
def score(options: Score) -> Scored:
    """Writes a record for each input and rank, or with `wide` for each input, in the format that `out` ends in."""
    out = require_output(options.out, FileKind.TAGS, options.inputs)
    require_record_format(out)
    if options.ray is None and options.ray_cores is not None:
        raise SymNetError("`ray_cores` needs `ray`")
    is_former_job = options.resume and began_in_format_1(out)
    if is_former_job:  # it keeps its meaning, so that its output is all of one kind
        options = replace(options, world=options.world or "closed")
        log.info(
            f"note: an earlier release began this job, so it goes on by that one's rules, in the {options.world} world"
        )
    tagger = Tagger.for_job(options, options)
    tagger.task.vets_narrowed_tags = not is_former_job
    columns = records_for(tagger.task, options).columns
    if options.objects is not None or options.object_column:
        tagger.task.require_known_objects()
    pipeline = Pipeline.of(tagger, options) if options.ray is None else None  # with Ray, the GPUs may be elsewhere
    options = _with_remembered_images(options, tagger)
    source = _open(options, tagger)
    if source.files and (folder := folder_of(options.features)) and out.resolve().is_relative_to(folder.resolve()):
        raise SymNetError(f"{out} would be read as one of the shards in {folder}; write it outside that folder")
    layout, skips = Layout(columns, source.has_ids, options.id_column), Skips("skip", source.of_images)
    began_as = _states_of(source.files)
    tally = _Tally(source, skips, options.progress)
    others = source.other_columns() if options.wide else None
    tagger.task.mention_limits(options.wide)

    with skips, ExitStack() as stack:
        if options.ray is not None:
            cluster = stack.enter_context(Cluster(options.ray, options.ray_cores, tagger, options, source))
        journal = stack.enter_context(open_journal(out, _describe(options, tagger, source), options.resume))
        start = _resume_point(journal, layout, source, options)
        if pipeline is None:
            stream = cluster.stream(start, layout)
        else:
            stream = pipeline.stream(source.pieces(start, pipeline.rows_at_once(source.of_images)))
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
                raise SymNetError(f"none of the {source.rows:,} rows of {name_of(options.features)} could be scored")

        write_records(out, records(), layout, others)
    ran = cluster if pipeline is None else tagger
    return Scored(
        tally.scored, ran.backend, ran.precision, source.rows - tally.scored, ran.engine, ran.engine_precision
    )


class _Tally:
    def __init__(self, source: Source, skips: Skips, progress: Progress) -> None:
        self.scored, self._source, self._skips, self._progress = 0, source, skips, progress
        progress(0, source.rows)

    def add(self, piece: ScoredPiece) -> pa.RecordBatch:
        for fault in piece.faults:
            self._skips.add(fault)
        self.scored += piece.scored
        self._progress(piece.end, self._source.rows)
        return piece.records


def _with_remembered_images(options: Score, tagger: Tagger) -> Score:
    """For a table like the one that the model was trained on."""
    is_table = is_path(given := options.features) and has_suffix(str(given), TABLES) and Path(given).is_file()
    if not is_table or has_suffix(str(given), ".parquet"):  # which may hold features
        return options
    return with_images_of(getattr(tagger.task.model, "columns", {}), given, options)


def _open(options: Score, tagger: Tagger) -> Source:
    given, column = options.features, options.object_column
    if options.ray is not None and is_path(given):
        given = Path(given).resolve()  # the workers have other working folders
    named, own_column = located(options.part(ImageColumns), given), column if options.objects is None else None
    source = open_source(given, InputNeeds(tagger.task.model.feature_dim, own_column, named, options.on_error))
    if source.backbone is not None:
        tagger.reader.checked_record(source.backbone, name_of(given))
    if options.objects is None:
        return source
    return WithObjects(source, name_of(given), require_file(options.objects), column or "object", options.on_error)


def _describe(options: Score, tagger: Tagger, source: Source) -> dict[str, Any]:
    """All that decides the records. The backend and `on_error` may change between a job's runs."""
    pairs = tagger.task.chosen_pairs
    return {
        "model": tagger.task.model.fingerprint(),
        "input": _digest([source.rows, _states_of(source.files)])
        if is_path(options.features)
        else _digest_of_rows(source),
        "options": _digest([options.top_k, tagger.task.world, float(options.min_score), options.object_column]),
        "candidate pairs": _digest(None if pairs is None else pairs.nonzero().tolist()),
        "shortlist": options.shortlist,
        "backbone": None if tagger.task.model.backbone else options.backbone,
        "precision": _precision_of(options, source),
        "columns": [options.id_column, options.images] if options.id_column or options.images else None,
        "layout": "wide" if options.wide else None,  # a journal of 0.1.0 has none of these
        "unseen share": options.unseen_share,
        "target precision": options.target_precision,
    }


def _states_of(files: list[Path]) -> list[tuple[str, int, int]]:
    return [(path.name, (status := path.stat()).st_size, status.st_mtime_ns) for path in files]


def _precision_of(options: Score, source: Source) -> str:
    """What auto means depends on the device, and for a backbone on the processor too."""
    if options.precision != "auto":
        return options.precision
    return (
        "fp32"
        if (kind := str(options.device).partition(":")[0]) == "cpu" and not source.of_images
        else f"auto on {kind}"
    )


def _digest_of_rows(source: Source) -> str:
    """An input in memory has no file whose size and time could stand for it."""
    digest = hashlib.sha256()
    for piece in source.pieces(0, 4096):
        content = piece.content
        digest.update(_digest([piece.ids and piece.ids.to_pylist(), piece.objects]).encode())
        if not isinstance(content, Listing):
            digest.update(content.tobytes())
            continue
        digest.update(_digest([content.names, content.boxes]).encode())
        if content.table is not None and content.table.stored is not None:
            for line in content.table.lines:
                digest.update(content.table.stored(line) or b"")
    return digest.hexdigest()


def _digest(facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()


def _resume_point(journal: Journal, layout: Layout, source: Source, options: Score) -> int:
    """Without `resume`, a job goes on only where that gives what starting again would."""
    end = stamp = faults = 0
    for piece in journal.replay(layout.indexed):
        end, stamp, faults = piece.end, stamp + piece.stamp, faults + len(piece.faults)
    have_changed = False
    if end and source.of_images:
        finished = takewhile(lambda piece: piece.first < end, source.pieces(0, 4096))
        have_changed = sum(stamp_of(piece, end - piece.first) for piece in finished) != stamp
    if have_changed and options.resume:
        raise SymNetError(
            "cannot resume, because images that were already scored have changed; leave out `resume` to start again"
        )
    if have_changed or (faults and options.on_error == "stop" and not options.resume):
        journal.start_again()
        return 0
    if end:
        log.info(f"Going on with the unfinished job, after its {end:,} finished rows.")
    return end
