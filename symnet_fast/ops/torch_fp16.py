"""The plain torch backend in fp16. Rows that overflow come out non-finite, and are done again in fp32.

Finding them waits for the device. The fused kernels do the same on the device, without waiting.
"""

import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from symnet_fast.ops import torch_operators
from symnet_fast.ops.checks import check_weights


def pack(*plain: Tensor) -> list[Tensor]:
    """The five weights in fp32, and then w1 and w2 in fp16."""
    weights = check_weights(torch_operators.pack(*plain))
    return [
        *weights,
        torch_operators.rounded(weights.w1, torch.float16),
        torch_operators.rounded(weights.w2, torch.float16),
    ]


def moving_distances(f: Tensor, packed: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return _without_overflow(lambda weights, rows: torch_operators.moving_distances(rows, weights), packed, f)


def transform(f: Tensor, attribute: Tensor, packed: Sequence[Tensor], decouple: bool) -> Tensor:
    def run(weights: Sequence[Tensor], rows: Tensor, indices: Tensor) -> tuple[Tensor]:
        return (torch_operators.transform(rows, indices, weights, decouple),)

    return _without_overflow(run, packed, f, attribute)[0]


def _without_overflow(
    run: Callable[..., tuple[Tensor, ...]], packed: Sequence[Tensor], *inputs: Tensor
) -> tuple[Tensor, ...]:
    *in_fp32, half_w1, half_w2 = packed
    exact = check_weights(in_fp32)
    results = run(exact._replace(w1=half_w1, w2=half_w2), *inputs)
    again = ~functools.reduce(torch.logical_and, (result.isfinite().all(dim=1) for result in results))
    if again.any():
        for result, rows in zip(results, run(exact, *(tensor[again] for tensor in inputs)), strict=True):
            result[again] = rows
    return results
