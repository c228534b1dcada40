"""Gets the workflows their features, from a file or from images, and holds both to the model's backbone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from symnet_fast.data.dataset import Dataset
from symnet_fast.data.extracted import Notes, notes_path, read_notes
from symnet_fast.data.labels import dataset_of, read_dataset, read_splits
from symnet_fast.data.listing import Listing, in_table
from symnet_fast.data.table import read_table
from symnet_fast.errors import SymNetError, warn
from symnet_fast.files import StrPath
from symnet_fast.model.backbone import Backbone, load_backbone
from symnet_fast.model.config import BackboneRecord
from symnet_fast.model.symnet import SymNet
from symnet_fast.ops.backends import find_device
from symnet_fast.runtime.extractor import Extractor
from symnet_fast.workflows.progress import Progress

DEFAULT_BACKBONE = "facebook/dinov2-small"


@dataclass(frozen=True)
class Reading:
    """How to get features from images. A model's own backbone is used, and `backbone` then says where it is."""

    model: SymNet | None
    backbone: str | None
    device: str | torch.device = "cpu"
    cache: bool = True
    on_error: str = "stop"
    resize: str | None = None

    def load(self, feature_dim: int | None = None) -> Backbone:
        if self.model is None:
            return load_backbone(self.backbone or DEFAULT_BACKBONE, feature_dim, resize=self.resize or "stretch")
        record = self.model.backbone
        name = self.backbone or (record and record.name)
        if not name:
            raise SymNetError(
                "the model does not record its backbone; name the one that made its features with --backbone"
            )
        return load_backbone(name, self.model.feature_dim, like=record)

    def extractor(self) -> Extractor:
        device = find_device(self.device)
        return Extractor(self.load(), device, self.cache, self.on_error)

    def checked_notes(self, features: StrPath) -> tuple[Notes | None, BackboneRecord | None]:
        """What `symnet extract` recorded about a feature file, if anything."""
        notes = read_notes(features)
        if notes is None:
            return None, None
        try:
            record = BackboneRecord(**notes.backbone)
        except TypeError as error:
            raise SymNetError(f"{notes_path(features)} is damaged; extract the features again, or delete it") from error
        trained_on = self.model and self.model.backbone
        if trained_on and not trained_on.matches(record):
            raise SymNetError(
                f"{features} came from {record}, but the model was trained on {trained_on}; extract again"
            )
        return notes, record


def extracted(
    extractor: Extractor, listing: Listing, progress: Progress, rows: Sequence[int] | None = None
) -> Iterator[tuple[list[int], NDArray[np.float32]]]:
    """The extractor's blocks, with progress, and with a warning for each image that it skips."""
    rows = range(len(listing)) if rows is None else rows
    done = warned = 0
    progress(0, len(rows))
    for found, features in extractor.blocks(listing, rows):
        for row in list(extractor.skipped)[warned:] if len(extractor.skipped) > warned else ():
            warn(f"skipped an image: {extractor.skipped[row]}")
        done, warned = done + len(found), len(extractor.skipped)
        progress(done + warned, len(rows))
        if found:
            yield found, features
    if rows and not done:
        raise SymNetError(f"none of the {len(rows):,} images could be read; check their paths")


def labelled(
    data: StrPath,
    features: StrPath | None,
    reading: Reading,
    progress: Progress,
    default_split: str,
    only_split: str | None = None,
) -> tuple[Dataset, BackboneRecord | None]:
    """A table's rows, and their backbone if it is known. Images outside `only_split` are not read, and get zeros."""
    if features is not None:
        notes, record = reading.checked_notes(features)
        width = None if reading.model is None else reading.model.feature_dim
        dataset = read_dataset(data, features, default_split=default_split, width=width, notes=notes)
        if reading.model is None and (reading.backbone or reading.resize):
            if record is None and reading.backbone:
                return dataset, reading.load(dataset.features.shape[1]).record
            if record is None or (reading.backbone or record.name, reading.resize or record.resize) != (
                record.name,
                record.resize,
            ):
                made_by = "an unknown backbone" if record is None else record
                raise SymNetError(f"{features} came from {made_by}, which --backbone and --resize cannot change")
        return dataset, record

    table = read_table(data, required=("attribute", "object"), optional=("image", "split"))
    if "image" not in table.columns:
        raise SymNetError(f"{data} has no image column; add one with each image's path, or give --features")
    splits, extractor = read_splits(table, default_split), reading.extractor()
    rows = [row for row, split in enumerate(splits) if only_split in (None, split)]
    matrix = np.zeros((len(splits), extractor.feature_dim), np.float32)
    for found, block in extracted(extractor, in_table(table), progress, rows):
        matrix[found] = block
    kept = np.setdiff1d(np.arange(len(splits)), list(extractor.skipped))
    return dataset_of(table.only(kept), matrix[kept] if extractor.skipped else matrix, splits[kept]), extractor.record
