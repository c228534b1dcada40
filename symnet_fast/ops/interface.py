"""What every backend offers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor


class Operators(NamedTuple):
    """`pack` takes weights in fp32, or in fp64 for that precision, and does any rounding itself."""

    pack: Callable[..., list[Tensor]]
    moving_distances: Callable[[Tensor, Sequence[Tensor]], tuple[Tensor, ...]]
    transform: Callable[[Tensor, Tensor, Sequence[Tensor], bool], Tensor]
    top_pairs: Callable[[Tensor, Tensor, Tensor, int], tuple[Tensor, Tensor, Tensor]]
    # With the candidates' flat indices before k. A backend that lacks it ranks the whole table.
    top_pairs_among: Callable[[Tensor, Tensor, Tensor, Tensor, int], tuple[Tensor, Tensor, Tensor]] | None = None


class BackendModule(Protocol):
    """Each of the files named *_backend.py."""

    def why_missing(self) -> str | None:
        """Why it cannot run on this machine at all, or None if it can."""

    def why_unsuitable(self, device: torch.device, precision: str, width: int) -> str | None:
        """Why it cannot run this precision and width of embedding on this device, or None if it can."""

    def operators(self, precision: str) -> Operators: ...
