"""The commands for zero-shot classes."""

import typer

app = typer.Typer()
