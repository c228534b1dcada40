"""Logits that are linear in the features' direction. TorchScript compiles this, and torch.export traces it."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from symnet_fast.model.layers import Standardize


class LinearHead(nn.Module):
    """It serves the names that have too few images for a network, which would learn those images by heart."""

    centre: Tensor  # [F]
    scale: Tensor  # [F]
    weight: Tensor  # [names, F]
    bias: Tensor  # [names]

    def __init__(self, names: int, feature_dim: int) -> None:
        super().__init__()
        shapes = {"centre": [feature_dim], "scale": [feature_dim], "weight": [names, feature_dim], "bias": [names]}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(self.directions(features), self.weight, self.bias)

    def directions(self, features: Tensor) -> Tensor:
        return F.normalize((features - self.centre) * self.scale, dim=1)


def blank_head(features: Tensor, stage_widths: Sequence[int]) -> LinearHead:
    """Returns a head that has the centre and the scale of these features, and no weights yet."""
    head = LinearHead(0, features.shape[1])
    standardize = Standardize(features.shape[1], 0.0)
    standardize.fit(features, stage_widths)
    head.centre.copy_(standardize.mean)
    head.scale.copy_(standardize.scale)
    return head


def with_weights(head: LinearHead, weight: Tensor, bias: Tensor) -> LinearHead:
    """Returns a copy, which may have another number of names."""
    changed = copy.deepcopy(head)
    changed.weight = weight.detach().to(head.weight).contiguous()
    changed.bias = bias.detach().to(head.bias).contiguous()
    return changed
