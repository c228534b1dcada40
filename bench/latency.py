"""Times what one request waits for: a Tagger's photo against its three parts alone, and help against `import torch`."""

import argparse
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

import symnet_fast
from bench.measure import Call, ratio, seconds_per_call
from bench.record import TARGETS, Row, Tables, median_of, verdict
from symnet_fast.backbones.engine import Regions
from symnet_fast.features import images
from symnet_fast.features.boxes import WHOLE_IMAGE

_MOST_FOR_A_PHOTO, _MOST_FOR_HELP = 1.1, 0.3


def photo_against_its_parts(model_file: Path, photo: Path, rounds: int) -> tuple[Row, Row]:
    model, tagger = symnet_fast.load(model_file), symnet_fast.Tagger(model_file)
    record, content = model.backbone, photo.read_bytes()
    engine, scorer = tagger.extractor.load(), symnet_fast.Scorer(model)

    def parts() -> None:
        pixels = images.decode(content, photo, record.image_size, record.resize, record.jpeg_margin)
        scorer.top_pairs(engine.features(Regions(pixels[None], [0], np.array([WHOLE_IMAGE])), alone=True), 1)

    return _row(f"One photo, {record.name}", partial(tagger, [content]), parts, rounds, _MOST_FOR_A_PHOTO)


def help_against_torch(arguments: str, rounds: int) -> tuple[Row, Row]:
    def python(*words: str) -> Call:
        return partial(subprocess.check_output, [sys.executable, "-P", *words])

    ours, baseline = python("-m", "symnet_fast", *arguments.split()), python("-c", "import torch")
    return _row(f"`symnet {arguments}`", ours, baseline, rounds, _MOST_FOR_HELP)


def _row(case: str, ours: Call, baseline: Call, rounds: int, most: float) -> tuple[Row, Row]:
    """The figures, and the verdict."""
    # Single calls take turns, because the difference is smaller than a shared machine's drift over a second.
    turns = [[1e3 * seconds_per_call(call) for call in (ours, baseline)] for _ in range(rounds + 1)][1:]
    own, other = zip(*turns, strict=True)
    share = ratio(own, other)
    row: Row = {"Case": case, "ms": median_of(own, ",.1f"), "Baseline, ms": median_of(other, ",.1f"), "Ratio": share}
    return row, verdict(f"{case}: at most {most} of the baseline", str(share), share.value <= most)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("photo", type=Path)
    parser.add_argument("models", type=Path, nargs="+", help="models of pairs that record their backbones")
    parser.add_argument("--rounds", type=int, default=100, help="of a photo; help gets a twentieth as many")


def run(options: argparse.Namespace) -> Tables:
    found = [photo_against_its_parts(model, options.photo, options.rounds) for model in options.models]
    found += [help_against_torch(arguments, max(options.rounds // 20, 1)) for arguments in ("--help", "train --help")]
    return {"requests": [row for row, _ in found], TARGETS: [judged for _, judged in found]}
