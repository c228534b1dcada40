"""Opens either kind of model."""

from typing import Any

from symnet_fast.errors import SymNetError
from symnet_fast.files import ZERO_SHOT_KIND, StrPath, kind_of
from symnet_fast.model import symnet
from symnet_fast.model.symnet import SymNet
from symnet_fast.zsl.model import ZeroShotModel, load_zero_shot

AnyModel = SymNet | ZeroShotModel


def load(path: StrPath) -> Any:
    """Opens a saved SymNet, on the CPU and in eval mode, or a ZeroShotModel. Nothing in the file is executed."""
    return load_zero_shot(path) if kind_of(path) == ZERO_SHOT_KIND else symnet.load(path)


def opened(model: AnyModel | StrPath, classes: StrPath | None = None) -> AnyModel:
    """`classes` replaces a zero-shot model's class table."""
    found: AnyModel = model if isinstance(model, AnyModel) else load(model)
    if classes is None:
        return found
    if isinstance(found, SymNet):
        raise SymNetError("--classes needs a zero-shot model; make one from a SymNet with `symnet zsl train --symnet`")
    return found.with_classes(classes)


def path_of(model: AnyModel | StrPath) -> StrPath | None:
    return None if isinstance(model, AnyModel) else model
