"""The one place where a backbone's engine and precision are decided."""

import functools
import os
from collections.abc import Callable

import torch

from symnet_fast.backbones import openvino_engine
from symnet_fast.backbones.backbone import Backbone
from symnet_fast.backbones.conversion import Unconvertible, import_openvino
from symnet_fast.backbones.engine import Engine, TorchEngine
from symnet_fast.errors import SymNetError, require_choice, warn
from symnet_fast.model.config import BackboneRecord


def choose_engine(
    load: Callable[[], Backbone], known: BackboneRecord | None, device: torch.device, precision: str, alone: bool
) -> Engine:
    """`known` is the record that `load` would give. `alone` says that the first images will come one at a time.

    Never substitutes for an engine that SYMNET_ENGINE names.
    """
    requested = os.environ.get("SYMNET_ENGINE") or "auto"
    require_choice("SYMNET_ENGINE", requested, ("auto", "openvino", "torch"))
    load, in_fp32 = functools.cache(load), precision in ("fp32", "fp64")
    if requested == "torch" or (requested == "auto" and device.type != "cpu"):
        return TorchEngine(load(), device, in_fp32)
    if not (obstacle := _why_unavailable(device)):
        try:
            return openvino_engine.open_engine(load, known, in_fp32, alone)
        except Unconvertible as error:
            obstacle = str(error)
    name = load().record.name
    if requested == "openvino":
        raise SymNetError(f"SYMNET_ENGINE names openvino, which cannot run {name}: {obstacle}")
    warn(f"{name} runs on torch, which is slower than OpenVINO, because {obstacle}. SYMNET_ENGINE=torch hides this")
    return TorchEngine(load(), device, in_fp32)


def _why_unavailable(device: torch.device) -> str | None:
    if device.type != "cpu":
        return f"it runs only on the CPU, not on {device}"
    try:
        import_openvino()
    except SymNetError as error:
        return str(error)
    return None
