"""Turns the workflows' results into text for people."""

import statistics
from collections.abc import Iterable
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from symnet_fast.cli.flags import in_flags
from symnet_fast.errors import quoted
from symnet_fast.options.choices import Kind

if TYPE_CHECKING:
    from symnet_fast.model.symnet import SymNet

_USUAL_TARGET = 0.9


def names_report(model: "SymNet") -> str:
    from symnet_fast.model.acceptance import remedy_for_no_threshold, thresholds_at

    facts = model.training_record["from_names"]
    lines = [
        f"Learnt from the names and {facts['photos']:,} photos, of which {facts['labelled_photos']:,} have labels."
    ]
    if facts["accuracy"] is not None:
        judged = model.training_record["sample"]["rows"]
        lines.append(f"By cross-validation on {judged:,} of those, {facts['accuracy']:.0%} of the tags are right.")
    if thresholds_at(model.pair_table.point("open").thresholds, _USUAL_TARGET)[0] > 1:
        remedy = remedy_for_no_threshold(model.training_record, _USUAL_TARGET)
        lines.append(in_flags(f"No tag can be accepted yet at a precision of {_USUAL_TARGET}; {remedy}."))
    return "\n".join(lines)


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


def review_report(rows: list[dict[str, Any]]) -> str:
    return markdown_table(
        [
            {"Id": r["id"], "Column": r["column"], "Label": r["label"], "Suggested": r["suggested"]}
            | {"Label's score": f"{r['label_score']:.2g}", "Suggested score": f"{r['suggested_score']:.2f}"}
            for r in rows[:10]
        ]
    )


def calibration_report(result: dict[str, Any]) -> str:
    titles = {
        "precision": "Precision",
        "coverage": "Accepted",
        "accuracy": "Right",
        "calibration_error": "Calibration error",
    }

    def change(part: str, key: str) -> str:
        values = (result[when][part][key] for when in ("before", "after"))
        return " -> ".join("none" if value is None else f"{100 * value:.1f}" for value in values)

    rows = [{"Part": part} | {title: change(part, key) for key, title in titles.items()} for part in result["after"]]
    target = f", at a target precision of {result['target_precision']}" if result["target_precision"] else ""
    return (
        f"Before and after, in percent of {result['images']:,} images{target}\n\n{markdown_table(rows)}\n\n"
        "The new scores and thresholds were chosen on these images, so expect a little less of others."
    )


def picks_report(rows: list[dict[str, Any]], out: object) -> str:
    manner = rows[0]["pick"]
    command = "symnet train" if manner == "hard" else "symnet train or symnet calibrate"
    return (
        f"Wrote {out}, in which the column review_pick says {manner} on {len(rows):,} more rows.\n"
        f"Fill in their labels, keep that column, and give the table to {command}."
    )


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
    def cell(figure: dict[str, float], sign: str = "") -> str:
        return f"{100 * figure['mean']:{sign}.1f} ± {100 * figure['interval']:.1f}"

    rows = []
    for group in ("novel", "all"):
        for shots, by_group in result["shots"].items():
            plain, symnet, gain = itemgetter("plain", "symnet", "gain")(by_group[group])
            cells = {"Plain features": cell(plain), "With SymNet": cell(symnet), "Gain": cell(gain, "+")}
            rows.append({"Classes": group, "Shots": shots, **cells})
    return (
        f"{result['base_classes']} base and {result['novel_classes']} novel classes; {result['backend']} backend\n"
        f"Per-class accuracy in percent, with 95% intervals over {result['episodes']} episodes\n\n"
        + markdown_table(rows)
    )


def splits_report(splits: dict[str, dict[str, int]]) -> str:
    rows = (
        f"{name:<8}{own['images']:>10,}{own['seen_pairs']:>14,}{own['unseen_pairs']:>14,}"
        for name, own in splits.items()
    )
    return "\n".join([f"{'':<8}{'images':>10}{'seen pairs':>14}{'unseen pairs':>14}", *rows])


def data_report(result: dict[str, Any]) -> str:
    lines = [
        f"{result['attributes']:,} attributes, {result['objects']:,} objects and {result['pairs']:,} pairs",
        "",
        splits_report(result["splits"]),
        "",
    ]
    findings = {
        "Images in more than one split": [" = ".join(rows) for rows in result["shared_between_splits"]],
        "Identical images with different labels": [" = ".join(rows) for rows in result["same_image_different_labels"]],
        "Images that cannot be read": result["unreadable_images"],
        "Ids that score and extract refuse": result["bad_ids"],
        "Listed pairs with no image": result["listed_pairs_with_no_image"],
        "Attributes with no training image": result["untrained_attributes"],
        "Objects with no training image": result["untrained_objects"],
        "Attributes with too few training images": [f"{name} ({n})" for name, n in result["rare_attributes"].items()],
        "Objects with too few training images": [f"{name} ({n})" for name, n in result["rare_objects"].items()],
    }
    problems = [f"{title} ({len(found):,}): {quoted(found, 5)}" for title, found in findings.items() if found]
    unchecked = [] if result["compared_by"] else ["Images were not compared; that needs an image column or --features."]
    return "\n".join([*lines, *(problems or ["No problems found."]), *unchecked])


def prediction_report(results: list[dict[str, Any]], kind: Kind) -> str:
    lines = []
    for result in results:
        ranked = result.get("labels") or result["pairs" if kind == "attributes" else kind]
        warning = "  (unknown: unlike the training images)" if ranked[0].get("unknown") else ""
        lines.append(result["image"] + warning)
        if kind == "classes":
            lines += [f"  {entry['score']:.3f}  {entry['class']}" for entry in ranked]
        elif kind == "groups":
            lines += [_scores(group, "attribute", entries) for group, entries in groupby(ranked, itemgetter("group"))]
            if ranked[0]["object"]:
                lines.append(f"  object: {ranked[0]['object']} {ranked[0]['object_score']:.3f}")
        else:
            for pair in ranked:
                notes = [name for name in ("unseen", "accepted") if pair.get(name)]
                words = [*map(pair.get, ("label", "attribute", "object")), f"({', '.join(notes)})" if notes else ""]
                lines.append(f"  {pair['score']:.3f}  {' '.join(filter(None, words))}")
            for key, column in (("attributes", "attribute"), ("objects", "object")):
                if key in result:
                    lines.append(_scores(key, column, result[key]))
    return "\n".join(lines)


def _scores(title: str, column: str, entries: Iterable[dict[str, Any]]) -> str:
    return f"  {title}: " + ", ".join(f"{entry[column]} {entry['score']:.3f}" for entry in entries)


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
