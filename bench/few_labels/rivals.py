"""What a user would do in place of `train --names`: ask the backbone about captions, or fit logistic regressions."""

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from symnet_fast.datasets.dataset import Dataset
from symnet_fast.model.layers import Standardize
from symnet_fast.model.scores import text_logits

_INVERSE_PENALTIES = (1e-3, 1e-2, 1e-1, 1.0, 10.0)
_MOST_AXES = 1024


def by_captions(captions: Tensor, test: Dataset) -> float:
    """`captions` has a vector for every pair."""
    return float((text_logits(torch.from_numpy(test.features), captions).argmax(dim=1).numpy() == test.pair).mean())


class Regressions:
    """One for the attributes and one for the objects. All the val rows choose their penalties, which favours them."""

    def __init__(self, data: Dataset) -> None:
        features = torch.from_numpy(data.features)
        is_trained = torch.from_numpy(data.split == "train")
        standardize = Standardize(features.shape[1], 0.0)
        standardize.fit(features[is_trained], data.stage_widths)
        features = standardize(features)
        # The main axes hold nearly all the variance, and make each fit several times as quick.
        _, _, axes = torch.svd_lowrank(features[is_trained], q=min(_MOST_AXES, *features[is_trained].shape))
        self._data, self._features = data, (features @ axes).numpy()

    def accuracy(self, labelled: NDArray[np.int64]) -> float:
        data, is_test = self._data, self._data.split == "test"
        right = [
            self._predicted(labelled, labels)[is_test] == labels[is_test] for labels in (data.attribute, data.object)
        ]
        return float(np.all(right, axis=0).mean())

    def _predicted(self, labelled: NDArray[np.int64], labels: NDArray[np.int64]) -> NDArray[np.int64]:
        if len(np.unique(labels[labelled])) == 1:
            return np.full(len(labels), labels[labelled[0]])
        regression, predictions = LogisticRegression(max_iter=200, warm_start=True), []
        for inverse in _INVERSE_PENALTIES:
            regression.set_params(C=inverse).fit(self._features[labelled], labels[labelled])
            predictions.append(regression.predict(self._features))
        return np.asarray(max(predictions, key=lambda own: (own == labels)[self._data.split == "val"].mean()))
