"""Runs independent tasks side by side, for work whose operations are too small to gain from torch's threads."""

import os
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures.process import BrokenProcessPool
from typing import Any, TypeVar

import joblib
import torch

from symnet_fast.errors import SymNetError, SymNetWarning
from symnet_fast.progress import Progress

Result = TypeVar("Result")


def in_processes(
    function: Callable[..., Result], tasks: Sequence[tuple[Any, ...]], jobs: int, progress: Progress
) -> list[Result]:
    """`function(*task)` for each task, in order. The processes divide torch's threads; one job runs in this process.

    Each distinct warning reaches the caller once.
    """
    jobs = max(min(jobs, len(tasks)), 1)
    threads = max(torch.get_num_threads() // jobs, 1)
    results, told = list[Result](), set[str]()
    progress(0, len(tasks))
    # Unlike multiprocessing, loky neither forks torch's threads nor needs the caller's script to guard `__main__`.
    with joblib.parallel_config("loky", inner_max_num_threads=threads, initializer=_end_with, initargs=(os.getpid(),)):
        parallel = joblib.Parallel(jobs, return_as="generator", batch_size=1)
        try:
            for result, caught in parallel(joblib.delayed(_with_warnings)(function, task) for task in tasks):
                for warning in caught:
                    if str(warning) not in told:
                        told.add(str(warning))
                        warnings.warn(warning, stacklevel=3)
                results.append(result)
                progress(len(results), len(tasks))
        except BrokenProcessPool as error:
            raise SymNetError(f"one of {jobs} processes died, perhaps for lack of memory; use fewer jobs") from error
    return results


def _end_with(parent: int) -> None:
    """A killed parent cannot stop its workers, which would compute on for nobody."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _with_warnings(function: Callable[..., Result], task: tuple[Any, ...]) -> tuple[Result, list[Warning | str]]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", SymNetWarning)
        return function(*task), [warning.message for warning in caught]
