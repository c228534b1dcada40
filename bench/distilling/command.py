"""A student against its teacher, the frozen `fast` backbone, and a plain fine-tune that takes as long.

The student learns from the train rows, and from half of the test photos without their labels. The other half measures
every model. The fine-tune gets the last student's time. Finished runs stay in the work folder, so delete that after
changing the code.
"""

import argparse
import csv
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import symnet_fast
from bench.distilling.fine_tune import FineTune
from bench.record import TARGETS, Row, Tables, mean_of, percent_of, verdict
from symnet_fast.api.training import USUAL_STUDENT
from symnet_fast.backbones.extractor import Extractor
from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.distilling.comparison import figures_of, speed_of
from symnet_fast.distilling.lessons import decoded
from symnet_fast.options.configs import BackboneRequest, Compute, LabelledData
from symnet_fast.tagging.models import symnet_task_for
from symnet_fast.workflows.inputs import labelled, row_names

Run = dict[str, Any]

_LEAST = {"fashion": ("auc", 0.66), "cards": ("auc", 0.86), "grocery": ("accuracy", 0.84)}
_LEAST_PRECISION, _MOST_MINUTES, _MOST_MEGABYTES = 0.87, 25, 25
_TIMED_PHOTOS = 256


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("table", type=Path, help="NAME.csv, with the columns image, attribute, object and split")
    parser.add_argument("--work", type=Path, default=Path("build/distilling"), help="a folder for models and runs")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="of the students")
    parser.add_argument("--even-names", action="store_true", help="learn from the test photos whose names are even")
    parser.add_argument("--teacher", default="accurate", help="its backbone")
    parser.add_argument("--frozen", default="fast", help="the backbone of the frozen rival")
    parser.add_argument("--student", default=USUAL_STUDENT)
    parser.add_argument("--no-fine-tune", action="store_true")
    parser.add_argument("--epochs", type=int)


def run(options: argparse.Namespace) -> Tables:
    name = options.table.stem
    (work := options.work / name).mkdir(parents=True, exist_ok=True)
    labels, photos = _halved(options.table, work, options.even_names)

    def frozen(backbone: str, file: str) -> Run:
        if not (work / file).exists():
            symnet_fast.train(labels, backbone=backbone, out=work / file)
        return _measured(work / file, labels)

    def student(seed: int) -> Run:
        symnet_fast.extract(photos, like=work / "teacher.safetensors", out=work / "f.npy")  # which fills the cache
        out, began = work / f"student{seed}.safetensors", time.perf_counter()
        chosen = {"student": options.student, "epochs": options.epochs, "seed": seed}
        symnet_fast.distill(work / "teacher.safetensors", photos, labels=labels, out=out, **chosen)
        return {"seconds": time.perf_counter() - began, "threads": torch.get_num_threads()}

    def fine_tune(seconds: float) -> Run:
        model = symnet_fast.load(work / f"student{options.seeds[-1]}.safetensors")
        data, _ = labelled(LabelledData(labels), resolve_backbone(BackboneRequest(), model))
        pictures = row_names(LabelledData(labels), data).pictures
        assert pictures is not None
        rival = FineTune(options.student, data, decoded(pictures, model.backbone.image_size)[1], seed=0)
        rival.train(seconds)
        return rival.figures("test") | {"seconds": seconds, "threads": torch.get_num_threads()}

    runs = {
        options.teacher: [frozen(options.teacher, "teacher.safetensors")],
        options.frozen: [frozen(options.frozen, "frozen.safetensors")],
        "Student": [
            _kept(work / f"student{seed}.json", student, seed) | _measured(work / f"student{seed}.safetensors", labels)
            for seed in options.seeds
        ],
    }
    if not options.no_fine_tune:
        runs["Plain fine-tune"] = [_kept(work / "fine-tune.json", fine_tune, runs["Student"][-1]["seconds"])]
    return _tables(name, runs)


