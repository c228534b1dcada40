"""Photos a second in a student's training step, as torch runs it and as `distill` does.

On a processor with bf16, ONEDNN_MAX_CPU_ISA=AVX2 and --no-bf16 show the step of one that has neither that nor AVX-512.
"""

import argparse
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from unittest.mock import patch

import numpy as np
import torch

from bench.record import Row, Tables, median_of
from symnet_fast.api.training import USUAL_STUDENT
from symnet_fast.distilling.augmenting import varied
from symnet_fast.distilling.fast_steps import fast_forward, spare_slow_convolutions
from symnet_fast.distilling.student import pretrained_student

_BATCH, _SIDE, _STEPS_A_ROUND = 32, 128, 3
_CPU = torch.device("cpu")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--student", default=USUAL_STUDENT)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-bf16", action="store_true")


def run(options: argparse.Namespace) -> Tables:
    has_bf16 = torch.cpu._is_avx512_bf16_supported() and not options.no_bf16
    steps = {
        "Plain torch": _step(options.student, lambda: torch.autocast("cpu", torch.bfloat16, has_bf16), spares=False),
        "distill": _step(options.student, lambda: fast_forward(_CPU), spares=True),
    }
    rates: dict[str, list[float]] = {name: [] for name in steps}
    with patch("torch.cpu._is_avx512_bf16_supported", lambda: has_bf16):
        for _ in range(1 + options.rounds):
            for name, step in steps.items():
                began = time.perf_counter()
                for _ in range(_STEPS_A_ROUND):
                    step()
                rates[name].append(_STEPS_A_ROUND * _BATCH / (time.perf_counter() - began))
    column = "bf16" if has_bf16 else "fp32"
    rows: list[Row] = [{"Step": name, column: median_of(rounds[1:])} for name, rounds in rates.items()]
    return {"steps": rows}


def _step(name: str, forward: Callable[[], AbstractContextManager[object]], spares: bool) -> Callable[[], None]:
    backbone = pretrained_student(name, _SIDE).requires_grad_().train().to(memory_format=torch.channels_last)
    if spares:
        spare_slow_convolutions(backbone)
    optimizer = torch.optim.AdamW(backbone.parameters(), 1e-5, fused=True)
    images, random = torch.rand(_BATCH, 3, _SIDE, _SIDE), np.random.default_rng(0)

    def step() -> None:
        views = varied(images, random)
        with forward():
            features = backbone(views)
        optimizer.zero_grad()
        features.float().square().mean().backward()
        optimizer.step()

    return step
