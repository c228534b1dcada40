"""Turns the GPU results into tables, with a verdict on each target, and into a plot."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure as Plot

from bench.gpu import cases
from bench.gpu.contenders import AS_WRITTEN, COMPILED, MMA, OURS, TRITON
from bench.record import TARGETS, Figure, Row, Tables, verdict

Verdict = tuple[str, str, bool]  # the target, what was measured, and whether that meets it


def tables(results: dict[str, Any]) -> Tables:
    contenders: list[Row] = [
        {
            "Task": case["task"],
            "Shape": case["preset"],
            "Batch": f"{case['batch']:,}",
            "Contender": name,
            "Images/s": result["images_per_s"],
            "TFLOP/s": Figure(result["tflops"], style=".0f"),
            "Added MiB": Figure(result["peak_mib"], style=",.0f"),
            "Error": result["error"],
        }
        for case in results["cases"]
        for name, result in case["contenders"].items()
    ]
    return {
        "contenders": contenders,
        "product": [{"Product": f"fp16, {cases.PRODUCT_SIZE:,} square", "TFLOP/s": results["product_tflops"]}],
        "one-image": [{"Call": way, "µs": time} for way, time in results.get("single_image_us", {}).items()],
        "memory": [
            {"Shape": preset, **{f"B = {int(images):,}, MiB": Figure(mib) for images, mib in by_batch.items()}}
            for preset, by_batch in results["working_mib"].items()
        ],
        "failures": [
            {"Case": _title(case), "Contender": name, "Failure": why}
            for case in results["cases"]
            for name, why in case["failures"].items()
        ],
        TARGETS: [verdict(*judged) for judged in _verdicts(results)],
    }


def plot(results: dict[str, Any], path: Path) -> None:
    shown = [case for case in results["cases"] if case["batch"] == cases.LARGE and case["contenders"]]
    if not shown:
        return
    heights = [len(case["contenders"]) for case in shown]
    figure = Plot(figsize=(8, 0.24 * sum(heights) + 0.65 * len(shown) + 0.5), layout="constrained")
    for axes, case in zip(figure.subplots(len(shown), squeeze=False, height_ratios=heights)[:, 0], shown, strict=True):
        names = list(case["contenders"])
        millions = [result["images_per_s"].value / 1e6 for result in case["contenders"].values()]
        bars = axes.barh(names, millions, color=["0.65" if name in (AS_WRITTEN, COMPILED) else "C0" for name in names])
        axes.bar_label(bars, fmt="%.3g", padding=3)
        axes.margins(x=0.12)
        axes.set_title(f"{case['preset']}, {case['task']}", loc="left", fontsize=10)
    figure.supxlabel(f"Millions of images a second at B = {cases.LARGE:,}", fontsize=10)
    figure.savefig(path, dpi=110)


def _title(case: dict[str, Any]) -> str:
    return f"{case['preset']}, {case['task']}, B = {case['batch']:,}"


def _lead(case: dict[str, Any], name: str, rival: str, least: float) -> list[Verdict]:
    """Nothing unless both were timed."""
    if not {name, rival} <= case["contenders"].keys():
        return []
    ours, theirs = (case["contenders"][each]["images_per_s"].value for each in (name, rival))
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
                tflops, ceiling = case["contenders"][OURS]["tflops"], results["product_tflops"].value
                measured = f"{tflops / ceiling:.0%}: {tflops:.0f} TFLOP/s against {ceiling:.0f}"
                target = f"{case['preset']}: 90% of the fp16 matrix product"
                verdicts.append((target, measured, tflops >= 0.9 * ceiling))
            verdicts += _lead(case, MMA, COMPILED, 1.3) + _lead(case, TRITON, COMPILED, 1.2)
    for way, most in (("graph replay", 100), ("plain call", 250)) if "single_image_us" in results else ():
        time = results["single_image_us"][way].value
        verdicts.append((f"One image to its top pairs, as a {way}, in {most} µs", f"{time:.0f} µs", time <= most))
    if memory := [mib for by_batch in results["working_mib"].values() for mib in by_batch.values()]:
        verdicts.append(("Working memory under 64 MiB at any B", f"at most {max(memory):.0f} MiB", max(memory) < 64))
    distances = [case["contenders"] for case in results["cases"] if case["task"] == "distances"]
    if errors := [timed[name]["error"].value for timed in distances for name in (OURS, MMA, TRITON) if name in timed]:
        verdicts.append(("fp16 RMD within 1e-3 of float64", f"at most {max(errors):.1e}", max(errors) < 1e-3))
    return verdicts
