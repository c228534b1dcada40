"""Writes the results as Markdown, with a verdict on each target."""

from typing import Any

OURS = "symnet_fast"
Verdict = tuple[str, str, bool]  # the target, what was measured, and whether that meets it

_SHARE_OF_PRODUCT_RATE = 0.9
_EVALUATION_MIB = 1e9 / 2**20
_MEMORY_NOISE_MIB = 8  # what the allocator may keep or return between equal calls


def heading(processor: str, results: dict[str, Any], verdicts: list[Verdict]) -> list[str]:
    return [
        f"# {processor} benchmark results",
        "",
        f"Written by `{results['command']}`. The method is in [docs/speed.md](../../docs/speed.md).",
        "",
        *(f"- {name}: {value}" for name, value in results["machine"].items()),
        "",
        "## Targets",
        "",
        "| Target | Measured | Met |",
        "|---|---|---|",
        *(f"| {target} | {measured} | {'yes' if met else 'NO'} |" for target, measured, met in verdicts),
        "",
    ]


def speed(result: dict[str, Any]) -> str:
    rate = result["images_per_s"]
    return f"{rate['median']:,.0f} ± {50 * (rate['q75'] - rate['q25']) / rate['median']:.0f}%"


def markdown(results: dict[str, Any]) -> str:
    cases = results["cases"]
    names = list(cases[0]["contenders"])

    def table(cell: Any) -> list[str]:
        rows = [[case["preset"], f"{case['batch']:,}", *(cell(case["contenders"][n]) for n in names)] for case in cases]
        return [
            f"| {' | '.join(row)} |" for row in (["Preset", "B", *names], ["---"] + ["--:"] * (len(names) + 1), *rows)
        ]

    lines = [
        *heading("CPU", results, _verdicts(results)),
        "## Images a second, features to RMD",
        "",
        f"The median of at least {results['rounds']} rounds, ± half the interquartile range.",
        "",
        *table(speed),
        "",
        "## Peak added memory in MiB, and RMD's relative error",
        "",
        *table(lambda result: f"{result['peak_mib']:.1f}, {result['error']:.0e}"),
    ]
    return "\n".join(lines) + "\n"


def _lead(case: dict[str, Any], rival: str) -> float:
    ours, theirs = (case["contenders"][name]["images_per_s"]["median"] for name in (OURS, rival))
    return ours / theirs


def _verdicts(results: dict[str, Any]) -> list[Verdict]:
    verdicts = []
    for case in (case for case in results["cases"] if case["product_gflops"]):
        ceiling, name = max((rate["median"], name) for name, rate in case["product_gflops"].items())
        gflops = case["contenders"][OURS]["gflops"]
        measured = (
            f"{gflops / ceiling:.0%}: {gflops:.0f} GFLOP/s against {ceiling:.0f} ({name}); "
            f"{_lead(case, 'as written'):.1f} times the model as written"
        )
        target = f"{_SHARE_OF_PRODUCT_RATE:.0%} of the fastest fp32 matrix product, at {case['preset']}"
        verdicts.append((target, measured, gflops >= _SHARE_OF_PRODUCT_RATE * ceiling))
    for rival in (name for name in results["cases"][0]["contenders"] if name.startswith("folded")):
        leads = [_lead(case, rival) for case in results["cases"]]
        verdicts.append(
            (f"Faster than {rival} in every case", f"{min(leads):.2f} to {max(leads):.2f} times", min(leads) > 1)
        )
    if memory := results.get("working_mib"):
        first, *rest = memory.values()
        measured = ", ".join(f"{mib:.1f} MiB at B = {int(images):,}" for images, mib in memory.items())
        verdicts.append(("Working memory independent of B", measured, max(rest) <= first + _MEMORY_NOISE_MIB))
    if run := results.get("evaluation"):
        target = f"Evaluating {run['images']:,} images over {run['pairs']:,} pairs adds under 1 GB"
        verdicts.append(
            (target, f"{run['peak_mib']:.0f} MiB, in {run['seconds']:.0f} s", run["peak_mib"] < _EVALUATION_MIB)
        )
    return verdicts
