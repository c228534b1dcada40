"""The table of commands. Nothing here imports torch, so that help is quick; `actions` runs them."""

import inspect
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

import symnet_fast
from symnet_fast.cli import flags
from symnet_fast.model.presets import PRESETS
from symnet_fast.options import commands as of
from symnet_fast.options.choices import LOCAL_RAY
from symnet_fast.options.groups import Labelled
from symnet_fast.options.keywords import Option, Options, options_of
from symnet_fast.training.ablations import ABLATIONS

_DATA, _MODEL, _SOURCE = {"data": "DATA"}, {"model": "MODEL"}, {"source": "SOURCE"}
_LISTED_VALUES = {"preset": PRESETS, "ablation": ABLATIONS, "only": ABLATIONS}
_JSON = Option("json", (bool,), "Print one JSON object.", False)
_GROUPS = {"data": "Look at a data set.", "zsl": "Recognise classes that have no training image."}


@dataclass(frozen=True)
class Command:
    name: str  # its action's too, with underscores
    options: type[Options]
    summary: str
    example: str  # what follows the name
    arguments: Mapping[str, str] = field(default_factory=dict)  # the options that need no flag, and their metavars
    working: str = "working"  # the progress bar's label
    has_json: bool = False
    without: tuple[str, ...] = ()  # options that the action sets itself


