"""From a query and a collection of features or images to its best matches, as a stream."""

import heapq
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from symnet_fast.backbones.extractor import Extractor
from symnet_fast.backbones.spec import checked_record, resolve_backbone
from symnet_fast.errors import SymNetError, warn
from symnet_fast.features.listing import Listing, as_given, list_images
from symnet_fast.files import StrPath, is_path
from symnet_fast.formats.suffixes import IMAGES, has_suffix
from symnet_fast.formats.writers import require_record_format, write_rows
from symnet_fast.options.configs import BackboneRequest, Candidates, Compute, Reading
from symnet_fast.progress import Progress
from symnet_fast.reporting.sheets import MOST_TILES, draw_sheet, require_sheet, thumbnails
from symnet_fast.runtime.queries import Query
from symnet_fast.skips import Skips
from symnet_fast.streaming.pieces import InputNeeds
from symnet_fast.streaming.pipeline import Pipeline
from symnet_fast.streaming.records import MatchRecords
from symnet_fast.streaming.sources import Source, open_source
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
    source = open_source(collection, InputNeeds(model.feature_dim, named=reading))
    if source.backbone is not None:
        checked_record(extractor.spec, source.backbone, collection)
    if sheet is not None and images is None and not source.of_images:
        raise SymNetError(f"{collection} holds features, so `sheet` needs `images`: the folder or table they came from")
    pictures = None if sheet is None else list_images(images or collection, replace(reading, on_error="skip"))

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
        own, *photos = thumbnails(
            pictures, _rows_of(pictures, [own_id or "", *(str(m["id"]) for m in matches)], source)
        )
        tiles = [(photo, f"{m['rank']}. {m['id']}") for photo, m in zip(photos, matches, strict=True)]
        if like is not None:
            tiles.insert(0, (thumbnails(as_given([example]), [0])[0] if example else own, "query"))
        if blank := sum(picture is None for picture, _ in tiles):
            warn(f"{blank} pictures are missing from {images or collection} or unreadable, so their tiles are blank")
        words = [*wanted, object_ or "", *(f"without {name}" for name in removed), *(f"with {name}" for name in added)]
        draw_sheet(Path(sheet), tiles, " ".join(words).strip())
    return Retrieved(matches, query.backend)


def _scored(
    pipeline: Pipeline, source: Source, most: int, on_error: str, progress: Progress
) -> Iterator[tuple[float, Any]]:
    """Each piece's best."""
    pieces = source.pieces(0, pipeline.rows_at_once(source.of_images))
    with closing(pipeline.stream(pieces)) as stream, Skips(on_error, source.of_images) as skips:
        for piece in stream:
            for fault in piece.faults:
                skips.add(fault)
            best = piece.records.take(np.argsort(-piece.records["score"].to_numpy(), kind="stable")[:most])
            yield from zip(best["score"].to_pylist(), best["id"].to_pylist(), strict=True)
            progress(piece.end, source.rows)


def _find(source: Source, id_: str) -> Listing | NDArray[np.floating]:
    for piece in source.pieces(0, 4096):
        ids = range(piece.first, piece.first + len(piece)) if piece.ids is None else piece.ids.to_pylist()
        with suppress(ValueError):
            row, content = list(map(str, ids)).index(id_), piece.content
            return content.part(row, row + 1) if isinstance(content, Listing) else content[row : row + 1]
    raise SymNetError(f"`like={id_!r}` is neither an image file nor an id in the collection")


def _rows_of(pictures: Listing, ids: list[str], source: Source) -> list[int | None]:
    """By id or by file name; features with no ids follow the pictures row for row."""
    if source.has_ids:
        stems = Counter(Path(name).stem for name in pictures.names)
        rows = {stem: row for row, name in enumerate(pictures.names) if stems[stem := Path(name).stem] == 1}
        rows |= {id_: row for row, id_ in enumerate(pictures.ids)}
    elif len(pictures) == source.rows:
        rows = {id_: int(id_) for id_ in ids if id_}
    else:
        raise SymNetError(
            f"the {source.rows:,} rows of features have no ids, and `images` lists {len(pictures):,} images"
        )
    return list(map(rows.get, ids))
