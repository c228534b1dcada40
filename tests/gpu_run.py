"""The pytest plugin of `make gpu`: it saves each result as it arrives, and lets no run pass for want of a GPU."""

import json
import os
from pathlib import Path

import pytest
import torch


def pytest_addoption(parser):
    parser.addoption("--results", type=Path, help="a file that gets a line of JSON for each test")


def pytest_configure(config):
    if hasattr(config, "workerinput"):
        return
    if reason := why_tests_would_skip():
        raise pytest.UsageError(reason)
    config.pluginmanager.register(Recorder(config.getoption("results")))


def why_tests_would_skip():
    from symnet_fast.ops import backends
    from symnet_fast.ops.qualification.trial import Shape

    for name in ("cuda", "triton"):
        if reason := backends.why_unavailable(name, torch.device("cuda", 0), "fp16", Shape()):
            return f"the {name!r} backend is unavailable: {reason}"
    return None


class Recorder:
    def __init__(self, path):
        self.path = path

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            record = {"test": report.nodeid, "outcome": report.outcome, "seconds": round(report.duration, 1)}
            with self.path.open("a") as file:
                file.write(json.dumps(record | {"details": report.longreprtext[-4000:]}) + "\n")


def pytest_runtest_teardown():
    """After a fault in a kernel, every later CUDA call of this worker would fail. So it leaves, and is replaced."""
    if torch.cuda.is_initialized():
        try:
            torch.cuda.synchronize()
        except RuntimeError:
            os._exit(1)
