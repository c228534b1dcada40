"""Runs a trial in a process of its own, where a hang, a crash or a sticky CUDA error cannot reach the caller."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from symnet_fast.ops.qualification.trial import Trial, Verdict

TIME_LIMIT_SECONDS = 300  # Triton compiles a dozen kernels, and the driver compiles ours for a GPU newer than the build
REPORT_MARK = "symnet_fast trial: "  # libraries print too

_GRACE_SECONDS = 5
_FROM_OUTSIDE = (signal.SIGHUP, signal.SIGINT, signal.SIGKILL, signal.SIGTERM)


def run_in_child(trial: Trial) -> Verdict:
    if getattr(sys, "frozen", False) or not sys.executable:  # a frozen program would start itself again
        return Verdict("it could not start (this program has no Python interpreter to run)", conclusive=False)
    # A new interpreter, not multiprocessing, which would run the user's script again or inherit its CUDA state.
    command = [sys.executable, "-P", "-m", str(__package__), json.dumps(asdict(trial))]
    try:
        process = subprocess.Popen(
            [*command, str(TIME_LIMIT_SECONDS + _GRACE_SECONDS)],
            env=_environment(trial),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
    except OSError as error:
        return Verdict(f"it could not start ({error})", conclusive=False)
    try:
        output, status = process.communicate(timeout=TIME_LIMIT_SECONDS)[0], process.returncode
    except subprocess.TimeoutExpired as expired:
        output, status = expired.output or b"", None
    finally:
        _stop(process)
    return _verdict_in(output.decode(errors="replace"), status)


def _environment(trial: Trial) -> dict[str, str]:
    """The child must import this very package, wherever the program found it."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)}
    return environment | ({"SYMNET_CPU_ISA": trial.instruction_set} if trial.instruction_set else {})


def _stop(process: subprocess.Popen[bytes]) -> None:
    """A process that is stuck in the driver may outlive even a kill, so the wait for it is short."""
    process.kill()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_GRACE_SECONDS)
    assert process.stdout is not None
    process.stdout.close()


def _verdict_in(output: str, status: int | None) -> Verdict:
    """`status` is None for a child that ran out of time."""
    reported: dict[str, Any] = {}
    last_words = ""
    for line in filter(str.strip, output.splitlines()):
        if line.startswith(REPORT_MARK):
            reported |= json.JSONDecoder().raw_decode(line, len(REPORT_MARK))[0]
            last_words = ""
        else:
            last_words = f" ({line.strip()[:200]})"
    if "verdict" in reported:
        return Verdict(**reported["verdict"])
    began = "step" in reported
    when = f"during {reported['step']}" if began else "before the kernels ran"
    if status is None:
        return Verdict(f"it was stopped after {TIME_LIMIT_SECONDS} s, {when}", conclusive=began)
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    return Verdict(f"it crashed {when}: {how}{last_words}", conclusive=began and -status not in _FROM_OUTSIDE)
