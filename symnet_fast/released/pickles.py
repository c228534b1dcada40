"""Opens the scorers and taggers that were pickled with their private members."""

from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import torch

from symnet_fast.datasets.classes import ClassTable
from symnet_fast.model.folding import Affine, Folded, Head
from symnet_fast.model.pairs import PairTable
from symnet_fast.ops.backends import resolve
from symnet_fast.runtime.kernels import BackendKernels, LinearKernels, NetworkKernels
from symnet_fast.runtime.network import Network
from symnet_fast.runtime.scorer import Scorer
from symnet_fast.tagging.tagger import Tagger
from symnet_fast.tagging.task import Task
from symnet_fast.zsl.network import CHUNK_ROWS, ClassNetwork, SymNetEvidence
from symnet_fast.zsl.scorer import ClassScorer

# What pickles look for in the modules that are gone. A class that only held members becomes a plain namespace.
FORMER_NAMES = {
    "ClassTable": ClassTable,
    "LinearKernels": LinearKernels,
    "NetworkKernels": NetworkKernels,
    "FeatureReader": lambda options, *_: options,
    **dict.fromkeys(("Compute", "ImageReading", "PackedMover", "PlainMover"), SimpleNamespace),
}


def restore(empty: Scorer | ClassScorer | Tagger, state: dict[str, Any]) -> None:
    if isinstance(empty, Tagger):
        _restore_tagger(empty, state["task"], state["reader"])
        return
    if "_network" in state:
        _restore_folded(empty, state)
    elif isinstance(empty, Scorer):
        _restore_first_scorer(empty, state)
    else:
        _restore_first_class_scorer(empty, state)
    members = dict(vars(empty))
    empty._reduced = lambda: (object.__new__, (type(empty),), members)  # it has no model to write


def _restore_tagger(tagger: Tagger, task: Task[Any, Any], reading: SimpleNamespace) -> None:
    """Only the task's model and options are read."""
    Tagger.__init__(tagger, task.model, backbone=reading.backbone, **task.keywords())


def _restore_folded(scorer: Scorer | ClassScorer, state: dict[str, Any]) -> None:
    vars(scorer).update({"_group_thresholds": None} | state)
    if isinstance(scorer, Scorer):
        scorer.network.multi_attribute = scorer._multi_attribute
    for network in (module for module in scorer._network.modules() if isinstance(module, Network)):
        for name, lacking in {"linear_attributes": None, "linear_objects": None, "caution": 0.0}.items():
            setattr(network, name, getattr(network, name, lacking))


def _restore_first_scorer(scorer: Scorer, state: dict[str, Any]) -> None:
    backend = replace(state["_backend"], device=state["device"])
    mover = vars(state["_mover"])
    known = state["_worlds"]["closed"][0].isfinite()
    biases = torch.stack(list(state["_unseen_bias"].values()))
    folded = Folded(
        attributes=state["attributes"],
        objects=state["objects"],
        architecture=state["_architecture"],
        pairs=PairTable(state["_seen_pairs"].cpu(), known.cpu(), state["_prior"].cpu(), biases.cpu()),
        feature_mean=state["_feature_mean"],
        embedder=Affine(*state["_embedder"]),
        operators=torch.empty(0),  # only the kernels have them
        object_head=Head(*state["_object_head"]),
        attribute_head=state["_attribute_head"] and Head(*state["_attribute_head"]),
        gamma=state["_gamma"],
        multi_attribute=state["_architecture"].attribute_scoring == "sigmoid",  # the pickle does not say
    )
    scorer._assemble(folded, backend, mover.get("_kernels") or BackendKernels(backend, mover["_packed"]))


def _restore_first_class_scorer(scorer: ClassScorer, state: dict[str, Any]) -> None:
    inner = state["_symnet"]
    evidence = state["_evidence"] if inner is None else SymNetEvidence(inner.network, state["_columns"])
    scorer.classes = state["classes"]
    scorer._network = ClassNetwork(evidence, state["_rule"])
    backend = resolve(state["device"], state["precision"], state["backend"])
    rows = CHUNK_ROWS if inner is None else [inner._chunk_rows] * 2
    scorer._run_on(backend, scorer._network, state["feature_dim"], rows)
