"""Timing that is fair on a noisy machine, and peak memory."""

import ctypes
import gc
import math
import re
import time
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

Call = Callable[[], object]

_TURN_SECONDS = 0.3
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


def rates(work: float, seconds: list[float]) -> dict[str, float]:
    low, median, high = np.quantile(work / np.array(seconds), [0.25, 0.5, 0.75])
    return {name: float(f"{value:.4g}") for name, value in (("median", median), ("q25", low), ("q75", high))}


def added_mib(call: Call) -> float:
    """How far the process's resident memory rises during a call. Needs Linux and glibc."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # or freed memory would be reused unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the recorded peak
    before = _status_kib("VmRSS")
    call()
    return round((_status_kib("VmHWM") - before) / 1024, 1)


def _status_kib(field: str) -> int:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0])
