"""Which backends can run here, why the others cannot, and which one "auto" means."""

import importlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from symnet_fast.errors import SymNetError, require_choice, warn
from symnet_fast.ops import cuda_backend, native, torch_backend, torch_fp16
from symnet_fast.ops.qualification import verdicts
from symnet_fast.ops.qualification.trial import Shape, Trial
from symnet_fast.ops.weights import PRECISIONS, TransformWeights

BACKENDS = ("cpu", "cuda", "triton", "torch")

_GPU_BACKENDS = ("cuda", "triton", "torch")  # fastest first

_warned: set[str] = set()


@dataclass(frozen=True)
class Backend:
    """`pack` takes weights in fp32, or in fp64 for that precision, and does any rounding itself."""

    name: str
    precision: str
    pack: Callable[..., list[Tensor]]
    moving_distances: Callable[[Tensor, Sequence[Tensor]], tuple[Tensor, Tensor]]
    transform: Callable[[Tensor, Tensor, Sequence[Tensor], bool], Tensor]
    top_pairs: Callable[[Tensor, Tensor, Tensor, int], tuple[Tensor, Tensor, Tensor]]

    def __reduce__(self) -> tuple[Callable[[str, str], "Backend"], tuple[str, str]]:
        """Operators cannot be pickled, so another process looks them up by name."""
        return _operators_of, (self.name, self.precision)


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


def why_missing(backend: str) -> str | None:
    """Why a backend cannot run on this machine at all, or None if it can."""
    if backend == "cpu":
        return native.load_operators() or _why_no_instruction_set()
    if backend == "cuda":
        return cuda_backend.why_missing()
    if backend == "triton":
        try:
            module = importlib.import_module("symnet_fast.ops.triton_backend")
        except ImportError as error:
            return f"Triton cannot be imported ({error}); it comes with the CUDA builds of torch on Linux"
        if not _triton_is_interpreted():
            return module.why_cannot_compile() if torch.cuda.is_available() else "torch finds no CUDA GPU"
    return None


def requested_on_gpu() -> list[str]:
    """The installed backends from the one in SYMNET_GPU_BACKEND on, which need no trial. Empty if it is unset."""
    if not (requested := os.environ.get("SYMNET_GPU_BACKEND")):
        return []
    require_choice("SYMNET_GPU_BACKEND", requested, _GPU_BACKENDS)
    if reason := why_missing(requested):
        raise SymNetError(f"SYMNET_GPU_BACKEND names the {requested!r} backend, which is unavailable: {reason}")
    return [backend for backend in _GPU_BACKENDS[_GPU_BACKENDS.index(requested) :] if not why_missing(backend)]


def for_training(device: torch.device) -> str:
    """What training asks for. No trial covers the backward kernels or the graphed step, so on a GPU they are opt-in."""
    return "torch" if device.type == "cuda" and not requested_on_gpu() else "auto"


def select(backend: str, device: torch.device, precision: str, shape: Shape = Shape()) -> Backend:
    """Never substitutes for a backend that was asked for by name."""
    require_choice("backend", backend, ("auto", *BACKENDS))
    require_choice("precision", precision, ("auto", *PRECISIONS))
    if backend == "auto" and device.type == "cuda":
        backend = automatic_on_gpu(device, precision, shape)
    elif backend == "auto":
        backend = "torch" if why_unsuitable("cpu", device, _precision_on("cpu", device, precision), 1) else "cpu"
        if backend == "cpu" and (reason := native.load_operators()):
            warn(f"scoring on the slower 'torch' backend, because {reason}")
            backend = "torch"
    precision = _precision_on(backend, device, precision)
    if reason := why_missing(backend) or why_unsuitable(backend, device, precision, shape.width):
        raise SymNetError(f"the {backend!r} backend is unavailable: {reason}")
    return _operators_of(backend, precision)


