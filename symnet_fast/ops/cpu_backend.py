"""The C++ kernels, on torch's threads."""

import importlib

import torch

from symnet_fast.ops import native
from symnet_fast.ops.interface import Operators


def why_missing() -> str | None:
    if reason := native.load_operators():
        return reason
    try:
        importlib.import_module("symnet_fast._C").instruction_set()
    except (ImportError, ValueError) as error:
        return str(error)
    return None


def why_unsuitable(device: torch.device, precision: str, width: int) -> str | None:
    if (device.type, precision) != ("cpu", "fp32"):
        return f"it runs fp32 on the CPU, not {precision} on {device}"
    return None


def operators(precision: str) -> Operators:
    ops = torch.ops.symnet_fast
    return Operators(
        *(op.default for op in (ops.pack, ops.moving_distances_packed, ops.transform_packed, ops.top_pairs))
    )
