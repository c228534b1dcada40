"""What the single- and multi-attribute losses share: their weights, their input, and the heads on the features."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from symnet_fast.model.symnet import SymNet
from symnet_fast.training.batches import Batch
from symnet_fast.training.grid import Grid
from symnet_fast.training.recipes import FIRST_STAGES, Recipe


class Objective(ABC):
    TERMS: ClassVar[tuple[str, ...]]

    def __init__(self, recipe: Recipe, object_counts: Tensor, grid: Grid) -> None:
        self._recipe = recipe
        self._grid = grid
        self._object_weights = self._class_weights(object_counts)
        self.names = [*self.TERMS, "object_head"]
        if recipe.architecture.head_share:
            self.names.append("attribute_head")
        self._weights = object_counts.new_empty(len(self.names))
        self.begin_epoch(recipe.epochs)

    def begin_epoch(self, epoch: int) -> None:
        """Changes the weights in place, where a CUDA graph sees it. The heads have their own optimiser instead."""
        recipe, weights = self._recipe, asdict(self._recipe.weights)
        if epoch <= recipe.first_stage_epochs:
            weights = {term: weight * (term in FIRST_STAGES[recipe.first_stage]) for term, weight in weights.items()}
        self._weights.copy_(torch.tensor([weights.get(name, 1.0) for name in self.names], dtype=self._weights.dtype))

    def total(self, terms: dict[str, Tensor]) -> Tensor:
        """Eq. 9, plus the heads' losses."""
        return (torch.stack([terms[name] for name in self.names]) * self._weights).sum()

    def terms(self, model: SymNet, batch: Batch) -> dict[str, Tensor]:
        """Each term before its weight, averaged over the batch."""
        x = F.dropout(model.standardize(batch.features.to(model.words.dtype)), self._recipe.feature_dropout)
        f = model.embedder(x)
        plus, minus = self._grid.distances(model, f)
        with _unrecorded_statistics(model.con, model.decon):
            terms = self._terms(model, batch, f, plus, minus)
        objects = model.object_head(x, self._recipe.head_dropout)
        terms["object_head"] = self._object_weights[batch.object] * self._object_loss(objects, batch)
        if model.attribute_head is not None:
            terms["attribute_head"] = self._attribute_loss(model.attribute_head(x, self._recipe.head_dropout), batch)
        return {name: terms[name].mean() for name in self.names}

    @abstractmethod
    def _terms(self, model: SymNet, batch: Batch, f: Tensor, plus: Tensor, minus: Tensor) -> dict[str, Tensor]:
        """Those in TERMS, for each image."""

    @abstractmethod
    def _attribute_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        """Of logits that take part in scoring, for each image."""

    def _object_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        return cross_entropy(logits, batch.object)

    def _class_weights(self, counts: Tensor) -> Tensor:
        return -(counts.clamp(min=1) / counts.sum()).log() if self._recipe.class_weights else torch.ones_like(counts)


def cross_entropy(logits: Tensor, label: Tensor) -> Tensor:
    return F.cross_entropy(logits, label, reduction="none")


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
