"""The commands for zero-shot classes."""

import json
from pathlib import Path
from typing import Annotated

import typer

from symnet_fast import zsl
from symnet_fast.cli import zsl_reports
from symnet_fast.cli.options import (
    AsJson,
    Backbone,
    Cache,
    Changes,
    Classes,
    Data,
    Device,
    Features,
    ModelsBackbone,
    OnError,
    Seed,
    settings_in,
)
from symnet_fast.cli.terminal import note, progress_bar
from symnet_fast.files import require_output
from symnet_fast.workflows import zsl_classes as tables
from symnet_fast.zsl.methods import METHODS

app = typer.Typer()
zsl_app = typer.Typer(
    help="Recognise classes that have no training image, from their attributes.", no_args_is_help=True
)
app.add_typer(zsl_app, name="zsl")

Source = Annotated[Path, typer.Argument(metavar="SOURCE", help="A class table, a data set's folder or a model.")]


@zsl_app.command()
def train(
    data: Data,
    method: Annotated[str, typer.Option(help=", ".join(METHODS) + ".")],
    out: Annotated[Path, typer.Option(help="The model file to write.")],
    complementary: Annotated[bool, typer.Option("--complementary", help="Add each attribute's complement.")] = False,
    classes: Classes = None,
    features: Features = None,
    symnet: Annotated[
        Path | None, typer.Option(help="A multi-attribute SymNet, as the classifiers of dap or rank-aggregation.")
    ] = None,
    changes: Changes = None,
    backbone: Backbone = None,
    cache: Cache = True,
    on_error: OnError = "stop",
    seed: Seed = 0,
    device: Device = "cpu",
) -> None:
    """Train a method, choosing its settings on held-out training classes."""
    with progress_bar("training") as progress:
        model = zsl.train(
            data,
            out=out,
            method=method,
            complementary=complementary,
            classes=classes,
            features=features,
            symnet=symnet,
            settings=settings_in(changes),
            backbone=backbone,
            cache=cache,
            on_error=on_error,
            seed=seed,
            device=device,
            progress=progress,
        )
    note(zsl_reports.saved_line(model, out))


@zsl_app.command()
def evaluate(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="A model file from `symnet zsl train`.")],
    data: Data,
    classes: Classes = None,
    features: Features = None,
    backbone: ModelsBackbone = None,
    cache: Cache = True,
    on_error: OnError = "stop",
    device: Device = "cpu",
    as_json: AsJson = False,
) -> None:
    """Measure per-class accuracy on the test split."""
    with progress_bar("evaluating") as progress:
        result = zsl.evaluate(
            model,
            data,
            classes=classes,
            features=features,
            backbone=backbone,
            cache=cache,
            on_error=on_error,
            device=device,
            progress=progress,
        )
    print(json.dumps(result, indent=2) if as_json else zsl_reports.evaluation_report(result))


@zsl_app.command()
def table(
    data: Data,
    classes: Classes = None,
    features: Features = None,
    methods: Annotated[list[str] | None, typer.Option("--method", help="Only this one. May be repeated.")] = None,
    splits: Annotated[int, typer.Option(help="How many random class splits to add.")] = 5,
    backbone: Backbone = None,
    seed: Seed = 0,
    device: Device = "cpu",
    jobs: Annotated[int | None, typer.Option(help="Processes to use. Default: one a core, or one on a GPU.")] = None,
    as_json: AsJson = False,
) -> None:
    """Compare every method, with and without complements."""
    with progress_bar("comparing") as progress:
        entries = zsl.compare(
            data,
            classes=classes,
            features=features,
            methods=methods or list(METHODS),
            random_splits=splits,
            backbone=backbone,
            seed=seed,
            device=device,
            jobs=jobs,
            progress=progress,
        )
    print(json.dumps({"methods": entries}, indent=2) if as_json else zsl_reports.comparison_report(entries))


@zsl_app.command()
def attributes(
    source: Source,
    matrix: Annotated[Path | None, typer.Option(help="Write the expanded attribute matrix to this table.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the entropies in this .png, .svg or .pdf file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show each class's entropy with and without complements."""
    rows = tables.entropy_rows(described := tables.table_in(source))
    if plot is not None:
        tables.plot_entropies(require_output(plot, [source]), rows)
    if matrix is not None:
        tables.write_expanded(require_output(matrix, [source]), described)
    print(json.dumps({"classes": rows}, indent=2) if as_json else zsl_reports.entropy_report(rows))


@zsl_app.command(name="classes")
def write_classes(source: Source, out: Annotated[Path, typer.Option(help="The table to write.")]) -> None:
    """Write the class table, to edit and pass back as --classes."""
    tables.write_classes(require_output(out, [source]), described := tables.table_in(source))
    note(f"Wrote {len(described.classes):,} classes and {len(described.attributes):,} attributes to {out}.")


@zsl_app.command()
def bound(
    attributes: Annotated[int, typer.Option(help="How many attributes describe a class.")],
    classes: Annotated[int, typer.Option(help="How many unseen classes there are.")],
    feature_dim: Annotated[int, typer.Option(help="The width of the features.")],
    gamma: Annotated[float, typer.Option(help="The allowed chance that a wrong class is nearer.")] = 0.05,
    delta: Annotated[float, typer.Option(help="The allowed chance that a classifier misses its error rate.")] = 0.001,
    disagreement: Annotated[float, typer.Option(help="The chance that two classes differ in an attribute.")] = 0.5,
    as_json: AsJson = False,
) -> None:
    """Calculate the paper's bound on training samples and success probability."""
    options = {"gamma": gamma, "delta": delta, "disagreement": disagreement}
    results = {
        name: zsl.sample_bound(attributes, classes, feature_dim, complementary=complementary, **options)
        for name, complementary in (("original", False), ("complementary", True))
    }
    print(json.dumps(results, indent=2) if as_json else zsl_reports.bound_report(results))
