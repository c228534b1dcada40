"""The random models that the benchmarks time, and the check of each contender's output."""

import torch
from torch import Tensor

from symnet_fast import SymNet

PRESETS = ["mit-states", "ut-zappos", "apy", "sun", "cgqa"]
CHECKED_ROWS = 32


def random_preset(name: str) -> SymNet:
    torch.manual_seed(0)
    model = SymNet.from_preset(name).train()
    for _ in range(30):
        model.rmd(torch.randn(4, model.feature_dim))  # gives BatchNorm real statistics
    return model.eval()


def operations_per_image(model: SymNet) -> int:
    return 8 * len(model.attributes) * model.architecture.embedding_dim * model.architecture.hidden_dim


def checked_error(name: str, output: Tensor, exact: Tensor, tolerance: float) -> float:
    """The relative error of the last rows, which `exact` holds. A wrong contender ends the run."""
    error = float((output[-len(exact) :] - exact).norm() / exact.norm())
    if not error < tolerance:
        raise SystemExit(f"{name} is wrong: it is off by {error:.1e}")
    return float(f"{error:.1e}")
