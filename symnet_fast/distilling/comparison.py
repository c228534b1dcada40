"""Measures a teacher and its student side by side, and says whether the student is worth taking."""

import time
from typing import Any, NamedTuple

import numpy as np
import torch

from symnet_fast.backbones.extractor import Extractor
from symnet_fast.datasets.dataset import Dataset
from symnet_fast.datasets.digests import are_among
from symnet_fast.errors import without_library_noise
from symnet_fast.features.listing import Listing
from symnet_fast.options.configs import LabelledData
from symnet_fast.tagging.deployed import at_target
from symnet_fast.tagging.symnet_task import SymNetTask

_TARGET_PRECISION = 0.9
_LEAST_SPEED_UP, _LEAST_SHARE_OF_ACCURACY = 2, 0.8
_LEAST_AGREEMENT = 0.6
_TIMED_SECONDS, _MOST_TIMED_PHOTOS = 1.0, 2048


class Side(NamedTuple):
    task: SymNetTask
    extractor: Extractor
    rows: Dataset  # of one split, with the model's own features


def compared(teacher: Side, student: Side, timed_photos: Listing, origin: LabelledData) -> dict[str, Any]:
    """Returns what `symnet distill --json` prints."""
    has_labels = student.task.model.promises_precision
    trained_rows = teacher.task.model.trained_rows
    if has_labels and trained_rows is not None:
        untrained = np.flatnonzero(~are_among(teacher.rows, trained_rows.cpu().numpy()))
        if 2 * len(untrained) >= len(teacher.rows):  # or else the teacher's figures say that they flatter it
            teacher, student = (side._replace(rows=side.rows.rows(untrained)) for side in (teacher, student))
    of_teacher, of_student = (
        figures_of(side.task, side.rows, origin) | speed_of(side.task, side.extractor, timed_photos)
        for side in (teacher, student)
    )
    return {
        "kind": student.task.model.kind,
        "against": "labels" if has_labels else "teacher",
        "split": str(student.rows.split[0]),
        "images": len(student.rows),
        "target_precision": _TARGET_PRECISION,
        "teacher": of_teacher,
        "student": of_student,
        "objections": objections_to(of_student, of_teacher, has_labels),
    }


def figures_of(task: SymNetTask, data: Dataset, origin: LabelledData) -> dict[str, Any]:
    """Returns how well the model tags the rows, which are all of one split. What does not apply to it is None."""
    with without_library_noise():  # the comparison itself tells of rows that a model has trained on
        scored = task.score_split(data, data.split[0], origin)
        figures: dict[str, Any] = {"trained_images": scored.count_trained_rows()}
    figures |= dict.fromkeys(("auc", "accepted", "precision"))
    if (deployed := task.deployed(scored)) is None:
        return figures | {"accuracy": task.figures(scored)["map"]}
    if task.model.kind == "pairs":
        figures["auc"] = task.figures(scored).get("auc")
    whole = deployed.whole
    if not whole.labelled.any():  # no row has a label in every group
        return figures | {"accuracy": deployed.of_kind["attribute"]}
    if whole.accepted and task.model.promises_precision:
        point = at_target(whole, _TARGET_PRECISION)
        figures |= {"accepted": point["coverage"], "precision": point["precision"]}
    return figures | {"accuracy": whole.accuracy}


def speed_of(task: SymNetTask, extractor: Extractor, photos: Listing) -> dict[str, Any]:
    """Times the way from files to tags, with no cache, on ever more photos until that takes long enough."""
    uncached = extractor.without_cache()

    def seconds_for(count: int) -> float:
        sample = photos.only([row % len(photos) for row in range(count)])
        began = time.perf_counter()
        task.tag(uncached.features(sample), 1).scores.cpu()
        return time.perf_counter() - began

    count = 8 * torch.get_num_threads()
    seconds_for(count)
    while (seconds := seconds_for(count)) < _TIMED_SECONDS and count < _MOST_TIMED_PHOTOS:
        count *= 2
    engine = uncached.load()
    return {"photos_a_second": count / seconds, "engine": engine.name, "engine_precision": engine.precision}


def objections_to(student: dict[str, Any], teacher: dict[str, Any], has_labels: bool) -> list[str]:
    """Returns the reasons why the student is not worth taking. A teacher is no measure on rows that it trained on."""
    objections = []
    speed_up = student["photos_a_second"] / teacher["photos_a_second"]
    if speed_up < _LEAST_SPEED_UP:
        objections.append(f"it runs at only {speed_up:.1f} times the teacher's speed")
    if not has_labels:
        if student["accuracy"] < _LEAST_AGREEMENT:
            objections.append(f"it agrees with the teacher only to {student['accuracy']:.0%}")
    elif not teacher["trained_images"] and student["accuracy"] < _LEAST_SHARE_OF_ACCURACY * teacher["accuracy"]:
        objections.append(f"it keeps only {student['accuracy'] / teacher['accuracy']:.0%} of the teacher's accuracy")
    return objections
