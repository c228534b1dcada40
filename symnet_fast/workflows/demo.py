"""The whole path on synthetic pictures: draw, train, evaluate, predict, and time the kernel."""

import statistics
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image

from symnet_fast.datasets import shapes
from symnet_fast.errors import SymNetError
from symnet_fast.model.symnet import SymNet
from symnet_fast.progress import Progress, silent
from symnet_fast.reporting.sheets import draw_sheet
from symnet_fast.runtime.scorer import Scorer
from symnet_fast.workflows.evaluate import evaluate
from symnet_fast.workflows.train import checkpoint_path, train

TIMED_PRESET = "mit-states"


class Sample(NamedTuple):
    truth: str
    prediction: str
    probability: float


@dataclass(frozen=True)
class Demo:
    pictures: int
    evaluation: dict[str, Any]
    samples: list[Sample]
    sheet: Path
    fused_rate: float  # images a second at TIMED_PRESET's shape
    reference_rate: float
    timed_preset: str = TIMED_PRESET


def run_demo(folder: Path, progress: Progress = silent) -> Demo:
    names = ("shapes.csv", "shapes.npy", "shapes.safetensors", "shapes.png")
    table, matrix, model_file, sheet = (folder / name for name in names)
    if folder.exists() and not folder.is_dir():
        raise SymNetError(f"{folder} is a file; give the demo a folder with `out`")
    folder.mkdir(parents=True, exist_ok=True)

    pictures = shapes.draw_pictures(per_pair=80, seed=0)
    features = shapes.extract_features(pictures.pixels)
    table.write_text("attribute,object,split\n" + "".join(",".join(row) + "\n" for row in pictures.labels))
    np.save(matrix, features)
    interrupted = checkpoint_path(model_file).exists()
    model = train(table, features=matrix, out=model_file, epochs=15, resume=interrupted, progress=progress)

    # The first picture of each pair that is in the test split alone.
    trained = {(attribute, object_) for attribute, object_, split in pictures.labels if split == "train"}
    unseen = sorted({label for label in pictures.labels if label[2] == "test" and label[:2] not in trained})
    rows = [pictures.labels.index(label) for label in unseen]
    top = Scorer(model).top_pairs(features[rows], k=1)
    samples = [
        Sample(" ".join(label[:2]), f"{model.attributes[attribute]} {model.objects[object_]}", float(score))
        for label, score, attribute, object_ in zip(unseen, *top, strict=True)
    ]
    captions = [f"{sample.prediction} {sample.probability:.2f}" for sample in samples]
    draw_sheet(sheet, list(zip(map(Image.fromarray, pictures.pixels[rows]), captions, strict=True)))
    return Demo(len(features), evaluate(model, table, features=matrix), samples, sheet, *_measure_rates())


@torch.no_grad()
def _measure_rates() -> tuple[float, float]:
    """The scorer's and the reference's images a second, each at the better of two batch sizes."""
    model = SymNet.from_preset(TIMED_PRESET)

    def rate(rmd: Callable[[torch.Tensor], torch.Tensor], images: int) -> float:
        features = torch.randn(images, model.feature_dim)
        warm_times = timeit.repeat(lambda: rmd(features), number=1, repeat=6)[1:]
        return images / statistics.median(warm_times)

    fused, reference = (max(rate(rmd, 16), rate(rmd, 64)) for rmd in (Scorer(model).rmd, model.rmd))
    return fused, reference
