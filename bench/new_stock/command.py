"""Models of 2011's stock on later stock: the alarm of `score`, `calibrate` on a sample, and what moves in a split.

The alarm's limits were chosen on the years 2012 to 2014, so its later batches come from 2015 on.
"""

import argparse
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import symnet_fast
from bench.measure import ratio
from bench.new_stock.catalogue import COLUMNS, Catalogue, Rows
from bench.record import TARGETS, Figure, Row, Tables, mean_of, percent_of, verdict
from symnet_fast.errors import without_library_noise
from symnet_fast.metrics.confidence import reliability
from symnet_fast.options.configs import Compute
from symnet_fast.tagging.models import symnet_task_for

_TARGET, _SHORTFALL, _FEWEST_ACCEPTED = 0.9, 0.1, 20
_BATCH_SIZES, _DRAWS, _SAMPLE = (100, 300, 1000), 7, 300
_OWN, _LATER, _SKEWED = "The model's own test rows", "Later stock", "One season, gender or usage"


class _Part(NamedTuple):
    accepted: int
    accepted_and_right: int
    accuracy: float
    calibration_error: float

    @property
    def falls_short(self) -> bool:
        return self.accepted >= _FEWEST_ACCEPTED and self.accepted_and_right < (_TARGET - _SHORTFALL) * self.accepted


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("styles", type=Path, help="styles.csv")
    parser.add_argument("features", type=Path, help="from `symnet extract` on a folder of photos named by their ids")
    parser.add_argument("--work", type=Path, default=Path("build/new-stock"), help="a folder that keeps the models")
    parser.add_argument("--seeds", type=int, default=3)


def run(options: argparse.Namespace) -> Tables:
    catalogue, verdicts = Catalogue(options.styles, options.features, options.work), list[Row]()
    with without_library_noise():
        models = {(kind, seed): catalogue.model(kind, seed) for kind in COLUMNS for seed in range(options.seeds)}
        return {
            "alarms": _alarms(catalogue, list(models.values()), verdicts),
            "calibrating": _calibrating(catalogue, {key: path for key, (path, _) in models.items()}, verdicts),
            "costs": [
                _moved_rows(catalogue, options.seeds, verdicts) | _time(catalogue, models["pairs", 0][0], verdicts)
            ],
            TARGETS: verdicts,
        }


def _scored(catalogue: Catalogue, model: Any, rows: Rows) -> tuple[dict[str, _Part], set[str]]:
    """Returns how each part of the tags fares, and the parts that the job doubts."""
    out = catalogue.work / "tags.parquet"
    done = symnet_fast.score(model, catalogue.features_of(rows), out=out, wide=True, target_precision=_TARGET)
    tags, parts = pq.read_table(out), {}
    for name, part in symnet_task_for(model, Compute()).promised_parts().items():
        right = np.array(tags[name].to_pylist()) == [row[part.heading] for row in rows]
        accepted, scores = tags[part.accepted].to_numpy(), tags[f"{name}_score"].to_numpy().astype(float)
        parts[name] = _Part(
            int(accepted.sum()), int(right[accepted].sum()), right.mean(), reliability(scores, right).error
        )
    return parts, set(done.doubts)


def _batches(catalogue: Catalogue, own: Rows, random: np.random.Generator) -> Iterator[tuple[str, Rows]]:
    def drawn(rows: Rows, size: int) -> Rows:
        return [rows[place] for place in random.permutation(len(rows))[:size]]

    for size in _BATCH_SIZES:
        for _ in range(_DRAWS):
            yield _OWN, drawn(own, size)
        for years in ((2015, 2015), (2016, 2016), (2017, 2018), (2015, 2018)):
            yield _LATER, drawn(catalogue.of_years(*years), size)
    for column in ("season", "gender", "usage"):
        for value, count in Counter(row[column] for row in own).items():
            if count >= _BATCH_SIZES[0] / 2:
                yield _SKEWED, [row for row in own if row[column] == value]


