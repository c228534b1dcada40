"""Trains and evaluates the paper's ablations, one after another, into one table."""

import json
import tempfile
from contextlib import suppress
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from symnet_fast.backbones.reader import FeatureReader
from symnet_fast.errors import SymNetError, require_choice, warn
from symnet_fast.file_kinds import FileKind
from symnet_fast.files import replacing
from symnet_fast.formats.writers import require_record_format, write_rows
from symnet_fast.ops.backends import find_device
from symnet_fast.options.commands import Ablate
from symnet_fast.options.groups import Compute
from symnet_fast.options.keywords import takes
from symnet_fast.outputs import claiming_out, require_output
from symnet_fast.progress import silent
from symnet_fast.tagging.figures import HEADLINES
from symnet_fast.tagging.models import symnet_task_for
from symnet_fast.training.ablations import ABLATIONS, ablated, ablations_for
from symnet_fast.training.recipes import find_recipe
from symnet_fast.training.trainer import Trainer, data_digest
from symnet_fast.workflows.held_out import with_validation
from symnet_fast.workflows.inputs import labelled
from symnet_fast.workflows.train import attribute_vectors


@takes(Ablate)
@claiming_out
def ablate(options: Ablate) -> list[dict[str, Any]]:
    """Trains and evaluates the paper's ablations, and returns a row for each ablation and seed.

    With `out`, the same call after a kill skips the runs that had finished.
    """
    for name in options.only:
        require_choice("ablation", name, ABLATIONS)
    if options.seeds < 1:
        raise SymNetError(f"`seeds` must be at least 1, got {options.seeds}")
    out = notes = None
    if options.out is not None:
        require_record_format(out := require_output(options.out, FileKind.RUNS, options.inputs))
        notes = out.with_name(f".{out.name}.runs")
    device, split = find_device(options.device), options.split
    dataset = with_validation(labelled(options, FeatureReader(options))[0], options.data_name, seed=0)
    if split not in dataset.split:
        raise SymNetError(f"{options.data_name} has no row whose split is {split}; use `split='val'`")
    base, words = (
        find_recipe(options.preset, dataset.kind).changed(options.changes),
        attribute_vectors(dataset, options),
    )
    recipes = {name: ablated(base, name, dataset.kind) for name in options.only or ablations_for(dataset.kind)}
    finished, rows, evaluated = _read_runs(notes), [], data_digest(dataset.only(split))
    for number, (name, seed) in enumerate(product(recipes, range(options.seeds))):
        options.progress(number, len(recipes) * options.seeds)
        unfused = recipes[name].architecture.unfused_variant
        trainer = Trainer(dataset, recipes[name], words, seed, device, "reference" if unfused else "auto")
        key = json.dumps([name, trainer.run, base.epochs, evaluated])
        if key not in finished:
            with tempfile.TemporaryDirectory() as folder:
                model = trainer.fit(Path(folder, "checkpoint"), silent, silent)
            task = symnet_task_for(model, Compute(device=device, backend="torch" if unfused else "auto"))
            figures = task.figures(task.score_split(dataset, split, replace(options, progress=silent)))
            finished[key] = {"ablation": name, "seed": seed, "backend": task.scorer.backend}
            finished[key] |= {figure: figures[figure] for figure in HEADLINES if figure in figures}
            if notes is not None:
                with replacing(notes) as partial:
                    partial.write_text(json.dumps(finished))
        rows.append(finished[key])
        options.on_run(rows[-1])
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
