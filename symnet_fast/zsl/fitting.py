"""Fits any method to one set of training images, and shares the classifiers that several methods use."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from symnet_fast.datasets.classes import ClassTable
from symnet_fast.errors import SymNetError
from symnet_fast.zsl.attributes import Description
from symnet_fast.zsl.learners import Layers, Learner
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
        self.description, self._device = Description.of(table, self._trained), device
        x = torch.from_numpy(np.array(features, np.float32, order="C")).to(device)
        self._learner = Learner(x, torch.from_numpy(labels).to(device), seed, stage_widths)
        self._classifiers: dict[tuple[str, float], Layers] = {}

    def fit(self, method: str, complementary: bool, settings: Settings) -> ZeroShotModel:
        learns, penalty, learner = METHODS[method].learns, settings.get("penalty", 0.0), self._learner
        flags = torch.from_numpy(self.description.present[self._trained]).float().to(self._device)
        vectors = torch.from_numpy(self.description.vectors(complementary)[self._trained]).float().to(self._device)
        tensors = {"mean": learner.mean.cpu(), "scale": learner.scale.cpu()}
        if method in ("dap", "iap", "rank-aggregation") and not self.description.learnable.any():
            raise SymNetError(f"{self.description.table.path}: no attribute varies among the training classes")
        if units := int(settings.get("hidden_units", 0)):
            layer = self._once("network", units, lambda: learner.attribute_network(flags, units))
        elif learns == "attributes":
            layer = self._once(learns, penalty, lambda: learner.attribute_classifiers(flags, penalty))
        elif learns == "classes":
            layer = self._once(learns, penalty, lambda: learner.class_classifier(penalty))
            tensors["seen_rows"] = (flags if method == "iap" else vectors).cpu()
        elif learns == "ridge":
            layer = learner.ridge(vectors, penalty, settings["attribute_penalty"])
        else:
            layer = learner.ranking(method, vectors, penalty, int(settings["steps"]), int(settings.get("maps", 1)))
        return ZeroShotModel(method, complementary, settings, self.description, tensors | layer)

    def _once(self, kind: str, setting: float, fit: Callable[[], Layers]) -> Layers:
        if (kind, setting) not in self._classifiers:
            self._classifiers[kind, setting] = fit()
        return self._classifiers[kind, setting]
