"""The fp32 kernel alone, from features to RMD, against three rivals and the machine's matrix-product rate."""

import argparse
import copy
import sys
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from bench.contenders import OURS, Rmd, contenders
from bench.measure import Call, added_mib, in_chunks, race, rate, seconds_per_call
from bench.models import CHECKED_ROWS, add_shapes, checked_error, operations_per_image, random_preset
from bench.record import TARGETS, Figure, Row, Tables, verdict
from symnet_fast import SymNet

_PRODUCT_PRESET = "mit-states"  # at its largest batch, the matrix products join the race
_PRODUCT_SIZES = (1024, 2048, 4096)
_LEAST_SHARE_OF_PRODUCT = 0.9
_CHUNKS = (1, 2, 4, 8, 16, 32, 64, 128, 256, 1024)
_MOST_GRID_ROWS = 32768  # beyond this the grid is far out of cache and only slower
_TOLERANCE = 1e-4  # on RMD, a small difference of large distances


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shapes(parser)


@torch.no_grad()
def run(options: argparse.Namespace) -> Tables:
    tables: Tables = defaultdict(list)
    for preset in options.presets:
        print(f"timing {preset}", file=sys.stderr)
        for title, row in _measure(preset, options.batches, options.rounds):
            tables[title].append(row)
    return {**tables, TARGETS: tables.pop(TARGETS)}


def _measure(preset: str, batches: list[int], rounds: int) -> Iterator[tuple[str, Row]]:
    """Rows, each with its table's title."""
    model = random_preset(preset)
    factories, exact_model = contenders(model), copy.deepcopy(model).double()
    chunk_rates = {name: _chunk_rates(make(), model, max(batches)) for name, make in factories.items() if name != OURS}
    for images in batches:
        features = torch.randn(images, model.feature_dim)
        exact = exact_model.rmd(features[-CHECKED_ROWS:])
        calls, peaks, errors = dict[str, Call](), Row(), Row()
        for name, make in factories.items():
            usable = {chunk: speed for chunk, speed in chunk_rates.get(name, {}).items() if chunk <= images}
            calls[name] = partial(in_chunks(make(), max(usable, key=usable.__getitem__, default=images)), features)
            peaks[name], errors[name] = _peak_and_error(name, calls[name], exact)
        products = _matrix_products() if (preset, images) == (_PRODUCT_PRESET, max(batches)) else {}
        times = race(calls | {name: call for name, (call, _) in products.items()}, rounds)
        speeds = {name: rate(images, times[name]) for name in calls}
        case: Row = {"Shape": preset, "Batch": f"{images:,}"}
        yield from (("speed", {**case, **speeds}), ("memory", case | peaks), ("error", case | errors))
        lead = speeds[OURS].value / max(speed.value for name, speed in speeds.items() if name != OURS)
        yield TARGETS, verdict(f"{preset}, B = {images:,}: ahead of every rival", f"{lead:.2f} times", lead > 1)
        if products:
            work = dict.fromkeys(calls, images * operations_per_image(model))
            ceilings = {name: rate(operations / 1e9, times[name]) for name, (_, operations) in products.items()}
            yield from _against_the_product({name: rate(work[name] / 1e9, times[name]) for name in calls}, ceilings)


def _against_the_product(gflops: dict[str, Figure], ceilings: dict[str, Figure]) -> Iterator[tuple[str, Row]]:
    best, ceiling = max(ceilings.items(), key=lambda item: item[1].value)
    for name, figure in (gflops | {f"The fastest matrix product: {best}": ceiling}).items():
        share = Figure(round(figure.value / ceiling.value, 3), style=".0%")
        yield "product", {"Contender": name, "GFLOP/s": figure, "Share of the product's rate": share}
    ours = gflops[OURS].value / ceiling.value
    target = f"{_LEAST_SHARE_OF_PRODUCT:.0%} of the fastest fp32 matrix product"
    yield TARGETS, verdict(target, f"{ours:.0%}", ours >= _LEAST_SHARE_OF_PRODUCT)


def _peak_and_error(name: str, call: Call, exact: torch.Tensor) -> tuple[Figure, Figure]:
    outputs: list[Any] = []
    peak = added_mib(lambda: outputs.append(call()))
    return Figure(peak), checked_error(name, outputs[0], exact, _TOLERANCE)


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
