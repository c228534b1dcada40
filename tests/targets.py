"""Every backend and binding behind one interface, so that the same properties are tested on all of them."""

import importlib.util
import sys
from collections import namedtuple
from functools import partial

import pytest
import torch

from symnet_fast import _C
from symnet_fast.ops import backends
from symnet_fast.ops.interface import Operators

EMULATED = _C.build_info()["cuda"]["compiler"] == "emulator"  # the CUDA kernels then take CPU tensors
PRETEND = "pretend_runtime" in sys.modules
GPU = torch.cuda.is_available() and not EMULATED and not PRETEND
CUDA_DEVICE = torch.device("cuda", 0) if GPU or PRETEND else torch.device("cpu")

Target = namedtuple("Target", ["name", "precision", *Operators._fields], defaults=[None])

running_test = None  # conftest.py sets it

# RMD is a difference of close distances, so fp16's and bf16's errors are measured against at least the norm of f.
TOLERANCES = {"fp32": 1e-5, "fp16": 1e-3, "bf16": 1e-2, "int8": 2e-2}


def isas_with(precision):
    """This processor's instruction sets that have a kernel of their own for it."""
    build = _C.build_info()
    supported = [name for name, isa in build["instruction_sets"].items() if isa["supported"]]
    return [name for name in supported if precision in build["own_kernels"][name]]


def numpy_labels(precision):
    return [f"numpy-{isa.replace('-', '+')}-{precision}" for isa in isas_with(precision)]


# A label is backend-variant-precision.
FP32_TARGETS = [
    "cpu--fp32",
    *numpy_labels("fp32"),
    "torch--fp32",
    *["torch-gpu-fp32"] * GPU,
    "triton-gpu-fp32",
    "cuda-gpu-fp32",
    "cuda-gpu.arrays-fp32",
]
ROUNDED_TARGETS = ["cpu--int8", "cpu--bf16", *numpy_labels("int8"), *numpy_labels("bf16")]
HALF_TARGETS = [
    "triton-gpu-fp16",
    *["triton-gpu-bf16"] * GPU,
    "cuda-gpu-fp16",
    "cuda-gpu-bf16",
    "cuda-gpu.mma-fp16",
]


def marked(labels):
    """Test parameters with the markers that their labels call for."""
    return [pytest.param(label, marks=marks_for(label)) for label in labels]


def marks_for(label):
    return [pytest.mark.gpu] * ("gpu" in label) + [pytest.mark.cuda] * label.startswith("cuda")


def on_hardware(*values):
    return [pytest.param(value, marks=pytest.mark.hardware) for value in values]


def require_backend(name):
    for marker in {"cuda": ["gpu", "cuda"], "triton": ["gpu"]}.get(name, []):
        assert running_test.get_closest_marker(marker), f"without the marker {marker!r}, no GPU run selects this test"
    if name == "triton" and importlib.util.find_spec("triton") is None:
        pytest.skip("Triton is not installed")
    if name == "cuda" and not (GPU or EMULATED):
        pytest.skip("there is no GPU; `make test-asan` runs this in the emulator")


def find_target(label):
    """A Target and its device."""
    name, variant, precision = label.split("-")
    require_backend(name)
    device = CUDA_DEVICE if variant.startswith("gpu") else torch.device("cpu")
    if name == "numpy":
        return numpy_backend(variant.replace("+", "-"), precision), device
    if "." in variant:
        return array_backend(precision, kernel=variant[4:] if variant.endswith("mma") else None), device
    return Target(name, precision, *backends.resolve(device, precision, name).operators), device


def numpy_backend(isa, precision):
    def adapt(function, **fixed):
        def convert(value):
            if isinstance(value, list | tuple):
                return [convert(item) for item in value]
            return value.numpy() if isinstance(value, torch.Tensor) else value

        def call(*arguments):
            options = fixed and fixed | {"threads": torch.get_num_threads()}
            result = function(*convert(arguments), **options)
            return list(map(torch.from_numpy, result)) if isinstance(result, list | tuple) else torch.from_numpy(result)

        return call

    def among(attribute_scores, object_scores, pair_bias, candidates, k, **options):
        return _C.top_pairs(attribute_scores, object_scores, pair_bias, k, candidates=candidates, **options)

    kernels = (adapt(function, isa=isa) for function in (_C.moving_distances, _C.transform, _C.top_pairs, among))
    return Target("cpu", precision, adapt(partial(_C.pack, precision=precision)), *kernels)


class DeviceArray:
    """Shows a tensor through the array interface alone, as CuPy or Numba would."""

    def __init__(self, tensor, **changes):
        self.tensor = tensor
        self.__cuda_array_interface__ = {
            "shape": tuple(tensor.shape),
            "typestr": torch.empty(0, dtype=tensor.dtype).numpy().dtype.str,
            "data": (tensor.data_ptr(), False),
            "strides": tuple(step * tensor.itemsize for step in tensor.stride()),
            "version": 3,
        } | changes


def array_backend(precision, kernel):
    def call(function, *arguments, **options):
        arrays = [DeviceArray(a.contiguous()) if isinstance(a, torch.Tensor) else a for a in arguments]
        return function(*arrays, **options)

    def blank(like, columns, dtype=torch.float32):
        return torch.full((*like.shape[:1], columns), -7, dtype=dtype, device=like.device)

    def pack(*plain):
        return [call(_C.cuda.pack, *plain, precision=precision), plain[0].shape[1]]

    def moving_distances(f, packed):
        outputs = blank(f, packed[1]), blank(f, packed[1])
        call(_C.cuda.moving_distances, f, packed[0], *outputs, kernel=kernel)
        return outputs

    def transform(f, attribute, packed, decouple):
        moved = torch.full(f.shape, -7.0, device=f.device)
        call(_C.cuda.transform, f, attribute, packed[0], decouple, moved)
        return moved

    def top_pairs(attribute_scores, object_scores, pair_bias, k):
        outputs = [blank(attribute_scores, max(k, 0), dtype) for dtype in (torch.float32, torch.int64, torch.int64)]
        call(_C.cuda.top_pairs, attribute_scores, object_scores, pair_bias, k, *outputs)
        return outputs

    return Target("cuda", precision, pack, moving_distances, transform, top_pairs)
