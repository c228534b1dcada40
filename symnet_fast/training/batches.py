"""Shuffled training batches, each image with a negative attribute."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from symnet_fast.data.dataset import Dataset


class Batch(NamedTuple):
    features: Tensor
    attribute: Tensor
    object: Tensor
    negative: Tensor  # an attribute that the image does not have


class Batches:
    """Keeps the training set on the device. Each pass draws from that device's default generator."""

    def __init__(self, data: Dataset, batch_size: int, device: torch.device) -> None:
        self.features = torch.from_numpy(data.features.astype(np.float32)).to(device)
        self.pair_counts = torch.from_numpy(data.pair_counts()).to(device, torch.float32)
        self._attribute = torch.from_numpy(data.attribute).to(device)
        self._object = torch.from_numpy(data.object).to(device)
        # Near-equal batches and none of one image, on which BatchNorm is undefined.
        self._count = min(math.ceil(len(data) / batch_size), len(data) // 2)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Batch]:
        for rows in torch.randperm(len(self.features), device=self.features.device).tensor_split(self._count):
            attribute, object_ = self._attribute[rows], self._object[rows]
            yield Batch(self.features[rows], attribute, object_, self._negatives(attribute, object_))

    def _negatives(self, attribute: Tensor, object_: Tensor) -> Tensor:
        """The attribute of a random image of the same object with another attribute; failing that, of any object."""
        other = torch.arange(len(self.pair_counts), device=attribute.device) != attribute[:, None]
        same_object, any_object = self.pair_counts.T[object_] * other, self.pair_counts.sum(dim=1) * other
        return torch.multinomial(torch.where(same_object.any(dim=1, keepdim=True), same_object, any_object), 1)[:, 0]
