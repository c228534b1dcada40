"""Everything that is decided on validation data: the quality of an epoch, gamma, and the bias for unseen pairs."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from symnet_fast.data.dataset import Dataset
from symnet_fast.metrics.curve import sweep
from symnet_fast.metrics.pairs import rank_pairs
from symnet_fast.metrics.ranking import Ranking
from symnet_fast.model.config import WORLDS
from symnet_fast.model.scores import attribute_log_probabilities
from symnet_fast.model.symnet import SymNet
from symnet_fast.runtime.scorer import Scorer

# 1/16 to 16 in half octaves, nearest to 1 first so that a tie keeps the trained scale.
_GAMMAS = [2 ** (step / 2) for step in sorted(range(-8, 9), key=abs)]


class Validation:
    def __init__(self, data: Dataset, seen: NDArray[np.bool_], device: torch.device) -> None:
        self._data, self._seen, self._device = data, seen, device
        self._candidates = seen | data.pairs_in("val")
        is_seen = seen.ravel()[data.pair]
        self.has_both_groups = bool(is_seen.any() and not is_seen.all())
        self.metric = "auc" if self.has_both_groups else "accuracy"

    def quality(self, model: SymNet) -> float:
        """Closed-world AUC on the exact curve, or pair accuracy if there is no curve. NaN if the scores overflow."""
        attributes, objects = Scorer(model, self._device, "fp32").log_probabilities(self._data.features)
        return math.nan if attributes.isnan().any() or objects.isnan().any() else self._quality(attributes, objects)

    @torch.no_grad()
    def calibrate(self, model: SymNet) -> float:
        """Sets the model's gamma and biases, and returns its quality with them."""
        rmd = Scorer(model, self._device, "fp32").rmd(self._data.features)
        features = torch.from_numpy(self._data.features.astype(np.float32)).to(self._device)
        objects = model.object_logits(features).log_softmax(dim=1)

        def attributes_at(gamma: float) -> Tensor:
            scales = rmd.new_full(model.gamma.shape, gamma)
            return attribute_log_probabilities(torch.zeros_like(rmd), rmd, scales, model.architecture.attribute_scoring)

        qualities = {gamma: self._quality(attributes_at(gamma), objects) for gamma in _GAMMAS}
        best = max(qualities, key=qualities.__getitem__)
        model.gamma.fill_(best)
        if self.has_both_groups:
            for index, world in enumerate(WORLDS):
                ranking = self._rank(attributes_at(best), objects, model.candidates(world).cpu().numpy())
                model.unseen_bias[index] = sweep(ranking).best_bias
        return qualities[best]

    def _quality(self, attributes: Tensor, objects: Tensor) -> float:
        ranking = self._rank(attributes, objects, self._candidates)
        return sweep(ranking).auc if self.has_both_groups else float(ranking.right_without_bias(top_k=1).mean())

    def _rank(self, attributes: Tensor, objects: Tensor, candidates: NDArray[np.bool_]) -> Ranking:
        return rank_pairs(attributes, objects, self._data.pair, self._seen, candidates)
