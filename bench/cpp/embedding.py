"""Times each export format, and the C++ scorer against Python's, from features to the top five pairs."""

import argparse
import re
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from torch import Tensor

import symnet_fast
from bench.cpp.building import add_work_folder, build
from bench.measure import added_mib, race, rate, ratio
from bench.models import CHECKED_ROWS, PRESETS, checked_error, random_preset
from bench.record import TARGETS, Figure, Row, Tables, verdict
from symnet_fast.options.choices import ExportFormat

_LEAST_SHARE = 0.95
_FORMATS: tuple[ExportFormat, ...] = ("torchscript", "torchscript-portable", "onnx", "aoti")

# The example's loop. Each side gets a new process for each turn, so that neither has the warmer allocator.
_IN_PYTHON = """
import sys, time, numpy, torch, symnet_fast
on_gpu = sys.argv[3] != "cpu"
scorer = symnet_fast.Scorer(symnet_fast.load(sys.argv[1]), sys.argv[3], backend="cuda" if on_gpu else "cpu")
features, seconds = torch.from_numpy(numpy.load(sys.argv[2])), 0
scorer.top_pairs(features[:1], 1)
for batch in features.split(8192):
    started = time.perf_counter()
    [part.cpu() for part in scorer.top_pairs(batch, 5)]
    seconds += time.perf_counter() - started
print(f"scored {len(features)} rows in {seconds} s", file=sys.stderr)
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--preset", choices=PRESETS, default="mit-states")
    parser.add_argument("--device", default="cpu", help="on a GPU, only the two scorers are timed")
    parser.add_argument("--images", type=int, help="2,048 on the CPU and 262,144 on a GPU by default")
    parser.add_argument("--rounds", type=int, default=5)
    add_work_folder(parser)


@torch.no_grad()
def run(options: argparse.Namespace) -> Tables:
    on_cpu, folder = options.device == "cpu", options.work / options.preset
    model, images = random_preset(options.preset), options.images or (2048 if on_cpu else 1 << 18)
    folder.mkdir(parents=True, exist_ok=True)
    model.save(folder / "model")
    features = torch.randn(images, model.feature_dim)
    np.save(folder / "features.npy", features.numpy())
    files = {format: folder / f"{format}.pt2" for format in (_FORMATS if on_cpu else _FORMATS[:1])}
    for format, path in files.items():
        if not path.exists():
            symnet_fast.export(model, path, format=format)

    inputs = (folder / "features.npy", options.device)
    sides = (
        (build("", options.work / "features") / "score_features", files["torchscript"], *inputs),
        (sys.executable, "-P", "-c", _IN_PYTHON, folder / "model", *inputs),
    )
    cpp, python = zip(*([_seconds(side) for side in sides] for _ in range(options.rounds)), strict=True)
    share = ratio(python, cpp)
    scorers: Row = {"C++, images/s": rate(images, cpp), "Python, images/s": rate(images, python), "Ratio": share}
    exact = model.double().pair_scores(features[-CHECKED_ROWS:].double()).flatten(1).topk(5).values
    return {
        "scorers": [{"Shape": options.preset} | scorers],
        "formats": _formats(files, features, exact, options.rounds) if on_cpu else [],
        TARGETS: [verdict(f"C++ at {_LEAST_SHARE} of Python's rate", str(share), share.value >= _LEAST_SHARE)],
    }


def _seconds(command: tuple[str | Path, ...]) -> float:
    done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=True)
    return float(re.findall(r"rows in (\S+) s", done.stderr)[0])


def _formats(files: dict[ExportFormat, Path], features: Tensor, exact: Tensor, rounds: int) -> list[Row]:
    calls: dict[str, Callable[[], Tensor]] = {
        format: partial(_top_scores(format, path), features) for format, path in files.items()
    }
    memory = {format: added_mib(call) for format, call in calls.items()}  # before a runtime keeps any
    for format, call in calls.items():
        checked_error(format, call(), exact, 1e-4)
    return [
        {
            "Format": f"`{format}`",
            "Images/s": rate(len(features), seconds),
            "Added MiB": Figure(memory[format], style=".0f"),
        }
        for format, seconds in race(calls, rounds).items()
    ]


def _top_scores(format: str, path: Path) -> Callable[[Tensor], Tensor]:
    if format == "onnx":
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        session = onnxruntime.InferenceSession(path, options)
        return lambda features: torch.from_numpy(session.run(["scores"], {"features": features.numpy()})[0])
    if format == "aoti":
        compiled = torch._inductor.aoti_load_package(path)
        return lambda features: compiled(features)[1]
    module = torch.jit.load(path)
    return lambda features: module.top_pairs(features).scores
