"""Per-class accuracy on unseen classes, and the generalized figures where the test images allow them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from symnet_fast.errors import SymNetError
from symnet_fast.features.matrices import feature_row, why_unscored
from symnet_fast.files import StrPath
from symnet_fast.metrics.classes import per_class_accuracy
from symnet_fast.metrics.curve import harmonic_mean
from symnet_fast.ops.backends import find_device
from symnet_fast.progress import Progress, silent
from symnet_fast.workflows.inputs import Reading
from symnet_fast.workflows.zsl_train import ClassImages, read_class_images
from symnet_fast.zsl.model import ZeroShotModel, load_zero_shot
from symnet_fast.zsl.scorer import ClassScorer
from symnet_fast.zsl.selection import class_logits


def evaluate(
    model: ZeroShotModel | StrPath,
    data: StrPath,
    *,
    classes: StrPath | None = None,
    features: StrPath | None = None,
    backbone: str | None = None,
    cache: bool = True,
    on_error: str = "stop",
    device: str | torch.device = "cpu",
    progress: Progress = silent,
) -> dict[str, Any]:
    """Returns what `symnet zsl evaluate --json` prints. A label table with no `classes` uses the model's own."""
    model = model if isinstance(model, ZeroShotModel) else load_zero_shot(model)
    own = None if Path(data).is_dir() else model.description.table
    reading = Reading(model, backbone, device, cache, on_error)
    images = read_class_images(data, features, classes or own, reading, progress, only_test=True)
    model = replace(model, description=model.description.with_table(images.table))
    ran = {"method": model.method, "complementary": model.complementary, "backend": ClassScorer(model, device).backend}
    return ran | figures_of(model, images, find_device(device), features or data)


def figures_of(model: ZeroShotModel, images: ClassImages, device: torch.device, source: StrPath) -> dict[str, Any]:
    is_seen = model.description.is_seen

    def predicted(which: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        logits = class_logits(model, images.features[which], candidates, device)
        if len(failed := np.flatnonzero(which)[np.isnan(logits[:, 0])]):
            raise SymNetError(f"{feature_row(source, failed[0])}: {why_unscored(images.features[failed[0]])}")
        return candidates[logits.argmax(axis=1)]

    of_seen, of_unseen = (images.is_test & (is_seen[images.rows] == group) for group in (True, False))
    if not of_unseen.any():
        raise SymNetError("no test image is of a class that the model was not trained on; add some to the test split")
    truth, guesses = images.rows[of_unseen], predicted(of_unseen, np.flatnonzero(~is_seen))
    figures: dict[str, Any] = {
        "unseen_images": len(truth),
        "unseen_classes": int((~is_seen).sum()),
        "unseen_accuracy": per_class_accuracy(guesses, truth),
        "classes": {model.classes[row]: float((guesses[truth == row] == row).mean()) for row in np.unique(truth)},
    }
    if of_seen.any():
        for key, bias in (("generalized", model.unseen_bias), ("unbiased", 0.0)):
            model = replace(model, unseen_bias=bias)
            seen, unseen = (
                per_class_accuracy(predicted(which, np.arange(len(is_seen))), images.rows[which])
                for which in (of_seen, of_unseen)
            )
            mean = float(harmonic_mean(np.array(seen), np.array(unseen)))
            figures[key] = {"seen": seen, "unseen": unseen, "harmonic_mean": mean}
    return figures
