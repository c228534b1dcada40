"""What a user would do in place of distilling: fine-tune the student's network on the labels, with timm and torch.

It gets the student's own fast step and augmentation, and its best epoch on the val rows.
"""

import copy
import math
import time
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from symnet_fast import metrics
from symnet_fast.backbones.engine import as_images
from symnet_fast.datasets.dataset import Dataset
from symnet_fast.distilling.augmenting import varied
from symnet_fast.distilling.fast_steps import fast_forward, spare_slow_convolutions

_BATCH, _LEARNING_RATE, _WEIGHT_DECAY, _SMOOTHING, _WARM_UP = 32, 1e-3, 0.05, 0.1, 0.1
_VALIDATIONS = 8


class FineTune:
    def __init__(self, name: str, data: Dataset, pixels: NDArray[np.uint8], seed: int) -> None:
        torch.manual_seed(seed)
        self._data = data
        self._pixels = pixels
        self._random = np.random.default_rng(seed)
        self._widths = [len(data.attributes), len(data.objects)]
        source = f"local-dir:{name}" if Path(name).is_dir() else f"hf-hub:{name}"
        self._network: Any = timm.create_model(source, pretrained=True, num_classes=sum(self._widths))
        self._network.to(memory_format=torch.channels_last)
        spare_slow_convolutions(self._network)
        config: Any = self._network.pretrained_cfg
        self._mean = torch.tensor(config["mean"]).view(3, 1, 1)
        self._std = torch.tensor(config["std"]).view(3, 1, 1)

    def train(self, seconds: float) -> None:
        """The time that validation takes does not count."""
        data, network = self._data, self._network
        optimizer = torch.optim.AdamW(network.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
        spent, best_quality, best_weights = 0.0, -1.0, network.state_dict()
        order: list[int] = []
        for validation in range(1, _VALIDATIONS + 1):
            network.train()
            while (done := spent / seconds) < validation / _VALIDATIONS:
                began = time.perf_counter()
                if len(order) < _BATCH:
                    order = self._random.permutation(np.flatnonzero(data.split == "train")).tolist()
                rows, order = order[:_BATCH], order[_BATCH:]
                falling = math.cos(math.pi / 2 * (done - _WARM_UP) / (1 - _WARM_UP)) ** 2
                optimizer.param_groups[0]["lr"] = _LEARNING_RATE * min(done / _WARM_UP, falling)
                attributes, objects = self._logits(
                    varied(as_images(torch.from_numpy(self._pixels[rows])), self._random)
                )
                loss = F.cross_entropy(attributes, torch.from_numpy(data.attribute[rows]), label_smoothing=_SMOOTHING)
                loss += F.cross_entropy(objects, torch.from_numpy(data.object[rows]), label_smoothing=_SMOOTHING)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                spent += time.perf_counter() - began
            figures = self.figures("val")
            if (quality := figures["auc"] or figures["accuracy"]) > best_quality:
                best_quality, best_weights = quality, copy.deepcopy(network.state_dict())
        network.load_state_dict(best_weights)

    @torch.no_grad()
    def figures(self, split: str) -> dict[str, float]:
        """Returns the accuracy among all pairs, and the closed world's AUC, which is 0 if no pair is unseen."""
        self._network.eval()
        chosen, seen = self._data.split == split, self._data.pairs_in("train")
        batches = torch.from_numpy(self._pixels[chosen]).split(_BATCH)
        attributes, objects = map(torch.cat, zip(*(self._logits(as_images(batch)) for batch in batches), strict=True))
        scores = (attributes.log_softmax(dim=1)[:, :, None] + objects.log_softmax(dim=1)[:, None, :]).flatten(1)
        truth, auc = self._data.pair[chosen], 0.0
        if not seen.ravel()[truth].all():
            auc = metrics.generalized(scores, truth, seen.ravel(), (seen | self._data.pairs_in(split)).ravel()).auc
        return {"accuracy": float((scores.argmax(dim=1).numpy() == truth).mean()), "auc": auc}

    def _logits(self, images: Tensor) -> list[Tensor]:
        with fast_forward(images.device):
            return list(self._network((images - self._mean) / self._std).float().split(self._widths, dim=1))
