"""Features to RMD on the CPU: every contender, and the machine's matrix-product rate, in one race."""

import copy
from functools import partial
from typing import Any

import numpy as np
import torch

from bench.contenders import Rmd, contenders
from bench.measure import Call, added_mib, in_chunks, race, rates, seconds_per_call
from bench.models import CHECKED_ROWS, checked_error, operations_per_image, random_preset
from bench.report import OURS
from symnet_fast import Scorer, SymNet

CEILING_CASE = ("mit-states", 1024)

_CHUNKS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024)
_MOST_GRID_ROWS = 32768  # beyond this the grid is far out of cache and only slower
_PRODUCT_SIZES = (1024, 2048, 4096)
_SMALL_BATCH = 32
_TOLERANCE = 1e-4  # on RMD, a small difference of large distances


def measure_preset(preset: str, batches: list[int], rounds: int) -> list[dict[str, Any]]:
    model = random_preset(preset)
    factories, exact_model = contenders(model), copy.deepcopy(model).double()
    flops = operations_per_image(model)
    chunk_rates = {name: _chunk_rates(make(), model, max(batches)) for name, make in factories.items() if name != OURS}
    cases = []
    for images in batches:
        features = torch.randn(images, model.feature_dim)
        exact = exact_model.rmd(features[-CHECKED_ROWS:])
        calls, results = dict[str, Call](), dict[str, dict[str, Any]]()
        for name, make in factories.items():
            options = {chunk: rate for chunk, rate in chunk_rates.get(name, {}).items() if chunk <= images}
            chunk = max(options, key=options.__getitem__, default=images)
            calls[name] = partial(in_chunks(make(), chunk), features)
            results[name] = {"chunk": chunk, **_check(name, calls[name], exact)}
        turns = rounds * (3 if images <= _SMALL_BATCH else 1)  # short calls are cheap to repeat, and noisier
        products = _matrix_products() if (preset, images) == CEILING_CASE else {}
        times = race(calls | {name: call for name, (call, _) in products.items()}, turns)
        for name, result in results.items():
            result["images_per_s"] = rates(images, times[name])
            result["gflops"] = rates(images * flops / 1e9, times[name])["median"]
        ceilings = {name: rates(work / 1e9, times[name]) for name, (_, work) in products.items()}
        cases.append(
            {"preset": preset, "batch": images, "rounds": turns, "contenders": results, "product_gflops": ceilings}
        )
    return cases


def measure_working_memory(preset: str, batches: list[int]) -> dict[str, float]:
    """MiB that `top_pairs` adds beyond its input and its results."""
    scorer, k = Scorer(random_preset(preset), backend="cpu"), 5
    scorer.top_pairs(torch.randn(64, scorer.feature_dim), k)
    memory = {}
    for images in batches:
        added = added_mib(partial(scorer.top_pairs, torch.randn(images, scorer.feature_dim), k))
        memory[str(images)] = round(added - images * k * (4 + 8 + 8) / 2**20, 1)
    return memory


def _check(name: str, call: Call, exact: torch.Tensor) -> dict[str, float]:
    outputs: list[Any] = []
    peak = added_mib(lambda: outputs.append(call()))
    return {"peak_mib": peak, "error": checked_error(name, outputs[0], exact, _TOLERANCE)}


def _chunk_rates(rmd: Rmd, model: SymNet, most: int) -> dict[int, float]:
    """Images a second at each batch size, so that a contender can split a batch as suits it best."""
    found = {}
    for chunk in _CHUNKS:
        if chunk <= most and chunk * len(model.attributes) <= _MOST_GRID_ROWS:
            call = partial(rmd, torch.randn(chunk, model.feature_dim))
            repeats = max(1, int(0.05 / seconds_per_call(call)))
            found[chunk] = chunk / min(seconds_per_call(call, repeats) for _ in range(3))
    return found


def _matrix_products() -> dict[str, tuple[Call, int]]:
    """Square fp32 products into a ready output, each with its number of operations."""
    products: dict[str, tuple[Call, int]] = {}
    for n in _PRODUCT_SIZES:
        a, b, out = torch.randn(3, n, n)
        products[f"NumPy {n}"] = partial(np.matmul, a.numpy(), b.numpy(), out=out.numpy()), 2 * n**3
        products[f"torch {n}"] = partial(torch.mm, a, b, out=out), 2 * n**3
    return products
