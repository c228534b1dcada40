"""Runs a converted backbone on the CPU, in bf16 where the processor has it."""

import ctypes
import os
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from symnet_fast.backbones.backbone import Backbone, pooled_in_boxes
from symnet_fast.backbones.conversion import Converted, convert, find_converted, import_openvino, trial_picture
from symnet_fast.backbones.engine import Regions
from symnet_fast.errors import warn
from symnet_fast.features.boxes import WHOLE_IMAGE
from symnet_fast.model.config import BackboneRecord, column_blocks

# Relative errors on the trial picture, in the last layer's features and in each stage's.
_MOST_ERROR = {"fp32": 1e-3, "bf16": 0.2}
# Enough to reuse the late layers' weights, and few enough that the early maps stay in the caches.
_PIXELS_A_BATCH, _SMALLEST_BATCH, _LARGEST_BATCH = 4 * 224**2, 4, 12


class OpenVinoEngine:
    """Many images run in a small batch on each core, which needs no synchronisation. A few are each spread over all."""

    name, has_streams = "openvino", True

    def __init__(self, record: BackboneRecord, converted: Converted, precision: str) -> None:
        self.record, self.precision, self.feature_dim = record, precision, len(converted.expected)
        self.images_at_once = min(max(_PIXELS_A_BATCH // record.image_size**2, _SMALLEST_BATCH), _LARGEST_BATCH)
        self._converted = converted
        self._compiled: dict[bool, tuple[Any, list[Any]]] = {}  # for `alone` and not, each with its idle requests
        self._lock = threading.Lock()
        _alive.add(self)

    def features(self, regions: Regions, alone: bool) -> NDArray[np.float32]:
        (compiled, idle), count = self._compiled_for(alone), len(regions.pixels)
        size = 1 if alone else self.images_at_once
        with self._lock:
            requests = [idle.pop() if idle else compiled.create_infer_request() for _ in range(0, count, size)]
        for number, request in enumerate(requests):
            batch = regions.pixels[number * size :][:size]
            request.get_input_tensor().data[: len(batch)] = batch  # any other places are computed in vain
            request.start_async()
        for request in reversed(requests):  # the last to finish first, so that this thread wakes only once
            request.wait()
        outputs = ([tensor.data for tensor in request.output_tensors] for request in requests)
        stacked = [np.concatenate(parts)[:count] for parts in zip(*outputs, strict=True)]
        idle.extend(requests)
        if self.record.pooling == "image":
            return stacked[0][regions.image]
        maps = [torch.from_numpy(values) for values in stacked]
        image, boxes = torch.tensor(regions.image), torch.from_numpy(regions.boxes)
        return pooled_in_boxes(maps, image, boxes, self.record.spreads).numpy()

    def agrees_with_torch(self, alone: bool) -> bool:
        try:
            (got,) = self.features(Regions(trial_picture(self.record.image_size), [0], np.array([WHOLE_IMAGE])), alone)
        except RuntimeError:  # OpenVINO's, for a graph that it cannot compile or run
            return False
        expected, most = self._converted.expected, _MOST_ERROR[self.precision]
        return got.shape == expected.shape and all(
            np.linalg.norm(got[columns] - expected[columns]) <= most * np.linalg.norm(expected[columns])
            for columns in column_blocks(self.feature_dim, self.record.stage_widths)
        )

    def _compiled_for(self, alone: bool) -> tuple[Any, list[Any]]:
        with self._lock:
            if alone not in self._compiled:
                graph, side, threads = self._converted.graph.clone(), self.record.image_size, torch.get_num_threads()
                graph.reshape([1 if alone else self.images_at_once, side, side, 3])
                settings = {
                    "INFERENCE_PRECISION_HINT": {"fp32": "f32", "bf16": "bf16"}[self.precision],
                    "INFERENCE_NUM_THREADS": threads,
                    "NUM_STREAMS": 1 if alone else threads,
                    "ENABLE_HYPER_THREADING": not alone,  # or some of the streams might get no thread
                    "ENABLE_CPU_PINNING": False,  # processes side by side would all take the first cores
                }
                self._compiled[alone] = new_core().compile_model(graph, "CPU", settings), []
            return self._compiled[alone]

    def _after_fork(self) -> None:
        """A compiled model's threads stay behind. It would wait for them, even to be freed, so it never is."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._compiled))
        self._compiled, self._lock = {}, threading.Lock()


def has_bf16() -> bool:
    """OpenVINO prefers it only where the processor has instructions for its products."""
    return new_core().get_property("CPU", "INFERENCE_PRECISION_HINT") == import_openvino().Type.bf16


def new_core() -> Any:
    """Returns one whose CPU plugin was loaded on a thread that has ended.

    The plugin gives that thread a stack for signals, which goes with the core. If another thread freed the core, a
    thread that lived on would keep using the stack, and Ctrl-C would crash the process.
    """
    core = import_openvino().Core()
    with ThreadPoolExecutor(1) as passing:
        passing.submit(core.get_property, "CPU", "INFERENCE_PRECISION_HINT").result()
    return core


def open_engine(
    load: Callable[[], Backbone], known: BackboneRecord | None, in_fp32: bool, alone: bool
) -> OpenVinoEngine:
    """If the cache has the `known` backbone, that saves the seconds that importing its library takes."""
    precision = "bf16" if has_bf16() and not in_fp32 else "fp32"
    record = known or load().record
    if found := find_converted(record):
        engine = OpenVinoEngine(record, found, precision)
        if engine.agrees_with_torch(alone):
            return engine
    backbone = load()

    def is_sound(converted: Converted) -> bool:
        """In both sizes of batch, because tracing may have fixed one."""
        return all(OpenVinoEngine(backbone.record, converted, "fp32").agrees_with_torch(way) for way in (True, False))

    converted = convert(backbone, is_sound)
    if (engine := OpenVinoEngine(backbone.record, converted, precision)).agrees_with_torch(alone):
        return engine
    warn(f"{record.name} runs in fp32, because bf16 changes its features too much")
    return OpenVinoEngine(backbone.record, converted, "fp32")


_alive: weakref.WeakSet[OpenVinoEngine] = weakref.WeakSet()


def _after_fork() -> None:
    for engine in _alive:
        engine._after_fork()


os.register_at_fork(after_in_child=_after_fork)
