"""Writes docs/api.md from the public signatures and docstrings, and docs/commands.md from the command line's help.

Run it after changing either. tests/test_docs.py fails until you do.
"""

import inspect
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, ForwardRef, Literal, NamedTuple, Union, get_args, get_origin

import typer
from numpy.typing import ArrayLike

import symnet_fast
from symnet_fast import metrics, zsl
from symnet_fast.cli.commands import app
from symnet_fast.cli.flags import flag_of, in_flags
from symnet_fast.files import StrPath
from symnet_fast.options.signatures import options_of
from symnet_fast.progress import silent
from symnet_fast.runtime.pairs import TopPairs
from symnet_fast.workflows.export import Exported
from symnet_fast.workflows.extract import Extracted
from symnet_fast.workflows.retrieve import Retrieved
from symnet_fast.workflows.score import Scored
from symnet_fast.zsl.network import TopClasses

DOCS = Path(__file__).resolve().parents[1] / "docs"
NOTICE = "<!-- Written by tools/write_reference.py. Change the code's docstrings and help, and run it again. -->"

API_OPENING = """
This page lists the public Python names. They [keep working](contributing.md#compatibility) in later releases, as do the
[operators](backends.md#operators). Other modules and members may change.

To tag photos, start with [`Tagger`](#tagger). To work on features and tensors, use [`Scorer`](#scorer). Most commands
are also [functions](#the-commands-as-functions). Their parameters, and those of `Tagger` and `BatchScorer`, are the
[commands' options](commands.md): `top_k` is `--top-k`, and `cache=False` is `--no-cache`. The tables here list only
those that differ. In place of a path, a model may be given loaded, a table as a pandas frame or an Arrow table, and
features as an array. Parameters after a `*` must be given by keyword. The default `no_op` is a callback that does
nothing, and `progress` is called with the amount done and the total.

Shapes use B for rows, F for the features' width, A for attributes, O for objects, C for classes and D for the
embedding's width. The [glossary](method.md#glossary) explains the other terms.
"""
COMMANDS_OPENING = """
`symnet COMMAND --help` lists a command's options, and `symnet --version` prints the release.

Results go to standard output, and progress, notes and warnings to standard error. Off a terminal, a long step writes a
line of progress now and then. A mistake in a file or an option gives one message and exit status 2.
"""

ESTIMATORS = [name for name in dir(zsl) if hasattr(getattr(zsl, name), "fit")]
SECTIONS = {
    "Tagging and scoring": "Tagger Tag BatchScorer Scorer",
    "Models": "load SymNet",
    "The commands as functions": (
        "train distill calibrate evaluate score predict review report retrieve extract check_data export import_czsl "
        "ablate few_shot"
    ),
    "Metrics": "metrics.generalized metrics.GeneralizedResult",
    "Errors and messages": "SymNetError SymNetWarning",
    "Zero-shot classes": (
        "zsl.train zsl.evaluate zsl.compare zsl.sample_bound zsl.ZeroShotModel zsl.ClassScorer zsl.expand zsl.entropies"
    ),
}
RESULTS = (TopPairs, TopClasses, Scored, Extracted, Retrieved, Exported)
# The public methods, starting with the constructor where programs call it.
METHODS = {
    "Tagger": "__init__ __call__ load_backbone",
    "BatchScorer": "__init__ __call__",
    "Scorer": (
        "__init__ top_pairs attribute_probabilities log_probabilities rmd novelty embed couple decouple mean_transforms"
    ),
    "SymNet": "from_preset save forward pair_scores pair_mask rmd embed couple decouple",
    "ZeroShotModel": "with_classes save",
    "ClassScorer": "__init__ top_classes logits",
}
ESTIMATOR_METHODS = ("fit", "predict", "predict_proba", "decision_function")
# Shorter names, which also keep the page the same under every version of NumPy.
UNIONS = {"path": get_args(StrPath), "ArrayLike": get_args(ArrayLike)}
TYPE_NAMES = {"NoneType": "None", "NDArray": "ndarray"}
VALUE_NAMES = {Path: "PATH", int: "N", float: "X", str: "TEXT"}


class Docstring(NamedTuple):
    text: str
    args: dict[str, str]
    attributes: dict[str, str]