def automatic_on_gpu(
    device: torch.device, precision: str, shape: Shape, fused: Sequence[str] = ("cuda", "triton")
) -> str:
    """The first of the `fused` backends that has passed its trial on this GPU, or else "torch"."""
    if requested := requested_on_gpu():
        suitable = (
            name
            for name in requested
            if name in fused and not why_unsuitable(name, device, _precision_on(name, device, precision), shape.width)
        )
        return next(suitable, "torch")
    if precision == "fp64":  # which no fused kernel has
        return "torch"
    chosen, obstacles = "torch", []
    for name in fused:
        if not (obstacle := _why_unproven(name, device, _precision_on(name, device, precision), shape)):
            chosen = name
            break
        obstacles.append(obstacle)
    message = f"scoring on the slower {chosen!r} backend, because {'; and '.join(obstacles)}. See `symnet check`"
    if obstacles and message not in _warned:
        _warned.add(message)
        warn(message)
    return chosen


def _why_unproven(backend: str, device: torch.device, precision: str, shape: Shape) -> str | None:
    if reason := why_missing(backend) or why_unsuitable(backend, device, precision, shape.width):
        return f"{backend!r} is unavailable: {reason}"
    verdict = verdicts.verdict_on(Trial(backend, str(device), precision, shape))
    return None if verdict.passed else f"{backend!r} did not pass its trial in {precision}: {verdict.failure}"


def _precision_on(backend: str, device: torch.device, precision: str) -> str:
    if precision != "auto":
        return precision
    # Plain torch also rounds the products' results, so it is less accurate in fp16 than the fused kernels.
    return "fp16" if device.type == "cuda" and backend in ("cuda", "triton") else "fp32"


def _operators_of(backend: str, precision: str = "fp32") -> Backend:
    pack: Callable[..., list[Tensor]]
    if backend in ("cpu", "cuda"):
        ops = torch.ops.symnet_fast if backend == "cpu" else cuda_backend.kernels
        pack = ops.pack.default if backend == "cpu" else partial(ops.pack_as.default, precision=precision)
        overloads = (ops.moving_distances_packed, ops.transform_packed, ops.top_pairs)
        return Backend(backend, precision, pack, *(op.default for op in overloads))
    if backend == "triton":
        module = importlib.import_module("symnet_fast.ops.triton_backend")
        pack = partial(module.pack, operand_dtype=PRECISIONS[precision])
    elif precision == "fp16":
        module, pack = torch_fp16, torch_fp16.pack
    else:
        module, pack = torch_backend, _pack_in_bf16 if precision == "bf16" else torch_backend.pack
    return Backend(backend, precision, pack, module.moving_distances, module.transform, torch_backend.top_pairs)


def _pack_in_bf16(*plain: Tensor) -> list[Tensor]:
    return list(TransformWeights(*torch_backend.pack(*plain)).to(plain[0].device, torch.bfloat16))


def why_unsuitable(backend: str, device: torch.device, precision: str, width: int) -> str | None:
    if backend == "cpu" and (device.type, precision) != ("cpu", "fp32"):
        return f"it runs fp32 on the CPU, not {precision} on {device}"
    if backend == "cuda":
        return cuda_backend.why_unsuitable(device, precision, width)
    if backend == "triton":
        interpreted = _triton_is_interpreted()
        if device.type != "cuda" and not interpreted:
            return f"it needs a CUDA device, not {device}"
        if not interpreted and torch.cuda.get_device_capability(device) < (8, 0):
            return "it needs a GPU of sm_80 or later"
        # The interpreter stores bf16 as integers and multiplies them as such.
        if precision == "fp64" or (precision == "bf16" and interpreted):
            return f"it does not run {precision} here"
    return None


def _why_no_instruction_set() -> str | None:
    try:
        importlib.import_module("symnet_fast._C").instruction_set()
    except (ImportError, ValueError) as error:
        return str(error)
    return None


def _triton_is_interpreted() -> bool:
    return importlib.import_module("symnet_fast.kernels.fused_transform").INTERPRETED
