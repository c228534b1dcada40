"""What this installation can run, and why it cannot run the rest."""

import importlib
import platform
from pathlib import Path
from typing import Any

import torch

import symnet_fast
from symnet_fast.errors import SymNetError
from symnet_fast.ops import backends, cuda_backend, native


def find_cmake_prefix() -> Path:
    library = native.library_path()
    if library is None or not (library.parent / "cmake" / "SymNetFast").is_dir():
        raise SymNetError("this installation has no CMake package; run `pip install .` in the checkout")
    return library.parents[1]


def describe_installation() -> dict[str, Any]:
    reasons = {name: module.why_missing() for name, module in backends.BACKENDS.items()}
    if not reasons["cuda"]:  # it is available if it runs on any GPU
        obstacles = [cuda_backend.why_not_on(torch.device("cuda", i)) for i in range(torch.cuda.device_count())]
        reasons["cuda"] = obstacles[0] if obstacles and all(obstacles) else None
    library, cuda_library = native.library_path(), native.library_path("cuda")
    try:
        compiled = importlib.import_module("symnet_fast._C")
        build = compiled.build_info() | {"instruction_set": None if reasons["cpu"] else compiled.instruction_set()}
    except ImportError:  # the "cpu" backend's reason reports it
        build = {"compiler": None, "instruction_sets": {}, "own_kernels": {}, "instruction_set": None, "cuda": None}
    return {
        "version": symnet_fast.__version__,
        "python": platform.python_version(),
        "torch": str(torch.__version__),
        "machine": platform.machine(),
        "threads": torch.get_num_threads(),
        "gpus": [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())],
        "operator_library": None if library is None else str(library),
        "cuda_operator_library": None if cuda_library is None else str(cuda_library),
        **build,
        "backends": {name: {"available": reason is None, "reason": reason} for name, reason in reasons.items()},
    }