def docstring_of(*owners: object) -> Docstring:
    """Joins theirs. `Args:` and `Attributes:` are sections at the end, with an indented entry for each name."""
    paragraphs, entries = [], {"Args": dict[str, str](), "Attributes": dict[str, str]()}
    for owner in owners:
        text, *sections = re.split(r"(?m)^(Args|Attributes):$", inspect.cleandoc(owner.__doc__ or ""))
        paragraphs.append(text.strip())
        for heading, section in zip(sections[::2], sections[1::2], strict=True):
            for name, meaning in re.findall(r"(?m)^    (\w+): (.*(?:\n {8}.*)*)", section):
                entries[heading][name] = " ".join(meaning.split())
    return Docstring("\n\n".join(filter(None, paragraphs)), entries["Args"], entries["Attributes"])


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]]) if lines[1:] else ""


def type_name(kind: Any) -> str:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return type_name(parts[0])
    if origin is Literal:
        return " | ".join(map(repr, parts))
    if origin in (Union, UnionType):
        for name, members in UNIONS.items():
            if members and set(members) <= set(parts):
                parts = tuple(name if part in members else part for part in parts)
        return " | ".join(dict.fromkeys(map(type_name, parts)))
    if isinstance(kind, ForwardRef):
        return kind.__forward_arg__.partition("[")[0]
    name = str(getattr(origin or kind, "__name__", kind))
    name = TYPE_NAMES.get(name, name)
    return f"{name}[{', '.join(map(type_name, parts))}]" if name in ("list", "Sequence", "Mapping") else name


def default_of(parameter: inspect.Parameter) -> str:
    return "no_op" if parameter.default is silent else repr(parameter.default)


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    return [own for own in inspect.signature(function).parameters.values() if own.name != "self"]


def signature(name: str, function: Callable[..., Any]) -> str:
    words = []
    for parameter in parameters_of(function):
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in words:
            words.append("*")
        words.append(parameter.name + ("" if parameter.default is parameter.empty else f"={default_of(parameter)}"))
    result = inspect.signature(function).return_annotation
    if isinstance(result, type) and result.__module__.startswith("symnet_fast"):
        result = result.__name__
    return f"{name}({', '.join(words)})" + (f" -> {result}" if isinstance(result, str) else "")


def signature_block(*signatures: str) -> str:
    lines = (textwrap.fill(own, 110, subsequent_indent="    ", break_on_hyphens=False) for own in signatures)
    return "\n".join(["```", *lines, "```"])


def parameter_table(parameters: Iterable[inspect.Parameter], meanings: dict[str, str]) -> str:
    rows = (
        (f"`{own.name}`", f"`{type_name(own.annotation)}`", meanings[own.name])
        for own in parameters
        if own.name in meanings
    )
    return table(("Parameter", "Type", "Meaning"), rows)


def meanings_beside_flags(function: Callable[..., Any]) -> dict[str, str]:
    """Returns the help of each parameter that commands.md does not explain under the same name."""
    explained = {option.help for command in COMMANDS.values() for option in command.params}
    meanings = {}
    for name, option in options_of(function).items():
        if flag_of(name) != f"--{name.replace('_', '-')}":
            meanings[name] = f"`{flag_of(name)}`. {option.help}"
        elif name != "progress" and not any(help.startswith(in_flags(option.help)) for help in explained):
            meanings[name] = option.help
    return meanings


def attribute_table(docstring: Docstring) -> str:
    return table(("Attribute", "Meaning"), ((f"`{name}`", text) for name, text in docstring.attributes.items()))


def describe_methods(owner: type, names: Iterable[str]) -> Iterator[str]:
    """Those with a list of parameters get a heading, and the others share a table."""
    methods = {name: getattr(owner, name) for name in names}
    plain = {name: method for name, method in methods.items() if not docstring_of(method).args}
    rows = ((f"`{signature(name, own)}`", " ".join(docstring_of(own).text.split())) for name, own in plain.items())
    yield table(("Method", "Meaning"), rows)
    for name, method in methods.items():
        if name not in plain:
            docstring = docstring_of(method)
            yield from (f"#### `{owner.__name__}.{name}`", signature_block(signature(name, method)), docstring.text)
            yield parameter_table(parameters_of(method), docstring.args)


def describe(path: str, value: Any) -> Iterator[str]:
    methods = METHODS.get(value.__name__, "").split()
    called = value.__init__ if "__init__" in methods else value if inspect.isfunction(value) else None
    docstring = docstring_of(value, called) if "__init__" in methods else docstring_of(value)
    yield f"### `{path}`"
    if called:
        yield signature_block(signature(f"symnet_fast.{path}", called))
    yield docstring.text
    if called:
        yield parameter_table(parameters_of(called), docstring.args or meanings_beside_flags(called))
    yield attribute_table(docstring)
    yield from describe_methods(value, (name for name in methods if name != "__init__"))


