"""Times the two C++ examples against the Python Tagger, from JPEG files to CSV, and weighs what each must ship."""

import argparse
import csv
import subprocess
import sys
import time
from importlib.metadata import distribution
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement

import symnet_fast
from bench.cpp.building import add_work_folder, build, cmake
from bench.record import TARGETS, Figure, Row, Tables, median_of, verdict

_PYTHON, _ONNX = "Python `Tagger`, fp32", "C++, ONNX Runtime"
_WARM_UP = 65  # photos, after which every contender has compiled all that it needs

_IN_PYTHON = f"""
import csv, sys, symnet_fast
tagger, paths = symnet_fast.Tagger(sys.argv[1], precision="fp32"), sys.argv[2:]
print("id,attribute,object", flush=True)
for batch in (paths[:1], paths[1:{_WARM_UP}], paths[{_WARM_UP}:]):
    csv.writer(sys.stdout).writerows((path, tag.attribute, tag.object) for path, tag in zip(batch, tagger(batch)))
    sys.stdout.flush()
"""


class Contender(NamedTuple):
    command: list[object]  # the photos follow
    megabytes: float


class Turn(NamedTuple):
    first_tag: float  # seconds from the launch
    rate: float
    pairs: list[list[str]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, help="a model of pairs that was trained on photos")
    parser.add_argument("photos", nargs="+", metavar="TITLE=FOLDER", help="sets of JPEG files")
    parser.add_argument("--libraries", type=Path, help="the prefix of ONNX Runtime and the decoders")
    parser.add_argument("--count", type=int, default=600, help="photos from each set")
    parser.add_argument("--rounds", type=int, default=3)
    add_work_folder(parser)


def run(options: argparse.Namespace) -> Tables:
    contenders = _contenders(options)
    speeds: dict[str, Row] = {name: {"Program": name} for name in contenders}
    agreement: dict[str, Row] = {name: {"Program": name} for name in contenders if name != _PYTHON}
    waits: dict[str, list[float]] = {name: [] for name in contenders}
    verdicts = []
    for title, _, folder in (own.rpartition("=") for own in options.photos):
        photos = sorted(Path(folder).rglob("*.jpg"))[: options.count]
        if len(photos) < 2 * _WARM_UP:
            raise SystemExit(f"{folder} must have at least {2 * _WARM_UP} .jpg files")
        rounds = [{name: _turn(own.command, photos) for name, own in contenders.items()} for _ in range(options.rounds)]
        for name in contenders:
            speeds[name][f"Photos/s, {title}"] = median_of(turns[name].rate for turns in rounds)
            waits[name] += [turns[name].first_tag for turns in rounds]
        for name, row in agreement.items():
            pairs = zip(rounds[0][name].pairs, rounds[0][_PYTHON].pairs, strict=True)
            row[f"Same pair, %, {title}"] = Figure(100 * sum(ours == theirs for ours, theirs in pairs) / len(photos))
        share = median_of((turns[_ONNX].rate / turns[_PYTHON].rate for turns in rounds), ".2f")
        verdicts.append(verdict(f"ONNX level with Python's fp32 rate, {title}", str(share), share.value >= 1))
    for name, contender in contenders.items():
        speeds[name]["First tag, s"] = median_of(waits[name], ".2f")
        speeds[name]["To ship, MB"] = Figure(round(contender.megabytes, 1), style=",.0f")
    wait, megabytes = median_of(waits[_ONNX], ".2f"), contenders[_ONNX].megabytes
    verdicts.append(verdict("ONNX's first tag within a second", str(wait), wait.value < 1))
    verdicts.append(verdict("ONNX ships in under 70 MB", f"{megabytes:.0f}", megabytes < 70))
    return {"programs": list(speeds.values()), "agreement": list(agreement.values()), TARGETS: verdicts}


def _contenders(options: argparse.Namespace) -> dict[str, Contender]:
    """The examples run from the folders that they are shipped in."""
    contenders = {}
    for name, format in ((_ONNX, "onnx"), ("C++, TorchScript", "torchscript")):
        shipped = options.work / f"shipped-{format}"
        if not (exported := shipped / "model").exists():
            without_cuda = ["-DSYMNET_CUDA=OFF"] * (format == "torchscript")
            folder = build(format, options.work / format, *without_cuda, libraries=options.libraries)
            cmake("--install", folder, "--prefix", shipped.resolve())
            if format == "onnx":
                symnet_fast.export(options.model, exported, format="onnx", input="pixels", wide=True, top_k=1)
            else:
                symnet_fast.export(options.model, exported, input="pixels")
        size = sum(path.lstat().st_size for path in shipped.iterdir())
        contenders[name] = Contender([shipped / "tag_photos", exported], size / 1e6)
    in_python = Contender([sys.executable, "-P", "-c", _IN_PYTHON, options.model], _installed_bytes() / 1e6)
    return contenders | {_PYTHON: in_python}


def _installed_bytes() -> int:
    """Of symnet_fast[images] and every package that it needs."""
    waiting, seen, files = [("symnet_fast", "images")], set(), set()
    while waiting:
        seen.add(wanted := waiting.pop())
        package = distribution(wanted[0])
        files |= {Path(str(file.locate())) for file in package.files or ()}
        for needed in map(Requirement, package.requires or ()):
            if needed.marker is None or needed.marker.evaluate({"extra": wanted[1]}):
                waiting += {(needed.name, extra) for extra in ("", *needed.extras)} - seen
    return sum(file.stat().st_size for file in files if file.exists())


def _turn(command: list[object], photos: list[Path]) -> Turn:
    launched = time.perf_counter()
    with subprocess.Popen([*map(str, [*command, *photos])], stdout=subprocess.PIPE, text=True) as program:
        assert program.stdout is not None
        _, *lines = [(time.perf_counter(), line) for line in program.stdout]
    if program.returncode or len(lines) != len(photos):
        raise SystemExit(f"{command[0]} tagged {len(lines)} of {len(photos)} photos")
    times, pairs = [time for time, _ in lines], [cells[1:3] for cells in csv.reader(line for _, line in lines)]
    return Turn(times[0] - launched, (len(times) - _WARM_UP) / (times[-1] - times[_WARM_UP - 1]), pairs)
