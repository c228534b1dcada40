"""What each kind of model puts in an export, and how a file that was loaded back is judged."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from symnet_fast.errors import SymNetError, warn
from symnet_fast.exporting.scripted import ClassExport, Export, FusedClassExport, FusedExport, Inputs
from symnet_fast.exporting.single_call import ClassCall, SingleCall
from symnet_fast.exporting.stored_rules import StoredWorld
from symnet_fast.model.acceptance import RETRAIN, thresholds_at
from symnet_fast.model.folding import fold
from symnet_fast.model.symnet import SymNet
from symnet_fast.options.choices import WORLDS
from symnet_fast.options.configs import Candidates, Compute
from symnet_fast.runtime.kernels import ScriptedKernels, plain_kernels
from symnet_fast.runtime.network import Network, chunk_rows
from symnet_fast.runtime.tags import TagBatch
from symnet_fast.tagging.class_task import ClassTask
from symnet_fast.tagging.columns import filled
from symnet_fast.tagging.models import ModelOrPath, task_for
from symnet_fast.tagging.pair_task import PairTask
from symnet_fast.tagging.symnet_task import SymNetTask
from symnet_fast.tagging.task import Task
from symnet_fast.zsl.network import CHUNK_ROWS, ClassNetwork, SymNetEvidence
from symnet_fast.zsl.rules import Evidence

_EXACT = Compute(precision="fp64", backend="torch")
_USUAL_TOP_K = 5


class Exports(ABC):
    outputs: list[str]  # of a file with one function
    facts: dict[str, Any]  # for every file's description
    fixed_choices: dict[str, Any]  # for that of a file with one function
    is_iterative = False  # so it stops within a tolerance of its result, not on it

    def __init__(self, task: Task[Any, Any], symnet: SymNet | None, top_k: int | None) -> None:
        """The file must rank as the `task` does in float64. It runs the transforms of the `symnet`."""
        self.model, self.symnet = task.model, symnet
        self._folded = None if symnet is None else fold(symnet)
        self._top_k = min(task.checked_top_k(None), _USUAL_TOP_K) if top_k is None else task.checked_top_k(top_k)

    @abstractmethod
    def scripted(self, inputs: Inputs, fused: bool) -> nn.Module: ...

    @abstractmethod
    def single_call(self) -> nn.Module:
        """From features to the `outputs`."""

    @abstractmethod
    def outputs_of(self, scripted: Any, inputs: Tensor) -> dict[str, Tensor]: ...

    @abstractmethod
    def error_of(self, outputs: Mapping[str, Tensor], features: Tensor) -> Tensor:
        """Returns the largest relative error. Near-equal tags may swap places, so they are judged by their scores."""

    def chunk_rows(self, fused: bool) -> list[int]:
        """How many rows of features to take at once, on the CPU and on a GPU."""
        return CHUNK_ROWS if self._folded is None else chunk_rows(self._folded, fused)

    def mean_and_scale(self) -> tuple[Tensor, Tensor]:
        """What standardises the training features."""
        if self.symnet is None:
            return self.model.tensors["mean"], self.model.tensors["scale"]
        return self.symnet.standardize.mean, self.symnet.standardize.scale

    def _network(self, fused: bool) -> Network:
        folded = self._folded
        assert folded is not None
        return Network(folded, ScriptedKernels(folded.transforms) if fused else plain_kernels(folded))


class SymNetExports(Exports):
    """Every kind of SymNet's file ranks pairs, but a multi-attribute one's tags rank attributes, as its Tagger does."""

    def __init__(self, task: SymNetTask, top_k: int | None, wide: bool) -> None:
        model = task.model
        self._task, self._wide = task, wide
        self._ranking = PairTask(model, _EXACT, Candidates(task.world)) if model.multi_attribute and not wide else task
        super().__init__(self._ranking, model, top_k)
        self.outputs = ["rmd", "scores", "attributes", "objects"]
        if model.multi_attribute:
            self.outputs.append("attribute_probabilities")
        if wide:
            columns = filled(task.tag_columns(), task.tag(torch.zeros(1, model.feature_dim), 1))
            self.outputs += [column.field for column in columns.values() if column.field not in self.outputs]
            if model.novelty is None:
                warn(f"there is no output unknown, because it needs prototypes that training stores; {RETRAIN}")
        self.facts = {"kind": "export", "attributes": model.attributes, "objects": model.objects}
        self.facts |= {"multi_attribute": model.multi_attribute, "groups": model.groups}
        self.facts |= {"unseen_share": task.unseen_share, "target_precision": task.target_precision}
        self.fixed_choices = {"top_k": self._top_k, "world": task.world, "outputs": self.outputs}

    def scripted(self, inputs: Inputs, fused: bool) -> nn.Module:
        worlds: dict[str, StoredWorld] = {world: self._stored_world(world) for world in WORLDS}
        kind = FusedExport if fused else Export
        return kind(self._network(fused), inputs, self.chunk_rows(fused), self.model, worlds)

    def single_call(self) -> nn.Module:
        return SingleCall(self._network(fused=False), self._task, self._top_k, self._wide, self.outputs)

    def outputs_of(self, scripted: Any, inputs: Tensor) -> dict[str, Tensor]:
        ranking = scripted.top_pairs if self.model.multi_attribute else scripted.tags
        outputs = dict(zip(TagBatch._fields, ranking(inputs, self._top_k), strict=False))
        probabilities = scripted.attribute_probabilities(inputs)
        return outputs | {"rmd": scripted.rmd(inputs), "attribute_probabilities": probabilities}

    def error_of(self, outputs: Mapping[str, Tensor], features: Tensor) -> Tensor:
        scorer = self._ranking.scorer
        rmd = scorer.rmd(features)
        errors = [(outputs["rmd"] - rmd).norm() / torch.maximum(rmd.norm(), scorer.embed(features).norm())]
        errors += self._errors_of_tags(outputs, features)
        if "unknown" in outputs and outputs["unknown"].shape[1]:
            novelty = scorer.novelty(features)
            errors.append((novelty.abs() * (outputs["unknown"][:, 0] != (novelty > 0))).max())
        return torch.stack(errors).max()

    def _errors_of_tags(self, outputs: Mapping[str, Tensor], features: Tensor) -> list[Tensor]:
        task = self._ranking
        best = task.rank(features, self._top_k)
        attributes, objects = outputs["attributes"].clamp(min=0), outputs["objects"].clamp(min=0)
        by_attribute, by_object = task.scorer.log_probabilities(features)
        exact = {"scores": best.scores, "attribute_probabilities": by_attribute.exp()}
        if isinstance(task, PairTask):
            magnified = max(task.rule.sharpness, 1)  # the rounding of the logits grows by this much
            logits = task.rule.sharpness * (by_attribute[:, :, None] + by_object[:, None]) + task.rule.bias
            pairs = logits.flatten(1).softmax(dim=1).view_as(logits)
            exact["attribute_scores"] = pairs.sum(dim=2).gather(1, attributes)
            exact["object_scores"] = pairs.sum(dim=1).gather(1, objects)
            if not self.model.multi_attribute:
                exact["attribute_probabilities"] = pairs.sum(dim=2)
            errors = [_error(pairs.flatten(1).gather(1, attributes * by_object.shape[1] + objects), best.scores)]
        else:
            magnified = 1
            exact |= {"attribute_scores": best.attribute_scores, "object_scores": best.object_scores}
            errors = [
                _error(by_attribute.exp().gather(1, attributes) * (outputs["attributes"] >= 0), best.scores),
                _error(by_object.exp().gather(1, outputs["objects"]), best.object_scores),
            ]
        errors += [_error(outputs[name], exact[name]) for name in exact if name in outputs]
        return [error / magnified for error in errors]

    def _stored_world(self, world: str) -> StoredWorld:
        """A TorchScript file has both worlds, and the share cannot apply to one that has only seen pairs."""
        task = self._task
        assert self._folded is not None
        table = self._folded.pairs
        is_moot = world == "closed" and not (table.known & ~table.seen).any()
        rule = task.scorer.rule(world, None, None if is_moot else task.unseen_share, task.target_precision)
        setting = table.setting(world, task.unseen_share)
        target_of_pairs = None if self.model.multi_attribute else task.target_precision
        return StoredWorld(rule, setting._replace(thresholds=thresholds_at(setting.thresholds, target_of_pairs)))


class ClassExports(Exports):
    def __init__(self, task: ClassTask, top_k: int | None, wide: bool) -> None:
        if wide:
            raise SymNetError("a zero-shot model scores classes, so `wide` does not apply")
        super().__init__(task, task.model.symnet, top_k)
        self._task = task
        self.is_iterative = task.model.method == "rank-aggregation"
        self.outputs = ["probabilities", "scores", "classes"]
        self.facts = {"kind": "zero-shot export", "classes": task.model.classes}
        self.fixed_choices = {"top_k": self._top_k, "outputs": self.outputs}

    def scripted(self, inputs: Inputs, fused: bool) -> nn.Module:
        kind = FusedClassExport if fused and self.symnet is not None else ClassExport
        return kind(self._class_network(fused), inputs, self.chunk_rows(fused), self.model.classes)

    def single_call(self) -> nn.Module:
        return ClassCall(self._class_network(fused=False), self._top_k)

    def outputs_of(self, scripted: Any, inputs: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.outputs, (scripted(inputs), *scripted.top_classes(inputs, self._top_k)), strict=True))

    def error_of(self, outputs: Mapping[str, Tensor], features: Tensor) -> Tensor:
        exact = self._task.scorer.logits(features).softmax(dim=1)
        best = exact.topk(self._top_k).values
        named = exact.gather(1, outputs["classes"].clamp(min=0))
        errors = [_error(outputs["probabilities"], exact), _error(outputs["scores"], best), _error(named, best)]
        return torch.stack(errors).max()

    def _class_network(self, fused: bool) -> ClassNetwork:
        model = self.model
        if self.symnet is None:
            return ClassNetwork(Evidence(model.tensors), model.rule())
        return ClassNetwork(SymNetEvidence(self._network(fused), torch.tensor(model.symnet_columns())), model.rule())


def contents_of(model: ModelOrPath, candidates: Candidates, top_k: int | None, wide: bool) -> Exports:
    task = task_for(model, _EXACT, candidates)
    if isinstance(task, SymNetTask):
        return SymNetExports(task, top_k, wide)
    assert isinstance(task, ClassTask)
    return ClassExports(task, top_k, wide)


def _error(got: Tensor, exact: Tensor) -> Tensor:
    return (got - exact).norm() / exact.norm().clamp(min=1e-20)
