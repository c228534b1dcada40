"""Gets the workflows their features, from a file or from images, and holds both to the model's backbone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from symnet_fast.backbones.backbone import Backbone, load_backbone, recorded_name
from symnet_fast.backbones.extractor import ON_ERROR, Extractor
from symnet_fast.datasets.classes import ClassTable
from symnet_fast.datasets.dataset import Dataset, Labels
from symnet_fast.datasets.labels import dataset_of, read_dataset, read_splits, with_features
from symnet_fast.datasets.layouts import read_labels
from symnet_fast.errors import SymNetError, require_choice, some, warn
from symnet_fast.features.boxes import BOX_COLUMNS
from symnet_fast.features.listing import Listing, in_table
from symnet_fast.features.matrices import Features, open_features
from symnet_fast.features.notes import notes_path
from symnet_fast.files import StrPath
from symnet_fast.model.config import BackboneRecord
from symnet_fast.ops.backends import find_device
from symnet_fast.progress import Progress
from symnet_fast.workflows.models import AnyModel

DEFAULT_BACKBONE = "facebook/dinov2-small"


@dataclass(frozen=True)
class Reading:
    """How to get features from images. A model's own backbone is used, and `backbone` then says where it is."""

    model: AnyModel | None
    backbone: str | None
    device: str | torch.device = "cpu"
    cache: bool = True
    on_error: str = "stop"
    resize: str | None = None

    def __post_init__(self) -> None:
        require_choice("--on-error", self.on_error, ON_ERROR)

    def load(self, feature_dim: int | None = None, pooling: str = "image") -> Backbone:
        if self.model is None:
            name, resize = self.backbone or DEFAULT_BACKBONE, self.resize or "stretch"
            return load_backbone(name, feature_dim, resize=resize, pooling=pooling)
        record = self.model.backbone
        name = self.backbone or (record.name if record else "")
        if not name:
            raise SymNetError(
                "the model does not record its backbone; name the one that made its features with --backbone"
            )
        return load_backbone(name, self.model.feature_dim, like=record)

    def extractor(self, listing: Listing) -> Extractor:
        """Where there is no model to follow, a listing with boxes chooses RoI pooling."""
        device, has_boxes = find_device(self.device), listing.boxes is not None
        backbone = self.load(pooling="box" if has_boxes else "image")
        if has_boxes and backbone.record.pooling != "box":
            warn("the table's boxes are not used, because the model was trained on whole images")
        return Extractor(backbone, device, self.cache, self.on_error)

    def opened(self, path: StrPath) -> tuple[Features, BackboneRecord | None]:
        """A feature file, and the backbone that made it if that is known."""
        features = open_features(path, None if self.model is None else self.model.feature_dim)
        if features.notes is None or features.notes.backbone is None:
            named = self.model is None and (self.backbone or self.resize)
            if named and not self.backbone:
                raise SymNetError(f"--resize says how a backbone made {path}, so it needs --backbone")
            return features, self.load(features.matrix.shape[1]).record if named else None
        return features, self.checked_record(features.notes.backbone, path)

    def checked_record(self, noted: dict[str, Any], path: StrPath) -> BackboneRecord:
        """The backbone that a feature file's notes name, which must agree with the model and the options."""
        try:
            record = BackboneRecord(**noted)
        except TypeError as error:
            raise SymNetError(f"{notes_path(path)} is damaged; extract the features again, or delete it") from error
        if self.model is None:
            if self.resize not in (None, record.resize) or recorded_name(self.backbone or record.name) != record.name:
                raise SymNetError(f"{path} came from {record}, which --backbone and --resize cannot change")
        elif self.model.backbone and not self.model.backbone.matches(record):
            raise SymNetError(
                f"{path} came from {record}, but the model was trained on {self.model.backbone}; extract again"
            )
        return record

    def cached_features(self, labels: Labels) -> Path | None:
        """A benchmark's own features serve unless it has images, and a backbone is known or asked for."""
        found, has_backbone = (
            labels.cached_features,
            self.backbone or self.resize or (self.model and self.model.backbone),
        )
        if not found or (has_backbone and "image" in labels.table.columns):
            return None
        if len(found) > 1:
            raise SymNetError(
                f"{found[0].parent} has the cached features {some([f.name for f in found])}; choose one with --features"
            )
        return found[0]


def extracted(
    extractor: Extractor, listing: Listing, progress: Progress, rows: Sequence[int] | None = None
) -> Iterator[tuple[list[int], NDArray[np.float32]]]:
    """The extractor's blocks, with progress, and with a warning for each image that it skips."""
    rows = range(len(listing)) if rows is None else rows
    done = 0
    progress(0, len(rows))
    for found, features, faults in extractor.blocks(listing, rows):
        for fault in faults:
            warn(f"skipped an image: {fault}")
        done += len(found)
        progress(done + len(extractor.skipped), len(rows))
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
    classes: StrPath | ClassTable | None = None,
) -> tuple[Dataset, BackboneRecord | None]:
    """A data set, and its backbone if that is known. Images outside `only_split` are not read, and get zeros."""
    if features is not None:
        opened, record = reading.opened(features)
        dataset = read_dataset(data, opened, default_split=default_split, on_error=reading.on_error, classes=classes)
        return dataset, record

    labels = read_labels(data, ("image", *BOX_COLUMNS), classes)
    if cached := reading.cached_features(labels):
        opened, record = reading.opened(cached)
        return with_features(labels, opened, default_split, reading.on_error), record
    table = labels.table
    if "image" not in table.columns:
        raise SymNetError(f"{data} has no image column; add one with each image's path, or give --features")
    splits, listing = read_splits(table, default_split), in_table(table)
    extractor = reading.extractor(listing)
    rows = [row for row, split in enumerate(splits) if only_split in (None, split)]
    features_read = np.zeros((len(splits), extractor.feature_dim), np.float32)
    for found, block in extracted(extractor, listing, progress, rows):
        features_read[found] = block
    if extractor.skipped:
        kept = np.setdiff1d(np.arange(len(splits)), extractor.skipped)
        table, features_read, splits = table.only(kept), features_read[kept], splits[kept]
    return dataset_of(labels, table, features_read, splits), extractor.record
