"""From a teacher and photos to a small model that holds its own backbone."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from symnet_fast.backbones.backbone import Backbone
from symnet_fast.backbones.engine import Engine, Regions
from symnet_fast.backbones.extractor import Extractor
from symnet_fast.backbones.spec import BackboneSpec, resolve_backbone
from symnet_fast.datasets.dataset import Dataset
from symnet_fast.datasets.digests import digests_of
from symnet_fast.distilling.comparison import Side, compared
from symnet_fast.distilling.lessons import RecordFile
from symnet_fast.distilling.schooling import Schooling, usual_epochs
from symnet_fast.distilling.student import Student, pretrained_student
from symnet_fast.distilling.symnet_on_top import Stage, fit_symnet, without_thresholds
from symnet_fast.errors import SymNetError, log
from symnet_fast.features.boxes import WHOLE_IMAGE
from symnet_fast.file_kinds import FileKind
from symnet_fast.files import folder_of, is_path, name_of, remove_partials
from symnet_fast.formats.suffixes import has_suffix
from symnet_fast.model.symnet import SymNet
from symnet_fast.ops.backends import find_device
from symnet_fast.options.configs import BackboneRequest, Compute, LabelledData, Reading, Vocabulary
from symnet_fast.options.shared import TableOrPath
from symnet_fast.outputs import require_output
from symnet_fast.progress import Progress
from symnet_fast.sources.opening import open_source
from symnet_fast.sources.source import Needs, Source
from symnet_fast.storage import is_file
from symnet_fast.tables.container import batched
from symnet_fast.tables.opening import is_table
from symnet_fast.tagging.models import ModelOrPath, symnet_task_for
from symnet_fast.training.batches import Taught
from symnet_fast.training.seeds import seeded
from symnet_fast.training.state import require_resuming
from symnet_fast.workflows.distill_photos import Gathering
from symnet_fast.workflows.held_out import final_rows
from symnet_fast.workflows.remembered import columns_to_remember, with_columns_of, with_images_of

_MOST_UNLABELLED_ROWS = 20_000  # that the SymNet on top learns from, because it holds their features in memory


@dataclass(frozen=True)
class Plan:
    student: str
    image_size: int
    epochs: int | None
    seed: int
    resume: bool


def run(
    model: ModelOrPath,
    photos: TableOrPath,
    labels: LabelledData | None,
    reading: Reading,
    request: BackboneRequest,
    plan: Plan,
    out: Path,
    progress: Progress,
    on_comparison: Callable[[dict[str, Any]], None],
) -> SymNet:
    task = symnet_task_for(model, Compute(request.device, request.precision))
    teacher, device = task.model, find_device(request.device)
    if teacher.backbone is not None and teacher.backbone.pooling == "box":
        raise SymNetError("this model tags boxes, and a student tags whole photos; train it on the boxes, cut out")
    checkpoint = _checkpoint_of(out, plan.resume)
    source = _open(photos, reading, teacher, is_beside_labels=labels is not None)
    labels = labels and with_columns_of(teacher, labels)
    if labels and teacher.is_from_names:  # whose table usually lists the unlabelled photos too
        labels = replace(labels, vocabulary=Vocabulary(teacher.attributes, teacher.objects))
    backbone = pretrained_student(plan.student, plan.image_size)
    of_teacher = Extractor(resolve_backbone(request, teacher))

    with TemporaryFile(dir=out.parent) as first, TemporaryFile(dir=out.parent) as second:
        gathered = Gathering(task, of_teacher, plan.image_size, [RecordFile(first), RecordFile(second)], progress)
        if labels:
            examples = gathered.labelled_examples(labels, plan.seed)
        else:
            examples = gathered.tagged_examples(source, plan.seed)
        timed_photos = gathered.add_photos(source, reading.on_error)
        plan = replace(plan, epochs=plan.epochs or usual_epochs(len(gathered.lessons)))
        spec = _taught_backbone(backbone, teacher, gathered, plan, checkpoint, device, progress)
        of_student = Extractor(replace(spec, request=replace(request, backbone=None, cache=False)))
        engine = of_student.load(timed_photos)
        log.info("The student reads its photos, and a SymNet learns from its features.")
        features = _features_of(engine, gathered.example_pixels, range(len(gathered.example_pixels)))
        unlabelled = _unlabelled_sample(engine, gathered, plan.seed)

    def stage_of(rows: Dataset) -> Stage:
        is_learnt = rows.split == "train"
        targets = gathered.targets_of_examples(rows.rows(is_learnt))
        labelled = Taught(features[is_learnt], targets.attributes, targets.objects)
        taught = Taught(*map(np.concatenate, zip(labelled, unlabelled, strict=True)))
        return Stage(replace(rows, features=features, stage_widths=engine.record.stage_widths), taught)

    final = final_rows(examples.given, examples.held, labels.name, refit=False) if labels else None
    stages = [stage_of(rows) for rows in (examples.held, final) if rows is not None]
    calibrated, student = fit_symnet(teacher, stages, plan.seed, device, progress)
    student.backbone, student.backbone_weights = engine.record, spec.weights
    student.columns = columns_to_remember(labels) if labels else teacher.columns
    _record_lessons(student, plan, gathered, stages[-1])
    student.save(out)
    checkpoint.unlink()

    log.info("Comparing the teacher and the student.")
    split = "test" if "test" in examples.held.split else "val"
    measured = student if split == "test" else calibrated  # because a second stage learns the val rows
    of_both = (
        Side(task, of_teacher, examples.held.only(split)),
        Side(symnet_task_for(measured, task.compute), of_student, stages[0].data.only(split)),
    )
    on_comparison(compared(*of_both, timed_photos, labels or LabelledData(photos)))
    return student


def _checkpoint_of(out: Path, resume: bool) -> Path:
    checkpoint = require_output(f"{out}.student.checkpoint", FileKind.STUDENT_CHECKPOINT)
    require_resuming(checkpoint, resume)
    remove_partials(checkpoint)
    return checkpoint


def _open(photos: TableOrPath, reading: Reading, teacher: SymNet, is_beside_labels: bool) -> Source:
    if is_beside_labels and folder_of(photos):  # the options that name columns are then the labels' alone
        reading = replace(reading, id_column=None, images=None)
    is_features = isinstance(photos, np.ndarray | torch.Tensor) or (is_path(photos) and has_suffix(str(photos), ".npy"))
    if is_features:
        raise SymNetError(f"{name_of(photos)} holds features, and a student learns from photos; give those")
    if not is_path(photos) or (is_table(str(photos)) and is_file(Path(photos))):
        reading = with_images_of(teacher.columns, photos, reading)
    return open_source(photos, Needs(reading, only="photos"))


def _taught_backbone(
    backbone: Backbone,
    teacher: SymNet,
    gathered: Gathering,
    plan: Plan,
    checkpoint: Path,
    device: torch.device,
    progress: Progress,
) -> BackboneSpec:
    assert plan.epochs is not None
    job = vars(plan) | {"teacher": teacher.fingerprint(), "set of photos": gathered.digest.hexdigest()}
    del job["resume"]
    with seeded(plan.seed, 0, torch.device("cpu")):
        student = Student(backbone, teacher, gathered.lessons.read([0])["features"].shape[1])
    log.info(f"The student learns from {len(gathered.lessons):,} photos, for {plan.epochs} epochs.")
    Schooling(student, gathered.lessons, plan.epochs, plan.seed, device).run(checkpoint, job, progress)
    return student.finished()


def _features_of(engine: Engine, photos: RecordFile, rows: Iterable[int]) -> NDArray[np.float32]:
    """They come from the engine that will score, so that its rounding is calibrated too."""
    blocks = [np.empty((0, engine.feature_dim), np.float32)]
    streams = torch.get_num_threads() if engine.has_streams else 1
    for part in batched(rows, streams * engine.images_at_once):
        regions = Regions(photos.read(part)["pixels"], list(range(len(part))), np.array([WHOLE_IMAGE] * len(part)))
        blocks.append(engine.features(regions, alone=False))
    return np.concatenate(blocks)


def _unlabelled_sample(engine: Engine, gathered: Gathering, seed: int) -> Taught:
    count = len(gathered.lessons) - gathered.labelled_lessons
    chosen = np.random.default_rng(seed).choice(count, min(count, _MOST_UNLABELLED_ROWS), replace=False)
    rows = gathered.labelled_lessons + np.sort(chosen)
    targets = gathered.lessons.read(rows, "attributes", "objects")
    return Taught(_features_of(engine, gathered.lessons, rows), targets["attributes"], targets["objects"])


def _record_lessons(student: SymNet, plan: Plan, gathered: Gathering, last: Stage) -> None:
    student.training_record["distilled"] = {
        "student": Path(plan.student).name if Path(plan.student).is_dir() else plan.student,
        "epochs": plan.epochs,
        "photos": len(gathered.lessons),
        "labelled_photos": gathered.labelled_lessons,
    }
    digests = digests_of(last.data.only("train")), digests_of(last.taught.likeliest(student)), gathered.image_digests
    student.trained_rows = torch.from_numpy(np.unique(np.concatenate(digests, axis=None)))
    if not student.promises_precision:
        without_thresholds(student)
