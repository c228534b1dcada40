"""The child process of a trial. It takes the trial as JSON and its time limit, and reports on standard output."""

import json
import resource
import signal
import sys
from dataclasses import asdict

import torch

from symnet_fast.ops import backends
from symnet_fast.ops.qualification.child import REPORT_MARK
from symnet_fast.ops.qualification.comparison import Comparison, Disagreement
from symnet_fast.ops.qualification.trial import Trial, Verdict


def report(**facts: object) -> None:
    sys.stdout.write(f"\n{REPORT_MARK}{json.dumps(facts)}\n")
    sys.stdout.flush()


def judge(trial: Trial) -> Verdict:
    steps: list[str] = []

    def announce(step: str) -> None:
        steps.append(step)
        report(step=step)

    try:
        backend = backends.resolve(trial.device, trial.precision, trial.backend, backends.Work(trial.shape))
        comparison = Comparison(backend, trial.shape, announce)
        error = comparison.largest_error()
        return Verdict(error=error, images_per_second=comparison.images_per_second() if trial.timed else None)
    except Disagreement as disagreement:
        return Verdict(f"it gave wrong {steps[-1]}: {disagreement}")
    except Exception as error:  # the driver, torch and Triton's compiler each have their own
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
        if not steps:
            return Verdict(f"it could not start ({cause})", conclusive=False)
        lacks_room = isinstance(error, MemoryError | OSError) or "out of memory" in cause or "ALLOC_FAILED" in cause
        return Verdict(f"it failed during {steps[-1]} ({cause})", conclusive=not lacks_room)


if __name__ == "__main__":
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(int(sys.argv[2]))  # ends a hang even if the parent has been killed
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash must leave no huge file in the user's folder
    with torch.no_grad():
        report(verdict=asdict(judge(Trial.from_json(json.loads(sys.argv[1])))))
