"""The bare backbone on each inference engine: ready pixels in, features out."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray

from symnet_fast.backbones.backbone import Backbone
from symnet_fast.backbones.conversion import import_openvino
from symnet_fast.backbones.engine import as_images
from symnet_fast.backbones.openvino_engine import has_bf16
from symnet_fast.errors import without_library_noise

Run = Callable[[], NDArray[np.float32]]

BATCHES = (1, 4)


def contenders(backbone: Backbone, pixels: NDArray[np.uint8]) -> dict[str, list[Run]]:
    """Each engine and precision, in the ways that might be its fastest. `pixels` holds whole batches."""
    images, precisions = as_images(torch.from_numpy(pixels)), ["fp32", *["bf16"] * has_bf16()]
    with without_library_noise():
        return {
            **{f"torch {name}": [partial(_on_torch, backbone, images, name == "bf16")] for name in precisions},
            "ONNX Runtime fp32": list(_on_onnx_runtime(backbone, images.contiguous())),
            **{f"OpenVINO {name}": list(_on_openvino(backbone, images.contiguous(), name)) for name in precisions},
        }


@torch.no_grad()
def _on_torch(backbone: Backbone, images: torch.Tensor, in_bf16: bool) -> NDArray[np.float32]:
    with torch.autocast("cpu", torch.bfloat16, enabled=in_bf16):
        return torch.cat([backbone(batch) for batch in images.split(8)]).float().numpy()


def _on_onnx_runtime(backbone: Backbone, images: torch.Tensor) -> Iterator[Run]:
    """Its own threads on each batch, and then a batch for each thread."""
    program = torch.onnx.export(backbone, (images[:2],), dynamic_shapes=({0: "images"},), verbose=False)
    assert program is not None
    graph, threads = program.model_proto.SerializeToString(), torch.get_num_threads()

    def run(session: onnxruntime.InferenceSession, callers: int, batch: int) -> NDArray[np.float32]:
        with ThreadPoolExecutor(callers) as pool:
            parts = pool.map(lambda part: session.run(None, {"images": part.numpy()})[0], images.split(batch))
            return np.concatenate(list(parts))

    for callers, batch in ((1, 8), (threads, 1)):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads // callers
        session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
        yield partial(run, session, callers, batch)


def _on_openvino(backbone: Backbone, images: torch.Tensor, precision: str) -> Iterator[Run]:
    """A stream for each core, kept full by OpenVINO's own queue."""
    openvino, threads = import_openvino(), torch.get_num_threads()
    graph = openvino.convert_model(backbone, example_input=images[:2], input=[[-1, *images.shape[1:]]])
    settings = {"INFERENCE_NUM_THREADS": threads, "NUM_STREAMS": threads}
    settings |= {"INFERENCE_PRECISION_HINT": {"fp32": openvino.Type.f32, "bf16": openvino.Type.bf16}[precision]}

    def run(queue: "openvino.AsyncInferQueue", batch: int) -> NDArray[np.float32]:  # type: ignore[name-defined]
        features = np.empty((len(images) // batch, batch, backbone.feature_dim), np.float32)
        queue.set_callback(lambda request, place: np.copyto(features[place], request.output_tensors[0].data))
        for place, part in enumerate(images.split(batch)):
            queue.start_async(part.numpy(), place, share_inputs=True)
        queue.wait_all()
        return np.concatenate(features)

    for batch in BATCHES:
        graph.reshape([batch, *images.shape[1:]])
        compiled = openvino.Core().compile_model(graph, "CPU", settings)
        yield partial(run, openvino.AsyncInferQueue(compiled, 2 * threads), batch)
