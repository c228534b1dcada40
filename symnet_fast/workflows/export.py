"""From a model to a file that runs elsewhere."""

from dataclasses import dataclass
from pathlib import Path

from symnet_fast.backbones.backbone import load_backbone
from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.errors import SymNetError, warn, without_library_noise
from symnet_fast.exporting.contents import ExportChoices, contents_of
from symnet_fast.exporting.formats import FORMATS, write_checked
from symnet_fast.exporting.request import Request
from symnet_fast.ops import cpu_backend
from symnet_fast.ops.backends import find_device
from symnet_fast.options.choices import ExportInput
from symnet_fast.options.configs import BackboneRequest, Candidates, Compute
from symnet_fast.options.shared import DeviceOrName
from symnet_fast.tagging.models import ModelOrPath, task_for


@dataclass(frozen=True)
class Exported:
    """What an export wrote.

    Attributes:
        format: The format's name.
        error: The file's relative error against the scorer in float64.
    """

    format: str
    error: float


@dataclass(frozen=True)
class Target:
    """The file to write, as the options of `export` describe it."""

    out: Path
    format: str | None
    input: ExportInput | None
    with_backbone: bool
    backbone: str | None
    top_k: int | None
    wide: bool
    device: DeviceOrName | None


def run(model: ModelOrPath, candidates: Candidates, options: Target) -> Exported:
    out, format, taken = options.out, _format_of(options, candidates), _input_of(options)
    task = task_for(model, Compute(), candidates)
    contents = contents_of(task, ExportChoices(options.top_k, task.world, options.wide))
    if format == "torchscript" and contents.symnet and (variant := contents.symnet.architecture.unfused_variant):
        warn(f"no fused kernel has {variant}, so the file is written as torchscript-portable")
        format = "torchscript-portable"
    with without_library_noise():
        spec = resolve_backbone(BackboneRequest(options.backbone), task.model)
        backbone = load_backbone(spec) if taken != "features" else None
        record = task.model.backbone if backbone is None else backbone.record
        request = Request(contents, format, taken, backbone, record, find_device(options.device or "cpu"))
        return Exported(format, write_checked(request, out))


def _input_of(options: Target) -> ExportInput:
    has_backbone = options.with_backbone or options.backbone
    if options.input == "features" and has_backbone:
        raise SymNetError(
            "a file with a backbone cannot take features; use `input='pixels'`, or leave the backbone out"
        )
    return options.input or ("images" if has_backbone else "features")


def _format_of(options: Target, candidates: Candidates) -> str:
    out = options.out
    by_suffix = (name for name, format in FORMATS.items() if format.suffix == out.suffix.lower())
    name: str = options.format or next(by_suffix, "torchscript")
    format = FORMATS[name]
    if not format.has_one_function and (options.top_k is not None or candidates.world is not None):
        raise SymNetError("`top_k` and `world` are for aoti and onnx; a TorchScript export takes them at each call")
    if not format.has_one_function and options.wide:
        raise SymNetError("`wide` is for aoti and onnx; a TorchScript export always has the method tags")
    if format.has_one_function and candidates.target_precision is not None and not options.wide:
        raise SymNetError(f"`target_precision` adds outputs to an {name} export, so it needs `wide`")
    if not format.is_compiled and options.device is not None:
        raise SymNetError(f"`device` is for aoti; one {name} file runs on any device")
    if format.is_compiled and out.suffix != format.suffix:
        raise SymNetError(f"torch loads an {name} export only from a name that ends in {format.suffix}, not from {out}")
    if name == "torchscript" and (reason := cpu_backend.why_missing()):
        raise SymNetError(f"the torchscript format needs the fused operators, but {reason}; try torchscript-portable")
    return name
