"""The exception and the warning that the package raises on purpose."""

import warnings
from collections.abc import Collection, Sequence


class SymNetError(ValueError):
    """A mistake in what the user supplied. The message names the cause and, where one exists, the remedy."""


class SymNetWarning(UserWarning):
    """Something the user should know about a run that goes on."""


def warn(message: str) -> None:
    warnings.warn(message, SymNetWarning, stacklevel=3)


def require_choice(what: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise SymNetError(f"unknown {what} {value!r}; choose from {', '.join(choices)}")


def some(names: Sequence[str], most: int = 8) -> str:
    """Quotes the first few names for a message."""
    shown = ", ".join(repr(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
