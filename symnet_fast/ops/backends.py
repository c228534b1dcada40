"""Which backends can run here, why the others cannot, and which one "auto" means."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from symnet_fast.errors import SymNetError, require_choice, warn
from symnet_fast.ops import native, torch_backend

BACKENDS = ("cpu", "cuda", "triton", "torch")
PRECISIONS = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16, "fp64": torch.float64}


@dataclass(frozen=True)
class Backend:
    name: str
    pack: Callable[..., list[Tensor]]
    moving_distances: Callable[[Tensor, Sequence[Tensor]], tuple[Tensor, Tensor]]
    transform: Callable[[Tensor, Tensor, Sequence[Tensor], bool], Tensor]
    top_pairs: Callable[[Tensor, Tensor, Tensor, int], tuple[Tensor, Tensor, Tensor]]

    def __reduce__(self) -> tuple[Callable[[str], "Backend"], tuple[str]]:
        """Operators cannot be pickled, so another process looks them up by name."""
        return _operators_of, (self.name,)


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
        return "this release has no CUDA C++ kernels"
    if backend == "triton":
        try:
            importlib.import_module("symnet_fast.ops.triton_backend")
        except ImportError as error:
            return f"Triton cannot be imported ({error}); it comes with the CUDA builds of torch on Linux"
        if not (torch.cuda.is_available() or _triton_is_interpreted()):
            return "torch finds no CUDA GPU"
    return None


def select(backend: str, device: torch.device, precision: str) -> Backend:
    """Never substitutes for a backend that was asked for by name."""
    require_choice("backend", backend, ("auto", *BACKENDS))
    if backend == "auto":
        # Triton is left out until its kernel has been tested on a GPU.
        backend = "torch" if _why_unsuitable("cpu", device, precision) else "cpu"
        if backend == "cpu" and (reason := native.load_operators()):
            warn(f"scoring on the slower 'torch' backend, because {reason}")
            backend = "torch"
    if reason := why_missing(backend) or _why_unsuitable(backend, device, precision):
        raise SymNetError(f"the {backend!r} backend is unavailable: {reason}")
    return _operators_of(backend)


def _operators_of(backend: str) -> Backend:
    if backend == "cpu":
        ops = torch.ops.symnet_fast
        overloads = (ops.pack, ops.moving_distances_packed, ops.transform_packed, ops.top_pairs)
        return Backend(backend, *(op.default for op in overloads))
    module = importlib.import_module(f"symnet_fast.ops.{backend}_backend")
    return Backend(backend, torch_backend.pack, module.moving_distances, module.transform, torch_backend.top_pairs)


def _why_unsuitable(backend: str, device: torch.device, precision: str) -> str | None:
    if backend == "cpu" and (device.type, precision) != ("cpu", "fp32"):
        return f"it runs fp32 on the CPU, not {precision} on {device}"
    if backend == "triton":
        if device.type != "cuda" and not _triton_is_interpreted():
            return f"it needs a CUDA device, not {device}"
        # The interpreter stores bf16 as integers and multiplies them as such.
        if precision == "fp64" or (precision == "bf16" and _triton_is_interpreted()):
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
