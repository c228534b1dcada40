"""Trains and evaluates the paper's ablations, one after another, into one table."""

import json
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.errors import SymNetError, require_choice, warn
from symnet_fast.files import replacing
from symnet_fast.ops.backends import find_device
from symnet_fast.options.configs import BackboneRequest, Compute, LabelledData, RecipeChoice
from symnet_fast.progress import Progress, silent
from symnet_fast.tables.writers import require_record_format, write_rows
from symnet_fast.tagging.figures import HEADLINES
from symnet_fast.tagging.models import symnet_task_for
from symnet_fast.training.ablations import ABLATIONS, ablated, ablations_for
from symnet_fast.training.recipes import find_recipe
from symnet_fast.training.trainer import Trainer, data_digest
from symnet_fast.workflows.held_out import require_trainable, with_validation
from symnet_fast.workflows.inputs import labelled
from symnet_fast.workflows.train import attribute_vectors


def run(
    data: LabelledData,
    request: BackboneRequest,
    choice: RecipeChoice,
    only: Sequence[str],
    seeds: int,
    split: str,
    out: Path | None,
    progress: Progress,
    on_run: Callable[[dict[str, Any]], None],
) -> list[dict[str, Any]]:
    for name in only:
        require_choice("ablation", name, ABLATIONS)
    notes = None
    if out is not None:
        require_record_format(out)
        notes = out.with_name(f".{out.name}.runs")
    device = find_device(request.device)
    dataset, _ = labelled(
        data, resolve_backbone(request), progress, vet=lambda labels: require_trainable(labels, data.name)
    )
    dataset = with_validation(dataset, data.name, seed=0)
    if split not in dataset.split:
        raise SymNetError(f"{data.name} has no row whose split is {split}; use `split='val'`")
    base = find_recipe(choice.preset, dataset.kind).changed(choice.changes)
    words = attribute_vectors(dataset, choice)
    recipes = {name: ablated(base, name, dataset.kind) for name in only or ablations_for(dataset.kind)}
    finished, rows, evaluated = _read_runs(notes), [], data_digest(dataset.only(split))
    for number, (name, seed) in enumerate(product(recipes, range(seeds))):
        progress(number, len(recipes) * seeds)
        unfused = recipes[name].architecture.unfused_variant
        trainer = Trainer(dataset, recipes[name], words, seed, device, "reference" if unfused else "auto")
        key = json.dumps([name, trainer.run, base.epochs, evaluated])
        if key not in finished:
            with tempfile.TemporaryDirectory() as folder:
                model = trainer.fit(Path(folder, "checkpoint"), silent, silent)
            task = symnet_task_for(model, Compute(device=device, backend="torch" if unfused else "auto"))
            figures = task.figures(task.score_split(dataset, split, data))
            finished[key] = {"ablation": name, "seed": seed, "backend": task.scorer.backend}
            finished[key] |= {figure: figures[figure] for figure in HEADLINES if figure in figures}
            if notes is not None:
                with replacing(notes) as partial:
                    partial.write_text(json.dumps(finished))
        rows.append(finished[key])
        on_run(rows[-1])
    if out is not None and notes is not None:
        write_rows(out, rows)
        notes.unlink(missing_ok=True)
    return rows


def _read_runs(notes: Path | None) -> dict[str, dict[str, Any]]:
    if notes is None or not notes.exists():
        return {}
    with suppress(TypeError, ValueError):
        return dict(json.loads(notes.read_text()))
    warn(f"{notes} is damaged, so every run starts again")
    return {}
