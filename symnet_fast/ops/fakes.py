"""The shapes of the operators' results, for tracing."""

from collections.abc import Sequence

from torch import Tensor

from symnet_fast.errors import SymNetError
from symnet_fast.ops import torch_operators
from symnet_fast.ops.checks import check_pair_scores, check_rows


def moving_distances(f: Tensor, packed: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    gate = _packed_gate(f, packed)
    check_rows(f, gate)
    return f.new_empty(f.shape[0], gate.shape[1]), f.new_empty(f.shape[0], gate.shape[1])


def transform(f: Tensor, attribute: Tensor, packed: Sequence[Tensor], decouple: bool) -> Tensor:
    check_rows(f, _packed_gate(f, packed), attribute)
    return f.new_empty(f.shape)


def top_pairs(attribute_scores: Tensor, object_scores: Tensor, pair_bias: Tensor, k: int) -> tuple[Tensor, ...]:
    check_pair_scores(attribute_scores, object_scores, pair_bias, k)
    return torch_operators.empty_top_pairs(attribute_scores, k)


def _packed_gate(f: Tensor, packed: Sequence[Tensor]) -> Tensor:
    """Every packed layout has 5 tensors or more, and begins with the plain gate."""
    if len(packed) < 5 or packed[0].ndim != 3:
        raise SymNetError("packed must be the tensors that pack returned")
    if any(tensor.device != f.device for tensor in packed):
        raise SymNetError(f"packed must be on {f.device} with f; pack again after a change of device")
    return packed[0]
