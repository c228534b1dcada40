"""What each kind of model puts in an export, and how a file that was loaded back is judged."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from symnet_fast.errors import SymNetError
from symnet_fast.model.folding import Folded, fold
from symnet_fast.model.symnet import SymNet
from symnet_fast.runtime.exported import Export, FusedExport, Inputs, SingleCall
from symnet_fast.runtime.kernels import ScriptedKernels, plain_kernels
from symnet_fast.runtime.network import Network, chunk_rows
from symnet_fast.runtime.scorer import Scorer
from symnet_fast.zsl.model import ZeroShotModel
from symnet_fast.zsl.network import CHUNK_ROWS, ClassExport, ClassNetwork, FusedClassExport, SymNetEvidence
from symnet_fast.zsl.rules import Evidence
from symnet_fast.zsl.scorer import ClassScorer


class Exports(ABC):
    symnet: SymNet | None  # whose transforms the file runs
    outputs: list[str]
    facts: dict[str, Any]  # for every file's description
    fixed_choices: dict[str, Any]  # for that of a file with one function
    is_iterative = False  # so it stops within a tolerance of its result, not on it

    @abstractmethod
    def scripted(self, inputs: Inputs, fused: bool) -> nn.Module: ...

    @abstractmethod
    def single_call(self, inputs: Inputs) -> nn.Module:
        """It returns the `outputs`."""

    @abstractmethod
    def outputs_of(self, scripted: Any, inputs: Tensor) -> list[Tensor]: ...

    @abstractmethod
    def error_of(self, outputs: Sequence[Tensor], features: Tensor) -> Tensor:
        """The largest, relative to the scorer's result in float64."""

    def mean_and_scale(self) -> tuple[Tensor, Tensor]:
        """What standardises the training features."""
        assert self.symnet is not None
        return self.symnet.standardize.mean, self.symnet.standardize.scale


class SymNetExports(Exports):
    symnet: SymNet

    def __init__(self, model: SymNet, top_k: int, world: str, with_every_attribute: bool) -> None:
        self.symnet, self._folded = model, fold(model)
        self._top_k, self._world, self._with_every_attribute = top_k, world, with_every_attribute
        self.outputs = ["rmd", "scores", "attributes", "objects", *["attribute_probabilities"] * with_every_attribute]
        names = {"attributes": model.attributes, "objects": model.objects}
        self.facts = {"kind": "export", **names, "multi_attribute": with_every_attribute}
        self.fixed_choices = {"top_k": top_k, "world": world}

    def scripted(self, inputs: Inputs, fused: bool) -> nn.Module:
        folded = self._folded
        return (FusedExport if fused else Export)(_network(folded, fused), inputs, chunk_rows(folded, fused), folded)

    def single_call(self, inputs: Inputs) -> nn.Module:
        network, bias = _network(self._folded, fused=False), self._folded.pairs.bias(self._world)
        return SingleCall(network, inputs, bias, self._top_k, self._with_every_attribute)

    def outputs_of(self, scripted: Any, inputs: Tensor) -> list[Tensor]:
        top = scripted.top_pairs(inputs, self._top_k, self._world)
        return [scripted.rmd(inputs), *top, scripted.attribute_probabilities(inputs)]

    def error_of(self, outputs: Sequence[Tensor], features: Tensor) -> Tensor:
        scorer = Scorer(self.symnet, precision="fp64", backend="torch")
        rmd, scores, attributes, objects, *probabilities = outputs
        by_attribute, by_object = scorer.log_probabilities(features)
        bias = self.symnet.pair_bias(self._world).cpu()
        pairs = (by_attribute[:, :, None] + by_object[:, None] + bias).flatten(1).softmax(dim=1)
        best = pairs.topk(self._top_k).values
        # Near-equal pairs may swap places, so the named pairs are judged by their scores.
        named = pairs.gather(1, (attributes * len(scorer.objects) + objects).clamp(min=0))
        exact = scorer.rmd(features)
        of_rmd = (rmd - exact).norm() / torch.maximum(exact.norm(), scorer.embed(features).norm())
        compared = [(scores, best), (named, best), *((got, by_attribute.exp()) for got in probabilities)]
        return torch.stack([of_rmd, *((got - wanted).norm() / wanted.norm() for got, wanted in compared)]).max()


class ClassExports(Exports):
    def __init__(self, model: ZeroShotModel) -> None:
        self._model, self.symnet, self.is_iterative = model, model.symnet, model.method == "rank-aggregation"
        self.outputs, self.facts = ["probabilities"], {"kind": "zero-shot export", "classes": model.classes}

    def scripted(self, inputs: Inputs, fused: bool) -> nn.Module:
        model = self._model
        if model.symnet is None:
            return ClassExport(ClassNetwork(Evidence(model.tensors), model.rule()), inputs, CHUNK_ROWS, model.classes)
        evidence = SymNetEvidence(_network(folded := fold(model.symnet), fused), torch.tensor(model.symnet_columns()))
        kind = FusedClassExport if fused else ClassExport
        return kind(ClassNetwork(evidence, model.rule()), inputs, chunk_rows(folded, fused), model.classes)

    def single_call(self, inputs: Inputs) -> nn.Module:
        raise SymNetError("a zero-shot model exports to torchscript and torchscript-portable, not to aoti or onnx")

    def outputs_of(self, scripted: Any, inputs: Tensor) -> list[Tensor]:
        return [scripted(inputs)]

    def error_of(self, outputs: Sequence[Tensor], features: Tensor) -> Tensor:
        exact = ClassScorer(self._model, precision="fp64", backend="torch").logits(features).softmax(dim=1)
        return (outputs[0] - exact).norm() / exact.norm()

    def mean_and_scale(self) -> tuple[Tensor, Tensor]:
        tensors = self._model.tensors
        return (tensors["mean"], tensors["scale"]) if self.symnet is None else super().mean_and_scale()


def _network(folded: Folded, fused: bool) -> Network:
    return Network(folded, ScriptedKernels(folded.transforms) if fused else plain_kernels(folded))
