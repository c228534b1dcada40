"""What rounding and a shortlist gain and cost on a trained model, over a data set's test rows."""

import argparse
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

import symnet_fast
from bench.measure import Call, race, rate, ratio
from bench.record import Row, Tables, mean_of, percent_of
from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.options.choices import WORLDS
from symnet_fast.options.configs import BackboneRequest, LabelledData
from symnet_fast.tagging.models import open_symnet
from symnet_fast.workflows.inputs import labelled


def add_arguments(parser: argparse.ArgumentParser) -> None:
    for name in ("model", "labels", "features"):
        parser.add_argument(name)
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=["closed"])
    parser.add_argument("--shortlists", nargs="*", type=int, default=[], help="sizes to try in int8")
    parser.add_argument("--rounds", type=int, default=9)


def run(options: argparse.Namespace) -> Tables:
    return {"rounding": [row for world in options.worlds for row in _measure(options, world)]}


@torch.no_grad()
def _measure(options: argparse.Namespace, world: Any) -> Iterator[Row]:
    model = open_symnet(options.model)
    test = labelled(
        LabelledData(options.labels, options.features), resolve_backbone(BackboneRequest()), only_split="test"
    )[0].only("test")
    features = torch.from_numpy(np.asarray(test.features[:], np.float32))
    scorers = {name: symnet_fast.Scorer(model, precision=name) for name in ("fp32", "bf16", "int8")}
    exact_rmd = symnet_fast.Scorer(model, precision="fp64").rmd(features)

    def best_pairs(precision: str, shortlist: int | None) -> tuple[torch.Tensor, torch.Tensor]:
        top = scorers[precision].top_pairs(features, 5, world, shortlist=shortlist)
        return top.scores, top.attributes * len(model.objects) + top.objects

    ways: dict[str, tuple[Any, int | None]] = {name: (name, None) for name in scorers}
    ways |= {f"int8, shortlist {size}": ("int8", size) for size in options.shortlists}
    calls: dict[str, Call] = {name: partial(best_pairs, *way) for name, way in ways.items()}
    times, (fp32_scores, fp32_pairs) = race(calls, options.rounds), best_pairs("fp32", None)
    for name, (precision, shortlist) in ways.items():
        scores, pairs = best_pairs(precision, shortlist)
        recalled = (pairs[:, :, None] == fp32_pairs[:, None]).any(dim=1)
        figures = symnet_fast.evaluate(
            model, options.labels, features=options.features, world=world, precision=precision
        )
        yield {
            "World": world,
            "Precision": name,
            "Images/s": rate(len(features), times[name]),
            "Times fp32": ratio(times["fp32"], times[name]),
            "RMD's error": mean_of([(scorers[precision].rmd(features) - exact_rmd).norm() / exact_rmd.norm()], ".1e"),
            "Same top pair, %": percent_of([float((pairs == fp32_pairs)[:, 0].float().mean())], ".2f"),
            "Recall of the top five, %": percent_of([float(recalled.float().mean())]),
            "Top score's change": mean_of([float((scores - fp32_scores)[:, 0].abs().mean())], ".3f"),
            "AUC": percent_of([figures["auc"]], ".2f") if shortlist is None and figures.get("auc") else None,
        }
