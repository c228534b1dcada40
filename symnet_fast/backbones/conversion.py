"""Converts a backbone for OpenVINO, and keeps the result in the cache."""

import functools
import hashlib
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np
import torch
from filelock import FileLock
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from symnet_fast.backbones.backbone import Backbone
from symnet_fast.backbones.engine import as_images
from symnet_fast.cache import cache_folders, writable_cache_folder
from symnet_fast.errors import import_extra, log, without_library_noise
from symnet_fast.model.config import BackboneRecord

_FOLDER = "backbones"
_FILES = ("graph.xml", "graph.bin", "expected.npy")
_VERSION = 2  # of the graph and the trial picture


class Unconvertible(Exception):
    """The message says why."""


class Converted(NamedTuple):
    graph: Any  # from pixels, uint8 [B, S, S, 3], to features, or to maps if boxes are pooled
    expected: NDArray[np.float32]  # torch's features of `trial_picture`


@functools.cache
def import_openvino() -> Any:
    """Importing it reports to Intel if it finds its telemetry package, so that is hidden meanwhile."""
    name = "openvino_telemetry"
    telemetry = sys.modules.get(name)
    sys.modules[name] = None  # type: ignore[assignment]
    try:
        return import_extra("openvino", "images")
    finally:
        del sys.modules[name]
        if telemetry is not None:
            sys.modules[name] = telemetry


def trial_picture(size: int) -> NDArray[np.uint8]:
    """[1, S, S, 3], with detail at every scale, as a photo has. Pure noise would exaggerate rounding errors."""
    random = np.random.RandomState(0)  # whose numbers NumPy never changes
    grids = (Image.fromarray(random.randint(256, size=(side, side, 3), dtype=np.uint8)) for side in (3, 7, 19, 53))
    layers = [np.asarray(grid.resize((size, size), Image.Resampling.BICUBIC)) for grid in grids]
    return np.average(layers, axis=0, weights=(8, 4, 2, 1)).astype(np.uint8)[None]


def find_converted(record: BackboneRecord) -> Converted | None:
    for folder in cache_folders(_FOLDER):
        with suppress(OSError, RuntimeError, ValueError, EOFError):  # it is absent or damaged, so it is made again
            return _read(folder / _name_of(record))
    return None


def convert(backbone: Backbone, is_sound: Callable[[Converted], bool]) -> Converted:
    """Of processes that start together, one converts and the others take its result."""
    try:
        folder = writable_cache_folder(_FOLDER) / _name_of(backbone.record)
        with FileLock(f"{folder}.lock"):
            if (found := find_converted(backbone.record)) and is_sound(found):
                return found
            _save(_traced(backbone), folder, backbone.record)
            converted = _read(folder)
    except (OSError, RuntimeError, ValueError) as error:
        raise Unconvertible(f"the cache cannot keep it once converted ({_last_line(error)})") from error
    if not is_sound(converted):
        raise Unconvertible("once converted, it does not give torch's features")
    return converted


class _FromPixels(nn.Module):
    """It normalises whole rows of pixels, which is three times as fast as OpenVINO's way with three channels."""

    def __init__(self, backbone: Backbone) -> None:
        super().__init__()
        self.backbone, side = backbone, backbone.record.image_size
        mean, std = backbone.mean.flatten().repeat(side), backbone.std.flatten().repeat(side)
        self.scale, self.shift = 1 / (255 * std), -mean / std

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        backbone, record = self.backbone, self.backbone.record
        rows = pixels.flatten(2).float()[:, None] * self.scale + self.shift
        normalised = rows.view(-1, record.image_size, record.image_size, 3).permute(0, 3, 1, 2)
        normalised = normalised.flip(1) if record.bgr else normalised
        return tuple(backbone.maps(normalised)) if record.pooling == "box" else (backbone.pooled(normalised),)


