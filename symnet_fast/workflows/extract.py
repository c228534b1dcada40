"""From images to a feature file."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from symnet_fast.backbones.reader import FeatureReader
from symnet_fast.datasets.attribute_sets import read_apy
from symnet_fast.errors import SymNetError
from symnet_fast.features.boxes import paths_in
from symnet_fast.features.listing import in_table, list_images
from symnet_fast.features.notes import Notes, write_extracted
from symnet_fast.file_kinds import FileKind
from symnet_fast.options.commands import Extract
from symnet_fast.options.groups import ImageColumns
from symnet_fast.options.keywords import takes
from symnet_fast.outputs import claiming_out, require_output
from symnet_fast.tagging.models import open_model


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


@takes(Extract)
@claiming_out
def extract(options: Extract) -> Extracted:
    """Writes the features of a folder's or a table's images to `out`, and their ids and backbone beside it."""
    out = require_output(options.out, FileKind.FEATURES, options.inputs)
    if out.suffix != ".npy":
        raise SymNetError(f"features are written as a .npy file, so {out} must end in .npy")
    boxed = read_apy(Path(options.source))
    named = options.part(ImageColumns)
    listing = list_images(options.source, named, options.on_error) if boxed is None else in_table(boxed.table)
    reader = FeatureReader(options, None if options.like is None else open_model(options.like), options.resize)
    extractor, was_read = reader.extractor(listing), np.zeros(len(listing), bool)

    def blocks() -> Iterator[NDArray[np.float32]]:
        for rows, features in reader.of_readable_images(listing, options.progress):
            was_read[rows] = True
            yield features

    def notes() -> Notes:
        ids, skipped = (list(compress(listing.ids, mask)) for mask in (was_read, ~was_read))
        table, folder = listing.table, os.path.realpath(listing.root) if listing.is_of_files else None
        paths = paths_in(table, listing.boxes) if table and folder and "id" in table.columns else []
        return Notes(ids, skipped, extractor.record.stored(), folder, list(compress(paths, was_read)))

    write_extracted(out, extractor.feature_dim, blocks(), notes)
    return Extracted(int(was_read.sum()), notes().skipped, *reader.engine_facts)
