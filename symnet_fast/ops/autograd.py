"""Ties the backward passes to the two differentiable operators, and says what autocast does to their arguments."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from symnet_fast.ops import backward, gpu_routing, torch_operators
from symnet_fast.ops.weights import TransformWeights

_WEIGHTS = "Tensor gate, Tensor shift, Tensor w1, Tensor w2, Tensor bias"
_GRADIENTS = f"({', '.join(['Tensor'] * 6)})"

# As operators, so that torch.compile calls them and does not unroll their loops.
_private = torch.library.Library("_symnet_fast_backward", "DEF")
_public = torch.library.Library("symnet_fast", "IMPL")
_ops = torch.ops._symnet_fast_backward


def register() -> None:
    _private.define(f"distances(Tensor d_plus, Tensor d_minus, Tensor f, {_WEIGHTS}) -> {_GRADIENTS}")
    _private.define(f"transform(Tensor d_moved, Tensor attribute, int network, Tensor f, {_WEIGHTS}) -> {_GRADIENTS}")
    for name, kernel in (("distances", _distances_kernel), ("transform", _transform_kernel)):
        _private.impl(name, kernel, "CompositeExplicitAutograd")
        torch.library.register_fake(
            f"_symnet_fast_backward::{name}", lambda *given: tuple(t.new_empty(t.shape) for t in given[-6:])
        )
    for name, rule in (("moving_distances", _distances_rule), ("transform", _transform_rule)):
        torch.library.register_autograd(f"symnet_fast::{name}", rule, setup_context=_save_inputs)
        for key, device in (("AutocastCPU", "cpu"), ("AutocastCUDA", "cuda")):
            _public.impl(name, partial(_under_autocast, getattr(torch.ops.symnet_fast, name).default, device), key)


def _under_autocast(operator: Callable[..., Any], device: str, *arguments: Any) -> Any:
    """Only w1 and w2 are lowered, and only on a GPU. Distances are close, so all else goes back to float32."""
    operand = torch.get_autocast_dtype(device) if device == "cuda" else torch.float32
    floats = [place for place, value in enumerate(arguments) if torch.is_tensor(value) and value.is_floating_point()]
    cast = list(arguments)
    for order, place in enumerate(floats):
        if cast[place].dtype != torch.float64:
            cast[place] = cast[place].to(operand if order in (3, 4) else torch.float32)
    with torch.autocast(device, enabled=False):
        return operator(*cast)


def _distances_kernel(d_plus: Tensor, d_minus: Tensor, f: Tensor, *plain: Tensor) -> tuple[Tensor, ...]:
    with _as_given(f):
        return backward.distances((d_plus, d_minus), f, TransformWeights(*plain), gpu_routing.pull_back_for(f))


def _transform_kernel(d_moved: Tensor, attribute: Tensor, network: int, f: Tensor, *plain: Tensor) -> Any:
    with _as_given(f):
        return backward.transform(
            d_moved, f, attribute, TransformWeights(*plain), network, gpu_routing.pull_back_for(f)
        )


def _as_given(f: Tensor) -> torch.autocast:
    return torch.autocast(f.device.type, enabled=False)


def _save_inputs(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    ctx.save_for_backward(*(value for value in inputs if isinstance(value, Tensor)))
    ctx.flags = [value for value in inputs if not isinstance(value, Tensor)]


def _distances_rule(ctx: Any, d_plus: Tensor, d_minus: Tensor) -> tuple[Tensor, ...]:
    f, *plain = ctx.saved_tensors
    if torch.is_grad_enabled():
        return _differentiably(torch_operators.grid, f, plain, (d_plus, d_minus))
    return _ops.distances(d_plus, d_minus, f, *plain)


def _transform_rule(ctx: Any, d_moved: Tensor) -> tuple[Tensor | None, ...]:
    (f, attribute, *plain), network = ctx.saved_tensors, int(ctx.flags[0])
    if torch.is_grad_enabled():
        d_f, *others = _differentiably(lambda x, w: torch_operators.move(x, attribute, w, network), f, plain, d_moved)
    else:
        d_f, *others = _ops.transform(d_moved, attribute, network, f, *plain)
    return d_f, None, *others, None


def _differentiably(forward: Callable[..., Any], f: Tensor, plain: list[Tensor], upstream: Any) -> tuple[Tensor, ...]:
    """For create_graph, which must keep every intermediate result anyway."""
    d_f, d_weights = torch.func.vjp(forward, f, TransformWeights(*plain))[1](upstream)
    return d_f, *d_weights
