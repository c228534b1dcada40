"""Shuffled training batches. A single-attribute image comes with a negative attribute."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.model.symnet import SymNet
from symnet_fast.names import group_slices


class Batch(NamedTuple):
    features: Tensor
    attribute: Tensor  # indices [B], or for multi-attribute data booleans [B, A]
    object: Tensor
    negative: Tensor | None  # an attribute that a single-attribute image does not have


class Taught(NamedTuple):
    """Images whose labels are a teacher's probabilities."""

    features: NDArray[np.float32]
    attributes: NDArray[np.float32]  # [N, A]
    objects: NDArray[np.float32]  # [N, O]

    def likeliest(self, like: Dataset | SymNet) -> Dataset:
        """Returns them as train rows with their likeliest labels, in the vocabulary of `like`."""
        attribute = self.attributes > 0.5 if like.kind != "pairs" else self.attributes.argmax(axis=1)
        for group in group_slices(like.groups).values():
            attribute[:, group] = self.attributes[:, group] == self.attributes[:, group].max(axis=1, keepdims=True)
        labels = attribute, self.objects.argmax(axis=1), np.full(len(attribute), "train")
        return Dataset(like.attributes, like.objects, self.features, *labels, groups=like.groups)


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
        attribute, object_ = self._labels_of(rows)
        negative = self._negatives(attribute, object_) if attribute.ndim == 1 else None
        return Batch(self.features[rows], attribute, object_, negative)

    def _labels_of(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.attribute[rows], self._object[rows]

    def _negatives(self, attribute: Tensor, object_: Tensor) -> Tensor:
        """The attribute of a random image of the same object with another attribute; failing that, of any object."""
        other = torch.arange(len(self.pair_counts), device=attribute.device) != attribute[:, None]
        same_object, any_object = self.pair_counts.T[object_] * other, self.pair_counts.sum(dim=1) * other
        return _drawn(torch.where(same_object.any(dim=1, keepdim=True), same_object, any_object))


class TaughtBatches(Batches):
    """Draws an image's labels anew each time. On average, every loss then takes the teacher's probabilities."""

    def __init__(self, taught: Taught, like: Dataset | SymNet, batch_size: int, device: torch.device) -> None:
        super().__init__(taught.likeliest(like), batch_size, device)
        self._of_attributes = torch.from_numpy(taught.attributes).to(device)
        self._of_objects = torch.from_numpy(taught.objects).to(device)
        self.pair_counts = self._of_attributes.T @ self._of_objects + 1e-6  # so that every image has a negative

    def _labels_of(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        probabilities, object_ = self._of_attributes[rows], _drawn(self._of_objects[rows])
        if self.attribute.ndim == 1:
            return _drawn(probabilities), object_
        if not self.group_sizes:
            return torch.rand_like(probabilities) < probabilities, object_
        groups = probabilities.split(self.group_sizes, dim=1)
        chosen = [_drawn(group)[:, None] == torch.arange(group.shape[1], device=group.device) for group in groups]
        return torch.cat(chosen, dim=1), object_


def _drawn(weights: Tensor) -> Tensor:
    """Does what torch.multinomial does, less its checks, which wait for the device in some versions."""
    return (weights / torch.empty_like(weights).exponential_()).argmax(dim=1)
