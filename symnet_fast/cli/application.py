"""Makes a command of a function and the options in a signature."""

import inspect
import re
from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import symnet_fast
from symnet_fast.cli import flags, runner
from symnet_fast.model.presets import PRESETS
from symnet_fast.options.choices import LOCAL_RAY
from symnet_fast.options.signatures import Option, options_of
from symnet_fast.training.ablations import ABLATIONS

_LISTED_VALUES = {"preset": PRESETS, "ablation": ABLATIONS, "only": ABLATIONS}
_JSON = Option("json", (bool,), "Print one JSON object.", False)
_PLAINLY: dict[str, Any] = {"no_args_is_help": True, "rich_markup_mode": None}

app, _groups = typer.Typer(add_completion=False, pretty_exceptions_enable=False, **_PLAINLY), {}
for _name, _summary in {
    "data": "Check or split a data set.",
    "zsl": "Recognise classes that have no training image.",
}.items():
    _groups[_name] = typer.Typer(help=_summary, **_PLAINLY)
    app.add_typer(_groups[_name], name=_name, short_help=_summary)


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"symnet_fast {symnet_fast.__version__}")
        raise typer.Exit


@app.callback()
def _symnet(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Recognise attributes, objects and their unseen combinations."""


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Typer has no option whose value may be left out, so --ray is given one where no address follows it."""

        def is_bare(word: str, following: str) -> bool:
            return word == "--ray" and not re.fullmatch(rf"auto|{LOCAL_RAY}|[^-].*:\d+", following)

        filled = [f"--ray={LOCAL_RAY}" if is_bare(*words) else words[0] for words in pairwise([*args, ""])]
        return super().parse_args(ctx, filled)


def command(
    usage: str, example: str, function: Callable[..., Any] | None = None, without: str = ""
) -> Callable[[runner.Action], None]:
    """Registers an action, whose docstring is the summary. It gets the options of `function`, or else its own.

    `usage` has the name, a word in capitals for each leading option that needs no flag, and perhaps [--json].
    `example` follows the name. `without` is an option that the action sets itself.
    """
    path = [word for word in usage.split() if re.fullmatch("[a-z-]+", word)]

    def register(action: runner.Action) -> None:
        options = options_of(function or action)
        options.pop(without, None)
        flags.known_options.update(options)
        metavars = dict(zip(options, filter(str.isupper, usage.split()), strict=False))
        offered = [option for option in options.values() if not flags.is_for_python_only(option)]
        if usage.endswith("[--json]"):
            offered.append(_JSON)
        parameters = [flags.parameter_for(option, metavars.get(option.name)) for option in offered]
        listed = [name for name in options if name in _LISTED_VALUES]
        epilog = "\n\n".join(f"{flags.flag_of(name)} takes {', '.join(_LISTED_VALUES[name])}." for name in listed)

        def run(**given: Any) -> None:
            runner.run(action, given, progress_label=" ".join(path) if "progress" in options else None)

        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        # Typer keeps the lines after \b as they are.
        help = f"{action.__doc__}\n\n\b\nExample:\n  symnet {' '.join(path)} {example}"
        parent = _groups.get(path[0], app)
        parent.command(path[-1], cls=_Command, help=help, short_help=action.__doc__, epilog=epilog)(run)

    return register
