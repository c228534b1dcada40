"""The single-attribute losses of sections 3.3 and 3.4.1. Below, an image has attribute a and lacks attribute b."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from symnet_fast.model.symnet import SymNet
from symnet_fast.training.batches import Batch
from symnet_fast.training.recipes import Recipe


class Objective:
    def __init__(self, recipe: Recipe, pair_counts: Tensor) -> None:
        self._recipe, self._weights = recipe, asdict(recipe.weights) | {"object_head": 1.0}
        self._attribute_weights, self._object_weights = (
            _class_weights(counts) if recipe.class_weights else torch.ones_like(counts)
            for counts in (pair_counts.sum(dim=1), pair_counts.sum(dim=0))
        )

    def total(self, terms: dict[str, Tensor]) -> Tensor:
        """Eq. 9, plus the object head's loss, which needs no weight because the head has its own optimiser."""
        return torch.stack([self._weights[name] * term for name, term in terms.items()]).sum()

    def terms(self, model: SymNet, batch: Batch) -> dict[str, Tensor]:
        """Each term before its weight, averaged over the batch."""
        features, a, o, b = batch
        if self._recipe.feature_dropout:
            # A dropped feature takes its mean, which is zero once standardized.
            features = (
                F.dropout(features - model.standardize.mean, self._recipe.feature_dropout) + model.standardize.mean
            )
        f, add, remove = model.embed(features), model.couple, model.decouple

        with _unrecorded_statistics(model.con, model.decon):
            with_a, with_b, without_a, without_b = add(f, a), add(f, b), remove(f, a), remove(f, b)
            terms = {
                "symmetry": _distance(f, with_a) + _distance(f, without_b),  # Eq. 3
                "closure": _distance(remove(with_a, a), without_a) + _distance(add(without_b, b), with_b),  # Eq. 4
                "invertibility": _distance(remove(with_b, b), f) + _distance(add(without_a, a), f),  # Eq. 5
                "commutativity": _distance(remove(with_a, b), add(without_b, a)),  # Eq. 6
            }
        terms["attribute"] = self._attribute_weights[a] * (
            _cross_entropy(model.attribute_classifier(f), a)
            + _cross_entropy_of_not(model.attribute_classifier(without_a), a)
            + self._distance_loss(*model.moving_distances(f), a)
        )
        terms["object"] = self._object_weights[o] * torch.stack(
            [_cross_entropy(model.object_classifier(x), o) for x in (f, without_a, with_b)]
        ).sum(dim=0)
        terms["triplet"] = (  # Eq. 8, with the one sampled negative
            F.relu(_distance(f, with_a) - _distance(f, without_a) + self._recipe.margin)
            + F.relu(_distance(f, without_b) - _distance(f, with_b) + self._recipe.margin)
        )
        terms["object_head"] = self._object_weights[o] * _cross_entropy(model.object_logits(features), o)
        return {name: term.mean() for name, term in terms.items()}

    def _distance_loss(self, plus: Tensor, minus: Tensor, a: Tensor) -> Tensor:
        if self._recipe.distance_loss == "rmd":
            return _cross_entropy(minus - plus, a)
        return _cross_entropy(-plus, a) + _cross_entropy(minus, a)


def _distance(x: Tensor, y: Tensor) -> Tensor:
    """The L2 norm itself, not its square. torch defines its gradient at zero as zero."""
    return torch.linalg.vector_norm(x - y, dim=1)


def _cross_entropy(logits: Tensor, label: Tensor) -> Tensor:
    return F.cross_entropy(logits, label, reduction="none")


def _cross_entropy_of_not(logits: Tensor, label: Tensor) -> Tensor:
    """-log(1 - p[label]), computed so that it stays finite as p approaches 1."""
    return logits.logsumexp(dim=1) - logits.scatter(1, label[:, None], -torch.inf).logsumexp(dim=1)


def _class_weights(counts: Tensor) -> Tensor:
    return -(counts.clamp(min=1) / counts.sum()).log()


@contextmanager
def _unrecorded_statistics(*networks: nn.Module) -> Iterator[None]:
    """BatchNorm uses each batch's statistics but keeps no record of them.

    Scoring evaluates the image x attribute grid, so the running statistics must describe the grid alone.
    """
    norms = [module for network in networks for module in network.modules() if isinstance(module, nn.BatchNorm1d)]
    for norm in norms:
        norm.track_running_stats = False
    try:
        yield
    finally:
        for norm in norms:
            norm.track_running_stats = True
