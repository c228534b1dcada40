"""How good a model is, where its labels are doubtful, and the paper's experiments."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from symnet_fast.api.models import SymNetOrPath, TrainedSymNet
from symnet_fast.file_kinds import FileKind
from symnet_fast.files import StrPath
from symnet_fast.options import choices, shared
from symnet_fast.options.configs import (
    BackboneRequest,
    Candidates,
    Compute,
    LabelColumns,
    LabelledData,
    Reading,
    RecipeChoice,
)
from symnet_fast.options.signatures import checked
from symnet_fast.progress import silent


@checked()
def evaluate(
    model: TrainedSymNet,
    data: shared.Data,
    *,
    split: shared.Split = "test",
    synonyms: Annotated[StrPath | None, "A table with the columns attribute and synonym, which count as equal."] = None,
    protocol: Annotated[choices.Protocol, "exact, or czsl for the literature's approximation."] = "exact",
    average: Annotated[choices.Average, "Give equal weight to each image, or to each pair."] = "image",
    unseen_share: shared.UnseenShare = None,
    target_precision: shared.TargetPrecision = None,
    world: shared.World = None,
    pairs: shared.Pairs = None,
    features: shared.Features = None,
    classes: shared.Classes = None,
    attribute_column: shared.AttributeColumn = (),
    object_column: shared.ObjectColumn = None,
    separator: shared.Separator = None,
    id_column: shared.IdColumn = None,
    images: shared.Images = None,
    encoding: shared.Encoding = None,
    on_error: shared.OnError = "stop",
    backbone: shared.Backbone = None,
    cache: shared.Cache = True,
    device: shared.Device = "cpu",
    precision: shared.Precision = "auto",
    backend: shared.Backend = "auto",
    progress: shared.Progress = silent,
) -> dict[str, Any]:
    """Measures a model on one split. Returns what `symnet evaluate --json` prints; docs/training.md lists the keys."""
    from symnet_fast.tagging.models import symnet_task_for
    from symnet_fast.workflows.evaluate import run

    reading = Reading(id_column, images, encoding, on_error)
    labelled = LabelledData(data, features, classes, reading, LabelColumns(attribute_column, object_column, separator))
    candidates = Candidates(world, unseen_share, target_precision, pairs, encoding=encoding)
    task = symnet_task_for(model, Compute(device, precision, backend), candidates)
    request = BackboneRequest(backbone, device, precision, cache)
    return run(task, labelled, request, split, protocol, average, synonyms, progress)


@checked(out=FileKind.REPORT)
def report(
    model: TrainedSymNet,
    data: shared.Data,
    *,
    out: Annotated[StrPath, "The HTML file to write."],
    split: shared.Split = "test",
    unseen_share: shared.UnseenShare = None,
    target_precision: shared.TargetPrecision = None,
    world: shared.World = None,
    pairs: shared.Pairs = None,
    features: shared.Features = None,
    classes: shared.Classes = None,
    attribute_column: shared.AttributeColumn = (),
    object_column: shared.ObjectColumn = None,
    separator: shared.Separator = None,
    id_column: shared.IdColumn = None,
    images: shared.Images = None,
    encoding: shared.Encoding = None,
    on_error: shared.OnError = "stop",
    backbone: shared.Backbone = None,
    cache: shared.Cache = True,
    device: shared.Device = "cpu",
    precision: shared.Precision = "auto",
    progress: shared.Progress = silent,
) -> None:
    """Writes one HTML page about a model and a labelled split. It needs no other file and no network."""
    from symnet_fast.workflows.report import run

    reading = Reading(id_column, images, encoding, on_error)
    labelled = LabelledData(data, features, classes, reading, LabelColumns(attribute_column, object_column, separator))
    candidates = Candidates(world, unseen_share, target_precision, pairs, encoding=encoding)
    run(model, candidates, labelled, BackboneRequest(backbone, device, precision, cache), split, Path(out), progress)


@checked(out=FileKind.REVIEW, sheet=FileKind.SHEET)
def review(
    model: TrainedSymNet,
    data: shared.Data,
    *,
    out: shared.TableOut,
    sheet: Annotated[StrPath | None, "The .png or .jpg contact sheet. By default it goes beside the table."] = None,
    top_k: Annotated[int, "How many images the sheet shows, or how many to pick."] = 42,
    pick: Annotated[
        Literal["hard", "random"] | None,
        "Pick unlabelled photos to label next: hard ones teach most, and random ones set thresholds. "
        "With a model from `symnet train --names`, hard is the default.",
    ] = None,
    features: shared.Features = None,
    classes: shared.Classes = None,
    attribute_column: shared.AttributeColumn = (),
    object_column: shared.ObjectColumn = None,
    separator: shared.Separator = None,
    id_column: shared.IdColumn = None,
    images: shared.Images = None,
    encoding: shared.Encoding = None,
    on_error: shared.OnError = "stop",
    backbone: shared.Backbone = None,
    cache: shared.Cache = True,
    seed: shared.Seed = 0,
    device: shared.Device = "cpu",
    precision: shared.Precision = "auto",
    progress: shared.Progress = silent,
) -> list[dict[str, Any]]:
    """Finds doubtful labels. Writes and returns a row for each image, the most doubtful first.

    When it picks photos to label, it writes a copy of the table that marks them, and returns a row for each of them.
    """
    from symnet_fast.workflows.review import run

    reading = Reading(id_column, images, encoding, on_error)
    labelled = LabelledData(data, features, classes, reading, LabelColumns(attribute_column, object_column, separator))
    request = BackboneRequest(backbone, device, precision, cache)
    return run(model, labelled, request, seed, Path(out), sheet, top_k, pick, progress)


@checked(out=FileKind.RUNS)
def ablate(
    data: shared.Data,
    *,
    out: Annotated[StrPath | None, "A table of the runs. It also lets a killed command go on."] = None,
    only: Annotated[Sequence[str], "Just these ablations."] = (),
    seeds: Annotated[int, "Runs of each."] = 1,
    split: Annotated[Literal["val", "test"], "The rows to evaluate on."] = "test",
    features: shared.Features = None,
    classes: shared.Classes = None,
    attribute_column: shared.AttributeColumn = (),
    object_column: shared.ObjectColumn = None,
    separator: shared.Separator = None,
    id_column: shared.IdColumn = None,
    images: shared.Images = None,
    encoding: shared.Encoding = None,
    on_error: shared.OnError = "stop",
    backbone: shared.Backbone = None,
    cache: shared.Cache = True,
    stages: shared.Stages = False,
    epochs: shared.Epochs = None,
    settings: shared.Settings = None,
    preset: shared.Preset = None,
    word_vectors: shared.WordVectors = None,
    text_encoder: shared.TextEncoder = None,
    device: shared.Device = "cpu",
    precision: shared.Precision = "auto",
    on_run: Annotated[Callable[[dict[str, Any]], None], "Receives each finished run's row."] = silent,
    progress: shared.Progress = silent,
) -> list[dict[str, Any]]:
    """Trains and evaluates the paper's ablations, and returns a row for each ablation and seed.

    With `out`, the same call after a kill skips the runs that had finished.
    """
    from symnet_fast.workflows.ablate import run

    reading = Reading(id_column, images, encoding, on_error)
    labelled = LabelledData(data, features, classes, reading, LabelColumns(attribute_column, object_column, separator))
    request = BackboneRequest(backbone, device, precision, cache, stages)
    recipe = RecipeChoice(preset, epochs, settings, word_vectors, text_encoder)
    return run(labelled, request, recipe, only, seeds, split, None if out is None else Path(out), progress, on_run)


@checked()
def few_shot(
    data: shared.Data,
    *,
    model: Annotated[SymNetOrPath | None, "A SymNet. Without it, one is trained on the base classes."] = None,
    novel: Annotated[int | None, "Make this many random classes novel, not the test-only ones."] = None,
    shots: Annotated[Sequence[int], "The images of a novel class; by default 1, 2 and 5."] = (1, 2, 5),
    episodes: Annotated[int, "How many times the shots are drawn."] = 30,
    features: shared.Features = None,
    classes: shared.Classes = None,
    attribute_column: shared.AttributeColumn = (),
    object_column: shared.ObjectColumn = None,
    separator: shared.Separator = None,
    id_column: shared.IdColumn = None,
    images: shared.Images = None,
    encoding: shared.Encoding = None,
    on_error: shared.OnError = "stop",
    backbone: shared.Backbone = None,
    cache: shared.Cache = True,
    stages: shared.Stages = False,
    epochs: shared.Epochs = None,
    settings: shared.Settings = None,
    seed: shared.Seed = 0,
    device: shared.Device = "cpu",
    precision: shared.Precision = "auto",
    progress: shared.Progress = silent,
) -> dict[str, Any]:
    """Measures few-shot accuracy with and without the transforms. Returns what `symnet few-shot --json` prints."""
    from symnet_fast.workflows.few_shot import run

    reading = Reading(id_column, images, encoding, on_error)
    labelled = LabelledData(data, features, classes, reading, LabelColumns(attribute_column, object_column, separator))
    request = BackboneRequest(backbone, device, precision, cache, stages)
    changes = RecipeChoice(epochs=epochs, settings=settings).changes
    return run(labelled, request, model, changes, novel, shots, episodes, seed, progress)
