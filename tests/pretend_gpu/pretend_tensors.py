"""Tensors that claim to be on cuda:0, and the rules for operators that meet them."""

import pretend_graphs
import torch
from pretend_graphs import map_tensors, tensors_in
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

aten = torch.ops.aten
GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
TAKE_CPU_INDICES = {aten.index.Tensor, aten.index_put.default, aten.index_put_.default, aten._index_put_impl_.default}


class GpuTensor(torch.Tensor):
    """To C++ it is a meta tensor, because autograd would ask a real CUDA device's driver."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    device, is_cuda, is_meta = GPU, True, False

    def __new__(cls, host):
        layout = host.shape, host.stride(), host.storage_offset()
        tensor = torch.Tensor._make_wrapper_subclass(cls, *layout, dtype=host.dtype, device="meta")
        tensor.host = host
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, arguments=(), options=None):
        return dispatch(operator, arguments, options or {})

    def __deepcopy__(self, memo):
        copy = memo[id(self)] = GpuTensor(self.host.clone()).requires_grad_(self.requires_grad)
        copy._is_param = getattr(self, "_is_param", False)
        return copy

    def __repr__(self):
        return f"GpuTensor({self.host})"

    def __format__(self, specification):
        return format(self.item(), specification)

    def tolist(self):
        return self.cpu().tolist()

    def numpy(self, **_):
        raise TypeError("can't convert cuda:0 device type tensor to numpy")

    def record_stream(self, stream):
        pass


class Factories(TorchDispatchMode):
    """Catches the operators that are given a device and no tensor."""

    def __torch_dispatch__(self, operator, types, arguments=(), options=None):
        if types or (options and options.get("device")):
            return dispatch(operator, arguments, options or {})
        return operator(*arguments, **options or {})


def dispatch(operator, arguments, options):
    tensors = tensors_in([*arguments, *options.values()])
    on_gpu, target = [tensor for tensor in tensors if isinstance(tensor, GpuTensor)], options.get("device")
    if not on_gpu and (target is None or target.type == "cpu"):
        return operator(*arguments, **options)
    if on_gpu and operator is not aten.copy_.default:
        require_one_device(operator, [arguments[0], *arguments[2:3]] if operator in TAKE_CPU_INDICES else tensors)
    if options.get("generator") is not None:
        raise RuntimeError(f"Expected a 'cuda' device type for the generator of {operator}")
    if operator.namespace == "symnet_fast":
        with Factories():
            return operator.redispatch(torch.DispatchKeySet(torch.DispatchKey.CUDA), *arguments, **options)

    to_host = target is not None and target.type == "cpu"
    from_host = any(tensor.ndim for tensor in tensors if not isinstance(tensor, GpuTensor))
    crosses = (to_host or from_host) and operator in (aten._to_copy.default, aten.copy_.default, *TAKE_CPU_INDICES)
    host_options = {name: CPU if name == "device" else map_tensors(host_of, value) for name, value in options.items()}
    result = pretend_graphs.run(operator, map_tensors(host_of, arguments), host_options, crosses)
    if to_host:
        return result
    if torch.Tag.inplace_view in operator.tags:
        return return_and_correct_aliasing(operator, arguments, options, GpuTensor(result))
    given = {id(host_of(tensor)): tensor for tensor in tensors} if operator._schema.is_mutable else {}
    return map_tensors(lambda host: given[id(host)] if id(host) in given else GpuTensor(host), result)


def host_of(tensor):
    return tensor.host if isinstance(tensor, GpuTensor) else tensor


def require_one_device(operator, tensors):
    """A CPU scalar may join in, but may not be written to."""
    on_host = [tensor for tensor in tensors if not isinstance(tensor, GpuTensor)]
    writes_to_host = operator._schema.is_mutable and not isinstance(tensors[0], GpuTensor)
    if writes_to_host or any(tensor.ndim for tensor in on_host):
        raise RuntimeError(f"Expected all tensors to be on the same device, but {operator} found cuda:0 and cpu")
