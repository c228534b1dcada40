"""The layers of the embedder and the heads. Beside int8 or bf16 transforms on the CPU, they run in 16-bit integers."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from symnet_fast.model.folding import Affine
from symnet_fast.runtime.members import new_list, store


class Dense(nn.Module):
    def __init__(self, relu: bool) -> None:
        super().__init__()
        self.relu = relu

    def outputs(self, x: Tensor) -> Tensor:
        """Not `forward`, whose hooks cost microseconds."""
        raise NotImplementedError

    def set_cpu_precision(self, precision: str) -> None:
        raise NotImplementedError("only an export's layers can change their precision")


class PlainDense(Dense):
    weight: Tensor
    bias: Tensor

    def __init__(self, layer: Affine, relu: bool) -> None:
        super().__init__(relu)
        store(self, **layer._asdict())

    def outputs(self, x: Tensor) -> Tensor:
        return self.plain_outputs(x)

    def plain_outputs(self, x: Tensor) -> Tensor:
        y = F.linear(x, self.weight, self.bias)
        return y.relu_() if self.relu else y


class PackedDense(Dense):
    def __init__(self, layer: Affine, relu: bool) -> None:
        super().__init__(relu)
        self.packed = torch.ops.symnet_fast.pack_linear(layer.weight.float(), layer.bias.float())

    def outputs(self, x: Tensor) -> Tensor:
        return torch.ops.symnet_fast.linear_packed.default(x, self.packed, self.relu)


class ScriptedDense(PlainDense):
    """The file holds plain weights, which are packed if the precision calls for it."""

    packed: list[Tensor]

    def __init__(self, layer: Affine, relu: bool) -> None:
        super().__init__(layer, relu)
        self.cpu_precision, self.packed = "fp32", []

    @torch.jit.export
    def __getstate__(self) -> tuple[Tensor, Tensor, bool, str]:
        return self.weight, self.bias, self.relu, self.cpu_precision

    @torch.jit.export
    def __setstate__(self, state: tuple[Tensor, Tensor, bool, str]) -> None:
        self.weight, self.bias, self.relu, self.training = state[0], state[1], state[2], False
        self.set_cpu_precision(state[3])

    def set_cpu_precision(self, precision: str) -> None:
        self.cpu_precision = precision
        self.packed = torch.jit.annotate(list[Tensor], [])
        if precision != "fp32":
            self.packed = torch.ops.symnet_fast.pack_linear(self.weight.cpu(), self.bias.cpu())

    def outputs(self, x: Tensor) -> Tensor:
        if len(self.packed) > 0 and x.is_cpu:
            return torch.ops.symnet_fast.linear_packed(x, new_list(self.packed), self.relu)
        return self.plain_outputs(x)
