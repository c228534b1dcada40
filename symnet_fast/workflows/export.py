"""From a model to a file that runs elsewhere."""

import importlib
from dataclasses import dataclass
from pathlib import Path

import torch

from symnet_fast.backbones.backbone import Backbone
from symnet_fast.errors import SymNetError, require_choice, warn, without_library_noise
from symnet_fast.exporting.check import check
from symnet_fast.exporting.request import Request
from symnet_fast.files import StrPath, replacing, require_output
from symnet_fast.model.symnet import SymNet
from symnet_fast.ops import backends
from symnet_fast.runtime.rankers import checked_top_k
from symnet_fast.workflows.inputs import Reading
from symnet_fast.workflows.models import AnyModel, opened, path_of
from symnet_fast.zsl.model import ZeroShotModel

_WRITERS = {"torchscript": "torchscript", "torchscript-portable": "torchscript", "aoti": "aoti", "onnx": "onnx"}
_FORMAT_OF_SUFFIX = {".pt2": "aoti", ".onnx": "onnx"}
FORMATS = tuple(_WRITERS)


@dataclass(frozen=True)
class Exported:
    format: str
    error: float  # relative, against the scorer in float64


def export(
    model: AnyModel | StrPath,
    out: StrPath,
    *,
    format: str | None = None,
    with_backbone: bool = False,
    backbone: str | None = None,
    top_k: int | None = None,
    world: str | None = None,
    device: str | torch.device | None = None,
    classes: StrPath | None = None,
) -> Exported:
    """Writes `out` only if the file, loaded back, agrees with the scorer. The format defaults to the suffix's."""
    out = require_output(out, [path_of(model), classes])
    format = format or _FORMAT_OF_SUFFIX.get(out.suffix.lower(), "torchscript")
    _check_options(format, out, top_k is not None or world is not None, device is not None)
    model = opened(model, classes)
    symnet = model if isinstance(model, SymNet) else model.symnet
    if format == "torchscript" and symnet and (variant := symnet.architecture.unfused_variant):
        warn(f"no fused kernel has {variant}, so the file is written as torchscript-portable")
        format = "torchscript-portable"
    with without_library_noise():
        included = Reading(model, backbone).load() if with_backbone or backbone else None
    if isinstance(model, ZeroShotModel):
        return _export_classes(model, out, format, included)
    world = world or "closed"
    candidates = int(model.candidates(world).sum())
    top_k = min(5, candidates) if top_k is None else checked_top_k(top_k, candidates)

    with without_library_noise(), torch.no_grad(), torch.autocast("cpu", enabled=False):
        request = Request(model, format, included, top_k, world, backends.find_device(device or "cpu"))
        writer = importlib.import_module(f"symnet_fast.exporting.{_WRITERS[format]}")
        with replacing(out) as partial:
            writer.write(request, partial)
            return Exported(format, check(writer.load(request, partial), request))


def _export_classes(model: ZeroShotModel, out: Path, format: str, backbone: Backbone | None) -> Exported:
    if _WRITERS[format] != "torchscript":
        raise SymNetError(f"a zero-shot model exports to torchscript and torchscript-portable, not to {format}")
    with without_library_noise(), torch.no_grad(), torch.autocast("cpu", enabled=False), replacing(out) as partial:
        from symnet_fast.exporting.torchscript_classes import write_checked

        return Exported(format, write_checked(model, format, backbone, partial))


def _check_options(format: str, out: Path, fixes_ranking: bool, names_device: bool) -> None:
    require_choice("format", format, FORMATS)
    if fixes_ranking and _WRITERS[format] == "torchscript":
        raise SymNetError("--top-k and --world are for aoti and onnx; a TorchScript export takes them at each call")
    if names_device and format != "aoti":
        raise SymNetError(f"--device is for aoti; one {format} file runs on any device")
    if format == "aoti" and out.suffix != ".pt2":
        raise SymNetError(f"torch loads an aoti export only from a name that ends in .pt2, not from {out}")
    if format == "torchscript" and (reason := backends.why_missing("cpu")):
        raise SymNetError(f"the torchscript format needs the fused operators, but {reason}; try torchscript-portable")
