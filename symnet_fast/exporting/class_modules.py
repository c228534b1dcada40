"""What a program sees of a zero-shot model: in a TorchScript file, and in the formats that hold one function."""

import torch
from torch import Tensor, nn

from symnet_fast.exporting.scripted import ChunkedExport, Inputs
from symnet_fast.zsl.network import ClassNetwork, TopClasses
from symnet_fast.zsl.rules import best_classes


class ClassExport(ChunkedExport):
    """What a program sees of an exported ClassNetwork. Its methods and `classes` are in docs/deployment.md."""

    def __init__(self, network: ClassNetwork, inputs: Inputs, chunk_rows: list[int], classes: list[str]) -> None:
        super().__init__(network, inputs, chunk_rows)
        self.classes = classes

    def forward(self, features: Tensor) -> Tensor:
        chunks = self._chunks(features, self.input_shape)
        return torch.cat([self.network.logits(self._features(chunk)).softmax(dim=1) for chunk in chunks])

    @torch.jit.export
    def top_classes(self, features: Tensor, k: int = 5) -> TopClasses:
        if k < 1 or k > len(self.classes):
            raise ValueError(f"k must be from 1 to {len(self.classes)}, the number of classes, got {k}")
        chunks = self._chunks(features, self.input_shape)
        parts = [best_classes(self.network.logits(self._features(chunk)), k) for chunk in chunks]
        return TopClasses(torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts]))


class FusedClassExport(ClassExport):
    @torch.jit.export
    def set_cpu_precision(self, precision: str) -> None:
        self.network.evidence.network.set_cpu_precision(precision)


class ClassCall(nn.Module):
    """For the formats that hold one function: the probabilities, then the best k classes' scores and indices."""

    def __init__(self, network: ClassNetwork, k: int) -> None:
        super().__init__()
        self.network, self.k = network.float(), k

    def forward(self, features: Tensor) -> tuple[Tensor, ...]:
        logits = self.network.logits(features)
        return logits.softmax(dim=1), *best_classes(logits, self.k)
