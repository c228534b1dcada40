"""Replaces the parts of torch.cuda that would need a driver."""

import threading
from contextlib import nullcontext
from types import SimpleNamespace

import pretend_graphs
import torch
from pretend_tensors import Factories

# As the emulator's first device.
PROPERTIES = SimpleNamespace(name="Pretend GPU", major=9, minor=0, multi_processor_count=3)


class Stream:
    """Work is done by the time that it is enqueued."""

    def __init__(self, *_):
        pass

    def record_event(self):
        return self

    def synchronize(self):
        pass

    def wait_stream(self, other):
        pass


class AnyGenerator(type):
    real = torch.Generator

    def __instancecheck__(cls, value):
        return isinstance(value, cls.real)

    def __call__(cls, device="cpu"):
        return cls.real()


def install():
    stand_ins = {
        "is_available": lambda: True,
        "_lazy_init": lambda: None,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "set_device": lambda device: None,
        "get_device_properties": lambda device=None: PROPERTIES,
        "synchronize": lambda device=None: None,
        "CUDAGraph": pretend_graphs.Graph,
        "graph": pretend_graphs.capture,
        "is_current_stream_capturing": lambda: pretend_graphs.capturing is not None,
        # The GPU draws from the CPU's generator.
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "set_rng_state": lambda state, device=None: torch.set_rng_state(state),
        **dict.fromkeys(["Stream", "current_stream", "default_stream"], Stream),
        **dict.fromkeys(["stream", "device"], nullcontext),
    }
    vars(torch.cuda).update(stand_ins)
    torch.cuda.get_device_name = lambda device=None: PROPERTIES.name
    torch.cuda.get_device_capability = lambda device=None: (PROPERTIES.major, PROPERTIES.minor)
    torch.Generator = AnyGenerator("Generator", (), {})
    torch.Tensor.pin_memory = lambda tensor: tensor
    torch._C._ensureCUDADeviceGuardSet()
    torch.__future__.set_overwrite_module_params_on_conversion(True)  # a tensor cannot change its class in place
    torch.autograd.set_multithreading_enabled(False)

    def run_on_the_device(thread, run=threading.Thread.run):
        enter_this_thread()
        run(thread)

    threading.Thread.run = run_on_the_device
    enter_this_thread()


def enter_this_thread():
    torch._C._set_only_lift_cpu_tensors(True)  # so that torch.tensor(..., device="cuda") goes through an operator
    Factories().__enter__()
