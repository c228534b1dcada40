"""The commands that look into a model and search with it."""

import json
from pathlib import Path
from typing import Annotated

import typer

import symnet_fast
from symnet_fast.cli import reports
from symnet_fast.cli.options import (
    AsJson,
    Backbone,
    Backend,
    Cache,
    Changes,
    Classes,
    Data,
    Device,
    Epochs,
    Features,
    Model,
    ModelsBackbone,
    OnError,
    Precision,
    Preset,
    Seed,
    TextEncoder,
    WordVectors,
    settings_in,
)
from symnet_fast.cli.terminal import note, progress_bar
from symnet_fast.training.ablations import ABLATIONS

app = typer.Typer()


@app.command()
def retrieve(
    model: Model,
    collection: Annotated[Path, typer.Argument(metavar="INPUT", help="Whatever `symnet score` takes.")],
    attribute: Annotated[list[str] | None, typer.Option(help="Find images with it. May be repeated.")] = None,
    object_: Annotated[str | None, typer.Option("--object", help="Find images of it.")] = None,
    like: Annotated[str | None, typer.Option(help="Find images like this image file, or this id of INPUT.")] = None,
    remove: Annotated[list[str] | None, typer.Option("--without", help="Take this attribute off it first.")] = None,
    add: Annotated[list[str] | None, typer.Option("--with", help="Then add this one.")] = None,
    distance_only: Annotated[
        bool, typer.Option("--distance-only", help="Rank by distance to the edited embedding alone, as the paper does.")
    ] = False,
    top_k: Annotated[int, typer.Option(help="How many images to find.")] = 10,
    out: Annotated[Path | None, typer.Option(help="Also write the table as .csv, .jsonl or .parquet.")] = None,
    sheet: Annotated[Path | None, typer.Option(help="Draw the images in this .png or .jpg file.")] = None,
    images: Annotated[
        Path | None, typer.Option(help="For the sheet: the folder or table behind INPUT's features.")
    ] = None,
    device: Device = "cpu",
    precision: Precision = "auto",
    backend: Backend = "auto",
    backbone: ModelsBackbone = None,
    cache: Cache = True,
    on_error: OnError = "stop",
    as_json: AsJson = False,
) -> None:
    """Search a collection by attribute, by pair, or by an edited image."""
    with progress_bar("searching") as progress:
        found = symnet_fast.retrieve(
            model,
            collection,
            attribute=attribute or (),
            object=object_,
            like=like,
            remove=remove or (),
            add=add or (),
            distance_only=distance_only,
            top_k=top_k,
            out=out,
            sheet=sheet,
            images=images,
            device=device,
            precision=precision,
            backend=backend,
            backbone=backbone,
            cache=cache,
            on_error=on_error,
            progress=progress,
        )
    note(f"Searched on the {found.backend} backend.")
    print(json.dumps(vars(found), indent=2) if as_json else reports.matches_report(found.matches))


@app.command(epilog=f"The ablations: {', '.join(ABLATIONS)}.")
def ablate(
    data: Data,
    features: Features = None,
    classes: Classes = None,
    out: Annotated[Path | None, typer.Option(help="A table of the runs. It also lets a killed command go on.")] = None,
    only: Annotated[list[str] | None, typer.Option(help="Just this ablation. May be repeated.")] = None,
    seeds: Annotated[int, typer.Option(help="Runs of each.")] = 1,
    split: Annotated[str, typer.Option(help="test or val.")] = "test",
    preset: Preset = None,
    word_vectors: WordVectors = None,
    text_encoder: TextEncoder = None,
    backbone: Backbone = None,
    epochs: Epochs = None,
    changes: Changes = None,
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Train and evaluate each of the paper's ablations."""
    with progress_bar("ablating") as progress:
        rows = symnet_fast.ablate(
            data,
            features=features,
            classes=classes,
            out=out,
            only=only or (),
            seeds=seeds,
            split=split,
            preset=preset,
            word_vectors=word_vectors,
            text_encoder=text_encoder,
            backbone=backbone,
            epochs=epochs,
            settings=settings_in(changes),
            device=device,
            progress=progress,
            on_run=lambda row: note(f"finished {row['ablation']}, seed {row['seed']}"),
        )
    print(json.dumps({"runs": rows}, indent=2) if as_json else reports.ablation_report(rows))


@app.command()
def few_shot(
    data: Data,
    model: Annotated[
        Path | None, typer.Option(help="A SymNet. Without it, one is trained on the base classes.")
    ] = None,
    features: Features = None,
    classes: Classes = None,
    novel: Annotated[
        int | None, typer.Option(help="Make this many random classes novel, not the test-only ones.")
    ] = None,
    shots: Annotated[list[int] | None, typer.Option(help="Images a novel class; 1, 2 and 5. May be repeated.")] = None,
    episodes: Annotated[int, typer.Option(help="How many times the shots are drawn.")] = 30,
    epochs: Epochs = None,
    changes: Changes = None,
    backbone: Backbone = None,
    seed: Seed = 0,
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Measure few-shot accuracy with and without the SymNet's transforms."""
    with progress_bar("learning") as progress:
        result = symnet_fast.few_shot(
            data,
            model=model,
            features=features,
            classes=classes,
            novel=novel,
            shots=shots or (1, 2, 5),
            episodes=episodes,
            epochs=epochs,
            settings=settings_in(changes),
            backbone=backbone,
            seed=seed,
            device=device,
            progress=progress,
        )
    print(json.dumps(result, indent=2) if as_json else reports.few_shot_report(result))


@app.command()
def report(
    model: Model,
    data: Data,
    out: Annotated[Path, typer.Option(help="The HTML file to write.")],
    features: Features = None,
    classes: Classes = None,
    split: Annotated[str, typer.Option(help="train, val or test.")] = "test",
    device: Device = "cpu",
    backbone: ModelsBackbone = None,
    cache: Cache = True,
    on_error: OnError = "stop",
) -> None:
    """Write one HTML page of curves, confusions, axioms and samples."""
    with progress_bar("evaluating") as progress:
        symnet_fast.report(
            model,
            data,
            out=out,
            features=features,
            classes=classes,
            split=split,
            device=device,
            backbone=backbone,
            cache=cache,
            on_error=on_error,
            progress=progress,
        )
    note(f"Wrote {out}.")
