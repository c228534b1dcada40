"""What each kind of model puts in an export, and how a file that was loaded back is judged."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from symnet_fast.errors import SymNetError, warn
from symnet_fast.model.acceptance import RETRAIN
from symnet_fast.model.folding import Folded, fold
from symnet_fast.model.pairs import OperatingPoint
from symnet_fast.model.symnet import SymNet
from symnet_fast.options.choices import WORLDS
from symnet_fast.runtime.exported import Export, FusedExport, Inputs, SingleCall
from symnet_fast.runtime.kernels import ScriptedKernels, plain_kernels
from symnet_fast.runtime.network import Network, chunk_rows
from symnet_fast.runtime.pairs import PairRule, PairTags, rule_for
from symnet_fast.runtime.scorer import Scorer
from symnet_fast.zsl.model import ZeroShotModel
from symnet_fast.zsl.network import CHUNK_ROWS, ClassExport, ClassNetwork, FusedClassExport, SymNetEvidence
from symnet_fast.zsl.rules import Evidence
from symnet_fast.zsl.scorer import ClassScorer


class ExportChoices(NamedTuple):
    """What a file with one function fixes."""

    top_k: int | None = None
    world: str = "closed"
    wide: bool = False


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
    def outputs_of(self, scripted: Any, inputs: Tensor) -> dict[str, Tensor]: ...

    @abstractmethod
    def error_of(self, outputs: Mapping[str, Tensor], features: Tensor) -> Tensor:
        """The largest, relative to the scorer's result in float64."""

    def mean_and_scale(self) -> tuple[Tensor, Tensor]:
        """What standardises the training features."""
        assert self.symnet is not None
        return self.symnet.standardize.mean, self.symnet.standardize.scale


class SymNetExports(Exports):
    """Every kind of SymNet's file ranks pairs."""

    symnet: SymNet

    def __init__(
        self, model: SymNet, choices: ExportChoices, unseen_share: float | None, target_precision: float | None
    ) -> None:
        if target_precision is not None and model.multi_attribute:
            raise SymNetError("only an export of a model of pairs takes `target_precision`")
        self.symnet, self._folded, self._world = model, fold(model), choices.world
        self._unseen_share, self._target_precision = unseen_share, target_precision
        count = self._rule(self._world).candidates
        self._top_k = top_k = min(5, count) if choices.top_k is None else choices.top_k
        if not 1 <= top_k <= count:
            raise SymNetError(f"`top_k` must be from 1 to {count}, the number of candidate pairs, got {top_k}")
        self.outputs = ["rmd", "scores", "attributes", "objects", *["attribute_probabilities"] * model.multi_attribute]
        if choices.wide:
            self.outputs += self._wide_outputs()
            if model.novelty is None:
                warn(f"there is no output unknown, because it needs prototypes that training stores; {RETRAIN}")
        names = {"attributes": model.attributes, "objects": model.objects}
        self.facts = {"kind": "export", **names, "multi_attribute": model.multi_attribute, "groups": model.groups}
        self.facts |= {"unseen_share": unseen_share, "target_precision": target_precision}
        self.fixed_choices = {"top_k": top_k, "world": self._world, "outputs": self.outputs}

    def scripted(self, inputs: Inputs, fused: bool) -> nn.Module:
        rules: dict[str, PairRule] = {world: self._rule(world) for world in WORLDS}
        folded, kind = self._folded, FusedExport if fused else Export
        return kind(_network(folded, fused), inputs, chunk_rows(folded, fused), folded, rules)

    def single_call(self, inputs: Inputs) -> nn.Module:
        return SingleCall(
            _network(self._folded, fused=False), inputs, self._rule(self._world), self._top_k, self.outputs
        )

    def outputs_of(self, scripted: Any, inputs: Tensor) -> dict[str, Tensor]:
        ranking = scripted.top_pairs if self.symnet.multi_attribute else scripted.tags
        outputs = dict(zip(PairTags._fields, ranking(inputs, self._top_k, self._world), strict=False))
        probabilities = scripted.attribute_probabilities(inputs, self._world)
        return outputs | {"rmd": scripted.rmd(inputs), "attribute_probabilities": probabilities}

    def error_of(self, outputs: Mapping[str, Tensor], features: Tensor) -> Tensor:
        scorer = Scorer(self.symnet, precision="fp64", backend="torch")
        by_attribute, by_object = scorer.log_probabilities(features)
        point = self._point(self._world)
        table = point.sharpness * (by_attribute[:, :, None] + by_object[:, None] + point.bias)
        pairs = table.flatten(1).softmax(dim=1).view_as(table)
        best = pairs.flatten(1).topk(self._top_k).values
        attributes, objects = outputs["attributes"].clamp(min=0), outputs["objects"].clamp(min=0)
        wanted = {
            "scores": best,
            "attribute_scores": pairs.sum(dim=2).gather(1, attributes),
            "object_scores": pairs.sum(dim=1).gather(1, objects),
            "attribute_probabilities": by_attribute.exp() if self.symnet.multi_attribute else pairs.sum(dim=2),
        }
        # Near-equal pairs may swap places, so the named pairs are judged by their scores.
        named = pairs.flatten(1).gather(1, attributes * len(scorer.objects) + objects)
        compared = [(named, best), *((outputs[name], wanted[name]) for name in wanted if name in outputs)]
        exact = scorer.rmd(features)
        of_rmd = (outputs["rmd"] - exact).norm() / torch.maximum(exact.norm(), scorer.embed(features).norm())
        # The sharpness magnifies the rounding of the logits.
        errors = [of_rmd, *((got - own).norm() / own.norm() / max(point.sharpness, 1) for got, own in compared)]
        if "unknown" in outputs and outputs["unknown"].shape[1]:
            novelty = scorer.novelty(features)
            errors.append((novelty.abs() * (outputs["unknown"][:, 0] != (novelty > 0))).max())
        return torch.stack(errors).max()

    def _wide_outputs(self) -> list[str]:
        of_pairs = [] if self.symnet.multi_attribute else ["attribute_scores", "object_scores", "unseen"]
        accepted = [] if self._target_precision is None else ["accepted", "attribute_accepted", "object_accepted"]
        return [*of_pairs, *["unknown"] * (self.symnet.novelty is not None), *accepted]

    def _point(self, world: str) -> OperatingPoint:
        """A TorchScript file has both worlds, and the share cannot apply to one that has only seen pairs."""
        table = self._folded.pairs
        is_moot = world == "closed" and not (table.known & ~table.seen).any()
        return table.point(world, unseen_share=None if is_moot else self._unseen_share)

    def _rule(self, world: str) -> PairRule:
        return rule_for(self._point(world), self._folded.pairs.seen, self._target_precision, torch.empty(0))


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

    def outputs_of(self, scripted: Any, inputs: Tensor) -> dict[str, Tensor]:
        return {"probabilities": scripted(inputs)}

    def error_of(self, outputs: Mapping[str, Tensor], features: Tensor) -> Tensor:
        exact = ClassScorer(self._model, precision="fp64", backend="torch").logits(features).softmax(dim=1)
        return (outputs["probabilities"] - exact).norm() / exact.norm()

    def mean_and_scale(self) -> tuple[Tensor, Tensor]:
        tensors = self._model.tensors
        return (tensors["mean"], tensors["scale"]) if self.symnet is None else super().mean_and_scale()


def _network(folded: Folded, fused: bool) -> Network:
    return Network(folded, ScriptedKernels(folded.transforms) if fused else plain_kernels(folded))
