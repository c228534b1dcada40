"""Predicts each row's labels with a small classifier that has not trained on that row."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.errors import SymNetError
from symnet_fast.metrics.confidence import Floats
from symnet_fast.model.layers import Standardize
from symnet_fast.model.scores import attribute_log_probabilities
from symnet_fast.progress import Progress
from symnet_fast.training.confidence import as_floats
from symnet_fast.training.recipes import find_recipe
from symnet_fast.training.seeds import seeded

_FOLDS, _EPOCHS, _STEPS, _BATCH, _HIDDEN_UNITS = 5, 10, (200, 5000), 128, 256
_LEARNING_RATE, _WEIGHT_DECAY = 2e-3, 0.5  # strong decay and dropout keep it from learning the wrong labels


def out_of_fold_probabilities(
    data: Dataset, seed: int, device: torch.device, progress: Progress
) -> tuple[Floats, Floats]:
    """Of the attributes, [N, A], and of the objects, [N, O]."""
    if len(data) < 2 * _FOLDS:
        raise SymNetError(f"each label is judged by the other rows, so a review needs at least {2 * _FOLDS} of them")
    learner, folds = _Learner(data, device), _folds_of(data, seed)
    of_attributes, of_objects = (np.empty((len(data), len(names))) for names in (data.attributes, data.objects))
    for fold in range(_FOLDS):
        progress(fold, _FOLDS)
        held, others = (torch.from_numpy(np.flatnonzero(rows)).to(device) for rows in (folds == fold, folds != fold))
        with seeded(seed, fold, device):
            network = learner.fit(others)
        of_attributes[folds == fold], of_objects[folds == fold] = learner.probabilities(network, held)
    progress(_FOLDS, _FOLDS)
    if not (np.isfinite(of_attributes).all() and np.isfinite(of_objects).all()):
        raise SymNetError("the features overflow; look for huge values")
    return of_attributes, of_objects


def _folds_of(data: Dataset, seed: int) -> NDArray[np.int64]:
    """Each label's rows are dealt out in turn, so that a rare one is not all in one fold."""
    first_attribute = data.attribute.argmax(axis=1) if data.is_multi_attribute else data.attribute
    order = np.lexsort((np.random.default_rng(seed).random(len(data)), first_attribute, data.object))
    return np.argsort(order) % _FOLDS


class _Learner:
    def __init__(self, data: Dataset, device: torch.device) -> None:
        architecture = find_recipe(None, data.kind).architecture
        self._scoring, self._group_sizes = architecture.attribute_scoring, list(data.groups.values())
        self._widths = [len(data.attributes), len(data.objects)]
        features = torch.from_numpy(np.array(data.features, np.float32, order="C")).to(device)
        standardize = Standardize(features.shape[1], architecture.whitening).to(device)
        standardize.fit(features, data.stage_widths)
        self._features = standardize(features)
        self._present, self._objects = (torch.from_numpy(labels).to(device) for labels in (data.present, data.object))

    def fit(self, rows: Tensor) -> nn.Module:
        hidden, output = nn.Linear(self._features.shape[1], _HIDDEN_UNITS), nn.Linear(_HIDDEN_UNITS, sum(self._widths))
        network = nn.Sequential(nn.Dropout(0.3), hidden, nn.ReLU(), nn.Dropout(0.5), output).to(rows.device)
        optimizer = torch.optim.AdamW(network.parameters(), weight_decay=_WEIGHT_DECAY, fused=True)
        steps = int(np.clip(_EPOCHS * len(rows) // _BATCH, *_STEPS))
        for step, batch in enumerate(rows[torch.randint(len(rows), (steps, _BATCH)).to(rows.device)]):
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - step / steps)
            optimizer.zero_grad()
            self._loss(network, batch).backward()
            optimizer.step()
        return network.eval()

    @torch.no_grad()
    def probabilities(self, network: nn.Module, rows: Tensor) -> tuple[Floats, Floats]:
        attributes, objects = network(self._features[rows]).cpu().double().split(self._widths, dim=1)
        return as_floats(self._normalised(attributes).exp()), as_floats(objects.softmax(dim=1))

    def _loss(self, network: nn.Module, rows: Tensor) -> Tensor:
        attributes, objects = network(self._features[rows]).split(self._widths, dim=1)
        present = self._present[rows].float()
        if self._scoring == "sigmoid":
            of_attributes = F.binary_cross_entropy_with_logits(attributes, present, reduction="sum")
        else:
            of_attributes = -(self._normalised(attributes) * present).sum()
        return of_attributes / len(rows) + F.cross_entropy(objects, self._objects[rows])

    def _normalised(self, logits: Tensor) -> Tensor:
        return attribute_log_probabilities(logits, self._scoring, self._group_sizes)
