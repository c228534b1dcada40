"""The two TorchScript formats: one calls the fused operators, and the other only built-in ones."""

import copy
import io
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from symnet_fast.backbones.backbone import Backbone
from symnet_fast.exporting.archives import copy_archive
from symnet_fast.exporting.request import FORMAT_VERSION, Loaded, Request
from symnet_fast.exporting.resizing import Resizer
from symnet_fast.exporting.scripted import Inputs


class TracedBackbone(nn.Module):
    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        side = backbone.record.image_size
        images = torch.zeros(2, 3, side, side).contiguous(memory_format=torch.channels_last)
        channels_last = copy.deepcopy(backbone).to(memory_format=torch.channels_last)
        # Freezing folds each BatchNorm into its convolution.
        frozen = torch.jit.freeze(torch.jit.trace(channels_last, images, check_trace=False), ["training"])
        self.traced = torch.jit._recursive.wrap_cpp_module(frozen._c)  # or it could not be part of another module
        _follow_the_input(self.traced.graph)
        self.feature_dim = backbone.feature_dim

    def forward(self, images: Tensor) -> Tensor:
        """A transformer cannot reshape an empty batch."""
        if images.size(0) == 0:
            return images.new_zeros([0, self.feature_dim])
        return self.traced(images.contiguous(memory_format=torch.channels_last))


def _follow_the_input(graph: Any) -> None:
    """Tracing turns `images.device`, and freezing turns the weights, into constants that `to` does not move."""
    torch._C._jit_pass_inline(graph)
    constants, (_, images) = graph.findAllNodes("prim::Constant"), graph.inputs()
    graph.setInsertPoint(next(graph.nodes()))
    device = graph.insert("prim::device", [images])
    for node in constants:
        value = node.output()
        if value.type().kind() == "DeviceObjType":
            value.replaceAllUsesWith(device)
        elif value.type().kind() == "TensorType" and node.t("value").ndim:  # scalars may stay, and sizes must
            node.moveBefore(device.node())
            moved = graph.insert("aten::to", [value, device])
            value.replaceAllUsesAfterNodeWith(moved.node(), moved)
    torch._C._jit_pass_dce(graph)


def write(request: Request, path: Path) -> None:
    inputs = Inputs(request.row_shape, None, None)
    if request.backbone is not None:  # it takes both images and pixels, whichever was asked for
        inputs = Inputs(request.row_shape, TracedBackbone(request.backbone), Resizer(request.backbone.record))
    module = request.contents.scripted(inputs, fused=request.format == "torchscript")
    # The version has a file of its own, because C++ has no JSON parser and must read it even if the code fails to load.
    extra_files = {"symnet_fast.json": request.description(), "symnet_fast_version": str(FORMAT_VERSION)}
    torch.jit.save(torch.jit.script(module.eval()), saved := io.BytesIO(), _extra_files=extra_files)
    copy_archive(saved, path, keeps=lambda name: not name.endswith(".debug_pkl"))  # those name this machine's folders


def load(request: Request, path: Path) -> Loaded:
    return partial(request.contents.outputs_of, torch.jit.load(path))
