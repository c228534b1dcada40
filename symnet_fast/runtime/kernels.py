"""The one interface to the operators' work, for a backend and in built-in operators. It takes one block of rows."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from symnet_fast.model.folding import Affine, Folded
from symnet_fast.model.scores import distance
from symnet_fast.ops.backends import Backend
from symnet_fast.ops.torch_operators import layers, rank, rank_among
from symnet_fast.ops.weights import TransformWeights
from symnet_fast.runtime.dense import Dense, PackedDense, PlainDense, ScriptedDense
from symnet_fast.runtime.members import new_list, store


class Kernels(nn.Module):
    """A subclass says how embeddings move, and may call the fused operators."""

    def __init__(self, distance_kind: str) -> None:
        super().__init__()
        self.distance_kind = distance_kind

    def distances(self, f: Tensor) -> tuple[Tensor, Tensor]:
        rows = f.unsqueeze(1)
        return distance(self.grid(f, 0), rows, self.distance_kind), distance(self.grid(f, 1), rows, self.distance_kind)

    def top_pairs(
        self, attributes: Tensor, objects: Tensor, bias: Tensor, listed: Tensor, k: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """`bias` and `listed` are a PairRule's."""
        if listed.numel() > 0:
            return rank_among(attributes, objects, bias, listed, k)
        return rank(attributes, objects, bias, k)

    def dense(self, layer: Affine, relu: bool) -> Dense:
        """A layer of the embedder or of a head, in the form that suits these kernels."""
        return PlainDense(layer, relu)

    def set_cpu_precision(self, precision: str) -> None:
        raise NotImplementedError("only an export's kernels can change their precision")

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

    def top_pairs(
        self, attributes: Tensor, objects: Tensor, bias: Tensor, listed: Tensor, k: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        operators = self.backend.operators
        if operators.top_pairs_among and listed.numel():
            return operators.top_pairs_among(attributes, objects, bias, listed, k)
        return operators.top_pairs(attributes, objects, bias, k)

    def dense(self, layer: Affine, relu: bool) -> Dense:
        return PackedDense(layer, relu) if self.backend.rounds_layers else PlainDense(layer, relu)


class ScriptedKernels(NetworkKernels):
    """Calls the fused operators by their public names.

    The file holds plain weights, which are packed on loading and after a move. The C++ class sets `gpu_precision` and
    calls `pack`.
    """

    packed: list[Tensor]

    def __init__(self, weights: TransformWeights) -> None:
        super().__init__(weights.to(torch.device("cpu"), torch.float32), "l2")
        self.fits_fp16 = bool(self.w1.half().isfinite().all() and self.w2.half().isfinite().all())
        self.gpu_precision, self.cpu_precision = "fp16", "fp32"
        self.packed = []

    @torch.jit.export
    def __getstate__(self) -> tuple[list[Tensor], bool, str, str]:
        plain = [self.gate, self.shift, self.w1, self.w2, self.bias]
        return plain, self.fits_fp16, self.gpu_precision, self.cpu_precision

    @torch.jit.export
    def __setstate__(self, state: tuple[list[Tensor], bool, str, str]) -> None:
        self.gate, self.shift, self.w1, self.w2, self.bias = state[0]
        self.fits_fp16, self.gpu_precision, self.cpu_precision = state[1], state[2], state[3]
        self.training, self.distance_kind = False, "l2"
        self.pack()

    def pack(self) -> None:
        if self.gate.is_cpu:
            precision = self.cpu_precision
            self.packed = torch.ops.symnet_fast.pack_as(self.gate, self.shift, self.w1, self.w2, self.bias, precision)
        else:
            self.packed = self._packed_for_gpu()

    def _packed_for_gpu(self) -> list[Tensor]:
        dtype = torch.float32
        if self.gate.is_cuda and self.gpu_precision == "bf16":
            dtype = torch.bfloat16
        elif self.gate.is_cuda and self.gpu_precision == "fp16" and self.fits_fp16:
            dtype = torch.float16
        packed = torch.ops.symnet_fast.pack(self.gate, self.shift, self.w1.to(dtype), self.w2.to(dtype), self.bias)
        if dtype == torch.float16 and packed[2].dtype == dtype:  # plain torch, which would not redo an overflow
            packed = torch.ops.symnet_fast.pack(self.gate, self.shift, self.w1, self.w2, self.bias)
        return packed

    def distances(self, f: Tensor) -> tuple[Tensor, Tensor]:
        return torch.ops.symnet_fast.moving_distances_packed(f, self._packed_here())

    def transform(self, f: Tensor, attribute: Tensor, decouple: bool) -> Tensor:
        return torch.ops.symnet_fast.transform_packed(f, attribute, self._packed_here(), decouple)

    def top_pairs(
        self, attributes: Tensor, objects: Tensor, bias: Tensor, listed: Tensor, k: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        if listed.numel() > 0 and bias.is_cpu:
            return torch.ops.symnet_fast.top_pairs_among(attributes, objects, bias, listed, k)
        return torch.ops.symnet_fast.top_pairs(attributes, objects, bias, k)

    def dense(self, layer: Affine, relu: bool) -> Dense:
        return ScriptedDense(layer, relu)

    def set_cpu_precision(self, precision: str) -> None:
        if precision != self.cpu_precision:
            self.cpu_precision = precision
            self.pack()

    def _packed_here(self) -> list[Tensor]:
        if self.packed[0].device != self.gate.device:
            self.pack()
        return new_list(self.packed)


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
