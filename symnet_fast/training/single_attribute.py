"""The single-attribute losses of sections 3.3 and 3.4.1. Below, an image has attribute a and lacks attribute b."""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from symnet_fast.model.scores import distance
from symnet_fast.model.symnet import SymNet
from symnet_fast.training.batches import Batch
from symnet_fast.training.cooccurrence import logit_offsets
from symnet_fast.training.grid import Grid
from symnet_fast.training.objective import Objective, cross_entropy
from symnet_fast.training.recipes import Recipe


class SingleAttribute(Objective):
    TERMS = ("symmetry", "closure", "invertibility", "commutativity", "attribute", "object", "triplet")

    def __init__(self, recipe: Recipe, pair_counts: Tensor, grid: Grid) -> None:
        super().__init__(recipe, pair_counts.sum(dim=0), grid)
        self._attribute_weights = self._class_weights(pair_counts.sum(dim=1))
        self._offsets = logit_offsets(pair_counts) if recipe.pair_correction else torch.zeros_like(pair_counts)

    def _terms(self, model: SymNet, batch: Batch, f: Tensor, plus: Tensor, minus: Tensor) -> dict[str, Tensor]:
        _, a, o, b = batch
        assert b is not None
        gap, margin = partial(distance, kind=model.architecture.distance), self._recipe.margin
        add_a, add_b, remove_a, remove_b = (net.by(model.words, i) for net in (model.con, model.decon) for i in (a, b))
        with_a, with_b, without_a, without_b = add_a(f), add_b(f), remove_a(f), remove_b(f)
        plus_a, plus_b, minus_a, minus_b = (gap(f, moved) for moved in (with_a, with_b, without_a, without_b))
        classified = cross_entropy(model.attribute_classifier(f), a)
        classified = classified + _cross_entropy_of_not(model.attribute_classifier(without_a), a)
        if self._recipe.distance_loss == "rmd":
            of_distances = self._attribute_loss(minus - plus, batch)
        else:
            of_distances = self._attribute_loss(-plus, batch) + self._attribute_loss(minus, batch)
        objects = torch.stack([cross_entropy(model.object_classifier(x), o) for x in (f, without_a, with_b)])
        return {
            "symmetry": plus_a + minus_b,  # Eq. 3
            "closure": gap(remove_a(with_a), without_a) + gap(add_b(without_b), with_b),  # Eq. 4
            "invertibility": gap(remove_b(with_b), f) + gap(add_a(without_a), f),  # Eq. 5
            "commutativity": gap(remove_b(with_a), add_a(without_b)),  # Eq. 6
            "attribute": self._attribute_weights[a] * classified + of_distances,
            "object": self._object_weights[o] * objects.sum(dim=0),
            "triplet": F.relu(plus_a - minus_a + margin) + F.relu(minus_b - plus_b + margin),  # Eq. 8, for b alone
        }

    def _attribute_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        a = batch.attribute
        return self._attribute_weights[a] * cross_entropy(logits + self._offsets.T[batch.object], a)

    def _object_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        return cross_entropy(logits + self._offsets[batch.attribute], batch.object)


def _cross_entropy_of_not(logits: Tensor, label: Tensor) -> Tensor:
    """-log(1 - p[label]), computed so that it stays finite as p approaches 1."""
    return logits.logsumexp(dim=1) - logits.scatter(1, label[:, None], -torch.inf).logsumexp(dim=1)
