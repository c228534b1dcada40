"""Gets features, from images or from a file, and holds both to a model's backbone."""

import threading
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from symnet_fast.backbones.backbone import Backbone, load_backbone
from symnet_fast.backbones.engine import Engine
from symnet_fast.backbones.engines import choose_engine
from symnet_fast.backbones.extractor import Extractor, are_few
from symnet_fast.backbones.pretrained import NAMED_CHOICES, choice_of
from symnet_fast.errors import SymNetError, log
from symnet_fast.features.boxes import use_whole_images
from symnet_fast.features.listing import Listing
from symnet_fast.features.matrices import Features, open_features
from symnet_fast.features.notes import notes_path
from symnet_fast.files import StrPath
from symnet_fast.model.config import BackboneRecord
from symnet_fast.ops.backends import find_device
from symnet_fast.options.configs import BackboneRequest
from symnet_fast.options.shared import FeaturesOrPath
from symnet_fast.progress import Progress
from symnet_fast.skips import Skips


class TakesFeatures(Protocol):
    @property
    def feature_dim(self) -> int: ...

    @property
    def backbone(self) -> BackboneRecord | None: ...


class FeatureReader:
    """A model's own backbone is used, and the option `backbone` then says where it is.

    It loads when an image first needs it, and stays loaded. A pickle leaves it out.
    """

    def __init__(self, options: BackboneRequest, model: TakesFeatures | None = None, _: None = None) -> None:
        self.options, self._model, self._resize, self._stages = options, model, options.resize, options.stages
        self._extractor: Extractor | None = None
        self.loading = threading.Lock()
        if model is not None and model.backbone is not None:
            self._require_same_choices(model.backbone, "the model was trained on")

    def __reduce__(self) -> tuple[Any, ...]:
        return FeatureReader, (self.options, self._model)

    @property
    def has_a_backbone_in_mind(self) -> bool:
        return bool(self.options.backbone or self._resize or self._stages or (self._model and self._model.backbone))

    @property
    def engine_facts(self) -> tuple[str | None, str | None]:
        """What runs the backbone and in which precision, once it is loaded."""
        if self._extractor is None:
            return None, None
        return self._extractor.engine.name, self._extractor.engine.precision

    def load_backbone(self, feature_dim: int | None = None, pooling: str = "image") -> Backbone:
        """A copy of its own."""
        named, record = self.options.backbone, self._model.backbone if self._model else None
        if self._model is not None:
            feature_dim = self._model.feature_dim
            if not (named or record):
                raise SymNetError(
                    "the model does not record its backbone; name the one that made its features with `backbone`"
                )
        name = named or (record.name if record else None)
        default = NAMED_CHOICES["fast"]  # not through its name, which a folder could take
        return load_backbone(
            name or default.name,
            feature_dim,
            like=record,
            resize=self._resize or "stretch",
            pooling=pooling if self._model is None else "image",
            stages=self._stages or (name is None and default.stages),
            jpeg_margin=1 if self._model is None else 2,  # a model with no record may have learnt from either
        )

    def extractor(self, listing: Listing | None = None) -> Extractor:
        """Where there is no model to follow, a listing with boxes chooses RoI pooling."""
        with self.loading:
            if self._extractor is None:
                few = listing is None or are_few(len(listing))
                self._extractor = Extractor(self._engine_for(listing, few), self.options.cache, few)
        if listing and listing.table and listing.boxes and self._extractor.record.pooling != "box":
            cause = "the model was not trained on boxes; cut them out as images, or train on a table with boxes"
            use_whole_images(listing.table, listing.boxes, cause)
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
        self, listing: Listing, on_error: str, progress: Progress, rows: Sequence[int] | None = None
    ) -> Iterator[tuple[list[int], NDArray[np.float32]]]:
        """Some rows and their features at a time. `on_error` decides about the other rows."""
        rows = range(len(listing)) if rows is None else rows
        read = 0
        progress(0, len(rows))
        with Skips(on_error, of_images=True) as skips:
            for block in self.extractor(listing).blocks(listing, rows):
                for fault in block.faults.values():
                    skips.add(fault)
                progress((read := read + len(block.rows)) + len(skips), len(rows))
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
            option = "stages" if self._stages else "resize"
            raise SymNetError(f"`{option}` says how a backbone made {features.path}, so it needs `backbone`")
        return features, self.load_backbone(features.matrix.shape[1]).record

    def checked_record(self, noted: dict[str, Any], path: StrPath) -> BackboneRecord:
        """The backbone that a feature file's notes name, which must agree with the model and the options."""
        try:
            record = BackboneRecord(**noted)
        except TypeError as error:
            raise SymNetError(f"{notes_path(path)} is damaged; extract the features again, or delete it") from error
        if self._model is None:
            choice = choice_of(self.options.backbone) if self.options.backbone else None
            if choice and (choice.name != record.name or (choice.stages and not record.stages)):
                raise SymNetError(f"{path} came from {record}, which `backbone` cannot change")
            self._require_same_choices(record, f"{path} came from")
        elif self._model.backbone and not self._model.backbone.matches(record):
            raise SymNetError(
                f"{path} came from {record}, but the model was trained on {self._model.backbone}; "
                "extract them again with `like`"
            )
        return record

    def _require_same_choices(self, record: BackboneRecord, origin: str) -> None:
        if self._resize not in (None, record.resize):
            raise SymNetError(f"{origin} {record}, which `resize` cannot change")
        if self._stages and not record.stages:
            raise SymNetError(f"{origin} {record}, which `stages` cannot change")

    def _engine_for(self, listing: Listing | None, alone: bool) -> Engine:
        options, has_boxes = self.options, listing is not None and listing.boxes is not None
        load = partial(self.load_backbone, pooling="box" if has_boxes else "image")
        engine = choose_engine(load, self._unchanging_record(), find_device(options.device), options.precision, alone)
        log.info(f"The backbone {engine.record.name} runs on {engine.name}, in {engine.precision}.")
        return engine

    def _unchanging_record(self) -> BackboneRecord | None:
        """The model's, if it names a backbone on the hub. A folder may have changed, so it is always checked."""
        record = self._model.backbone if self._model else None
        if record and record.probe and not self.options.backbone and not Path(record.name).is_absolute():
            return record
        return None
