"""The functions of `symnet_fast.zsl`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Union

from symnet_fast.api.models import SymNetOrPath
from symnet_fast.file_kinds import FileKind
from symnet_fast.files import StrPath
from symnet_fast.options import choices, shared
from symnet_fast.options.configs import BackboneRequest, LabelColumns, LabelledData, Reading
from symnet_fast.options.signatures import checked
from symnet_fast.progress import silent

if TYPE_CHECKING:
    from symnet_fast.zsl.model import ZeroShotModel

Complementary = Annotated[bool, "Add each attribute's complement."]


@checked(out=FileKind.ZERO_SHOT_MODEL)
def train(
    data: shared.Data,
    *,
    out: shared.ModelOut,
    method: Annotated[str, f"One of {', '.join(choices.METHOD_NAMES)}."],
    complementary: Complementary = False,
    symnet: Annotated[
        SymNetOrPath | None, "A multi-attribute SymNet, as the classifiers of dap or rank-aggregation."
    ] = None,
    settings: Annotated[Mapping[str, Any] | None, "Settings to fix. The rest are chosen on held-out classes."] = None,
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
    seed: shared.Seed = 0,
    device: shared.Device = "cpu",
    precision: shared.Precision = "auto",
    progress: shared.Progress = silent,
) -> "ZeroShotModel":
    """Trains a zero-shot model, saves it to `out` and returns it."""
    from symnet_fast.workflows.zero_shot import train

    reading = Reading(id_column, images, encoding, on_error)
    labelled = LabelledData(data, features, classes, reading, LabelColumns(attribute_column, object_column, separator))
    request = BackboneRequest(backbone, device, precision, cache, stages)
    return train(labelled, request, method, complementary, symnet, settings or {}, seed, Path(out), progress)


@checked()
def evaluate(
    model: Annotated[Union[StrPath, "ZeroShotModel"], "A model from `symnet zsl train`."],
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
    backbone: shared.Backbone = None,
    cache: shared.Cache = True,
    device: shared.Device = "cpu",
    precision: shared.Precision = "auto",
    progress: shared.Progress = silent,
) -> dict[str, Any]:
    """Measures per-class accuracy on the test split. Returns what `symnet zsl evaluate --json` prints.

    A label table with no `classes` uses the model's own class table.
    """
    from symnet_fast.workflows.zero_shot import evaluate

    reading = Reading(id_column, images, encoding, on_error)
    labelled = LabelledData(data, features, classes, reading, LabelColumns(attribute_column, object_column, separator))
    return evaluate(model, labelled, BackboneRequest(backbone, device, precision, cache), progress)


@checked()
def compare(
    data: shared.Data,
    *,
    methods: Annotated[Sequence[str], "Only these methods."] = choices.METHOD_NAMES,
    random_splits: Annotated[int, "How many random class splits to add."] = 5,
    jobs: Annotated[int | None, "Processes to use: by default one for each core, or one in all on a GPU."] = None,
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
    seed: shared.Seed = 0,
    device: shared.Device = "cpu",
    precision: shared.Precision = "auto",
    progress: shared.Progress = silent,
) -> list[dict[str, Any]]:
    """Compares the methods, as `symnet zsl table` does. Each class split chooses its own settings.

    Returns an entry for each method, with and without complements.
    """
    from symnet_fast.workflows.zero_shot import compare

    reading = Reading(id_column, images, encoding, on_error)
    labelled = LabelledData(data, features, classes, reading, LabelColumns(attribute_column, object_column, separator))
    request = BackboneRequest(backbone, device, precision, cache, stages)
    return compare(labelled, request, methods, random_splits, jobs, seed, progress)


def sample_bound(
    attributes: Annotated[int, "How many attributes describe a class."],
    classes: Annotated[int, "How many unseen classes there are."],
    feature_dim: Annotated[int, "The width of the features."],
    *,
    gamma: Annotated[float, "The allowed chance that a wrong class is nearer."] = 0.05,
    delta: Annotated[float, "The allowed chance that a classifier misses its error rate."] = 0.001,
    disagreement: Annotated[float, "The chance that two classes differ in an attribute."] = 0.5,
    complementary: Complementary = False,
) -> dict[str, Any]:
    """Calculates the paper's bound on the training samples and the success probability.

    Two classes are taken to differ in each attribute independently, with probability `disagreement`.
    """
    from symnet_fast.zsl.bound import bound

    return bound(attributes, classes, feature_dim, gamma, delta, disagreement, complementary)
