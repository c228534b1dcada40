"""Times whole optimiser steps with all losses, fused against the reference, on generated features."""

import argparse
import copy
import itertools
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import torch

from bench.measure import Call, added_mib, race, ratio
from bench.record import TARGETS, Figure, Row, Tables, median_of, verdict
from symnet_fast import SymNet
from symnet_fast.datasets.dataset import Dataset
from symnet_fast.ops.backends import find_device
from symnet_fast.progress import silent
from symnet_fast.training.batches import Batches
from symnet_fast.training.grid import REFERENCE, Grid, choose_grid
from symnet_fast.training.recipes import find_recipe
from symnet_fast.training.state import TrainingState
from symnet_fast.training.step import GraphedStep, Step
from symnet_fast.training.trainer import Trainer, objective_for

_SCHEDULE_IMAGES, _SCHEDULE_EPOCHS, _SCHEDULE_VAL_IMAGES = 34_562, 320, 1000
_LEAST_SPEED_UP, _MOST_SHARE_OF_MEMORY = 2, 0.25  # on the CPU, at the mit-states shape
_WARM_UP_ON_A_GPU = 6  # steps, past the capture of a graph


def generated(model: SymNet, images: int, multi_attribute: bool = False) -> Dataset:
    random, count = np.random.default_rng(0), len(model.attributes)
    attribute = random.random((images, count)) < 0.1 if multi_attribute else random.integers(count, size=images)
    features = random.standard_normal((images, model.feature_dim), np.float32)
    objects = random.integers(len(model.objects), size=images)
    return Dataset(model.attributes, model.objects, features, attribute, objects, np.full(images, "train"))


def contenders(preset: str, batch: int, device: torch.device) -> dict[str, tuple[Call, Callable[[], float]]]:
    """Each one's step, and its mean loss so far. They start from the same weights."""
    torch.manual_seed(0)
    multi = preset in ("apy", "sun")
    model, recipe = SymNet.from_preset(preset).to(device), find_recipe(preset, "attributes" if multi else "pairs")
    batches, rows = Batches(generated(model, batch, multi), batch, device), torch.arange(batch, device=device)
    fused = choose_grid("fused", model.architecture, device)

    def stepping(grid: Grid, kind: type[Step], compiled: bool = False) -> tuple[Call, Callable[[], float]]:
        objective, numbers = objective_for(recipe, batches, grid), itertools.count(1)
        if compiled:
            in_bf16 = torch.autocast(device.type, torch.bfloat16, cache_enabled=False)(objective.terms)
            objective.terms = torch.compile(in_bf16, dynamic=False)  # type: ignore[method-assign]
        step = kind(TrainingState(copy.deepcopy(model), recipe), objective, batches)
        return lambda: step(rows, next(numbers)), lambda: step.take_means(1)["total"]

    steps = {"reference": stepping(REFERENCE, Step)}
    if device.type == "cuda":
        steps["reference, compiled"] = stepping(REFERENCE, GraphedStep, compiled=True)
    return steps | {f"fused, {fused.backend}": stepping(fused, GraphedStep if fused.on_gpu_kernels else Step)}


def measure(preset: str, batch: int, device: torch.device, rounds: int) -> tuple[list[Row], list[Row]]:
    """A row for each contender, and the verdicts."""
    steps, losses, peaks = contenders(preset, batch, device), {}, {}
    for name, (step, loss) in steps.items():
        torch.manual_seed(1)
        peaks[name] = added_mib(step) if device.type == "cpu" else _gpu_mib(step)
        losses[name] = loss()
        if abs(losses[name] / losses["reference"] - 1) > (1e-4 if device.type == "cpu" else 2e-2):
            raise SystemExit(f"{name} is wrong: its first loss is {losses[name]}, not {losses['reference']}")
    calls = {name: step if device.type == "cpu" else _waited(step) for name, (step, _) in steps.items()}
    times = race(calls, rounds)
    speed_ups = {name: ratio(times["reference"], seconds) for name, seconds in times.items()}
    rows: list[Row] = [
        {
            "Shape": preset,
            "Step": name,
            "ms": median_of((1e3 * time for time in seconds), ",.0f" if device.type == "cpu" else ",.2f"),
            "Speed-up": None if name == "reference" else speed_ups[name],
            "Peak added MiB": Figure(round(peaks[name], 1), style=",.0f"),
        }
        for name, seconds in times.items()
    ]
    if (preset, device.type) != ("mit-states", "cpu"):
        return rows, []
    *_, fused = steps
    gain, share = speed_ups[fused], peaks[fused] / max(peaks["reference"], 0.1)
    return rows, [
        verdict(f"{_LEAST_SPEED_UP} times the reference's speed", str(gain), gain.value >= _LEAST_SPEED_UP),
        verdict(f"At most {_MOST_SHARE_OF_MEMORY:.0%} of its memory", f"{share:.0%}", share <= _MOST_SHARE_OF_MEMORY),
    ]


def schedule_seconds(device: torch.device, epochs: int) -> float:
    """Of the paper's MIT-States schedule, with validation and a checkpoint after each epoch."""
    model = SymNet.from_preset("mit-states")
    data = generated(model, _SCHEDULE_IMAGES + _SCHEDULE_VAL_IMAGES)
    data.split[_SCHEDULE_IMAGES:] = "val"
    recipe, started = find_recipe("mit-states").changed({"epochs": epochs}), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        Trainer(data, recipe, model.words.numpy(), 0, device, "fused").fit(Path(folder, "checkpoint"), silent, silent)
    return time.perf_counter() - started


def _gpu_mib(step: Call) -> float:
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step()
    return (torch.cuda.max_memory_allocated() - before) / 2**20


def _waited(step: Call) -> Call:
    """A host that ran ahead would hide the device's time, so each timed step ends with a wait."""

    def call() -> None:
        step()
        torch.cuda.synchronize()

    for _ in range(_WARM_UP_ON_A_GPU):
        call()
    return call


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--presets", nargs="*", default=["mit-states", "sun", "cgqa"])
    parser.add_argument("--batch", type=int, default=512)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--epochs", type=int, default=0, help=f"also run so many of MIT-States' {_SCHEDULE_EPOCHS}")


def run(options: argparse.Namespace) -> Iterator[Tables]:
    device, steps, verdicts = find_device(options.device), list[Row](), list[Row]()
    for preset in options.presets:
        rows, judged = measure(preset, options.batch, device, options.rounds)
        steps += rows
        verdicts += judged
        yield {"steps": steps, TARGETS: verdicts}
    if options.epochs:
        seconds = Figure(round(schedule_seconds(device, options.epochs), 1), style=",.0f")
        schedule: Row = {"Epochs": f"{options.epochs} of {_SCHEDULE_EPOCHS}", "Seconds": seconds}
        yield {"steps": steps, "schedule": [schedule], TARGETS: verdicts}
