"""A zero-shot model's scoring, over one chunk of features. The scorer runs it eagerly, and the exports script it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from symnet_fast.runtime.members import store
from symnet_fast.runtime.network import Network
from symnet_fast.zsl.rules import Calibrated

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
