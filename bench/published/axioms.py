"""What the symmetry and axiom losses do to the default recipe's accuracy and to its editing."""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

import symnet_fast
from bench.published.editing import edit_precisions
from bench.published.log import add_runs_argument, once
from bench.record import Row, Tables, percent_of
from symnet_fast import Scorer, SymNet
from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.options.configs import BackboneRequest, LabelledData
from symnet_fast.tagging.figures import Counting, score_split
from symnet_fast.training.validation import PairValidation
from symnet_fast.workflows.inputs import labelled
from symnet_fast.workflows.train import checkpoint_path

_AXIOMS = ("closure", "invertibility", "commutativity")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    help_ = "a label table with val rows, and its features; repeat it for each set"
    parser.add_argument("--data", type=Path, nargs=2, action="append", required=True, metavar="FILE", help=help_)
    help_ = "each is the weight of symmetry, a comma, and that of every axiom"
    parser.add_argument("--weights", type=_weights, nargs="+", default=[(0, 0), (0.3, 0), (0.3, 0.3)], help=help_)
    parser.add_argument("--splits", nargs="+", choices=["val", "test"], default=["val"])
    parser.add_argument("--seeds", type=int, default=3)
    add_runs_argument(parser)


def run(options: argparse.Namespace) -> Tables:
    tables: Tables = {split: [] for split in options.splits}
    for labels, features in options.data:
        given = LabelledData(labels, features=features)
        for symmetry, axioms in options.weights:
            case: Row = {"Features": features.stem, "Symmetry": f"{symmetry:g}", "Axioms": f"{axioms:g}"}
            names = [f"{features.stem}-symmetry{symmetry:g}-axioms{axioms:g}-seed{s}" for s in range(options.seeds)]
            settings = {"symmetry_weight": symmetry} | {f"{axiom}_weight": axioms for axiom in _AXIOMS}
            models = [
                _trained(given, settings, s, options.runs / f"{name}.safetensors") for s, name in enumerate(names)
            ]
            for split, rows in tables.items():
                runs = [
                    once(options.runs, f"{model.stem}-{split}", partial(_figures, model, given, split))
                    for model in models
                ]
                rows.append(case | {title: percent_of(run[title] for run in runs) for title in runs[0]})
    return tables


def _weights(text: str) -> tuple[float, float]:
    symmetry, axioms = map(float, text.split(","))
    return symmetry, axioms


def _trained(given: LabelledData, settings: dict[str, float], seed: int, out: Path) -> Path:
    """The model is kept, so that the test rows need not be touched until the val rows have decided."""
    if not out.exists():
        out.parent.mkdir(parents=True, exist_ok=True)
        resume = checkpoint_path(out).exists()
        symnet_fast.train(given.source, features=given.features, out=out, settings=settings, seed=seed, resume=resume)
    return out


def _figures(path: Path, given: LabelledData, split: str) -> dict[str, float]:
    model = symnet_fast.load(path)
    assert isinstance(model, SymNet)
    data = labelled(given, resolve_backbone(BackboneRequest()))[0].in_vocabulary(model.attributes, model.objects)

    def auc() -> float:
        return float(score_split(model, Scorer(model), data, split, given).pair_figures("closed", Counting())["auc"])

    whole, editing = auc(), edit_precisions(model, data.only(split))
    # The losses shape only RMD, so the attribute head may hide their effect.
    model.attribute_head, model.architecture = None, replace(model.architecture, head_share=0.0)
    model.text_vectors = model.text_weights = None
    model.gamma.fill_(1)
    pair_counts = torch.from_numpy(data.only("train").pair_counts()).float()
    PairValidation(data.only("val"), pair_counts, True, torch.device("cpu")).calibrate(model)
    return {"AUC": whole, "AUC, RMD alone": auc(), **editing}
