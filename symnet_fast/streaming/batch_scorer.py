"""A scorer for Ray Data's `map_batches`, or for any other source of tables."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from symnet_fast.errors import SymNetError
from symnet_fast.files import require_file
from symnet_fast.formats.frames import as_arrow
from symnet_fast.formats.layout import Layout, joined
from symnet_fast.options.commands import ScoreBatches
from symnet_fast.options.groups import ImageColumns
from symnet_fast.options.keywords import method_takes
from symnet_fast.skips import Skips
from symnet_fast.streaming.known_objects import ObjectsOfBatches
from symnet_fast.streaming.pieces import InputNeeds, piece_of
from symnet_fast.streaming.pipeline import Pipeline
from symnet_fast.streaming.records import records_for
from symnet_fast.tagging.tagger import Tagger


class BatchScorer:
    """Scores the batches of a pipeline of your own, such as Ray Data's `map_batches`.

    It takes the options of `score`, except for those of a whole job: its files, resuming, progress and Ray.
    """

    @method_takes(ScoreBatches)
    def __init__(self, options: ScoreBatches) -> None:
        """Turns a batch with `id` and `features`, or with `image`, into the records that `symnet score` writes."""
        tagger = Tagger.for_job(options, options)
        self._pipeline = Pipeline.of(tagger, options)
        column, self._objects = options.object_column, None
        if options.objects is not None or column:
            tagger.task.require_known_objects()
        if options.objects is not None:
            self._objects = ObjectsOfBatches(require_file(options.objects), column or "object", options.id_column)
            column = None  # it is the table's, not the batch's
        self._needs = InputNeeds(tagger.task.model.feature_dim, column, options.part(ImageColumns), options.on_error)
        self._layout = Layout(records_for(tagger.task, options).columns, has_ids=True)
        self._label, self._wide = Path(options.image_root, "<batch>"), options.wide
        tagger.task.mention_limits(options.wide)
        self.backend, self.precision = tagger.backend, tagger.precision

    def __call__(self, batch: Any) -> pa.Table:
        """The records of `batch`, which is an Arrow table, a pandas frame or a dict of arrays."""
        table = as_arrow(batch)
        records = self._layout.named(
            pa.table(self._records(table)) if len(table) else self._layout.indexed.empty_table()
        )
        if self._wide and table.num_columns:
            return joined(records, table.select(self._needs.other_names(table.schema)), self._needs.named.id_column)
        return records

    def _records(self, table: pa.Table) -> pa.RecordBatch:
        piece = piece_of(table, self._needs, self._label, first_in_file=0, first=0)
        if piece.ids is None:
            raise SymNetError("a batch of features needs an id column, because its rows have no fixed numbers")
        if self._objects is not None:
            piece = replace(piece, objects=self._objects.of(piece.ids.to_pylist()))
        scored = self._pipeline.tag(piece)
        with Skips(self._needs.on_error) as skips:
            for fault in scored.faults:
                skips.add(fault)
        return scored.records
