"""Turns the workflows' results into text for people."""

from typing import Any

from symnet_fast.errors import some
from symnet_fast.workflows.demo import TIMED_PRESET, Demo

_CURVE_ROWS = {"auc": "AUC", "best_hm": "best harmonic mean", "best_seen": "best seen", "best_unseen": "best unseen"}


def epoch_line(losses: dict[str, float]) -> str:
    values = "  ".join(f"{name} {value:.3f}" for name, value in losses.items() if name != "epoch")
    return f"epoch {losses['epoch']:>3}  {values}"


def row(label: str, *values: float) -> str:
    return f"{label:<32}" + "".join(f"{100 * value:8.1f}" for value in values)


def evaluation_report(result: dict[str, Any]) -> str:
    return _attributes_report(result) if "mauc" in result else _pairs_report(result)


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
        lines.append(f"\nLeft out, because they never vary in this split: {some(result['left_out'])}")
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
    problems = [f"{title} ({len(found):,}): {some(found, 5)}" for title, found in findings.items() if found]
    unchecked = [] if result["compared_by"] else ["Images were not compared; that needs an image column or --features."]
    return "\n".join([*lines, *(problems or ["No problems found."]), *unchecked])


def prediction_report(results: list[dict[str, Any]]) -> str:
    lines = []
    for result in results:
        lines.append(result["image"])
        lines += [f"  {pair['score']:.3f}  {pair['attribute']} {pair['object']}".rstrip() for pair in result["pairs"]]
        attributes = (f"{entry['attribute']} {entry['score']:.3f}" for entry in result["attributes"])
        lines.append(f"  attributes: {', '.join(attributes)}")
    return "\n".join(lines)


def installation_report(info: dict[str, Any]) -> str:
    def isa_note(facts: dict[str, bool]) -> str:
        if not facts["supported"]:
            return " (not on this processor)"
        return "" if facts["automatic"] else " (untested; choose it with SYMNET_CPU_ISA)"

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


def demo_report(demo: Demo) -> str:
    return "\n".join(
        [
            f"Trained and tested on {demo.pictures:,} synthetic pictures of coloured and textured shapes.",
            "They are far easier than photos, so these figures say nothing about real data.",
            "",
            evaluation_report(demo.evaluation),
            "",
            f"Pairs that no training picture shows (see {demo.sheet}):",
            *(f"  {s.truth:<20} predicted {s.prediction:<20} {s.probability:.2f}" for s in demo.samples),
            "",
            f"Speed here, at the {TIMED_PRESET} shape with random weights:",
            f"  model as written  {demo.reference_rate:8,.0f} images/s",
            f"  {demo.evaluation['backend'] + ' backend':<18}{demo.fused_rate:8,.0f} images/s, "
            f"a speed-up of {demo.fused_rate / demo.reference_rate:.1f} times",
        ]
    )
