"""From images to a feature file."""

from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from symnet_fast.datasets.attribute_sets import read_apy
from symnet_fast.errors import SymNetError
from symnet_fast.features.listing import in_table, list_images
from symnet_fast.features.notes import Notes, write_extracted
from symnet_fast.files import StrPath, require_output
from symnet_fast.progress import Progress, silent
from symnet_fast.workflows.inputs import DEFAULT_BACKBONE, Reading, extracted


@dataclass(frozen=True)
class Extracted:
    images: int
    skipped: list[str]  # their ids


def extract(
    source: StrPath,
    *,
    out: StrPath,
    backbone: str = DEFAULT_BACKBONE,
    resize: str = "stretch",
    device: str | torch.device = "cpu",
    cache: bool = True,
    on_error: str = "stop",
    progress: Progress = silent,
) -> Extracted:
    """Writes the features of a folder's or a table's images to `out`, and their ids and backbone beside it."""
    out = require_output(out, [source])
    if out.suffix != ".npy":
        raise SymNetError(f"features are written as a .npy file, so {out} must end in .npy")
    boxed = read_apy(Path(source))
    listing = list_images(source) if boxed is None else in_table(boxed.table)
    extractor = Reading(None, backbone, device, cache, on_error, resize).extractor(listing)

    def skipped_ids() -> list[str]:
        return [listing.ids[row] for row in extractor.skipped]

    def notes() -> Notes:
        skipped = set(extractor.skipped)
        ids = [id_ for row, id_ in enumerate(listing.ids) if row not in skipped]
        return Notes(ids, skipped_ids(), asdict(extractor.record))

    blocks = (features for _, features in extracted(extractor, listing, progress))
    write_extracted(out, extractor.feature_dim, blocks, notes)
    return Extracted(len(listing) - len(extractor.skipped), skipped_ids())
