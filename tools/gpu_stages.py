"""Runs stages of the GPU tests and benchmarks; `make gpu` calls it. Each builds what it needs and ends in ten minutes.

It imports nothing of the package, which its first step builds.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
STAGE_SECONDS, TEST_SECONDS = 570, 200
MOST_WORKERS = 12  # each has a CUDA context, and Triton compiles on them side by side

_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


@dataclass(frozen=True)
class Step:
    name: str
    command: Sequence[str]
    environment: dict[str, str] = field(default_factory=dict)
    spare_seconds: int = 0  # of the stage's time, kept for the steps after it
    required: bool = False  # by the steps after it


def tests(markers: str, results: Path, spare_seconds: int = 0, paths: Sequence[str] = ()) -> Step:
    """A test that hangs or crashes costs only its worker, which is replaced."""
    workers = min(len(os.sched_getaffinity(0)), MOST_WORKERS)
    options = ["-q", "-p", "gpu_run", f"--results={results}", "-m", markers, f"-n{workers}", "--dist=worksteal"]
    limits = [f"--timeout={TEST_SECONDS}", "--timeout-method=thread", "--max-worker-restart=1000"]
    return Step("tests", python("pytest", *options, *limits, *paths), _ONE_THREAD, spare_seconds)


def python(module: str, *arguments: str) -> list[str]:
    return [sys.executable, "-P", "-m", module, *arguments]  # without -P, the checkout would hide the build


def stages(folder: Path) -> dict[str, list[Step]]:
    def saving(name: str) -> list[str]:
        return ["--results", str(folder), "--save-as", f"gpu-{name}"]

    def benchmark(name: str, *options: str) -> Step:
        return Step("benchmark", python("bench", "gpu", *options, *saving(name)))

    training = python("bench", "training", "--device", "cuda", *saving("training"))
    sanitizer = os.environ.get("COMPUTE_SANITIZER") or shutil.which("compute-sanitizer")
    memcheck = [sanitizer or "/usr/local/cuda/bin/compute-sanitizer", "--tool", "memcheck", "--error-exitcode", "1"]
    return {
        "first": [tests("decisive", folder / "first.jsonl", spare_seconds=120), benchmark("headline", "--headline")],
        "cuda": [
            tests("cuda and not decisive and not job", folder / "cuda.jsonl", spare_seconds=180),
            Step("memcheck", [*memcheck, "build/gpu/tests/native/check_cuda"]),
        ],
        "triton": [tests("gpu and not cuda and not decisive and not job", folder / "triton.jsonl")],
        "jobs": [tests("job and not decisive", folder / "jobs.jsonl")],
        "check": [Step("check", python("symnet_fast", "check", "--device", "cuda"))],
        "mit-states": [benchmark("mit-states", "--presets", "mit-states")],
        "cgqa": [benchmark("cgqa", "--presets", "cgqa")],
        "other-shapes": [benchmark("other-shapes", "--presets", "ut-zappos", "apy", "sun")],
        "training": [Step("benchmark", training, {"SYMNET_GPU_BACKEND": "cuda"})],
    }


def run_stage(name: str, steps: Sequence[Step], folder: Path, seconds: float = STAGE_SECONDS) -> bool:
    """Output goes straight to NAME.log and outcomes to NAME.jsonl, so a run that is cut short keeps what it had."""
    deadline, passed = time.monotonic() + seconds, True
    log, results = folder / f"{name}.log", folder / f"{name}.jsonl"
    for path in (log, results):
        path.write_bytes(b"")
    for step in steps:
        started, first_byte = time.monotonic(), log.stat().st_size
        outcome = _run_step(step, log, deadline - started - step.spare_seconds)
        record = {"step": step.name, "outcome": outcome, "seconds": round(time.monotonic() - started)}
        with results.open("a") as file:
            print(json.dumps(record), file=file)
        if outcome != "passed" or not step.required:
            print(*log.read_bytes()[first_byte:].decode(errors="replace").splitlines()[-40:], sep="\n")
        print(f"== {name}, {step.name}: {outcome} in {record['seconds']} s", flush=True)
        passed &= outcome == "passed"
        if step.required and not passed:
            break
    return passed


def _run_step(step: Step, log: Path, seconds: float) -> str:
    paths = [ROOT / "build/gpu/site", ROOT, ROOT / "tests", *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, paths)), "PYTHONUNBUFFERED": "1"}
    with log.open("ab") as output:
        try:
            process = subprocess.Popen(
                step.command,
                cwd=ROOT,
                env=environment | step.environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
            )
        except OSError as error:
            return f"could not start ({error})"
    try:
        return "passed" if process.wait(max(seconds, 0)) == 0 else "failed"
    except subprocess.TimeoutExpired:
        return "ran out of time"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # its workers too, which would hold the GPU


def main() -> None:
    names = list(stages(Path()))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"by default all of: {', '.join(names)}")
    parser.add_argument("--results", type=Path, required=True, help="a folder")
    options = parser.parse_args()
    if unknown := set(options.stages) - set(names):
        parser.error(f"unknown stage {min(unknown)!r}; choose from {', '.join(names)}")
    (folder := options.results.resolve()).mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the running step is ended too
    build = Step("build", ["make", "gpu-build", f"PYTHON={sys.executable}"], required=True)
    failed = [name for name in options.stages or names if not run_stage(name, [build, *stages(folder)[name]], folder)]
    sys.exit(f"These stages failed: {', '.join(failed)}. Their logs are in {folder}." if failed else 0)


if __name__ == "__main__":
    main()
