"""What every scorer adds to its network: checks on the input, conversion, and a chunk of rows at a time."""

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from symnet_fast.errors import SymNetError
from symnet_fast.model.symnet import Rows, require_features
from symnet_fast.ops.backends import Backend
from symnet_fast.pickling import OnceHeldItsMembers, reduced


class ChunkedScorer(OnceHeldItsMembers):
    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced()

    def _pickle_as(self, public_name: str, model: object, **keywords: Any) -> None:
        """A pickle names the backend that runs, which spares it a new trial."""
        keywords |= {"device": str(self.device), "precision": self.precision, "backend": self.backend}
        self._reduced: Callable[[], tuple[Any, ...]] = partial(reduced, public_name, copy.deepcopy(model), **keywords)

    def _run_on(self, backend: Backend, network: nn.Module, feature_dim: int, chunk_rows: Sequence[int]) -> None:
        """`chunk_rows` is for the CPU and for a GPU."""
        self.backend, self.precision, self.device = backend.name, backend.precision, backend.device
        self.feature_dim, self._dtype = feature_dim, backend.dtype
        self._device_type = self.device.type  # reading it from the device takes microseconds
        self._chunk_rows = chunk_rows[self._device_type != "cpu"]
        for module in network.to(self.device, self._dtype).modules():
            # nn.Module is slow to find its members. The network never moves again, so plain attributes can serve.
            vars(module).update([*module.named_buffers(recurse=False), *module.named_children()])
        if self._device_type == "cuda":
            torch.cuda.current_stream(self.device).synchronize()  # so that any stream may use the scorer

    def __repr__(self) -> str:
        facts = f"backend={self.backend!r}, device={str(self.device)!r}, precision={self.precision!r}"
        return f"{type(self).__name__}({facts})"

    def _score(
        self, features: Rows, compute: Callable[..., Sequence[Tensor]], *beside: Tensor | None
    ) -> Sequence[Tensor]:
        self._check(features, self.feature_dim, "features")
        return self._by_chunk(features, compute, *beside)

    def _one_result(self, features: Rows, compute: Callable[[Tensor], Tensor]) -> Tensor:
        return self._score(features, lambda chunk: (compute(chunk),))[0]

    def _check(self, rows: Rows, width: int, name: str) -> None:
        if not isinstance(rows, Tensor | np.ndarray):
            raise SymNetError(f"{name} must be a tensor or a NumPy array, got {type(rows).__name__}")
        require_features(rows, width, name)

    def _by_chunk(
        self, rows: Rows, compute: Callable[..., Sequence[Tensor]], *beside: Tensor | None
    ) -> Sequence[Tensor]:
        """Converts a chunk at a time, so that a mapped file is never loaded whole. `beside` is cut likewise."""
        count = rows.shape[0]
        with self._without_autocast():
            if count <= self._chunk_rows:
                return compute(self._place(rows), *beside)
            results: tuple[Tensor, ...] = ()
            for start in range(0, count, self._chunk_rows):
                chunk = slice(start, start + self._chunk_rows)
                parts = compute(
                    self._place(rows[chunk]), *(None if other is None else other[chunk] for other in beside)
                )
                results = results or tuple(part.new_empty(count, part.shape[1]) for part in parts)
                for result, part in zip(results, parts, strict=True):
                    result[chunk] = part
        return results

    def _place(self, values: Rows) -> Tensor:
        if isinstance(values, np.ndarray):  # copied, because torch takes no read-only, reversed or big-endian array
            values = torch.from_numpy(np.array(values, "f8" if self._dtype == torch.float64 else "f4", order="C"))
        if values.requires_grad or values.dtype != self._dtype or values.device != self.device:
            return values.detach().to(self.device, self._dtype)
        return values

    def _without_autocast(self) -> AbstractContextManager[object]:
        """A caller's autocast would lower the precision unseen. Entering the context is slow, so it is avoided."""
        kind = self._device_type
        return torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()
