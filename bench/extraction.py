"""Times extraction from a folder of images, with an empty cache, against the bare backbone on ready tensors."""

import argparse
import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch

from bench.measure import Call, race, rates
from symnet_fast.backbones.backbone import load_backbone
from symnet_fast.backbones.extractor import Extractor
from symnet_fast.features.listing import list_images
from symnet_fast.ops.backends import find_device
from symnet_fast.options.choices import DEFAULT_BACKBONE

_LEAST_SHARE = 0.85


@torch.no_grad()
def measure(name: str, folder: Path, device: torch.device, most: int, rounds: int) -> str:
    backbone, listing = load_backbone(name), list_images(folder)
    images, size = min(most, len(listing)), backbone.record.image_size
    extractor = Extractor(backbone, device, cache=True)

    def extract() -> None:
        with tempfile.TemporaryDirectory() as os.environ["SYMNET_CACHE"]:
            list(extractor.blocks(listing, range(images)))

    def bare(batches: list[torch.Tensor]) -> None:
        with torch.autocast(device.type, torch.float16, enabled=device.type == "cuda"):
            torch.cat([backbone.pool(backbone.network, batch) for batch in batches]).cpu()

    calls: dict[str, Call] = {"extract": extract}
    for layout in (torch.contiguous_format, torch.channels_last):
        ready = torch.randn(images, 3, size, size, device=device).contiguous(memory_format=layout)
        for batch in (8, 32) if device.type == "cpu" else (128, 512):
            calls[f"{layout} {batch}"] = partial(bare, list(ready.split(batch)))
    times = race(calls, rounds)
    ours = times.pop("extract")
    best = min(times.values(), key=lambda seconds: float(np.median(seconds)))
    low, share, high = np.quantile(np.divide(best, ours), [0.25, 0.5, 0.75])
    cells = [name, *(f"{rates(images, seconds)['median']:.1f}" for seconds in (ours, best))]
    return (
        f"| {' | '.join(cells)} | {share:.2f} ({low:.2f} to {high:.2f}) | {'yes' if share >= _LEAST_SHARE else 'NO'} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.extraction", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--backbones", nargs="+", default=["timm/resnet18.a1_in1k", DEFAULT_BACKBONE])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--images", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    print("| Backbone | Extraction, images/s | Bare, images/s | Ratio, with quartiles | Met |\n|---|--:|--:|--:|---|")
    for name in options.backbones:
        print(measure(name, options.folder, find_device(options.device), options.images, options.rounds))


if __name__ == "__main__":
    main()
