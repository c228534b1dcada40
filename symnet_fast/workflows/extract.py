"""From images to a feature file."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from symnet_fast.backbones.extractor import Extractor
from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.datasets.attribute_sets import read_apy
from symnet_fast.errors import SymNetError
from symnet_fast.features.boxes import paths_in
from symnet_fast.features.listing import in_table
from symnet_fast.features.sidecar import Provenance, write_extracted
from symnet_fast.files import StrPath
from symnet_fast.options.configs import BackboneRequest, Reading
from symnet_fast.progress import Progress
from symnet_fast.sources.opening import of_listing, open_source
from symnet_fast.sources.source import Needs
from symnet_fast.storage import is_on_s3, shown
from symnet_fast.tagging.models import ModelOrPath, open_model
from symnet_fast.workflows.inputs import extracted


@dataclass(frozen=True)
class Extracted:
    """What an extraction did.

    Attributes:
        images: How many rows of features were written.
        skipped: The ids of the images that were skipped.
        engine: What ran the backbone.
        engine_precision: The backbone's precision.
    """

    images: int
    skipped: list[str]
    engine: str | None = None
    engine_precision: str | None = None


def run(
    source: StrPath, reading: Reading, request: BackboneRequest, like: ModelOrPath | None, out: Path, progress: Progress
) -> Extracted:
    if out.suffix != ".npy":
        raise SymNetError(f"features are written as a .npy file, so {out} must end in .npy")
    boxed = read_apy(Path(source))
    photos = open_source(source, Needs(reading, only="photos")) if boxed is None else of_listing(in_table(boxed.table))
    extractor = Extractor(resolve_backbone(request, None if like is None else open_model(like)))
    _, first_photos = next(photos.listings(), (0, None))
    engine = extractor.load(first_photos)
    has_folder = first_photos and first_photos.names_its_photos and not is_on_s3(first_photos.root)
    folder = os.path.realpath(first_photos.root) if first_photos and has_folder else None
    provenance = Provenance([], [], engine.record.stored(), folder)

    def blocks() -> Iterator[NDArray[np.float32]]:
        for _, block in extracted(extractor, photos, reading.on_error, progress):
            listing = block.listing
            provenance.ids.extend(listing.ids[row] for row in block.rows)
            provenance.skipped.extend(listing.ids[row] for row in block.faults)
            if first_photos and first_photos.names_its_photos and listing.table and "id" in listing.table.columns:
                read = listing.only(block.rows)
                provenance.images.extend(paths_in(list(map(shown, read.names)), read.boxes))
            yield block.features

    write_extracted(out, engine.feature_dim, blocks(), provenance)
    return Extracted(len(provenance.ids), provenance.skipped, engine.name, engine.precision)
