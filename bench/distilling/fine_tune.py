"""What a user would do in place of distilling: fine-tune the student's network on the labels, with timm and torch.

It gets the student's own fast step and augmentation. Its time is shared among a few learning rates, because the best
one differs between sets, and the val rows choose among all their checkpoints.
"""

import argparse
import copy
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from bench.distilling.protocol import add_data_arguments, halved
from bench.record import Row, Tables, percent_of
from symnet_fast import metrics
from symnet_fast.backbones.engine import as_images
from symnet_fast.datasets.dataset import Dataset
from symnet_fast.datasets.labels import dataset_of, read_splits
from symnet_fast.datasets.layouts import read_labels
from symnet_fast.distilling.augmenting import varied
from symnet_fast.distilling.fast_steps import fast_forward, spare_slow_convolutions
from symnet_fast.distilling.lessons import decoded
from symnet_fast.distilling.schooling import share_of_rate
from symnet_fast.features.listing import in_table
from symnet_fast.options.configs import LabelledData

_BATCH, _WEIGHT_DECAY = 32, 0.05
_LEARNING_RATES = (5e-4, 2e-3, 5e-3)
_CHECKPOINTS = 3  # at each rate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    parser.add_argument("--minutes", type=float, required=True, help="of processor time: as many as a student took")
    parser.add_argument("--image-size", type=int, default=128)


def run(options: argparse.Namespace) -> Tables:
    name = options.table.stem
    labels = read_labels(LabelledData(halved(options.table, options.work / name, options.even_names)[0]), True)
    table = labels.table
    data = dataset_of(labels, table, np.empty((len(table), 0), np.float32), read_splits(table, "train"))
    rival = FineTune(options.student, data, decoded(in_table(table), options.image_size)[1], seed=0)
    rival.train(60 * options.minutes)
    figures = rival.figures("test")
    row: Row = {"Set": name, "Model": "Plain fine-tune"}
    row["AUC"] = percent_of([figures["auc"]]) if figures["auc"] else None
    row["Right"] = percent_of([figures["accuracy"]])
    return {"test": [row]}


class FineTune:
    def __init__(self, name: str, data: Dataset, pixels: NDArray[np.uint8], seed: int) -> None:
        torch.manual_seed(seed)
        self._data = data
        self._pixels = pixels
        self._random = np.random.default_rng(seed)
        self._widths = [len(data.attributes), len(data.objects)]
        source = f"local-dir:{name}" if Path(name).is_dir() else f"hf-hub:{name}"
        self._network: Any = timm.create_model(source, pretrained=True, num_classes=sum(self._widths))
        classifier = self._network.get_classifier()  # type: ignore[operator]
        torch.nn.init.normal_(classifier.weight, std=0.01)  # timm's own start is too wide for few classes
        self._network.to(memory_format=torch.channels_last)
        spare_slow_convolutions(self._network)
        config: Any = self._network.pretrained_cfg
        self._mean = torch.tensor(config["mean"]).view(3, 1, 1)
        self._std = torch.tensor(config["std"]).view(3, 1, 1)

    def train(self, seconds: float) -> None:
        pretrained = copy.deepcopy(self._network.state_dict())
        best_quality, best_weights = -1.0, pretrained
        for rate in _LEARNING_RATES:
            self._network.load_state_dict(pretrained)
            for _ in self._checkpoints(rate, seconds / len(_LEARNING_RATES)):
                figures = self.figures("val")
                print(f"The fine-tune at the rate {rate}, on the val rows: {figures}", flush=True)
                if (quality := figures["auc"] or figures["accuracy"]) > best_quality:
                    best_quality, best_weights = quality, copy.deepcopy(self._network.state_dict())
        self._network.load_state_dict(best_weights)

    def _checkpoints(self, rate: float, seconds: float) -> Iterator[None]:
        """It counts only its own steps' processor time, so neither validation nor a busy machine cuts it short."""
        data, network = self._data, self._network
        optimizer = torch.optim.AdamW(network.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
        spent, order = 0.0, list[int]()
        for checkpoint in range(1, _CHECKPOINTS + 1):
            network.train()
            while (done := spent / seconds) < checkpoint / _CHECKPOINTS:
                began = time.process_time()
                if len(order) < _BATCH:
                    order = self._random.permutation(np.flatnonzero(data.split == "train")).tolist()
                rows, order = order[:_BATCH], order[_BATCH:]
                optimizer.param_groups[0]["lr"] = rate * share_of_rate(done)
                views = varied(as_images(torch.from_numpy(self._pixels[rows])), self._random, keeps_size=True)
                attributes, objects = self._logits(views)
                loss = F.cross_entropy(attributes, torch.from_numpy(data.attribute[rows]))
                loss += F.cross_entropy(objects, torch.from_numpy(data.object[rows]))
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                spent += time.process_time() - began
            yield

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
