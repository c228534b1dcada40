"""Times examples/cpp against the Python scorer, from features in host memory to the top five pairs in host memory."""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import symnet_fast
from bench.models import PRESETS, random_preset
from symnet_fast.workflows.info import find_cmake_prefix

_LEAST_SHARE = 0.95
_EXAMPLE = Path(__file__).parents[1] / "examples" / "cpp"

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


def _seconds(command: tuple[str | Path, ...]) -> float:
    done = subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, check=True)
    return float(re.findall(r"rows in (\S+) s", done.stderr)[0])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.embedding", description=__doc__)
    parser.add_argument("--presets", nargs="+", choices=PRESETS, default=["mit-states"])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--images", type=int, help="2,048 on the CPU and 262,144 on a GPU by default")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    images = options.images or (2048 if options.device == "cpu" else 1 << 18)

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        configure = [
            "-S",
            _EXAMPLE,
            "-B",
            folder,
            "-DCMAKE_BUILD_TYPE=Release",
            f"-DCMAKE_PREFIX_PATH={find_cmake_prefix()}",
        ]
        for arguments in (configure, ["--build", folder]):
            subprocess.run(["cmake", *map(str, arguments)], stdout=subprocess.DEVNULL, check=True)
        print("| Preset | Images | C++, images/s | Python, images/s | C++ over Python, with quartiles | Met |")
        print("|---|--:|--:|--:|--:|---|")
        for preset in options.presets:
            model = random_preset(preset)
            model.save(folder / "model")
            symnet_fast.export(model, folder / "model.pt")
            np.save(folder / "f.npy", np.random.default_rng(0).standard_normal((images, model.feature_dim), np.float32))
            inputs = (folder / "f.npy", options.device)
            sides = (
                (folder / "score_features", folder / "model.pt", *inputs),
                (sys.executable, "-P", "-c", _IN_PYTHON, folder / "model", *inputs),
            )
            turns = [[images / _seconds(side) for side in sides] for _ in range(options.rounds)]
            cpp, python = (statistics.median(rates) for rates in zip(*turns, strict=True))
            low, share, high = np.quantile([ours / theirs for ours, theirs in turns], [0.25, 0.5, 0.75])
            print(
                f"| {preset} | {images:,} | {cpp:,.0f} | {python:,.0f} | {share:.2f} ({low:.2f} to {high:.2f}) | "
                f"{'yes' if share >= _LEAST_SHARE else 'NO'} |"
            )


if __name__ == "__main__":
    main()
