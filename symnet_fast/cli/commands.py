"""The commands. Each calls one workflow and says what came of it. To keep help quick, torch loads only inside them."""

import time
from pathlib import Path
from typing import Annotated, Any

import symnet_fast
from symnet_fast import zsl
from symnet_fast.cli import reports, zsl_reports
from symnet_fast.cli.application import app, command
from symnet_fast.cli.distilling_report import distilling_report
from symnet_fast.cli.evaluation_reports import demo_report, evaluation_report
from symnet_fast.cli.runner import Outcome
from symnet_fast.cli.terminal import note
from symnet_fast.files import StrPath
from symnet_fast.options import shared
from symnet_fast.options.configs import LabelColumns, LabelledData, Reading
from symnet_fast.options.signatures import checked
from symnet_fast.progress import silent

__all__ = ["app"]

_ClassSource = Annotated[StrPath, "A class table, a data set's folder or a model."]


@command("demo", "--out demo")
def demo(
    out: Annotated[StrPath, "The folder for the demo's files."] = "symnet-demo", progress: shared.Progress = silent
) -> Outcome:
    """Train, evaluate and time SymNet on synthetic pictures, offline."""
    from symnet_fast.cli.demo import run_demo

    note("Drawing synthetic pictures, training on them, and timing the kernel ...")
    return Outcome(demo_report(run_demo(Path(out), progress)))


@command("info [--json]", "--json")
def info(cmake_prefix: Annotated[bool, "Print only the CMake package's prefix."] = False) -> Outcome:
    """Show the backends, and why any is missing."""
    from symnet_fast.workflows.info import describe_installation, find_cmake_prefix

    if cmake_prefix:
        return Outcome(str(find_cmake_prefix()))
    return Outcome(reports.installation_report(facts := describe_installation()), facts)


@command("check [--json]", "--device cpu")
def check(
    device: Annotated[str | None, "cpu, cuda, cuda:1 ... By default, all of them."] = None,
    progress: shared.Progress = silent,
) -> Outcome:
    """Test and time every backend. The exit status is 1 if one fails."""
    from symnet_fast.cli.check_reports import check_json, check_report
    from symnet_fast.workflows.check import run_check

    result = run_check(device, progress)
    return Outcome(check_report(result), check_json(result), status=0 if result.passed else 1)


@command("extract SOURCE", "photos --backbone fast --out f.npy", symnet_fast.extract)
def extract(**options: Any) -> Outcome:
    """Turn images into features with a frozen backbone."""
    done = symnet_fast.extract(**options)
    skipped = f", and skipped {len(done.skipped):,}" if done.skipped else ""
    return Outcome(note=f"Wrote the features of {done.images:,} images to {options['out']}{skipped}.")


@command("train DATA", "labels.csv --features f.npy --out model.safetensors", symnet_fast.train)
def train(out: Path, **options: Any) -> Outcome:
    """Train a model, choosing its epoch and calibration on the val rows."""
    from symnet_fast.workflows.train import log_path

    model = symnet_fast.train(out=out, on_epoch=lambda row: note(reports.epoch_line(row)), **options)
    if model.is_from_names:
        return Outcome(note=f"{reports.names_report(model)}\nSaved {out}.")
    record = model.training_record
    ((metric, value),) = record["validation"].items()
    epoch = f"epoch {record['best_epoch']} of {len(record['history'])}"
    refit = "refit_history" in record
    saved = f"a model refitted with the held-out rows to {out}. It follows {epoch}" if refit else f"{epoch} to {out}"
    return Outcome(
        note=f"Trained on the {record['backend']} backend.\n"
        f"Saved {saved}, with val_{metric} {value:.3f} after calibration. The losses are in {log_path(out)}."
    )


@command(
    "distill MODEL PHOTOS [--json]",
    "teacher.safetensors photos --labels labels.csv --out small.safetensors",
    symnet_fast.distill,
)
def distill(out: Path, **options: Any) -> Outcome:
    """Teach a small, fast model to tag as a large one does."""
    comparison: dict[str, Any] = {}
    symnet_fast.distill(out=out, on_comparison=comparison.update, **options)
    saved = f"Saved the student to {out} ({out.stat().st_size / 1e6:.0f} MB)."
    return Outcome(distilling_report(comparison), comparison, saved)


