"""An ONNX graph, with its weights in the same file."""

from pathlib import Path

import torch

from symnet_fast.errors import import_extra
from symnet_fast.exporting.aoti import trace
from symnet_fast.exporting.request import Loaded, Request

_OPSET = 18


def write(request: Request, path: Path) -> None:
    for name in ("onnx", "onnxscript", "onnxruntime"):
        import_extra(name, "onnx")
    program = torch.onnx.export(
        trace(request),
        input_names=[request.input_name],
        output_names=request.contents.outputs,
        dynamic_shapes=({0: "rows"},),
        opset_version=_OPSET,
        verbose=False,
    )
    assert program is not None
    proto = program.model_proto
    for node in proto.graph.node:
        del node.metadata_props[:]  # stack traces, which name this machine's folders
    proto.metadata_props.add(key="symnet_fast", value=request.description(single_call=True))
    path.write_bytes(proto.SerializeToString())


def load(request: Request, path: Path) -> Loaded:
    session = import_extra("onnxruntime", "onnx").InferenceSession(path, providers=["CPUExecutionProvider"])
    name, outputs = session.get_inputs()[0].name, request.contents.outputs
    return lambda x: dict(zip(outputs, map(torch.from_numpy, session.run(outputs, {name: x.numpy()})), strict=True))
