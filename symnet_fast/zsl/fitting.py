"""Fits any method to one set of training images, and shares the classifiers that several methods use."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np
import torch
from numpy.typing import NDArray

from symnet_fast.datasets.classes import ClassTable
from symnet_fast.errors import SymNetError
from symnet_fast.zsl.attributes import Description
from symnet_fast.zsl.learners import Learner
from symnet_fast.zsl.methods import METHODS, Settings
from symnet_fast.zsl.model import ZeroShotModel


class Fitter:
    def __init__(
        self,
        table: ClassTable,
        features: NDArray[np.floating],
        rows: NDArray[np.int64],
        seed: int,
        device: torch.device,
        stage_widths: Sequence[int],
    ) -> None:
        """`rows` gives each image's class, as its row of the table."""
        self._trained, labels = np.unique(rows, return_inverse=True)
        if len(self._trained) < 2:
            raise SymNetError("training needs images of at least two classes")
        self._description = Description.of(table, self._trained)
        self._flags = torch.from_numpy(self._description.present[self._trained]).float().to(device)
        x = torch.from_numpy(np.array(features, np.float32, order="C")).to(device)
        self._learner = Learner(x, torch.from_numpy(labels).to(device), seed, stage_widths)
        self._attribute_network = cache(partial(self._learner.attribute_network, self._flags))
        self._attribute_classifiers = cache(partial(self._learner.attribute_classifiers, self._flags))
        self._class_classifier = cache(self._learner.class_classifier)

    def fit(self, method: str, complementary: bool, settings: Settings) -> ZeroShotModel:
        learns = METHODS[method].learns
        penalty = settings.get("penalty", 0.0)
        vectors = torch.from_numpy(self._description.vectors(complementary)[self._trained]).to(self._flags)
        tensors = {"mean": self._learner.mean.cpu(), "scale": self._learner.scale.cpu()}
        if method in ("dap", "iap", "rank-aggregation") and not self._description.learnable.any():
            raise SymNetError(f"{self._description.table.path}: no attribute varies among the training classes")
        if settings.get("hidden_units"):
            tensors |= self._attribute_network(int(settings["hidden_units"]))
        elif learns == "attributes":
            tensors |= self._attribute_classifiers(penalty)
        elif learns == "classes":
            tensors["seen_rows"] = (self._flags if method == "iap" else vectors).cpu()
            tensors |= self._class_classifier(penalty)
        elif learns == "ridge":
            tensors |= self._learner.ridge(vectors, penalty, settings["attribute_penalty"])
        else:
            maps = int(settings.get("maps", 1))
            tensors |= self._learner.ranking(method, vectors, penalty, int(settings["steps"]), maps)
        return ZeroShotModel(method, complementary, settings, self._description, tensors)
