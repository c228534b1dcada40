"""The commands that convert models to and from other formats."""

from pathlib import Path
from typing import Annotated

import typer

import symnet_fast
from symnet_fast.cli.options import Model, OtherClasses
from symnet_fast.cli.terminal import note
from symnet_fast.workflows.export import FORMATS

app = typer.Typer()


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
    classes: OtherClasses = None,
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
        classes=classes,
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
