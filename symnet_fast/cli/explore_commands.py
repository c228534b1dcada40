"""The commands that search a collection and look into a model."""

import typer

app = typer.Typer()
