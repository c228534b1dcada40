"""Each measure takes a case and a seed, and gives fractions of 1 by name."""

import tempfile
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import symnet_fast
from bench.accuracy.attributes import INVERSE_PENALTIES
from bench.measure import race
from symnet_fast import Scorer, SymNet
from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.datasets.dataset import Dataset
from symnet_fast.features.sidecar import Provenance, Sidecar, write_extracted
from symnet_fast.model.layers import Standardize
from symnet_fast.options.configs import BackboneRequest, LabelColumns, LabelledData
from symnet_fast.workflows.inputs import labelled

Figures = dict[str, Any]  # a precision is None if nothing is accepted

_NEW_OBJECTS, _CHANGED_SHARE = 6, 0.05
_PAIR = ["attribute", "object"]


@dataclass
class Case:
    labels: Path
    features: Path
    others: Path | None
    columns: dict[str, Any]
    split: str
    settings: dict[str, Any]
    _models: dict[int, SymNet] = field(default_factory=dict)

    @cached_property
    def data(self) -> Dataset:
        given = LabelledData(self.labels, self.features, columns=LabelColumns(**self.columns))
        return labelled(given, resolve_backbone(BackboneRequest()))[0]

    @cached_property
    def regressions(self) -> Figures:
        data, standardize = self.data, Standardize(self.data.features.shape[1], 0.0)
        train, val, measured = (data.split == split for split in ("train", "val", self.split))
        standardize.fit((features := torch.from_numpy(np.array(data.features, np.float32)))[train], data.stage_widths)
        x = standardize(features).numpy()

        def accuracy(y: np.ndarray) -> float:
            fits = (LogisticRegression(C=c, max_iter=3000).fit(x[train], y[train]) for c in INVERSE_PENALTIES)
            return max(fits, key=lambda fit: fit.score(x[val], y[val])).score(x[measured], y[measured])

        return dict(zip(data.groups, map(accuracy, data.values.T), strict=True))

    def model(self, seed: int) -> SymNet:
        if seed not in self._models:
            with tempfile.TemporaryDirectory() as folder:
                options = {"features": self.features, "seed": seed, "settings": self.settings, **self.columns}
                self._models[seed] = symnet_fast.train(self.labels, out=Path(folder, "model"), **options)
        return self._models[seed]

    def evaluate(self, model: SymNet, **options: Any) -> dict[str, Any]:
        return symnet_fast.evaluate(model, self.labels, features=self.features, split=self.split, **options)  # type: ignore[arg-type]

    def written(self, data: Dataset, folder: str) -> dict[str, Any]:
        """Changed rows as a command's options. The features keep their backbone's record."""
        ids, notes, path = list(map(str, range(len(data)))), Sidecar.beside(self.features), Path(folder, "f.npy")
        blocks = [np.asarray(data.features, np.float32)]
        write_extracted(path, data.features.shape[1], blocks, Provenance(ids, [], notes.backbone if notes else None))
        names = {"attribute": np.take(data.attributes, data.attribute), "object": np.take(data.objects, data.object)}
        return {"data": {"id": ids, **names, "split": data.split}, "features": path}

    def trained_on(self, data: Dataset, seed: int) -> SymNet:
        with tempfile.TemporaryDirectory() as folder:
            options = self.written(data, folder)
            return symnet_fast.train(out=Path(folder, "model"), seed=seed, settings=self.settings, **options)


def scores(case: Case, seed: int) -> Figures:
    """Deployed accuracy and calibration, and what a target precision of 0.9 accepts."""
    deployed = case.evaluate(case.model(seed))["deployed"]
    figures = {"Deployed accuracy": deployed["accuracy"], "Calibration error": deployed["calibration_error"]}
    (pair,) = (point for point in deployed["by_target"]["pair"] if point["target"] == 0.9)
    return figures | {"Precision": pair["precision"], "Pairs accepted": pair["coverage"]}


def new_stock(case: Case, seed: int) -> Figures:
    """The defaults, from a table of the train rows alone. It lists none of the new pairs."""
    return _on_new_stock(case, case.trained_on(case.data.only("train"), seed), seed)


def seen_val(case: Case, seed: int) -> Figures:
    """The same from a table that also has val rows, but only of seen pairs, as after a split at random."""
    assert case.split == "test", "the model calibrates on the val rows"
    data = case.data
    is_listed = (data.split != "test") & np.isin(data.pair, data.only("train").pair)
    return _on_new_stock(case, case.trained_on(data.rows(is_listed), seed), seed)


