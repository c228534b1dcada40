"""The results of `symnet check`, as text and as JSON."""

from typing import Any

from symnet_fast.cli.reports import installation_report
from symnet_fast.ops.qualification.trial import Trial, Verdict
from symnet_fast.workflows.check import SHAPE, Check, DeviceCheck


def check_report(check: Check) -> str:
    lines = [installation_report(check.installation)]
    for device in check.devices:
        lines += ["", _title(device), f"  {'Backend':<17}{'Precision':<11}{'Error':>7}{'Images/s':>12}  Result"]
        lines += [_row(trial, verdict) for trial, verdict in device.results]
        lines += [f"  {name:<17}unavailable: {reason}" for name, reason in device.unavailable.items()]
    lines += ["", f"Errors are relative to float64. Speeds are from embeddings to distances, at {SHAPE}."]
    lines.append("Passed." if check.passed else "FAILED.")
    return "\n".join(lines)


def check_json(check: Check) -> dict[str, Any]:
    devices = [
        {
            "device": str(device.device),
            "passed": device.passed,
            "gpu": device.gpu,
            "unavailable": device.unavailable,
            "trials": [_trial_json(trial, verdict) for trial, verdict in device.results],
        }
        for device in check.devices
    ]
    return {"passed": check.passed, "installation": check.installation, "devices": devices}


def _title(check: DeviceCheck) -> str:
    if check.gpu is None:
        return str(check.device)
    gpu = "{name}, {capability}, {multiprocessors} multiprocessors, driver {driver}".format_map(check.gpu)
    return f"{check.device}: {gpu}"


def _row(trial: Trial, verdict: Verdict) -> str:
    name = f"{trial.backend} {trial.instruction_set or ''}"
    error = "" if verdict.error is None else f"{verdict.error:.1e}"
    speed = "" if verdict.images_per_second is None else f"{verdict.images_per_second:,.0f}"
    result = "passed" if verdict.passed else f"FAILED: {verdict.failure}"
    note = "" if trial.timed else f" (an earlier failure at {trial.shape}, tried again)"
    return f"  {name:<17}{trial.precision:<11}{error:>7}{speed:>12}  {result}{note}"


def _trial_json(trial: Trial, verdict: Verdict) -> dict[str, Any]:
    return {
        "backend": trial.backend,
        "instruction_set": trial.instruction_set,
        "precision": trial.precision,
        "shape": trial.shape._asdict(),
        "passed": verdict.passed,
        "failure": verdict.failure,
        "error": verdict.error,
        "images_per_second": verdict.images_per_second,
    }
