"""Folds a SymNet into the few plain tensors from which every backend starts.

The attention and the attribute vector's share of the first layer depend on the attribute alone, and BatchNorm is affine
at test time. So T(f, a) = W2 relu(W1 (f * gate[a]) + shift[a]) + bias, exactly.
"""

import copy
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from symnet_fast.model.layers import MLP, Transform
from symnet_fast.model.symnet import SymNet
from symnet_fast.ops.weights import TransformWeights


class Affine(NamedTuple):
    weight: Tensor
    bias: Tensor


@dataclass(frozen=True)
class Folded:
    """Float64 tensors on the CPU that share no memory with the model."""

    feature_mean: Tensor  # kept apart: folded into a bias, a large mean would cancel away float32's digits
    embedder: Affine
    transforms: TransformWeights
    object_hidden: Affine
    object_output: Affine
    gamma: Tensor


@torch.no_grad()
def fold(model: SymNet) -> Folded:
    """Uses BatchNorm's running statistics, whichever mode the model is in."""
    model = copy.deepcopy(model).cpu().double().eval().requires_grad_(False)
    networks = [_fold_transform(network, model.words) for network in (model.con, model.decon)]
    scale, object_hidden = model.standardize.scale, _fold_norm(model.object_head)
    return Folded(
        feature_mean=model.standardize.mean,
        embedder=Affine(model.embedder.weight * scale, model.embedder.bias.data),
        transforms=TransformWeights(*(torch.stack(parts) for parts in zip(*networks, strict=True))),
        object_hidden=Affine(object_hidden.weight * scale, object_hidden.bias),
        object_output=Affine(model.object_head.output.weight.data, model.object_head.output.bias.data),
        gamma=model.gamma,
    )


def _fold_norm(mlp: MLP) -> Affine:
    """The hidden layer and its BatchNorm as one layer."""
    norm = mlp.norm
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    return Affine(mlp.hidden.weight * scale[:, None], (mlp.hidden.bias - norm.running_mean) * scale + norm.bias)


def _fold_transform(network: Transform, words: Tensor) -> TransformWeights:
    hidden, output = _fold_norm(network.mlp), network.mlp.output
    on_embedding, on_word = hidden.weight.split([output.out_features, words.shape[1]], dim=1)
    return TransformWeights(
        gate=1 + torch.sigmoid(network.attention(words)),
        shift=words @ on_word.T + hidden.bias,
        w1=on_embedding,
        w2=output.weight,
        bias=output.bias,
    )
