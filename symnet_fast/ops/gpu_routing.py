"""What runs when Python calls `torch.ops.symnet_fast` on CUDA tensors: whatever "auto" resolves to.

The operators' schemas have no room for a backend's name. So weights that are packed for a fused one end in a label, an
empty tensor whose shape says which backend and precision made them. Plain torch takes the weights as they are.
"""

from collections.abc import Sequence

from torch import Tensor

from symnet_fast.ops import backward, torch_backend, torch_operators, triton_backend
from symnet_fast.ops.backends import BACKENDS, GPU_KERNELS, Backend, Work, resolve
from symnet_fast.ops.checks import check_pair_scores, check_weights
from symnet_fast.ops.interface import Operators
from symnet_fast.ops.qualification.trial import Shape
from symnet_fast.ops.weights import PRECISIONS

_PRECISION_OF = {dtype: name for name, dtype in PRECISIONS.items()}
_PRECISION_NAMES = list(PRECISIONS)


def pack(*plain: Tensor) -> list[Tensor]:
    return _packed_for_kernels(plain, training=False) or torch_operators.pack(*plain)


def moving_distances_packed(f: Tensor, packed: Sequence[Tensor]) -> tuple[Tensor, ...]:
    operators, weights = _by_label(packed)
    return operators.moving_distances(f, weights)


def transform_packed(f: Tensor, attribute: Tensor, packed: Sequence[Tensor], decouple: bool) -> Tensor:
    operators, weights = _by_label(packed)
    return operators.transform(f, attribute, weights, decouple)


def moving_distances(f: Tensor, *plain: Tensor) -> tuple[Tensor, ...]:
    return moving_distances_packed(f, _packed_for_kernels(plain, training=True) or plain)


def transform(
    f: Tensor, attribute: Tensor, gate: Tensor, shift: Tensor, w1: Tensor, w2: Tensor, bias: Tensor, decouple: bool
) -> Tensor:
    plain = (gate, shift, w1, w2, bias)
    return transform_packed(f, attribute, _packed_for_kernels(plain, training=True) or plain, decouple)


def top_pairs(attribute_scores: Tensor, object_scores: Tensor, pair_bias: Tensor, k: int) -> tuple[Tensor, ...]:
    check_pair_scores(attribute_scores, object_scores, pair_bias, k)
    is_fp32 = pair_bias.dtype == PRECISIONS["fp32"]
    backend = _kernels_for(pair_bias, Work(Shape(*pair_bias.shape), gpu_kernels=("cuda",))) if is_fp32 else None
    return (backend.operators if backend else torch_operators).top_pairs(attribute_scores, object_scores, pair_bias, k)


def pull_back_for(f: Tensor) -> backward.PullBack:
    fused = f.dtype == PRECISIONS["fp32"] and _kernels_for(f, Work(training=True, gpu_kernels=("triton",)))
    return triton_backend.kernels().pull_back_rows if fused else backward.pull_back_rows


def _kernels_for(operand: Tensor, work: Work) -> Backend | None:
    """None means plain torch."""
    if not operand.is_cuda or operand.dtype not in _PRECISION_OF:
        return None
    backend = resolve(operand.device, _PRECISION_OF[operand.dtype], "auto", work)
    return backend if backend.name in GPU_KERNELS else None


def _packed_for_kernels(plain: Sequence[Tensor], training: bool) -> list[Tensor] | None:
    gate, shift, w1, w2, bias = check_weights(plain)
    shape = Shape(int(gate.shape[1]), width=int(gate.shape[2]), hidden=int(shift.shape[2]))
    if (backend := _kernels_for(w1, Work(shape, training=training))) is None:
        return None
    label = gate.new_empty(GPU_KERNELS.index(backend.name), _PRECISION_NAMES.index(backend.precision), 0)
    return [*backend.operators.pack(gate, shift, w1.float(), w2.float(), bias), label]


def _by_label(packed: Sequence[Tensor]) -> tuple[Operators, Sequence[Tensor]]:
    if not packed or packed[-1].shape[2:] != (0,):
        return torch_backend.operators("fp32"), packed  # whose operators follow the weights' own types
    *weights, label = packed
    return BACKENDS[GPU_KERNELS[label.shape[0]]].operators(_PRECISION_NAMES[label.shape[1]]), weights
