"""Notes and progress bars. They go to standard error, which leaves standard output for results."""

import functools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from symnet_fast.progress import Progress

_FIRST_LINE_SECONDS, _MOST_SECONDS_APART = 5, 60


@functools.cache
def _console() -> Any:
    from rich.console import Console

    return Console(stderr=True)


def note(message: str) -> None:
    _console().print(message, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    """Off a terminal, a long step writes a line now and then."""
    import rich.progress

    if not _console().is_terminal:
        yield _ProgressLines(label)
        return
    with rich.progress.Progress(console=_console(), transient=True) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


class _Step(NamedTuple):
    total: int
    done: int  # when it was first heard of, which in a resumed job is not 0
    began: float


class _ProgressLines:
    """They come further and further apart, so that a job of hours leaves a short log."""

    def __init__(self, label: str) -> None:
        self._label = label
        self._began = 0.0
        self._due = float(_FIRST_LINE_SECONDS)
        self._step = _Step(total=-1, done=0, began=0.0)

    def __call__(self, done: int, total: int) -> None:
        now = time.monotonic()
        self._began = self._began or now
        if total != self._step.total or done <= self._step.done:  # a command may have several steps
            self._step = _Step(total, done, now)
        elif (seconds := now - self._began) >= self._due and done < total:
            self._due = seconds + min(seconds, _MOST_SECONDS_APART)
            left = (now - self._step.began) * (total - done) / (done - self._step.done)
            note(f"{self._label}: {done:,} of {total:,} after {seconds:.0f} s, with about {left:.0f} s left")
