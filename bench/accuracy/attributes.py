"""Several attributes an image: SymNet against logistic regression."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

import symnet_fast
from bench.record import Row, Tables, percent_of
from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.datasets.dataset import Dataset
from symnet_fast.metrics.attributes import aucs_of, average_precisions_of, varies
from symnet_fast.options.configs import BackboneRequest, LabelledData
from symnet_fast.workflows.held_out import with_validation
from symnet_fast.workflows.inputs import labelled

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


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=Path)
    parser.add_argument("features", type=Path, nargs="+")
    parser.add_argument("--refit", action="store_true", help="train every contender again with the val rows")
    parser.add_argument("--seeds", type=int, default=1)


def run(options: argparse.Namespace) -> Tables:
    rows: list[Row] = []
    for features in options.features:
        runs = {"Logistic regression": [_regression(options.data, features, options.refit)]}
        runs["SymNet"] = [_symnet(options.data, features, options.refit, seed) for seed in range(options.seeds)]
        for name, own in runs.items():
            mauc, mean_precision = map(percent_of, zip(*own, strict=True))
            rows.append({"Features": features.stem, "Model": name, "mAUC": mauc, "mAP": mean_precision})
    return {"test": rows}


def _regression(labels: Path, features: Path, refit: bool) -> tuple[float, ...]:
    """Test mAUC and mAP, with the penalty chosen on the val rows."""
    given = LabelledData(labels, features=features)
    data = with_validation(labelled(given, resolve_backbone(BackboneRequest()))[0], labels, 0)
    train, val, test = map(data.only, ("train", "val", "test"))
    best = max(INVERSE_PENALTIES, key=lambda c: float(np.nanmean(aucs_of(val.present, logits(train, val, c)))))
    scores = logits(data.rows(data.split != "test") if refit else train, test, best)
    return tuple(float(np.nanmean(metric(test.present, scores))) for metric in (aucs_of, average_precisions_of))


def _symnet(labels: Path, features: Path, refit: bool, seed: int) -> tuple[float, ...]:
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "model")
        model = symnet_fast.train(labels, features=features, out=out, refit=refit, seed=seed)
    figures = symnet_fast.evaluate(model, labels, features=features)
    return figures["mauc"], figures["map"]
