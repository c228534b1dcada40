"""How many threads a job has, and how its stages run side by side on them."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def keep_torch_within_quota() -> None:
    """torch counts the host's cores, also in a container that may use only a few. A number that the user set stays."""
    import joblib
    import torch

    is_chosen = os.environ.get("OMP_NUM_THREADS") or os.environ.get("MKL_NUM_THREADS")
    if not is_chosen and (allowed := joblib.cpu_count()) < min(torch.get_num_threads(), os.cpu_count() or 1):
        torch.set_num_threads(allowed)


def in_order(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int, most: int
) -> Generator[Result, None, None]:
    """As `map` on so many threads, with at most `most` items taken and not yet given back."""
    waiting: deque[Future[Result]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            waiting.append(pool.submit(work, item))
            while len(waiting) == most or (waiting and waiting[0].done()):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
