"""Gets a workflow its labelled data, with features from a file, from memory or from images."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from symnet_fast.backbones.backbone import load_backbone
from symnet_fast.backbones.extractor import Block, Extractor
from symnet_fast.backbones.spec import BackboneSpec, checked_record
from symnet_fast.backbones.text_tower import require_text_tower
from symnet_fast.datasets.classes import ClassTable
from symnet_fast.datasets.dataset import Dataset, Labels
from symnet_fast.datasets.digests import image_digest
from symnet_fast.datasets.label_tables import one_row_an_image
from symnet_fast.datasets.labels import dataset_of, read_class_labels, read_splits, with_features
from symnet_fast.datasets.layouts import read_labels
from symnet_fast.errors import SymNetError, log, quoted, without_library_noise
from symnet_fast.faults import Skips
from symnet_fast.features.listing import Listing, in_table
from symnet_fast.features.matrices import Features
from symnet_fast.files import is_path
from symnet_fast.model.config import BackboneRecord
from symnet_fast.options.choices import SPLITS
from symnet_fast.options.configs import LabelledData, Reading
from symnet_fast.options.shared import FeaturesOrPath
from symnet_fast.progress import Progress, silent
from symnet_fast.released.features import with_ids_of
from symnet_fast.sources.kinds import holds_features, label_needs
from symnet_fast.sources.opening import of_listing, open_features
from symnet_fast.sources.source import Source
from symnet_fast.tables.container import batched
from symnet_fast.tables.frames import as_arrow
from symnet_fast.tables.opening import open_table
from symnet_fast.tables.table import Table
from symnet_fast.zsl.evaluation import ClassImages

_ROWS_A_THREAD = 32  # between two reports of progress


def labelled(
    data: LabelledData,
    backbone: BackboneSpec,
    progress: Progress = silent,
    only_split: str | None = None,
    classes: ClassTable | None = None,
    uses_splits: bool = True,
    vet: Callable[[Dataset], object] = silent,
    extractor: Extractor | None = None,
    wanted: Callable[[Table], Sequence[int]] | None = None,
) -> tuple[Dataset, BackboneRecord | None]:
    """Returns a data set, and its backbone if that is known. Data with no splits is all `only_split`, or else train.

    Photos outside `only_split` are not read, and get zeros. `vet` may refuse the labels before any photo is read.
    An `extractor` of the same backbone spares loading that again. `wanted` chooses among the table's rows.
    """
    default_split = (only_split or "train") if uses_splits else None
    on_error = data.reading.on_error
    labels, features, record = labels_and_features(data, backbone, classes, uses_splits)
    chosen = labels.table if wanted is None else labels.table.only(wanted(labels.table))
    if features is not None:  # which may follow the whole table, row for row
        labels = replace(labels, table=replace(labels.table, faults=chosen.faults))
        dataset = with_features(labels, features, default_split, on_error)
        if wanted is not None:
            dataset = dataset.rows(np.isin(np.asarray(dataset.lines), chosen.lines))
    else:
        _require_photos(labels, data, backbone)
        table, _ = one_row_an_image(labels, chosen.only(chosen.sound_rows(on_error)))
        splits = read_splits(table, default_split)
        with without_library_noise():  # the real data set will warn
            vet(dataset_of(labels, table, np.empty((len(table), 0), np.float32), splits))
        extractor = extractor or Extractor(backbone)
        dataset, record = _from_photos(labels, table, splits, only_split, extractor, on_error, progress)
    return replace(dataset, stage_widths=record.stage_widths if record else ()), record


def labels_and_features(
    data: LabelledData, backbone: BackboneSpec, classes: ClassTable | None = None, uses_splits: bool = True
) -> tuple[Labels, Features | None, BackboneRecord | None]:
    """Returns the labels, any features that serve in place of their photos, and the backbone of those if known."""
    if (given := features_given(data)) is not None:
        if data.features is None:
            _mention_feature_column(data)
        features, record = opened_features(given, backbone)
        labels = read_labels(data, features.provenance is not None, classes, uses_splits)
        return labels, with_ids_of(labels.table, features), record
    labels = read_labels(data, True, classes, uses_splits)
    if _takes_feature_column(labels.table, data, backbone):
        _mention_feature_column(data)
        features, record = opened_features(data.source, backbone)
        return labels, replace(features, provenance=None), record  # each row has its own, whatever its id
    if len(cached := _cached_features(labels, backbone)) == 1:
        return labels, *opened_features(cached[0], backbone)
    return labels, None, None


def _from_photos(
    labels: Labels,
    table: Table,
    splits: NDArray[np.str_],
    only_split: str | None,
    extractor: Extractor,
    on_error: str,
    progress: Progress,
) -> tuple[Dataset, BackboneRecord]:
    listing = in_table(table, on_error)
    engine = extractor.load(listing)
    listing.require_pooling(engine.record.pooling)
    if extractor.spec.needs_text_tower:
        require_text_tower(engine.record)
    is_lacking = np.isin(splits, only_split or SPLITS)
    wanted = np.flatnonzero(is_lacking)
    matrix = np.zeros((len(table), engine.feature_dim), np.float32)
    digests = np.zeros(len(table), np.int64)
    for first, block in extracted(extractor, of_listing(listing.only(wanted.tolist())), on_error, progress):
        rows = wanted[first:][block.rows]
        matrix[rows] = block.features
        is_lacking[rows] = False
        if listing.is_of_files:
            digests[rows] = [image_digest(listing, row) for row in rows]
    if is_lacking.any():
        table, matrix, splits = table.only(np.flatnonzero(~is_lacking)), matrix[~is_lacking], splits[~is_lacking]
    dataset = dataset_of(labels, table, matrix, splits)
    return replace(dataset, image_digests=digests[~is_lacking] if listing.is_of_files else None), engine.record


def extracted(extractor: Extractor, source: Source, on_error: str, progress: Progress) -> Iterator[tuple[int, Block]]:
    """Yields the features of a source's photos, each block with the number of its first row."""
    read = 0
    progress(0, source.rows)

    def short_listings() -> Iterator[Listing]:
        for _, listing in source.listings():
            listing.require_pooling(extractor.load(listing).record.pooling)
            yield from map(listing.only, batched(range(len(listing)), _ROWS_A_THREAD * torch.get_num_threads()))

    with Skips(on_error, has_photos=True) as skips, closing(extractor.blocks(short_listings())) as blocks:
        for block in blocks:
            first = read + len(skips)
            skips.add(*block.faults.values())
            read += len(block.rows)
            progress(read + len(skips), source.rows)
            yield first, block
    if source.rows and not read:
        raise SymNetError(f"none of the {source.rows:,} images could be read; check their paths")


