"""Gathers the commands. Each hands over to one workflow."""

import typer

from symnet_fast.cli import (
    convert_commands,
    data_commands,
    explore_commands,
    score_commands,
    setup_commands,
    train_commands,
    zsl_commands,
)

app = typer.Typer(
    help="Recognise attributes, objects and their unseen combinations.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (
    setup_commands,
    data_commands,
    train_commands,
    score_commands,
    explore_commands,
    convert_commands,
    zsl_commands,
):
    app.add_typer(group.app)
