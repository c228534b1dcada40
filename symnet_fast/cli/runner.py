"""Runs a command's action, and shows its progress, its warnings and its result or error."""

import json
import warnings
from typing import Any

import torch
import typer
from PIL import Image

from symnet_fast.cli import actions
from symnet_fast.cli.commands import OPTION_NAMES, Command
from symnet_fast.cli.flags import in_flags, settings_in
from symnet_fast.cli.terminal import note, progress_bar
from symnet_fast.errors import SymNetError, SymNetWarning
from symnet_fast.options.groups import Reporting


def run(command: Command, given: dict[str, Any]) -> None:
    """A user's mistake gives one message and exit status 2."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", SymNetWarning)
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # an error of our own follows it
        warnings.showwarning = lambda message, *_, **__: note(in_flags(f"warning: {message}", OPTION_NAMES))
        try:
            status = _act(command, given)
        except BrokenPipeError:
            raise  # Typer ends quietly
        except (SymNetError, OSError) as error:
            note(in_flags(f"error: {error}", OPTION_NAMES))
            status = 2
        except (MemoryError, RuntimeError) as error:
            if not _is_out_of_memory(error):
                raise
            note(f"error: out of memory; use a smaller batch_size or model, or fewer rows ({error})")
            status = 2
    raise typer.Exit(status)


def _act(command: Command, given: dict[str, Any]) -> int:
    as_json, action = given.pop("json", False), getattr(actions, command.name.replace(" ", "_").replace("-", "_"))
    options = {
        name: value for name, value in given.items() if value not in (None, [])
    }  # the others keep their defaults
    if "settings" in options:
        options["settings"] = settings_in(options["settings"])
    if issubclass(command.options, Reporting):
        with progress_bar(command.working) as progress:
            outcome = action(**options, progress=progress)
    else:
        outcome = action(**options)
    if outcome.note:
        note(outcome.note)
    if outcome.report is not None:
        print(json.dumps(outcome.facts, indent=2) if as_json and outcome.facts is not None else outcome.report)
    return outcome.status


def _is_out_of_memory(error: Exception) -> bool:
    # torch's CPU allocator raises a plain RuntimeError.
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)
