"""Holds a backend's distances, transforms and top pairs to plain torch in float64, on random weights of one shape."""

import math
import statistics
import time
from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor

from symnet_fast.ops import torch_operators
from symnet_fast.ops.backends import Backend
from symnet_fast.ops.qualification.trial import Shape
from symnet_fast.ops.weights import TransformWeights

TOLERANCES = {"fp32": 1e-5, "fp16": 1e-3, "bf16": 1e-2, "int8": 2e-2}  # of the root mean square of the relative errors
LAYER_TOLERANCE = 1e-3  # of the embedder and heads in 16-bit integers
_WORST_VALUE = 8  # times that tolerance; a mean alone would hide one wrong number among a million

_TILE_ROWS, _TILES_FOR_EACH_PROCESSOR = 128, 3
_REPEATS = 2  # a race shows as results that change
_TIMED_SECONDS = 0.5


class Disagreement(Exception):
    """A result is wrong. The message says by how much."""


class Comparison:
    """`announce` hears of each step before it runs, so that a crash or a hang can be placed."""

    def __init__(self, backend: Backend, shape: Shape, announce: Callable[[str], None]) -> None:
        self._operators, self._precision, self._shape = backend.operators, backend.precision, shape
        self._has_layers = backend.rounds_layers
        self._device = device = backend.device
        self._announce = announce
        self._generator = torch.Generator().manual_seed(0)
        self._reference_device = device if device.type == "cuda" else torch.device("cpu")  # others may lack float64
        attributes, _, width, hidden = shape
        weights = TransformWeights(
            gate=1.5 + self._random(2, attributes, width) / 2,
            shift=self._random(2, attributes, hidden),
            w1=self._random(2, hidden, width) * math.sqrt(3 / width),
            w2=self._random(2, width, hidden) * math.sqrt(3 / hidden),
            bias=self._random(2, width),
        )
        self._exact_weights = weights.to(self._reference_device, torch.float64)
        on_device = weights.to(device, torch.float32)
        announce("packing the weights")
        self._packed = self._operators.pack(*on_device)

    def largest_error(self) -> float:
        """Raises Disagreement at the first wrong result."""
        if self._device.type == "cuda":
            processors = torch.cuda.get_device_properties(self._device).multi_processor_count
        else:
            processors = torch.get_num_threads()
        tiles = _TILES_FOR_EACH_PROCESSOR * processors
        rows = tiles * _TILE_ROWS + 5
        images = max(math.ceil(rows / self._shape.attributes), _TILE_ROWS) | 1  # odd, so the last tile is not full
        # The batch's size and alignment choose among the kernels, and among Triton's compilations of each.
        return max(
            self._distances(1),
            self._distances(37, aligned=False),
            self._distances(_TILE_ROWS),
            self._distances(images, _REPEATS),
            self._transforms(rows, decouple=False),
            self._transforms(3, decouple=True),
            self._top_pairs(1),
            self._top_pairs(4 * tiles + 1),
            self._layer(rows) if self._has_layers else 0,
        )

    def images_per_second(self) -> float:
        """From embeddings to distances, as the median of the calls after the first."""
        self._announce("timing")
        f = self._random(32 if self._device.type == "cpu" else 8192, self._shape.width).to(self._device)
        seconds: list[float] = []
        while len(seconds) < 4 or sum(seconds[1:]) < _TIMED_SECONDS:
            started = time.perf_counter()
            self._operators.moving_distances(f, self._packed)[1][-1, -1].item()  # waits for the device
            seconds.append(time.perf_counter() - started)
        return len(f) / statistics.median(seconds[1:])

    def _distances(self, images: int, repeats: int = 0, aligned: bool = True) -> float:
        self._announce(f"distances at B={images}")
        f = self._embeddings(images)
        on_device = f.to(self._device)
        if not aligned:
            on_device = on_device.new_empty(f.numel() + 1)[1:].view(f.shape).copy_(on_device)
        run = partial(self._operators.moving_distances, on_device, self._packed)
        got = _repeatable(run, repeats)
        exact = torch.stack(torch_operators.moving_distances(self._exact(f), self._exact_weights)).cpu()
        return self._judge_rows(torch.stack(got) - exact, exact, f)

    def _transforms(self, rows: int, decouple: bool) -> float:
        self._announce(f"transforms at B={rows}")
        f = self._embeddings(rows)
        attribute = torch.randint(self._shape.attributes, (rows,), generator=self._generator)
        got = self._operators.transform(f.to(self._device), attribute.to(self._device), self._packed, decouple)
        indices = attribute.to(self._reference_device)
        exact = torch_operators.transform(self._exact(f), indices, self._exact_weights, decouple).cpu()
        return self._judge_rows((got.cpu() - exact).norm(dim=1, keepdim=True), exact.norm(dim=1, keepdim=True), f)

    def _top_pairs(self, images: int) -> float:
        self._announce(f"top pairs at B={images}")
        attributes, objects = self._shape.attributes, self._shape.objects
        bias = self._random(attributes, objects).masked_fill(self._random(attributes, objects) < 0, -torch.inf)
        bias[0, 0] = 0
        by_attribute, by_object = 4 * self._random(images, attributes), 4 * self._random(images, objects)
        k = min(5, int(bias.isfinite().sum()))
        on_device = by_attribute.to(self._device), by_object.to(self._device), bias.to(self._device)
        probabilities, *named = _repeatable(partial(self._operators.top_pairs, *on_device, k), _REPEATS)
        reference = torch_operators.top_pairs(self._exact(by_attribute), self._exact(by_object), self._exact(bias), k)
        exact, *best = (result.cpu() for result in reference)
        if any(((index < 0) | (index >= count)).any() for index, count in zip(named, bias.shape, strict=True)):
            raise Disagreement("an index is out of range")

        def score_of(attribute: Tensor, object_: Tensor) -> Tensor:
            return by_attribute.gather(1, attribute).double() + by_object.gather(1, object_) + bias[attribute, object_]

        # Near-equal pairs may swap places, so the named pairs are judged by their scores.
        return _judge(torch.stack([probabilities / exact - 1, score_of(*named) - score_of(*best)]), TOLERANCES["fp32"])

    def _layer(self, rows: int) -> float:
        self._announce(f"layers at B={rows}")
        _, _, inputs, outputs = self._shape
        x, weight, bias = self._embeddings(rows), self._random(outputs, inputs), self._random(outputs)
        got = torch.ops.symnet_fast.linear_packed(x, torch.ops.symnet_fast.pack_linear(weight, bias), False)
        exact = self._exact(x) @ self._exact(weight).T + bias
        return _judge((got - exact).norm(dim=1) / exact.norm(dim=1), LAYER_TOLERANCE)

    def _judge_rows(self, difference: Tensor, exact_size: Tensor, f: Tensor) -> float:
        """A result may be small by cancellation, so errors count against at least the size of what went in."""
        floor = f.norm(dim=1, keepdim=True).clamp(min=math.sqrt(self._shape.width))
        return _judge(difference / exact_size.maximum(floor), TOLERANCES[self._precision])

    def _embeddings(self, rows: int) -> Tensor:
        f = self._random(rows, self._shape.width)
        f[2::101] *= 1e6  # these overflow fp16, and must be done again in fp32
        return f

    def _random(self, *size: int) -> Tensor:
        return 2 * torch.rand(size, generator=self._generator, dtype=torch.float32) - 1

    def _exact(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._reference_device, torch.float64)


def _repeatable(run: Callable[[], Sequence[Tensor]], repeats: int) -> list[Tensor]:
    first = [result.cpu() for result in run()]
    for _ in range(repeats):
        if not all(a.cpu().allclose(b, rtol=0, atol=0, equal_nan=True) for a, b in zip(run(), first, strict=True)):
            raise Disagreement("the same call gave two different results")
    return first


def _judge(errors: Tensor, tolerance: float) -> float:
    overall, worst = float(errors.square().mean().sqrt()), float(errors.abs().max())
    if not math.isfinite(worst):
        raise Disagreement("a result is NaN or infinite")
    if overall > tolerance or worst > _WORST_VALUE * tolerance:
        raise Disagreement(
            f"the error is {overall:.1e} overall and {worst:.1e} at worst, where {tolerance:.0e} is allowed"
        )
    return overall
