"""Per-class accuracy on unseen classes, and the generalized figures where the test images allow them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from symnet_fast.datasets.classes import ClassTable
from symnet_fast.errors import SymNetError
from symnet_fast.features.matrices import feature_row, why_unscored
from symnet_fast.files import StrPath
from symnet_fast.metrics.classes import per_class_accuracy
from symnet_fast.metrics.curve import harmonic_mean
from symnet_fast.model.config import BackboneRecord
from symnet_fast.model.symnet import SymNet
from symnet_fast.zsl.model import ZeroShotModel
from symnet_fast.zsl.selection import Selection, class_logits


@dataclass(frozen=True)
class ClassImages:
    source: StrPath  # of the features, for messages
    table: ClassTable
    features: NDArray[np.floating]
    rows: NDArray[np.int64]  # each image's class, as its row of the table
    is_test: NDArray[np.bool_]  # the others, val rows too, are for training
    backbone: BackboneRecord | None

    def selection(self, seed: int, device: torch.device, symnet: SymNet | None = None) -> Selection:
        if self.is_test.all():
            raise SymNetError("the data has no row whose split is train")
        trained, stage_widths = ~self.is_test, self.backbone.stage_widths if self.backbone else ()
        return Selection(self.table, self.features[trained], self.rows[trained], seed, device, symnet, stage_widths)


def figures_of(model: ZeroShotModel, images: ClassImages, device: torch.device) -> dict[str, Any]:
    is_seen = model.description.is_seen

    def predicted(which: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        logits = class_logits(model, images.features[which], candidates, device)
        if len(failed := np.flatnonzero(which)[np.isnan(logits[:, 0])]):
            raise SymNetError(str(why_unscored(images.features[failed[0]], feature_row(images.source, failed[0]))))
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
            figures[key] = {"seen": seen, "unseen": unseen, "harmonic_mean": float(harmonic_mean(seen, unseen))}
    return figures
