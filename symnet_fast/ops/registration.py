"""The Python half of `torch.ops.symnet_fast`: fake kernels, and plain torch where C++ does not run."""

import warnings
from functools import partial
from typing import Any

import torch
from torch import Tensor

from symnet_fast.ops import autograd, fakes, gpu_routing, torch_operators
from symnet_fast.ops.checks import check_weights
from symnet_fast.ops.weights import round_up

_PANEL = 16  # as in csrc/cpu/layout.h

_library = torch.library.Library("symnet_fast", "IMPL")


def register() -> None:
    rules: dict[str, tuple[Any, Any]] = {
        "pack": (torch_operators.pack, _fake_pack),
        "moving_distances_packed": (torch_operators.moving_distances, fakes.moving_distances),
        "transform_packed": (torch_operators.transform, fakes.transform),
        "moving_distances": (
            lambda f, *plain: torch_operators.moving_distances(f, plain),
            lambda f, *plain: fakes.moving_distances(f, check_weights(plain)),
        ),
        "transform": (
            lambda f, attribute, *rest: torch_operators.transform(f, attribute, rest[:-1], rest[-1]),
            lambda f, attribute, *rest: fakes.transform(f, attribute, check_weights(rest[:-1]), rest[-1]),
        ),
        "top_pairs": (torch_operators.top_pairs, fakes.top_pairs),
    }
    for name, (other_devices, fake) in rules.items():
        torch.library.impl(f"symnet_fast::{name}", "default", other_devices)
        torch.library.register_fake(f"symnet_fast::{name}", fake)
        with warnings.catch_warnings():  # this replaces the CUDA library's own entry, on purpose
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            _library.impl(name, torch.no_grad()(getattr(gpu_routing, name)), "CUDA")
    for name in ("moving_distances", "transform"):
        _library.impl(name, partial(_select_by_dtype, name, rules[name][0]), "BackendSelect", with_keyset=True)
    for name in ("pack", "moving_distances_packed", "transform_packed", "top_pairs"):
        # Without this, torch marks the results as needing a gradient and then leaves their share out.
        for key in ("AutogradCPU", "AutogradCUDA"):
            _library.impl(name, torch.library.fallthrough_kernel, key)
    autograd.register()


def _select_by_dtype(name: str, plain_torch: Any, keys: Any, f: Tensor, *rest: Any) -> Any:
    """The C++ kernels take float32 only, and the dispatcher does not look at dtypes."""
    if f.is_cpu and f.dtype != torch.float32:
        return plain_torch(f, *rest)
    operator = getattr(torch.ops.symnet_fast, name).default
    return operator.redispatch(keys.remove(torch.DispatchKey.BackendSelect), f, *rest)


def _fake_pack(*plain: Tensor) -> list[Tensor]:
    weights = check_weights(plain)
    if not weights.gate.is_cpu:
        return gpu_routing.pack(*weights)
    (_, a, d), h = weights.gate.shape, weights.shift.shape[2]
    dp, hp = round_up(d, _PANEL), round_up(h, _PANEL)
    shapes = [(2, a, d), (2, a, hp), (2, hp // _PANEL, d, _PANEL), (2, dp // _PANEL, hp, _PANEL), (2, dp)]
    return [weights.gate.new_empty(shape) for shape in shapes]
