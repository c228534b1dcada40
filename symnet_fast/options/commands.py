"""Each command's options. Positional ones are gathered from the last base class to the first, and then its own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any, Literal

from symnet_fast.files import StrPath
from symnet_fast.options import groups
from symnet_fast.options.choices import (
    METHOD_NAMES,
    Average,
    ExportFormat,
    ExportInput,
    Protocol,
    Resize,
    Split,
    StepName,
    World,
)
from symnet_fast.options.keywords import Options
from symnet_fast.progress import silent

MODEL_OUT_HELP, SPLIT_HELP = "The model file to write.", "The rows to evaluate on."
COMPLEMENTARY_HELP = "Add each attribute's complement."


@dataclass(frozen=True)
class Extract(groups.ImageReading, groups.ImageColumns, groups.Staged, groups.Reporting):
    source: Annotated[StrPath, "A folder of images, or a table or shards of them."]
    _: KW_ONLY
    out: Annotated[StrPath, "The .npy file to write. A .json file of ids goes beside it."]
    like: Annotated[groups.ModelOrPath | None, "Make the features that this model takes."] = None
    resize: Annotated[Resize | None, groups.RESIZE_HELP] = None


@dataclass(frozen=True, kw_only=True)
class Train(groups.LabelledImages, groups.Staged, groups.RecipeChoice, groups.Seeded):
    out: Annotated[StrPath, MODEL_OUT_HELP]
    min_count: Annotated[int, "Leave out the labels that have fewer images than this."] = 0
    ablation: Annotated[str | None, "One of the paper's variants."] = None
    resize: Annotated[Resize | None, groups.RESIZE_HELP] = None
    step: Annotated[StepName, "fused, or reference for the model as the paper writes it."] = "auto"
    refit: Annotated[bool, "Then train again, on your val rows too. It is the default for data that has none."] = False
    resume: Annotated[bool, "Continue an interrupted run."] = False
    on_epoch: Annotated[Callable[[dict[str, float]], None], "Receives each row of the loss log."] = silent


@dataclass(frozen=True, kw_only=True)
class Evaluate(groups.LabelledImages, groups.Deployment, groups.Compute, groups.WithSymNet):
    split: Annotated[Split, SPLIT_HELP] = "test"
    synonyms: Annotated[StrPath | None, "A table with the columns attribute and synonym, which count as equal."] = None
    protocol: Annotated[Protocol, "exact, or czsl for the literature's approximation."] = "exact"
    average: Annotated[Average, "Give equal weight to each image, or to each pair."] = "image"


@dataclass(frozen=True)
class Score(groups.Tagging, groups.Records, groups.Reporting):
    features: Annotated[groups.FeaturesOrPath, "Features, shards, or a folder or table of images."]
    _: KW_ONLY
    out: Annotated[StrPath, "The .csv, .jsonl or .parquet file to write."]
    objects: Annotated[StrPath | None, "A table of known objects, for an input that has no such column."] = None
    resume: Annotated[
        bool, "Refuse to start again if an interrupted job has changed. An unchanged one always goes on."
    ] = False
    ray: Annotated[str | None, "Score on the Ray cluster at this address, or on a new local instance."] = None
    ray_cores: Annotated[int | None, "The cores of each Ray actor."] = None


@dataclass(frozen=True, kw_only=True)
class ScoreBatches(groups.Tagging, groups.Records):
    image_root: Annotated[StrPath, "The folder that images' paths are relative to."] = "."
    objects: Annotated[StrPath | None, "A table of known objects by id, for batches that have no such column."] = None


@dataclass(frozen=True)
class Predict(groups.Tagging):
    images: Annotated[StrPath | Sequence[StrPath], "Image files. In Python, also images in memory."]
    _: KW_ONLY
    top_k: Annotated[int, "How many pairs and attributes, or classes, to give."] = 5


@dataclass(frozen=True)
class Retrieve(groups.WithSymNet, groups.Compute, groups.ImageReading, groups.Reporting):
    collection: Annotated[StrPath, "Whatever `symnet score` takes."]
    _: KW_ONLY
    attribute: Annotated[str | Sequence[str], "Find images with these attributes."] = ()
    object: Annotated[str | None, "Find images of this object."] = None
    like: Annotated[StrPath | int | None, "Find images like this image file, or this id of the collection."] = None
    remove: Annotated[str | Sequence[str], "Take these attributes off it first."] = ()
    add: Annotated[str | Sequence[str], "Then add these."] = ()
    distance_only: Annotated[bool, "Rank by distance to the edited embedding alone, as the paper does."] = False
    world: Annotated[World | None, groups.WORLD_HELP] = None
    unseen_share: Annotated[float | None, groups.UNSEEN_SHARE_HELP] = None
    top_k: Annotated[int, "How many images to find."] = 10
    out: Annotated[StrPath | None, "Also write the table as .csv, .jsonl or .parquet."] = None
    sheet: Annotated[StrPath | None, "Draw the images in this .png or .jpg file."] = None
    images: Annotated[StrPath | None, "For the sheet: the folder or table behind the collection's features."] = None


@dataclass(frozen=True, kw_only=True)
class Ablate(groups.LabelledImages, groups.Staged, groups.RecipeChoice):
    out: Annotated[StrPath | None, "A table of the runs. It also lets a killed command go on."] = None
    only: Annotated[Sequence[str], "Just these ablations."] = ()
    seeds: Annotated[int, "Runs of each."] = 1
    split: Annotated[Literal["val", "test"], SPLIT_HELP] = "test"
    on_run: Annotated[Callable[[dict[str, Any]], None], "Receives each finished run's row."] = silent


@dataclass(frozen=True, kw_only=True)
class FewShot(groups.LabelledImages, groups.Staged, groups.RecipeChanges, groups.Seeded):
    model: Annotated[groups.SymNetOrPath | None, "A SymNet. Without it, one is trained on the base classes."] = None
    novel: Annotated[int | None, "Make this many random classes novel, not the test-only ones."] = None
    shots: Annotated[Sequence[int], "The images of a novel class; by default 1, 2 and 5."] = (1, 2, 5)
    episodes: Annotated[int, "How many times the shots are drawn."] = 30


@dataclass(frozen=True, kw_only=True)
class Report(groups.LabelledImages, groups.Deployment, groups.WithSymNet):
    out: Annotated[StrPath, "The HTML file to write."]
    split: Annotated[Split, SPLIT_HELP] = "test"


@dataclass(frozen=True, kw_only=True)
class Review(groups.LabelledImages, groups.Seeded, groups.WithSymNet):
    out: Annotated[StrPath, "The .csv, .jsonl or .parquet file to write."]
    sheet: Annotated[StrPath | None, "The .png or .jpg contact sheet. By default it goes beside the table."] = None
    top_k: Annotated[int, "How many images the sheet shows."] = 42


@dataclass(frozen=True)
class Export(groups.Acceptance):
    model: Annotated[groups.ModelOrPath, groups.MODEL_HELP]
    out: Annotated[StrPath, "The file to write."]
    _: KW_ONLY
    format: Annotated[ExportFormat | None, "By default torchscript, or aoti for .pt2 and onnx for .onnx."] = None
    with_backbone: Annotated[bool, "Include the model's backbone, so that the file takes images."] = False
    backbone: Annotated[str | None, "Include this backbone, by hub name or folder."] = None
    input: Annotated[
        ExportInput | None,
        "What the file takes: features; images, resized and from 0 to 1; or pixels, uint8 RGB of any size. "
        "The last two include the backbone.",
    ] = None
    top_k: Annotated[int | None, "For aoti and onnx: how many tags to give, by default 5."] = None
    world: Annotated[World | None, "For aoti and onnx: the candidates, by default open."] = None
    wide: Annotated[bool, "For aoti and onnx: add outputs that say how sure a tag is, and if it is unknown."] = False
    device: Annotated[groups.Device | None, "For aoti: the device to compile for, by default cpu."] = None
    classes: Annotated[StrPath | None, groups.OTHER_CLASSES_HELP] = None


@dataclass(frozen=True)
class CheckData(groups.Labelled, groups.Skipping):
    pass


@dataclass(frozen=True)
class ImportCzsl(Options):
    checkpoint: Annotated[StrPath, "A SymNet checkpoint (.t7) of czsl."]
    _: KW_ONLY
    data: Annotated[StrPath, "The benchmark's folder, its split folder, or a label table: the names and the pairs."]
    out: Annotated[StrPath, MODEL_OUT_HELP]


@dataclass(frozen=True, kw_only=True)
class ZslTrain(groups.LabelledImages, groups.Staged, groups.Seeded):
    out: Annotated[StrPath, MODEL_OUT_HELP]
    method: Annotated[str, f"One of {', '.join(METHOD_NAMES)}."]
    complementary: Annotated[bool, COMPLEMENTARY_HELP] = False
    symnet: Annotated[
        groups.SymNetOrPath | None, "A multi-attribute SymNet, as the classifiers of dap or rank-aggregation."
    ] = None
    settings: Annotated[Mapping[str, Any] | None, "Settings to fix. The rest are chosen on held-out classes."] = None


@dataclass(frozen=True)
class _WithZeroShotModel(Options):
    model: Annotated[groups.ZeroShotOrPath, "A model from `symnet zsl train`."]


@dataclass(frozen=True)
class ZslEvaluate(groups.LabelledImages, _WithZeroShotModel):
    pass


@dataclass(frozen=True, kw_only=True)
class ZslTable(groups.LabelledImages, groups.Staged, groups.Seeded):
    methods: Annotated[Sequence[str], "Only these methods."] = METHOD_NAMES
    random_splits: Annotated[int, "How many random class splits to add."] = 5
    jobs: Annotated[int | None, "Processes to use: by default one for each core, or one in all on a GPU."] = None


@dataclass(frozen=True)
class ZslBound(Options):
    attributes: Annotated[int, "How many attributes describe a class."]
    classes: Annotated[int, "How many unseen classes there are."]
    feature_dim: Annotated[int, "The width of the features."]
    _: KW_ONLY
    gamma: Annotated[float, "The allowed chance that a wrong class is nearer."] = 0.05
    delta: Annotated[float, "The allowed chance that a classifier misses its error rate."] = 0.001
    disagreement: Annotated[float, "The chance that two classes differ in an attribute."] = 0.5
    complementary: Annotated[bool, COMPLEMENTARY_HELP] = False


# These commands have no Python function.


@dataclass(frozen=True)
class Demo(groups.Reporting):
    out: Annotated[StrPath, "The folder for the demo's files."] = "symnet-demo"


@dataclass(frozen=True)
class SplitData(groups.NamedColumns, groups.Skipping, groups.Seeded, groups.Reporting):
    data: Annotated[StrPath, "A label table, or a folder in a known layout."]
    _: KW_ONLY
    out: Annotated[StrPath, "The .csv, .jsonl or .parquet file to write."]


@dataclass(frozen=True)
class Info(Options):
    cmake_prefix: Annotated[bool, "Print only the CMake package's prefix."] = False


@dataclass(frozen=True)
class Check(groups.Reporting):
    device: Annotated[str | None, "cpu, cuda, cuda:1 ... By default, all of them."] = None


@dataclass(frozen=True)
class _WithClassTable(Options):
    source: Annotated[StrPath, "A class table, a data set's folder or a model."]


@dataclass(frozen=True)
class ZslAttributes(_WithClassTable):
    matrix: Annotated[StrPath | None, "Write the expanded attribute matrix to this table."] = None
    plot: Annotated[StrPath | None, "Draw the entropies in this .png, .svg or .pdf file."] = None


@dataclass(frozen=True)
class ZslClasses(_WithClassTable):
    out: Annotated[StrPath, "The table to write."]
