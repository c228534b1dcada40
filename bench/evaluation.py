"""Time and memory of an open-world evaluation at C-GQA's size, from files to metrics."""

import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

from bench.measure import added_mib
from bench.models import random_preset
from symnet_fast import evaluate


def measure_evaluation(images: int) -> dict[str, float]:
    model, random = random_preset("cgqa"), np.random.default_rng(0)
    model.seen_pairs.copy_(torch.rand(model.seen_pairs.shape) < 0.02)
    seen, anywhere = np.flatnonzero(model.seen_pairs), model.seen_pairs.numel()
    pairs = np.r_[random.choice(seen, images // 2), random.integers(anywhere, size=images - images // 2)]
    rows = (
        f"{model.attributes[a]},{model.objects[o]},test\n"
        for a, o in zip(*divmod(pairs, len(model.objects)), strict=True)
    )
    with tempfile.TemporaryDirectory() as folder:
        labels, features = Path(folder, "labels.csv"), Path(folder, "features.npy")
        labels.write_text("attribute,object,split\n" + "".join(rows))
        np.save(features, random.standard_normal((images, model.feature_dim), np.float32))
        started = time.perf_counter()
        peak = added_mib(partial(evaluate, model, labels, features=features, world="open"))
    return {"images": images, "pairs": anywhere, "peak_mib": peak, "seconds": round(time.perf_counter() - started, 1)}
