"""Tells a long job in fp32 what int8 would gain, by timing both on the user's own model and processor."""

import copy
import time
from dataclasses import replace
from typing import Any

import torch

from symnet_fast.errors import log
from symnet_fast.tagging.task import Task

LONG_SECONDS = 30
_WORTH_SAYING = 1.15
_MOST_ROWS, _CALL_SECONDS, _TURNS = 1024, 0.02, 5


def mention_int8(task: Task[Any, Any], rows: int) -> None:
    """`rows` are the features that are left to score. Timing them costs a short job a few milliseconds."""
    if task.compute.precision != "auto" or task.scorer.backend != "cpu" or rows <= _MOST_ROWS:
        return
    few = _random_rows(task, 8)
    for_each_row = min(_seconds(task, few) for _ in range(2)) / len(few)  # more than in a full batch
    if rows * for_each_row < LONG_SECONDS:
        return
    sample = _random_rows(task, min(max(len(few), round(_CALL_SECONDS / for_each_row)), _MOST_ROWS))
    in_int8 = copy.copy(task)  # which leaves out the scorer
    in_int8.compute = replace(task.compute, precision="int8")
    turns = [(_seconds(task, sample), _seconds(in_int8, sample)) for _ in range(_TURNS)]
    fp32, int8 = map(min, zip(*turns, strict=True))
    if rows * fp32 / len(sample) >= LONG_SECONDS and fp32 / int8 >= _WORTH_SAYING:
        log.info(
            f"With `precision` int8, this model scores about {fp32 / int8:.1f} times as fast on this processor. "
            "Rounding then changes the top tag of a few rows in a thousand, or fewer."
        )


def _random_rows(task: Task[Any, Any], count: int) -> torch.Tensor:
    return torch.randn(count, task.model.feature_dim, generator=torch.Generator().manual_seed(0))


def _seconds(task: Task[Any, Any], features: torch.Tensor) -> float:
    started = time.perf_counter()
    task.rank(features, 1, None)
    return time.perf_counter() - started
