"""How the runtime's modules hold their tensors."""

from torch import Tensor, nn


def store(module: nn.Module, **tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        module.register_buffer(name, tensor.detach().to("cpu", copy=True).contiguous())


def new_list(packed: list[Tensor]) -> list[Tensor]:
    """For an operator in TorchScript, because LibTorch's stable ABI moves the tensors out of the list it is given."""
    return [tensor for tensor in packed]  # noqa: C416  (TorchScript could merge two plain copies)
