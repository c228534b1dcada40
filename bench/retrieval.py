"""Precision at 5 of each kind of search, against chance and against nearest neighbours in the features."""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from bench.record import Figure, Row, Tables
from symnet_fast import SymNet, load
from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.datasets.dataset import Dataset
from symnet_fast.options.configs import BackboneRequest, LabelledData
from symnet_fast.runtime.queries import Query
from symnet_fast.workflows.inputs import labelled

_DEPTH, _EDITS = 5, 500


def measure(model: SymNet, data: Dataset, split: str) -> list[Row]:
    """Every attribute and pair with at least five images is a query, and so are random edits towards such pairs.

    Nearest neighbours go by cosine to the query's mean training features: of the pair if it is seen, and otherwise the
    sum of its attribute's and its object's. An edit takes the image as it is, or shifted by the attributes' means.
    """
    train, searched = data.only("train"), data.only(split)
    centre = train.features.mean(axis=0, dtype=np.float32)
    x, centred = torch.from_numpy(searched.features).float(), torch.from_numpy(train.features - centre)
    unit = F.normalize(x - torch.from_numpy(centre), dim=1)
    results: dict[str, list[list[float]]] = defaultdict(list)

    def query(*attributes: int) -> Query:
        return Query(model, [model.attributes[a] for a in attributes], "cpu", "auto", "auto")

    def mean(rows: np.ndarray) -> Tensor:
        return centred[torch.from_numpy(rows)].mean(dim=0)

    def record(kind: str, relevant: np.ndarray, symnet: Tensor, near: Tensor, own: int | None = None) -> None:
        others = np.arange(len(x)) != own
        best = (scores[torch.from_numpy(others)].topk(_DEPTH).indices for scores in (symnet, unit @ near))
        results[kind].append([*(relevant[others][rows].mean() for rows in best), relevant[others].mean()])

    counts, seen = searched.pair_counts(), train.pair_counts() > 0
    for a in np.flatnonzero(counts.sum(axis=1) >= _DEPTH):
        record("Attribute", searched.attribute == a, query(int(a)).matching(None)(x), mean(train.attribute == a))
    for a, o in np.argwhere(counts >= _DEPTH):
        has, shows = train.attribute == a, train.object == o
        near = mean(has & shows) if seen[a, o] else mean(has) + mean(shows)
        relevant = (searched.attribute == a) & (searched.object == o)
        record("Seen pair" if seen[a, o] else "Unseen pair", relevant, query(a).matching(model.objects[o])(x), near)
    random = np.random.default_rng(0)
    for row in random.permutation(len(x))[:_EDITS]:
        a, o = searched.attribute[row], searched.object[row]
        if len(targets := np.setdiff1d(np.flatnonzero(counts[:, o] >= _DEPTH), [a])):
            edit = query(a, b := random.choice(targets))
            relevant, own = (searched.attribute == b) & (searched.object == o), x[row] - torch.from_numpy(centre)
            scores, by_distance = (edit.like(x[row : row + 1], 1, alone)(x) for alone in (False, True))
            record("Edit", relevant, scores, own, row)
            record("Edit, by distance only", relevant, by_distance, own, row)
            shifted = own + mean(train.attribute == b) - mean(train.attribute == a)
            record("Edit, against shifted features", relevant, scores, shifted, row)
    titles = ("SymNet", "Nearest neighbours", "Chance")
    return [
        {
            "Query": kind,
            "Queries": Figure(len(rows), style=",.0f"),
            **{
                title: Figure(round(float(v), 4), style=".2f")
                for title, v in zip(titles, np.mean(rows, 0), strict=True)
            },
        }
        for kind, rows in sorted(results.items())
    ]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for name in ("model", "labels", "features"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--split", default="test")


def run(options: argparse.Namespace) -> Tables:
    model = load(options.model)
    data = labelled(
        LabelledData(options.labels, options.features), resolve_backbone(BackboneRequest()), only_split="test"
    )[0]
    return {"precision": measure(model, data.in_vocabulary(model.attributes, model.objects), options.split)}
