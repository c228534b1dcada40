"""The multi-attribute baseline: scikit-learn's logistic regression, with its penalty chosen on validation data."""

import argparse
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from symnet_fast.backbones.reader import FeatureReader
from symnet_fast.datasets.dataset import Dataset
from symnet_fast.metrics.attributes import aucs_of, average_precisions_of, varies
from symnet_fast.options.groups import LabelledImages
from symnet_fast.workflows.inputs import labelled
from symnet_fast.workflows.train import with_validation

INVERSE_PENALTIES = (1e-4, 1e-3, 1e-2, 1e-1, 1.0)


def logits(train: Dataset, scored: Dataset, inverse_penalty: float) -> NDArray[np.float64]:
    x, others = train.features.astype(np.float32), scored.features.astype(np.float32)
    centre, spread = x.mean(axis=0), np.sqrt(x.var(axis=0).mean())
    x, others, result = (x - centre) / spread, (others - centre) / spread, np.zeros(scored.present.shape)
    for a in np.flatnonzero(varies(train.present)):
        result[:, a] = (
            LogisticRegression(C=inverse_penalty, max_iter=500).fit(x, train.present[:, a]).decision_function(others)
        )
    return result


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.accuracy.attributes", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--features", type=Path)
    options = parser.parse_args()
    given = LabelledImages(options.data, features=options.features)
    data = with_validation(labelled(given, FeatureReader(given))[0], options.data, 0)
    train, val, test = map(data.only, ("train", "val", "test"))
    best = max(INVERSE_PENALTIES, key=lambda c: float(np.nanmean(aucs_of(val.present, logits(train, val, c)))))
    for name, rows in (("train", train), ("train and val", data.rows(data.split != "test"))):
        scores = logits(rows, test, best)
        mauc, mean_precision = (np.nanmean(metric(test.present, scores)) for metric in (aucs_of, average_precisions_of))
        print(f"Fitted on {name} with C = {best:g}: test mAUC {mauc:.4f}, mAP {mean_precision:.4f}")


if __name__ == "__main__":
    main()
