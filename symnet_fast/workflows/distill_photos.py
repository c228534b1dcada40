"""Reads the photos of `distill`: those that are held out, and the lessons, which show none of those pictures."""

import hashlib
from array import array
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from symnet_fast.backbones.extractor import Extractor
from symnet_fast.datasets.dataset import Dataset
from symnet_fast.datasets.digests import image_digest
from symnet_fast.datasets.unlabelled import without_unlabelled_train_rows
from symnet_fast.datasets.vocabulary import known_labels
from symnet_fast.distilling.lessons import Pixels, RecordFile, decoded
from symnet_fast.distilling.lookalikes import Lookalikes, thumbnails_of
from symnet_fast.distilling.targets import Targets, targets_of, with_labels
from symnet_fast.errors import SymNetError, log, quoted, warn
from symnet_fast.faults import Skips
from symnet_fast.features.listing import Listing
from symnet_fast.options.configs import LabelledData
from symnet_fast.progress import Progress
from symnet_fast.sources.source import Source
from symnet_fast.tagging.symnet_task import SymNetTask
from symnet_fast.training.batches import Taught
from symnet_fast.workflows.held_out import require_trainable, with_calibration_rows
from symnet_fast.workflows.inputs import labelled, row_names

_UNLEARNT = "unlearnt"  # the split of a train row that is set aside
_PHOTOS_AT_ONCE = 256
_FEWEST_PHOTOS = 20  # to distill from with no labels
_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.12, 2000  # of those, half to choose and calibrate on, and half to measure on


@dataclass(frozen=True)
class Examples:
    """Rows with labels, or with the teacher's tags in their place. Their features are the teacher's."""

    given: Dataset  # with the user's splits
    held: Dataset  # with enough val rows to calibrate on. Only its train rows are learnt from


