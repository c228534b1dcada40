"""Plain torch, which runs every floating point precision on any device."""

import torch
from torch import Tensor

from symnet_fast.ops import torch_fp16, torch_operators
from symnet_fast.ops.interface import Operators
from symnet_fast.ops.weights import TransformWeights


def why_missing() -> str | None:
    return None


def why_unsuitable(device: torch.device, precision: str, width: int) -> str | None:
    return None


def operators(precision: str) -> Operators:
    module = torch_fp16 if precision == "fp16" else torch_operators
    pack = _pack_in_bf16 if precision == "bf16" else module.pack
    ranking = torch_operators.top_pairs, torch_operators.top_pairs_among
    return Operators(pack, module.moving_distances, module.transform, *ranking)


def _pack_in_bf16(*plain: Tensor) -> list[Tensor]:
    return list(TransformWeights(*torch_operators.pack(*plain)).to(plain[0].device, torch.bfloat16))
