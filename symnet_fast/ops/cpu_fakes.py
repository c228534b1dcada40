"""The shapes of the results of the operators that run only on the CPU, for tracing. csrc/cpu has the layouts."""

from collections.abc import Sequence

import torch
from torch import Tensor

from symnet_fast.ops import fakes
from symnet_fast.ops.checks import check_weights
from symnet_fast.ops.weights import PRECISIONS, round_up

_PANEL, _HEADER_LINES = 16, 2


def pack_as(gate: Tensor, shift: Tensor, w1: Tensor, w2: Tensor, bias: Tensor, precision: str) -> list[Tensor]:
    check_weights([gate, shift, w1, w2, bias])
    (_, a, d), h = gate.shape, shift.shape[2]
    dp, hp = round_up(d, _PANEL), round_up(h, _PANEL)
    if precision == "fp32":
        matrices = [w1.new_empty(2, hp // _PANEL, d, _PANEL), w2.new_empty(2, dp // _PANEL, hp, _PANEL)]
    else:
        dtype = PRECISIONS[precision]
        matrices = [w.new_empty(2, *_rounded_matrix(w[0], dtype), dtype=dtype) for w in (w1, w2)]
    of_mean_gates = pack_linear(w1.new_empty(2 * hp, d), w1.new_empty(2 * hp)) if precision == "int8" else []
    return [gate.new_empty(2, a, d), shift.new_empty(2, a, hp), *matrices, bias.new_empty(2, dp), *of_mean_gates]


def pack_linear(weight: Tensor, bias: Tensor) -> list[Tensor]:
    matrix = weight.new_empty(_rounded_matrix(weight, torch.int16), dtype=torch.int16)
    return [weight.new_empty(weight.shape[1]), matrix, bias.new_empty(bias.shape)]


def linear_packed(x: Tensor, packed: Sequence[Tensor], relu: bool) -> Tensor:
    return x.new_empty(x.shape[0], packed[2].shape[0])


def logits(
    features: Tensor,
    mean: Tensor,
    gamma_plus: Tensor,
    gamma_minus: Tensor,
    transforms: Sequence[Tensor],
    layers: Sequence[Tensor],
) -> tuple[Tensor, ...]:
    object_bias = layers[8]  # the last of the third layer's three tensors
    return tuple(features.new_empty(features.shape[0], len(like)) for like in (*[gamma_plus] * 3, object_bias))


def distances_among(f: Tensor, attribute: Tensor, packed: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    return f.new_empty(attribute.shape), f.new_empty(attribute.shape)


def top_pairs_among(
    attribute_scores: Tensor, object_scores: Tensor, pair_bias: Tensor, candidates: Tensor, k: int
) -> tuple[Tensor, ...]:
    return fakes.top_pairs(attribute_scores, object_scores, pair_bias, k)


def _rounded_matrix(weight: Tensor, dtype: torch.dtype) -> tuple[int, ...]:
    (outputs, inputs), in_word = weight.shape, 4 // dtype.itemsize
    return round_up(outputs, _PANEL) // _PANEL, _HEADER_LINES + round_up(inputs, _PANEL) // in_word, _PANEL, in_word