@torch.no_grad()
def _traced(backbone: Backbone) -> Converted:
    log.info(f"Converting {backbone.record.name} for OpenVINO. The cache keeps the result.")
    pixels = torch.from_numpy(trial_picture(backbone.record.image_size))
    with without_library_noise(), torch.autocast("cpu", enabled=False):
        try:
            graph = import_openvino().convert_model(
                _FromPixels(backbone).eval(), example_input=pixels.repeat(2, 1, 1, 1), input=[[-1, *pixels.shape[1:]]]
            )
        except MemoryError:
            raise
        except Exception as error:  # tracing and each stage of the converter fail in their own ways
            raise Unconvertible(f"it does not convert ({_last_line(error)})") from error
        return Converted(graph, backbone(as_images(pixels))[0].numpy())


def _save(converted: Converted, folder: Path, record: BackboneRecord) -> None:
    """Readers start from the file that is written last. Old files are unlinked, because others may have them mapped."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        import_openvino().save_model(converted.graph, folder / "graph.xml", compress_to_fp16=False)
        _keep_first_layers_in_fp32(folder / "graph.xml", record)
        np.save(folder / "expected.npy", converted.expected)
        (folder / "checksum").write_bytes(_checksum(folder))
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise


def _keep_first_layers_in_fp32(graph: Path, record: BackboneRecord) -> None:
    """They have few channels to average their errors over. Python can set this mark only in the file."""
    tree = ElementTree.parse(graph)
    layers = [layer for layer in tree.iter("layer") if layer.get("type") != "Const"]
    for layer in _up_to_first_convolution(layers) if record.own_architecture else _of_fine_maps(layers, record):
        notes = layer.find("rt_info")
        notes = ElementTree.SubElement(layer, "rt_info") if notes is None else notes
        ElementTree.SubElement(notes, "attribute", name="precise", version="0")
    tree.write(graph)


def _of_fine_maps(layers: list[ElementTree.Element], record: BackboneRecord) -> Iterator[ElementTree.Element]:
    """Yields those with a quarter of the image's resolution or more, or an eighth if their outputs are features.

    In a pretrained MobileNetV3 they cause nine tenths of the error that bf16 brings to the scores, which would change
    one tag in fourteen. The exemption costs about a quarter of the speed.
    """
    least_side = record.image_size / (10 if record.stages else 5)  # with room for layers that have no padding
    for layer in layers:
        shapes = ([int(side.text or 0) for side in port.iter("dim")] for port in layer.findall("output/port"))
        sides = [shape[2] for shape in shapes if len(shape) == 4 and shape[2] in (shape[3], record.image_size)]
        if any(side > least_side for side in sides):
            yield layer


def _up_to_first_convolution(layers: list[ElementTree.Element]) -> list[ElementTree.Element]:
    """That is enough for a student, which keeps 99 tags in 100 so, against 97 with none. It costs next to nothing."""
    convolutions = [place for place, layer in enumerate(layers) if "Convolution" in layer.get("type", "")]
    if len(convolutions) > 1:  # with the bias and activation that follow it
        return layers[: convolutions[1]]
    return layers[: convolutions[0] + 1] if convolutions else []


def _read(folder: Path) -> Converted:
    if (folder / "checksum").read_bytes() != _checksum(folder):  # a trial picture misses damage to a few weights
        raise ValueError("it does not match its checksum")
    expected = np.load(folder / "expected.npy")
    return Converted(import_openvino().Core().read_model(folder / "graph.xml"), expected)


def _checksum(folder: Path) -> bytes:
    digests = []
    for name in _FILES:
        with (folder / name).open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return " ".join(digests).encode()


def _last_line(error: Exception) -> str:
    """OpenVINO's messages start with places in its own source."""
    return (str(error).strip() or type(error).__name__).splitlines()[-1].strip("- ")


def _name_of(record: BackboneRecord) -> str:
    return record.cache_key(version=_VERSION, openvino=import_openvino().__version__, jpeg_margin=None, resize=None)
