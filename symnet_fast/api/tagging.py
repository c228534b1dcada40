"""From a model to tags, to a search's results, and to a file that runs elsewhere."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from symnet_fast.api.models import AnyModel, TrainedSymNet
from symnet_fast.file_kinds import FileKind
from symnet_fast.files import StrPath
from symnet_fast.options import choices, shared
from symnet_fast.options.configs import BackboneRequest, Candidates, Compute, KnownObjects, Reading, Records
from symnet_fast.options.signatures import checked
from symnet_fast.progress import silent

if TYPE_CHECKING:
    from symnet_fast.workflows.export import Exported
    from symnet_fast.workflows.retrieve import Retrieved
    from symnet_fast.workflows.score import Scored


@checked(out=FileKind.TAGS)
def score(
    model: AnyModel,
    features: Annotated[shared.FeaturesOrPath, "Features, shards, or a folder or table of images."],
    *,
    out: shared.TableOut,
    wide: shared.Wide = False,
    fill: Annotated[
        bool, "Write the input table instead, with accepted tags in its empty label cells. The default target is 0.9."
    ] = False,
    top_k: shared.TopK = None,
    min_score: shared.MinScore = 0.0,
    unseen_share: shared.UnseenShare = None,
    target_precision: shared.TargetPrecision = None,
    world: shared.World = None,
    pairs: shared.Pairs = None,
    classes: shared.OtherClasses = None,
    shortlist: shared.Shortlist = None,
    objects: Annotated[StrPath | None, "A table of known objects, for an input that has no such column."] = None,
    object_column: shared.KnownObjectColumn = None,
    id_column: shared.IdColumn = None,
    images: shared.Images = None,
    encoding: shared.Encoding = None,
    on_error: shared.OnError = "stop",
    backbone: shared.Backbone = None,
    cache: shared.Cache = True,
    device: shared.Device = "cpu",
    precision: shared.Precision = "auto",
    backend: shared.Backend = "auto",
    resume: Annotated[
        bool, "Refuse to start again if an interrupted job has changed. An unchanged one always goes on."
    ] = False,
    ray: Annotated[str | None, "Score on the Ray cluster at this address, or on a new local instance."] = None,
    ray_cores: Annotated[int | None, "The cores of each Ray actor."] = None,
    progress: shared.Progress = silent,
) -> "Scored":
    """Writes a record for each input and rank, or with `wide` for each input, in the format that `out` ends in."""
    from symnet_fast.workflows.score import Job, run

    if fill and target_precision is None:
        target_precision = 0.9
    job = Job(
        Candidates(world, unseen_share, target_precision, pairs, classes, shortlist, encoding),
        Compute(device, precision, backend),
        BackboneRequest(backbone, device, precision, cache),
        Reading(id_column, images, encoding, on_error),
        KnownObjects(objects, object_column),
        Records(top_k, min_score, wide, fill),
    )
    return run(model, features, job, Path(out), resume, ray, ray_cores, progress)


@checked()
def predict(
    model: AnyModel,
    images: Annotated[StrPath | Sequence[StrPath], "Image files. In Python, also images in memory."],
    *,
    top_k: Annotated[int, "How many pairs and attributes, or classes, to give."] = 5,
    unseen_share: shared.UnseenShare = None,
    target_precision: shared.TargetPrecision = None,
    world: shared.World = None,
    pairs: shared.Pairs = None,
    classes: shared.OtherClasses = None,
    shortlist: shared.Shortlist = None,
    encoding: shared.Encoding = None,
    backbone: shared.Backbone = None,
    device: shared.Device = "cpu",
    precision: shared.Precision = "auto",
    backend: shared.Backend = "auto",
) -> list[dict[str, Any]]:
    """Tags a few images, and returns an entry for each, as `symnet predict --json` prints them.

    Each call loads the model again. For many calls, use a `Tagger`.
    """
    from symnet_fast.tagging.models import task_for
    from symnet_fast.workflows.predict import run

    candidates = Candidates(world, unseen_share, target_precision, pairs, classes, shortlist, encoding)
    task = task_for(model, Compute(device, precision, backend), candidates)
    return run(task, BackboneRequest(backbone, device, precision, cache=False), images, top_k)


@checked(out=FileKind.MATCHES, sheet=FileKind.SHEET)
def retrieve(
    model: TrainedSymNet,
    collection: Annotated[StrPath, "Whatever `symnet score` takes."],
    *,
    attribute: Annotated[str | Sequence[str], "Find images with these attributes."] = (),
    object: Annotated[str | None, "Find images of this object."] = None,
    like: Annotated[StrPath | int | None, "Find images like this image file, or this id of the collection."] = None,
    remove: Annotated[str | Sequence[str], "Take these attributes off it first."] = (),
    add: Annotated[str | Sequence[str], "Then add these."] = (),
    distance_only: Annotated[bool, "Rank by distance to the edited embedding alone, as the paper does."] = False,
    world: shared.World = None,
    unseen_share: shared.UnseenShare = None,
    top_k: Annotated[int, "How many images to find."] = 10,
    out: Annotated[StrPath | None, "Also write the table as .csv, .jsonl or .parquet."] = None,
    sheet: Annotated[StrPath | None, "Draw the images in this .png or .jpg file."] = None,
    images: Annotated[StrPath | None, "For the sheet: the folder or table behind the collection's features."] = None,
    encoding: shared.Encoding = None,
    on_error: shared.OnError = "stop",
    backbone: shared.Backbone = None,
    cache: shared.Cache = True,
    device: shared.Device = "cpu",
    precision: shared.Precision = "auto",
    backend: shared.Backend = "auto",
    progress: shared.Progress = silent,
) -> "Retrieved":
    """Searches by `attribute` and `object`, or for what is `like` an image file or one of the collection's ids."""
    from symnet_fast.workflows.retrieve import Outputs, Search, run

    wanted, removed, added = ([names] if isinstance(names, str) else list(names) for names in (attribute, remove, add))
    search = Search(wanted, object, like, removed, added, distance_only, Candidates(world, unseen_share))
    reading = Reading(encoding=encoding, on_error=on_error)
    request = BackboneRequest(backbone, device, precision, cache)
    outputs = Outputs(top_k, out, sheet, images)
    return run(model, collection, search, reading, request, Compute(device, precision, backend), outputs, progress)


