"""The gradients of `moving_distances` and `transform`, a block of images at a time.

Nothing is kept from the forward pass: each block recomputes its hidden layer, so memory does not grow with the batch.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from symnet_fast.ops import torch_operators
from symnet_fast.ops.weights import TransformWeights

PullBack = Callable[..., tuple[Tensor, ...]]


def pull_back_rows(
    f: Tensor, gate: Tensor, shift: Tensor, w1: Tensor, w2: Tensor, bias: Tensor, upstream: Tensor, of_distances: bool
) -> tuple[Tensor, ...]:
    """One network's gradients for its first six arguments.

    For distances, every image meets every row of `gate` and `shift`, and `upstream` is [B, A]. Otherwise each image has
    its own row of them, and `upstream` is [B, D].
    """
    w1, w2, rows = w1.to(f.dtype), w2.to(f.dtype), f[:, None] if of_distances else f
    gated = rows * gate
    x, shape = gated.flatten(0, -2), gated.shape[:-1]
    hidden = (x @ w1.T).unflatten(0, shape).add_(shift).relu_().flatten(0, -2)
    if of_distances:
        moved = (hidden @ w2.T).unflatten(0, shape).add_(bias - rows)
        length = torch.linalg.vector_norm(moved, dim=2)
        upstream = moved.mul_((upstream / length.masked_fill(length == 0, 1))[:, :, None])
    d_out = upstream.flatten(0, -2)
    d_w2 = d_out.T @ hidden
    d_hidden = torch.ops.aten.threshold_backward.grad_input(d_out @ w2, hidden, 0, grad_input=hidden)
    d_w1, d_x = d_hidden.T @ x, (d_hidden @ w1).unflatten(0, shape)
    if not of_distances:
        return d_x * gate, d_x * f, d_hidden, d_w1, d_w2, d_out.sum(dim=0)
    by_image = upstream.sum(dim=1)
    d_gate = torch.mul(d_x, rows, out=gated).sum(dim=0)
    d_f = d_x.mul_(gate).sum(dim=1) - by_image
    return d_f, d_gate, d_hidden.unflatten(0, shape).sum(dim=0), d_w1, d_w2, by_image.sum(dim=0)


def distances(
    upstream: Sequence[Tensor], f: Tensor, weights: TransformWeights, pull_back: PullBack = pull_back_rows
) -> tuple[Tensor, ...]:
    d_f, totals = f.new_zeros(f.shape), [f.new_zeros(tensor.shape) for tensor in weights]
    for network in range(2 if len(f) else 0):
        own = [tensor[network] for tensor in weights]
        for block in torch_operators.grid_blocks(f, weights):
            of_rows, *of_weights = pull_back(f[block], *own, upstream[network][block], True)
            d_f[block] += of_rows
            for total, part in zip(totals, of_weights, strict=True):
                total[network] += part
    return d_f, *_typed_as(totals, weights)


def transform(
    upstream: Tensor,
    f: Tensor,
    attribute: Tensor,
    weights: TransformWeights,
    network: int,
    pull_back: PullBack = pull_back_rows,
) -> tuple[Tensor, ...]:
    d_f, totals = f.new_zeros(f.shape), [f.new_zeros(tensor.shape) for tensor in weights]
    gate, shift, *shared = (tensor[network] for tensor in weights)
    for block in torch_operators.blocks(f, max(weights.w1.shape[1:])) if len(f) else []:
        own = attribute[block]
        d_f[block], *of_weights = pull_back(f[block], gate[own], shift[own], *shared, upstream[block], False)
        for total, part in zip(totals[:2], of_weights[:2], strict=True):
            total[network].index_put_((own,), part, accumulate=True)
        for total, part in zip(totals[2:], of_weights[2:], strict=True):
            total[network] += part
    return d_f, *_typed_as(totals, weights)


def _typed_as(totals: Sequence[Tensor], weights: TransformWeights) -> list[Tensor]:
    return [total.to(tensor.dtype) for total, tensor in zip(totals, weights, strict=True)]
