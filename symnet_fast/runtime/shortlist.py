"""Logits from the distances of only a few attributes for each image, which the heads pick."""

from collections.abc import Sequence

import torch
from torch import Tensor

from symnet_fast.errors import SymNetError
from symnet_fast.model.config import Architecture
from symnet_fast.model.scores import scaled_rmd
from symnet_fast.runtime.kernels import BackendKernels
from symnet_fast.runtime.network import Network
from symnet_fast.runtime.pairs import PairRule


def require_attribute_head(architecture: Architecture) -> None:
    if not architecture.head_share:
        raise SymNetError("`shortlist` needs a model with an attribute head; train one with head_share above 0")


def require_room(shortlist: int | None, k: int) -> None:
    if shortlist is not None and shortlist < k:
        raise SymNetError(f"`shortlist` must be at least {k}, the number of pairs to give, got {shortlist}")


def logits_by_shortlist(
    network: Network, size: int, features: Tensor, rules: Sequence[PairRule], known: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The attributes' and the objects'. The shortlist has each rule's `size` best pairs by the heads alone."""
    assert network.attribute_head is not None and isinstance(network.kernels, BackendKernels)
    centred = features - network.mean
    of_head = network.plus_linear_attributes(network.attribute_head.logits(centred), features)
    objects = network.plus_linear_objects(network.object_head.logits(centred), features)
    picked = torch.cat(
        [network.rank(of_head, objects, rule, min(size, rule.candidates), known)[1] for rule in rules], 1
    )
    picked = picked.where(picked >= 0, picked[:, :1].clamp(min=0))  # a row may have fewer candidates, or a NaN

    f = network.embedder.outputs(centred)
    plus, minus = torch.ops._symnet_fast_cpu.distances_among.default(f, picked, network.kernels.packed)
    rmd = scaled_rmd(plus, minus, network.gamma_plus[picked], network.gamma_minus[picked])
    # The others take the least of these. Leaving them out would inflate the probabilities of the rest.
    every_rmd = rmd.amin(dim=1, keepdim=True).expand_as(of_head).scatter(1, picked, rmd)
    return every_rmd.add_(of_head), objects