COMMANDS = [
    Command(
        "demo",
        of.Demo,
        "Train, evaluate and time SymNet on synthetic pictures, offline.",
        "--out demo",
        working="training",
    ),
    Command("info", of.Info, "Show the backends, and why any is missing.", "--json", has_json=True),
    Command(
        "check",
        of.Check,
        "Test and time every backend. The exit status is 1 if one fails.",
        "--device cpu",
        {},
        "checking",
        True,
    ),
    Command(
        "extract",
        of.Extract,
        "Turn images into features with a frozen backbone.",
        "photos --out features.npy",
        _SOURCE,
        "extracting",
    ),
    Command(
        "train",
        of.Train,
        "Train a model, choosing its epoch and calibration on the val rows.",
        "labels.csv --features features.npy --out model.safetensors",
        _DATA,
        "training",
    ),
    Command(
        "evaluate",
        of.Evaluate,
        "Measure accuracy on seen and unseen pairs, or mAUC and mAP.",
        "model.safetensors labels.csv --features features.npy",
        _MODEL | _DATA,
        "evaluating",
        True,
    ),
    Command(
        "score",
        of.Score,
        "Write each image's likeliest attribute-object pairs, or classes.",
        "model.safetensors photos --out tags.csv --top-k 3",
        _MODEL | {"features": "INPUT"},
        "scoring",
    ),
    Command(
        "predict",
        of.Predict,
        "Show some images' likeliest pairs and attributes, or classes.",
        "model.safetensors photo.jpg",
        _MODEL | {"images": "IMAGES"},
        has_json=True,
    ),
    Command(
        "retrieve",
        of.Retrieve,
        "Search a collection by attribute, by pair, or by an edited image.",
        "model.safetensors photos --attribute red --object bag",
        _MODEL | {"collection": "INPUT"},
        "searching",
        True,
    ),
    Command(
        "ablate",
        of.Ablate,
        "Train and evaluate each of the paper's ablations.",
        "labels.csv --features features.npy --only none --only no-axioms",
        _DATA,
        "ablating",
        True,
    ),
    Command(
        "few-shot",
        of.FewShot,
        "Measure few-shot accuracy with and without SymNet's transforms.",
        "labels.csv --features features.npy --novel 2",
        _DATA,
        "learning",
        True,
    ),
    Command(
        "report",
        of.Report,
        "Write one HTML page of curves, confusions, axioms and samples.",
        "model.safetensors labels.csv --out report.html",
        _MODEL | _DATA,
        "evaluating",
    ),
    Command(
        "export",
        of.Export,
        "Write a file that runs in C++ or in another runtime.",
        "model.safetensors --out model.pt",
        _MODEL,
    ),
    Command(
        "import-czsl",
        of.ImportCzsl,
        "Convert a SymNet that the czsl framework trained.",
        "checkpoint.t7 --data ut-zap50k --out model.safetensors",
        {"checkpoint": "CHECKPOINT"},
    ),
    Command(
        "data check",
        Labelled,
        "Summarise a data set, and find leaks and names that are never trained.",
        "labels.csv",
        _DATA,
        "checking",
        True,
    ),
    Command(
        "zsl train",
        of.ZslTrain,
        "Train a method, choosing its settings on held-out training classes.",
        "labels.csv --classes classes.csv --method dap --out dap.safetensors",
        _DATA,
        "training",
    ),
    Command(
        "zsl evaluate",
        of.ZslEvaluate,
        "Measure per-class accuracy on the test split.",
        "dap.safetensors labels.csv",
        _MODEL | _DATA,
        "evaluating",
        True,
    ),
    Command(
        "zsl table",
        of.ZslTable,
        "Compare every method, with and without complements.",
        "labels.csv --classes classes.csv --splits 3",
        _DATA,
        "comparing",
        True,
    ),
    Command(
        "zsl attributes",
        of.ZslAttributes,
        "Show each class's entropy with and without complements.",
        "classes.csv --plot entropy.png",
        _SOURCE,
        has_json=True,
    ),
    Command(
        "zsl classes",
        of.ZslClasses,
        "Write the class table, to edit and pass back as --classes.",
        "dap.safetensors --out classes.csv",
        _SOURCE,
    ),
    Command(
        "zsl bound",
        of.ZslBound,
        "Calculate the paper's bound on samples and success probability.",
        "--attributes 85 --classes 10 --feature-dim 2048",
        has_json=True,
        without=("complementary",),
    ),
]
OPTION_NAMES = {option.name for command in COMMANDS for option in options_of(command.options)}


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Typer has no option whose value may be left out, so --ray is given one where no address follows it."""

        def is_bare(word: str, following: str) -> bool:
            return word == "--ray" and not re.fullmatch(rf"auto|{LOCAL_RAY}|[^-].*:\d+", following)

        filled = [f"--ray={LOCAL_RAY}" if is_bare(*words) else words[0] for words in pairwise([*args, ""])]
        return super().parse_args(ctx, filled)


def _register(command: Command, group: typer.Typer) -> None:
    def run(**given: Any) -> None:
        from symnet_fast.cli import runner

        runner.run(command, given)

    options = {option.name: option for option in options_of(command.options) if option.name not in command.without}
    ordered = [options.pop(name) for name in command.arguments] + [*options.values()] + [_JSON] * command.has_json
    parameters = [
        flags.parameter_for(
            option._replace(help=flags.in_flags(option.help, OPTION_NAMES)), command.arguments.get(option.name)
        )
        for option in ordered
        if not flags.is_for_python_only(option)
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    lists = [
        f"{flags.flag_of(name)} takes {', '.join(_LISTED_VALUES[name])}." for name in options if name in _LISTED_VALUES
    ]
    example = f"\b\nExample:\n  symnet {command.name} {command.example}"  # \b keeps the lines as they are
    group.command(
        command.name.split()[-1],
        cls=_Command,
        help=f"{command.summary}\n\n{example}",
        short_help=command.summary,
        epilog="\n\n".join(lists),
    )(run)


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"symnet_fast {symnet_fast.__version__}")
        raise typer.Exit


def _build() -> typer.Typer:
    plainly: dict[str, Any] = {"no_args_is_help": True, "rich_markup_mode": None}
    root = typer.Typer(add_completion=False, pretty_exceptions_enable=False, **plainly)
    version = typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")

    @root.callback()
    def symnet(show_version: Annotated[bool, version] = False) -> None:
        """Recognise attributes, objects and their unseen combinations."""

    groups = {name: typer.Typer(help=summary, **plainly) for name, summary in _GROUPS.items()}
    for name, group in groups.items():
        root.add_typer(group, name=name, short_help=_GROUPS[name])
    for command in COMMANDS:
        _register(command, groups.get(command.name.split()[0], root))
    return root


app = _build()
