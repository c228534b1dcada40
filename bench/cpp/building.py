"""Builds an example as an outside project."""

import argparse
import subprocess
from pathlib import Path

from symnet_fast.workflows.info import find_cmake_prefix

_EXAMPLES = Path(__file__).parents[2] / "examples" / "cpp"


def add_work_folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--work", type=Path, default=Path("build/bench"), help="keeps builds and exports; delete it after a change"
    )


def cmake(*arguments: object) -> None:
    subprocess.run(["cmake", *map(str, arguments)], stdout=subprocess.DEVNULL, check=True)


def build(example: str, folder: Path, *options: str, libraries: Path | None = None) -> Path:
    prefixes = f"-DCMAKE_PREFIX_PATH={find_cmake_prefix()};{libraries.resolve() if libraries else ''}"
    cmake("-S", _EXAMPLES / example, "-B", folder, "-DCMAKE_BUILD_TYPE=Release", prefixes, *options)
    cmake("--build", folder)
    return folder
