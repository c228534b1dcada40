"""Finds and runs the examples in the README and the docs. docs/contributing.md states the convention.

As a script, it runs the pages that are named and pastes what each example printed into the text block below it:

    python tests/doc_examples.py docs/quickstart.md
"""

import io
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

from symnet_fast.cli import main

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
QUICKSTART = ROOT / "docs/quickstart.md"

_BLOCK = re.compile(
    r"^(?:<!-- not run: (?P<excuse>[^\n]+) -->\n)?```(?P<language>\w*)\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<output>.*?)^```\n)?",
    re.MULTILINE | re.DOTALL,
)
_NEEDS_A_SHELL = re.compile(r"[|<>;&*]|\$[({\w]")
_OUTPUT_FLAGS = ("--out", "--sheet", "--plot", "--matrix")
_MORE_MODELS = (
    "symnet train labels.csv --features features.npy --epochs 3 --out features-model.safetensors",
    "symnet zsl train by_class.csv --classes classes.csv --features features.npy --method eszsl"
    " --out zero-shot.safetensors",
)


class Block(NamedTuple):
    language: str
    code: str
    excuse: str | None  # why it is not run
    output_span: tuple[int, int] | None  # in the page, of the text block that shows what it prints

    @property
    def runs(self):
        return self.language in ("sh", "python") and self.excuse is None

    @property
    def commands(self):
        lines = self.code.replace("\\\n", " ").splitlines()
        return [line for line in lines if shlex.split(line, comments=True)]


def blocks_of(page):
    return [
        Block(
            found["language"], found["code"], found["excuse"], None if found["output"] is None else found.span("output")
        )
        for found in _BLOCK.finditer(page.read_text())
    ]


def run_page(page, folder):
    """Returns each block that ran, with what it printed."""
    (folder / "examples").symlink_to(ROOT / "examples")
    variables, results = {"__name__": "__main__"}, []
    with chdir(folder):
        for block in (block for block in blocks_of(page) if block.runs):
            with redirect_stdout(printed := io.StringIO()), redirect_stderr(printed):
                if block.language == "python":
                    exec(compile(block.code, page.name, "exec"), variables)
                else:
                    printed.writelines(map(run_command, block.commands))
            results.append((block, printed.getvalue()))
    return results


def run_command(line):
    """Returns what it printed. `symnet` runs in this process, which saves loading torch each time."""
    program, *arguments = shlex.split(line, comments=True)
    if program == "cd":
        os.chdir(*arguments)
        return ""
    if program == "symnet" and not _NEEDS_A_SHELL.search(line):
        status, printed = _run_symnet(arguments)
    else:
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            ["bash", "-c", line], env=os.environ | {"PATH": path}, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
        status, printed = done.returncode, done.stdout.decode()
    assert status == 0, f"{line}\n{printed}"
    for place, word in enumerate(arguments):
        if program == "symnet" and word in _OUTPUT_FLAGS:
            assert Path(arguments[place + 1]).stat().st_size, line
    return printed


def _run_symnet(arguments):
    status, printed = None, io.StringIO()
    with patch.object(sys, "argv", ["symnet", *arguments]), redirect_stdout(printed), redirect_stderr(printed):
        try:
            main()
        except SystemExit as stop:
            status = stop.code
    return status, printed.getvalue()


def run_quickstart(folder):
    """Returns its results, and the folder that the other pages start from."""
    results = run_page(QUICKSTART, folder)
    with chdir(folder / "toy"):
        for line in _MORE_MODELS:
            run_command(line)
    return results, folder / "toy"


def paste_outputs(page, results):
    text = page.read_text()
    for block, printed in reversed(results):
        if block.output_span:
            start, end = block.output_span
            text = text[:start] + _abridged(printed) + text[end:]
    page.write_text(text)


def _abridged(printed):
    """Without progress, other libraries' warnings, the epochs after the first, and this machine's folders."""
    printed = re.sub(r"(?m)^[a-z -]+: [\d,]+ of [\d,]+ after \d+ s.*\n", "", printed)
    printed = re.sub(r"(?m)^.*/site-packages/.*Warning: .*\n.*\n", "", printed)
    printed = re.sub(r"(?m)^(epoch .*\n)(epoch .*\n)+", r"\1...\n", printed)
    printed = re.sub(rf"{re.escape(tempfile.gettempdir())}/\w+|{re.escape(str(ROOT))}", "...", printed)
    return re.sub(r"(?m) +$", "", printed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        of_quickstart, toy = run_quickstart(Path(scratch))
        for number, page in enumerate(Path(name).resolve() for name in sys.argv[1:]):
            own = (
                of_quickstart
                if page == QUICKSTART
                else run_page(page, shutil.copytree(toy, Path(scratch, str(number))))
            )
            paste_outputs(page, own)
