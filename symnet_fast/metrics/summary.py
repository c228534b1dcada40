"""The figures of the paper's Tables III, IV and V, from one ranking."""

from typing import Any

from symnet_fast.metrics.curve import harmonic_mean, sweep
from symnet_fast.metrics.ranking import Ranking

DEPTH = 3


def summarize(ranking: Ranking, protocol: str, average: str) -> dict[str, Any]:
    """Leaves out whatever the images cannot define, such as a curve when no image is of a seen pair."""
    summary: dict[str, Any] = {}
    depths = {f"top{k}": k for k in range(1, DEPTH + 1)}
    groups = {"seen": ranking.is_seen, "unseen": ~ranking.is_seen}
    right = ranking.right_without_bias(top_k=1)
    unbiased = {name: ranking.mean(right, average, among) for name, among in groups.items() if among.any()}
    if "unseen" in unbiased:
        summary["unseen_only"] = {
            name: ranking.mean(ranking.ahead < k, average, groups["unseen"]) for name, k in depths.items()
        }
        summary["unseen_accuracy"] = summary["unseen_only"]["top1"]
    if ranking.has_both_groups:
        unbiased["harmonic_mean"] = float(harmonic_mean(unbiased["seen"], unbiased["unseen"]))
        curves = {name: sweep(ranking, k, protocol, average) for name, k in depths.items()}
        summary["generalized"] = {
            name: {key: getattr(curve, key) for key in ("auc", "best_hm", "best_seen", "best_unseen")}
            for name, curve in curves.items()
        }
        summary |= summary["generalized"]["top1"]
    return summary | {"unbiased": unbiased}
