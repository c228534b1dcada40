"""The commands that show whether an installation works."""

import json
from pathlib import Path
from typing import Annotated

import typer

from symnet_fast.cli import reports
from symnet_fast.cli.check_reports import check_json, check_report
from symnet_fast.cli.options import AsJson
from symnet_fast.cli.terminal import note, progress_bar
from symnet_fast.workflows.check import run_check
from symnet_fast.workflows.demo import run_demo
from symnet_fast.workflows.info import describe_installation, find_cmake_prefix

app = typer.Typer()


@app.command()
def demo(out: Annotated[Path, typer.Option(help="The folder for the demo's files.")] = Path("symnet-demo")) -> None:
    """Train, evaluate and time SymNet on synthetic pictures, offline."""
    note("Drawing synthetic pictures, training on them, and timing the kernel ...")
    with progress_bar("training") as progress:
        result = run_demo(out, progress)
    print(reports.demo_report(result))


@app.command()
def info(
    as_json: AsJson = False,
    cmake_prefix: Annotated[
        bool, typer.Option("--cmake-prefix", help="Print only the CMake package's prefix.")
    ] = False,
) -> None:
    """Show the backends and the instruction set, and why any backend is missing."""
    if cmake_prefix:
        print(find_cmake_prefix())
        return
    facts = describe_installation()
    print(json.dumps(facts, indent=2) if as_json else reports.installation_report(facts))


@app.command()
def check(
    device: Annotated[str | None, typer.Option(help="cpu, cuda, cuda:1 ... By default, all of them.")] = None,
    as_json: AsJson = False,
) -> None:
    """Test and time every backend on this machine. The exit status is 1 if one fails."""
    with progress_bar("checking") as progress:
        result = run_check(device, progress)
    print(json.dumps(check_json(result), indent=2) if as_json else check_report(result))
    raise typer.Exit(0 if result.passed else 1)
