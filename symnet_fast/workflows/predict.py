"""From a model and a few images to their likeliest pairs and attributes."""

import os
from collections.abc import Sequence
from typing import Any

import torch

from symnet_fast.data.listing import as_given
from symnet_fast.files import StrPath, require_file
from symnet_fast.model.symnet import SymNet, load
from symnet_fast.runtime.rankers import AttributeRanker, PairRanker, Ranker
from symnet_fast.runtime.scorer import Scorer
from symnet_fast.workflows.inputs import Reading, extracted
from symnet_fast.workflows.progress import silent


def predict(
    model: SymNet | StrPath,
    images: StrPath | Sequence[StrPath],
    *,
    top_k: int = 5,
    world: str = "closed",
    backbone: str | None = None,
    device: str | torch.device = "cpu",
) -> list[dict[str, Any]]:
    """One entry for each image, as `symnet predict --json` prints them."""
    listing = as_given([require_file(path) for path in ([images] if isinstance(images, str | os.PathLike) else images)])
    model = model if isinstance(model, SymNet) else load(model)
    scorer, candidates, results = Scorer(model, device), model.candidates(world), []
    if model.multi_attribute:
        ranker: Ranker = AttributeRanker(scorer, min(top_k, len(model.attributes)))
    else:
        ranker = PairRanker(scorer, top_k, world, candidates)
    for rows, features in extracted(Reading(model, backbone, device, cache=False).extractor(listing), listing, silent):
        top = ranker.rank(torch.from_numpy(features), None)
        likeliest = scorer.attribute_probabilities(features).topk(min(top_k, len(model.attributes)))
        for place, row in enumerate(rows):
            pairs = zip(*(field[place].tolist() for field in top), strict=True)
            attributes = zip(*(field[place].tolist() for field in likeliest), strict=True)
            results.append(
                {
                    "image": listing.ids[row],
                    "pairs": [
                        {"attribute": model.attributes[a], "object": model.objects[o], "score": s} for s, a, o in pairs
                    ],
                    "attributes": [{"attribute": model.attributes[a], "score": s} for s, a in attributes],
                }
            )
    return results
