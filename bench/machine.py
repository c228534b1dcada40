"""The hardware and versions that a CPU result is recorded with."""

import platform
import re
from importlib.metadata import version
from pathlib import Path

import threadpoolctl

from symnet_fast.workflows.info import describe_installation


def describe_machine(*rivals: str) -> dict[str, str]:
    info = describe_installation()
    processor = re.findall(r"(?:model name|cpu family|model)\s*: (.*)", Path("/proc/cpuinfo").read_text())
    blas = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"]
    packages = ("symnet_fast", "torch", "numpy", *rivals)
    return {
        "Processor": "{2} (family {0}, model {1})".format(*processor) if len(processor) > 2 else platform.machine(),
        "Threads": str(info["threads"]),
        "Kernel": f"{info['instruction_set']}, built by {info['compiler']}",
        "NumPy's BLAS": ", ".join(f"{p['internal_api']} {p['version']} ({p.get('architecture')})" for p in blas),
        "Versions": ", ".join([f"Python {info['python']}", *(f"{name} {version(name)}" for name in packages)]),
    }
