"""Gets features, from images or from a file, and holds both to a model's backbone."""

import threading
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from symnet_fast.backbones.backbone import Backbone, load_backbone, recorded_name
from symnet_fast.backbones.extractor import Extractor
from symnet_fast.errors import SymNetError, require_skipping, warn
from symnet_fast.features.listing import Listing
from symnet_fast.features.matrices import Features, open_features
from symnet_fast.features.notes import notes_path
from symnet_fast.files import StrPath
from symnet_fast.model.config import BackboneRecord
from symnet_fast.ops.backends import find_device
from symnet_fast.options.choices import DEFAULT_BACKBONE
from symnet_fast.options.groups import FeaturesOrPath, ImageReading
from symnet_fast.progress import Progress


class TakesFeatures(Protocol):
    @property
    def feature_dim(self) -> int: ...

    @property
    def backbone(self) -> BackboneRecord | None: ...


class FeatureReader:
    """A model's own backbone is used, and the option `backbone` then says where it is.

    It loads when an image first needs it, and stays loaded. A pickle leaves it out.
    """

    def __init__(self, options: ImageReading, model: TakesFeatures | None = None, resize: str | None = None) -> None:
        self.options, self._model, self._resize = options.part(ImageReading), model, resize
        self._extractor: Extractor | None = None
        self.loading = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return FeatureReader, (self.options, self._model, self._resize)

    @property
    def has_a_backbone_in_mind(self) -> bool:
        return bool(self.options.backbone or self._resize or (self._model and self._model.backbone))

    def load_backbone(self, feature_dim: int | None = None, pooling: str = "image") -> Backbone:
        """A copy of its own."""
        named = self.options.backbone
        if self._model is None:
            return load_backbone(
                named or DEFAULT_BACKBONE, feature_dim, resize=self._resize or "stretch", pooling=pooling
            )
        record = self._model.backbone
        if not (name := named or (record and record.name)):
            raise SymNetError(
                "the model does not record its backbone; name the one that made its features with `backbone`"
            )
        return load_backbone(name, self._model.feature_dim, like=record)

    def extractor(self, listing: Listing | None = None) -> Extractor:
        """Where there is no model to follow, a listing with boxes chooses RoI pooling."""
        with self.loading:
            if self._extractor is None:
                device, has_boxes = find_device(self.options.device), listing is not None and listing.boxes is not None
                backbone = self.load_backbone(pooling="box" if has_boxes else "image")
                if has_boxes and backbone.record.pooling != "box":
                    warn("the table's boxes are not used, because the model was trained on whole images")
                self._extractor = Extractor(backbone, device, self.options.cache)
            return self._extractor

    def of_every_image(self, listing: Listing) -> NDArray[np.float32]:
        """Whatever `on_error` says, an image that cannot be read is an error."""
        matrices = []
        for block in self.extractor(listing).blocks(listing, range(len(listing))):
            for fault in block.faults.values():
                raise SymNetError(fault)
            matrices.append(block.features)
        return np.concatenate(matrices)

    def of_readable_images(
        self, listing: Listing, progress: Progress, rows: Sequence[int] | None = None
    ) -> Iterator[tuple[list[int], NDArray[np.float32]]]:
        """Some rows and their features at a time. `on_error` decides about the other rows."""
        rows = range(len(listing)) if rows is None else rows
        read = skipped = 0
        progress(0, len(rows))
        for block in self.extractor(listing).blocks(listing, rows):
            for fault in block.faults.values():
                require_skipping(self.options.on_error, fault, "images")
                warn(f"skipped an image: {fault}")
            read, skipped = read + len(block.rows), skipped + len(block.faults)
            progress(read + skipped, len(rows))
            if block.rows:
                yield block.rows, block.features
        if rows and not read:
            raise SymNetError(f"none of the {len(rows):,} images could be read; check their paths")

    def opened(self, source: FeaturesOrPath) -> tuple[Features, BackboneRecord | None]:
        """Stored features, and the backbone that made them if that is known."""
        features = open_features(source, None if self._model is None else self._model.feature_dim)
        if features.notes is not None and features.notes.backbone is not None:
            return features, self.checked_record(features.notes.backbone, features.path)
        if self._model is not None or not self.has_a_backbone_in_mind:
            return features, None
        if not self.options.backbone:
            raise SymNetError(f"`resize` says how a backbone made {features.path}, so it needs `backbone`")
        return features, self.load_backbone(features.matrix.shape[1]).record

    def checked_record(self, noted: dict[str, Any], path: StrPath) -> BackboneRecord:
        """The backbone that a feature file's notes name, which must agree with the model and the options."""
        try:
            record = BackboneRecord(**noted)
        except TypeError as error:
            raise SymNetError(f"{notes_path(path)} is damaged; extract the features again, or delete it") from error
        if self._model is None:
            if recorded_name(self.options.backbone or record.name) != record.name:
                raise SymNetError(f"{path} came from {record}, which `backbone` cannot change")
            if self._resize not in (None, record.resize):
                raise SymNetError(f"{path} came from {record}, which `resize` cannot change")
        elif self._model.backbone and not self._model.backbone.matches(record):
            raise SymNetError(
                f"{path} came from {record}, but the model was trained on {self._model.backbone}; extract again"
            )
        return record
