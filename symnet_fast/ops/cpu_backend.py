"""The C++ kernels, on torch's threads."""

import functools
import importlib

import torch

from symnet_fast.errors import warn
from symnet_fast.ops import native
from symnet_fast.ops.interface import Operators

PRECISIONS = ("fp32", "int8", "bf16")


def why_missing() -> str | None:
    if reason := native.load_operators():
        return reason
    try:
        importlib.import_module("symnet_fast._C").instruction_set()
    except (ImportError, ValueError) as error:
        return str(error)
    return None


def why_unsuitable(device: torch.device, precision: str, width: int) -> str | None:
    if device.type != "cpu" or precision not in PRECISIONS:
        return f"it runs fp32, int8 and bf16 on the CPU, not {precision} on {device}"
    return None


def operators(precision: str) -> Operators:
    ops = torch.ops.symnet_fast
    if precision != "fp32":
        _warn_of_failed_self_checks()
    others = (ops.moving_distances_packed, ops.transform_packed, ops.top_pairs, ops.top_pairs_among)
    return Operators(functools.partial(ops.pack_as.default, precision=precision), *(op.default for op in others))


def _warn_of_failed_self_checks() -> None:
    compiled = importlib.import_module("symnet_fast._C")
    for name, facts in compiled.build_info()["instruction_sets"].items():
        if facts["supported"] and not facts["automatic"]:
            warn(
                f"scoring on {compiled.instruction_set()}, because the {name} kernel failed its self-check. "
                "See `symnet check`"
            )
