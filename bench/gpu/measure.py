"""Time and memory on a GPU."""

import time

import torch
import triton.testing

from bench.measure import Call


def sustained_seconds(call: Call) -> list[float]:
    """Each call's time on the device over half a second, after a warm-up. Short bursts would read faster."""
    return [ms / 1e3 for ms in triton.testing.do_bench(call, warmup=100, rep=500, return_mode="all")]


def waiting_seconds(call: Call) -> list[float]:
    """What a caller waits, from the call to its finished result."""
    times = []
    for _ in range(1100):
        started = time.perf_counter()
        call()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - started)
    return times[100:]


def as_graph(call: Call) -> Call:
    """A replay of the call, which takes the cost of launching out of a comparison."""
    for _ in range(3):
        call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def added_mib(call: Call) -> float:
    """The peak of allocated memory during a call, beyond what was there and what it returns."""
    call()  # the first call also allocates cuBLAS's lasting workspace
    torch.cuda.reset_peak_memory_stats()
    result = call()
    added = torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()
    del result
    return round(added / 2**20, 1)