class Gathering:
    """Fills two files: one with the pixels of all the examples, and one with the lessons."""

    def __init__(
        self, task: SymNetTask, extractor: Extractor, side: int, files: list[RecordFile], progress: Progress
    ) -> None:
        self.example_pixels, self.lessons = files
        self.image_digests = array("q")  # of the lessons that are files
        self.digest = hashlib.sha256()  # of the lessons' pixels and labels
        self.labelled_lessons = 0  # which come first
        self._task = task
        self._extractor = extractor
        self._side = side
        self._progress = progress
        self._thumbnails: list[torch.Tensor] = []
        self._example_digests: set[bytes] = set()
        # Thresholds for new pairs are set on val pairs that no train row has. If the teacher has trained on those, its
        # tags would teach them better than any new pair, and the thresholds would be too low.
        self._untaught_pairs = np.zeros(task.model.seen_pairs.shape, bool)

    def labelled_examples(self, data: LabelledData, seed: int) -> Examples:
        """Their train rows become the first lessons."""
        log.info(f"The teacher reads the photos of {data.name}.")
        teacher = self._task.model
        wanted = without_unlabelled_train_rows if data.vocabulary else None
        vet = partial(self._known, data=data)
        dataset, _ = labelled(
            data, self._extractor.spec, self._progress, vet=vet, extractor=self._extractor, wanted=wanted
        )
        given = self._known(dataset, data)
        is_left_out = (dataset.split != "train") & ~np.isin(dataset.lines, given.lines)  # type: ignore[arg-type]
        left_out = [thumbnails_of(pixels) for _, pixels in self._photos_of(dataset.rows(is_left_out), data)]
        readable = []
        for places, pixels in self._photos_of(given, data):
            readable += places
            self._add_examples(pixels)
        given, thumbnails = given.rows(np.array(readable)), torch.cat(self._thumbnails)
        given = _without_lookalikes(given, thumbnails, left_out)
        held = _without_lookalikes(with_calibration_rows(given, data.name, seed), thumbnails, left_out)
        self._held_out = Lookalikes(_held_out_of(held, thumbnails, left_out))
        if held.kind == "pairs" and not teacher.is_from_names:
            teacher_saw = teacher.seen_pairs.cpu().numpy()
            self._untaught_pairs = held.pairs_in("val") & ~held.pairs_in("train") & teacher_saw
        require_trainable(held, data.name)
        learnt = np.flatnonzero(held.split == "train")
        for rows in np.split(learnt, range(_PHOTOS_AT_ONCE, len(learnt), _PHOTOS_AT_ONCE)):
            self._add_lessons(self.example_pixels.read(rows)["pixels"], self.targets_of_examples(held.rows(rows)))
        self.digest.update(held.attribute[learnt].tobytes() + held.object[learnt].tobytes())
        self.labelled_lessons = len(learnt)
        return Examples(given, held)

    def tagged_examples(self, source: Source, seed: int) -> Examples:
        """Holds out some of the photos, with the teacher's tags. Any fault is told of when all of them are read."""
        too_few = SymNetError(f"with no `labels`, distilling needs at least {_FEWEST_PHOTOS} photos that can be read")
        if source.rows < _FEWEST_PHOTOS:
            raise too_few
        count = min(max(round(_HELD_OUT_SHARE * source.rows), _FEWEST_PHOTOS // 2), _MOST_HELD_OUT)
        chosen = np.sort(np.random.default_rng(seed).choice(source.rows, count, replace=False))
        log.info(f"The teacher tags {count:,} photos that are held out.")
        blocks = [np.empty((0, self._task.model.feature_dim), np.float32)]
        for first, listing in source.listings():
            rows = chosen[(chosen >= first) & (chosen < first + len(listing))] - first
            for part in listing.only(rows.tolist()).in_parts(_PHOTOS_AT_ONCE):
                readable, pixels, _ = decoded(part, self._side)
                if not readable:
                    continue
                block = self._extractor.block(part.only(readable))
                blocks.append(block.features)
                self._add_examples(pixels[block.rows])
                self._progress(len(self.example_pixels), count)
        features = np.concatenate(blocks)
        if len(features) < 2:
            raise too_few
        self._held_out = Lookalikes(torch.cat(self._thumbnails))
        tagged = replace(self._with_teachers_tags(features), split=np.resize(["val", "test"], len(features)))
        return Examples(tagged, tagged)

    def add_photos(self, source: Source, on_error: str) -> Listing:
        """Makes a lesson of each photo that is no example and looks like no held-out one. Returns some sound photos."""
        log.info(f"The teacher tags the {source.rows:,} photos to learn from.")
        done = held_out = untaught = 0
        sound = None
        with Skips(on_error, has_photos=True) as skips:
            for listing in (part for _, whole in source.listings() for part in whole.in_parts(_PHOTOS_AT_ONCE)):
                listing.require_pooling("image")
                self._progress(done, source.rows)
                done += len(listing)
                readable, pixels, faults = decoded(listing, self._side)
                skips.add(*faults)
                if not readable:
                    continue
                sound = sound or listing.only(readable)
                is_held_out = self._held_out.among(thumbnails_of(pixels))
                held_out += int(is_held_out.sum())
                new = np.flatnonzero(~is_held_out & [_digest_of(one) not in self._example_digests for one in pixels])
                photos = listing.only([readable[place] for place in new])
                if not len(photos):
                    continue
                block = self._extractor.block(photos)
                skips.add(*block.faults.values())
                targets = self._targets_of(block.features)
                is_taught = ~self._untaught_pairs[targets.attributes.argmax(axis=1), targets.objects.argmax(axis=1)]
                untaught += int((~is_taught).sum())
                rows = np.array(block.rows, np.int64)[is_taught]
                self._add_lessons(pixels[new[rows]], Targets(*(values[is_taught] for values in targets)))
                if photos.is_of_files:
                    self.image_digests.extend(image_digest(photos, row) for row in rows)
        if sound is None:
            raise SymNetError(f"none of the {source.rows:,} photos could be read; check their paths")
        if held_out:
            log.info(f"note: {held_out:,} of them are not learnt from, because they look like held-out photos")
        if untaught:
            log.info(f"note: {untaught:,} are not learnt from, because their pairs stand for new ones in calibration")
        if len(self.lessons) < 2:
            raise SymNetError("all the photos look like the held-out ones, so none is left to learn from")
        return sound

    def targets_of_examples(self, rows: Dataset) -> Targets:
        return with_labels(self._targets_of(rows.features), rows)

    def _photos_of(self, rows: Dataset, data: LabelledData) -> Iterator[tuple[list[int], Pixels]]:
        """Yields the rows that can be read, with their pixels. A table of features may name photos that cannot."""
        if not len(rows):
            return
        if (pictures := row_names(data, rows).pictures) is None:
            raise SymNetError(f"{data.name} has no photos, which a student needs; add an image column, or `images`")
        first = 0
        with Skips(data.reading.on_error, has_photos=True) as skips:
            for listing in pictures.in_parts(_PHOTOS_AT_ONCE):
                readable, pixels, faults = decoded(listing, self._side)
                skips.add(*faults)
                yield [first + row for row in readable], pixels
                first += len(listing)
        if len(skips) == len(rows):
            raise SymNetError(f"none of the photos of {data.name} could be read; check their paths")

    def _targets_of(self, features: NDArray[np.floating]) -> Targets:
        return targets_of(self._task.model, self._task.scorer, features)

    def _add_examples(self, pixels: Pixels) -> None:
        self.example_pixels.add(pixels=pixels)
        self._thumbnails.append(thumbnails_of(pixels))
        self._example_digests.update(map(_digest_of, pixels))

    def _add_lessons(self, pixels: Pixels, targets: Targets) -> None:
        self.lessons.add(pixels=pixels, **targets._asdict())
        self.digest.update(pixels.tobytes())

    def _known(self, dataset: Dataset, data: LabelledData) -> Dataset:
        """Returns the rows in the teacher's vocabulary, which is also the student's."""
        teacher = self._task.model
        self._task.require_kind(dataset, data)
        known, _, lacking = known_labels(dataset, teacher.attributes, teacher.objects)
        known = known.in_vocabulary(teacher.attributes, teacher.objects, teacher.groups)
        lacking_names = list(filter(None, [*lacking, *known.objects[len(teacher.objects) :]]))
        known = replace(known.rows(known.object < len(teacher.objects)), objects=teacher.objects)
        if lacking_names:
            left_out = len(dataset) - len(known)
            warn(f"the teacher lacks the labels {quoted(lacking_names)}, so they and {left_out:,} rows are left out")
        require_trainable(known, data.name)
        return known

    def _with_teachers_tags(self, features: NDArray[np.float32]) -> Dataset:
        teacher = self._task.model
        tagged = Taught(features, *self._targets_of(features)[:2]).likeliest(teacher)
        if teacher.kind != "pairs":
            return tagged
        best = self._task.rank(features, 1)  # which also weighs the pairs' prior
        attribute, object_ = (indices[:, 0].long().cpu().numpy() for indices in (best.attributes, best.objects))
        return replace(tagged, attribute=attribute, object=object_)


def _held_out_of(data: Dataset, thumbnails: torch.Tensor, others: list[torch.Tensor]) -> torch.Tensor:
    is_held_out = ~np.isin(data.split, ("train", _UNLEARNT))
    return torch.cat([thumbnails[torch.from_numpy(is_held_out)], *others])


def _without_lookalikes(data: Dataset, thumbnails: torch.Tensor, others: list[torch.Tensor]) -> Dataset:
    """Sets aside the train rows that look like a held-out row, or like one of the `others`."""
    held_out = _held_out_of(data, thumbnails, others)
    if not len(held_out):
        return data
    is_copy = (data.split == "train") & Lookalikes(held_out).among(thumbnails)
    if is_copy.any():
        log.info(f"note: {is_copy.sum():,} train rows are set aside, because they look like held-out photos")
    return replace(data, split=np.where(is_copy, _UNLEARNT, data.split))


def _digest_of(pixels: Pixels) -> bytes:
    return hashlib.sha256(pixels.tobytes()).digest()[:16]
