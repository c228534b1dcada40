"""The one interface to the operators' work, for a backend and in built-in operators. It takes one block of rows."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from symnet_fast.model.folding import Folded
from symnet_fast.model.scores import distance
from symnet_fast.ops.backends import Backend
from symnet_fast.ops.torch_operators import layers, rank
from symnet_fast.ops.weights import TransformWeights


def store(module: nn.Module, **tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        module.register_buffer(name, tensor.detach().to("cpu", copy=True).contiguous())


class Kernels(nn.Module):
    """A subclass says how embeddings move, and may call the fused operators."""

    def __init__(self, distance_kind: str) -> None:
        super().__init__()
        self.distance_kind = distance_kind

    def distances(self, f: Tensor) -> tuple[Tensor, Tensor]:
        rows = f.unsqueeze(1)
        return distance(self.grid(f, 0), rows, self.distance_kind), distance(self.grid(f, 1), rows, self.distance_kind)

    def top_pairs(self, attributes: Tensor, objects: Tensor, bias: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
        return rank(attributes, objects, bias, k)

    def grid(self, f: Tensor, n: int) -> Tensor:
        raise NotImplementedError

    def transform(self, f: Tensor, attribute: Tensor, decouple: bool) -> Tensor:
        raise NotImplementedError


class NetworkKernels(Kernels):
    gate: Tensor
    shift: Tensor
    w1: Tensor
    w2: Tensor
    bias: Tensor

    def __init__(self, weights: TransformWeights, distance_kind: str) -> None:
        super().__init__(distance_kind)
        store(self, **weights._asdict())

    def grid(self, f: Tensor, n: int) -> Tensor:
        return layers(f.unsqueeze(1), self.gate[n], self.shift[n], self.w1[n], self.w2[n], self.bias[n])

    def transform(self, f: Tensor, attribute: Tensor, decouple: bool) -> Tensor:
        n = int(decouple)
        gate, shift = self.gate[n].index_select(0, attribute), self.shift[n].index_select(0, attribute)
        return layers(f, gate, shift, self.w1[n], self.w2[n], self.bias[n])


class LinearKernels(Kernels):
    matrices: Tensor

    def __init__(self, matrices: Tensor, distance_kind: str) -> None:
        super().__init__(distance_kind)
        store(self, matrices=matrices)

    def grid(self, f: Tensor, n: int) -> Tensor:
        return F.linear(f, self.matrices[n].flatten(0, 1)).unflatten(1, self.matrices.shape[1:3])

    def transform(self, f: Tensor, attribute: Tensor, decouple: bool) -> Tensor:
        return (self.matrices[int(decouple)].index_select(0, attribute) @ f.unsqueeze(2)).squeeze(2)


class BackendKernels(Kernels):
    """Runs weights that a backend has packed on its device. Only eager Python can call it."""

    def __init__(self, backend: Backend, packed: list[Tensor]) -> None:
        super().__init__("l2")
        self.backend, self.packed = backend, packed

    def distances(self, f: Tensor) -> tuple[Tensor, Tensor]:
        plus, minus = self.backend.operators.moving_distances(f, self.packed)
        return plus, minus

    def transform(self, f: Tensor, attribute: Tensor, decouple: bool) -> Tensor:
        return self.backend.operators.transform(f, attribute, self.packed, decouple)

    def top_pairs(self, attributes: Tensor, objects: Tensor, bias: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
        return self.backend.operators.top_pairs(attributes, objects, bias, k)


class ScriptedKernels(NetworkKernels):
    """Calls the fused operators by their public names.

    The file holds plain weights, which are packed on loading and after a move. The C++ class sets `gpu_precision` and
    calls `pack`.
    """

    packed: list[Tensor]

    def __init__(self, weights: TransformWeights) -> None:
        super().__init__(weights.to(torch.device("cpu"), torch.float32), "l2")
        self.fits_fp16 = bool(self.w1.half().isfinite().all() and self.w2.half().isfinite().all())
        self.gpu_precision = "fp16"
        self.packed = []

    @torch.jit.export
    def __getstate__(self) -> tuple[list[Tensor], bool, str]:
        return [self.gate, self.shift, self.w1, self.w2, self.bias], self.fits_fp16, self.gpu_precision

    @torch.jit.export
    def __setstate__(self, state: tuple[list[Tensor], bool, str]) -> None:
        self.gate, self.shift, self.w1, self.w2, self.bias = state[0]
        self.fits_fp16, self.gpu_precision = state[1], state[2]
        self.training, self.distance_kind = False, "l2"
        self.pack()

    def pack(self) -> None:
        dtype = torch.float32
        if self.gate.is_cuda and self.gpu_precision == "bf16":
            dtype = torch.bfloat16
        elif self.gate.is_cuda and self.gpu_precision == "fp16" and self.fits_fp16:
            dtype = torch.float16
        packed = torch.ops.symnet_fast.pack(self.gate, self.shift, self.w1.to(dtype), self.w2.to(dtype), self.bias)
        if dtype == torch.float16 and packed[2].dtype == dtype:  # plain torch, which would not redo an overflow
            packed = torch.ops.symnet_fast.pack(self.gate, self.shift, self.w1, self.w2, self.bias)
        self.packed = packed

    def distances(self, f: Tensor) -> tuple[Tensor, Tensor]:
        return torch.ops.symnet_fast.moving_distances_packed(f, self._packed_here())

    def transform(self, f: Tensor, attribute: Tensor, decouple: bool) -> Tensor:
        return torch.ops.symnet_fast.transform_packed(f, attribute, self._packed_here(), decouple)

    def top_pairs(self, attributes: Tensor, objects: Tensor, bias: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
        return torch.ops.symnet_fast.top_pairs(attributes, objects, bias, k)

    def _packed_here(self) -> list[Tensor]:
        if self.packed[0].device != self.gate.device:
            self.pack()
        # A new list, because LibTorch's stable ABI moves the tensors out of the one that it is given.
        return [tensor for tensor in self.packed]  # noqa: C416  (TorchScript could merge two plain copies)


def kernels_on(backend: Backend, folded: Folded) -> Kernels:
    if folded.architecture.unfused_variant:
        return plain_kernels(folded)
    return BackendKernels(backend, backend.operators.pack(*folded.transforms.to(backend.device, backend.dtype)))


def plain_kernels(folded: Folded) -> Kernels:
    """What TorchScript compiles and torch.export traces, and all that the ablations with no fused kernel have."""
    distance_kind = folded.architecture.distance
    if isinstance(folded.operators, TransformWeights):
        return NetworkKernels(folded.operators, distance_kind)
    return LinearKernels(folded.operators, distance_kind)
