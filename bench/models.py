"""The random models that the benchmarks time, and the check of each contender's output."""

import argparse

import torch
from torch import Tensor

from bench.record import Figure
from symnet_fast import SymNet

PRESETS = ["mit-states", "ut-zappos", "apy", "sun", "cgqa"]
CHECKED_ROWS = 32


def add_shapes(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=PRESETS)
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 512])
    parser.add_argument("--rounds", type=int, default=5)


def random_preset(name: str) -> SymNet:
    torch.manual_seed(0)
    model = SymNet.from_preset(name).train()
    for _ in range(30):
        model.rmd(torch.randn(4, model.feature_dim))  # gives BatchNorm real statistics
    return model.eval()


def operations_per_image(model: SymNet) -> int:
    return 8 * len(model.attributes) * model.architecture.embedding_dim * model.architecture.hidden_dim


def checked_error(name: str, output: Tensor, exact: Tensor, tolerance: float) -> Figure:
    """The relative error of the last rows, which `exact` holds. A wrong contender ends the run."""
    error = float((output[-len(exact) :] - exact).norm() / exact.norm())
    if not error < tolerance:
        raise SystemExit(f"{name} is wrong: it is off by {error:.1e}")
    return Figure(float(f"{error:.1e}"), style=".1e")
