"""Turns the workflows' results into text for people."""

import statistics
from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from symnet_fast.errors import quoted
from symnet_fast.options.choices import Kind

if TYPE_CHECKING:
    from symnet_fast.workflows.demo import Demo

_CURVE_ROWS = {"auc": "AUC", "best_hm": "best harmonic mean", "best_seen": "best seen", "best_unseen": "best unseen"}


def epoch_line(losses: dict[str, float]) -> str:
    values = "  ".join(f"{name} {value:.3f}" for name, value in losses.items() if name != "epoch")
    return f"epoch {losses['epoch']:>3}  {values}"


def row(label: str, *values: float) -> str:
    return f"{label:<32}" + "".join(f"{100 * value:8.1f}" for value in values)


def markdown_table(rows: list[dict[str, str]]) -> str:
    """Padded, so that it also reads well as text. All columns but the first align right."""
    lines = [list(rows[0]), *([cell.replace("|", "\\|") for cell in cells.values()] for cells in rows)]
    first, *widths = (max(3, *map(len, column)) for column in zip(*lines, strict=True))
    lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in widths)])
    return "\n".join(f"| {' | '.join([line[0].ljust(first), *map(str.rjust, line[1:], widths)])} |" for line in lines)


def mean_and_spread(shares: Iterable[float], sign: str = "") -> str:
    """In percent, with the standard deviation if there are several."""
    values = [100 * float(share) for share in shares]
    return f"{statistics.mean(values):{sign}.1f}" + (f" ± {statistics.stdev(values):.1f}" if len(values) > 1 else "")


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
    lines = [
        f"{result['split']} split: {result['seen_images']:,} images of seen pairs and {result['unseen_images']:,} of "
        f"unseen pairs; {result['world']} world, {result['candidate_pairs']:,} candidate pairs",
        f"{result['protocol']} protocol, bias on {result['bias_on']}, averaged per {result['average']}; "
        f"{result['backend']} backend, {result['precision']}" + "; synonyms count as equal" * result["synonyms"],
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


EVALUATION_REPORTS = {"pairs": _pairs_report, "attributes": _attributes_report}


def matches_report(matches: list[dict[str, Any]]) -> str:
    return markdown_table([{"Id": str(m["id"]), "Rank": str(m["rank"]), "Score": f"{m['score']:.4g}"} for m in matches])


def ablation_report(runs: list[dict[str, Any]]) -> str:
    from symnet_fast.tagging.figures import HEADLINES

    rows = []
    for name, group in groupby(runs, key=itemgetter("ablation")):
        own = list(group)
        figures = {title: mean_and_spread(r[key] for r in own) for key, title in HEADLINES.items() if key in own[0]}
        rows.append({"Ablation": name, **figures, "Backend": own[0]["backend"]})
    return markdown_table(rows)


def few_shot_report(result: dict[str, Any]) -> str:
    titles = {"plain": ("Plain features", ""), "symnet": ("With SymNet", ""), "gain": ("Gain", "+")}
    rows = [
        {"Classes": group, "Shots": shots}
        | {
            title: f"{100 * own[group][kind]['mean']:{sign}.1f} ± {100 * own[group][kind]['interval']:.1f}"
            for kind, (title, sign) in titles.items()
        }
        for group in ("novel", "all")
        for shots, own in result["shots"].items()
    ]
    return (
        f"{result['base_classes']} base and {result['novel_classes']} novel classes; {result['backend']} backend\n"
        f"Per-class accuracy in percent, with 95% intervals over {result['episodes']} episodes\n\n"
        + markdown_table(rows)
    )


def data_report(result: dict[str, Any]) -> str:
    lines = [
        f"{result['attributes']:,} attributes, {result['objects']:,} objects and {result['pairs']:,} pairs",
        "",
        f"{'':<8}{'images':>10}{'seen pairs':>14}{'unseen pairs':>14}",
        *(
            f"{split:<8}{counts['images']:>10,}{counts['seen_pairs']:>14,}{counts['unseen_pairs']:>14,}"
            for split, counts in result["splits"].items()
        ),
        "",
    ]
    findings = {
        "Images in more than one split": [" = ".join(rows) for rows in result["shared_between_splits"]],
        "Images that cannot be read": result["unreadable_images"],
        "Listed pairs with no image": result["listed_pairs_with_no_image"],
        "Attributes with no training image": result["untrained_attributes"],
        "Objects with no training image": result["untrained_objects"],
    }
    problems = [f"{title} ({len(found):,}): {quoted(found, 5)}" for title, found in findings.items() if found]
    unchecked = [] if result["compared_by"] else ["Images were not compared; that needs an image column or --features."]
    return "\n".join([*lines, *(problems or ["No problems found."]), *unchecked])


def prediction_report(results: list[dict[str, Any]], kind: Kind) -> str:
    lines = []
    for result in results:
        lines.append(result["image"])
        if kind == "classes":
            lines += [f"  {entry['score']:.3f}  {entry['class']}" for entry in result["classes"]]
            continue
        lines += [f"  {pair['score']:.3f}  {pair['attribute']} {pair['object']}".rstrip() for pair in result["pairs"]]
        attributes = (f"{entry['attribute']} {entry['score']:.3f}" for entry in result["attributes"])
        lines.append(f"  attributes: {', '.join(attributes)}")
    return "\n".join(lines)


def installation_report(info: dict[str, Any]) -> str:
    def isa_note(facts: dict[str, bool]) -> str:
        if not facts["supported"]:
            return " (not on this processor)"
        return "" if facts["automatic"] else " (failed its self-check)"

    built = ", ".join(name + isa_note(facts) for name, facts in info["instruction_sets"].items())
    cuda = info["cuda"] or {}
    gpu_code = ", ".join(f"sm_{number}" for number in cuda.get("architectures", []))
    lines = [
        f"symnet_fast {info['version']}, torch {info['torch']}, Python {info['python']}, {info['machine']}",
        f"Instruction set   {info['instruction_set'] or 'none'}",
        f"Built for         {built or 'nothing'}",
        f"Compiler          {info['compiler'] or 'none'}",
        f"Operator library  {info['operator_library'] or 'not found'}",
        "CUDA kernels      " + (f"{gpu_code}, built by {cuda['compiler']}" if gpu_code else "not built"),
        f"Threads           {info['threads']}",
        f"GPUs              {', '.join(info['gpus']) or 'none'}",
        "Backends",
    ]
    for name, state in info["backends"].items():
        lines.append(f"  {name:<8}" + ("available" if state["available"] else f"missing: {state['reason']}"))
    return "\n".join(lines)


def demo_report(demo: "Demo") -> str:
    return "\n".join(
        [
            f"Trained and tested on {demo.pictures:,} synthetic pictures of coloured and textured shapes.",
            "They are far easier than photos, so these figures say nothing about real data.",
            "",
            _pairs_report(demo.evaluation),
            "",
            f"Pairs that no training picture shows (see {demo.sheet}):",
            *(f"  {s.truth:<20} predicted {s.prediction:<20} {s.probability:.2f}" for s in demo.samples),
            "",
            f"Speed here, at the {demo.timed_preset} shape with random weights:",
            f"  model as written  {demo.reference_rate:8,.0f} images/s",
            f"  {demo.evaluation['backend'] + ' backend':<18}{demo.fused_rate:8,.0f} images/s, "
            f"a speed-up of {demo.fused_rate / demo.reference_rate:.1f} times",
        ]
    )
