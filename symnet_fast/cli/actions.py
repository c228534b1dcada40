"""What each command does with its options: it calls one workflow, and says what came of it."""

import time
from pathlib import Path
from typing import Any, NamedTuple

import symnet_fast
from symnet_fast import zsl
from symnet_fast.cli import reports, zsl_reports
from symnet_fast.cli.check_reports import check_json, check_report
from symnet_fast.cli.terminal import note
from symnet_fast.files import require_output
from symnet_fast.progress import Progress
from symnet_fast.tagging.models import open_model, open_symnet
from symnet_fast.workflows import zsl_classes as tables
from symnet_fast.workflows.check import run_check
from symnet_fast.workflows.demo import run_demo
from symnet_fast.workflows.info import describe_installation, find_cmake_prefix
from symnet_fast.workflows.train import log_path


class Outcome(NamedTuple):
    report: str | None = None  # for standard output
    facts: dict[str, Any] | None = None  # in its place, with --json
    note: str = ""  # for standard error
    status: int = 0


def demo(out: Path, progress: Progress) -> Outcome:
    note("Drawing synthetic pictures, training on them, and timing the kernel ...")
    return Outcome(reports.demo_report(run_demo(out, progress)))


def info(cmake_prefix: bool) -> Outcome:
    if cmake_prefix:
        return Outcome(str(find_cmake_prefix()))
    return Outcome(reports.installation_report(facts := describe_installation()), facts)


def check(**options: Any) -> Outcome:
    result = run_check(**options)
    return Outcome(check_report(result), check_json(result), status=0 if result.passed else 1)


def extract(**options: Any) -> Outcome:
    done = symnet_fast.extract(**options)
    skipped = f", and skipped {len(done.skipped):,}" if done.skipped else ""
    return Outcome(note=f"Wrote the features of {done.images:,} images to {options['out']}{skipped}.")


def train(out: Path, refit: bool, **options: Any) -> Outcome:
    model = symnet_fast.train(out=out, refit=refit, on_epoch=lambda row: note(reports.epoch_line(row)), **options)
    record = model.training_record
    ((metric, value),) = record["validation"].items()
    epoch = f"epoch {record['best_epoch']} of {len(record['history'])}"
    saved = f"a model refitted on the val rows too to {out}. It follows {epoch}" if refit else f"{epoch} to {out}"
    return Outcome(
        note=f"Trained on the {record['backend']} backend.\n"
        f"Saved {saved}, with val_{metric} {value:.3f} after calibration. The losses are in {log_path(out)}."
    )


def evaluate(model: Path, **options: Any) -> Outcome:
    result = symnet_fast.evaluate(opened := open_symnet(model), **options)
    return Outcome(reports.EVALUATION_REPORTS[opened.kind](result), result)


def score(**options: Any) -> Outcome:
    started, done = time.perf_counter(), symnet_fast.score(**options)
    skipped = f", skipped {done.skipped:,}," if done.skipped else ""
    return Outcome(
        note=f"Scored {done.images:,} images in {time.perf_counter() - started:.1f} s on the {done.backend} backend "
        f"({done.precision}){skipped} and wrote {options['out']}."
    )


def predict(model: Path, **options: Any) -> Outcome:
    results = symnet_fast.predict(opened := open_model(model), **options)
    return Outcome(reports.prediction_report(results, opened.kind), {"images": results})


def retrieve(**options: Any) -> Outcome:
    found = symnet_fast.retrieve(**options)
    return Outcome(reports.matches_report(found.matches), vars(found), f"Searched on the {found.backend} backend.")


def ablate(**options: Any) -> Outcome:
    runs = symnet_fast.ablate(on_run=lambda row: note(f"finished {row['ablation']}, seed {row['seed']}"), **options)
    return Outcome(reports.ablation_report(runs), {"runs": runs})


def few_shot(**options: Any) -> Outcome:
    return Outcome(reports.few_shot_report(result := symnet_fast.few_shot(**options)), result)


def report(**options: Any) -> Outcome:
    symnet_fast.report(**options)
    return Outcome(note=f"Wrote {options['out']}.")


def export(out: Path, **options: Any) -> Outcome:
    done = symnet_fast.export(out=out, **options)
    return Outcome(note=f"Wrote {out} as {done.format}. Loaded back, it agrees with the scorer to {done.error:.0e}.")


def import_czsl(out: Path, **options: Any) -> Outcome:
    model = symnet_fast.import_czsl(out=out, **options)
    return Outcome(
        note=f"Saved {out}: {len(model.attributes)} attributes, {len(model.objects)} objects, "
        f"{int(model.known_pairs.sum()):,} pairs and {model.feature_dim} features an image."
    )


def data_check(**options: Any) -> Outcome:
    return Outcome(reports.data_report(result := symnet_fast.check_data(**options)), result)


def zsl_train(**options: Any) -> Outcome:
    return Outcome(note=zsl_reports.saved_line(zsl.train(**options), options["out"]))


def zsl_evaluate(**options: Any) -> Outcome:
    return Outcome(zsl_reports.evaluation_report(result := zsl.evaluate(**options)), result)


def zsl_table(**options: Any) -> Outcome:
    return Outcome(zsl_reports.comparison_report(entries := zsl.compare(**options)), {"methods": entries})


def zsl_attributes(source: Path, matrix: Path | None = None, plot: Path | None = None) -> Outcome:
    rows = tables.entropy_rows(table := tables.table_in(source))
    if plot is not None:
        tables.plot_entropies(require_output(plot, [source]), rows)
    if matrix is not None:
        tables.write_expanded(require_output(matrix, [source]), table)
    return Outcome(zsl_reports.entropy_report(rows), {"classes": rows})


def zsl_classes(source: Path, out: Path) -> Outcome:
    tables.write_classes(require_output(out, [source]), table := tables.table_in(source))
    return Outcome(note=f"Wrote {len(table.classes):,} classes and {len(table.attributes):,} attributes to {out}.")


def zsl_bound(**options: Any) -> Outcome:
    choices = {"original": False, "complementary": True}
    results = {name: zsl.sample_bound(complementary=choice, **options) for name, choice in choices.items()}
    return Outcome(zsl_reports.bound_report(results), results)
