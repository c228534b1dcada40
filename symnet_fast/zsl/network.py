"""A zero-shot model's scoring, over one chunk of features. The scorer runs it eagerly, and the exports script it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from symnet_fast.runtime.exported import ChunkedExport, Inputs
from symnet_fast.runtime.members import store
from symnet_fast.runtime.network import Network
from symnet_fast.zsl.rules import Calibrated, best_classes

CHUNK_ROWS = [2048, 16384]  # on the CPU and on a GPU, for a model with no SymNet


class TopClasses(NamedTuple):
    """A named tuple of two tensors, each [B, k] with the best class first.

    Attributes:
        scores: The classes' probabilities.
        classes: Indices into the scorer's `classes`. A row with a NaN has -1.
    """

    scores: Tensor
    classes: Tensor


class SymNetEvidence(nn.Module):
    """A SymNet's logits for the class table's attributes."""

    columns: Tensor

    def __init__(self, network: Network, columns: Tensor) -> None:
        super().__init__()
        self.network = network
        store(self, columns=columns)

    def forward(self, features: Tensor) -> Tensor:
        return self.network.attribute_logits(features).index_select(1, self.columns)


class ClassNetwork(nn.Module):
    def __init__(self, evidence: nn.Module, rule: Calibrated) -> None:
        super().__init__()
        self.evidence, self.rule = evidence, rule

    def device(self) -> torch.device:
        return self.rule.bias.device

    def logits(self, features: Tensor) -> Tensor:
        return self.rule(self.evidence(features))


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
