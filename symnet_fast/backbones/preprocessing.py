"""Records what a backbone's makers do to pixels before the network sees them."""

from typing import Any

import numpy as np
from PIL import Image

from symnet_fast.errors import SymNetError
from symnet_fast.model.config import BackboneRecord

# Plain colours come through any resizing and cropping unchanged. The last one checks what the others show.
_BLACK_PRIMARIES_AND_CHECK = np.array([(0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255), (51, 204, 102)])


def of_timm(name: str, config: dict[str, Any]) -> BackboneRecord:
    return BackboneRecord(name, _side(name, config["input_size"]), list(config["mean"]), list(config["std"]))


def of_processor(name: str, processor: Any) -> BackboneRecord:
    """Measured on plain colours, because each of transformers' processors has switches of its own."""
    size = dict(processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size or {})
    side = size.get("height") or size.get("shortest_edge") or 224
    pictures = [Image.new("RGB", (side, side), tuple(colour)) for colour in _BLACK_PRIMARIES_AND_CHECK.tolist()]
    pixels = processor(images=pictures, return_tensors="pt")["pixel_values"].double().numpy()
    if pixels.ndim != 4 or len(pixels) != len(pictures):
        raise _refusal(name, "patches or tiles of an image, in a number that varies")
    side = _side(name, pixels.shape[1:])

    centres = pixels[:, :, side // 2, side // 2]  # the edges may be padding
    black, *primaries, _ = centres
    response = np.array(primaries) - black  # of each of the network's channels, to each colour
    bgr = bool(abs(response[0, 2]) > abs(response[0, 0]))
    order = slice(None, None, -1 if bgr else 1)
    with np.errstate(all="ignore"):
        std = 1 / response[:, order].diagonal()
        mean = -black[order] * std
        expected = ((_BLACK_PRIMARIES_AND_CHECK / 255 - mean) / std)[:, order]
    if not np.allclose(centres, expected, rtol=0, atol=1e-4 * abs(centres).max()):
        raise _refusal(name, "pixels that are changed by more than a scale and a shift for each channel")
    declared_mean, declared_std = (getattr(processor, own, None) for own in ("image_mean", "image_std"))
    return BackboneRecord(name, side, _tidied(mean, declared_mean), _tidied(std, declared_std), bgr=bgr)


def _side(name: str, shape: tuple[int, ...]) -> int:
    channels, height, width = shape
    if channels != 3 or height != width:
        raise _refusal(name, f"images of {height} by {width} pixels with {channels} channels")
    return height


def _tidied(measured: np.ndarray, declared: Any) -> list[float]:
    """Records are compared exactly, so the measurement's rounding errors must not reach them."""
    if np.shape(declared) == (3,) and np.allclose(measured, declared, rtol=0, atol=1e-5):
        return list(declared)
    return [float(f"{value:.5g}") + 0.0 for value in measured]


def _refusal(name: str, takes: str) -> SymNetError:
    return SymNetError(
        f"the backbone {name!r} takes {takes}, which is not supported; "
        "choose one that takes square RGB images of a fixed size, such as `backbone='accurate'`"
    )
