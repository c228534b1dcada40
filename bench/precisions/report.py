"""Writes the results as Markdown, with a verdict on each target."""

from typing import Any

from bench.report import OURS, Verdict, heading, speed

_FP32, _INT8, _BF16 = (f"{OURS} {precision}" for precision in ("fp32", "int8", "bf16"))
_LEAD_ON_RIVALS = 1.3
_GAINS = {  # over fp32, on each instruction set that has a target
    "avx2": {_INT8: 1.6},
    "avx-vnni": {_INT8: 3.3},
    "avx512-vnni": {_INT8: 3.3},
    "avx512-bf16": {_INT8: 3.3, _BF16: 1.7},
}


def markdown(results: dict[str, Any]) -> str:
    cases = results["cases"]
    names = list(cases[0]["contenders"])
    rows = [
        [
            case["preset"],
            f"{case['batch']:,}",
            *(f"{speed(result)}, {result['error']:.1e}" for result in case["contenders"].values()),
        ]
        for case in cases
    ]
    lines = [
        *heading("int8 and bf16", results, _verdicts(results)),
        "## Images a second from features to the top five pairs, and RMD's relative error",
        "",
        f"The median of {results['rounds']} rounds, ± half the interquartile range.",
        "",
        *(f"| {' | '.join(row)} |" for row in (["Preset", "B", *names], ["---"] + ["--:"] * (len(names) + 1), *rows)),
    ]
    return "\n".join(lines) + "\n"


def _rate(case: dict[str, Any], name: str) -> float:
    return case["contenders"][name]["images_per_s"]["median"]


def _verdicts(results: dict[str, Any]) -> list[Verdict]:
    verdicts = []
    for case in results["cases"]:
        where, contenders = f"{case['preset']}, B = {case['batch']:,}", case["contenders"]
        if (case["preset"], case["batch"]) == ("mit-states", 1024):
            for name, wanted in _GAINS.get(results["machine"]["Kernel"].split(",")[0], {}).items():
                gain = _rate(case, name) / _rate(case, _FP32)
                verdicts.append((f"{where}: {name} is {wanted} times fp32", f"{gain:.2f} times", gain >= wanted))
        _, rival = max((_rate(case, name), name) for name in contenders if not name.startswith(OURS))
        lead, errors = _rate(case, _INT8) / _rate(case, rival), [contenders[name]["error"] for name in (_INT8, rival)]
        measured = f"{lead:.2f} times {rival}; error {errors[0]:.1e} against {errors[1]:.1e}"
        if case["batch"] == 1:
            verdicts.append((f"{where}: int8 is ahead of every rival", measured, lead > 1))
        else:
            target = f"{where}: int8 is {_LEAD_ON_RIVALS} times the fastest rival, with a smaller error"
            verdicts.append((target, measured, lead >= _LEAD_ON_RIVALS and errors[0] < errors[1]))
    return verdicts
