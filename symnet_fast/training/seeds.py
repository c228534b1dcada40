"""Seeds torch for one part of a run."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded(seed: int, part: int, device: torch.device) -> Iterator[None]:
    """Each part has its own seed, so a checkpoint needs no generator state. The caller's is put back."""
    on_cpu, own = device.type == "cpu", int(np.random.SeedSequence([seed, part]).generate_state(1)[0])
    with torch.random.fork_rng([] if on_cpu else [device], device_type=device.type):
        torch.default_generator.manual_seed(own)
        if not on_cpu:
            state = torch.Generator(device).manual_seed(own).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        with torch.enable_grad():
            yield
