"""Trains and evaluates the paper's ablations, one after another, into one table."""

import json
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

import torch

from symnet_fast.errors import SymNetError, require_choice, warn
from symnet_fast.files import StrPath, replacing, require_output
from symnet_fast.formats.writers import require_record_format, write_rows
from symnet_fast.ops.backends import find_device
from symnet_fast.progress import Progress, silent
from symnet_fast.runtime.scorer import Scorer
from symnet_fast.training.ablations import ABLATIONS, ablated, ablations_for
from symnet_fast.training.recipes import find_recipe
from symnet_fast.training.trainer import Trainer, data_digest
from symnet_fast.workflows.evaluate import HEADLINES, score_split
from symnet_fast.workflows.inputs import Reading, labelled
from symnet_fast.workflows.train import attribute_vectors, require_one_source, with_validation


def ablate(
    data: StrPath,
    *,
    features: StrPath | None = None,
    classes: StrPath | None = None,
    out: StrPath | None = None,
    only: Sequence[str] = (),
    seeds: int = 1,
    split: str = "test",
    preset: str | None = None,
    word_vectors: StrPath | None = None,
    text_encoder: str | None = None,
    backbone: str | None = None,
    epochs: int | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str | torch.device = "cpu",
    progress: Progress = silent,
    on_run: Callable[[dict[str, Any]], None] = silent,
) -> list[dict[str, Any]]:
    """A row for each ablation and seed. With `out`, the same call after a kill skips the runs that had finished."""
    changes = {**(settings or {}), **({} if epochs is None else {"epochs": epochs})}
    require_choice("split", split, ("val", "test"))
    for name in only:
        require_choice("ablation", name, ABLATIONS)
    require_one_source(word_vectors, text_encoder)
    if seeds < 1:
        raise SymNetError(f"seeds must be at least 1, got {seeds}")
    notes = None
    if out is not None:
        require_record_format(out := require_output(out, (data, features, classes, word_vectors)))
        notes = out.with_name(f".{out.name}.runs")
    target = find_device(device)
    dataset, _ = labelled(data, features, Reading(None, backbone, device), progress, "train", classes=classes)
    dataset, multi = with_validation(dataset, data, seed=0), dataset.is_multi_attribute
    if split not in dataset.split:
        raise SymNetError(f"{data} has no row whose split is {split}; use --split val")
    base, words = find_recipe(preset, multi).changed(changes), attribute_vectors(dataset, word_vectors, text_encoder)
    recipes = {name: ablated(base, name, multi) for name in only or ablations_for(multi)}
    finished, rows, evaluated = _read_runs(notes), [], data_digest(dataset.only(split))
    for number, (name, seed) in enumerate(product(recipes, range(seeds))):
        progress(number, len(recipes) * seeds)
        unfused = recipes[name].architecture.unfused_variant
        trainer = Trainer(dataset, recipes[name], words, seed, target, "reference" if unfused else "auto")
        key = json.dumps([name, trainer.run, base.epochs, evaluated])
        if key not in finished:
            with tempfile.TemporaryDirectory() as folder:
                model = trainer.fit(Path(folder, "checkpoint"), silent, silent)
            scorer = Scorer(model, device, backend="torch" if unfused else "auto")
            scored = score_split(model, scorer, dataset, split, data, features)
            figures = scored.attribute_figures() if multi else scored.pair_figures()
            finished[key] = {"ablation": name, "seed": seed, "backend": scorer.backend}
            finished[key] |= {figure: figures[figure] for figure in HEADLINES if figure in figures}
            if notes is not None:
                with replacing(notes) as partial:
                    partial.write_text(json.dumps(finished))
        rows.append(finished[key])
        on_run(rows[-1])
    if out is not None and notes is not None:
        write_rows(Path(out), rows)
        notes.unlink(missing_ok=True)
    return rows


def _read_runs(notes: Path | None) -> dict[str, dict[str, Any]]:
    if notes is None or not notes.exists():
        return {}
    with suppress(TypeError, ValueError):
        return dict(json.loads(notes.read_text()))
    warn(f"{notes} is damaged, so every run starts again")
    return {}
