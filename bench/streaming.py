"""Times `score` from .npy to Parquet against the bare scorer."""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.measure import Call, race, rate, ratio
from bench.models import random_preset
from bench.record import Figure, Row, Tables
from symnet_fast import Scorer, SymNet, score
from symnet_fast.model.config import Architecture
from symnet_fast.training.recipes import find_recipe


def write_features(path: Path, rows: int, width: int) -> Path:
    block = np.random.default_rng(0).standard_normal((min(rows, 1 << 14), width), np.float32).astype(np.float16)
    matrix = np.lib.format.open_memmap(path, "w+", np.float16, (rows, width))
    for start in range(0, rows, len(block)):
        matrix[start : start + len(block)] = block[: rows - start]
    return path


def tiny_model() -> SymNet:
    """So cheap that reading and writing take most of the time."""
    sizes = Architecture(embedding_dim=8, hidden_dim=8, classifier_dim=8)
    return SymNet(list("abcd"), list("wxyz"), 512, sizes).eval()


def default_model() -> SymNet:
    """At the fashion set's size."""
    return SymNet(
        [f"a{i}" for i in range(18)], [f"o{i}" for i in range(29)], 512, find_recipe(None).architecture
    ).eval()


def _speed(model: SymNet, folder: Path, rows: int, device: str, precision: Any, rounds: int) -> Row:
    path, scorer = write_features(folder / "speed.npy", rows, model.feature_dim), Scorer(model, device, precision)
    features = torch.from_numpy(np.load(path)).to(device)
    calls: dict[str, Call] = {
        "job": partial(
            score, model, path, out=folder / "scores.parquet", world="open", device=device, precision=precision
        ),
        "scorer": lambda: scorer.top_pairs(features, 5, "open").scores[-1].cpu(),
    }
    times = race(calls, rounds)
    return {
        "Rows": Figure(rows, style=",.0f"),
        "`score`, images/s": rate(rows, times["job"]),
        "Scorer, images/s": rate(rows, times["scorer"]),
        "Ratio": ratio(times["scorer"], times["job"]),
    }


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--rows", type=int, default=8192, help="at the mit-states shape; give a GPU millions")
    parser.add_argument("--many-rows", type=int, default=300_000, help="with the small models; 1 KiB of disk each")
    parser.add_argument("--rounds", type=int, default=5)


@torch.no_grad()
def run(options: argparse.Namespace) -> Tables:
    cases = {
        "mit-states": (random_preset("mit-states"), options.rows),
        "The default recipe, 18 attributes": (default_model(), options.many_rows // 2),
        "A tiny one, D = H = 8": (tiny_model(), options.many_rows),
    }
    with tempfile.TemporaryDirectory() as folder:
        return {
            "speed": [
                {"Model": name, **_speed(model, Path(folder), rows, options.device, options.precision, options.rounds)}
                for name, (model, rows) in cases.items()
            ]
        }
