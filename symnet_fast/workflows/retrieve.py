"""From a query and a collection of features or images to its best matches, as a stream."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from symnet_fast.backbones.extractor import Extractor
from symnet_fast.backbones.spec import checked_record, resolve_backbone
from symnet_fast.errors import SymNetError, warn
from symnet_fast.faults import Skips
from symnet_fast.features.listing import Listing, as_given
from symnet_fast.files import StrPath, is_path
from symnet_fast.formats.suffixes import IMAGES, has_suffix
from symnet_fast.options.configs import BackboneRequest, Candidates, Compute, Reading
from symnet_fast.progress import Progress
from symnet_fast.reporting.sheets import MOST_TILES, draw_sheet, require_sheet, thumbnails
from symnet_fast.runtime.queries import Query
from symnet_fast.sources.opening import open_source
from symnet_fast.sources.source import Needs, Source
from symnet_fast.storage import is_url
from symnet_fast.streaming.pipeline import Pipeline
from symnet_fast.streaming.records import MatchRecords
from symnet_fast.tables.writers import require_record_format, write_rows
from symnet_fast.tagging.models import ModelOrPath, open_symnet


@dataclass(frozen=True)
class Retrieved:
    """What a search found.

    Attributes:
        matches: A dict with `rank`, `id` and `score` for each image, best first.
        backend: The backend that ran.
    """

    matches: list[dict[str, Any]]
    backend: str


class Search(NamedTuple):
    """Either attributes and an object, or an example with attributes to remove and add."""

    attributes: list[str]
    object: str | None
    like: StrPath | int | None
    removed: list[str]
    added: list[str]
    distance_only: bool
    candidates: Candidates


class Outputs(NamedTuple):
    top_k: int
    table: StrPath | None
    sheet: StrPath | None
    images: StrPath | None  # behind the collection's features


def run(
    model_or_path: ModelOrPath,
    collection: StrPath,
    search: Search,
    reading: Reading,
    request: BackboneRequest,
    compute: Compute,
    outputs: Outputs,
    progress: Progress,
) -> Retrieved:
    wanted, object_, like, removed, added, distance_only, candidates = search
    top_k, out, sheet, images = outputs
    if bool(wanted or object_) == (like is not None) or (like is None and (removed or added or distance_only)):
        raise SymNetError("search either by `attribute` and `object`, or by `like` with `remove` and `add`")
    if top_k < 1 or (sheet is not None and top_k > MOST_TILES):
        raise SymNetError(f"`top_k` must be at least 1, and with `sheet` at most {MOST_TILES}, got {top_k}")
    example = Path(like) if is_path(like) and has_suffix(Path(like), IMAGES) and Path(like).is_file() else None
    if out is not None:
        require_record_format(Path(out))
    if sheet is not None:
        require_sheet(sheet, ())

    model = open_symnet(model_or_path)
    extractor = Extractor(resolve_backbone(request, model))
    query = Query(
        model,
        [*wanted, *removed, *added],
        compute.device,
        compute.precision,
        compute.backend,
        candidates.world,
        candidates.unseen_share,
    )
    source = open_source(collection, Needs(reading, model.feature_dim, has_backbone=bool(extractor.spec.name)))
    if source.backbone is not None:
        checked_record(extractor.spec, source.backbone, collection)
    if sheet is not None and images is None and not source.has_photos:
        raise SymNetError(f"{collection} holds features, so `sheet` needs `images`: the folder or table they came from")
    pictures = (
        None
        if sheet is None
        else open_source(images or collection, Needs(replace(reading, on_error="skip"), only="photos"))
    )

    if like is None:
        score, own_id = query.matching(object_), None
    else:
        found = as_given([example]) if example else _find(source, str(like))
        features = extractor.features(found) if isinstance(found, Listing) else found
        score, own_id = query.like(features, len(removed), distance_only), None if example else str(like)
    pipeline = Pipeline(MatchRecords(score), query.device, extractor, reading.on_error)
    others = (
        match for match in _scored(pipeline, source, top_k + 1, reading.on_error, progress) if str(match[1]) != own_id
    )
    best = heapq.nlargest(top_k, others, key=lambda match: match[0])
    if not best:
        raise SymNetError(f"{collection} has no other image that could be scored")
    matches = [{"rank": rank, "id": id_, "score": value} for rank, (value, id_) in enumerate(best, start=1)]
    if out is not None:
        write_rows(Path(out), matches)
    if sheet is not None and pictures is not None:
        own, *photos = _thumbnails(pictures, [own_id or "", *(str(match["id"]) for match in matches)], source)
        tiles = [(photo, f"{m['rank']}. {m['id']}") for photo, m in zip(photos, matches, strict=True)]
        if like is not None:
            tiles.insert(0, (thumbnails(found, [0])[0] if isinstance(found, Listing) else own, "query"))
        if blank := sum(picture is None for picture, _ in tiles):
            warn(f"{blank} pictures are missing from {images or collection} or unreadable, so their tiles are blank")
        words = [*wanted, object_ or "", *(f"without {name}" for name in removed), *(f"with {name}" for name in added)]
        draw_sheet(Path(sheet), tiles, " ".join(words).strip())
    return Retrieved(matches, query.backend)


def _scored(
    pipeline: Pipeline, source: Source, most: int, on_error: str, progress: Progress
) -> Iterator[tuple[float, Any]]:
    """Each batch's best."""
    batches = source.batches(0, pipeline.rows_at_once(source.has_photos))
    with closing(pipeline.stream(batches)) as stream, Skips(on_error, source.has_photos) as skips:
        for batch in stream:
            skips.add(*batch.faults)
            best = batch.records.take(np.argsort(-batch.records["score"].to_numpy(), kind="stable")[:most])
            yield from zip(best["score"].to_pylist(), best["id"].to_pylist(), strict=True)
            progress(batch.end, source.rows)


def _find(source: Source, id_: str) -> Listing | NDArray[np.floating]:
    for batch in source.batches():
        ids = range(batch.first, batch.first + len(batch)) if batch.ids is None else batch.ids.to_pylist()
        with suppress(ValueError):
            row, content = list(map(str, ids)).index(id_), batch.content
            return content.only([row]) if isinstance(content, Listing) else content[row : row + 1]
    if is_url(id_):
        return as_given([id_], may_fetch=True)
    raise SymNetError(f"`like={id_!r}` is neither an image file nor an id in the collection")


def _thumbnails(pictures: Source, ids: list[str], source: Source) -> list[Image.Image | None]:
    """Finds them by id or by file name. Features with no ids follow the pictures row for row."""
    if not source.has_ids and pictures.rows != source.rows:
        raise SymNetError(
            f"the {source.rows:,} rows of features have no ids, and `images` lists {pictures.rows:,} images"
        )
    wanted, by_id, by_stem = set(ids), dict[str, Listing](), defaultdict[str, list[Listing]](list)
    for first, listing in pictures.listings():
        for row, id_ in enumerate(listing.ids if source.has_ids else map(str, range(first, first + len(listing)))):
            if id_ in wanted:
                by_id[id_] = listing.only([row])
            if source.has_ids and (stem := Path(listing.names[row]).stem) in wanted:
                by_stem[stem].append(listing.only([row]))
    found = {stem: photos[0] for stem, photos in by_stem.items() if len(photos) == 1} | by_id
    return [thumbnails(found.get(id_), [0])[0] for id_ in ids]