def _alarms(catalogue: Catalogue, models: list[tuple[Path, Rows]], verdicts: list[Row]) -> list[Row]:
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for seed, (path, own) in enumerate(models):
        model = symnet_fast.load(path)
        for source, rows in _batches(catalogue, own, np.random.default_rng(seed)):
            parts, doubted = _scored(catalogue, model, rows)
            short = {name for name, part in parts.items() if part.falls_short}
            counts[source].update(
                {"Batches": 1, "With an alarm": int(bool(doubted)), "10 points short": int(bool(short))}
            )
            counts[source]["Of those, with every short part named"] += int(bool(short) and short <= doubted)
    own_rate = counts[_OWN]["With an alarm"] / counts[_OWN]["Batches"]
    verdicts.append(verdict("false alarms under 5%", f"{own_rate:.1%}", own_rate < 0.05))
    for source in (_LATER, _SKEWED):
        named, short_ones = counts[source]["Of those, with every short part named"], counts[source]["10 points short"]
        verdicts.append(verdict(f"{source}: every shortfall is named", f"{named} of {short_ones}", named == short_ones))
    return [
        {"Batches of": source} | {title: Figure(count, style=",.0f") for title, count in own.items()}
        for source, own in counts.items()
    ]


def _calibrating(catalogue: Catalogue, models: dict[tuple[str, int], Path], verdicts: list[Row]) -> list[Row]:
    later, out = catalogue.of_years(2012, 2018), catalogue.work / "calibrated.safetensors"
    runs: dict[tuple[str, str], list[_Part]] = defaultdict(list)
    seconds = []
    for (kind, seed), path in models.items():
        rows = [later[place] for place in np.random.default_rng(seed).permutation(len(later))]
        sample, rest = rows[:_SAMPLE], rows[_SAMPLE:]
        began = time.process_time()
        symnet_fast.calibrate(path, pa.Table.from_pylist(sample), features=catalogue.features_of(sample), out=out)
        seconds.append(time.process_time() - began)
        headings = {"attribute": "colour", "object": "product"} if kind == "pairs" else {}
        for when, model in (("Before", path), ("After", out)):
            for name, part in _scored(catalogue, model, rest)[0].items():
                runs[headings.get(name, name), when].append(part)
    table: list[Row] = []
    for (name, when), parts in sorted(runs.items(), key=lambda item: item[0][0]):
        precisions = [part.accepted_and_right / part.accepted for part in parts if part.accepted]
        error = percent_of(part.calibration_error for part in parts)
        row: Row = {"Part": name, "Model": when, "Right": percent_of(part.accuracy for part in parts)}
        row["Accepted"] = percent_of(part.accepted / (len(later) - _SAMPLE) for part in parts)
        row["Their precision"] = percent_of(precisions) if precisions else None
        table.append(row | {"Calibration error": error})
        if when == "After":
            least = f"{min(precisions):.1%}" if precisions else "none is accepted"
            verdicts.append(
                verdict(f"{name}: precision of 85% in every run", least, min(precisions, default=1) >= 0.85)
            )
            verdicts.append(verdict(f"{name}: calibration error of 5%", str(error), error.value <= 5))
    verdicts.append(verdict("calibrating takes seconds", str(mean_of(seconds)), max(seconds) < 60))
    return table


def _moved_rows(catalogue: Catalogue, seeds: int, verdicts: list[Row]) -> Row:
    """The later rows are appended to the table as it first was, and shuffled into the one that has splits."""
    old, new, moved = catalogue.of_years(2011, 2011), catalogue.of_years(2012, 2018), 0
    for seed in range(seeds):
        first = catalogue.split(old, "pairs", seed)
        mixed = first + [row | {"split": ""} for row in new]
        mixed = [mixed[place] for place in np.random.default_rng(seed).permutation(len(mixed))]
        for grown in (old + new, mixed):
            split_of = {row["id"]: row["split"] for row in catalogue.split(grown, "pairs", seed)}
            moved += sum(split_of[row["id"]] != row["split"] for row in first)
    verdicts.append(verdict("no old row changes its split", str(moved), not moved))
    return {"Old rows that move": Figure(moved, style=",.0f")}


def _time(catalogue: Catalogue, model: Path, verdicts: list[Row], rounds: int = 9) -> Row:
    """The job is from features, so that the backbone hides nothing."""
    features = np.tile(catalogue.features_of(catalogue.of_years(2011, 2018)), (4, 1))

    def seconds() -> float:
        began = time.process_time()
        symnet_fast.score(model, features, out=catalogue.work / "tags.parquet", wide=True, target_precision=_TARGET)
        return time.process_time() - began

    def unwatched() -> float:
        with (
            mock.patch("symnet_fast.workflows.score.watch_for", return_value=None),
            mock.patch("symnet_fast.streaming.records.WideRecords.clusters", return_value=[]),
        ):
            return seconds()

    watched, plain = zip(*((seconds(), unwatched()) for _ in range(rounds)), strict=True)
    times = ratio(watched, plain)
    verdicts.append(verdict("the watch adds under 3% to a job", str(times), times.value < 1.03))
    return {"Processor time with the watch, against without": times}
