"""Folds a SymNet into the few plain tensors from which every backend starts.

The attention and the attribute vector's share of the first layer depend on the attribute alone, and BatchNorm is affine
at test time. So T(f, a) = W2 relu(W1 (f * gate[a]) + shift[a]) + bias, exactly.
"""

import copy
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from symnet_fast.model.config import Architecture
from symnet_fast.model.layers import MLP, LinearTransform, Standardize, Transform
from symnet_fast.model.linear_head import LinearHead, with_weights
from symnet_fast.model.novelty import Novelty
from symnet_fast.model.pairs import PairTable
from symnet_fast.model.symnet import SymNet
from symnet_fast.ops.weights import TransformWeights


class Affine(NamedTuple):
    weight: Tensor
    bias: Tensor


class Head(NamedTuple):
    """A classifier on the centred features: two layers with a ReLU between them."""

    hidden_weight: Tensor
    hidden_bias: Tensor
    output_weight: Tensor
    output_bias: Tensor


@dataclass(frozen=True)
class Folded:
    """All that scoring needs. Its tensors are float64, on the CPU, and share no memory with the model."""

    attributes: list[str]
    objects: list[str]
    architecture: Architecture
    pairs: PairTable
    feature_mean: Tensor  # kept apart: folded into a bias, a large mean would cancel away float32's digits
    embedder: Affine
    operators: TransformWeights | Tensor  # the latter holds linear ones, [2, A, D, D]
    object_head: Head
    attribute_head: Head | None  # its logits are added to the scaled RMD
    gamma: Tensor
    text_prior: tuple[Tensor, Tensor] | None = None  # as `SymNet.text_prior` gives it
    novelty: Novelty | None = None
    group_sizes: list[int] = field(default_factory=list)
    group_thresholds: Tensor | None = None
    multi_attribute: bool = False
    linear_attributes: LinearHead | None = None
    linear_objects: LinearHead | None = None
    caution: float = 0.0

    @property
    def transforms(self) -> TransformWeights:
        assert isinstance(self.operators, TransformWeights), "linear operators have no fused form"
        return self.operators

    def only(self, attributes: list[int]) -> "Folded":
        """With a smaller vocabulary, which costs less to score. The attributes must not compete."""
        moves, head = self.operators, self.attribute_head
        if isinstance(moves, TransformWeights):
            moves = moves._replace(gate=moves.gate[:, attributes], shift=moves.shift[:, attributes])
        else:
            moves = moves[:, attributes]
        if head is not None:
            head = head._replace(output_weight=head.output_weight[attributes], output_bias=head.output_bias[attributes])
        if (linear := self.linear_attributes) is not None:
            linear = with_weights(linear, linear.weight[attributes], linear.bias[attributes])
        seen, known, prior, unseen_bias, _ = self.pairs
        return replace(
            self,
            attributes=[self.attributes[index] for index in attributes],
            pairs=PairTable(seen[attributes], known[attributes], prior[attributes], unseen_bias),
            operators=moves,
            attribute_head=head,
            gamma=self.gamma[:, attributes],
            text_prior=self.text_prior and (self.text_prior[0][attributes], self.text_prior[1]),
            linear_attributes=linear,
        )


@torch.no_grad()
def fold(model: SymNet) -> Folded:
    """Uses BatchNorm's running statistics, whichever mode the model is in."""
    model = copy.deepcopy(model).cpu().double().eval().requires_grad_(False)
    con, decon = model.con, model.decon
    operators: TransformWeights | Tensor
    if isinstance(con, LinearTransform) or isinstance(decon, LinearTransform):
        operators = torch.stack([network.get_parameter("matrices") for network in (con, decon)])
    else:
        operators = stacked(_fold_transform(con, model.words), _fold_transform(decon, model.words))
    of_rmd, of_head = model.logit_scales()
    attribute_head = None
    if model.attribute_head is not None:
        *hidden, weight, bias = _fold_head(model.attribute_head, model.standardize)
        attribute_head = Head(hidden[0], hidden[1], weight * of_head[:, None], bias * of_head)
    return Folded(
        attributes=model.attributes,
        objects=model.objects,
        architecture=model.architecture,
        pairs=model.pair_table,
        feature_mean=model.standardize.mean,
        embedder=Affine(model.standardize.absorbed_by(model.embedder.weight), model.embedder.bias.data),
        operators=operators,
        object_head=_fold_head(model.object_head, model.standardize),
        attribute_head=attribute_head,
        gamma=of_rmd,
        text_prior=model.text_prior(),
        novelty=model.novelty,
        group_sizes=list(model.groups.values()),
        group_thresholds=model.group_thresholds,
        multi_attribute=model.multi_attribute,
        linear_attributes=model.linear_attributes,
        linear_objects=model.linear_objects,
        caution=model.caution,
    )


def stacked(con: TransformWeights, decon: TransformWeights) -> TransformWeights:
    return TransformWeights(*map(torch.stack, zip(con, decon, strict=True)))


def before_norm(network: Transform, words: Tensor, attention: Tensor) -> TransformWeights:
    """One network's weights as if it had no BatchNorm."""
    hidden, output = network.mlp.hidden, network.mlp.output
    on_embedding, on_word = hidden.weight.split([output.out_features, words.shape[1]], dim=1)
    return TransformWeights(1 + attention, words @ on_word.T + hidden.bias, on_embedding, output.weight, output.bias)


def through_norm(layer: Affine, norm: nn.BatchNorm1d, mean: Tensor | None, variance: Tensor | None) -> Affine:
    """A layer and the BatchNorm that follows it, with these statistics, as one layer."""
    assert mean is not None and variance is not None
    scale = norm.weight / (variance + norm.eps).sqrt()
    return Affine(layer.weight * scale[:, None], (layer.bias - mean) * scale + norm.bias)


def _fold_transform(network: Transform, words: Tensor) -> TransformWeights:
    weights, norm = before_norm(network, words, network.attend(words)), network.mlp.norm
    w1, shift = through_norm(Affine(weights.w1, weights.shift), norm, norm.running_mean, norm.running_var)
    return weights._replace(w1=w1, shift=shift)


def _fold_head(mlp: MLP, standardize: Standardize) -> Head:
    hidden = Affine(standardize.absorbed_by(mlp.hidden.weight), mlp.hidden.bias)
    weight, bias = through_norm(hidden, mlp.norm, mlp.norm.running_mean, mlp.norm.running_var)
    return Head(weight, bias, mlp.output.weight.data, mlp.output.bias.data)
