"""The commands that apply a model."""

import json
import time
from pathlib import Path
from typing import Annotated

import typer

import symnet_fast
from symnet_fast.cli import reports
from symnet_fast.cli.options import (
    AsJson,
    Backend,
    Cache,
    Device,
    Model,
    ModelsBackbone,
    OnError,
    Precision,
    World,
)
from symnet_fast.cli.terminal import note, progress_bar

app = typer.Typer()


@app.command()
def score(
    model: Model,
    features: Annotated[Path, typer.Argument(metavar="INPUT", help="A feature file, or a folder or table of images.")],
    out: Annotated[Path, typer.Option(help="The .csv, .jsonl or .parquet file to write.")],
    top_k: Annotated[int, typer.Option(help="How many pairs to write for each image.")] = 5,
    world: World = "closed",
    pairs: Annotated[Path | None, typer.Option(help="A table of candidate pairs: attribute, object.")] = None,
    device: Device = "cpu",
    precision: Precision = "auto",
    backend: Backend = "auto",
    backbone: ModelsBackbone = None,
    cache: Cache = True,
    on_error: OnError = "stop",
) -> None:
    """Write each image's likeliest attribute-object pairs."""
    started = time.perf_counter()
    with progress_bar("scoring") as progress:
        done = symnet_fast.score(
            model,
            features,
            out=out,
            top_k=top_k,
            world=world,
            pairs=pairs,
            device=device,
            precision=precision,
            backend=backend,
            backbone=backbone,
            cache=cache,
            on_error=on_error,
            progress=progress,
        )
    note(
        f"Scored {done.images:,} images in {time.perf_counter() - started:.1f} s on the {done.backend} backend "
        f"({done.precision}) and wrote {out}."
    )


@app.command()
def predict(
    model: Model,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Image files.")],
    top_k: Annotated[int, typer.Option(help="How many pairs and attributes to show.")] = 5,
    world: World = "closed",
    backbone: ModelsBackbone = None,
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Show some images' likeliest pairs and attributes."""
    results = symnet_fast.predict(model, images, top_k=top_k, world=world, backbone=backbone, device=device)
    print(json.dumps({"images": results}, indent=2) if as_json else reports.prediction_report(results))