def opened_features(source: FeaturesOrPath, backbone: BackboneSpec) -> tuple[Features, BackboneRecord | None]:
    """Returns stored features, and the backbone that made them if that is known."""
    features = open_features(source, backbone.feature_dim)
    if features.provenance is not None and features.provenance.backbone is not None:
        return features, checked_record(backbone, features.provenance.backbone, features.path)
    if backbone.feature_dim is not None or not backbone.is_chosen:
        return features, None
    if not backbone.request.backbone:
        option = "stages" if backbone.request.stages else "resize"
        raise SymNetError(f"`{option}` says how a backbone made {features.path}, so it needs `backbone`")
    return features, load_backbone(replace(backbone, feature_dim=features.matrix.shape[1])).record


class RowNames(NamedTuple):
    ids: list[str]
    pictures: Listing | None


def row_names(data: LabelledData, rows: Dataset) -> RowNames:
    """What the user calls each row: its id, or else its image, or else its place in the table."""
    assert rows.lines is not None
    with without_library_noise():  # the table has been read once
        try:
            table = read_labels(data, True).table
        except SymNetError:  # with features, nothing has required its keys to be sound
            table = read_labels(data, False).table
        place = {line: row for row, line in enumerate(table.lines)}
        table = replace(table.only(place[line] for line in rows.lines.tolist()), faults={})
        pictures = in_table(table, "skip") if "image" in table.columns else None
    ids = table.columns.get("id") or (pictures.ids if pictures else [""] * len(table))
    return RowNames([id_ or table.name_of(row) for row, id_ in enumerate(ids)], pictures)


def features_given(data: LabelledData) -> FeaturesOrPath | None:
    """A table in memory may have them as a column."""
    if data.features is not None or is_path(data.source):
        return data.features
    table = as_arrow(data.source)
    return table.select(["features"]) if holds_features(open_table(table), label_needs(data.reading)) else None


def class_images(
    data: LabelledData,
    backbone: BackboneSpec,
    progress: Progress,
    only_split: str | None = None,
    classes: ClassTable | None = None,
) -> ClassImages:
    """`classes` serves where the options have none."""
    table = read_class_labels(data, classes)
    dataset, record = labelled(data, backbone, progress, only_split, table)
    rows = table.rows_of(dataset.objects)[dataset.object]
    return ClassImages(data.features_name, table, dataset.features, rows, dataset.split == "test", record)


def _takes_feature_column(table: Table, data: LabelledData, backbone: BackboneSpec) -> bool:
    """Says whether the table's own column of features serves. If its photos do instead, a note says so."""
    if "features" not in table.header or not holds_features(open_table(data.source), label_needs(Reading())):
        return False
    # A new model would record the backbone that the user chose as the vectors' maker, which it may not be.
    chooses_backbone = backbone.feature_dim is None and backbone.is_chosen
    if "image" in table.columns and (data.reading.images or chooses_backbone):
        log.info(f"note: the photos of {data.name} serve, not its column 'features'; to use that, give `features`")
        return False
    return True


def _mention_feature_column(data: LabelledData) -> None:
    log.info(f"note: the column 'features' of {data.name} serves, not any photos; to use those, rename the column")


def _cached_features(labels: Labels, backbone: BackboneSpec) -> Sequence[Path]:
    """Returns a benchmark's own, unless it has photos, and a backbone is known or asked for."""
    return [] if "image" in labels.table.columns and backbone.is_chosen else labels.cached_features


def _require_photos(labels: Labels, data: LabelledData, backbone: BackboneSpec) -> None:
    """Refuses labels that have no features, if the user must choose some, or there are no photos to make them from."""
    if cached := _cached_features(labels, backbone):
        names = quoted([path.name for path in cached])
        raise SymNetError(f"{cached[0].parent} has the cached features {names}; choose one with `features`")
    table = labels.table
    if "image" in table.columns:
        return
    columns = f" among {quoted(list(table.others))}" if table.others else ""
    raise SymNetError(
        f"{data.name} has no image column{columns}; add one with each image's path, "
        "make the paths with `images='photos/{id}.jpg'`, or give `features`"
    )
