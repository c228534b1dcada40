"""Argument checks for the backends written in Python. csrc/cpu/shapes.cpp makes the same ones for the C++ kernels."""

from collections.abc import Sequence

import torch
from torch import Tensor

from symnet_fast.errors import SymNetError
from symnet_fast.ops.weights import TransformWeights, accumulator_dtype


def require(name: str, tensor: Tensor, shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> None:
    if tuple(tensor.shape) != tuple(shape):
        raise SymNetError(f"{name} must have shape {list(shape)}, got {list(tensor.shape)}")
    if tensor.dtype != dtype:
        raise SymNetError(f"{name} must have dtype {dtype}, got {tensor.dtype}")
    if tensor.device != device:
        raise SymNetError(f"{name} must be on {device} with the other arguments, got {tensor.device}")


def check_weights(tensors: Sequence[Tensor]) -> TransformWeights:
    if len(tensors) != len(TransformWeights._fields):
        raise SymNetError(f"packed must be the 5 tensors that pack returned, got {len(tensors)}")
    weights = TransformWeights(*tensors)
    _require_filled("gate", weights.gate, 3, "[2, A, D]")
    _require_filled("shift", weights.shift, 3, "[2, A, H]")
    (_, a, d), h = weights.gate.shape, weights.shift.shape[2]
    operand, device = weights.w1.dtype, weights.gate.device
    if not operand.is_floating_point:
        raise SymNetError(f"w1 must have a floating point dtype, got {operand}")
    wide = accumulator_dtype(operand)
    wanted = [((2, a, d), wide), ((2, a, h), wide), ((2, h, d), operand), ((2, d, h), operand), ((2, d), wide)]
    for name, tensor, (shape, dtype) in zip(weights._fields, weights, wanted, strict=True):
        require(name, tensor, shape, dtype, device)
    return weights


def check_rows(f: Tensor, gate: Tensor, attribute: Tensor | None = None) -> None:
    if f.ndim != 2:
        raise SymNetError(f"f must have shape [B, {gate.shape[2]}], got {list(f.shape)}")
    require("f", f, (f.shape[0], gate.shape[2]), gate.dtype, gate.device)
    if attribute is not None:
        require("attribute", attribute, (f.shape[0],), torch.int64, gate.device)


def check_indices(attribute: Tensor, attributes: int) -> None:
    """Reads the indices, so it waits for the device and cannot run on fake tensors."""
    outside = ((attribute < 0) | (attribute >= attributes)).nonzero()
    if len(outside):
        row = int(outside[0])
        raise SymNetError(f"attribute must hold indices from 0 to {attributes - 1}, got {attribute[row]} in row {row}")


def check_pair_scores(attribute_scores: Tensor, object_scores: Tensor, pair_bias: Tensor, k: int) -> None:
    _require_filled("pair_bias", pair_bias, 2, "[A, O]")
    if not pair_bias.is_floating_point():
        raise SymNetError(f"pair_bias must have a floating point dtype, got {pair_bias.dtype}")
    if attribute_scores.ndim != 2:
        raise SymNetError(f"attribute_scores must have shape [B, A], got {list(attribute_scores.shape)}")
    images, (attributes, objects) = attribute_scores.shape[0], pair_bias.shape
    require("attribute_scores", attribute_scores, (images, attributes), pair_bias.dtype, pair_bias.device)
    require("object_scores", object_scores, (images, objects), pair_bias.dtype, pair_bias.device)
    if not 1 <= k <= attributes * objects:
        raise SymNetError(f"k must be from 1 to {attributes * objects}, got {k}")


def _require_filled(name: str, tensor: Tensor, rank: int, wanted: str) -> None:
    if tensor.ndim != rank or tensor.numel() == 0:
        raise SymNetError(f"{name} must have shape {wanted} with no size 0, got {list(tensor.shape)}")
