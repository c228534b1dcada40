"""Writes the GPU results as Markdown, with a verdict on each target, and as a plot."""

import json
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from bench.gpu import cases
from bench.gpu.contenders import AS_WRITTEN, COMPILED, MMA, OURS, TRITON
from bench.report import Verdict, heading, speed


def save(results: dict[str, Any], folder: Path, name: str) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.json").write_text(json.dumps(results, indent=1) + "\n")
    (folder / f"{name}.md").write_text(markdown(results, name), encoding="utf-8")
    plot(results, folder / f"{name}.png")


def markdown(results: dict[str, Any], name: str | None) -> str:
    lines = [
        *heading("GPU", results, _verdicts(results)),
        *([f"![Images a second]({name}.png)", ""] if name else []),
        "## Every contender",
        "",
        "The median, ± half the interquartile range. The error is a relative norm against float64.",
        "",
        "| Task | Preset | B | Contender | Images/s | TFLOP/s | Added MiB | Error |",
        "|---|---|--:|---|--:|--:|--:|--:|",
    ]
    for case in results["cases"]:
        lines += [
            f"| {case['task']} | {case['preset']} | {case['batch']:,} | {name} | {speed(result)} | "
            f"{result['tflops']:.0f} | {result['peak_mib']:.0f} | {result['error']:.0e} |"
            for name, result in case["contenders"].items()
        ]
    for case in results["cases"]:
        lines += [f"\n{_title(case)}: **{contender} failed**: {why}" for contender, why in case["failures"].items()]
    return "\n".join(lines) + "\n"


def plot(results: dict[str, Any], path: Path) -> None:
    shown = [case for case in results["cases"] if case["batch"] == cases.LARGE and case["contenders"]]
    if not shown:
        return
    heights = [len(case["contenders"]) for case in shown]
    figure = Figure(figsize=(8, 0.24 * sum(heights) + 0.65 * len(shown) + 0.5), layout="constrained")
    for axes, case in zip(figure.subplots(len(shown), squeeze=False, height_ratios=heights)[:, 0], shown, strict=True):
        names = list(case["contenders"])
        millions = [result["images_per_s"]["median"] / 1e6 for result in case["contenders"].values()]
        bars = axes.barh(names, millions, color=["0.65" if name in (AS_WRITTEN, COMPILED) else "C0" for name in names])
        axes.bar_label(bars, fmt="%.3g", padding=3)
        axes.margins(x=0.12)
        axes.set_title(f"{case['preset']}, {case['task']}", loc="left", fontsize=10)
    figure.supxlabel(f"Millions of images a second at B = {cases.LARGE:,}, on {results['machine']['GPU']}", fontsize=10)
    figure.savefig(path, dpi=110)


def _title(case: dict[str, Any]) -> str:
    return f"{case['preset']}, {case['task']}, B = {case['batch']:,}"


def _lead(case: dict[str, Any], name: str, rival: str, least: float) -> list[Verdict]:
    """Nothing unless both were timed."""
    if not {name, rival} <= case["contenders"].keys():
        return []
    ours, theirs = (case["contenders"][each]["images_per_s"]["median"] for each in (name, rival))
    return [
        (f"{_title(case)}: {name} at {least:g} times {rival}", f"{ours / theirs:.2f} times", ours >= least * theirs)
    ]


def _verdicts(results: dict[str, Any]) -> list[Verdict]:
    verdicts = []
    for case in results["cases"]:
        if case["task"] == "top pairs":
            verdicts += _lead(case, OURS, COMPILED, 2) + _lead(case, OURS, AS_WRITTEN, 30)
        elif case["preset"] != cases.HEADLINE:
            verdicts += _lead(case, OURS, COMPILED, 1.5)
        elif case["batch"] == cases.LARGE:
            if OURS in case["contenders"]:
                tflops, ceiling = case["contenders"][OURS]["tflops"], results["product_tflops"]["median"]
                measured = f"{tflops / ceiling:.0%}: {tflops:.0f} TFLOP/s against {ceiling:.0f}"
                target = f"{case['preset']}: 90% of the fp16 matrix product"
                verdicts.append((target, measured, tflops >= 0.9 * ceiling))
            verdicts += _lead(case, MMA, COMPILED, 1.3) + _lead(case, TRITON, COMPILED, 1.2)
    for way, most in (("graph replay", 100), ("plain call", 250)) if "single_image_us" in results else ():
        time = results["single_image_us"][way]["median"]
        verdicts.append((f"One image to its top pairs, as a {way}, in {most} µs", f"{time:.0f} µs", time <= most))
    if memory := [mib for by_batch in results["working_mib"].values() for mib in by_batch.values()]:
        verdicts.append(("Working memory under 64 MiB at any B", f"at most {max(memory):.0f} MiB", max(memory) < 64))
    distances = [case["contenders"] for case in results["cases"] if case["task"] == "distances"]
    if errors := [timed[name]["error"] for timed in distances for name in (OURS, MMA, TRITON) if name in timed]:
        verdicts.append(("fp16 RMD within 1e-3 of float64", f"at most {max(errors):.1e}", max(errors) < 1e-3))
    return verdicts
