"""The commands that apply a model."""

import json
import re
import time
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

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
    OtherClasses,
    Precision,
    World,
)
from symnet_fast.cli.terminal import note, progress_bar
from symnet_fast.streaming.cluster import LOCAL

app = typer.Typer()


class _WithBareRay(TyperCommand):
    """Typer has no option whose value may be left out, so --ray is given one where no address follows it."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        def is_bare(word: str, following: str) -> bool:
            return word == "--ray" and not re.fullmatch(rf"auto|{LOCAL}|[^-].*:\d+", following)

        filled = [f"--ray={LOCAL}" if is_bare(*words) else words[0] for words in pairwise([*args, ""])]
        return super().parse_args(ctx, filled)


@app.command(cls=_WithBareRay)
def score(
    model: Model,
    features: Annotated[
        Path, typer.Argument(metavar="INPUT", help="Features, Parquet shards, or a folder or table of images.")
    ],
    out: Annotated[Path, typer.Option(help="The .csv, .jsonl or .parquet file to write.")],
    top_k: Annotated[
        int | None, typer.Option(help="Records for each image. Default 5, or all of a multi-attribute model's.")
    ] = None,
    world: World = "closed",
    pairs: Annotated[Path | None, typer.Option(help="A table of candidate pairs: attribute, object.")] = None,
    classes: OtherClasses = None,
    min_score: Annotated[float, typer.Option(help="Leave out records below this probability.")] = 0.0,
    object_column: Annotated[str | None, typer.Option(help="The column of objects that are known already.")] = None,
    objects: Annotated[Path | None, typer.Option(help="A table with that column, if INPUT has none.")] = None,
    device: Device = "cpu",
    precision: Precision = "auto",
    backend: Backend = "auto",
    backbone: ModelsBackbone = None,
    cache: Cache = True,
    on_error: OnError = "stop",
    resume: Annotated[bool, typer.Option("--resume", help="Continue an interrupted job.")] = False,
    ray: Annotated[
        str | None, typer.Option(metavar="[ADDRESS]", help="Score on a Ray cluster, or on a new local instance.")
    ] = None,
    ray_cores: Annotated[int | None, typer.Option(help="The cores of each Ray actor.")] = None,
) -> None:
    """Write each image's likeliest attribute-object pairs, or classes."""
    started = time.perf_counter()
    with progress_bar("scoring") as progress:
        done = symnet_fast.score(
            model,
            features,
            out=out,
            top_k=top_k,
            world=world,
            pairs=pairs,
            classes=classes,
            min_score=min_score,
            object_column=object_column,
            objects=objects,
            device=device,
            precision=precision,
            backend=backend,
            backbone=backbone,
            cache=cache,
            on_error=on_error,
            resume=resume,
            ray=ray,
            ray_cores=ray_cores,
            progress=progress,
        )
    skipped = f", skipped {done.skipped:,}," if done.skipped else ""
    note(
        f"Scored {done.images:,} images in {time.perf_counter() - started:.1f} s on the {done.backend} backend "
        f"({done.precision}){skipped} and wrote {out}."
    )


@app.command()
def predict(
    model: Model,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Image files.")],
    top_k: Annotated[int, typer.Option(help="How many pairs and attributes to show.")] = 5,
    world: World = "closed",
    classes: OtherClasses = None,
    backbone: ModelsBackbone = None,
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Show some images' likeliest pairs and attributes."""
    results = symnet_fast.predict(
        model, images, top_k=top_k, world=world, classes=classes, backbone=backbone, device=device
    )
    print(json.dumps({"images": results}, indent=2) if as_json else reports.prediction_report(results))
