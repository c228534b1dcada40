"""The commands and their options. Each hands over to one workflow."""

import json
import time
from pathlib import Path
from typing import Annotated

import typer

import symnet_fast
from symnet_fast.cli import reports
from symnet_fast.cli.terminal import note, progress_bar
from symnet_fast.errors import SymNetError
from symnet_fast.model.presets import PRESETS
from symnet_fast.workflows.demo import run_demo
from symnet_fast.workflows.export import FORMATS
from symnet_fast.workflows.info import describe_installation, find_cmake_prefix
from symnet_fast.workflows.inputs import DEFAULT_BACKBONE
from symnet_fast.workflows.train import log_path

app = typer.Typer(
    help="Recognise attributes, objects and their unseen combinations.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
data_app = typer.Typer(help="Look at a data set.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(data_app, name="data")

_RESIZE_HELP = "stretch, the default, keeps the whole image; crop takes its middle."

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="A model file from `symnet train`.")]
Data = Annotated[Path, typer.Argument(metavar="DATA", help="A label table, or a folder in a known layout.")]
Features = Annotated[
    Path | None,
    typer.Option(help="A feature file with a row for each row of DATA. Without it, DATA's images are read."),
]
ModelsBackbone = Annotated[
    str | None, typer.Option(help="For images: the model's backbone, if it has moved or the model does not record it.")
]
Cache = Annotated[bool, typer.Option(help="Keep images' features on disk, for later and for interrupted runs.")]
OnError = Annotated[str, typer.Option(help="At an image that cannot be read: stop, or skip it and say so.")]
World = Annotated[str, typer.Option(help="closed: the data set's pairs. open: every attribute with every object.")]
Device = Annotated[str, typer.Option(help="cpu, cuda, cuda:1 ...")]
Precision = Annotated[str, typer.Option(help="auto, fp32, fp16, bf16 or fp64.")]
Backend = Annotated[str, typer.Option(help="auto, or one that `symnet info` lists.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


@app.command()
def demo(out: Annotated[Path, typer.Option(help="The folder for the demo's files.")] = Path("symnet-demo")) -> None:
    """Train, evaluate and time SymNet on synthetic pictures, offline."""
    note("Drawing synthetic pictures, training on them, and timing the kernel ...")
    with progress_bar("training") as progress:
        result = run_demo(out, progress)
    print(reports.demo_report(result))


@app.command()
def info(
    as_json: AsJson = False,
    cmake_prefix: Annotated[
        bool, typer.Option("--cmake-prefix", help="Print only the CMake package's prefix.")
    ] = False,
) -> None:
    """Show the backends and the instruction set, and why any backend is missing."""
    if cmake_prefix:
        print(find_cmake_prefix())
        return
    facts = describe_installation()
    print(json.dumps(facts, indent=2) if as_json else reports.installation_report(facts))


@app.command()
def extract(
    source: Annotated[
        Path, typer.Argument(metavar="SOURCE", help="A folder of images, or a table with the column image.")
    ],
    out: Annotated[Path, typer.Option(help="The .npy file to write. A .json file of ids goes beside it.")],
    backbone: Annotated[
        str, typer.Option(help="A timm or transformers model: a hub name or a folder.")
    ] = DEFAULT_BACKBONE,
    resize: Annotated[str, typer.Option(help=_RESIZE_HELP, show_default=False)] = "stretch",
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


@app.command()
def train(
    data: Data,
    out: Annotated[Path, typer.Option(help="The model file to write.")],
    features: Features = None,
    preset: Annotated[str | None, typer.Option(help=f"The paper's settings for {', '.join(PRESETS)}.")] = None,
    word_vectors: Annotated[Path | None, typer.Option(help="A GloVe or word2vec text file; else one-hot.")] = None,
    text_encoder: Annotated[str | None, typer.Option(help="A hub name or folder, in place of word vectors.")] = None,
    backbone: Annotated[
        str | None,
        typer.Option(help=f"A hub name or folder: for images ({DEFAULT_BACKBONE}), or what made the features."),
    ] = None,
    resize: Annotated[str | None, typer.Option(help=_RESIZE_HELP)] = None,
    cache: Cache = True,
    on_error: OnError = "stop",
    epochs: Annotated[int | None, typer.Option(help="The most epochs to train.")] = None,
    changes: Annotated[
        list[str] | None, typer.Option("--set", metavar="NAME=VALUE", help="Change a setting. May be repeated.")
    ] = None,
    seed: Annotated[int, typer.Option(help="The same seed gives the same model.")] = 0,
    device: Device = "cpu",
    refit: Annotated[bool, typer.Option("--refit", help="Then train again, on the val rows too.")] = False,
    resume: Annotated[bool, typer.Option("--resume", help="Continue an interrupted run.")] = False,
) -> None:
    """Train a model, choosing its epoch and calibration on the val rows."""
    if malformed := [change for change in changes or [] if "=" not in change]:
        raise SymNetError(f"--set takes NAME=VALUE, got {malformed[0]!r}")
    with progress_bar("training") as progress:
        model = symnet_fast.train(
            data,
            features=features,
            out=out,
            preset=preset,
            word_vectors=word_vectors,
            text_encoder=text_encoder,
            refit=refit,
            backbone=backbone,
            resize=resize,
            cache=cache,
            on_error=on_error,
            epochs=epochs,
            settings=dict(change.split("=", 1) for change in changes or []),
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
    note(f"Saved {saved}, with val_{metric} {value:.3f} after calibration. The losses are in {log_path(out)}.")


@app.command()
def evaluate(
    model: Model,
    data: Data,
    features: Features = None,
    split: Annotated[str, typer.Option(help="train, val or test.")] = "test",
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
    """Measure accuracy on seen and unseen pairs."""
    with progress_bar("evaluating") as progress:
        result = symnet_fast.evaluate(
            model,
            data,
            features=features,
            split=split,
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


@app.command()
def export(
    model: Model,
    out: Annotated[Path, typer.Option(help="The file to write.")],
    format: Annotated[
        str | None, typer.Option(help=f"{', '.join(FORMATS)}. The default is the first, or follows .pt2 and .onnx.")
    ] = None,
    with_backbone: Annotated[
        bool, typer.Option("--with-backbone", help="Include the model's backbone, so that the file takes images.")
    ] = False,
    backbone: Annotated[str | None, typer.Option(help="Include this backbone, by hub name or folder.")] = None,
    top_k: Annotated[int | None, typer.Option(help="For aoti and onnx: how many pairs to give. Default 5.")] = None,
    world: Annotated[str | None, typer.Option(help="For aoti and onnx: closed, the default, or open.")] = None,
    device: Annotated[str | None, typer.Option(help="For aoti: the device to compile for. Default cpu.")] = None,
) -> None:
    """Write a file that runs in C++ or in another runtime."""
    done = symnet_fast.export(
        model,
        out,
        format=format,
        with_backbone=with_backbone,
        backbone=backbone,
        top_k=top_k,
        world=world,
        device=device,
    )
    note(f"Wrote {out} as {done.format}. Loaded back, it agrees with the scorer to {done.error:.0e}.")


@app.command()
def import_czsl(
    checkpoint: Annotated[Path, typer.Argument(metavar="CHECKPOINT", help="A SymNet checkpoint (.t7) of czsl.")],
    data: Annotated[Path, typer.Option(help="The benchmark's folder, its split folder, or a label table.")],
    out: Annotated[Path, typer.Option(help="The model file to write.")],
) -> None:
    """Convert a SymNet that the czsl framework trained."""
    model = symnet_fast.import_czsl(checkpoint, data=data, out=out)
    note(
        f"Saved {out}: {len(model.attributes)} attributes, {len(model.objects)} objects, "
        f"{int(model.known_pairs.sum()):,} pairs and {model.feature_dim} features an image."
    )


@data_app.command()
def check(data: Data, features: Features = None, as_json: AsJson = False) -> None:
    """Summarise a data set, and report images shared between splits and names that are never trained."""
    with progress_bar("checking") as progress:
        result = symnet_fast.check_data(data, features=features, progress=progress)
    print(json.dumps(result, indent=2) if as_json else reports.data_report(result))
