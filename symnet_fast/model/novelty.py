"""How unlike the training images an input is. TorchScript compiles this, and torch.export traces it."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Novelty(nn.Module):
    """It weighs two signs that an input is familiar, each of which misses what the other finds.

    Likeness to the nearest of a few prototypes tells other kinds of picture apart. The lead of the best object's logit
    tells new objects of the same kind. Both are divided by the features' length, so that only their direction counts.
    Features that lie far outside the training range, as the stages' do for noise, are unknown whatever their direction.
    """

    centre: Tensor  # [F]
    reach: Tensor  # [F] weights of the centred features' squares, which add up to 1 at the edge of the training range
    # [K, width], of the backbone's usual features, which are the first columns; the stages mostly tell colours.
    # Each is scaled so that its own images' mean likeness is 1.
    prototypes: Tensor
    weights: Tensor  # of the two signs
    usual: Tensor  # their weighted sum's mean over the training images
    limit: Tensor  # how far below that an input may fall

    def __init__(self, prototypes: int, width: int, feature_dim: int) -> None:
        super().__init__()
        shapes: dict[str, list[int]] = {"centre": [feature_dim], "reach": [feature_dim], "weights": [2]}
        for name, shape in (shapes | {"prototypes": [prototypes, width], "usual": [], "limit": []}).items():
            self.register_buffer(name, torch.zeros(shape))

    def forward(self, features: Tensor, object_logits: Tensor) -> Tensor:
        """[B]. An input is unknown if this is positive."""
        centred = features - self.centre
        unlike = self.usual - self.limit - (self.signs(centred, object_logits) * self.weights).sum(dim=1)
        beyond = F.linear(centred.square(), self.reach.unsqueeze(0))[:, 0] - 1
        return torch.where(beyond > 0, unlike.maximum(beyond), unlike)

    def cluster_counts(self, features: Tensor) -> Tensor:
        """[K]: how many of the rows are most like each prototype."""
        width = self.prototypes.size(1)
        likeness = F.linear(features[:, :width] - self.centre[:width], self.prototypes)
        return likeness.argmax(dim=1).bincount(minlength=self.prototypes.size(0))

    def signs(self, centred: Tensor, object_logits: Tensor) -> Tensor:
        centred = centred[:, : self.prototypes.size(1)]
        likeness = F.linear(centred, self.prototypes).amax(dim=1)
        lead = object_logits.amax(dim=1) - object_logits.mean(dim=1)
        length = torch.linalg.vector_norm(centred, 2, dim=1, keepdim=True).clamp(min=1e-20)
        return torch.stack([likeness, lead], dim=1) / length
