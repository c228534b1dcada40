"""Notes and progress bars. They go to standard error, which leaves standard output for results."""

from collections.abc import Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console

from symnet_fast.progress import Progress

_console = Console(stderr=True)


def note(message: str) -> None:
    _console.print(message, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def progress_bar(label: str) -> Iterator[Progress]:
    """Draws only on a terminal."""
    with rich.progress.Progress(console=_console, transient=True, disable=not _console.is_terminal) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
