"""Search by an edited example, as `symnet retrieve --like` scores it, for every image of a split at once."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from symnet_fast import Scorer, SymNet
from symnet_fast.datasets.dataset import Dataset

_DEPTH = 5


class Edits(NamedTuple):
    example: Tensor  # rows of the split
    removed: Tensor  # attributes
    added: Tensor


def random_edits(rows: Dataset) -> Edits:
    """One for each image that can become another pair with enough images to fill the results."""
    random, has_enough, edits = np.random.default_rng(0), rows.pair_counts() >= _DEPTH, []
    for row, (attribute, object_) in enumerate(zip(rows.attribute, rows.object, strict=True)):
        if len(targets := np.setdiff1d(np.flatnonzero(has_enough[:, object_]), [attribute])):
            edits.append((row, attribute, random.choice(targets)))
    return Edits(*torch.tensor(np.array(edits)).T.contiguous())


def edit_scores(model: SymNet, rows: Dataset, edits: Edits) -> dict[str, Tensor]:
    """Each is [edits, images]. The last leaves the example where it is, which shows what moving it adds."""
    scorer = Scorer(model)
    f = scorer.embed(rows.features)
    gap = torch.cdist(scorer.couple(scorer.decouple(f[edits.example], edits.removed), edits.added), f)
    has, shows = (sums.double() for sums in scorer.pair_sums(rows.features, scorer.rule("closed")))
    shows_the_edit = (1 - has.T[edits.removed]).clamp(min=1e-7) * has.T[edits.added] * (shows[edits.example] @ shows.T)
    return {
        "Edit": shows_the_edit.log() - gap.log(),
        "Edit, by distance only": -gap,
        "Distance with no edit": -torch.cdist(f[edits.example], f),
    }


def edit_precisions(model: SymNet, rows: Dataset) -> dict[str, float]:
    """At 5. A match has the added attribute and the example's object."""
    edits, precisions = random_edits(rows), {}
    wanted = edits.added * len(rows.objects) + torch.from_numpy(rows.object)[edits.example]
    for name, scores in edit_scores(model, rows, edits).items():
        best = scores.scatter(1, edits.example[:, None], -torch.inf).topk(_DEPTH).indices
        precisions[name] = float((torch.from_numpy(rows.pair)[best] == wanted[:, None]).double().mean())
    return precisions
