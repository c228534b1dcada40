"""Times `score` from .npy to Parquet against the bare scorer, and measures its peak memory on ten times the rows."""

import argparse
import multiprocessing
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from bench.measure import Call, race
from bench.models import random_preset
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


def speed(name: str, model: SymNet, folder: Path, rows: int, device: str, precision: Any, rounds: int) -> str:
    path, scorer = write_features(folder / "speed.npy", rows, model.feature_dim), Scorer(model, device, precision)
    features = torch.from_numpy(np.load(path)).to(device)
    calls: dict[str, Call] = {
        "job": partial(
            score, model, path, out=folder / "scores.parquet", world="open", device=device, precision=precision
        ),
        "scorer": lambda: scorer.top_pairs(features, 5, "open").scores[-1].cpu(),
    }
    times = race(calls, rounds)
    low, share, high = np.quantile(np.divide(times["scorer"], times["job"]), [0.25, 0.5, 0.75])
    job, bare = (rows / np.median(seconds) for seconds in times.values())
    return f"| {name} | {rows:,} | {job:,.0f} | {bare:,.0f} | {share:.2f} ({low:.2f} to {high:.2f}) |"


def peak_mib(path: Path, device: str) -> float:
    score(tiny_model(), path, out=path.with_suffix(".parquet"), device=device)
    return int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.streaming", description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--rows", type=int, default=8192, help="at the mit-states shape; give a GPU millions")
    parser.add_argument("--many-rows", type=int, default=3_000_000, help="with the tiny model; 1 KiB of disk each")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    print("| Model | Rows | `score`, images/s | Scorer, images/s | Ratio, with quartiles |\n|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder, tenth = Path(name), options.many_rows // 10
        for label, model, rows in (
            ("mit-states", random_preset("mit-states"), options.rows),
            ("default", default_model(), tenth // 2),
            ("tiny", tiny_model(), tenth),
        ):
            print(speed(label, model, folder, rows, options.device, options.precision, options.rounds), flush=True)
        for rows in (tenth, options.many_rows):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
                peak = fresh.submit(peak_mib, write_features(folder / "memory.npy", rows, 512), options.device).result()
            print(f"\nPeak memory of a process that scores {rows:,} rows: {peak:,.0f} MiB")


if __name__ == "__main__":
    main()
