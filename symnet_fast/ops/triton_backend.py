"""The Triton kernels: where they can run. Triton is imported only when someone asks."""

import functools
import importlib
import subprocess
from pathlib import Path
from typing import Any

import torch

from symnet_fast.cache import can_write_in, writable_cache_folder
from symnet_fast.ops import torch_operators
from symnet_fast.ops.interface import Operators
from symnet_fast.ops.weights import PRECISIONS


def why_missing() -> str | None:
    try:
        kernels()
    except ImportError as error:
        return f"Triton cannot be imported ({error}); it comes with the CUDA builds of torch on Linux"
    if is_interpreted():
        return None
    return _why_cannot_compile() if torch.cuda.is_available() else "torch finds no CUDA GPU"


def why_unsuitable(device: torch.device, precision: str, width: int) -> str | None:
    if device.type != "cuda" and not is_interpreted():
        return f"it needs a CUDA device, not {device}"
    if not is_interpreted() and torch.cuda.get_device_capability(device) < (8, 0):
        return "it needs a GPU of sm_80 or later"
    # The interpreter stores bf16 as integers and multiplies them as such.
    if precision == "fp64" or (precision == "bf16" and is_interpreted()):
        return f"it does not run {precision} here"
    return None


def operators(precision: str) -> Operators:
    pack = functools.partial(kernels().pack, operand_dtype=PRECISIONS[precision])
    ranking = torch_operators.top_pairs, torch_operators.top_pairs_among
    return Operators(pack, kernels().moving_distances, kernels().transform, *ranking)


def kernels() -> Any:
    return importlib.import_module("symnet_fast.ops.triton_operators")


def is_interpreted() -> bool:
    return importlib.import_module("symnet_fast.kernels.fused_transform").INTERPRETED


@functools.cache
def _why_cannot_compile() -> str | None:
    """Triton builds a C extension on first use, and keeps that and every kernel on disk."""
    triton = importlib.import_module("triton")
    try:
        if not can_write_in(Path(triton.knobs.cache.dir)):
            triton.knobs.cache.dir = str(writable_cache_folder("triton"))
        triton.runtime.driver.active.utils  # noqa: B018  (reading it builds the extension)
    except (AssertionError, ImportError, OSError, RuntimeError, subprocess.CalledProcessError) as error:
        cause = "the compiler failed" if isinstance(error, subprocess.CalledProcessError) else str(error).strip()
        return (
            f"Triton cannot build its launcher ({cause.partition(chr(10))[0]}); "
            "at run time it needs a C compiler, on PATH or in CC, and Python's headers"
        )
    return None
