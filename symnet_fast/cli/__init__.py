"""The `symnet` command. This is the only part of the package that prints, or knows how a flag is spelt."""

from symnet_fast.cli.interrupts import ending_at_ctrl_c


def main() -> None:
    with ending_at_ctrl_c():
        from symnet_fast.cli.commands import app

        app(prog_name="symnet")
