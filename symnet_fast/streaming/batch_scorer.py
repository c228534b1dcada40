"""A scorer for Ray Data's `map_batches`, or for any other source of tables."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa

from symnet_fast.errors import SymNetError
from symnet_fast.faults import Skips
from symnet_fast.features.listing import Listing
from symnet_fast.files import StrPath, require_input
from symnet_fast.formats.layout import Layout, joined
from symnet_fast.options import shared
from symnet_fast.options.configs import BackboneRequest, Candidates, Compute, Reading, Records
from symnet_fast.options.signatures import checked
from symnet_fast.sources.features import Description, FeatureTable
from symnet_fast.sources.kinds import holds_features
from symnet_fast.sources.known_objects import ObjectsOfBatches
from symnet_fast.sources.opening import passed_names
from symnet_fast.sources.photos import PhotoTable, require_one_photo_an_id
from symnet_fast.sources.source import Batch, Needs
from symnet_fast.streaming.pipeline import Pipeline
from symnet_fast.streaming.records import records_for
from symnet_fast.tables.frames import Frame, as_arrow
from symnet_fast.tables.opening import OpenTable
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
        reading = Reading(id_column, images, encoding, on_error)
        column, self._objects = object_column, None
        if objects is not None or column:
            tagger.task.require_known_objects()
        if objects is not None:
            self._objects = ObjectsOfBatches(require_input(objects), column or "object", reading)
            column = None  # it is the table's, not the batch's
        self._needs = Needs(reading, task.model.feature_dim, column, has_backbone=bool(tagger.extractor.spec.name))
        self._layout = Layout(records_for(tagger.task, records).columns, has_ids=True)
        self._label, self._wide = Path(image_root, "<batch>"), wide
        tagger.task.mention_limits(wide)
        self.backend, self.precision = tagger.backend, tagger.precision

    def __call__(self, batch: Any) -> pa.Table:
        """The records of `batch`, which is an Arrow table, a pandas frame or a dict of arrays."""
        frame = Frame(self._label, as_arrow(batch))
        table = OpenTable(self._label, [frame])
        has_features = holds_features(table, self._needs)
        if len(frame) and not has_features:  # a later batch whose photos are all missing is still one of photos
            self._needs = replace(self._needs, takes_other_vectors=False)
        scored = [self._scored(rows) for rows in self._rows_of(table, frame, has_features)]
        records = self._layout.named(pa.Table.from_batches(scored, self._layout.indexed))
        if self._wide and frame.schema.names:
            passed = frame.table.select(passed_names(frame, self._needs, has_features))
            return joined(records, passed, self._needs.reading.id_column)
        return records

    def _rows_of(self, table: OpenTable, frame: Frame, has_features: bool) -> list[Batch]:
        if not len(frame):
            return []
        if has_features:
            return list(FeatureTable(self._label, len(frame), Description(frame, self._needs)).batches(0, len(frame)))
        batches = list(PhotoTable(self._label, len(frame), table, self._needs).batches(0, len(frame)))
        require_one_photo_an_id(rows.content for rows in batches if isinstance(rows.content, Listing))
        return batches

    def _scored(self, rows: Batch) -> pa.RecordBatch:
        if rows.ids is None:
            raise SymNetError("a batch of features needs an id column, because its rows have no fixed numbers")
        if self._objects is not None:
            rows = replace(rows, objects=self._objects.of(rows.ids.to_pylist()))
        scored = self._pipeline.tag(rows)
        with Skips(self._needs.reading.on_error) as skips:
            skips.add(*scored.faults)
        return scored.records
