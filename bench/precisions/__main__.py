"""Races every precision from features to the top five pairs. A full run also replaces its files in bench/results."""

import copy
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from bench.measure import Call, race, rates, seconds_per_call
from bench.models import CHECKED_ROWS, checked_error, random_preset
from bench.precisions.report import markdown
from bench.precisions.rivals import TOP_K, Engine, Features, Run, engines, in_pieces
from bench.report import OURS
from bench.runs import begin, publish
from symnet_fast import Scorer, SymNet

_PIECES = (1, 4, 16, 64, 256)
_MOST_GRID_ROWS = 8192  # beyond this the grid is far out of cache and only slower
_TOLERANCE = 0.5  # only to stop a contender that is broken; each one's error is reported


def with_closed_world(model: SymNet) -> SymNet:
    """A tenth of the pairs or about 100, whichever is more."""
    known = model.known_pairs
    known.copy_(torch.rand(known.shape) < max(0.1, 100 / known.numel()))
    return model


def error_of(name: str, rmd: Any, exact: Tensor) -> float:
    return checked_error(name, torch.as_tensor(rmd), exact, _TOLERANCE)


def most_accurate(variants: Sequence[Engine], features: Features, exact: Tensor) -> Engine:
    return min(variants, key=lambda engine: np.linalg.norm(engine(False)(features)[0] - exact.numpy()))


def fastest_way(
    runs: dict[bool, Run], features: Features, attributes: int, pool: ThreadPoolExecutor
) -> tuple[str, Run]:
    """Whether the threads share each piece or take one each, and the pieces' size."""
    threads, images, ways = torch.get_num_threads(), len(features), []
    for side_by_side, run in runs.items():
        most = min(images // (threads if side_by_side else 1), _MOST_GRID_ROWS // attributes)
        for rows in {size for size in (*_PIECES, images) if size <= most}:
            way = in_pieces(run, rows, pool if side_by_side else None)
            call = partial(way, features[: max(16, 4 * rows)])
            call()
            seconds = min(seconds_per_call(call) for _ in range(5)) / len(call.args[0])
            ways.append((seconds, f"pieces of {rows}" + ", side by side" * side_by_side, way))
    return min(ways)[1:]


def measure(preset: str, batches: list[int], rounds: int, pool: ThreadPoolExecutor) -> list[dict[str, Any]]:
    model = with_closed_world(random_preset(preset))
    checked = torch.randn(CHECKED_ROWS, model.feature_dim)
    exact = copy.deepcopy(model).double().rmd(checked)
    ours = {f"{OURS} {name}": Scorer(model, precision=name, backend="cpu") for name in ("fp32", "bf16", "int8")}
    rivals = {}
    for name, variants in engines(model, torch.randn(64, model.feature_dim).numpy()).items():
        engine = most_accurate(variants, checked.numpy(), exact)
        rivals[name] = {side_by_side: engine(side_by_side) for side_by_side in (False, True)}
    best_scores = ours[f"{OURS} fp32"].top_pairs(checked, TOP_K).scores

    cases = []
    for images in batches:
        features = torch.randn(images, model.feature_dim)
        calls, results = dict[str, Call](), dict[str, dict[str, Any]]()
        for name, runs in rivals.items():
            way, run = fastest_way(runs, features.numpy(), len(model.attributes), pool)
            rmd, scores, _ = in_pieces(run, images, None)(checked.numpy())
            error_of(name, scores, best_scores)
            calls[name], results[name] = (
                partial(run, features.numpy()),
                {"way": way, "error": error_of(name, rmd, exact)},
            )
        for name, scorer in ours.items():
            error_of(name, scorer.top_pairs(checked, TOP_K).scores, best_scores)
            calls[name] = partial(scorer.top_pairs, features, TOP_K)
            results[name] = {"error": error_of(name, scorer.rmd(checked), exact)}
        for name, seconds in race(calls, rounds).items():
            results[name]["images_per_s"] = rates(images, seconds)
        cases.append({"preset": preset, "batch": images, "contenders": results})
    return cases


@torch.no_grad()
def main() -> None:
    options, results = begin("python -m bench.precisions", __doc__, 5, "onnxruntime", "openvino")
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for preset in options.presets:
            print(f"timing {preset}", file=sys.stderr)
            results["cases"] += measure(preset, options.batches, options.rounds, pool)
    publish("precisions", results, markdown(results))


if __name__ == "__main__":
    main()
