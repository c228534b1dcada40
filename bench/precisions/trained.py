"""What rounding and a shortlist gain and cost on a trained model, over a data set's test rows."""

import argparse
from functools import partial
from typing import Any

import numpy as np
import torch

import symnet_fast
from bench.measure import Call, race
from symnet_fast.datasets.labels import read_dataset
from symnet_fast.features.matrices import open_features
from symnet_fast.tagging.models import open_symnet


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.precisions.trained", description=__doc__)
    for name in ("model", "labels", "features"):
        parser.add_argument(name)
    parser.add_argument("--world", default="closed")
    parser.add_argument("--shortlists", nargs="*", type=int, default=[], help="sizes to try in int8")
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    model, world = open_symnet(options.model), options.world
    test = read_dataset(options.labels, open_features(options.features), default_split="test").only("test")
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
    print(f"{len(features):,} rows\n")
    print("| | Times fp32 | RMD's error | Same top pair, % | Recall of the top five, % | Top score's change | AUC |")
    print("|---" + "|--:" * 6 + "|")
    for name, (precision, shortlist) in ways.items():
        scores, pairs = best_pairs(precision, shortlist)
        figures = symnet_fast.evaluate(
            model, options.labels, features=options.features, world=world, precision=precision
        )
        cells = [
            f"{np.median(np.divide(times['fp32'], times[name])):.2f}",
            f"{(scorers[precision].rmd(features) - exact_rmd).norm() / exact_rmd.norm():.1e}",
            f"{100 * (pairs == fp32_pairs)[:, 0].float().mean():.2f}",
            f"{100 * (pairs[:, :, None] == fp32_pairs[:, None]).any(dim=1).float().mean():.2f}",
            f"{(scores - fp32_scores)[:, 0].abs().mean():.4f}",
            f"{100 * figures['auc']:.2f}" if shortlist is None and figures.get("auc") else "",
        ]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
