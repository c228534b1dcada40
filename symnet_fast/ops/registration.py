"""The Python half of `torch.ops.symnet_fast`: fake kernels, and plain torch where C++ does not run."""

import warnings
from functools import partial
from typing import Any

import torch
from torch import Tensor

from symnet_fast.ops import autograd, cpu_fakes, fakes, gpu_routing, torch_operators
from symnet_fast.ops.checks import check_weights

_library = torch.library.Library("symnet_fast", "IMPL")
_private_library = torch.library.Library("_symnet_fast_cpu", "IMPL")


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
    for name in ("pack_as", "pack_linear", "linear_packed", "top_pairs_among"):
        torch.library.register_fake(f"symnet_fast::{name}", getattr(cpu_fakes, name))
        _library.impl(name, torch.library.fallthrough_kernel, "AutogradCPU")
    for name in ("logits", "distances_among"):
        torch.library.register_fake(f"_symnet_fast_cpu::{name}", getattr(cpu_fakes, name))
        _private_library.impl(name, torch.library.fallthrough_kernel, "AutogradCPU")
    autograd.register()


def _select_by_dtype(name: str, plain_torch: Any, keys: Any, f: Tensor, *rest: Any) -> Any:
    """The C++ kernels take float32 only, and the dispatcher does not look at dtypes."""
    if f.is_cpu and f.dtype != torch.float32:
        return plain_torch(f, *rest)
    operator = getattr(torch.ops.symnet_fast, name).default
    return operator.redispatch(keys.remove(torch.DispatchKey.BackendSelect), f, *rest)


def _fake_pack(*plain: Tensor) -> list[Tensor]:
    weights = check_weights(plain)
    return cpu_fakes.pack_as(*weights, "fp32") if weights.gate.is_cpu else gpu_routing.pack(*weights)
