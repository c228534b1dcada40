"""Compares SymNet's recipes with Visual Product, on three validation splits or on the test split."""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.accuracy.contenders import Aucs, default_recipe, papers_recipe, text_tower_alone, visual_product
from bench.accuracy.visual_product import CHOICES, Settings
from bench.record import Row, Tables, percent_of
from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.cli.flags import settings_in
from symnet_fast.datasets.dataset import Dataset
from symnet_fast.datasets.splits import hold_out_validation
from symnet_fast.model.config import BackboneRecord
from symnet_fast.options.configs import BackboneRequest, LabelledData
from symnet_fast.training.recipes import find_recipe
from symnet_fast.workflows.inputs import labelled

Contender = Callable[[Dataset, BackboneRecord | None, str, int, dict[str, Any]], Aucs]

_SPLITS, _TUNING_SEED = 3, 100
_DEFAULT, _BASELINE = "SymNet, default", "Visual Product"


class Runs:
    """One feature file's runs. Each goes into the log, and is not repeated while it is there."""

    def __init__(self, labels: Path, features: Path, log: Path) -> None:
        given = LabelledData(labels, features=features)
        self._whole, self.backbone = labelled(given, resolve_backbone(BackboneRequest()))
        self._files, self._log = [labels.name, features.name], log
        own = self._whole.rows(self._whole.split != "test")
        pooled = replace(own, split=np.full(len(own), "train"))
        self._validation = [own, *(hold_out_validation(pooled, seed) for seed in range(1, _SPLITS))]

    def of(self, contender: Contender, settings: dict[str, Any], split: str, seeds: range) -> Iterator[list[Aucs]]:
        """For each seed, its result on every split."""
        for seed in seeds:
            sets = enumerate([self._whole] if split == "test" else self._validation)
            yield [self._run(contender, settings, split, seed, number, data) for number, data in sets]

    def tuned_baseline(self) -> dict[str, Any]:
        """On all the validation splits, with a seed of its own."""

        def quality(settings: dict[str, Any]) -> float:
            (results,) = self.of(visual_product, settings, "val", range(_TUNING_SEED, _TUNING_SEED + 1))
            return float(np.mean([aucs[_BASELINE]["closed"] for aucs in results]))

        best = asdict(Settings())
        for name, values in CHOICES.items():
            best = max((best | {name: value} for value in values), key=quality)
        return best

    def _run(
        self, contender: Contender, settings: dict[str, Any], split: str, seed: int, number: int, data: Dataset
    ) -> Aucs:
        key = json.dumps([*self._files, contender.__name__, settings, split, number, seed])
        logged = dict(map(json.loads, self._log.read_text().splitlines())) if self._log.exists() else {}
        if key not in logged:
            logged[key] = contender(data, self.backbone, split, seed, settings)
            with self._log.open("a") as file:
                print(json.dumps([key, logged[key]]), file=file)
        return logged[key]


def _aucs(runs: Runs, options: argparse.Namespace) -> dict[str, NDArray[np.float64]]:
    """By contender: worlds x seeds x splits."""
    entries: list[tuple[Contender, dict[str, Any]]] = []
    if "baseline" in options.contenders:
        tuned = asdict(Settings()) if options.no_search else runs.tuned_baseline()
        print(f"The baseline has {tuned}", file=sys.stderr)
        entries += [(visual_product, tuned), (visual_product, tuned | {"corrected": True})]
    if "untrained" in options.contenders:
        entries.append((text_tower_alone, {}))
    if "paper" in options.contenders:
        entries.append((papers_recipe, settings_in(options.set_paper)))
    if "default" in options.contenders:
        entries.append((default_recipe, find_recipe(None).changed(settings_in(options.set)).settings()))
    by_name = defaultdict(list)
    for contender, settings in entries:
        for results in runs.of(contender, settings, options.split, range(options.seeds)):
            for name in results[0]:
                by_name[name].append([[aucs[name]["closed"], aucs[name]["open"]] for aucs in results])
    return {name: np.moveaxis(np.array(values), 2, 0) for name, values in by_name.items()}


def _lead(aucs: NDArray[np.float64], baseline: NDArray[np.float64]) -> Row:
    closed, opened = aucs - baseline
    each = {f"Split {n + 1}": column for n, column in enumerate(closed.T) if closed.shape[1] > 1}
    columns = {"Closed world": closed.mean(1), **each, "Open world": opened.mean(1)}
    return {title: percent_of(values, "+.1f") for title, values in columns.items()}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("labels", type=Path)
    parser.add_argument("features", type=Path, nargs="+")
    parser.add_argument("--split", choices=["val", "test"], default="val")
    parser.add_argument(
        "--contenders",
        nargs="+",
        choices=["baseline", "untrained", "paper", "default"],
        default=["baseline", "default"],
    )
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--no-search", action="store_true", help="leave the baseline at its usual settings")
    parser.add_argument("--set", action="append", metavar="NAME=VALUE", help="change the default recipe")
    parser.add_argument("--set-paper", action="append", metavar="NAME=VALUE", help="change the paper's recipe")
    parser.add_argument("--log", type=Path, default=Path("accuracy.jsonl"), help="delete it after changing the code")


def run(options: argparse.Namespace) -> Tables:
    """AUC in percent with a column for each feature file, and the default recipe's lead over the plain baseline."""
    worlds: tuple[dict[str, Row], ...] = ({}, {})
    leads: list[Row] = []
    for features in options.features:
        aucs = _aucs(Runs(options.labels, features, options.log), options)
        for name, by_world in aucs.items():
            for rows, values in zip(worlds, by_world, strict=True):
                rows.setdefault(name, {"Model": name})[features.stem] = percent_of(values.mean(1))
        if {_DEFAULT, _BASELINE} <= aucs.keys():
            leads.append({"Features": features.stem, **_lead(aucs[_DEFAULT], aucs[_BASELINE])})
    closed, opened = (list(rows.values()) for rows in worlds)
    return {"closed": closed, "open": opened, "lead": leads}