def _halved(table: Path, work: Path, by_name: bool) -> tuple[Path, Path]:
    """Writes the labels without half of their test rows, and a table of that half's photos."""
    with table.open(newline="") as file:
        rows = [row | {"image": str(table.parent.resolve() / row["image"])} for row in csv.DictReader(file)]
    tested = [row["image"] for row in rows if row["split"] == "test"]
    free = [image for image in tested if int(Path(image).stem) % 2 == 0] if by_name else tested[::2]
    is_free = set(free).__contains__
    tables = {
        "labels.csv": [row for row in rows if not is_free(row["image"])],
        "photos.csv": [{"image": i} for i in free],
    }
    for name, records in tables.items():
        with (work / name).open("w", newline="") as file:
            writer = csv.DictWriter(file, list(records[0]))
            writer.writeheader()
            writer.writerows(records)
    return work / "labels.csv", work / "photos.csv"


def _kept(path: Path, make: Callable[..., Run], *arguments: object) -> Run:
    if not path.exists():
        path.write_text(json.dumps(make(*arguments)))
    return json.loads(path.read_text())


def _measured(model: Path, labels: Path) -> Run:
    task, data = symnet_task_for(model, Compute()), LabelledData(labels)
    spec = resolve_backbone(BackboneRequest(), task.model)
    rows = labelled(data, spec, only_split="test")[0].only("test")
    pictures = row_names(data, rows).pictures
    assert pictures is not None
    speed = speed_of(task, Extractor(spec), pictures.only(range(min(len(pictures), _TIMED_PHOTOS))))
    return figures_of(task, rows, data) | speed | {"megabytes": model.stat().st_size / 1e6}


def _tables(name: str, runs: dict[str, list[Run]]) -> Tables:
    def row_of(model: str, repeats: list[Run]) -> Row:
        def values(key: str) -> list[float]:
            return [run[key] for run in repeats if run.get(key)]

        shares = {"AUC": "auc", "Right": "accuracy", "Accepted": "accepted", "Their precision": "precision"}
        row: Row = {"Set": name, "Model": model}
        row |= {title: percent_of(values(key)) if values(key) else None for title, key in shares.items()}
        row["Photos/s"] = mean_of(values("photos_a_second"), ",.0f") if values("photos_a_second") else None
        return row

    def job_of(model: str, job: Run) -> Row:
        row: Row = {"Set": name, "Model": model, "Threads": str(job["threads"])}
        row["Minutes"] = mean_of([job["seconds"] / 60])
        row["File, MB"] = mean_of([job["megabytes"]]) if "megabytes" in job else None
        return row

    jobs = [job_of(model, job) for model, repeats in runs.items() for job in repeats if "seconds" in job]
    return {"test": [row_of(*item) for item in runs.items()], "jobs": jobs, TARGETS: _verdicts(name, runs)}


def _verdicts(name: str, runs: dict[str, list[Run]]) -> list[Row]:
    def mean(key: str, model: str = "Student") -> float:
        return float(mean_of(run[key] or 0 for run in runs[model]))

    key, least = _LEAST.get(name, ("accuracy", 0))
    precision, minutes, size = mean("precision"), mean("seconds") / 60, mean("megabytes")
    verdicts = [
        verdict(f"{key} of at least {least:.0%}", f"{mean(key):.1%}", mean(key) >= least),
        verdict(f"precision of at least {_LEAST_PRECISION:.0%}", f"{precision:.1%}", precision >= _LEAST_PRECISION),
        verdict(f"at most {_MOST_MINUTES} minutes", f"{minutes:.1f}", minutes <= _MOST_MINUTES),
        verdict(f"at most {_MOST_MEGABYTES} MB", f"{size:.1f}", size <= _MOST_MEGABYTES),
    ]
    if "Plain fine-tune" in runs:
        rival = mean(key, "Plain fine-tune")
        verdicts.append(verdict("ahead of the plain fine-tune", f"{mean(key) - rival:+.1%}", mean(key) > rival))
    return verdicts
