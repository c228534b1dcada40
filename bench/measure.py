"""Timing that is fair on a noisy machine, and peak memory."""

import ctypes
import gc
import math
import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from bench.record import Figure, median_of

Call = Callable[[], object]

_TURN_SECONDS = 0.2
_SETTLE_SECONDS = 0.15  # lets the previous contender's thread pool stop spinning


def in_chunks(run: Callable[[Tensor], Tensor], images: int) -> Callable[[Tensor], Tensor]:
    return lambda batch: run(batch) if len(batch) <= images else torch.cat([*map(run, batch.split(images))])


def seconds_per_call(call: Call, calls: int = 1) -> float:
    started = time.perf_counter()
    for _ in range(calls):
        call()
    return (time.perf_counter() - started) / calls


def race(calls: Mapping[str, Call], rounds: int) -> dict[str, list[float]]:
    """Seconds a call in each round. Contenders take turns, so a slow spell of the machine hits them all."""
    repeats = {}
    for name, call in calls.items():
        first = seconds_per_call(call)  # doubles as the warm-up
        repeats[name] = math.ceil(_TURN_SECONDS / (first if first > _TURN_SECONDS else seconds_per_call(call, 3)))
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(_SETTLE_SECONDS)
            if repeats[name] > 1:
                call()
            times[name].append(seconds_per_call(call, repeats[name]))
    return times


def rate(work: float, seconds: Sequence[float], style: str = ",.0f") -> Figure:
    return median_of((work / time for time in seconds), style)


def ratio(above: Sequence[float], below: Sequence[float]) -> Figure:
    """Round by round, which cancels most of the machine's drift."""
    return median_of(np.divide(above, below), ".2f")


def added_mib(call: Call) -> float:
    """How far the process's resident memory rises during a call. Needs Linux and glibc."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or freed memory would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the recorded peak
    before = _status_kib("VmRSS")
    call()
    return round((_status_kib("VmHWM") - before) / 1024, 1)


def peak_mib() -> float:
    """Of the whole process so far."""
    return _status_kib("VmHWM") / 1024


def _status_kib(field: str) -> int:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])