def _on_new_stock(case: Case, model: SymNet, seed: int) -> Figures:
    """It takes the tags themselves, at a target precision of 0.9."""
    stock = case.data.only(case.split)
    truth = list(zip(np.take(stock.attributes, stock.attribute), np.take(stock.objects, stock.object), strict=True))
    is_seen, pairs = np.isin(stock.pair, case.data.only("train").pair), sorted(set(truth))
    half = [pairs[place] for place in np.random.default_rng(seed).permutation(len(pairs))[::2]]

    def right_and_accepted(**options: Any) -> tuple[np.ndarray, np.ndarray]:
        tags = symnet_fast.Tagger(model, target_precision=0.9, **options)(stock.features)
        right = [(tag.attribute, tag.object) == pair for tag, pair in zip(tags, truth, strict=True)]
        return np.array(right), np.array([tag.accepted for tag in tags])

    def precision(right: np.ndarray, accepted: np.ndarray) -> float | None:
        return right[accepted].mean() if accepted.any() else None

    right, accepted = right_and_accepted()
    return {
        "Precision": precision(right, accepted),
        "Accepted": accepted.mean(),
        "Precision, seen pairs": precision(right, accepted & is_seen),
        "Seen pairs right": right[is_seen].mean(),
        "New pairs right": right[~is_seen].mean(),
        "Precision, closed world": precision(*right_and_accepted(world="closed")),
        "Precision, half the pairs": precision(*right_and_accepted(pairs=pa.table(np.transpose(half).tolist(), _PAIR))),
    }


def unknown(case: Case, seed: int) -> Figures:
    """The shares that are flagged, and the flag's share of the time that tagging features takes."""
    assert case.others is not None, "give --others"
    scorer, rows = Scorer(case.model(seed)), torch.from_numpy(case.data.only(case.split).features).float()[:1024]
    rule, network, logits = scorer.rule("open"), scorer.network, scorer.object_log_probabilities(rows)
    calls = {"tags": lambda: scorer.tagged(rows, rule, 1, None, None), "flag": lambda: network.novelty_of(rows, logits)}
    whole, own = map(np.median, race(calls, rounds=5).values())
    return {
        "Ordinary flagged": case.evaluate(case.model(seed))["deployed"]["unknown"],
        "Foreign flagged": float((scorer.novelty(np.load(case.others)) > 0).float().mean()),
        "Share of the time": float(own / whole),
    }


def new_objects(case: Case, seed: int) -> Figures:
    """How well novelty tells six random objects, which the model never saw, from the others."""
    data = case.data
    is_new = np.isin(data.object, np.random.default_rng(seed).choice(len(data.objects), _NEW_OBJECTS, replace=False))
    model, measured = case.trained_on(data.rows(~is_new), seed), data.split == case.split
    return {"AUROC of new objects": roc_auc_score(is_new[measured], Scorer(model).novelty(data.features[measured]))}


def review(case: Case, seed: int) -> Figures:
    """How well the review finds 5% of the attributes that are changed at random, and suggests the original."""
    data, random = case.data.rows(np.isin(case.data.split, ["train", "val", case.split])), np.random.default_rng(seed)
    changed, count = random.random(len(data)) < _CHANGED_SHARE, len(data.attributes)
    wrong = np.where(changed, (data.attribute + random.integers(1, count, len(data))) % count, data.attribute)
    with tempfile.TemporaryDirectory() as folder:
        options = case.written(replace(data, attribute=wrong), folder)
        rows = symnet_fast.review(case.model(0), out=Path(folder, "review.csv"), seed=seed, **options)
    rows.sort(key=lambda row: int(row["id"]))
    restored = np.array([row["suggested"] for row in rows]) == np.take(data.attributes, data.attribute)
    return {
        "Review AUROC": roc_auc_score(changed, [-row["rank"] for row in rows]),
        "Restored": restored[changed].mean(),
    }


def groups(case: Case, seed: int) -> Figures:
    """Each group's accuracy, and that of a logistic regression whose penalty is chosen on the val rows."""
    figures, result = Figures(), case.evaluate(case.model(seed))["groups"]
    for group, of_regression in case.regressions.items():
        figures |= {group: result[group]["accuracy"], f"{group}, regression": of_regression}
    return figures
