"""Tries every backend, precision and instruction set of this machine against float64, and times it."""

import importlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import product
from typing import Any

import torch

from symnet_fast.model.presets import PRESETS
from symnet_fast.ops import backends
from symnet_fast.ops.qualification import child, verdicts
from symnet_fast.ops.qualification.trial import Shape, Trial, Verdict
from symnet_fast.progress import Progress, silent
from symnet_fast.workflows.info import describe_installation

_PRESET = PRESETS["mit-states"]
SHAPE = Shape(_PRESET.attributes, _PRESET.objects, _PRESET.architecture.embedding_dim, _PRESET.architecture.hidden_dim)

_FUSED_BACKENDS = {"cpu": ("cpu",), "cuda": ("cuda", "triton")}  # of each kind of device
_GPU_PRECISIONS = ("fp16", "bf16", "fp32")


@dataclass
class DeviceCheck:
    device: torch.device
    gpu: dict[str, str | int] | None
    unavailable: dict[str, str] = field(default_factory=dict)  # the reason for each fused backend that cannot run
    results: list[tuple[Trial, Verdict]] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        """Plain torch alone is no pass on a device that should have a fused backend."""
        fused = _FUSED_BACKENDS.get(self.device.type, ())
        has_none = bool(fused) and all(name in self.unavailable for name in fused)
        return not has_none and all(verdict.passed for _, verdict in self.results)


@dataclass(frozen=True)
class Check:
    installation: dict[str, Any]
    devices: list[DeviceCheck]

    @property
    def passed(self) -> bool:
        return all(device.passed for device in self.devices)


def run_check(device: str | None = None, progress: Progress = silent) -> Check:
    """On one device, or on the CPU and every GPU. It also repeats the trials that "auto" has saved as failures."""
    names = [device] if device else ["cpu", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    devices = [_survey(backends.find_device(name)) for name in names]
    planned = [(each, trial) for each in devices for trial in _trials(each)]
    for done, (each, trial) in enumerate(planned):
        progress(done, len(planned))
        each.results.append((trial, child.run_in_child(trial) if trial.timed else verdicts.try_again(trial)))
    return Check(describe_installation(), devices)


def _survey(device: torch.device) -> DeviceCheck:
    check = DeviceCheck(device, verdicts.describe_gpu(device) if device.type == "cuda" else None)
    for name in _FUSED_BACKENDS.get(device.type, ()):
        if reason := backends.why_unavailable(name, device, "fp32", SHAPE):
            check.unavailable[name] = reason
    return check


def _trials(check: DeviceCheck) -> Iterator[Trial]:
    device = str(check.device)
    usable = [name for name in _FUSED_BACKENDS.get(check.device.type, ()) if name not in check.unavailable]
    for name in usable:
        for instruction_set, precision in _cpu_kernels() if name == "cpu" else product([None], _GPU_PRECISIONS):
            yield Trial(name, device, precision, SHAPE, instruction_set, timed=True)
    yield Trial("torch", device, "fp32", SHAPE, timed=True)
    if check.gpu:
        yield from (trial for trial in verdicts.saved_failures(check.device) if trial.backend in usable)


def _cpu_kernels() -> list[tuple[str, str]]:
    """Each instruction set of this processor, with each precision that it has a kernel of its own for."""
    build = importlib.import_module("symnet_fast._C").build_info()
    supported = [name for name, facts in build["instruction_sets"].items() if facts["supported"]]
    return [(name, precision) for name in supported for precision in build["own_kernels"][name]]
