"""Writes the GPU results as Markdown, with a verdict on each target, and as a plot."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from bench.gpu import cases
from bench.gpu.contenders import AS_WRITTEN, COMPILED, MMA, OURS, TRITON
from bench.report import Verdict, heading, speed


def markdown(results: dict[str, Any]) -> str:
    lines = [
        *heading("GPU", results, _verdicts(results)),
        "![Images a second](gpu.png)",
        "",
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
    return "\n".join(lines) + "\n"


def plot(results: dict[str, Any], path: Path) -> None:
    shown = [case for case in results["cases"] if case["batch"] == cases.LARGE]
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


def _lead(case: dict[str, Any], name: str, rival: str, least: float) -> Verdict:
    ours, theirs = (case["contenders"][each]["images_per_s"]["median"] for each in (name, rival))
    target = f"{case['preset']}, {case['task']}, B = {case['batch']:,}: {name} at {least:g} times {rival}"
    return target, f"{ours / theirs:.2f} times", ours >= least * theirs


def _verdicts(results: dict[str, Any]) -> list[Verdict]:
    verdicts = []
    for case in results["cases"]:
        if case["task"] == "top pairs":
            verdicts.append(_lead(case, OURS, COMPILED, 2))
            verdicts += [_lead(case, OURS, AS_WRITTEN, 30)] if AS_WRITTEN in case["contenders"] else []
        elif case["preset"] != cases.HEADLINE:
            verdicts.append(_lead(case, OURS, COMPILED, 1.5))
        elif case["batch"] == cases.LARGE:
            tflops, ceiling = case["contenders"][OURS]["tflops"], results["product_tflops"]["median"]
            measured = f"{tflops / ceiling:.0%}: {tflops:.0f} TFLOP/s against {ceiling:.0f}"
            verdicts.append((f"{case['preset']}: 90% of the fp16 matrix product", measured, tflops >= 0.9 * ceiling))
            verdicts += [_lead(case, MMA, COMPILED, 1.3), _lead(case, TRITON, COMPILED, 1.2)]
    for way, most in (("graph replay", 100), ("plain call", 250)):
        time = results["single_image_us"][way]["median"]
        verdicts.append((f"One image to its top pairs, as a {way}, in {most} µs", f"{time:.0f} µs", time <= most))
    memory = max(mib for by_batch in results["working_mib"].values() for mib in by_batch.values())
    verdicts.append(("Working memory under 64 MiB at any B", f"at most {memory:.0f} MiB", memory < 64))
    distances = [case["contenders"] for case in results["cases"] if case["task"] == "distances"]
    error = max(contenders[name]["error"] for contenders in distances for name in (OURS, MMA, TRITON))
    return [*verdicts, ("fp16 RMD within 1e-3 of float64", f"at most {error:.1e}", error < 1e-3)]
