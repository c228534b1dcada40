"""Checks arguments and launches the Triton kernel. Import this module only where Triton is installed."""

from collections.abc import Sequence

import torch
from torch import Tensor

from symnet_fast.errors import SymNetError
from symnet_fast.kernels import fused_transform
from symnet_fast.ops.checks import check_indices, check_rows, check_weights
from symnet_fast.ops.weights import TransformWeights


def moving_distances(f: Tensor, packed: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    plus, minus = fused_transform.moving_distances(f, *_checked(f, None, packed))
    return plus, minus


def transform(f: Tensor, attribute: Tensor, packed: Sequence[Tensor], decouple: bool) -> Tensor:
    weights = _checked(f, attribute, packed)
    check_indices(attribute, weights.gate.shape[1])
    return fused_transform.transform(f, attribute, *weights, network=int(decouple))


def _checked(f: Tensor, attribute: Tensor | None, packed: Sequence[Tensor]) -> TransformWeights:
    weights = check_weights(packed)
    check_rows(f, weights.gate, attribute)
    if f.dtype != torch.float32:
        raise SymNetError(f"f must have dtype torch.float32 for the Triton kernel, got {f.dtype}")
    return weights
