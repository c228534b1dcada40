"""From a model and features or images to a file of the likeliest pairs."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from symnet_fast.data.features import holds_features, overflow_error, require_finite
from symnet_fast.data.labels import read_pairs
from symnet_fast.data.listing import holds_images, list_images
from symnet_fast.data.records import Block, write_records
from symnet_fast.errors import SymNetError
from symnet_fast.files import StrPath, require_output
from symnet_fast.model.symnet import SymNet, load
from symnet_fast.runtime.scorer import Scorer
from symnet_fast.workflows.inputs import Reading, extracted
from symnet_fast.workflows.progress import Progress, pieces, silent

# The rows' ids, if they have any; and pieces of features, each with the numbers of its rows.
_Inputs = tuple[list[str] | None, Iterator[tuple[NDArray[np.int64], NDArray[np.floating]]]]


@dataclass(frozen=True)
class Scored:
    images: int
    backend: str
    precision: str


def score(
    model: SymNet | StrPath,
    features: StrPath,
    *,
    out: StrPath,
    top_k: int = 5,
    world: str = "closed",
    pairs: StrPath | None = None,
    device: str | torch.device = "cpu",
    precision: str = "auto",
    backend: str = "auto",
    backbone: str | None = None,
    cache: bool = True,
    on_error: str = "stop",
    progress: Progress = silent,
) -> Scored:
    """Writes `id, rank, attribute, object, score` records to `out`, in the format that its suffix names.

    `features` is a feature file, or else images: a folder, a table or one file.
    """
    out = require_output(out, (features, pairs, None if isinstance(model, SymNet) else model))
    model = model if isinstance(model, SymNet) else load(model)
    scorer = Scorer(model, device, precision, backend)
    candidates = None if pairs is None else _read_candidates(model, pairs)
    checked_top_k(top_k, model.candidates(world) if candidates is None else candidates)
    reading = Reading(model, backbone, device, cache, on_error)
    ids, inputs = (_from_images if holds_images(features) and not holds_features(features) else _from_matrix)(
        features, reading, progress
    )
    scored = 0

    def blocks() -> Iterator[Block]:
        nonlocal scored
        for rows, piece in inputs:
            top = scorer.top_pairs(piece, top_k, world, candidates=candidates)
            if len(failed := (top.attributes < 0).nonzero()):
                raise overflow_error(features, int(rows[int(failed[0, 0])]))
            scored += len(rows)
            yield rows, top.scores.cpu().numpy(), top.attributes.cpu().numpy(), top.objects.cpu().numpy()

    write_records(out, blocks(), model.attributes, model.objects, ids)
    return Scored(scored, scorer.backend, scorer.precision)


def checked_top_k(top_k: int, candidates: torch.Tensor) -> int:
    if not 1 <= top_k <= (count := int(candidates.sum())):
        raise SymNetError(f"--top-k must be from 1 to {count}, the number of candidate pairs, got {top_k}")
    return top_k


def _from_images(source: StrPath, reading: Reading, progress: Progress) -> _Inputs:
    listing = list_images(source)
    blocks = extracted(reading.extractor(), listing, progress)
    return listing.ids, ((np.array(rows, np.int64), features) for rows, features in blocks)


def _from_matrix(path: StrPath, reading: Reading, progress: Progress) -> _Inputs:
    features, _ = reading.opened(path)

    def checked_pieces() -> Iterator[tuple[NDArray[np.int64], NDArray[np.floating]]]:
        for start, piece in pieces(features.matrix, progress):
            require_finite(piece, path, start)
            yield np.arange(start, start + len(piece), dtype=np.int64), piece

    return None if features.notes is None else features.notes.ids, checked_pieces()


def _read_candidates(model: SymNet, path: StrPath) -> torch.Tensor:
    names = read_pairs(path)
    try:
        return model.pair_mask(names)
    except SymNetError as error:
        raise SymNetError(f"{path}: {error}") from error
