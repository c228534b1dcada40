"""Notes and progress bars. They go to standard error, which leaves standard output for results."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from symnet_fast.progress import Progress


@functools.cache
def _console() -> Any:
    from rich.console import Console

    return Console(stderr=True)


def note(message: str) -> None:
    _console().print(message, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    """Draws only on a terminal."""
    import rich.progress

    with rich.progress.Progress(console=_console(), transient=True, disable=not _console().is_terminal) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
