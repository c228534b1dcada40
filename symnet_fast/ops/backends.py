"""The one place where a device, a precision and a backend are decided."""

import os
from dataclasses import dataclass
from typing import Any, get_args

import torch

from symnet_fast.errors import SymNetError, require_choice, warn
from symnet_fast.ops import cpu_backend, cuda_backend, native, torch_backend, triton_backend
from symnet_fast.ops.interface import BackendModule, Operators
from symnet_fast.ops.qualification import verdicts
from symnet_fast.ops.qualification.trial import Shape, Trial
from symnet_fast.ops.weights import PRECISIONS, accumulator_dtype
from symnet_fast.options.choices import BackendName, Precision

BACKENDS: dict[str, BackendModule] = {
    "cpu": cpu_backend,
    "cuda": cuda_backend,
    "triton": triton_backend,
    "torch": torch_backend,
}
GPU_KERNELS = ("cuda", "triton")  # fastest first

_warned: set[str] = set()


@dataclass(frozen=True)
class Work:
    """What the choice depends on, besides the user's options."""

    shape: Shape | None = Shape()  # None for a model that has no transforms
    unfused: str | None = None  # what the model has that no fused kernel does
    training: bool = False  # no trial covers the backward kernels or the graphed step, so on a GPU they are opt-in
    gpu_kernels: tuple[str, ...] = GPU_KERNELS  # those that have the operators in question


@dataclass(frozen=True)
class Backend:
    name: str
    precision: str
    device: torch.device
    operators: Operators

    @property
    def dtype(self) -> torch.dtype:
        """Of everything but the operands of the products."""
        return accumulator_dtype(PRECISIONS[self.precision])

    @property
    def rounds_layers(self) -> bool:
        """Whether the embedder and the heads run in 16-bit integers."""
        return self.name == "cpu" and self.precision != "fp32"

    def __reduce__(self) -> tuple[Any, ...]:
        """Operators cannot be pickled, so another process looks them up by name."""
        return _operators_of, (self.name, self.precision, self.device)


def resolve(device: str | torch.device, precision: str, backend: str, work: Work = Work()) -> Backend:
    """Never substitutes for a backend that was asked for by name."""
    require_choice("backend", backend, get_args(BackendName))
    require_choice("precision", precision, get_args(Precision))
    device = find_device(device)
    if work.shape is None or work.unfused:
        if backend not in ("auto", "torch") or precision not in ("auto", "fp32", "fp64"):
            cause = work.unfused or "no SymNet"
            raise SymNetError(f"a model with {cause} runs only on the 'torch' backend, in fp32 or fp64")
        if backend == "auto" and work.unfused and not work.training:
            warn(f"scoring on the slower 'torch' backend, because no fused kernel has {work.unfused}")
        backend = "torch"
    elif precision == "int8":
        if backend not in ("auto", "cpu") or device.type != "cpu":
            asked = f"the {backend!r} backend" if device.type == "cpu" else str(device)
            raise SymNetError(f"int8 runs only on the CPU's own kernels, not on {asked}; change one of the two")
        backend = "cpu"
    elif backend == "auto" and device.type == "cuda":
        backend = _automatic_on_gpu(device, precision, work, work.shape)
    elif backend == "auto":
        backend = _automatic_elsewhere(device, precision)
    if reason := why_unavailable(backend, device, precision, work.shape or Shape()):
        raise SymNetError(f"the {backend!r} backend is unavailable: {reason}")
    return _operators_of(backend, _precision_on(backend, device, precision), device)


def find_device(name: str | torch.device) -> torch.device:
    """The device with its index filled in, once it has been shown to work."""
    try:
        device = torch.empty(0, device=name).device
    except (AssertionError, ImportError, RuntimeError) as error:  # torch's choice depends on the kind of device
        reason = str(error).splitlines()[0].split(". ")[0]
        raise SymNetError(f"cannot use the device {str(name)!r} ({reason}); use 'cpu', or see `symnet info`") from error
    if device.type == "meta":
        raise SymNetError("the device 'meta' holds no data; use 'cpu' or a GPU")
    return device


def _automatic_elsewhere(device: torch.device, precision: str) -> str:
    if cpu_backend.why_unsuitable(device, _precision_on("cpu", device, precision), 1):
        return "torch"
    if reason := native.load_operators():
        warn(f"scoring on the slower 'torch' backend, because {reason}")
        return "torch"
    return "cpu"


def _automatic_on_gpu(device: torch.device, precision: str, work: Work, shape: Shape) -> str:
    """The first that has passed its trial on this GPU, or with SYMNET_GPU_BACKEND, the first from there that suits."""
    if requested := os.environ.get("SYMNET_GPU_BACKEND"):
        require_choice("SYMNET_GPU_BACKEND", requested, order := (*GPU_KERNELS, "torch"))
        if reason := BACKENDS[requested].why_missing():
            raise SymNetError(f"SYMNET_GPU_BACKEND names the {requested!r} backend, which is unavailable: {reason}")
        allowed = (name for name in order[order.index(requested) :] if name in work.gpu_kernels)
        return next((name for name in allowed if not why_unavailable(name, device, precision, shape)), "torch")
    if work.training or precision == "fp64":  # which no fused kernel has
        return "torch"
    chosen, obstacles = "torch", []
    for name in work.gpu_kernels:
        if not (obstacle := _why_unproven(name, device, precision, shape)):
            chosen = name
            break
        obstacles.append(obstacle)
    message = f"scoring on the slower {chosen!r} backend, because {'; and '.join(obstacles)}. See `symnet check`"
    if obstacles and message not in _warned:
        _warned.add(message)
        warn(message)
    return chosen


def _why_unproven(backend: str, device: torch.device, precision: str, shape: Shape) -> str | None:
    if reason := why_unavailable(backend, device, precision, shape):
        return f"{backend!r} is unavailable: {reason}"
    trial = Trial(backend, str(device), _precision_on(backend, device, precision), shape)
    failure = verdicts.verdict_on(trial).failure
    return failure and f"{backend!r} did not pass its trial in {trial.precision}: {failure}"


def why_unavailable(backend: str, device: torch.device, precision: str, shape: Shape) -> str | None:
    module = BACKENDS[backend]
    return module.why_missing() or module.why_unsuitable(device, _precision_on(backend, device, precision), shape.width)


def _precision_on(backend: str, device: torch.device, precision: str) -> str:
    if precision != "auto":
        return precision
    # Plain torch also rounds the products' results, so it is less accurate in fp16 than the fused kernels.
    return "fp16" if device.type == "cuda" and backend in GPU_KERNELS else "fp32"


def _operators_of(backend: str, precision: str, device: torch.device | None = None) -> Backend:
    """Pickles name this function, and those of 0.1.0 give it no device."""
    return Backend(backend, precision, device or torch.device("cpu"), BACKENDS[backend].operators(precision))
