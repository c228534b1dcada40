"""Memory as the input grows: of the scorer, of a `score` job, and of an open-world evaluation."""

import argparse
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch

from bench.measure import added_mib, peak_mib
from bench.models import random_preset
from bench.record import TARGETS, Figure, Row, Tables, verdict
from bench.streaming import tiny_model, write_features
from symnet_fast import Scorer, evaluate, score

_TOP_K = 5
_NOISE_MIB = 8  # what the allocator may keep or return between equal calls
_MOST_FOR_EVALUATION_MIB = 1e9 / 2**20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--batches", nargs="+", type=int, default=[2048, 32768], help="of the scorer")
    parser.add_argument(
        "--rows", nargs="+", type=int, default=[300_000, 3_000_000], help="of a job; 1 KiB of disk each"
    )
    parser.add_argument("--evaluated", type=int, default=5000, help="images")
    parser.add_argument("--device", default="cpu", help="of a job")


@torch.no_grad()
def run(options: argparse.Namespace) -> Tables:
    working = {images: _working_mib(images) for images in options.batches}
    evaluation = _evaluation_mib(options.evaluated)
    cases = {
        "`Scorer.top_pairs` at the mit-states shape, beyond its input and results": working,
        "`score` from `.npy` to Parquet with a tiny model, the whole process": {
            rows: _job_mib(rows, options.device) for rows in options.rows
        },
        "`evaluate` over the open world at the cgqa shape, added": {options.evaluated: evaluation},
    }
    rows: list[Row] = [
        {"Case": case, "Images": Figure(images, style=",.0f"), "Peak MiB": Figure(round(mib, 1), style=",.0f")}
        for case, by_size in cases.items()
        for images, mib in by_size.items()
    ]
    growth = max(working.values()) - working[min(working)]
    return {
        "peaks": rows,
        TARGETS: [
            verdict("Working memory independent of B", f"grows by {growth:.1f} MiB", growth <= _NOISE_MIB),
            verdict("An evaluation adds under 1 GB", f"{evaluation:.0f} MiB", evaluation < _MOST_FOR_EVALUATION_MIB),
        ],
    }


def _working_mib(images: int) -> float:
    scorer = Scorer(random_preset("mit-states"), backend="cpu")
    scorer.top_pairs(torch.randn(64, scorer.feature_dim), _TOP_K)
    added = added_mib(partial(scorer.top_pairs, torch.randn(images, scorer.feature_dim), _TOP_K))
    return added - images * _TOP_K * (4 + 8 + 8) / 2**20  # a score and two indices


def _job_mib(rows: int, device: str) -> float:
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        path = write_features(Path(folder, "features.npy"), rows, tiny_model().feature_dim)
        return fresh.submit(_peak_after_scoring, path, device).result()


def _peak_after_scoring(path: Path, device: str) -> float:
    score(tiny_model(), path, out=path.with_suffix(".parquet"), device=device)
    return peak_mib()


def _evaluation_mib(images: int) -> float:
    model, random = random_preset("cgqa"), np.random.default_rng(0)
    model.seen_pairs.copy_(torch.rand(model.seen_pairs.shape) < 0.02)
    seen, anywhere = np.flatnonzero(model.seen_pairs), model.seen_pairs.numel()
    pairs = np.r_[random.choice(seen, images // 2), random.integers(anywhere, size=images - images // 2)]
    rows = (
        f"{model.attributes[a]},{model.objects[o]},test\n"
        for a, o in zip(*divmod(pairs, len(model.objects)), strict=True)
    )
    with tempfile.TemporaryDirectory() as folder:
        labels, features = Path(folder, "labels.csv"), Path(folder, "features.npy")
        labels.write_text("attribute,object,split\n" + "".join(rows))
        np.save(features, random.standard_normal((images, model.feature_dim), np.float32))
        return added_mib(partial(evaluate, model, labels, features=features, world="open"))
