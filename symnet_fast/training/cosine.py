"""The cosine classifier of few-shot recognition."""

import torch
from torch import Tensor
from torch.nn import functional as F

_SCALE, _LEARNING_RATE, _IMAGES_A_CLASS = 10.0, 0.3, 4


def train_cosine(
    unit: Tensor, labels: Tensor, steps: int, generator: torch.Generator, start: Tensor | None = None
) -> Tensor:
    """Unit weights [C, F] for unit-length features. Every step draws equally from each class, however small.

    The first classes begin at `start`, and the others at their images' mean direction.
    """
    counts = labels.bincount()
    weights = F.normalize(unit.new_zeros(len(counts), unit.shape[1]).index_add_(0, labels, unit), dim=1)
    if start is not None:
        weights[: len(start)] = start
    optimizer = torch.optim.SGD([weights.requires_grad_()], _LEARNING_RATE, momentum=0.9)
    by_class, first = labels.argsort(stable=True), counts.cumsum(0) - counts
    with torch.enable_grad():
        for step in range(steps):
            draws = torch.randint(1 << 40, (_IMAGES_A_CLASS, len(counts)), generator=generator).to(labels.device)
            rows = by_class[(first + draws % counts).flatten()]
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / steps)
            optimizer.zero_grad()
            F.cross_entropy(_SCALE * unit[rows] @ F.normalize(weights, dim=1).T, labels[rows]).backward()
            optimizer.step()
    return F.normalize(weights.detach(), dim=1)
