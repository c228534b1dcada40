"""From a model to a file that runs elsewhere."""

from dataclasses import dataclass

from symnet_fast.backbones.backbone import load_backbone
from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.errors import without_library_noise
from symnet_fast.exporting.contents import contents_of
from symnet_fast.exporting.formats import format_for, format_that_runs, write_checked
from symnet_fast.exporting.request import Request, Target
from symnet_fast.ops.backends import find_device
from symnet_fast.options.configs import BackboneRequest, Candidates
from symnet_fast.tagging.models import ModelOrPath


@dataclass(frozen=True)
class Exported:
    """What an export wrote.

    Attributes:
        format: The format's name.
        error: The file's relative error against the scorer in float64.
    """

    format: str
    error: float


def run(model: ModelOrPath, candidates: Candidates, target: Target) -> Exported:
    format = format_for(target, candidates)
    input = target.checked_input()
    contents = contents_of(model, candidates, target.top_k, target.wide)
    format = format_that_runs(format, contents.symnet)
    with without_library_noise():
        spec = resolve_backbone(BackboneRequest(target.backbone), contents.model)
        backbone = None if input == "features" else load_backbone(spec)
        request = Request(contents, format, input, backbone, find_device(target.device or "cpu"))
        return Exported(format, write_checked(request, target.out))
