"""Overlaps the stages of a stream: each runs on its own thread, one item ahead of the next."""

from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

T = TypeVar("T")

_END: Any = object()


def ahead(items: Iterable[T], device: torch.device, stop: Event) -> Generator[T, None, None]:
    """Makes the next item while the caller works on this one. An error reaches the caller in its turn.

    If the caller leaves early, `stop` is set, so that a long item can be given up.
    """
    source = iter(items)
    with ThreadPoolExecutor(1, initializer=_work_on, initargs=(device,)) as thread:
        coming = thread.submit(next, source, _END)
        try:
            while (item := coming.result()) is not _END:
                coming = thread.submit(next, source, _END)
                yield item
        except (GeneratorExit, KeyboardInterrupt):
            stop.set()
            raise


def _work_on(device: torch.device) -> None:
    """A new thread starts on GPU 0, whichever its maker has chosen."""
    if device.type == "cuda":
        torch.cuda.set_device(device)


class Transfers:
    """Moves rows to a device and results back. On a GPU, neither makes the computing thread wait."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def upload(self, rows: NDArray[np.floating]) -> Tensor:
        widest = np.float32 if self._device.type == "mps" else np.float64
        if rows.dtype not in (np.float16, np.float32, widest):
            with np.errstate(over="ignore"):
                rows = rows.astype(widest)
        host = torch.from_numpy(np.require(rows, requirements=("C", "W", "A")))
        if self._stream is None:
            return host.to(self._device)
        with torch.cuda.stream(self._stream):
            on_device = host.pin_memory().to(self._device, non_blocking=True)
        self._stream.synchronize()
        on_device.record_stream(torch.cuda.default_stream(self._device))
        return on_device

    def download(self, results: Sequence[Tensor]) -> Callable[[], list[NDArray[Any]]]:
        """Starts the copies, and returns what waits for them."""
        on_host = [result.to("cpu", non_blocking=self._stream is not None) for result in results]
        arrived = self._stream and torch.cuda.current_stream(self._device).record_event()

        def wait() -> list[NDArray[Any]]:
            if arrived is not None:
                arrived.synchronize()
            return [result.numpy() for result in on_host]

        return wait
