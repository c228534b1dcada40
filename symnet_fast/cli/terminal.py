"""Notes and progress bars. They go to standard error, which leaves standard output for results."""

import functools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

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


class _ProgressLines:
    """They come further and further apart, so that a job of hours leaves a short log."""

    def __init__(self, label: str) -> None:
        self._label, self._began, self._due = label, 0.0, float(_FIRST_LINE_SECONDS)

    def __call__(self, done: int, total: int) -> None:
        self._began = self._began or time.monotonic()
        if (seconds := time.monotonic() - self._began) >= self._due and 0 < done < total:
            self._due = seconds + min(seconds, _MOST_SECONDS_APART)
            note(f"{self._label}: {done:,} of {total:,} after {seconds:.0f} s")
