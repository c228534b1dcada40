"""The commands that prepare and check data."""

import json
from pathlib import Path
from typing import Annotated

import typer

import symnet_fast
from symnet_fast.cli import reports
from symnet_fast.cli.options import (
    RESIZE_HELP,
    AsJson,
    Cache,
    Classes,
    Data,
    Device,
    Features,
    OnError,
)
from symnet_fast.cli.terminal import note, progress_bar
from symnet_fast.workflows.inputs import DEFAULT_BACKBONE

app = typer.Typer()
data_app = typer.Typer(help="Look at a data set.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(data_app, name="data")


@app.command()
def extract(
    source: Annotated[
        Path, typer.Argument(metavar="SOURCE", help="A folder of images, or a table with the column image.")
    ],
    out: Annotated[Path, typer.Option(help="The .npy file to write. A .json file of ids goes beside it.")],
    backbone: Annotated[
        str, typer.Option(help="A timm or transformers model: a hub name or a folder.")
    ] = DEFAULT_BACKBONE,
    resize: Annotated[str, typer.Option(help=RESIZE_HELP, show_default=False)] = "stretch",
    device: Device = "cpu",
    cache: Cache = True,
    on_error: OnError = "stop",
) -> None:
    """Turn images into features with a frozen backbone."""
    with progress_bar("extracting") as progress:
        done = symnet_fast.extract(
            source,
            out=out,
            backbone=backbone,
            resize=resize,
            device=device,
            cache=cache,
            on_error=on_error,
            progress=progress,
        )
    skipped = f", and skipped {len(done.skipped):,}" if done.skipped else ""
    note(f"Wrote the features of {done.images:,} images to {out}{skipped}.")


@data_app.command()
def check(data: Data, features: Features = None, classes: Classes = None, as_json: AsJson = False) -> None:
    """Summarise a data set, and report images shared between splits and names that are never trained."""
    with progress_bar("checking") as progress:
        result = symnet_fast.check_data(data, features=features, classes=classes, progress=progress)
    print(json.dumps(result, indent=2) if as_json else reports.data_report(result))
