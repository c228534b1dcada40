"""The operators in plain torch, for any device and dtype. They work in blocks of images to bound their memory.

Exports reuse `layers`, `rank` and `rank_among`, so those stay within what TorchScript compiles.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from symnet_fast.ops.checks import check_indices, check_pair_scores, check_rows, check_weights
from symnet_fast.ops.weights import TransformWeights

# A CPU is fastest while a block fits its cache; a GPU needs more work per launch.
CPU_BLOCK_ELEMENTS, GPU_BLOCK_ELEMENTS = 1 << 21, 1 << 25


def blocks(rows: Tensor, elements_per_row: int) -> list[slice]:
    """Slices that cover `rows`."""
    budget = CPU_BLOCK_ELEMENTS if rows.device.type == "cpu" else GPU_BLOCK_ELEMENTS
    step = max(1, budget // elements_per_row)
    return [slice(start, start + step) for start in range(0, max(rows.shape[0], 1), step)]


def grid_blocks(f: Tensor, weights: TransformWeights) -> list[slice]:
    return blocks(f, weights.gate.shape[1] * max(weights.w1.shape[1:]))


def rounded(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Beyond fp16's range it gives NaN: an infinity could drive a hidden unit to -inf, which the ReLU would hide."""
    values = values.to(dtype)
    return values + values * 0 if dtype == torch.float16 else values


def layers(f: Tensor, gate: Tensor, shift: Tensor, w1: Tensor, w2: Tensor, bias: Tensor) -> Tensor:
    """One network's folded transform, unchecked and differentiable. `f` broadcasts against `gate` and `shift`."""
    hidden = (rounded(F.linear(rounded(f * gate, w1.dtype), w1), w1.dtype) + shift).relu_()
    return F.linear(hidden.to(w2.dtype), w2) + bias


def move(f: Tensor, attribute: Tensor | slice, weights: TransformWeights, network: int) -> Tensor:
    gate, shift, *others = (tensor[network] for tensor in weights)
    return layers(f, gate[attribute], shift[attribute], *others)


def grid(f: Tensor, weights: TransformWeights) -> tuple[Tensor, Tensor]:
    """d+ and d- of one block, unchecked and differentiable."""
    rows = f[:, None]
    plus, minus = ((move(rows, slice(None), weights, network) - rows).norm(dim=2) for network in (0, 1))
    return plus, minus


def pack(*plain: Tensor) -> list[Tensor]:
    return [tensor.clone(memory_format=torch.contiguous_format) for tensor in check_weights(plain)]


def moving_distances(f: Tensor, packed: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    weights = check_weights(packed)
    check_rows(f, weights.gate)
    plus, minus = (f.new_empty(f.shape[0], weights.gate.shape[1]) for _ in range(2))
    for block in grid_blocks(f, weights):
        plus[block], minus[block] = grid(f[block], weights)
    return plus, minus


def transform(f: Tensor, attribute: Tensor, packed: Sequence[Tensor], decouple: bool) -> Tensor:
    weights = check_weights(packed)
    check_rows(f, weights.gate, attribute)
    check_indices(attribute, weights.gate.shape[1])
    moved = f.new_empty(f.shape)
    for block in blocks(f, max(weights.w1.shape[1:])):
        moved[block] = move(f[block], attribute[block], weights, int(decouple))
    return moved


def empty_top_pairs(like: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
    size = (like.shape[0], k)
    return like.new_empty(size), like.new_empty(size, dtype=torch.int64), like.new_empty(size, dtype=torch.int64)


def top_pairs(
    attribute_scores: Tensor, object_scores: Tensor, pair_bias: Tensor, k: int
) -> tuple[Tensor, Tensor, Tensor]:
    check_pair_scores(attribute_scores, object_scores, pair_bias, k)
    return _rank_blocks(attribute_scores, object_scores, pair_bias.numel(), k, lambda a, o: rank(a, o, pair_bias, k))


def top_pairs_among(
    attribute_scores: Tensor, object_scores: Tensor, pair_bias: Tensor, candidates: Tensor, k: int
) -> tuple[Tensor, Tensor, Tensor]:
    """For the scorer, which has made `candidates` itself and has at least k of them."""
    return _rank_blocks(
        attribute_scores, object_scores, len(candidates), k, lambda a, o: rank_among(a, o, pair_bias, candidates, k)
    )


def rank(attribute_scores: Tensor, object_scores: Tensor, pair_bias: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """The top pairs of one block, unchecked."""
    scores = (object_scores[:, None, :] + pair_bias).add_(attribute_scores[:, :, None]).flatten(1)
    best, index = scores.topk(k, dim=1)
    return _probabilities_and_indices(scores, best, index, pair_bias.size(1))


def rank_among(
    attribute_scores: Tensor, object_scores: Tensor, pair_bias: Tensor, candidates: Tensor, k: int
) -> tuple[Tensor, Tensor, Tensor]:
    objects = pair_bias.size(1)
    scores = object_scores.index_select(1, candidates % objects) + pair_bias.flatten().index_select(0, candidates)
    scores = scores.add_(attribute_scores.index_select(1, candidates // objects))
    best, place = scores.topk(k, dim=1)
    return _probabilities_and_indices(scores, best, candidates[place], objects)


def _probabilities_and_indices(
    scores: Tensor, best: Tensor, index: Tensor, objects: int
) -> tuple[Tensor, Tensor, Tensor]:
    # Not softmax, whose float32 running sum loses 1e-5 over an open world's pairs; sum() adds in a tree.
    total = scores.sub_(best[:, :1]).exp_().sum(dim=1, keepdim=True)
    probabilities = (best - best[:, :1]).exp() / total
    missing = best.isneginf() | probabilities.isnan()
    return probabilities, (index // objects).masked_fill(missing, -1), (index % objects).masked_fill(missing, -1)


def _rank_blocks(
    attribute_scores: Tensor, object_scores: Tensor, pairs: int, k: int, rank_block: Callable[..., Sequence[Tensor]]
) -> tuple[Tensor, Tensor, Tensor]:
    probabilities, attributes, objects = empty_top_pairs(attribute_scores, k)
    for block in blocks(attribute_scores, pairs):
        top = rank_block(attribute_scores[block], object_scores[block])
        probabilities[block], attributes[block], objects[block] = top
    return probabilities, attributes, objects
