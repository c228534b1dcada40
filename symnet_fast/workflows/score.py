"""From a model and features to a file of the likeliest pairs."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from symnet_fast.data.features import open_features, overflow_error, require_finite
from symnet_fast.data.labels import read_pairs
from symnet_fast.data.records import Block, write_records
from symnet_fast.errors import SymNetError
from symnet_fast.files import StrPath, require_output
from symnet_fast.model.symnet import SymNet, load
from symnet_fast.runtime.scorer import Scorer
from symnet_fast.workflows.progress import Progress, pieces, silent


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
    progress: Progress = silent,
) -> Scored:
    """Writes `id, rank, attribute, object, score` records to `out`, in the format that its suffix names."""
    out = require_output(out, (features, pairs, None if isinstance(model, SymNet) else model))
    model = model if isinstance(model, SymNet) else load(model)
    scorer = Scorer(model, device, precision, backend)
    matrix = open_features(features, model.feature_dim)
    candidates = None if pairs is None else _read_candidates(model, pairs)
    count = int((model.candidates(world) if candidates is None else candidates).sum())
    if not 1 <= top_k <= count:
        raise SymNetError(f"--top-k must be from 1 to {count}, the number of candidate pairs, got {top_k}")

    def blocks() -> Iterator[Block]:
        for start, piece in pieces(matrix, progress):
            require_finite(piece, features, start)
            top = scorer.top_pairs(piece, top_k, world, candidates=candidates)
            if len(failed := (top.attributes < 0).nonzero()):
                raise overflow_error(features, start + int(failed[0, 0]))
            yield top.scores.cpu().numpy(), top.attributes.cpu().numpy(), top.objects.cpu().numpy()

    write_records(out, blocks(), model.attributes, model.objects)
    return Scored(len(matrix), scorer.backend, scorer.precision)


def _read_candidates(model: SymNet, path: StrPath) -> torch.Tensor:
    names = read_pairs(path)
    try:
        return model.pair_mask(names)
    except SymNetError as error:
        raise SymNetError(f"{path}: {error}") from error
