"""Reads a class of options, and lends its fields to a function as parameters."""

import functools
import inspect
import os
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass, fields
from types import UnionType
from typing import Any, Concatenate, Literal, NamedTuple, ParamSpec, TypeVar, Union, get_args, get_origin

from symnet_fast.errors import require_choice

Fields = ParamSpec("Fields")
Group = TypeVar("Group", bound="Options")
Owner = TypeVar("Owner")
Result = TypeVar("Result")

_OUTPUTS = ("out", "sheet", "matrix", "plot")
_FOLDERS_OR_NAMES = ("backbone", "text_encoder")


class Option(NamedTuple):
    name: str
    types: tuple[Any, ...]  # the alternatives
    help: str
    default: Any  # or inspect.Parameter.empty

    @property
    def is_path(self) -> bool:
        return os.PathLike[str] in self.types

    @property
    def is_input(self) -> bool:
        return self.is_path and self.name not in _OUTPUTS

    @property
    def choices(self) -> tuple[str, ...]:
        return next((get_args(kind) for kind in self.types if get_origin(kind) is Literal), ())


@dataclass(frozen=True)
class Options:
    """Each field is `Annotated[type, help]`. Help and messages name another option in backticks, as `top_k`."""

    def __post_init__(self) -> None:
        for option in options_of(type(self)):
            value = getattr(self, option.name)
            if option.choices and not (value is None and option.default is None):
                require_choice(option.name, value, option.choices)

    @property
    def inputs(self) -> list[object]:
        """All that the command may read, which it must therefore not write to."""
        return [
            getattr(self, option.name)
            for option in options_of(type(self))
            if option.is_input or option.name in _FOLDERS_OR_NAMES
        ]

    def part(self, group: type[Group]) -> Group:
        """One of the groups that these options are made of, to keep or to send to another process."""
        return group(**{field.name: getattr(self, field.name) for field in fields(group)})


def options_of(group: type) -> list[Option]:
    """A command's own come first, and then its groups' in the order that it lists them."""
    declared = {field.name: field for field in fields(group)}
    names = dict.fromkeys(name for base in group.__mro__ for name in inspect.get_annotations(base) if name in declared)
    found = []
    for field in map(declared.__getitem__, names):
        kind, help = get_args(field.type)
        types = get_args(kind) if get_origin(kind) in (Union, UnionType) else (kind,)
        default = inspect.Parameter.empty if field.default is MISSING else field.default
        found.append(Option(field.name, types, help, default))
    return found


def takes(group: Callable[Fields, Group]) -> Callable[[Callable[[Group], Result]], Callable[Fields, Result]]:
    """Callers pass the group's fields as arguments, and the function receives the group."""
    return functools.partial(_with_fields, group, 0)


def method_takes(
    group: Callable[Fields, Group],
) -> Callable[[Callable[[Owner, Group], Result]], Callable[Concatenate[Owner, Fields], Result]]:
    return functools.partial(_with_fields, group, 1)


def _with_fields(group: Any, leading: int, function: Callable[..., Result]) -> Callable[..., Result]:
    own, options = inspect.signature(function), options_of(group)
    place = {option.name: number for number, option in enumerate(options)}
    lent = sorted(
        inspect.signature(group).parameters.values(), key=lambda p: place[p.name] if p.kind is p.KEYWORD_ONLY else -1
    )
    plain = [parameter.replace(annotation=get_args(parameter.annotation)[0]) for parameter in lent]

    @functools.wraps(function)
    def public(*arguments: Any, **keywords: Any) -> Result:
        return function(*arguments[:leading], group(*arguments[leading:], **keywords))

    public.__signature__ = own.replace(parameters=[*list(own.parameters.values())[:leading], *plain])  # type: ignore[attr-defined]
    public.__doc__ = with_args(
        function.__doc__, {parameter.name: options[place[parameter.name]].help for parameter in lent}
    )
    return public


def with_args(docstring: str | None, helps: Mapping[str, str]) -> str:
    entries = (textwrap.fill(f"    {name}: {help}", 116, subsequent_indent=" " * 8) for name, help in helps.items())
    return "\n".join([inspect.cleandoc(docstring or ""), "", "Args:", *entries])
