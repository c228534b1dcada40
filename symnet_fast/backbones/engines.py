"""The one place where a backbone's engine and precision are decided."""

import functools
import os

import torch

from symnet_fast.backbones import openvino_engine
from symnet_fast.backbones.backbone import load_backbone
from symnet_fast.backbones.conversion import Unconvertible, import_openvino
from symnet_fast.backbones.engine import Engine, TorchEngine
from symnet_fast.backbones.spec import BackboneSpec
from symnet_fast.errors import SymNetError, require_choice, warn
from symnet_fast.ops.backends import find_device


def choose_engine(spec: BackboneSpec, alone: bool) -> Engine:
    """Never substitutes for an engine that SYMNET_ENGINE names. `alone` says that the first images come singly."""
    device = find_device(spec.request.device)
    in_fp32 = spec.request.precision in ("fp32", "fp64")
    load = functools.cache(lambda: load_backbone(spec))
    requested = os.environ.get("SYMNET_ENGINE") or "auto"
    require_choice("SYMNET_ENGINE", requested, ("auto", "openvino", "torch"))
    if requested == "torch" or (requested == "auto" and device.type != "cpu"):
        return TorchEngine(load(), device, in_fp32)
    try:
        _require_openvino(device)
        return openvino_engine.open_engine(load, spec.record if spec.is_pinned else None, in_fp32, alone)
    except Unconvertible as error:
        obstacle = str(error)
    name = load().record.name
    if requested == "openvino":
        raise SymNetError(f"SYMNET_ENGINE names openvino, which cannot run {name}: {obstacle}")
    warn(f"{name} runs on torch, which is slower than OpenVINO, because {obstacle}. SYMNET_ENGINE=torch hides this")
    return TorchEngine(load(), device, in_fp32)


def _require_openvino(device: torch.device) -> None:
    if device.type != "cpu":
        raise Unconvertible(f"it runs only on the CPU, not on {device}")
    try:
        import_openvino()
    except SymNetError as error:
        raise Unconvertible(str(error)) from error
