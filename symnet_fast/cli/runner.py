"""Runs a command's function, and shows its progress, its warnings and its result or error."""

import functools
import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import typer

from symnet_fast.cli.flags import in_flags, settings_in
from symnet_fast.cli.terminal import note, progress_bar
from symnet_fast.errors import SymNetError, SymNetWarning, log, without_secrets
from symnet_fast.files import FULL_DISK


class Outcome(NamedTuple):
    report: str | None = None  # for standard output
    facts: dict[str, Any] | None = None  # in its place, with --json
    note: str = ""  # for standard error
    status: int = 0


Action = Callable[..., Outcome]


def run(action: Action, given: dict[str, Any], progress_label: str | None) -> None:
    """A user's mistake gives one message and exit status 2."""
    import torch
    from PIL import Image

    has_settings = "settings" in given
    with warnings.catch_warnings(), _showing_the_log():
        warnings.simplefilter("always", SymNetWarning)
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # an error of our own follows it
        note_once = functools.lru_cache(256)(note)  # a table may be read more than once
        warnings.showwarning = lambda message, *_, **__: note_once(in_flags(f"warning: {message}"))
        try:
            status = _act(action, given, progress_label)
        except BrokenPipeError:
            raise  # Typer ends quietly
        except (SymNetError, OSError) as error:
            note(in_flags(f"error: {_message_of(error)}"))
            status = 2
        except (MemoryError, RuntimeError) as error:
            # torch's CPU allocator raises a plain RuntimeError.
            if not (isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)):
                raise
            smaller = "--set batch_size or model, or fewer rows" if has_settings else "model or backbone"
            note(f"error: out of memory; use a smaller {smaller} ({error})")
            status = 2
    raise typer.Exit(status)


def _message_of(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno in FULL_DISK and error.filename:
        return f"cannot write {error.filename} ({error.strerror}); free some space there, or write to another disk"
    return str(error)


class _AsNotes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(in_flags(record.getMessage()))


@contextmanager
def _showing_the_log() -> Iterator[None]:
    handler, level = _AsNotes(), log.level
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(level)


def _act(action: Action, given: dict[str, Any], progress_label: str | None) -> int:
    as_json = given.pop("json", False)
    options = {
        name: value for name, value in given.items() if value not in (None, [])
    }  # the others keep their defaults
    if "settings" in options:
        options["settings"] = settings_in(options["settings"])
    if progress_label:
        with progress_bar(progress_label) as progress:
            outcome = action(**options, progress=progress)
    else:
        outcome = action(**options)
    if outcome.note:
        note(outcome.note)
    if as_json and outcome.facts is not None:
        print(json.dumps(outcome.facts, indent=2))
    elif outcome.report is not None:
        print(without_secrets(outcome.report))
    return outcome.status