def describe_estimators() -> Iterator[str]:
    classes = [getattr(zsl, name) for name in ESTIMATORS]
    parameters = {own.name: own for cls in classes for own in parameters_of(cls)}
    base = docstring_of(classes[0].__base__)
    yield from ("### The estimators", base.text)
    yield table(("Class", "Method"), ((f"`zsl.{cls.__name__}`", docstring_of(cls).text) for cls in classes))
    yield signature_block(*(signature(cls.__name__, cls) for cls in classes))
    yield parameter_table(parameters.values(), {name: get_args(own.annotation)[1] for name, own in parameters.items()})
    yield attribute_table(base)
    yield from describe_methods(classes[0], ESTIMATOR_METHODS)


def api_page() -> Iterator[str]:
    public = {name: getattr(symnet_fast, name) for name in dir(symnet_fast) if name not in ("metrics", "zsl")}
    public |= {f"metrics.{name}": getattr(metrics, name) for name in metrics.__all__}
    public |= {f"zsl.{name}": getattr(zsl, name) for name in dir(zsl) if name not in ESTIMATORS}
    yield from ("# Python API", NOTICE, API_OPENING.strip())
    for heading, paths in SECTIONS.items():
        yield f"## {heading}"
        for path in paths.split():
            yield from describe(path, public.pop(path))
    if public:
        raise ValueError(f"give {', '.join(public)} a place in SECTIONS")
    yield from describe_estimators()
    yield "## Results"
    for result in RESULTS:
        yield from describe(result.__name__, result)


def commands_under(path: str, command: Any) -> Iterator[tuple[str, Any]]:
    if not hasattr(command, "commands"):
        yield path, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands_under(f"{path} {name}", inner)


def spelling_of(option: Any, command: Any) -> str:
    if option.param_type_name == "argument":
        return option.metavar + "..." * (option.nargs == -1)
    if option.is_flag:
        return ", ".join([*option.opts, *option.secondary_opts])
    kind = get_args(inspect.signature(command.callback).parameters[option.name].annotation)[0]
    return f"{option.opts[0]} {option.metavar or VALUE_NAMES[get_args(kind)[0] if get_args(kind) else kind]}"


COMMANDS = dict(commands_under("symnet", typer.main.get_command(app)))
OPTION_HEADER = ("Argument or option", "Default", "Meaning")


def option_rows(command: Any) -> list[tuple[str, str, str]]:
    def default(option: Any) -> str:
        if option.required:
            return "Required"
        return {"None": "", "False": "", "True": "On"}.get(str(option.default), f"`{option.default}`")

    return [(f"`{spelling_of(option, command)}`", default(option), option.help) for option in command.params]


def shared_rows() -> list[tuple[str, str, str]]:
    """Returns the rows of the optional flags that several commands have, each with its commonest meaning."""
    counts = Counter(row for command in COMMANDS.values() for row in option_rows(command) if row[1] != "Required")
    commonest = {row[0].split()[0].strip("`"): row for row, count in reversed(counts.most_common()) if count > 1}
    return sorted(commonest.values())


def describe_command(path: str, command: Any) -> Iterator[str]:
    required = [spelling_of(option, command) for option in command.params if option.required]
    rows, shared = option_rows(command), shared_rows()
    yield f"## {path}"
    yield signature_block(" ".join([path, *required, "[OPTIONS]"]))
    yield f"{command.short_help} For example: `{command.help.splitlines()[-1].strip()}`"
    yield table(OPTION_HEADER, (row for row in rows if row not in shared))
    if flags := [re.findall("--[a-z-]+", row[0])[-1] for row in rows if row in shared]:
        sentence = f"[Shared options](#shared-options): {', '.join(f'`{flag}`' for flag in flags)}."
        yield textwrap.fill(sentence, 120, break_on_hyphens=False)
    yield command.epilog or ""


def commands_page() -> Iterator[str]:
    rows = ((f"[`{path}`](#{path.replace(' ', '-')})", command.short_help) for path, command in COMMANDS.items())
    yield from ("# Commands", NOTICE, COMMANDS_OPENING.strip(), table(("Command", "Purpose"), rows))
    yield from ("## Shared options", table(("Option", *OPTION_HEADER[1:]), shared_rows()))
    for path, command in COMMANDS.items():
        yield from describe_command(path, command)


def pages() -> dict[Path, str]:
    parts = {"api.md": api_page(), "commands.md": commands_page()}
    return {DOCS / name: "\n\n".join(filter(None, own)) + "\n" for name, own in parts.items()}


if __name__ == "__main__":
    for page, content in pages().items():
        page.write_text(content)
