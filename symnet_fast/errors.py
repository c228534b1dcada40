"""The exception and the warning that the package raises on purpose, and helpers for their messages."""

import importlib
import logging
import os
import re
import sys
import traceback
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import takewhile
from typing import Any

# What runs, and hints. The command line shows these; a program sees them by enabling the level INFO.
log = logging.getLogger("symnet_fast")

# A Path keeps only one of a URL's two slashes. A password may hold a slash, but a port is no password.
_START_OF_URL = re.compile(r"\b(https?|s3):/+(?:[^/\s]*@|[^/\s:]*:(?!\d+/)\S*@)?", re.IGNORECASE)
_QUERY = re.compile(r"(\?|#(?=\w+=))[^\s'\"]*[^\s'\",.:;)]")  # or a fragment that is written like one


def without_secrets(text: str) -> str:
    """Takes the users, passwords and queries out of any URLs, since these may grant access."""
    text, urls = _START_OF_URL.subn(r"\1://", text)
    return _QUERY.sub("?...", text) if urls else text


def _clean_record(record: logging.LogRecord) -> bool:
    record.msg = without_secrets(str(record.msg))
    return True


log.addFilter(_clean_record)


class SymNetError(ValueError):
    """A mistake in what the user supplied. It is a ValueError, whose message names the cause and any remedy."""

    def __init__(self, message: object = "") -> None:
        super().__init__(without_secrets(str(message)))


class SymNetWarning(UserWarning):
    """Something the user should know about a run that goes on.

    Lesser notes and hints go to the logger `symnet_fast`, at the level INFO.
    """


def warn(message: str) -> None:
    """It points at the line of the user's program."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    own = takewhile(lambda frame: frame.f_globals.get("__name__", "").startswith("symnet_fast."), frames)
    warnings.warn(without_secrets(message), SymNetWarning, stacklevel=len(list(own)) + 1)


@contextmanager
def without_library_noise() -> Iterator[None]:
    """Hides other libraries' notes on their own deprecations and internals, which a user can do nothing about."""
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(disabled)


def require_choice(what: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise SymNetError(f"unknown {what} {value!r}; choose from {', '.join(choices)}")


def forbid_telemetry() -> None:
    """This product sends nothing. ONNX Runtime and the hub's client would, unless told before they load."""
    os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1")


def import_extra(module: str, extra: str) -> Any:
    forbid_telemetry()
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise SymNetError(
            f'this needs {module} ({error}); run `pip install ".[{extra}]"` in the symnet_fast checkout'
        ) from error
    except (RuntimeError, OSError) as error:  # how a compiled library fails beside a torch that it was not built for
        raise SymNetError(
            f"{module} is installed but fails to load ({error}); reinstall it to match your torch"
        ) from error


def quoted(names: Sequence[str], most: int = 8) -> str:
    """Quotes the first few names for a message."""
    shown = ", ".join(repr(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
