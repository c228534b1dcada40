"""From images to features, and from labels to a model."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from symnet_fast.api.models import AnyModel, ModelOrPath
from symnet_fast.errors import SymNetError
from symnet_fast.file_kinds import FileKind
from symnet_fast.files import StrPath
from symnet_fast.options import choices, shared
from symnet_fast.options.configs import BackboneRequest, LabelColumns, LabelledData, Reading, RecipeChoice
from symnet_fast.options.signatures import checked
from symnet_fast.outputs import claimed, require_output
from symnet_fast.progress import silent

if TYPE_CHECKING:
    from symnet_fast.model.symnet import SymNet
    from symnet_fast.workflows.extract import Extracted

USUAL_STUDENT = "timm/mobilenetv3_large_100.ra_in1k"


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
    image_size: shared.ImageSize = None,
    device: shared.Device = "cpu",
    precision: shared.Precision = "auto",
    progress: shared.Progress = silent,
) -> "Extracted":
    """Writes the features of a folder's or a table's images to `out`, and their ids and backbone beside it."""
    from symnet_fast.workflows.extract import run

    request = BackboneRequest(backbone, device, precision, cache, stages, resize, image_size)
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
    names: Annotated[
        shared.TableOrPath | None,
        "A table that lists the attributes and the objects, or the labels. The photos then need few labels, or none, "
        "and the default backbone is accurate.",
    ] = None,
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
    image_size: shared.ImageSize = None,
    epochs: shared.Epochs = None,
    settings: shared.Settings = None,
    preset: shared.Preset = None,
    word_vectors: shared.WordVectors = None,
    text_encoder: shared.TextEncoder = None,
    ablation: Annotated[str | None, "One of the paper's variants."] = None,
    step: Annotated[choices.StepName, "fused, or reference for the model as the paper writes it."] = "auto",
    refit: Annotated[bool, "Then train again, on your val rows too. It is the default for data that has none."] = False,
    resume: shared.Resume = False,
    seed: shared.Seed = 0,
    device: shared.Device = "cpu",
    precision: shared.Precision = "auto",
    on_epoch: Annotated[Callable[[dict[str, float]], None], "Receives each row of the loss log."] = silent,
    progress: shared.Progress = silent,
) -> "SymNet":
    """Trains a SymNet, saves it to `out` and returns it."""
    from symnet_fast.workflows import train_from_names
    from symnet_fast.workflows.train import Plan, run

    reading = Reading(id_column, images, encoding, on_error)
    labelled = LabelledData(data, features, classes, reading, LabelColumns(attribute_column, object_column, separator))
    request = BackboneRequest(backbone, device, precision, cache, stages, resize, image_size)
    recipe = RecipeChoice(preset, epochs, settings, word_vectors, text_encoder)
    plan = Plan(recipe, ablation, step, seed, min_count, refit, resume)
    if names is not None:
        return train_from_names.run(labelled, names, request, plan, Path(out), progress)
    return run(labelled, request, plan, Path(out), progress, on_epoch)


@checked(out=FileKind.MODEL)
def distill(
    model: Annotated[ModelOrPath, "The teacher: a model from `symnet train`, usually on a large backbone."],
    photos: Annotated[shared.TableOrPath, "Photos to learn from, which need no labels: a folder, a table or shards."],
    *,
    out: shared.ModelOut,
    labels: Annotated[
        shared.TableOrPath | None, "Labelled photos, usually the teacher's. Their val and test rows are never learnt."
    ] = None,
    student: Annotated[str, "The hub name or folder of the timm network that learns."] = USUAL_STUDENT,
    image_size: Annotated[int, "The side of the square that the student sees."] = 128,
    epochs: Annotated[int | None, "Passes over the photos. By default, fewer for more photos."] = None,
    classes: shared.Classes = None,
    attribute_column: shared.AttributeColumn = (),
    object_column: shared.ObjectColumn = None,
    separator: shared.Separator = None,
    id_column: shared.IdColumn = None,
    images: shared.Images = None,
    encoding: shared.Encoding = None,
    on_error: shared.OnError = "stop",
    backbone: Annotated[str | None, "The teacher's backbone, if it records none or that has moved."] = None,
    cache: shared.Cache = True,
    resume: shared.Resume = False,
    seed: shared.Seed = 0,
    device: shared.Device = "cpu",
    precision: shared.Precision = "auto",
    on_comparison: Annotated[
        Callable[[dict[str, Any]], None], "Receives what `symnet distill --json` prints: both models' figures."
    ] = silent,
    progress: shared.Progress = silent,
) -> "SymNet":
    """Teaches a small backbone to tag as `model` does, saves the student to `out` and returns it."""
    from symnet_fast.workflows.distill import Plan, run

    reading = Reading(id_column, images, encoding, on_error)
    columns = LabelColumns(attribute_column, object_column, separator)
    if labels is None and (columns.are_named or classes):
        raise SymNetError("the options that say where the labels are need `labels`")
    labelled = None if labels is None else LabelledData(labels, None, classes, reading, columns)
    request = BackboneRequest(backbone, device, precision, cache)
    plan = Plan(student, image_size, epochs, seed, resume)
    return run(model, photos, labelled, reading, request, plan, Path(out), progress, on_comparison)


@checked()
def calibrate(
    model: AnyModel,
    data: Annotated[shared.TableOrPath, "A few hundred labelled photos, drawn at random from the stock to be tagged."],
    *,
    out: shared.ModelOut,
    target_precision: Annotated[float, "The target that the figures are for. The model serves every target."] = 0.9,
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
) -> dict[str, Any]:
    """Saves a copy of the model that suits `data`. Returns what `symnet calibrate --json` prints."""
    from symnet_fast.tagging.models import open_model
    from symnet_fast.workflows.calibrate import run

    opened = open_model(model)
    kind = FileKind.ZERO_SHOT_MODEL if opened.kind == "classes" else FileKind.MODEL
    reading = Reading(id_column, images, encoding, on_error)
    labelled = LabelledData(data, features, classes, reading, LabelColumns(attribute_column, object_column, separator))
    request = BackboneRequest(backbone, device, precision, cache)
    with claimed(require_output(out, kind, [model])):
        return run(opened, labelled, request, target_precision, seed, Path(out), progress)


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
