"""A scorer for Ray Data's `map_batches`, or for any other source of tables."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa

from symnet_fast.errors import SymNetError
from symnet_fast.files import StrPath, require_file
from symnet_fast.formats.frames import as_arrow
from symnet_fast.formats.layout import Layout, joined
from symnet_fast.options import shared
from symnet_fast.options.configs import BackboneRequest, Candidates, Compute, Reading, Records
from symnet_fast.options.signatures import checked
from symnet_fast.skips import Skips
from symnet_fast.streaming.known_objects import ObjectsOfBatches
from symnet_fast.streaming.pieces import InputNeeds, piece_of
from symnet_fast.streaming.pipeline import Pipeline
from symnet_fast.streaming.records import records_for
from symnet_fast.tagging.models import ModelOrPath, task_for
from symnet_fast.tagging.tagger import Tagger


class BatchScorer:
    """Scores the batches of a pipeline of your own, such as Ray Data's `map_batches`.

    It takes the options of `score`, except for those of a whole job: its files, resuming, progress and Ray.
    """

    @checked()
    def __init__(
        self,
        model: Annotated[ModelOrPath, shared.ANY_MODEL_HELP],
        *,
        image_root: Annotated[StrPath, "The folder that images' paths are relative to."] = ".",
        wide: shared.Wide = False,
        top_k: shared.TopK = None,
        min_score: shared.MinScore = 0.0,
        unseen_share: shared.UnseenShare = None,
        target_precision: shared.TargetPrecision = None,
        world: shared.World = None,
        pairs: shared.Pairs = None,
        classes: shared.OtherClasses = None,
        shortlist: shared.Shortlist = None,
        objects: Annotated[
            StrPath | None, "A table of known objects by id, for batches that have no such column."
        ] = None,
        object_column: shared.KnownObjectColumn = None,
        id_column: shared.IdColumn = None,
        images: shared.Images = None,
        encoding: shared.Encoding = None,
        on_error: shared.OnError = "stop",
        backbone: shared.Backbone = None,
        cache: shared.Cache = True,
        device: shared.Device = "cpu",
        precision: shared.Precision = "auto",
        backend: shared.Backend = "auto",
    ) -> None:
        """Turns a batch with `id` and `features`, or with `image`, into the records that `symnet score` writes."""
        candidates = Candidates(world, unseen_share, target_precision, pairs, classes, shortlist, encoding)
        task = task_for(model, Compute(device, precision, backend), candidates)
        tagger = Tagger.for_job(task, BackboneRequest(backbone, device, precision, cache))
        records = Records(top_k, min_score, wide)
        self._pipeline = Pipeline.of(tagger, records, on_error)
        column, self._objects = object_column, None
        if objects is not None or column:
            tagger.task.require_known_objects()
        if objects is not None:
            self._objects = ObjectsOfBatches(require_file(objects), column or "object", id_column)
            column = None  # it is the table's, not the batch's
        self._needs = InputNeeds(tagger.task.model.feature_dim, column, Reading(id_column, images, encoding, on_error))
        self._layout = Layout(records_for(tagger.task, records).columns, has_ids=True)
        self._label, self._wide = Path(image_root, "<batch>"), wide
        tagger.task.mention_limits(wide)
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
        with Skips(self._needs.named.on_error) as skips:
            for fault in scored.faults:
                skips.add(fault)
        return scored.records
