"""Fits a few tensors to a smooth loss over all rows at once."""

from collections.abc import Callable

import torch
from torch import Tensor


def minimise(loss: Callable[[], Tensor], unknowns: list[Tensor], steps: int = 30) -> None:
    """Changes the `unknowns` in place."""
    optimizer = torch.optim.LBFGS(unknowns, max_iter=steps, history_size=10, line_search_fn="strong_wolfe")

    def evaluated() -> Tensor:
        optimizer.zero_grad()
        value = loss()
        value.backward()
        return value.detach()

    for unknown in unknowns:
        unknown.requires_grad_(True)
    optimizer.step(evaluated)
    for unknown in unknowns:
        unknown.requires_grad_(False)
