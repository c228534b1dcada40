"""Shuffled training batches. A single-attribute image comes with a negative attribute."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from symnet_fast.datasets.dataset import Dataset


class Batch(NamedTuple):
    features: Tensor
    attribute: Tensor  # indices [B], or for multi-attribute data booleans [B, A]
    object: Tensor
    negative: Tensor | None  # an attribute that a single-attribute image does not have


class Batches:
    """Keeps the training set on the device, and samples there from its default generator, without waiting for it."""

    def __init__(self, data: Dataset, batch_size: int, device: torch.device) -> None:
        self.features = torch.from_numpy(data.features.astype(np.float32)).to(device)
        self.pair_counts = torch.from_numpy(data.pair_counts()).to(device, torch.float32)
        self.attribute = torch.from_numpy(data.attribute).to(device)
        self._object = torch.from_numpy(data.object).to(device)
        self.object_counts = self._object.bincount(minlength=len(data.objects)).float()
        self.group_sizes = list(data.groups.values())
        # Near-equal batches and none of one image, on which BatchNorm is undefined.
        self._count = min(math.ceil(len(data) / batch_size), len(data) // 2)

    def __len__(self) -> int:
        return self._count

    def shuffled_rows(self) -> tuple[Tensor, ...]:
        return torch.randperm(len(self.features), device=self.features.device).tensor_split(self._count)

    def of(self, rows: Tensor) -> Batch:
        attribute, object_ = self.attribute[rows], self._object[rows]
        negative = self._negatives(attribute, object_) if attribute.ndim == 1 else None
        return Batch(self.features[rows], attribute, object_, negative)

    def _negatives(self, attribute: Tensor, object_: Tensor) -> Tensor:
        """The attribute of a random image of the same object with another attribute; failing that, of any object."""
        other = torch.arange(len(self.pair_counts), device=attribute.device) != attribute[:, None]
        same_object, any_object = self.pair_counts.T[object_] * other, self.pair_counts.sum(dim=1) * other
        counts = torch.where(same_object.any(dim=1, keepdim=True), same_object, any_object)
        # What torch.multinomial does, less its checks, which wait for the device in some versions.
        return (counts / torch.empty_like(counts).exponential_()).argmax(dim=1)
