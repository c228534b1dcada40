"""A scorer for Ray Data's `map_batches`, or for any other source of tables."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from symnet_fast.errors import SymNetError, warn
from symnet_fast.files import StrPath
from symnet_fast.formats.writers import Layout
from symnet_fast.streaming.pipeline import Job, read_candidates
from symnet_fast.streaming.sources import Wanted, piece_of
from symnet_fast.workflows.inputs import Reading
from symnet_fast.workflows.models import AnyModel, opened


class BatchScorer:
    """Turns a batch with `id` and `features`, or with `image`, into the records that `symnet score` writes.

    A batch is an Arrow table, a pandas frame or a dict of arrays. Images' paths may be relative to `image_root`.
    """

    def __init__(
        self,
        model: AnyModel | StrPath,
        *,
        top_k: int | None = None,
        world: str = "closed",
        pairs: StrPath | None = None,
        min_score: float = 0.0,
        object_column: str | None = None,
        device: str | torch.device = "cpu",
        precision: str = "auto",
        backend: str = "auto",
        backbone: str | None = None,
        image_root: StrPath = ".",
        cache: bool = True,
        on_error: str = "stop",
    ) -> None:
        model = opened(model)
        reading = Reading(model, backbone, device, cache, on_error)
        job = Job(reading, model, top_k, world, read_candidates(model, pairs), min_score, precision, backend)
        self._tagger, self._wanted = job.tagger(), Wanted(model.feature_dim, object_column)
        self._layout, self._label = Layout(self._tagger.ranker.names, has_ids=True), Path(image_root, "<batch>")
        self.backend, self.precision = self._tagger.ranker.backend, self._tagger.ranker.precision

    def __call__(self, batch: Any) -> pa.Table:
        if not len(table := _as_table(batch)):
            return self._layout.schema(pa.string()).empty_table()
        piece = piece_of(table, self._wanted, self._label, first_in_file=0, first=0)
        if piece.ids is None:
            raise SymNetError("a batch of features needs an id column, because its rows have no fixed numbers")
        done = self._tagger.tag(piece)
        for fault in done.faults:
            warn(f"skipped a row: {fault}")
        return self._layout.named(pa.table(done.records))


def _as_table(batch: Any) -> pa.Table:
    if isinstance(batch, pa.Table | pa.RecordBatch):
        return pa.table(batch)
    columns: Mapping[str, Any] = {name: np.asarray(batch[name]) for name in batch}
    return pa.table(
        {
            name: pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
            if values.ndim == 2
            else pa.array(values, from_pandas=True)
            for name, values in columns.items()
            if values.ndim <= 2
        }
    )
