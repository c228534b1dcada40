"""From a model and a labelled split to the paper's metrics."""

from typing import Any

import numpy as np
import torch

from symnet_fast.data.dataset import SPLITS
from symnet_fast.data.features import feature_row, why_unscored
from symnet_fast.errors import SymNetError, require_choice, warn
from symnet_fast.files import StrPath
from symnet_fast.metrics.curve import AVERAGES, PROTOCOLS
from symnet_fast.metrics.pairs import rank_pairs
from symnet_fast.metrics.summary import DEPTH, summarize
from symnet_fast.model.config import WORLDS
from symnet_fast.model.symnet import SymNet, load
from symnet_fast.runtime.scorer import Scorer
from symnet_fast.workflows.inputs import Reading, labelled
from symnet_fast.workflows.progress import Progress, pieces, silent


def evaluate(
    model: SymNet | StrPath,
    data: StrPath,
    *,
    features: StrPath | None = None,
    split: str = "test",
    world: str = "closed",
    protocol: str = "exact",
    average: str = "image",
    device: str | torch.device = "cpu",
    precision: str = "auto",
    backend: str = "auto",
    backbone: str | None = None,
    cache: bool = True,
    on_error: str = "stop",
    progress: Progress = silent,
) -> dict[str, Any]:
    """Returns what `symnet evaluate --json` prints; docs/evaluation.md lists the keys."""
    require_choice("split", split, SPLITS)
    require_choice("world", world, WORLDS)
    require_choice("protocol", protocol, PROTOCOLS)
    require_choice("average", average, AVERAGES)
    model = model if isinstance(model, SymNet) else load(model)
    scorer = Scorer(model, device, precision, backend)
    reading = Reading(model, backbone, device, cache, on_error)
    dataset, _ = labelled(data, features, reading, progress, default_split=split, only_split=split)
    rows = dataset.only(split)
    if not len(rows):
        raise SymNetError(f"{data} has no row whose split is {split}; choose another with --split")
    rows = rows.in_vocabulary(model.attributes, model.objects)

    scored = [scorer.log_probabilities(piece) for _, piece in pieces(rows.features, progress)]
    attributes, objects = (torch.cat(parts).cpu() for parts in zip(*scored, strict=True))
    if len(failed := (~(attributes.amax(dim=1) + objects.amax(dim=1)).isfinite()).nonzero()):
        row = np.flatnonzero(dataset.split == split)[int(failed[0])]
        raise SymNetError(f"{feature_row(features or data, row)}: {why_unscored(dataset.features[row])}")
    seen = model.seen_pairs.cpu().numpy()
    in_train_rows = np.isin(dataset.pair[dataset.split == split], dataset.pair[dataset.split == "train"])
    if regrouped := np.count_nonzero(in_train_rows & ~seen.ravel()[rows.pair]):
        warn(
            f"{regrouped} images count as unseen although {data} has train rows of their pairs, because the model was "
            "not trained on those pairs; train with --refit or with val rows of your own to keep the table's groups"
        )
    candidates = seen | rows.pairs_in(split) if world == "closed" else np.ones_like(seen)
    # The literature's SymNet figures add the bias to probabilities.
    as_probabilities = protocol == "czsl"
    ranking = rank_pairs(
        attributes, objects, rows.pair, seen, candidates, depth=DEPTH, as_probabilities=as_probabilities
    )
    return {
        "split": split,
        "world": world,
        "protocol": protocol,
        "bias_on": "probabilities" if as_probabilities else "log-probabilities",
        "average": average,
        "backend": scorer.backend,
        "precision": scorer.precision,
        "seen_images": int(ranking.is_seen.sum()),
        "unseen_images": int((~ranking.is_seen).sum()),
        "candidate_pairs": int(candidates.sum()),
        "attribute_accuracy": ranking.mean(attributes.argmax(dim=1).numpy() == rows.attribute, average),
        "object_accuracy": ranking.mean(objects.argmax(dim=1).numpy() == rows.object, average),
        **summarize(ranking, protocol, average),
    }
