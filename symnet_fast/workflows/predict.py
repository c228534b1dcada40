"""From a model and a few images to their likeliest pairs and attributes, or classes."""

import os
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from symnet_fast.features.listing import as_given
from symnet_fast.files import StrPath, require_file
from symnet_fast.model.symnet import SymNet
from symnet_fast.progress import silent
from symnet_fast.runtime.rankers import AttributeRanker, Ranker
from symnet_fast.runtime.scorer import Scorer
from symnet_fast.streaming.pipeline import Job
from symnet_fast.workflows.inputs import Reading, extracted
from symnet_fast.workflows.models import AnyModel, opened


def predict(
    model: AnyModel | StrPath,
    images: StrPath | Sequence[StrPath],
    *,
    top_k: int = 5,
    world: str = "closed",
    classes: StrPath | None = None,
    backbone: str | None = None,
    device: str | torch.device = "cpu",
) -> list[dict[str, Any]]:
    """One entry for each image, as `symnet predict --json` prints them."""
    listing = as_given([require_file(path) for path in ([images] if isinstance(images, str | os.PathLike) else images)])
    model = opened(model, classes)
    reading = Reading(model, backbone, device, cache=False)

    def ranker(count: int) -> Ranker:
        return Job(reading, model, count, world, None, 0.0, "auto", "auto").ranker()

    if isinstance(model, SymNet):
        most = min(top_k, len(model.attributes))
        lists = {"pairs": ranker(most if model.multi_attribute else top_k)}
        lists["attributes"] = AttributeRanker(Scorer(model, device), most)
    else:
        lists = {"classes": ranker(min(top_k, len(model.classes)))}
    results = []
    for rows, features in extracted(reading.extractor(listing), listing, silent):
        ranked = {key: _entries(one, torch.from_numpy(features), key == "attributes") for key, one in lists.items()}
        results += [{"image": listing.ids[row]} | {k: v[i] for k, v in ranked.items()} for i, row in enumerate(rows)]
    return results


def _entries(ranker: Ranker, features: Tensor, first_column_only: bool) -> list[list[dict[str, Any]]]:
    scores, *indices = (part.tolist() for part in ranker.rank(features, None))
    columns = list(zip(ranker.names.items(), indices, strict=True))[: 1 if first_column_only else None]
    return [
        [{key: names[index[i][k]] for (key, names), index in columns} | {"score": score} for k, score in enumerate(row)]
        for i, row in enumerate(scores)
    ]
