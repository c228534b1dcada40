"""From a model to a file that runs elsewhere."""

from dataclasses import dataclass
from pathlib import Path

from symnet_fast.backbones.reader import FeatureReader
from symnet_fast.errors import SymNetError, warn, without_library_noise
from symnet_fast.exporting.contents import ExportChoices, contents_of
from symnet_fast.exporting.formats import FORMATS, write_checked
from symnet_fast.exporting.request import Request
from symnet_fast.file_kinds import FileKind
from symnet_fast.ops import cpu_backend
from symnet_fast.ops.backends import find_device
from symnet_fast.options.choices import ExportInput
from symnet_fast.options.commands import Export
from symnet_fast.options.groups import Compute, ImageReading
from symnet_fast.options.keywords import takes
from symnet_fast.outputs import claiming_out, require_output
from symnet_fast.tagging.models import task_for
from symnet_fast.tagging.task import Candidates


@dataclass(frozen=True)
class Exported:
    """What an export wrote.

    Attributes:
        format: The format's name.
        error: The file's relative error against the scorer in float64.
    """

    format: str
    error: float


@takes(Export)
@claiming_out
def export(options: Export) -> Exported:
    """Writes `out` only if the file, loaded back, agrees with the scorer."""
    out = require_output(options.out, FileKind.EXPORT, options.inputs)
    format, taken = _format_of(options, out), _input_of(options)
    task = task_for(options.model, Compute(), Candidates.of(options))
    contents = contents_of(task, ExportChoices(options.top_k, task.world, options.wide))
    if format == "torchscript" and contents.symnet and (variant := contents.symnet.architecture.unfused_variant):
        warn(f"no fused kernel has {variant}, so the file is written as torchscript-portable")
        format = "torchscript-portable"
    with without_library_noise():
        reader = FeatureReader(ImageReading(backbone=options.backbone), task.model)
        backbone = reader.load_backbone() if taken != "features" else None
        record = task.model.backbone if backbone is None else backbone.record
        request = Request(contents, format, taken, backbone, record, find_device(options.device or "cpu"))
        return Exported(format, write_checked(request, out))


def _input_of(options: Export) -> ExportInput:
    has_backbone = options.with_backbone or options.backbone
    if options.input == "features" and has_backbone:
        raise SymNetError(
            "a file with a backbone cannot take features; use `input='pixels'`, or leave the backbone out"
        )
    return options.input or ("images" if has_backbone else "features")


def _format_of(options: Export, out: Path) -> str:
    by_suffix = (name for name, format in FORMATS.items() if format.suffix == out.suffix.lower())
    name: str = options.format or next(by_suffix, "torchscript")
    format = FORMATS[name]
    if not format.has_one_function and (options.top_k is not None or options.world is not None):
        raise SymNetError("`top_k` and `world` are for aoti and onnx; a TorchScript export takes them at each call")
    if not format.has_one_function and options.wide:
        raise SymNetError("`wide` is for aoti and onnx; a TorchScript export always has the method tags")
    if format.has_one_function and options.target_precision is not None and not options.wide:
        raise SymNetError(f"`target_precision` adds outputs to an {name} export, so it needs `wide`")
    if not format.is_compiled and options.device is not None:
        raise SymNetError(f"`device` is for aoti; one {name} file runs on any device")
    if format.is_compiled and out.suffix != format.suffix:
        raise SymNetError(f"torch loads an {name} export only from a name that ends in {format.suffix}, not from {out}")
    if name == "torchscript" and (reason := cpu_backend.why_missing()):
        raise SymNetError(f"the torchscript format needs the fused operators, but {reason}; try torchscript-portable")
    return name
