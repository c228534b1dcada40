"""Turns the zero-shot workflows' results into text for people."""

import operator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from symnet_fast.cli.reports import markdown_table, mean_and_spread, row

if TYPE_CHECKING:
    from symnet_fast.zsl.model import ZeroShotModel


def saved_line(model: "ZeroShotModel", out: Path) -> str:
    settings = "".join(f", {name}={value:g}" for name, value in model.settings.items())
    line = f"Saved {model.method}{settings} to {out}: {len(model.classes)} classes, {len(model.description.seen)} seen."
    if validation := model.training_record.get("validation"):
        line += f" Accuracy on held-out training classes was {validation['unseen_accuracy']:.3f}."
    return line


def evaluation_report(result: dict[str, Any]) -> str:
    complements = " with complements" if result["complementary"] else ""
    lines = [
        f"{result['method']}{complements}, {result['backend']} backend: "
        f"{result['unseen_images']:,} test images against {result['unseen_classes']:,} unseen classes",
        "",
        "Per-class accuracy, in percent",
        row("Among unseen classes only", result["unseen_accuracy"]),
    ]
    for key, label in (("generalized", "Generalized"), ("unbiased", "At bias 0,")):
        lines += [row(f"{label} {name.replace('_', ' ')}", value) for name, value in result.get(key, {}).items()]
    return "\n".join(lines)


def comparison_report(entries: list[dict[str, Any]]) -> str:
    rows = []
    for plain, expanded in zip(entries[::2], entries[1::2], strict=True):
        both = {"Original": plain, "Complements": expanded}
        cells = {"Method": plain["method"]} | {k: f"{100 * entry['unseen_accuracy']:.1f}" for k, entry in both.items()}
        if "generalized" in plain:
            cells |= {f"H, {k.lower()}": f"{100 * e['generalized']['harmonic_mean']:.1f}" for k, e in both.items()}
        if plain["random_splits"]:
            cells |= {f"Random, {k.lower()}": mean_and_spread(entry["random_splits"]) for k, entry in both.items()}
            gains = map(operator.sub, expanded["random_splits"], plain["random_splits"])
            cells["Random, gain"] = mean_and_spread(gains, "+")
        rows.append(cells)
    return markdown_table(rows)


def entropy_report(rows: list[dict[str, Any]]) -> str:
    titles = {"entropy": "Entropy, bits", "with_complements": "With complements"}
    return markdown_table(
        [{"Class": r["class"]} | {title: f"{r[key]:.3f}" for key, title in titles.items()} for r in rows]
    )


def bound_report(results: dict[str, dict[str, Any]]) -> str:
    rows = []
    for key, original in results["original"].items():
        form = "," if isinstance(original, int) else ".4f"
        cells = {name.capitalize(): format(result[key], form) for name, result in results.items()}
        rows.append({"": key.replace("_", " ").capitalize(), **cells})
    return markdown_table(rows) + "\n\nThis assumes independent attributes and errors. It is not a guarantee."
