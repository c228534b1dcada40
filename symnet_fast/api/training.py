"""From images to features, and from labels to a model."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from symnet_fast.api.models import ModelOrPath
from symnet_fast.file_kinds import FileKind
from symnet_fast.files import StrPath
from symnet_fast.options import choices, shared
from symnet_fast.options.configs import BackboneRequest, LabelColumns, LabelledData, Reading, RecipeChoice
from symnet_fast.options.signatures import checked
from symnet_fast.progress import silent

if TYPE_CHECKING:
    from symnet_fast.model.symnet import SymNet
    from symnet_fast.workflows.extract import Extracted


@checked(out=FileKind.FEATURES)
def extract(
    source: Annotated[StrPath, "A folder of images, or a table or shards of them."],
    *,
    out: Annotated[StrPath, "The .npy file to write. A .json file of ids goes beside it."],
    like: Annotated[ModelOrPath | None, "Make the features that this model takes."] = None,
    id_column: shared.IdColumn = None,
    images: shared.Images = None,
    encoding: shared.Encoding = None,
    on_error: shared.OnError = "stop",
    backbone: shared.Backbone = None,
    cache: shared.Cache = True,
    stages: shared.Stages = False,
    resize: shared.Resize = None,
    device: shared.Device = "cpu",
    precision: shared.Precision = "auto",
    progress: shared.Progress = silent,
) -> "Extracted":
    """Writes the features of a folder's or a table's images to `out`, and their ids and backbone beside it."""
    from symnet_fast.workflows.extract import run

    request = BackboneRequest(backbone, device, precision, cache, stages, resize)
    return run(source, Reading(id_column, images, encoding, on_error), request, like, Path(out), progress)


@checked()
def check_data(
    data: shared.Data,
    *,
    features: shared.Features = None,
    classes: shared.Classes = None,
    attribute_column: shared.AttributeColumn = (),
    object_column: shared.ObjectColumn = None,
    separator: shared.Separator = None,
    id_column: shared.IdColumn = None,
    images: shared.Images = None,
    encoding: shared.Encoding = None,
    on_error: shared.OnError = "stop",
    progress: shared.Progress = silent,
) -> dict[str, Any]:
    """Summarises a data set and finds its faults. Returns what `symnet data check --json` prints.

    Images are compared by their features if there are any, and otherwise by their bytes.
    """
    from symnet_fast.workflows.check_data import run

    reading = Reading(id_column, images, encoding, on_error)
    labelled = LabelledData(data, features, classes, reading, LabelColumns(attribute_column, object_column, separator))
    return run(labelled, progress)


@checked(out=FileKind.MODEL)
def train(
    data: shared.Data,
    *,
    out: shared.ModelOut,
    features: shared.Features = None,
    classes: shared.Classes = None,
    attribute_column: shared.AttributeColumn = (),
    object_column: shared.ObjectColumn = None,
    separator: shared.Separator = None,
    min_count: Annotated[int, "Leave out the labels that have fewer images than this."] = 0,
    id_column: shared.IdColumn = None,
    images: shared.Images = None,
    encoding: shared.Encoding = None,
    on_error: shared.OnError = "stop",
    backbone: shared.Backbone = None,
    cache: shared.Cache = True,
    stages: shared.Stages = False,
    resize: shared.Resize = None,
    epochs: shared.Epochs = None,
    settings: shared.Settings = None,
    preset: shared.Preset = None,
    word_vectors: shared.WordVectors = None,
    text_encoder: shared.TextEncoder = None,
    ablation: Annotated[str | None, "One of the paper's variants."] = None,
    step: Annotated[choices.StepName, "fused, or reference for the model as the paper writes it."] = "auto",
    refit: Annotated[bool, "Then train again, on your val rows too. It is the default for data that has none."] = False,
    resume: Annotated[bool, "Continue an interrupted run."] = False,
    seed: shared.Seed = 0,
    device: shared.Device = "cpu",
    precision: shared.Precision = "auto",
    on_epoch: Annotated[Callable[[dict[str, float]], None], "Receives each row of the loss log."] = silent,
    progress: shared.Progress = silent,
) -> "SymNet":
    """Trains a SymNet, saves it to `out` and returns it."""
    from symnet_fast.workflows.train import Plan, run

    reading = Reading(id_column, images, encoding, on_error)
    labelled = LabelledData(data, features, classes, reading, LabelColumns(attribute_column, object_column, separator))
    request = BackboneRequest(backbone, device, precision, cache, stages, resize)
    recipe = RecipeChoice(preset, epochs, settings, word_vectors, text_encoder)
    plan = Plan(recipe, ablation, step, seed, min_count, refit, resume)
    return run(labelled, request, plan, Path(out), progress, on_epoch)


@checked(out=FileKind.MODEL)
def import_czsl(
    checkpoint: Annotated[StrPath, "A SymNet checkpoint (.t7) of czsl."],
    *,
    data: Annotated[StrPath, "The benchmark's folder, its split folder, or a label table: the names and the pairs."],
    out: shared.ModelOut,
    encoding: shared.Encoding = None,
) -> "SymNet":
    """Converts a SymNet checkpoint of the czsl framework, saves it to `out` and returns it."""
    from symnet_fast.workflows.import_czsl import run

    return run(checkpoint, data, encoding, Path(out))
