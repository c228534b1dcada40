"""Turns the options that Python's functions take into arguments and flags."""

import inspect
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer

from symnet_fast.errors import SymNetError
from symnet_fast.options.signatures import Option

# A flag that is repeated names one value, and Python reserves `with`.
_RENAMED = {"settings": "set", "methods": "method", "random_splits": "splits", "remove": "without", "add": "with"}
_METAVARS = {"settings": "NAME=VALUE", "ray": "[ADDRESS]"}


known_options: set[str] = set()  # of all the commands, which add theirs


def flag_of(name: str) -> str:
    return "--" + _RENAMED.get(name, name).replace("_", "-")


def in_flags(text: str) -> str:
    """Help and messages name options as Python does, in backticks: `top_k`, `on_error='skip'` or `cache=False`."""

    def spelt(match: re.Match[str]) -> str:
        name, value = match.groups()
        if name not in known_options:
            return match[0]
        if value == "False":
            return flag_of(f"no_{name}")
        return flag_of(name) if value is None else f"{flag_of(name)} {shlex.quote(value.strip(chr(39)))}"

    return re.sub(r"`(\w+)(?:=([^`]+))?`", spelt, text)


def is_for_python_only(option: Option) -> bool:
    return _generic_type(option, Callable) is not None


def parameter_for(option: Option, metavar: str | None) -> inspect.Parameter:
    """What Typer reads. With a `metavar` it is an argument, and otherwise a flag."""
    kind, default, help = _type_of(option), option.default, in_flags(option.help)
    if metavar is not None:
        declared = typer.Argument(metavar=metavar, help=help)
    else:
        flag = flag_of(option.name) + (f"/{flag_of(f'no_{option.name}')}" if default is True else "")
        if get_origin(kind) is list:
            default, help = None, f"{help} May be repeated."
        declared = typer.Option(flag, metavar=_METAVARS.get(option.name, "|".join(option.choices) or None), help=help)
    return inspect.Parameter(
        option.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, declared]
    )


def settings_in(changes: list[str] | None) -> dict[str, str]:
    if malformed := [change for change in changes or [] if "=" not in change]:
        raise SymNetError(f"--set takes NAME=VALUE, got {malformed[0]!r}")
    return dict(change.split("=", 1) for change in changes or [])


def _type_of(option: Option) -> Any:
    if _generic_type(option, Mapping):
        return list[str]
    if sequence := _generic_type(option, Sequence):
        return list[str if option.is_path else get_args(sequence)[0]]  # type: ignore[misc]  # a URL keeps its slashes
    if option.is_path:
        return str if int in option.types else Path  # an id keeps its spelling
    return next((kind for kind in (bool, int, float) if kind in option.types), str)


def _generic_type(option: Option, origin: object) -> Any:
    return next((kind for kind in option.types if get_origin(kind) is origin), None)
