"""Opens scorers that 0.1.0 pickled, which name the two classes here."""

from dataclasses import replace
from typing import Any

import torch

from symnet_fast.model.folding import Affine, Folded, Head
from symnet_fast.model.pairs import PairTable
from symnet_fast.ops.backends import Backend
from symnet_fast.runtime.kernels import BackendKernels, Kernels


class PackedMover:
    pass


class PlainMover:
    pass


def parts_of_pickled_scorer(state: dict[str, Any]) -> tuple[Folded, Backend, Kernels]:
    backend, mover = replace(state["_backend"], device=state["device"]), vars(state["_mover"])
    known, biases = state["_worlds"]["closed"][0].isfinite(), torch.stack(list(state["_unseen_bias"].values()))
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
    return folded, backend, mover.get("_kernels") or BackendKernels(backend, mover["_packed"])
