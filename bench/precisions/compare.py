"""From features to the top five pairs, in fp32, bf16 and int8, against PyTorch, ONNX Runtime and OpenVINO."""

import argparse
import copy
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bench.contenders import OURS
from bench.measure import Call, race, rate, seconds_per_call
from bench.models import CHECKED_ROWS, add_shapes, checked_error, random_preset
from bench.precisions.rivals import TOP_K, Engine, Features, Run, engines, in_pieces, on_torch
from bench.record import TARGETS, Figure, Row, Tables, verdict
from symnet_fast import Scorer, SymNet
from symnet_fast.workflows.info import describe_installation

_PIECES = (1, 4, 16, 64, 256)
_MOST_GRID_ROWS = 8192  # beyond this the grid is far out of cache and only slower
_TOLERANCE = 0.5  # only to stop a contender that is broken; each one's error is reported

_FP32, _BF16, _INT8 = (f"{OURS} {precision}" for precision in ("fp32", "bf16", "int8"))
_LEAD_ON_RIVALS = 1.3
_GAINS = {  # over fp32 at the mit-states shape, on each instruction set that has a target
    "avx2": {_INT8: 1.6},
    "avx-vnni": {_INT8: 3.3},
    "avx512-vnni": {_INT8: 3.3},
    "avx512-bf16": {_INT8: 3.3, _BF16: 1.7},
}


class Case(NamedTuple):
    preset: str
    batch: int
    speeds: dict[str, Figure]  # by contender
    errors: dict[str, Figure]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_shapes(parser)


@torch.no_grad()
def run(options: argparse.Namespace) -> Tables:
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        cases = [case for preset in options.presets for case in measure(preset, options.batches, options.rounds, pool)]
    tables = {f"batch-{batch}": table_of([case for case in cases if case.batch == batch]) for batch in options.batches}
    return tables | {TARGETS: [row for case in cases for row in _verdicts(case)]}


def table_of(cases: list[Case]) -> list[Row]:
    """Images a second with a column for each preset, and each contender's largest error."""
    return [
        {
            "Contender": name,
            **{case.preset: case.speeds[name] for case in cases},
            "RMD's error": max((case.errors[name] for case in cases), key=float),
        }
        for name in cases[0].speeds
    ]


def with_closed_world(model: SymNet) -> SymNet:
    """A tenth of the pairs or about 100, whichever is more."""
    known = model.known_pairs
    known.copy_(torch.rand(known.shape) < max(0.1, 100 / known.numel()))
    return model


def error_of(name: str, rmd: Any, exact: Tensor) -> Figure:
    return checked_error(name, torch.as_tensor(rmd), exact, _TOLERANCE)


def most_accurate(variants: Sequence[Engine], features: Features, exact: Tensor) -> Engine:
    return min(variants, key=lambda engine: np.linalg.norm(engine(False)(features)[0] - exact.numpy()))


def fastest_way(runs: dict[bool, Run], features: Features, attributes: int, pool: ThreadPoolExecutor) -> Run:
    """Chooses whether the threads share each piece or take one each, and the pieces' size."""
    threads, images, ways = torch.get_num_threads(), len(features), []
    for side_by_side, rival in runs.items():
        most = min(images // (threads if side_by_side else 1), _MOST_GRID_ROWS // attributes)
        for rows in {size for size in (*_PIECES, images) if size <= most}:
            way = in_pieces(rival, rows, pool if side_by_side else None)
            call = partial(way, features[: max(16, 4 * rows)])
            call()
            seconds = min(seconds_per_call(call) for _ in range(3)) / len(call.args[0])
            ways.append((seconds, way))
    return min(ways, key=lambda timed: timed[0])[1]


def measure(preset: str, batches: list[int], rounds: int, pool: ThreadPoolExecutor) -> Iterator[Case]:
    print(f"timing {preset}", file=sys.stderr)
    model = with_closed_world(random_preset(preset))
    checked = torch.randn(CHECKED_ROWS, model.feature_dim)
    exact = copy.deepcopy(model).double().rmd(checked)
    ours = {f"{OURS} {name}": Scorer(model, precision=name, backend="cpu") for name in ("fp32", "bf16", "int8")}
    rivals = {name: {False: rival} for name, rival in on_torch(model).items()}
    for name, variants in engines(model, torch.randn(64, model.feature_dim).numpy()).items():
        engine = most_accurate(variants, checked.numpy(), exact)
        rivals[name] = {side_by_side: engine(side_by_side) for side_by_side in (False, True)}
    best_scores = ours[_FP32].top_pairs(checked, TOP_K).scores

    for images in batches:
        features = torch.randn(images, model.feature_dim)
        calls, errors = dict[str, Call](), {}
        for name, runs in rivals.items():
            way = fastest_way(runs, features.numpy(), len(model.attributes), pool)
            rmd, scores, _ = in_pieces(way, images, None)(checked.numpy())
            error_of(name, scores, best_scores)
            calls[name], errors[name] = partial(way, features.numpy()), error_of(name, rmd, exact)
        for name, scorer in ours.items():
            error_of(name, scorer.top_pairs(checked, TOP_K).scores, best_scores)
            calls[name], errors[name] = (
                partial(scorer.top_pairs, features, TOP_K),
                error_of(name, scorer.rmd(checked), exact),
            )
        yield Case(preset, images, {name: rate(images, times) for name, times in race(calls, rounds).items()}, errors)


def _verdicts(case: Case) -> Iterator[Row]:
    where, speeds = f"{case.preset}, B = {case.batch:,}", {name: speed.value for name, speed in case.speeds.items()}
    if case.preset == "mit-states" and case.batch >= 512:
        for name, wanted in _GAINS.get(describe_installation()["instruction_set"], {}).items():
            gain = speeds[name] / speeds[_FP32]
            yield verdict(f"{where}: {name} is {wanted} times fp32", f"{gain:.2f} times", gain >= wanted)
    rival = max((name for name in speeds if not name.startswith(OURS)), key=speeds.__getitem__)
    lead, ours, theirs = speeds[_INT8] / speeds[rival], case.errors[_INT8], case.errors[rival]
    measured = f"{lead:.2f} times {rival}; error {ours} against {theirs}"
    if case.batch == 1:
        yield verdict(f"{where}: int8 is ahead of every rival", measured, lead > 1)
    else:
        target = f"{where}: int8 is {_LEAD_ON_RIVALS} times the fastest rival, with a smaller error"
        yield verdict(target, measured, lead >= _LEAD_ON_RIVALS and ours.value < theirs.value)
