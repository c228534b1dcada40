"""Describes what programs can rely on. Run as a script under a release, it prints that release's record."""

import dataclasses
import inspect
import json
import re
import sys

import torch
import typer

import symnet_fast
from symnet_fast import _C, metrics, zsl
from symnet_fast.cli.commands import app

OPERATORS = ["pack", "moving_distances", "moving_distances_packed", "transform", "transform_packed", "top_pairs"]
# The documented methods. A constructor is listed where programs call it.
METHODS = {
    "Scorer": "__init__ top_pairs rmd log_probabilities attribute_probabilities embed mean_transforms couple decouple",
    "SymNet": "from_preset save rmd embed couple decouple forward pair_scores pair_mask",
    "BatchScorer": "__init__ __call__",
    "Tagger": "__init__ __call__ load_backbone",
    "ZeroShotModel": "with_classes save",
    "ClassScorer": "__init__ top_classes logits",
}
OF_ESTIMATORS = "__init__ fit predict predict_proba decision_function"


def callables():
    for package in (symnet_fast, metrics, zsl):
        for name in package.__all__:
            value, path = getattr(package, name), f"{package.__name__}.{name}"
            if inspect.isfunction(value):
                yield path, value
            elif inspect.isclass(value):
                for method in METHODS.get(name, OF_ESTIMATORS * hasattr(value, "fit")).split():
                    yield f"{path}.{method}", getattr(value, method)


def parameters(function):
    """Each one's position, if it has one, and its default."""
    found = {}
    for place, parameter in enumerate(inspect.signature(function).parameters.values()):
        default = "required" if parameter.default is parameter.empty else repr(parameter.default)
        position = None if parameter.kind is parameter.KEYWORD_ONLY else place
        found[parameter.name] = {"position": position, "default": re.sub(" at 0x[0-9a-f]+", "", default)}
    return found


def commands(command=None, path="symnet"):
    command = command or typer.main.get_command(app)
    if not hasattr(command, "commands"):
        yield path, command
    for name, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{path} {name}")


def options(command):
    found = {}
    for place, option in enumerate(command.params):
        is_argument = option.param_type_name == "argument"
        facts = {"required": option.required, "repeats": option.multiple or option.nargs == -1}
        facts |= {"default": str(option.default), "is_switch": getattr(option, "is_flag", False)}
        for spelling in [f"argument {place}"] if is_argument else [*option.opts, *option.secondary_opts]:
            found[spelling] = facts
    return found


def describe():
    return {
        "names": {
            package.__name__: dict.fromkeys(package.__all__, "present") for package in (symnet_fast, metrics, zsl)
        },
        "functions": {path: parameters(function) for path, function in callables()},
        "results": {"generalized": {field.name: "present" for field in dataclasses.fields(metrics.GeneralizedResult)}},
        "commands": {path: options(command) for path, command in commands()},
        "operators": {
            "schemas": {name: str(getattr(torch.ops.symnet_fast, name).default._schema) for name in OPERATORS}
        },
        "_C": {
            name: dict(enumerate(re.findall(r"(\w+): ", function.__doc__.partition(" -> ")[0])))
            for name, function in vars(_C).items()
            if inspect.isbuiltin(function)
        },
    }


if __name__ == "__main__":
    sections = (
        f' "{section}": {{\n' + ",\n".join(f"  {json.dumps({k: v})[1:-1]}" for k, v in entries.items()) + "\n }"
        for section, entries in describe().items()
    )
    sys.stdout.write("{\n" + ",\n".join(sections) + "\n}\n")
