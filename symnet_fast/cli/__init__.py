"""The `symnet` command. This is the only part of the package that prints, or knows how a flag is spelt."""

from symnet_fast.cli.commands import app


def main() -> None:
    app(prog_name="symnet")
