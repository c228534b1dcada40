"""A student against its teacher and the frozen `fast` backbone, by the protocol of protocol.py.

Finished runs stay in the work folder, so delete that after changing the code.
"""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import symnet_fast
from bench.distilling.protocol import add_data_arguments, halved
from bench.record import TARGETS, Row, Tables, mean_of, percent_of, verdict
from symnet_fast.backbones.extractor import Extractor
from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.distilling.comparison import figures_of, speed_of
from symnet_fast.options.configs import BackboneRequest, Compute, LabelledData
from symnet_fast.tagging.models import symnet_task_for
from symnet_fast.workflows.inputs import labelled, row_names

Run = dict[str, Any]

_LEAST = {"fashion": ("auc", 0.66), "cards": ("auc", 0.86), "grocery": ("accuracy", 0.84)}
_LEAST_PRECISION, _MOST_MINUTES, _MOST_MEGABYTES = 0.87, 25, 25
_TIMED_PHOTOS = 256


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0], help="of the students")
    parser.add_argument("--teacher", default="accurate", help="its backbone")
    parser.add_argument("--frozen", default="fast", help="the backbone of the frozen rival")
    parser.add_argument("--epochs", type=int)


def run(options: argparse.Namespace) -> Tables:
    name = options.table.stem
    work = options.work / name
    labels, photos = halved(options.table, work, options.even_names)

    def frozen(backbone: str, file: str) -> Run:
        if not (work / file).exists():
            symnet_fast.train(labels, backbone=backbone, out=work / file)
        return _measured(work / file, labels)

    def student(seed: int) -> Run:
        symnet_fast.extract(photos, like=work / "teacher.safetensors", out=work / "f.npy")  # which fills the cache
        out = work / f"student{seed}.safetensors"
        chosen = {"student": options.student, "epochs": options.epochs, "seed": seed}
        began = time.process_time()  # which does not depend on what else the machine does
        symnet_fast.distill(work / "teacher.safetensors", photos, labels=labels, out=out, **chosen)
        return {"processor_seconds": time.process_time() - began, "threads": torch.get_num_threads()}

    runs = {
        options.teacher: [frozen(options.teacher, "teacher.safetensors")],
        options.frozen: [frozen(options.frozen, "frozen.safetensors")],
        "Student": [
            _kept(work / f"student{seed}.json", student, seed) | _measured(work / f"student{seed}.safetensors", labels)
            for seed in options.seeds
        ],
    }
    return _tables(name, runs)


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
            return [run[key] for run in repeats if run.get(key) is not None]

        shares = {"AUC": "auc", "Right": "accuracy", "Accepted": "accepted", "Their precision": "precision"}
        row: Row = {"Set": name, "Model": model}
        row |= {title: percent_of(values(key)) if values(key) else None for title, key in shares.items()}
        row["Photos/s"] = mean_of(values("photos_a_second"), ",.0f") if values("photos_a_second") else None
        return row

    def job_of(model: str, job: Run) -> Row:
        row: Row = {"Set": name, "Model": model, "Threads": str(job["threads"])}
        row["Processor minutes"] = mean_of([job["processor_seconds"] / 60])
        row["File, MB"] = mean_of([job["megabytes"]]) if "megabytes" in job else None
        return row

    jobs = [job_of(model, job) for model, repeats in runs.items() for job in repeats if "threads" in job]
    return {"test": [row_of(*item) for item in runs.items()], "jobs": jobs, TARGETS: _verdicts(name, runs)}


def _verdicts(name: str, runs: dict[str, list[Run]]) -> list[Row]:
    def mean(key: str) -> float:
        return float(mean_of([run[key] for run in runs["Student"] if run[key] is not None] or [0]))

    key, least = _LEAST.get(name, ("accuracy", 0))
    precision, minutes, size = mean("precision"), mean("processor_seconds") / 60, mean("megabytes")
    return [
        verdict(f"{key} of at least {least:.0%}", f"{mean(key):.1%}", mean(key) >= least),
        verdict(f"precision of at least {_LEAST_PRECISION:.0%}", f"{precision:.1%}", precision >= _LEAST_PRECISION),
        verdict(f"at most {_MOST_MINUTES} processor minutes", f"{minutes:.1f}", minutes <= _MOST_MINUTES),
        verdict(f"at most {_MOST_MEGABYTES} MB", f"{size:.1f}", size <= _MOST_MEGABYTES),
    ]
