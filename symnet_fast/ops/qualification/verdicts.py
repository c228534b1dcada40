"""Keeps each verdict on a GPU backend, so that a GPU, driver, build, precision and shape are tried only once."""

import functools
import hashlib
import importlib
import json
import re
import threading
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import asdict, replace
from pathlib import Path

import filelock
import torch

from symnet_fast.cache import cache_folders, writable_cache_folder
from symnet_fast.errors import SymNetError
from symnet_fast.files import replacing
from symnet_fast.ops import native
from symnet_fast.ops.qualification import child
from symnet_fast.ops.qualification.trial import Trial, Verdict

_FOLDER = "gpu-trials"

_in_this_process: dict[Trial, Verdict] = {}
_lock = threading.Lock()


def verdict_on(trial: Trial) -> Verdict:
    if trial not in _in_this_process:
        with _lock:
            if trial not in _in_this_process:
                _in_this_process[trial] = _saved(trial) or _run_once(trial)
    return _in_this_process[trial]


def try_again(trial: Trial) -> Verdict:
    """Replaces the saved verdict."""
    verdict = _in_this_process[trial] = child.run_in_child(trial)
    _save(trial, verdict)
    return verdict


def saved_failures(device: torch.device) -> Iterator[Trial]:
    """Those that keep "auto" from a backend on this GPU now."""
    files = {path.name: path for folder in cache_folders(_FOLDER) for path in folder.glob("*.json")}
    for name, path in sorted(files.items()):
        if (record := _read(path)) is not None:
            trial = replace(record[0], device=str(device))
            with suppress(ImportError):  # of a Triton that has been removed since
                if name == _file_name(trial) and (verdict := _saved(trial)) and not verdict.passed:
                    yield trial


def describe_gpu(device: torch.device) -> dict[str, str | int]:
    """GPUs of one model share their verdicts."""
    gpu = torch.cuda.get_device_properties(device)
    return {
        "name": gpu.name,
        "capability": f"sm_{gpu.major}{gpu.minor}",
        "multiprocessors": gpu.multi_processor_count,
        "driver": _driver(),
    }


def _run_once(trial: Trial) -> Verdict:
    """Of processes that start together, one runs the trial and the others wait for its verdict."""
    with ExitStack() as stack:
        # Without the lock, the worst that happens is that the trial runs twice.
        with suppress(OSError, NotImplementedError):
            lock = writable_cache_folder(_FOLDER) / f"{_file_name(trial)}.lock"
            stack.enter_context(filelock.FileLock(lock, timeout=child.TIME_LIMIT_SECONDS + 30))
        return _saved(trial) or try_again(trial)


def _saved(trial: Trial) -> Verdict | None:
    """A read-only cache, such as one in a container's image, still counts. A spare one is newer, so it comes first."""
    records = (_read(folder / _file_name(trial)) for folder in reversed(cache_folders(_FOLDER)))
    return next((record[1] for record in records if record is not None), None)


def _read(path: Path) -> tuple[Trial, Verdict] | None:
    with suppress(OSError, ValueError, KeyError, TypeError):  # a damaged file only costs another trial
        record = json.loads(path.read_bytes())
        return Trial.from_json(record["trial"]), Verdict(record["failure"])
    return None


def _save(trial: Trial, verdict: Verdict) -> None:
    if not verdict.conclusive:
        return
    record = {"trial": asdict(trial), "failure": verdict.failure, "circumstances": _circumstances(trial)}
    # With nowhere to write, each process runs its own trial.
    with suppress(OSError, SymNetError), replacing(writable_cache_folder(_FOLDER) / _file_name(trial)) as partial:
        partial.write_text(json.dumps(record, indent=1))


def _file_name(trial: Trial) -> str:
    facts = [trial.backend, trial.precision, trial.shape, _circumstances(trial)]
    return f"{hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]}.json"


def _circumstances(trial: Trial) -> dict[str, str | int]:
    facts = describe_gpu(torch.device(trial.device)) | {"torch": str(torch.__version__), "build": _build_digest()}
    if trial.backend == "triton":
        facts["triton"] = importlib.import_module("triton").__version__
    return facts


@functools.cache
def _build_digest() -> str:
    """Of the CUDA library, the Triton kernels, and the Python that launches and tries them."""
    packages = (importlib.import_module(f"symnet_fast.{name}") for name in ("ops", "kernels"))
    sources = [path for package in packages for path in sorted(Path(package.__path__[0]).rglob("*.py"))]
    digest = hashlib.sha256()
    for path in filter(None, [native.library_path("cuda"), *sources]):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _driver() -> str:
    """The version in the name of the driver library that this process has loaded. CUDA's own calls give only 13.0."""
    with suppress(OSError):
        if found := re.search(rb"/libcuda\.so\.([\d.]+)", Path("/proc/self/maps").read_bytes()):
            return found[1].decode()
    return "unknown"
