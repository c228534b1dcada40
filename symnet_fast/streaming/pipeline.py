"""From batches of an input to records. One process and Ray's workers do it the same way."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import chain
from threading import Event
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from symnet_fast.backbones.extractor import Extractor
from symnet_fast.faults import Fault, require_skipping
from symnet_fast.features.listing import Listing
from symnet_fast.features.matrices import why_unscored
from symnet_fast.formats.layout import Layout
from symnet_fast.options.configs import Records
from symnet_fast.sources.source import Batch
from symnet_fast.streaming.journal import ScoredBatch
from symnet_fast.streaming.overlap import Transfers, ahead
from symnet_fast.streaming.records import RecordMaker, records_for
from symnet_fast.streaming.stamps import NO_PHOTOS, Stamp, stamp_of
from symnet_fast.tagging.tagger import Tagger


class _Loaded(NamedTuple):
    rows: NDArray[np.int64]  # of the batch: those that have features
    features: NDArray[np.floating]
    on_device: Tensor
    faults: dict[int, Fault]
    stamp: Stamp


class _Ranked(NamedTuple):
    batch: Batch
    loaded: _Loaded
    names: list[str]  # of the results
    results: Callable[[], list[NDArray[Any]]]


class Pipeline:
    def __init__(self, maker: RecordMaker, device: torch.device, extractor: Extractor, on_error: str) -> None:
        self._on_error = on_error
        self._maker, self._device, self._extractor, self._transfers = maker, device, extractor, Transfers(device)

    @classmethod
    def of(cls, tagger: Tagger, options: Records, on_error: str) -> "Pipeline":
        return cls(records_for(tagger.task, options), tagger.task.scorer.device, tagger.extractor, on_error)

    def rows_at_once(self, has_photos: bool) -> int:
        """Enough to hide each batch's overhead, and few enough that little is lost to a kill."""
        if self._device.type == "cpu":
            return 128 * torch.get_num_threads() if has_photos else 4096
        return 1 << 14 if has_photos else 1 << 16

    def stream(self, batches: Iterable[Batch]) -> Generator[ScoredBatch, None, None]:
        """Reading, transfer, computing and the caller's writing all overlap."""
        stop = Event()
        with (
            closing(ahead(batches, self._device, stop)) as read,
            closing(self._load(read, stop)) as loading,
            closing(ahead(loading, self._device, stop)) as loaded,
            closing(ahead((self._rank(*item) for item in loaded), self._device, stop)) as ranked,
        ):
            yield from map(self._finish, ranked)

    def tag(self, batch: Batch) -> ScoredBatch:
        (item,) = self._load(iter([batch]), Event())
        return self._finish(self._rank(*item))

    def _load(self, batches: Iterator[Batch], stop: Event) -> Generator[tuple[Batch, _Loaded], None, None]:
        """Gets each batch's features onto the device. An input has either features or photos throughout."""
        for batch in batches:
            if isinstance(batch.content, Listing):
                yield from self._load_photos(chain([batch], batches), stop)
            else:
                on_device = self._transfers.upload(batch.content)
                yield batch, _Loaded(np.arange(len(batch)), batch.content, on_device, {}, NO_PHOTOS)

    def _load_photos(self, batches: Iterator[Batch], stop: Event) -> Iterator[tuple[Batch, _Loaded]]:
        begun = deque[Batch]()

        def listings() -> Iterator[Listing]:
            for batch in batches:
                assert isinstance(batch.content, Listing)
                begun.append(batch)
                yield batch.content

        with closing(self._extractor.blocks(listings(), stop)) as blocks:
            for block in blocks:
                block.listing.require_pooling(self._extractor.load().record.pooling)
                batch, on_device = begun.popleft(), self._transfers.upload(block.features)
                stamp = stamp_of(batch.first, block.listing, block.versions)
                yield batch, _Loaded(np.array(block.rows, np.int64), block.features, on_device, block.faults, stamp)

    def _rank(self, batch: Batch, loaded: _Loaded) -> _Ranked:
        objects = None
        if batch.objects is not None:
            objects = torch.from_numpy(self._object_indices(batch, batch.objects, loaded.faults)[loaded.rows])
            objects = objects.to(self._device, non_blocking=True)
        computed = self._maker.compute(loaded.on_device, objects)
        results = self._transfers.download(list(map(_as_stored, computed.values())))
        return _Ranked(batch, loaded, list(computed), results)

    def _object_indices(self, batch: Batch, names: list[str], faults: dict[int, Fault]) -> NDArray[np.int64]:
        index = {"": -1, **self._maker.possible_objects}
        found = np.array([index.get(name.casefold(), -2) for name in names], np.int64)
        for row in np.flatnonzero(found == -2).tolist():
            message = f"the object {names[row]!r} is not among the model's candidates; correct it, or leave it empty"
            faults.setdefault(row, Fault("an object that is no candidate", message, batch.where(row)))
        return found.clip(-1)

    def _finish(self, ranked: _Ranked) -> ScoredBatch:
        batch, (rows, features, _, faults, stamp), names, wait = ranked
        results = dict(zip(names, wait(), strict=True))
        scores = results["score"]
        for failed in np.flatnonzero(np.isnan(scores if scores.ndim == 1 else scores[:, 0])):
            faults.setdefault(int(rows[failed]), why_unscored(features[failed], batch.where(rows[failed])))
        if faults:
            require_skipping(
                self._on_error, faults[min(faults)], "images" if isinstance(batch.content, Listing) else "rows"
            )
        places = np.full(len(batch), -1)
        places[rows], places[list(faults)] = np.arange(len(rows)), -1
        owners, columns = self._maker.records(results, places)
        ids = batch.first + owners if batch.ids is None else batch.ids.take(owners)
        records = pa.record_batch([ids, *columns], schema=Layout(self._maker.columns, batch.ids is not None).indexed)
        in_order = [faults[row] for row in sorted(faults)]
        clusters = self._maker.clusters(features, places[places >= 0])
        return ScoredBatch(batch.first + len(batch), len(batch) - len(faults), in_order, records, stamp, clusters)


def _as_stored(values: Tensor) -> Tensor:
    return values if values.dtype == torch.bool else values.float() if values.is_floating_point() else values.int()
