"""From images to a feature file."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from symnet_fast.backbones.extractor import Extractor
from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.datasets.attribute_sets import read_apy
from symnet_fast.errors import SymNetError
from symnet_fast.features.boxes import paths_in
from symnet_fast.features.listing import in_table, list_images
from symnet_fast.features.notes import Notes, write_extracted
from symnet_fast.files import StrPath
from symnet_fast.options.configs import BackboneRequest, Reading
from symnet_fast.progress import Progress
from symnet_fast.tagging.models import ModelOrPath, open_model
from symnet_fast.workflows.inputs import of_readable_images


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
    listing = list_images(source, reading) if boxed is None else in_table(boxed.table)
    extractor = Extractor(resolve_backbone(request, None if like is None else open_model(like)))
    engine = extractor.load(listing)
    was_read = np.zeros(len(listing), bool)

    def blocks() -> Iterator[NDArray[np.float32]]:
        for rows, features in of_readable_images(extractor, listing, reading.on_error, progress):
            was_read[rows] = True
            yield features

    def notes() -> Notes:
        ids, skipped = (list(compress(listing.ids, mask)) for mask in (was_read, ~was_read))
        table, folder = listing.table, os.path.realpath(listing.root) if listing.is_of_files else None
        paths = paths_in(table, listing.boxes) if table and folder and "id" in table.columns else []
        return Notes(ids, skipped, engine.record.stored(), folder, list(compress(paths, was_read)))

    write_extracted(out, engine.feature_dim, blocks(), notes)
    return Extracted(int(was_read.sum()), notes().skipped, engine.name, engine.precision)
