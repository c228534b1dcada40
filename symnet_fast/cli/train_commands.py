"""The commands that train and measure models."""

import json
from pathlib import Path
from typing import Annotated

import typer

import symnet_fast
from symnet_fast.cli import reports
from symnet_fast.cli.options import (
    RESIZE_HELP,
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
    World,
    settings_in,
)
from symnet_fast.cli.terminal import note, progress_bar
from symnet_fast.workflows.train import log_path

app = typer.Typer()


@app.command()
def train(
    data: Data,
    out: Annotated[Path, typer.Option(help="The model file to write.")],
    features: Features = None,
    classes: Classes = None,
    preset: Preset = None,
    ablation: Annotated[str | None, typer.Option(help="One of the paper's; `symnet ablate --help` lists them.")] = None,
    word_vectors: WordVectors = None,
    text_encoder: TextEncoder = None,
    backbone: Backbone = None,
    resize: Annotated[str | None, typer.Option(help=RESIZE_HELP)] = None,
    cache: Cache = True,
    on_error: OnError = "stop",
    epochs: Epochs = None,
    changes: Changes = None,
    seed: Seed = 0,
    device: Device = "cpu",
    step: Annotated[str, typer.Option(help="auto, fused, or reference for the model as the paper writes it.")] = "auto",
    refit: Annotated[bool, typer.Option("--refit", help="Then train again, on the val rows too.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Continue an interrupted run.")] = False,
) -> None:
    """Train a model, choosing its epoch and calibration on the val rows."""
    with progress_bar("training") as progress:
        model = symnet_fast.train(
            data,
            features=features,
            out=out,
            classes=classes,
            preset=preset,
            ablation=ablation,
            step=step,
            word_vectors=word_vectors,
            text_encoder=text_encoder,
            refit=refit,
            backbone=backbone,
            resize=resize,
            cache=cache,
            on_error=on_error,
            epochs=epochs,
            settings=settings_in(changes),
            seed=seed,
            device=device,
            resume=resume,
            progress=progress,
            on_epoch=lambda row: note(reports.epoch_line(row)),
        )
    record = model.training_record
    ((metric, value),) = record["validation"].items()
    epoch = f"epoch {record['best_epoch']} of {len(record['history'])}"
    saved = f"a model refitted on the val rows too to {out}. It follows {epoch}" if refit else f"{epoch} to {out}"
    note(f"Trained on the {record['backend']} backend.")
    note(f"Saved {saved}, with val_{metric} {value:.3f} after calibration. The losses are in {log_path(out)}.")


@app.command()
def evaluate(
    model: Model,
    data: Data,
    features: Features = None,
    classes: Classes = None,
    split: Annotated[str, typer.Option(help="train, val or test.")] = "test",
    synonyms: Annotated[
        Path | None, typer.Option(help="A table with the columns attribute and synonym, which count as equal.")
    ] = None,
    world: World = "closed",
    protocol: Annotated[str, typer.Option(help="exact, or czsl for the literature's approximation.")] = "exact",
    average: Annotated[str, typer.Option(help="Give equal weight to each image, or to each pair.")] = "image",
    device: Device = "cpu",
    precision: Precision = "auto",
    backend: Backend = "auto",
    backbone: ModelsBackbone = None,
    cache: Cache = True,
    on_error: OnError = "stop",
    as_json: AsJson = False,
) -> None:
    """Measure accuracy on seen and unseen pairs, or a multi-attribute model's mAUC and mAP."""
    with progress_bar("evaluating") as progress:
        result = symnet_fast.evaluate(
            model,
            data,
            features=features,
            classes=classes,
            split=split,
            synonyms=synonyms,
            world=world,
            protocol=protocol,
            average=average,
            device=device,
            precision=precision,
            backend=backend,
            backbone=backbone,
            cache=cache,
            on_error=on_error,
            progress=progress,
        )
    print(json.dumps(result, indent=2) if as_json else reports.evaluation_report(result))
