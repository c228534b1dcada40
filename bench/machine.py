"""The hardware and versions that a result is recorded with."""

import platform
import re
import sys
from pathlib import Path

import torch

from symnet_fast.workflows.info import describe_installation

# A package's version is recorded if the benchmark has loaded it.
_PACKAGES = ("symnet_fast", "torch", "numpy", "sklearn", "onnxruntime", "openvino", "timm", "transformers")


def describe_machine() -> dict[str, str]:
    info, gpu, packages = describe_installation(), {}, list(_PACKAGES)
    if torch.cuda.is_initialized():
        gpu["GPU"] = "{} (sm_{}{})".format(torch.cuda.get_device_name(), *torch.cuda.get_device_capability())
        gpu["CUDA compiler"] = info["cuda"]["compiler"] if info["cuda"] else "none"
        packages.append("triton")
    versions = (f"{name} {sys.modules[name].__version__.partition('-')[0]}" for name in packages if name in sys.modules)
    return {
        **gpu,
        "Processor": _processor(),
        "Threads": str(info["threads"]),
        "Kernel": f"{info['instruction_set']}, built by {info['compiler']}",
        "Versions": ", ".join([f"Python {info['python']}", *versions]),
    }


def _processor() -> str:
    """A virtual machine often has a vague name, so the family and model are given too."""
    source = Path("/proc/cpuinfo")
    found = re.findall(r"(?:model name|cpu family|model)\s*: (.*)", source.read_text() if source.exists() else "")
    return "{2} (family {0}, model {1})".format(*found) if len(found) > 2 else platform.machine()
