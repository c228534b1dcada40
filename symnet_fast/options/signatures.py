"""Reads the options back from a signature, whose parameters are each `Annotated[type, help]`, and checks calls."""

import functools
import inspect
import os
from collections.abc import Callable
from contextlib import ExitStack
from types import UnionType
from typing import Annotated, Any, Literal, NamedTuple, ParamSpec, TypeVar, Union, get_args, get_origin

from symnet_fast.errors import SymNetError, require_choice
from symnet_fast.file_kinds import FileKind
from symnet_fast.outputs import claimed, require_output

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_FOLDERS_OR_NAMES = ("backbone", "text_encoder")
_LEAST = {"seed": 0, "epochs": 1, "seeds": 1, "random_splits": 0, "jobs": 1, "ray_cores": 1, "image_size": 16}


class Option(NamedTuple):
    name: str
    types: tuple[Any, ...]  # the alternatives
    help: str
    default: Any  # or inspect.Parameter.empty

    @property
    def is_path(self) -> bool:
        return os.PathLike[str] in self.types

    @property
    def choices(self) -> tuple[str, ...]:
        return next((get_args(kind) for kind in self.types if get_origin(kind) is Literal), ())

    def check(self, value: Any) -> None:
        if value is None and self.default is None:
            return
        if self.choices:
            require_choice(self.name, value, self.choices)
        if self.name in _LEAST and value < _LEAST[self.name]:
            raise SymNetError(f"`{self.name}` must be at least {_LEAST[self.name]}, got {value}")


def options_of(function: Callable[..., Any]) -> dict[str, Option]:
    options = {}
    for name, parameter in inspect.signature(function).parameters.items():
        if get_origin(parameter.annotation) is Annotated:
            kind, help = get_args(parameter.annotation)
            types = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
            options[name] = Option(name, types, help, parameter.default)
    return options


def checked(**outputs: FileKind) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]:
    """Refuses a wrong choice before any work is spent, and guards the options that are named as outputs.

    Such a path may hold only an earlier output of its kind, and no other run may write there meanwhile.
    """

    def decorate(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        @functools.wraps(function)
        def run(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
            options = options_of(function)
            values = dict(zip(inspect.signature(function).parameters, arguments, strict=False)) | keywords
            values = {name: value for name, value in values.items() if name in options}
            for name, value in values.items():
                options[name].check(value)
            paths = [name for name in values if options[name].is_path or name in _FOLDERS_OR_NAMES]
            with ExitStack() as claims:
                for name in (name for name in outputs if values.get(name) is not None):
                    inputs = [values[other] for other in paths if other != name]
                    claims.enter_context(claimed(require_output(values[name], outputs[name], inputs)))  # type: ignore[arg-type]
                return function(*arguments, **keywords)

        return run

    return decorate
