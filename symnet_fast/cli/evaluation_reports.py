"""Turns an evaluation into text: first how often the tags are right, and then the paper's metrics."""

from typing import TYPE_CHECKING, Any

from symnet_fast.cli.reports import row
from symnet_fast.errors import quoted
from symnet_fast.options.choices import Kind

if TYPE_CHECKING:
    from symnet_fast.cli.demo import Demo

_CURVE_ROWS = {"auc": "AUC", "best_hm": "best harmonic mean", "best_seen": "best seen", "best_unseen": "best unseen"}


def evaluation_report(result: dict[str, Any], kind: Kind) -> str:
    sections = []
    if labels := result["lacking_labels"]:
        counted = quoted([f"{name} ({images:,})" for name, images in labels.items()])
        left_out = f", so {result['left_out_images']:,} images are left out" if kind == "pairs" else ""
        sections.append(f"The model lacks the labels {counted}{left_out}.\n")
    if "deployed" in result:
        sections.append(_deployed_report(result))
        if list(result["deployed"]["by_coverage"]) == ["label"]:  # the paper's metrics are about pairs
            return "\n".join(sections)
        sections.append("\nThe paper's metrics, which hold for no one bias or threshold")
    sections.append(_pairs_report(result) if kind == "pairs" else _attributes_report(result))
    return "\n".join(sections)


def _deployed_report(result: dict[str, Any]) -> str:
    deployed = result["deployed"]
    by_coverage = deployed["by_coverage"]
    lines = ["How often the tags of symnet score are right, in percent"]
    for part, points in by_coverage.items():
        lines.append(row(_title(part), points[0]["precision"]))
        if part == "pair":
            lines += [row(f"  on {own} pairs", deployed[own]) for own in ("seen", "unseen") if own in deployed]
    titles = {
        "calibration_error": "Calibration error",
        "tagged_unseen": "Tagged as an unseen pair",
        "unknown": "Flagged as unknown",
    }
    lines += [row(title, deployed[key]) for key, title in titles.items() if key in deployed]
    if count := deployed.get("no_candidate_images"):
        lines.append(f"{count:,} images cannot be right, because their pair is no candidate.")
    if count := result["trained_images"]:
        lines.append(f"The model has trained on {count:,} of these images, so the figures flatter it.")

    coverages = [point["coverage"] for point in next(iter(by_coverage.values()))]
    lines += ["", f"{'Precision at a coverage of':<32}" + "".join(f"{share:8.0%}" for share in coverages)]
    lines += [row(_title(part), *(point["precision"] for point in points)) for part, points in by_coverage.items()]
    if by_target := deployed.get("by_target"):
        targets = [point["target"] for point in next(iter(by_target.values()))]
        lines += ["", "Precision, and the share that is accepted"]
        lines.append(f"{'--target-precision':<24}" + "".join(f"{target:>16g}" for target in targets))
        lines += [f"{_title(part):<24}" + "".join(map(_accepted, points)) for part, points in by_target.items()]
    return "\n".join(lines)


def _title(part: str) -> str:
    return part.capitalize() if part in ("pair", "label", "whole tag", "attribute", "object") else part


def _accepted(point: dict[str, Any]) -> str:
    text = "none" if point["precision"] is None else f"{100 * point['precision']:.1f} of {point['coverage']:.0%}"
    return f"{text:>16}"


def _attributes_report(result: dict[str, Any]) -> str:
    lines = [
        f"{result['split']} split: {result['images']:,} images and {len(result['attributes']):,} attributes; "
        f"{result['backend']} backend, {result['precision']}",
        "",
        "In percent",
        row("mAUC", result["mauc"]),
        row("mAP", result["map"]),
    ]
    if "object_accuracy" in result:
        lines.append(row("Accuracy on trained objects", result["object_accuracy"]))
    if result["left_out"]:
        lines.append(f"\nLeft out, because they never vary in this split: {quoted(result['left_out'])}")
    return "\n".join(lines)


def _pairs_report(result: dict[str, Any]) -> str:
    synonyms = "; synonyms count as equal" if result["synonyms"] else ""
    lines = [
        f"{result['split']} split: {result['seen_images']:,} images of seen pairs and {result['unseen_images']:,} of "
        f"unseen pairs; {result['world']} world, {result['candidate_pairs']:,} candidate pairs",
        f"{result['protocol']} protocol, bias on {result['bias_on']}, averaged per {result['average']}; "
        f"{result['backend']} backend, {result['precision']}{synonyms}",
        "",
        f"{'In percent':<32}{'top-1':>8}{'top-2':>8}{'top-3':>8}",
        row("Attribute accuracy", result["attribute_accuracy"]),
        row("Object accuracy", result["object_accuracy"]),
    ]
    if "unseen_only" in result:
        lines.append(row("Among unseen pairs only", *result["unseen_only"].values()))
    if "generalized" in result:
        curves = result["generalized"].values()
        lines += [row(f"Generalized {label}", *(curve[key] for curve in curves)) for key, label in _CURVE_ROWS.items()]
    lines += [row(f"At bias 0, {name.replace('_', ' ')}", value) for name, value in result["unbiased"].items()]
    if "generalized" not in result:
        lines.append("\nThere is no AUC, because it needs images of both seen and unseen pairs.")
    return "\n".join(lines)


def demo_report(demo: "Demo") -> str:
    lines = [
        f"Trained and tested on {demo.pictures:,} synthetic pictures of coloured and textured shapes.",
        "They are not photos, so these figures say nothing about your data.",
        "",
        evaluation_report(demo.evaluation, "pairs"),
        "",
        f"Test pictures, tagged in int8 and accepted for a precision of {demo.target_precision} (see {demo.sheet}):",
    ]
    for truth, tag in demo.samples:
        notes = ("  accepted" if tag.accepted else "") + ("  unseen pair" if tag.unseen else "")
        lines.append(f"  {truth:<20} tagged {f'{tag.attribute} {tag.object}':<20} {tag.score:.2f}{notes}")
    lines += ["", f"Speed here, at the {demo.timed_preset} shape with random weights:"]
    (name, slowest), *others = demo.rates.items()
    lines.append(f"  {name:<20}{slowest:8,.0f} images/s")
    lines += [f"  {name:<20}{rate:8,.0f} images/s, a speed-up of {rate / slowest:.1f} times" for name, rate in others]
    return "\n".join(lines)