@command("calibrate MODEL DATA [--json]", "model.safetensors sample.csv --out new.safetensors", symnet_fast.calibrate)
def calibrate(**options: Any) -> Outcome:
    """Refit scores and thresholds on a labelled sample of new stock."""
    result = symnet_fast.calibrate(**options)
    return Outcome(reports.calibration_report(result), result, f"Saved {options['out']}.")


@command("evaluate MODEL DATA [--json]", "model.safetensors labels.csv --features f.npy", symnet_fast.evaluate)
def evaluate(model: Path, **options: Any) -> Outcome:
    """Measure how often the tags are right, and the paper's metrics."""
    from symnet_fast.tagging.models import open_symnet

    result = symnet_fast.evaluate(opened := open_symnet(model), **options)
    return Outcome(evaluation_report(result, opened.kind), result)


@command("score MODEL INPUT [--json]", "model.safetensors photos --out tags.csv --top-k 3", symnet_fast.score)
def score(**options: Any) -> Outcome:
    """Write each image's likeliest attribute-object pairs, or classes."""
    started, done = time.perf_counter(), symnet_fast.score(**options)
    skipped = f", skipped {done.skipped:,}," if done.skipped else ""
    engine = f" with the backbone on {done.engine} ({done.engine_precision})" if done.engine else ""
    doubts = f" The precision is in doubt for {' and '.join(done.doubts)}." if done.doubts else ""
    return Outcome(
        facts=vars(done),
        note=f"Scored {done.images:,} images in {time.perf_counter() - started:.1f} s on the {done.backend} backend "
        f"({done.precision}){engine}{skipped} and wrote {options['out']}.{doubts}",
    )


@command("predict MODEL IMAGES [--json]", "model.safetensors photo.jpg", symnet_fast.predict)
def predict(model: Path, **options: Any) -> Outcome:
    """Show some images' likeliest pairs and attributes, or classes."""
    results = symnet_fast.predict(opened := symnet_fast.load(model), **options)
    return Outcome(reports.prediction_report(results, opened.kind), {"images": results})


@command("retrieve MODEL INPUT [--json]", "model.safetensors photos --attribute red --object bag", symnet_fast.retrieve)
def retrieve(**options: Any) -> Outcome:
    """Search a collection by attribute, by pair, or by an edited image."""
    found = symnet_fast.retrieve(**options)
    return Outcome(reports.matches_report(found.matches), vars(found), f"Searched on the {found.backend} backend.")


@command("ablate DATA [--json]", "labels.csv --features f.npy --only none --only no-axioms", symnet_fast.ablate)
def ablate(**options: Any) -> Outcome:
    """Train and evaluate each of the paper's ablations."""
    runs = symnet_fast.ablate(on_run=lambda row: note(f"finished {row['ablation']}, seed {row['seed']}"), **options)
    return Outcome(reports.ablation_report(runs), {"runs": runs})


@command("few-shot DATA [--json]", "labels.csv --features f.npy --novel 2", symnet_fast.few_shot)
def few_shot(**options: Any) -> Outcome:
    """Measure few-shot accuracy with and without SymNet's transforms."""
    return Outcome(reports.few_shot_report(result := symnet_fast.few_shot(**options)), result)


@command("report MODEL DATA", "model.safetensors labels.csv --out report.html", symnet_fast.report)
def report(**options: Any) -> Outcome:
    """Write one HTML page of accuracy, confusions, mistakes and axioms."""
    symnet_fast.report(**options)
    return Outcome(note=f"Wrote {options['out']}.")


@command("review MODEL DATA", "model.safetensors labels.csv --out doubtful.csv", symnet_fast.review)
def review(**options: Any) -> Outcome:
    """Rank the labels that are probably wrong, or pick photos to label."""
    rows = symnet_fast.review(**options)
    if "pick" in rows[0]:
        return Outcome(note=reports.picks_report(rows, options["out"]))
    return Outcome(reports.review_report(rows), note=f"Ranked {len(rows):,} rows in {options['out']}.")


@command("export MODEL", "model.safetensors --out model.pt", symnet_fast.export)
def export(out: Path, **options: Any) -> Outcome:
    """Write a file that runs in C++ or in another runtime."""
    done = symnet_fast.export(out=out, **options)
    return Outcome(note=f"Wrote {out} as {done.format}. Loaded back, it agrees with the scorer to {done.error:.0e}.")


