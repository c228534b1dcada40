"""From pieces of an input to records. One process and Ray's workers do it the same way."""

import hashlib
import os
from collections.abc import Callable, Generator, Iterable
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from symnet_fast.backbones.extractor import Extractor
from symnet_fast.datasets.labels import read_pairs
from symnet_fast.errors import SymNetError
from symnet_fast.features.listing import Listing
from symnet_fast.features.matrices import why_unscored
from symnet_fast.files import StrPath
from symnet_fast.formats.writers import Layout
from symnet_fast.model.symnet import SymNet
from symnet_fast.runtime.rankers import AttributeRanker, PairRanker, Ranker
from symnet_fast.runtime.scorer import Scorer
from symnet_fast.streaming.journal import Done
from symnet_fast.streaming.overlap import Transfers, ahead
from symnet_fast.streaming.sources import Piece
from symnet_fast.workflows.inputs import Reading
from symnet_fast.workflows.models import AnyModel
from symnet_fast.zsl.scorer import ClassRanker, ClassScorer


@dataclass(frozen=True)
class Job:
    """All that a worker needs. It holds no path to a file of the model's, so it can go to another machine."""

    reading: Reading
    model: AnyModel
    top_k: int | None
    world: str
    candidates: Tensor | None
    min_score: float
    precision: str
    backend: str

    def __post_init__(self) -> None:
        if not 0 <= self.min_score <= 1:
            raise SymNetError(f"--min-score is a probability, so it must be from 0 to 1, got {self.min_score}")

    def tagger(self) -> "Tagger":
        return Tagger(self.reading, self.ranker(), self.min_score)

    def ranker(self) -> Ranker:
        scores_pairs = isinstance(self.model, SymNet) and not self.model.multi_attribute
        if not scores_pairs and self.world != "closed":
            raise SymNetError("this model does not score pairs, so --world does not apply")
        if not isinstance(self.model, SymNet):
            return ClassRanker(ClassScorer(self.model, self.reading.device, self.precision, self.backend), self.top_k)
        scorer = Scorer(self.model, self.reading.device, self.precision, self.backend)
        if self.model.multi_attribute:
            return AttributeRanker(scorer, self.top_k)
        candidates = self.model.candidates(self.world) if self.candidates is None else self.candidates
        top_k = min(5, int(candidates.sum())) if self.top_k is None else self.top_k
        return PairRanker(scorer, top_k, self.world, candidates)


def read_candidates(model: AnyModel, path: StrPath | None) -> Tensor | None:
    if path is None:
        return None
    if not isinstance(model, SymNet) or model.multi_attribute:
        raise SymNetError("this model does not score pairs, so --pairs does not apply")
    names = read_pairs(path)
    try:
        return model.pair_mask(names)
    except SymNetError as error:
        raise SymNetError(f"{path}: {error}") from error


class _Ranked(NamedTuple):
    piece: Piece
    rows: NDArray[np.int64]  # of the piece: those that have features
    features: NDArray[np.floating]
    results: Callable[[], list[NDArray[Any]]]
    faults: dict[int, str]
    stamp: int


class Tagger:
    def __init__(self, reading: Reading, ranker: Ranker, min_score: float) -> None:
        self._reading, self.ranker, self._min_score = reading, ranker, min_score
        self._transfers = Transfers(self.ranker.device)
        self._extractor: Extractor | None = None

    def rows_at_once(self, of_images: bool) -> int:
        """Enough to hide each piece's overhead, and few enough that little is lost to a kill."""
        if self.ranker.device.type == "cpu":
            return 64 if of_images else 2048
        return 1 << 14 if of_images else 1 << 16

    def stream(self, pieces: Iterable[Piece]) -> Generator[Done, None, None]:
        """Reading, transfer, computing and the caller's writing all overlap."""
        with (
            closing(ahead(pieces)) as read,
            closing(ahead(map(self._upload, read))) as uploaded,
            closing(ahead(self._rank(*item) for item in uploaded)) as ranked,
        ):
            yield from map(self._finish, ranked)

    def tag(self, piece: Piece) -> Done:
        return self._finish(self._rank(*self._upload(piece)))

    def _upload(self, piece: Piece) -> tuple[Piece, Tensor | None]:
        return piece, None if isinstance(piece.content, Listing) else self._transfers.upload(piece.content)

    def _rank(self, piece: Piece, on_device: Tensor | None) -> _Ranked:
        features, rows, faults, stamp = piece.content, np.arange(len(piece)), {}, stamp_of(piece)
        if isinstance(features, Listing):
            self._extractor = self._extractor or self._reading.extractor(features)
            blocks = list(self._extractor.blocks(features, range(len(piece))))
            found = np.array([row for block in blocks for row in block.rows], np.int64)
            reasons = (fault for block in blocks for fault in block.faults)
            faults = dict(zip(np.setdiff1d(rows, found).tolist(), reasons, strict=True))
            rows, features = found, np.concatenate([block.features for block in blocks])
        if on_device is None:
            on_device = self._transfers.upload(features)
        objects = None
        if piece.objects is not None:
            objects = torch.from_numpy(self._object_indices(piece, piece.objects, faults)[rows])
            objects = objects.to(self.ranker.device, non_blocking=True)
        scores, *indices = self.ranker.rank(on_device, objects)
        results = self._transfers.download([scores.float(), *(index.int() for index in indices)])
        return _Ranked(piece, rows, features, results, faults, stamp)

    def _object_indices(self, piece: Piece, names: list[str], faults: dict[int, str]) -> NDArray[np.int64]:
        index = {"": -1, **self.ranker.possible_objects}
        found = np.array([index.get(name.casefold(), -2) for name in names], np.int64)
        for row in np.flatnonzero(found == -2).tolist():
            reason = f"the object {names[row]!r} is not among the model's candidates; correct it, or leave it empty"
            faults.setdefault(row, f"{piece.where(row)}: {reason}")
        return found.clip(-1)

    def _finish(self, ranked: _Ranked) -> Done:
        piece, rows, features, results, faults, stamp = ranked
        scores, *indices = results()
        for failed in np.flatnonzero(np.isnan(scores[:, 0])):
            faults.setdefault(int(rows[failed]), f"{piece.where(rows[failed])}: {why_unscored(features[failed])}")
        if faults and self._reading.on_error == "stop":
            raise SymNetError(f"{faults[min(faults)]}. To go on without such rows, use --on-error skip")
        kept = (indices[0] >= 0) & (scores >= self._min_score)
        kept[np.isin(rows, list(faults))] = False
        place, rank = kept.nonzero()
        ids = piece.first + rows[place] if piece.ids is None else piece.ids.take(rows[place])
        columns = [ids, (rank + 1).astype(np.int32), *(index[kept] for index in indices), scores[kept]]
        records = pa.record_batch(columns, schema=Layout(self.ranker.names, piece.ids is not None).indexed)
        reasons = [faults[row] for row in sorted(faults)]
        return Done(piece.first + len(piece), len(piece) - len(faults), reasons, records, stamp)


def stamp_of(piece: Piece, rows: int | None = None) -> int:
    """Of its first image files' names, sizes and times. It is a sum, so it does not matter where pieces end."""
    listing, total = piece.content, 0
    if isinstance(listing, Listing):
        for row, name in enumerate(listing.names[:rows]):
            facts = None
            with suppress(OSError, ValueError):
                status = listing.path(row).stat()
                facts = status.st_size, status.st_mtime_ns
            total += int.from_bytes(hashlib.sha256(os.fsencode(f"{piece.first + row} {name} {facts}")).digest()[:8])
    return total
