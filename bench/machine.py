"""The hardware and versions that a result is recorded with."""

import platform
import re
import sys
from importlib.metadata import version
from pathlib import Path

from symnet_fast.workflows.info import describe_installation

# By module. A package's version is recorded if the benchmark has loaded it.
_PACKAGES = {"sklearn": "scikit-learn"} | {
    name: name for name in ("onnxruntime", "openvino", "timm", "transformers", "triton")
}


def describe_machine() -> dict[str, str]:
    info = describe_installation()
    packages = ["symnet_fast", "torch", "numpy", *(name for module, name in _PACKAGES.items() if module in sys.modules)]
    versions = (f"{name} {version(name)}" for name in packages)
    return {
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