@command("import-czsl CHECKPOINT", "checkpoint.t7 --data ut-zap50k --out model.safetensors", symnet_fast.import_czsl)
def import_czsl(out: Path, **options: Any) -> Outcome:
    """Convert a SymNet that the czsl framework trained."""
    model = symnet_fast.import_czsl(out=out, **options)
    return Outcome(
        note=f"Saved {out}: {len(model.attributes)} attributes, {len(model.objects)} objects, "
        f"{int(model.known_pairs.sum()):,} pairs and {model.feature_dim} features an image."
    )


@command("data check DATA [--json]", "labels.csv", symnet_fast.check_data)
def data_check(**options: Any) -> Outcome:
    """Summarise a data set, and find leaks, conflicts and rare labels."""
    return Outcome(reports.data_report(result := symnet_fast.check_data(**options)), result)


@command("data split DATA", "labels.csv --out split.csv")
@checked()
def data_split(
    data: shared.Data,
    out: shared.TableOut,
    attribute_column: shared.AttributeColumn = (),
    object_column: shared.ObjectColumn = None,
    separator: shared.Separator = None,
    id_column: shared.IdColumn = None,
    images: shared.Images = None,
    encoding: shared.Encoding = None,
    on_error: shared.OnError = "stop",
    seed: shared.Seed = 0,
    progress: shared.Progress = silent,
) -> Outcome:
    """Copy a table, and give a split to each row that lacks one."""
    from symnet_fast.workflows.split_data import run

    reading = Reading(id_column, images, encoding, on_error)
    labelled = LabelledData(data, reading=reading, columns=LabelColumns(attribute_column, object_column, separator))
    return Outcome(reports.splits_report(run(labelled, Path(out), seed, progress)), note=f"Wrote {out}.")


@command("zsl train DATA", "labels.csv --classes classes.csv --method dap --out dap.safetensors", zsl.train)
def zsl_train(**options: Any) -> Outcome:
    """Train a method, choosing its settings on held-out training classes."""
    return Outcome(note=zsl_reports.saved_line(zsl.train(**options), options["out"]))


@command("zsl evaluate MODEL DATA [--json]", "dap.safetensors labels.csv", zsl.evaluate)
def zsl_evaluate(**options: Any) -> Outcome:
    """Measure per-class accuracy on the test split."""
    return Outcome(zsl_reports.evaluation_report(result := zsl.evaluate(**options)), result)


@command("zsl table DATA [--json]", "labels.csv --classes classes.csv --splits 3", zsl.compare)
def zsl_table(**options: Any) -> Outcome:
    """Compare every method, with and without complements."""
    return Outcome(zsl_reports.comparison_report(entries := zsl.compare(**options)), {"methods": entries})


@command("zsl attributes SOURCE [--json]", "classes.csv --plot entropy.png")
def zsl_attributes(
    source: _ClassSource,
    matrix: Annotated[StrPath | None, "Write the expanded attribute matrix to this table."] = None,
    plot: Annotated[StrPath | None, "Draw the entropies in this .png, .svg or .pdf file."] = None,
    encoding: shared.Encoding = None,
) -> Outcome:
    """Show each class's entropy with and without complements."""
    from symnet_fast.workflows import zsl_classes as tables

    table = tables.table_in(source, encoding)
    rows = tables.entropy_rows(table)
    if plot is not None:
        tables.plot_entropies(Path(plot), rows)
    if matrix is not None:
        tables.write_expanded(Path(matrix), table, source)
    return Outcome(zsl_reports.entropy_report(rows), {"classes": rows})


@command("zsl classes SOURCE", "dap.safetensors --out classes.csv")
def zsl_classes(
    source: _ClassSource, out: Annotated[StrPath, "The table to write."], encoding: shared.Encoding = None
) -> Outcome:
    """Write the class table, to edit and pass back as --classes."""
    from symnet_fast.workflows import zsl_classes as tables

    table = tables.table_in(source, encoding)
    tables.write_classes(Path(out), table, source)
    return Outcome(note=f"Wrote {len(table.classes):,} classes and {len(table.attributes):,} attributes to {out}.")


@command(
    "zsl bound [--json]", "--attributes 85 --classes 10 --feature-dim 2048", zsl.sample_bound, without="complementary"
)
def zsl_bound(**options: Any) -> Outcome:
    """Calculate the paper's bound on samples and success probability."""
    choices = {"original": False, "complementary": True}
    results = {name: zsl.sample_bound(complementary=choice, **options) for name, choice in choices.items()}
    return Outcome(zsl_reports.bound_report(results), results)