@checked(out=FileKind.EXPORT)
def export(
    model: AnyModel,
    out: Annotated[StrPath, "The file to write."],
    *,
    format: Annotated[
        choices.ExportFormat | None, "By default torchscript, or aoti for .pt2 and onnx for .onnx."
    ] = None,
    with_backbone: Annotated[bool, "Include the model's backbone, so that the file takes images."] = False,
    backbone: Annotated[str | None, "Include this backbone, by hub name or folder."] = None,
    input: Annotated[
        choices.ExportInput | None,
        "What the file takes: features; images, resized and from 0 to 1; or pixels, uint8 RGB of any size. "
        "The last two include the backbone.",
    ] = None,
    top_k: Annotated[int | None, "For aoti and onnx: how many tags to give, by default 5."] = None,
    world: Annotated[choices.World | None, "For aoti and onnx: the candidates, by default open."] = None,
    wide: Annotated[bool, "For aoti and onnx: add outputs that say how sure a tag is, and if it is unknown."] = False,
    device: Annotated[shared.DeviceOrName | None, "For aoti: the device to compile for, by default cpu."] = None,
    unseen_share: shared.UnseenShare = None,
    target_precision: shared.TargetPrecision = None,
    classes: shared.OtherClasses = None,
    encoding: shared.Encoding = None,
) -> "Exported":
    """Writes `out` only if the file, loaded back, agrees with the scorer."""
    from symnet_fast.exporting.request import Target
    from symnet_fast.workflows.export import run

    candidates = Candidates(world, unseen_share, target_precision, classes=classes, encoding=encoding)
    return run(model, candidates, Target(Path(out), format, input, with_backbone, backbone, top_k, wide, device))
