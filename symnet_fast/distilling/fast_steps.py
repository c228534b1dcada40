"""Steers a convolutional network's training step around torch's slow kernels."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode


def spare_slow_convolutions(network: nn.Module) -> None:
    """Changes the depthwise ones, for which oneDNN has only some fast backward passes."""
    for module in network.modules():
        if isinstance(module, nn.Conv2d) and module.groups == module.in_channels > 1:
            # The gradient of a larger filter takes ten times as long as the rest, and the pretrained filter serves.
            if module.kernel_size[0] > 3:
                module.requires_grad_(False)
            if module.stride[0] > 1:  # in bf16, the input's gradient takes 20 to 70 times as long
                module.forward = partial(_in_fp32_on_a_cpu, module)  # type: ignore[method-assign]


@contextmanager
def fast_forward(device: torch.device) -> Iterator[None]:
    """Runs a forward pass in bf16 where the hardware has it, and so that its gradients stay channels-last."""
    if device.type == "cuda":
        has_bf16 = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        has_bf16 = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    with torch.autocast(device.type, torch.bfloat16, enabled=has_bf16), _MeansByPooling():
        yield


class _MeansByPooling(TorchFunctionMode):
    """The gradient of a map's mean has its channels first, and a kernel that meets both layouts is a scalar loop."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, arguments: tuple[Any, ...] = (), keywords: Any = None
    ) -> Any:
        keywords = keywords or {}
        if function is Tensor.mean or function is F.adaptive_avg_pool2d:
            maps, over = (*arguments, keywords.get("dim"))[:2]
            is_mean = function is Tensor.mean
            if maps.ndim == 4 and over in (((2, 3), (-2, -1)) if is_mean else (1, (1, 1))) and len(arguments) < 3:
                pooled = F.avg_pool2d(maps, maps.shape[2:])
                return pooled if not is_mean or keywords.get("keepdim") else pooled.flatten(1)
        return function(*arguments, **keywords)


def _in_fp32_on_a_cpu(convolution: nn.Conv2d, maps: Tensor) -> Tensor:
    with torch.autocast("cpu", enabled=False):
        return type(convolution).forward(convolution, maps.float() if maps.is_cpu else maps).to(maps.dtype)
