"""The options' fixed sets of values."""

from typing import Literal, get_args

Kind = Literal["pairs", "attributes", "groups", "classes"]  # what a model scores
BackendName = Literal["auto", "cpu", "cuda", "triton", "torch"]
Precision = Literal["auto", "fp32", "fp16", "bf16", "fp64", "int8"]
World = Literal["closed", "open"]
Split = Literal["train", "val", "test"]
Protocol = Literal["exact", "czsl"]
Average = Literal["image", "pair"]
Resize = Literal["stretch", "crop"]
OnError = Literal["stop", "skip"]
StepName = Literal["auto", "fused", "reference"]
ExportFormat = Literal["torchscript", "torchscript-portable", "aoti", "onnx"]
ExportInput = Literal["features", "images", "pixels"]

WORLDS: tuple[World, ...] = get_args(World)
SPLITS: tuple[Split, ...] = get_args(Split)
PROTOCOLS, AVERAGES, RESIZES = get_args(Protocol), get_args(Average), get_args(Resize)
METHOD_NAMES = ("dap", "iap", "conse", "rank-aggregation", "ale", "sje", "devise", "latem", "eszsl")

LOCAL_RAY = "local"  # the address that starts a new instance
