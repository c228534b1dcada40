"""How unlike the training images an input is. TorchScript compiles this, and torch.export traces it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Novelty(nn.Module):
    """It weighs two signs that an input is familiar, each of which misses what the other finds.

    Likeness to the nearest of a few prototypes tells other kinds of picture apart. The lead of the best object's logit
    tells new objects of the same kind. Both are divided by the features' length, so that only their direction counts.
    """

    centre: Tensor  # of the backbone's usual features, which are the first columns; the stages mostly tell colours
    prototypes: Tensor  # [K, width], each scaled so that its own images' mean likeness is 1
    weights: Tensor  # of the two signs
    usual: Tensor  # their weighted sum's mean over the training images
    limit: Tensor  # how far below that an input may fall

    def __init__(self, prototypes: int, width: int) -> None:
        super().__init__()
        shapes = {"centre": [width], "prototypes": [prototypes, width], "weights": [2], "usual": [], "limit": []}
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    def forward(self, features: Tensor, object_logits: Tensor) -> Tensor:
        """[B]. An input is unknown if this is positive."""
        return self.usual - self.limit - (self.signs(features, object_logits) * self.weights).sum(dim=1)

    def signs(self, features: Tensor, object_logits: Tensor) -> Tensor:
        centred = features[:, : self.centre.size(0)] - self.centre
        likeness = F.linear(centred, self.prototypes).amax(dim=1)
        lead = object_logits.amax(dim=1) - object_logits.mean(dim=1)
        length = torch.linalg.vector_norm(centred, 2, dim=1, keepdim=True).clamp(min=1e-20)
        return torch.stack([likeness, lead], dim=1) / length
