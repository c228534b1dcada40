"""An ONNX graph, with its weights in the same file."""

from pathlib import Path

import torch

from symnet_fast.errors import import_extra
from symnet_fast.exporting.request import Loaded, Request
from symnet_fast.exporting.tracing import free_sizes, rows_at_once, single_call, trace


def write(request: Request, path: Path) -> None:
    for name in ("onnx", "onnxscript", "onnxruntime"):
        import_extra(name, "onnx")
    from symnet_fast.exporting.onnx_graphs import OF_A_CHUNK, OPSET, TRANSLATIONS, in_chunks, remove_traces

    program = torch.onnx.export(
        trace(single_call(request), request),
        input_names=[OF_A_CHUNK + request.input],
        output_names=[OF_A_CHUNK + name for name in request.contents.outputs],
        dynamic_shapes=(free_sizes(request),),
        opset_version=OPSET,
        custom_translation_table=TRANSLATIONS,
        verbose=False,
    )
    assert program is not None
    proto = program.model_proto
    remove_traces(proto.graph)
    proto.graph.CopyFrom(in_chunks(proto.graph, rows_at_once(request)))
    proto.metadata_props.add(key="symnet_fast", value=request.description(single_call=True))
    path.write_bytes(proto.SerializeToString())


def load(request: Request, path: Path) -> Loaded:
    session = import_extra("onnxruntime", "onnx").InferenceSession(path, providers=["CPUExecutionProvider"])
    name, outputs = session.get_inputs()[0].name, request.contents.outputs
    return lambda x: dict(zip(outputs, map(torch.from_numpy, session.run(outputs, {name: x.numpy()})), strict=True))
