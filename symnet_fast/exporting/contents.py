"""What each kind of model puts in an export, and how a file that was loaded back is judged."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from symnet_fast.errors import SymNetError, warn
from symnet_fast.exporting.class_modules import ClassCall, ClassExport, FusedClassExport
from symnet_fast.exporting.scripted import Export, FusedExport, Groups, Inputs
from symnet_fast.exporting.single_call import SingleCall
from symnet_fast.exporting.stored_rules import StoredWorld
from symnet_fast.model.acceptance import RETRAIN, thresholds_at
from symnet_fast.model.folding import Folded, fold
from symnet_fast.model.pairs import OperatingPoint
from symnet_fast.model.symnet import SymNet
from symnet_fast.options.choices import WORLDS
from symnet_fast.runtime.attribute_tags import attribute_tags, group_thresholds
from symnet_fast.runtime.kernels import ScriptedKernels, plain_kernels
from symnet_fast.runtime.network import Network, chunk_rows
from symnet_fast.runtime.pairs import PairRule, PairTags, rule_for
from symnet_fast.runtime.scorer import Scorer
from symnet_fast.tagging.task import Task
from symnet_fast.zsl.model import ZeroShotModel
from symnet_fast.zsl.network import CHUNK_ROWS, ClassNetwork, SymNetEvidence
from symnet_fast.zsl.rules import Evidence
from symnet_fast.zsl.scorer import ClassScorer

Comparisons = list[tuple[Tensor, Tensor]]  # what a file gave, and what it should have


class ExportChoices(NamedTuple):
    """What a file with one function fixes."""

    top_k: int | None = None
    world: str = "open"
    wide: bool = False

    def checked_top_k(self, count: int, usual: int, of: str) -> int:
        if self.top_k is not None and not 1 <= self.top_k <= count:
            raise SymNetError(f"`top_k` must be from 1 to {count}, the number of {of}, got {self.top_k}")
        return self.top_k or min(usual, count)


class Exports(ABC):
    symnet: SymNet | None  # whose transforms the file runs
    outputs: list[str]
    facts: dict[str, Any]  # for every file's description
    fixed_choices: dict[str, Any]  # for that of a file with one function
    is_iterative = False  # so it stops within a tolerance of its result, not on it

    @abstractmethod
    def scripted(self, inputs: Inputs, fused: bool) -> nn.Module: ...

    @abstractmethod
    def single_call(self) -> nn.Module:
        """From features to the `outputs`."""

    @abstractmethod
    def chunk_rows(self, fused: bool) -> list[int]:
        """How many rows of features to take at once, on the CPU and on a GPU."""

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
    """Every kind of SymNet's file ranks pairs, but a multi-attribute one's tags rank attributes, as its Tagger does."""

    symnet: SymNet

    def __init__(
        self, model: SymNet, choices: ExportChoices, unseen_share: float | None, target_precision: float | None
    ) -> None:
        self.symnet, self._folded, self._world = model, fold(model), choices.world
        self._unseen_share, self._target_precision = unseen_share, target_precision
        self._of_pairs = None if model.multi_attribute else target_precision
        self._of_groups = target_precision if model.multi_attribute else None
        self._ranks_attributes = model.multi_attribute and choices.wide
        if self._ranks_attributes:
            most = max(model.groups.values(), default=len(model.attributes))
            self._top_k = top_k = choices.checked_top_k(most, 1 if model.groups else 5, "attributes")
        else:
            self._top_k = top_k = choices.checked_top_k(self._rule(self._world).candidates, 5, "candidate pairs")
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
        worlds: dict[str, StoredWorld] = {world: self._stored_world(world) for world in WORLDS}
        groups = Groups(dict(self.symnet.groups), group_thresholds(self.symnet, self._of_groups))
        kind = FusedExport if fused else Export
        return kind(_network(self._folded, fused), inputs, self.chunk_rows(fused), self._folded, worlds, groups)

    def single_call(self) -> nn.Module:
        network, rule = _network(self._folded, fused=False), self._rule(self._world)
        thresholds = group_thresholds(self.symnet, self._of_groups) if self._ranks_attributes else None
        every_pair = self._rule("open") if self._world == "closed" else None
        return SingleCall(network, rule, every_pair, self._top_k, self.outputs, thresholds)

    def chunk_rows(self, fused: bool) -> list[int]:
        return chunk_rows(self._folded, fused)

    def outputs_of(self, scripted: Any, inputs: Tensor) -> dict[str, Tensor]:
        ranking = scripted.top_pairs if self.symnet.multi_attribute else scripted.tags
        outputs = dict(zip(PairTags._fields, ranking(inputs, self._top_k, self._world), strict=False))
        probabilities = scripted.attribute_probabilities(inputs, self._world)
        return outputs | {"rmd": scripted.rmd(inputs), "attribute_probabilities": probabilities}

    def error_of(self, outputs: Mapping[str, Tensor], features: Tensor) -> Tensor:
        scorer = Scorer(self.symnet, precision="fp64", backend="torch")
        by_attribute, by_object = scorer.log_probabilities(features)
        compare = self._attributes_compared if self._ranks_attributes else self._pairs_compared
        exact = scorer.rmd(features)
        of_rmd = (outputs["rmd"] - exact).norm() / torch.maximum(exact.norm(), scorer.embed(features).norm())
        magnified = max(self._point(self._world).sharpness, 1)  # the rounding of the logits grows by this much
        errors = [of_rmd, *(_error(got, own) / magnified for got, own in compare(outputs, by_attribute, by_object))]
        if "unknown" in outputs and outputs["unknown"].shape[1]:
            novelty = scorer.novelty(features)
            errors.append((novelty.abs() * (outputs["unknown"][:, 0] != (novelty > 0))).max())
        return torch.stack(errors).max()

    def _pairs_compared(self, outputs: Mapping[str, Tensor], by_attribute: Tensor, by_object: Tensor) -> Comparisons:
        """Near-equal pairs may swap places, so the named pairs are judged by their scores."""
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
        named = pairs.flatten(1).gather(1, attributes * by_object.shape[1] + objects)
        return [(named, best), *((outputs[name], wanted[name]) for name in wanted if name in outputs)]

    def _attributes_compared(
        self, outputs: Mapping[str, Tensor], by_attribute: Tensor, by_object: Tensor
    ) -> Comparisons:
        own = attribute_tags(by_attribute, by_object, None, self._folded.group_sizes, torch.empty(0), self._top_k)
        named = by_attribute.exp().gather(1, outputs["attributes"].clamp(min=0)) * (outputs["attributes"] >= 0)
        return [
            *((got, own.scores) for got in (named, outputs["scores"], outputs["attribute_scores"])),
            *(
                (got, own.object_scores)
                for got in (by_object.exp().gather(1, outputs["objects"]), outputs["object_scores"])
            ),
            (outputs["attribute_probabilities"], by_attribute.exp()),
        ]

    def _wide_outputs(self) -> list[str]:
        scores = ["attribute_scores", "object_scores", *["unseen"] * (not self.symnet.multi_attribute)]
        accepted = [] if self._target_precision is None else ["accepted", "attribute_accepted", "object_accepted"]
        return [*scores, *["unknown"] * (self.symnet.novelty is not None), *accepted]

    def _point(self, world: str) -> OperatingPoint:
        """A TorchScript file has both worlds, and the share cannot apply to one that has only seen pairs."""
        table = self._folded.pairs
        is_moot = world == "closed" and not (table.known & ~table.seen).any()
        return table.point(world, unseen_share=None if is_moot else self._unseen_share)

    def _rule(self, world: str) -> PairRule:
        return rule_for(self._point(world), self._folded.pairs.seen, self._of_pairs, torch.empty(0))

    def _stored_world(self, world: str) -> StoredWorld:
        rule, setting = self._rule(world), self._folded.pairs.setting(world, self._unseen_share)
        thresholds = torch.empty(0) if self._of_pairs is None else thresholds_at(setting.thresholds, self._of_pairs)
        return StoredWorld(rule, setting._replace(thresholds=thresholds))


class ClassExports(Exports):
    def __init__(self, model: ZeroShotModel, choices: ExportChoices) -> None:
        if choices.wide:
            raise SymNetError("a zero-shot model scores classes, so `wide` does not apply")
        self._model, self.symnet, self.is_iterative = model, model.symnet, model.method == "rank-aggregation"
        self._folded = None if model.symnet is None else fold(model.symnet)
        self._top_k = choices.checked_top_k(len(model.classes), 5, "classes")
        self.outputs = ["probabilities", "scores", "classes"]
        self.facts = {"kind": "zero-shot export", "classes": model.classes}
        self.fixed_choices = {"top_k": self._top_k, "outputs": self.outputs}

    def scripted(self, inputs: Inputs, fused: bool) -> nn.Module:
        kind = FusedClassExport if fused and self._folded is not None else ClassExport
        return kind(self._class_network(fused), inputs, self.chunk_rows(fused), self._model.classes)

    def single_call(self) -> nn.Module:
        return ClassCall(self._class_network(fused=False), self._top_k)

    def chunk_rows(self, fused: bool) -> list[int]:
        return CHUNK_ROWS if self._folded is None else chunk_rows(self._folded, fused)

    def outputs_of(self, scripted: Any, inputs: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.outputs, (scripted(inputs), *scripted.top_classes(inputs, self._top_k)), strict=True))

    def error_of(self, outputs: Mapping[str, Tensor], features: Tensor) -> Tensor:
        exact = ClassScorer(self._model, precision="fp64", backend="torch").logits(features).softmax(dim=1)
        best, named = exact.topk(self._top_k).values, exact.gather(1, outputs["classes"].clamp(min=0))
        compared = (outputs["probabilities"], exact), (outputs["scores"], best), (named, best)
        return torch.stack([_error(got, own) for got, own in compared]).max()

    def mean_and_scale(self) -> tuple[Tensor, Tensor]:
        tensors = self._model.tensors
        return (tensors["mean"], tensors["scale"]) if self.symnet is None else super().mean_and_scale()

    def _class_network(self, fused: bool) -> ClassNetwork:
        model = self._model
        if self._folded is None:
            return ClassNetwork(Evidence(model.tensors), model.rule())
        evidence = SymNetEvidence(_network(self._folded, fused), torch.tensor(model.symnet_columns()))
        return ClassNetwork(evidence, model.rule())


def contents_of(task: Task[Any, Any], choices: ExportChoices) -> Exports:
    if isinstance(task.model, ZeroShotModel):
        return ClassExports(task.model, choices)
    return SymNetExports(task.model, choices, task.unseen_share, task.target_precision)


def _error(got: Tensor, exact: Tensor) -> Tensor:
    return (got - exact).norm() / exact.norm().clamp(min=1e-20)


def _network(folded: Folded, fused: bool) -> Network:
    return Network(folded, ScriptedKernels(folded.transforms) if fused else plain_kernels(folded))
