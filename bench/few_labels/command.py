"""Accuracy against the number of labels: `train --names` and its rivals, skewed collections, and picked labels.

Labels are drawn from the train rows, the other train rows are the unlabelled photos, and the test rows measure.
"""

import argparse
import csv
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray

import symnet_fast
from bench.few_labels.rivals import Regressions, by_captions
from bench.record import TARGETS, Row, Tables, percent_of, verdict
from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.backbones.text_tower import caption_vectors
from symnet_fast.datasets.dataset import PICKED, Dataset
from symnet_fast.errors import without_library_noise
from symnet_fast.model.scores import text_logits
from symnet_fast.options.configs import BackboneRequest, LabelledData
from symnet_fast.workflows.inputs import labelled

Rows = NDArray[np.int64]

_COUNTS, _TARGET, _LEAST_PRECISION = (0, 50, 200, 1000), 0.9, 0.85
_LEAST = {"fashion": {0: 0.51, 50: 0.55, 200: 0.58}}
_ROUND, _ROUNDS = 50, 4  # of picked labels
_OURS = "`train --names`"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", type=Path, help="NAME.csv, with the columns image, attribute, object and split")
    parser.add_argument("features", type=Path, help="from `symnet extract TABLE --backbone accurate`")
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--cases", nargs="+", default=["curve", "skewed", "picked"])
    parser.add_argument("--work", type=Path, default=Path("build/few-labels"), help="a folder that keeps the captions")


def run(options: argparse.Namespace) -> Iterator[Tables]:
    with tempfile.TemporaryDirectory() as folder, without_library_noise():
        bench, tables = _Bench(options, Path(folder)), Tables()
        for case in options.cases:
            tables[case] = getattr(bench, case)()
            yield tables | {TARGETS: bench.verdicts}


