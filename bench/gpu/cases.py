"""What the GPU benchmark measures. Every contender is checked against float64 before it is timed."""

import copy
import sys
import traceback
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from bench.gpu import measure
from bench.gpu.contenders import AS_WRITTEN, COMPILED, MMA, OURS, TOP_K, TRITON, Contenders, Run
from bench.measure import Call, in_chunks, rate
from bench.models import CHECKED_ROWS, checked_error, operations_per_image, random_preset
from bench.record import Figure, median_of
from symnet_fast import Scorer
from symnet_fast.model.folding import fold
from symnet_fast.ops import backends

HEADLINE = "mit-states"
RANKED_PRESETS = (HEADLINE, "cgqa")
SMALL, LARGE = 256, 8192
PRODUCT_SIZE = 8192
MEMORY_BATCHES = (1, 8192, 65536)

_TOLERANCE = 2e-2  # catches a wrong contender; the report holds fp16 to its own, tighter target


def product_tflops(device: torch.device) -> Figure:
    square = torch.randn(PRODUCT_SIZE, PRODUCT_SIZE, device=device, dtype=torch.float16)
    return rate(2 * PRODUCT_SIZE**3 / 1e12, measure.sustained_seconds(lambda: square @ square.T))


def measure_preset(preset: str, device: torch.device, only_headline: bool = False) -> Iterator[dict[str, Any]]:
    """Yields each case again whenever a contender has joined it. Ours go first, as compiling a rival takes minutes."""
    model = random_preset(preset)
    exact_model, contenders = copy.deepcopy(model).to(device, torch.float64), Contenders(model, device)

    def case(task: str, runs: dict[str, Run], batch: Tensor) -> Iterator[dict[str, Any]]:
        print(f"timing {preset}, {task}, B = {len(batch)}", file=sys.stderr)
        last = batch[-CHECKED_ROWS:].double()
        if task == "distances":
            plus, minus = exact_model.moving_distances(last)
            exact = minus - plus
        else:
            exact = exact_model.pair_scores(last, "open").flatten(1).topk(TOP_K).values
        found: dict[str, Any] = {"task": task, "preset": preset, "batch": len(batch), "contenders": {}, "failures": {}}
        for name, run in runs.items():
            try:
                found["contenders"][name] = result = _time(name, run, batch, exact)
                result["tflops"] = round(result["images_per_s"].value * operations_per_image(model) / 1e12, 1)
            except (Exception, SystemExit) as error:  # a wrong result, or a compiler's own error
                traceback.print_exc()
                found["failures"][name] = str(error).strip().partition("\n")[0]
            yield found

    features = torch.randn(LARGE, model.feature_dim, device=device)
    f = torch.randn(LARGE, model.architecture.embedding_dim, device=device)
    fused = {
        OURS: contenders.rmd_fused("cuda", "fp16"),
        MMA: contenders.rmd_mma(),
        TRITON: contenders.rmd_fused("triton", "fp16"),
    }
    others = {}
    if preset == HEADLINE:
        others = {f"CUDA {precision}": contenders.rmd_fused("cuda", precision) for precision in ("bf16", "fp32")}
        others[AS_WRITTEN] = contenders.rmd_as_written
    if only_headline:
        yield from case("distances", fused | others, f)
        return
    rival = {COMPILED: contenders.rmd_compiled()}
    yield from case("distances", fused | others | rival, f)
    yield from case("distances", fused | rival, f[:SMALL])
    if preset in RANKED_PRESETS:
        runs = {OURS: contenders.top_fused()} | ({AS_WRITTEN: contenders.top_as_written} if preset == HEADLINE else {})
        yield from case("top pairs", runs | {COMPILED: contenders.top_compiled()}, features)


def _time(name: str, run: Run, batch: Tensor, exact: Tensor) -> dict[str, Any]:
    """A rival may split the batch, and gets its best result."""
    tried: list[dict[str, Any]] = []
    for chunk in sorted({SMALL, len(batch)}) if name in (AS_WRITTEN, COMPILED) else [len(batch)]:
        call = partial(in_chunks(run, chunk), batch)
        try:
            error, peak = checked_error(name, call(), exact, _TOLERANCE), measure.added_mib(call)
            speed = rate(len(batch), measure.sustained_seconds(measure.as_graph(call)))
        except torch.OutOfMemoryError:
            if not tried:
                raise
            print(f"{name} has no room for {chunk} images at once", file=sys.stderr)
            continue
        tried.append({"chunk": chunk, "error": error, "peak_mib": peak, "images_per_s": speed})
    return max(tried, key=lambda result: result["images_per_s"].value)


def single_image_microseconds(device: torch.device) -> dict[str, Figure]:
    scorer = Scorer(random_preset(HEADLINE), device, "fp16", "cuda")
    call = partial(scorer.top_pairs, torch.randn(1, scorer.feature_dim, device=device), TOP_K)
    ways: dict[str, Call] = {"graph replay": measure.as_graph(call), "plain call": call}
    return {name: median_of(1e6 * time for time in measure.waiting_seconds(way)) for name, way in ways.items()}


def working_mib(preset: str, device: torch.device) -> dict[str, float]:
    scorer = Scorer(random_preset(preset), device, "fp16", "cuda")
    batches = (torch.randn(images, scorer.feature_dim, device=device) for images in MEMORY_BATCHES)
    return {str(len(batch)): measure.added_mib(partial(scorer.top_pairs, batch, TOP_K, "open")) for batch in batches}


def try_triton_tilings(preset: str, device: torch.device) -> dict[str, Figure]:
    """Images a second with other block sizes than kernels/tiling.py chooses, fastest first."""
    from symnet_fast.kernels import launch, tiling
    from triton.runtime.errors import OutOfResources

    model, found = random_preset(preset), {}
    weights = fold(model).transforms.to(device, torch.float32)
    packed = launch.Packed(*backends.resolve(device, "fp16", "triton").operators.pack(*weights))
    f = torch.randn(LARGE, model.architecture.embedding_dim, device=device)
    for sizes in (tiling.Tiling(r, u, r // 16, s) for r in (64, 128) for u in (16, 32, 64) for s in (2, 3, 4)):
        try:
            times = measure.sustained_seconds(partial(launch.moving_distances, f, packed, sizes))
        except OutOfResources:
            continue
        found[str(sizes)] = rate(LARGE, times)
    return dict(sorted(found.items(), key=lambda item: -item[1].value))
