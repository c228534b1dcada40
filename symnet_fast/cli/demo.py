"""The whole path on synthetic pictures: draw, train, evaluate, tag, and time the kernels."""

import statistics
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from symnet_fast.api.measuring import evaluate
from symnet_fast.api.training import train
from symnet_fast.datasets import shapes
from symnet_fast.errors import SymNetError
from symnet_fast.model.symnet import SymNet
from symnet_fast.progress import Progress, silent
from symnet_fast.reporting.sheets import draw_sheet, require_sheet
from symnet_fast.runtime.scorer import Scorer
from symnet_fast.tagging.tagger import Tag, Tagger
from symnet_fast.workflows.train import checkpoint_path

TIMED_PRESET = "mit-states"
TARGET_PRECISION = 0.9


class Sample(NamedTuple):
    truth: str
    tag: Tag


@dataclass(frozen=True)
class Demo:
    pictures: int
    evaluation: dict[str, Any]
    samples: list[Sample]  # of seen pairs, then of unseen ones
    sheet: Path
    rates: dict[str, float]  # images a second at TIMED_PRESET's shape, starting with the model as written
    timed_preset: str = TIMED_PRESET
    target_precision: float = TARGET_PRECISION


def run_demo(folder: Path, progress: Progress = silent) -> Demo:
    names = ("shapes.csv", "shapes.npy", "shapes.safetensors", "shapes.png")
    table, matrix, model_file, sheet = (folder / name for name in names)
    if folder.exists() and not folder.is_dir():
        raise SymNetError(f"{folder} is a file; give the demo a folder with `out`")
    folder.mkdir(parents=True, exist_ok=True)

    pictures = shapes.draw_pictures(per_pair=80, seed=0)
    features = shapes.extract_features(pictures.pixels)
    labels = "".join(",".join(row) + "\n" for row in [("attribute", "object", "split"), *pictures.labels]).encode()
    if (table.exists() or matrix.exists()) and not (table.is_file() and table.read_bytes() == labels):
        raise SymNetError(f"{folder} has a {names[0]} or {names[1]} that is not the demo's; name another with `out`")
    require_sheet(sheet, ())
    table.write_bytes(labels)
    np.save(matrix, features)
    interrupted = checkpoint_path(model_file).exists()
    model = train(table, features=matrix, out=model_file, epochs=15, resume=interrupted, progress=progress)

    rows = _rows_to_show(pictures.labels)
    tags = Tagger(model, precision="int8", target_precision=TARGET_PRECISION)(features[rows])
    samples = [Sample(" ".join(pictures.labels[row][:2]), tag) for row, tag in zip(rows, tags, strict=True)]
    draw_sheet(sheet, list(zip(map(Image.fromarray, pictures.pixels[rows]), map(_caption, samples), strict=True)))
    evaluation = evaluate(model, table, features=matrix, precision="int8", target_precision=TARGET_PRECISION)
    return Demo(len(features), evaluation, samples, sheet, _measure_rates())


def _rows_to_show(labels: list[tuple[str, str, str]]) -> list[int]:
    """For each attribute, the first test picture of a seen pair; then the same for unseen pairs."""
    trained = {label[:2] for label in labels if label[2] == "train"}
    tested = [label for label in dict.fromkeys(labels) if label[2] == "test"]
    rows = []
    for is_seen in (True, False):
        for number, attribute in enumerate(shapes.ATTRIBUTES):
            own = [label for label in tested if label[0] == attribute and (label[:2] in trained) == is_seen]
            rows.append(labels.index(own[number % len(own)]))
    return rows


def _caption(sample: Sample) -> str:
    tag, name = sample.tag, f"{sample.tag.attribute} {sample.tag.object}"
    notes = ["accepted" if tag.accepted else "to check", *["unseen pair"] * bool(tag.unseen)]
    return f"{name}  {tag.score:.2f}\n{', '.join(notes)}" + f"\nin truth {sample.truth}" * (name != sample.truth)


@torch.no_grad()
def _measure_rates() -> dict[str, float]:
    """Each at the better of two batch sizes."""
    model = SymNet.from_preset(TIMED_PRESET)

    def rate(rmd: Callable[[torch.Tensor], torch.Tensor], images: int) -> float:
        features = torch.randn(images, model.feature_dim)
        warm_times = timeit.repeat(lambda: rmd(features), number=1, repeat=6)[1:]
        return images / statistics.median(warm_times)

    scorers = (Scorer(model, precision=precision) for precision in ("fp32", "int8"))
    calls = {"model as written": model.rmd} | {f"{own.backend} backend, {own.precision}": own.rmd for own in scorers}
    return {name: max(rate(rmd, 16), rate(rmd, 64)) for name, rmd in calls.items()}