class _Bench:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        self._options, self._folder, self._name = options, folder, options.table.stem
        data, record = labelled(LabelledData(options.table, options.features), resolve_backbone(BackboneRequest()))
        assert record is not None
        with options.table.open(newline="") as file:
            self._images = [str(options.table.parent.resolve() / row["image"]) for row in csv.DictReader(file)]
        self._data, self._train, self._test = data, np.flatnonzero(data.split == "train"), data.only("test")
        self._objects = data.objects if len(data.objects) > 1 else [""]
        kept = options.work / f"{self._name}-captions.pt"
        if not kept.exists():
            options.work.mkdir(parents=True, exist_ok=True)
            pairs = [(attribute, object_) for attribute in data.attributes for object_ in self._objects]
            torch.save(caption_vectors(record.name, pairs, torch.device("cpu")), kept)
        self._captions = torch.load(kept)
        self.verdicts: list[Row] = []

    def curve(self) -> list[Row]:
        regressions, of_captions = Regressions(self._data), by_captions(self._captions, self._test)
        table, earlier = list[Row](), 0.0
        for count in (*_COUNTS, len(self._train)):
            draws = range(self._options.draws if 0 < count < len(self._train) else 1)
            samples = [self._drawn(count, draw) for draw in draws]
            runs = [
                self._figures(self._model(self._table(rows), draw), self._test) for draw, rows in enumerate(samples)
            ]
            ours = percent_of(run["accuracy"] for run in runs)
            theirs = percent_of(map(regressions.accuracy, samples)) if count else None
            precisions = [run["precision"] for run in runs if run["precision"] is not None]
            table.append(
                {"Set": self._name, "Labels": f"{count:,}", _OURS: ours, "Captions": percent_of([of_captions])}
                | {"Logistic regression": theirs, "Accepted": percent_of(run["coverage"] for run in runs)}
                | {"Their least precision": percent_of([min(precisions)]) if precisions else None}
            )
            least = max(
                100 * of_captions - 1,
                float(theirs or 0) - 1,
                earlier - 1,
                100 * _LEAST.get(self._name, {}).get(count, 0),
            )
            self.verdicts.append(verdict(f"{count} labels: {least:.1f}% right", str(ours), ours.value >= least))
            if precisions:
                is_met = min(precisions) >= _LEAST_PRECISION
                self.verdicts.append(verdict(f"{count} labels: precision of 85%", f"{min(precisions):.1%}", is_met))
            earlier = max(earlier, ours.value)
        return table

    def skewed(self) -> list[Row]:
        """With no labels. The collection is the test photos, thinned until the commonest name has its share."""
        data, table = self._data, list[Row]()
        parts = {"attribute": data.attribute} | ({"object": data.object} if len(data.objects) > 1 else {})
        for part, labels in parts.items():
            is_test, commonest = data.split == "test", np.bincount(labels[data.split == "test"]).argmax()
            most, others = (
                np.flatnonzero(is_test & (labels == commonest)),
                np.flatnonzero(is_test & (labels != commonest)),
            )
            for share in (0.5, 0.8, 1.0):
                rows = np.r_[most, np.random.default_rng(0).permutation(others)[: round(len(most) * (1 / share - 1))]]
                collection = data.rows(rows)
                model = self._model(self._table(rows[:0], pool=rows), 0)
                logits = text_logits(torch.from_numpy(collection.features), model.text_vectors)
                attribute, object_ = (
                    own.argmax(dim=1).numpy()
                    for own in (logits - logits.mean(dim=0)).split([len(data.attributes), len(self._objects)], dim=1)
                )
                centred = ((attribute == collection.attribute) & (object_ == collection.object)).mean()
                table.append(
                    {"Set": self._name, "Collection": f"{share:.0%} one {part}"}
                    | {_OURS: percent_of([self._figures(model, collection)["accuracy"]])}
                    | {
                        "Captions": percent_of([by_captions(self._captions, collection)]),
                        "Centred": percent_of([centred]),
                    }
                )
        return table

    def picked(self) -> list[Row]:
        """Each round, `review` picks the photos to label."""
        right: dict[tuple[int, str], list[float]] = defaultdict(list)
        row_of = {image: row for row, image in enumerate(self._images)}
        for draw in range(self._options.draws):
            rows = self._train[:0]
            model = self._model(self._table(rows), draw)
            for count in range(_ROUND, _ROUNDS * _ROUND + 1, _ROUND):
                out = self._folder / f"{draw}-{count}.parquet"
                table = self._table(rows)
                picks = symnet_fast.review(
                    model, table, features=self._options.features, out=out, top_k=_ROUND, seed=draw
                )
                rows = np.r_[rows, [row_of[pick["id"]] for pick in picks]]
                model = self._model(self._table(rows, pick="hard"), draw)
                if count in _COUNTS:
                    right[count, "Picked"].append(self._figures(model, self._test)["accuracy"])
                    at_random = self._model(self._table(self._drawn(count, draw)), draw)
                    right[count, "At random"].append(self._figures(at_random, self._test)["accuracy"])
        return [
            {"Set": self._name, "Labels": f"{count:,}"}
            | {how: percent_of(right[count, how]) for how in ("Picked", "At random")}
            for count in dict.fromkeys(count for count, _ in right)
        ]

    def _drawn(self, count: int, draw: int) -> Rows:
        return np.random.default_rng(draw).permutation(self._train)[:count]

    def _table(self, with_labels: Rows, pool: Rows | None = None, pick: str = "") -> pa.Table:
        data, rows, known = self._data, self._train if pool is None else pool, set(with_labels.tolist())
        columns = {
            "image": [self._images[row] for row in rows],
            "attribute": [data.attributes[data.attribute[row]] if row in known else "" for row in rows],
            "object": [self._objects[data.object[row]] if row in known else "" for row in rows],
            PICKED: [pick if row in known else "" for row in rows],
        }
        return pa.table(columns)

    def _model(self, table: pa.Table, seed: int) -> Any:
        """One epoch serves, since the transforms take no part in the tags."""
        attributes, objects = self._data.attributes, self._objects
        longest = max(len(attributes), len(objects))
        names = pa.table(
            {part: own + [""] * (longest - len(own)) for part, own in (("attribute", attributes), ("object", objects))}
        )
        options: dict[str, Any] = {"features": self._options.features, "out": self._folder / "model", "epochs": 1}
        return symnet_fast.train(table, names=names, seed=seed, **options)

    def _figures(self, model: Any, rows: Dataset) -> dict[str, Any]:
        tags = symnet_fast.Tagger(model, target_precision=_TARGET)(rows.features)
        truth = (
            f"{rows.attributes[a]} {self._objects[o]}".strip() for a, o in zip(rows.attribute, rows.object, strict=True)
        )
        right = np.array([tag.label == label for tag, label in zip(tags, truth, strict=True)])
        accepted = np.array([tag.accepted for tag in tags], bool)
        precision = right[accepted].mean() if accepted.any() else None
        return {"accuracy": right.mean(), "coverage": accepted.mean(), "precision": precision}
