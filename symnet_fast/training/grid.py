"""A training batch's distances to every attribute, on the fused operator, with the reference's mathematics.

In training, BatchNorm takes its statistics from the whole image x attribute grid. The grid is a product of two
independent sets, so those statistics follow from D x D matrices without a pass over it. They are folded into the
weights, and autograd carries the operator's gradients back through the folding.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import get_args

import torch
from torch import Tensor, nn

from symnet_fast.errors import SymNetError, require_choice, warn
from symnet_fast.model.config import Architecture
from symnet_fast.model.folding import Affine, before_norm, stacked, through_norm
from symnet_fast.model.layers import Transform
from symnet_fast.model.symnet import SymNet
from symnet_fast.ops import native
from symnet_fast.ops.backends import GPU_KERNELS, Work, resolve
from symnet_fast.ops.qualification.trial import Shape
from symnet_fast.ops.weights import TransformWeights
from symnet_fast.options.choices import StepName


@dataclass(frozen=True)
class Grid:
    backend: str  # "reference", or what runs the operator
    distances: Callable[[SymNet, Tensor], tuple[Tensor, Tensor]]

    @property
    def on_gpu_kernels(self) -> bool:
        return self.backend in GPU_KERNELS


REFERENCE = Grid("reference", SymNet.moving_distances)


def choose_grid(step: str, sizes: Architecture, device: torch.device) -> Grid:
    require_choice("step", step, get_args(StepName))
    if step == "reference":
        return REFERENCE
    variant = sizes.unfused_variant
    reason = f"no fused kernel has {variant}" if variant else native.load_operators()
    if reason:
        if step == "fused":
            raise SymNetError(f"the fused step is unavailable: {reason}")
        warn(f"training on the slower reference step, because {reason}")
        return REFERENCE
    name = training_backend(sizes, device)
    # Not fp16, in which the weights' gradients would need a loss scale.
    return Grid(name, partial(fused_distances, operands=torch.bfloat16 if name in GPU_KERNELS else None))


def training_backend(sizes: Architecture, device: torch.device) -> str:
    work = Work(Shape(width=sizes.embedding_dim), sizes.unfused_variant, training=True)
    return resolve(device, "auto", "auto", work).name


def fused_distances(model: SymNet, f: Tensor, operands: torch.dtype | None = None) -> tuple[Tensor, Tensor]:
    """As `model.moving_distances(f)` in training mode, running statistics included."""
    with torch.autocast(f.device.type, enabled=False):
        f = f.to(model.words.dtype)
        centre = f.mean(dim=0)
        centred = f - centre  # the operator sees no large mean either, which would cancel away its digits
        covariance = centred.T @ centred / len(f)
        weights = stacked(*(_fold(net, model.words, centre, covariance, len(f)) for net in (model.con, model.decon)))
    if operands is not None:
        weights = weights._replace(w1=weights.w1.to(operands), w2=weights.w2.to(operands))
    return torch.ops.symnet_fast.moving_distances(centred, *weights)


def _fold(network: nn.Module, words: Tensor, centre: Tensor, covariance: Tensor, images: int) -> TransformWeights:
    assert isinstance(network, Transform)
    rows = images * len(words)
    gate, shift, w1, w2, bias = before_norm(network, words, _attention(network, words, rows))
    by_attribute = (centre * gate) @ w1.T + shift  # each attribute's mean over the images
    within = ((w1 @ (covariance * (gate.T @ gate / len(gate)))) * w1).sum(dim=1)
    between, mean = torch.var_mean(by_attribute, dim=0, correction=0)
    w1, shift = _normalised(Affine(w1, by_attribute), network.mlp.norm, mean, within + between, rows)
    return TransformWeights(gate, shift, w1, w2, bias - centre)


def _attention(network: Transform, words: Tensor, rows: int) -> Tensor:
    """The grid repeats every attribute equally often, so its statistics here are those of the attributes."""
    if (mlp := network.attention) is None:
        return network.attend(words)
    hidden = mlp.hidden(words)
    variance, mean = torch.var_mean(hidden, dim=0, correction=0)
    normalised = _normalised(Affine(mlp.hidden.weight, hidden), mlp.norm, mean, variance, rows).bias
    return network.activation(mlp.output(normalised.relu()))


def _normalised(layer: Affine, norm: nn.BatchNorm1d, mean: Tensor, variance: Tensor, rows: int) -> Affine:
    """Also records the statistics, as BatchNorm itself would."""
    with torch.no_grad():
        assert norm.momentum is not None
        norm.get_buffer("running_mean").lerp_(mean, norm.momentum)
        norm.get_buffer("running_var").lerp_(variance * (rows / (rows - 1)), norm.momentum)
        norm.get_buffer("num_batches_tracked").add_(1)
    return through_norm(layer, norm, mean, variance)
