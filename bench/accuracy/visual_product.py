"""The baseline: one classifier for attributes and one for objects, whose probabilities multiply.

It gets what SymNet's default recipe gets: the same scaling and whitening, dropout, weight averaging, early stopping on
validation AUC and a fitted temperature. With `corrected` it also gets the correction for co-occurrence.
"""

import copy
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.metrics.curve import sweep
from symnet_fast.metrics.pairs import rank_pairs
from symnet_fast.model.layers import MLP, Standardize
from symnet_fast.training.cooccurrence import PRIOR_WEIGHTS, logit_offsets, pair_prior
from symnet_fast.training.validation import GAMMAS

_EPOCHS, _PATIENCE = 60, 8


@dataclass(frozen=True)
class Settings:
    whitening: float = 0.3
    feature_dropout: float = 0.1
    hidden_dropout: float = 0.5
    width: int = 512
    learning_rate: float = 1e-3
    batch_size: int = 128
    weight_averaging: float = 0.98
    corrected: bool = False


# Searched one setting at a time, in this order.
CHOICES: dict[str, list[float]] = {
    "whitening": [0.0, 0.3, 0.6],
    "feature_dropout": [0.0, 0.1, 0.3],
    "hidden_dropout": [0.2, 0.5, 0.7],
    "learning_rate": [5e-4, 1e-3, 3e-3],
    "width": [256, 512, 1024],
    "weight_averaging": [0.98, 0.995],
}


class VisualProduct:
    def __init__(self, data: Dataset, settings: Settings, seed: int) -> None:
        torch.manual_seed(seed)
        train, val, width = data.only("train"), data.only("val"), data.features.shape[1]
        self._counts = torch.from_numpy(train.pair_counts()).float()
        self._standardize = Standardize(width, settings.whitening)
        self._standardize.fit(torch.from_numpy(train.features.astype(np.float32)), data.stage_widths)
        sizes = len(data.attributes), len(data.objects)
        self._heads = nn.ModuleList(MLP(width, settings.width, size) for size in sizes)
        self._gamma, self._prior_weight = 1.0, PRIOR_WEIGHTS[0] if settings.corrected else None
        self._train(train, val, settings)
        logits, weights = self._logits(val), PRIOR_WEIGHTS if settings.corrected else [None]
        self._gamma, self._prior_weight = max(product(GAMMAS, weights), key=lambda pick: self._auc(val, logits, *pick))

    def auc(self, rows: Dataset, world: str = "closed") -> float:
        return self._auc(rows, self._logits(rows), self._gamma, self._prior_weight, world)

    def _train(self, train: Dataset, val: Dataset, settings: Settings) -> None:
        x, a, o = self._scaled(train.features), torch.from_numpy(train.attribute), torch.from_numpy(train.object)
        offsets = logit_offsets(self._counts) * settings.corrected
        live, step, history = copy.deepcopy(self._heads), 0, list[float]()
        optimizer = torch.optim.Adam(live.parameters(), settings.learning_rate, fused=True)
        averages, weights = ([t for t in m.state_dict().values() if t.is_floating_point()] for m in (self._heads, live))
        self._heads.eval()
        while len(history) < _EPOCHS and len(history) - int(np.argmax(history or [0])) <= _PATIENCE:
            for rows in torch.randperm(len(x)).tensor_split(-(-len(x) // settings.batch_size)):
                dropped = F.dropout(x[rows], settings.feature_dropout)
                attributes, objects = (head(dropped, settings.hidden_dropout) for head in live)
                loss = F.cross_entropy(attributes + offsets.T[o[rows]], a[rows])
                loss = loss + F.cross_entropy(objects + offsets[a[rows]], o[rows])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                step += 1
                torch._foreach_lerp_(averages, weights, 1 - min(settings.weight_averaging, step / (step + 10)))
            history.append(self.auc(val))
            if history[-1] == max(history):
                best = copy.deepcopy(self._heads)
        self._heads = best

    def _scaled(self, features: NDArray[np.floating]) -> Tensor:
        return self._standardize(torch.from_numpy(features.astype(np.float32)))

    @torch.no_grad()
    def _logits(self, rows: Dataset) -> list[Tensor]:
        scaled = self._scaled(rows.features)
        return [head(scaled) for head in self._heads]

    def _auc(
        self, rows: Dataset, logits: list[Tensor], gamma: float, prior_weight: float | None, world: str = "closed"
    ) -> float:
        seen = self._counts.numpy() > 0
        candidates = seen | (rows.pair_counts() > 0) | (world == "open")
        prior = None if prior_weight is None else pair_prior(self._counts, prior_weight)
        attributes, objects = (gamma * logits[0]).log_softmax(dim=1), logits[1].log_softmax(dim=1)
        return sweep(rank_pairs(attributes, objects, rows.pair, seen, candidates, prior=prior)).auc
