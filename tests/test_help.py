"""Help, documented parameters, and the names of options in messages."""

import ast
import inspect
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import public_surface
import pytest

import symnet_fast
from symnet_fast.cli.flags import in_flags
from symnet_fast.options.signatures import options_of

LOADED = """
import atexit, sys
atexit.register(lambda: print("loaded:", *sorted({"torch", "numpy", "pyarrow", "PIL", "rich"} & set(sys.modules))))
"""


def run_python(program, *arguments):
    return subprocess.check_output([sys.executable, "-P", "-c", LOADED + program, *arguments], text=True)


@pytest.mark.parametrize("arguments", ["--help", "--version", "train --help", "zsl bound --help"])
def test_help_loads_no_heavy_library(arguments):
    printed = run_python("from symnet_fast.cli import main; main()", *arguments.split())
    assert printed.endswith("loaded:\n")
    assert printed.startswith(f"symnet_fast {symnet_fast.__version__}\n" if "version" in arguments else "Usage: symnet")


def test_the_compiled_module_needs_no_torch():
    assert "torch" not in run_python("from symnet_fast import _C; _C.instruction_set()")


@pytest.mark.parametrize("path", dict(public_surface.commands()))
def test_help_has_the_whole_summary_and_an_example_that_parses(path, symnet):
    command, (_, *group, name) = dict(public_surface.commands())[path], path.split()
    status, printed, _ = symnet(*group, name, "--help")
    assert status == 0 and not re.search(r"`\w+`", printed)
    summary = " ".join(printed.split("\n\n")[1].split())
    assert summary.endswith(".") and f"{name} {summary}" in " ".join(symnet(*group, "--help")[1].split())
    command.make_context(name, shlex.split(re.search(rf"Example:\s+{path} (.*)", printed)[1]))


@pytest.mark.parametrize("path", dict(public_surface.callables()))
def test_a_public_function_documents_each_parameter(path):
    function, (*owner, name) = dict(public_surface.callables())[path], path.split(".")
    text = function.__doc__ or ""
    if name == "__init__":
        text += getattr(sys.modules[".".join(owner[:-1])], owner[-1]).__doc__ or ""
    names = set(inspect.signature(function).parameters) - {"self", *options_of(function)}
    assert not [name for name in names if not re.search(rf"^ +{name}: \S|`{name}[ `]", text, re.MULTILINE)]


def test_only_the_cli_spells_a_flag():
    package = Path(symnet_fast.__file__).parent
    for path in set(package.rglob("*.py")) - set(package.glob("cli/*.py")):
        texts = (node.value for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Constant))
        outside_commands = (re.sub("`symnet [^`]*`", "", text) for text in texts if isinstance(text, str))
        assert not [text for text in outside_commands if re.search(r"--[a-z]", text)], path


def test_a_message_names_options_as_flags():
    message = "`top_k`, `settings`, `on_error='skip'`, `epochs=3`, `cache=False`, `symnet info` and `other`"
    wanted = "--top-k, --set, --on-error skip, --epochs 3, --no-cache, `symnet info` and `other`"
    assert in_flags(message) == wanted


@pytest.mark.parametrize("command", ["ablate", "few-shot", "zsl table", "predict"])
def test_a_message_advises_only_what_the_command_has(command, symnet, photos, animals, toy_model, tmp_path):
    (tmp_path / "bad.png").write_text("no image")
    rows = "".join(f"bad.png,c0{number % 6},{'train' if number % 6 < 4 else 'test'}\n" for number in range(48))
    (tmp_path / "labels.csv").write_text("image,object,split\n" + rows)
    given = [toy_model, "bad.png"] if command == "predict" else ["labels.csv", "--classes", animals.classes]
    status, _, message = symnet(*command.split(), *given, "--backbone", photos.backbone)
    assert status == 2 and "is not an image" in message
    assert ("--on-error skip" in message) == ("--on-error" in symnet(*command.split(), "--help")[1])


def test_mypy_sees_the_public_signatures(tmp_path):
    program = """import symnet_fast
reveal_type(symnet_fast.score("m", "photos", out="tags.csv", top_k=3).images)
symnet_fast.train("labels.csv", out="m", epoch=3)
symnet_fast.zsl.train("labels.csv", out="m", method=1)
symnet_fast.Tagger("m", world="shut")
"""
    (tmp_path / "program.py").write_text(program)
    settings = [
        "--follow-imports=silent",
        "--no-site-packages",
        "--ignore-missing-imports",
        f"--cache-dir={os.devnull}",
    ]
    command = [sys.executable, "-m", "mypy", "--config-file=", *settings, tmp_path / "program.py"]
    said = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True).stdout
    assert re.search(r':2: note: Revealed type is "(builtins.)?int"', said)
    assert re.findall(r':(\d): error: .*?"(\w+)"', said) == [("3", "epoch"), ("4", "method"), ("5", "world")]
