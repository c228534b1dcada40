"""`score` on photos: its speed, also beside other engines, and what rounding and colour spaces change."""

import argparse
import functools
import math
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image

import symnet_fast
from bench.measure import race, rate, seconds_per_call
from bench.photos.colour_spaces import SPACES, in_space
from bench.photos.engines import contenders
from bench.photos.jobs import run_job
from bench.record import TARGETS, Row, Tables, median_of, percent_of, verdict
from symnet_fast.backbones.backbone import load_backbone
from symnet_fast.backbones.conversion import import_openvino
from symnet_fast.backbones.spec import BackboneSpec
from symnet_fast.features import images
from symnet_fast.sources.opening import open_source
from symnet_fast.sources.source import Needs
from symnet_fast.tables.opening import read_table

_LEAST_SHARE_OF_BARE = 0.85
_LEAST_AGREEMENT, _MOST_AUC_CHANGE = 0.98, 0.3
_JOB_SECONDS, _BARE_SECONDS = 6, 1.5
_COLOUR_PHOTOS = 500


class Bench:
    def __init__(self, options: argparse.Namespace, work: Path) -> None:
        self._options, self._work = options, work
        self.verdicts: list[Row] = []
        listings = open_source(options.labels, Needs(only="photos")).listings()
        self._paths = [listing.path(row).resolve() for _, listing in listings for row in range(len(listing))]
        self._least_photos = 192 * torch.get_num_threads()  # a job's first results count as its start-up

    def engines(self, model: Path) -> Iterator[Row]:
        """Each engine's rate at its best, and then the whole job, which takes turns with the fastest."""
        record = symnet_fast.load(model).backbone
        decoded = (images.decode(p.read_bytes(), p, record.image_size, record.resize) for p in cycle(self._paths))
        count = 8 * torch.get_num_threads() * math.ceil(self._rate(model) * _BARE_SECONDS / 8 / torch.get_num_threads())
        runs = contenders(load_backbone(BackboneSpec(record.name, record=record)), np.stack([*islice(decoded, count)]))
        calls = {(engine, way): call for engine, ways in runs.items() for way, call in enumerate(ways)}
        exact = calls["torch fp32", 0]()
        for (engine, _), call in calls.items():
            error = np.linalg.norm(call() - exact) / np.linalg.norm(exact)
            assert error < (0.2 if "bf16" in engine else 1e-3), f"{engine} has an error of {error:.1e}"
        times = race({str(key): call for key, call in calls.items()}, self._options.rounds)
        rates = {key: rate(count, times[str(key)], ",.1f") for key in calls}
        fastest, table = calls[max(rates, key=lambda key: rates[key].value)], self._timed_table(model)
        jobs, shares = [], []
        for _ in range(self._options.rounds):
            before, job, after = seconds_per_call(fastest), run_job(model, table, self._work), seconds_per_call(fastest)
            jobs.append(job.rate)
            shares.append(job.rate * (before + after) / 2 / count)
        share = median_of(shares, ".0%")
        self._judge(
            model, f"{_LEAST_SHARE_OF_BARE:.0%} of the fastest engine", share, share.value >= _LEAST_SHARE_OF_BARE
        )
        yield {
            **{engine: max((rates[engine, n] for n in range(len(ways))), key=float) for engine, ways in runs.items()},
            "Whole job": median_of(jobs, ",.1f"),
            "The job's share of the fastest": share,
        }

    def speed(self, model: Path) -> Iterator[Row]:
        """The precisions take turns."""
        jobs = defaultdict(list)
        for _ in range(self._options.rounds):
            for precision in self._options.precisions:
                jobs[precision].append(run_job(model, self._timed_table(model), self._work, precision))
        for precision, own in jobs.items():
            rates, start_ups, _ = zip(*own, strict=True)
            yield {
                "Precision": precision,
                "Photos/s": median_of(rates, ",.1f"),
                "First results, s": median_of(start_ups, ".1f"),
            }

    def rounding(self, model: Path) -> Iterator[Row]:
        """On the test photos. The cache would give fp32 features to both, so the reduced precision goes first."""
        pairs, aucs, labels, tags = [], [], self._options.labels, self._work / "tags.parquet"
        test = self._table(None)
        with tempfile.TemporaryDirectory() as os.environ["SYMNET_CACHE"]:
            for precision in ("auto", "fp32"):
                aucs.append(symnet_fast.evaluate(model, labels, precision=precision)["auc"])
                symnet_fast.score(model, test, out=tags, top_k=1, precision=precision)
                pairs.append(pq.read_table(tags, columns=["attribute", "object"]).to_pylist())
        same = float(np.mean([ours == exact for ours, exact in zip(*pairs, strict=True)]))
        change = 100 * abs(aucs[0] - aucs[1])
        is_met = same >= _LEAST_AGREEMENT and change <= _MOST_AUC_CHANGE
        self._judge(model, "the tags and AUC of fp32", f"{same:.1%} of tags, {change:.2f} points", is_met)
        yield {
            "Same top pair as fp32, %": percent_of([same]),
            "AUC": percent_of(aucs[:1], ".2f"),
            "AUC in fp32": percent_of(aucs[1:], ".2f"),
        }

    def colour(self, model: Path) -> Iterator[Row]:
        """Test photos are saved in each colour space. The control is sRGB again, at another JPEG quality."""
        folders, tags = {name: self._work / name for name in (*SPACES, "sRGB again")}, self._work / "tags.parquet"
        paths = pq.read_table(self._table(None))["image"].to_pylist()
        for name, folder in ((name, folder) for name, folder in folders.items() if not folder.exists()):
            folder.mkdir()
            for number in np.random.default_rng(0).permutation(len(paths))[:_COLOUR_PHOTOS]:
                photo = in_space(Image.open(paths[number]), SPACES[name.removesuffix(" again")])
                quality = 99 if name == "sRGB again" else 100
                photo.save(
                    folder / f"{number}.jpg", quality=quality, subsampling=0, icc_profile=photo.info["icc_profile"]
                )
        same = defaultdict(list)
        for seed in sorted(model.glob("*.safetensors")) if model.is_dir() else [model]:
            pairs = {}
            for name, folder in folders.items():
                symnet_fast.score(seed, folder, out=tags, top_k=1)
                pairs[name] = np.array(pq.read_table(tags, columns=["attribute", "object"]).to_pylist())
            for name in list(folders)[1:]:
                same[name].append(np.mean(pairs[name] == pairs["sRGB"]))
        least = min(float(np.mean(same[name])) for name in list(SPACES)[1:])
        self._judge(model, "the tag of sRGB in each space", f"{least:.1%}", least >= _LEAST_AGREEMENT)
        yield {name: percent_of(shares) for name, shares in same.items()}

    def _judge(self, model: Path, target: str, measured: object, is_met: bool) -> None:
        self.verdicts.append(verdict(f"{model.stem}: {target}", str(measured), is_met))

    @functools.cache  # noqa: B019  (there is one instance)
    def _rate(self, model: Path) -> float:
        """A first estimate, which sizes the other runs. It also converts the backbone."""
        return run_job(model, self._table(self._least_photos), self._work).rate

    def _timed_table(self, model: Path) -> Path:
        return self._table(max(int(self._rate(model) * _JOB_SECONDS), self._least_photos))

    def _table(self, count: int | None) -> Path:
        """Of the first photos, or with None of the test split's."""
        if count is None:
            splits = read_table(self._options.labels, ("split",)).columns["split"]
            paths = [path for path, split in zip(self._paths, splits, strict=True) if split == "test"]
        else:
            paths = self._paths[:count]
        pq.write_table(pa.table({"image": list(map(str, paths))}), table := self._work / f"{len(paths)}.parquet")
        return table


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("case", choices=["speed", "engines", "rounding", "colour"])
    parser.add_argument("labels", type=Path, help="a label table with images")
    parser.add_argument(
        "models", type=Path, nargs="+", help="models of pairs with backbones; for colour, folders of seeds too"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--precisions", nargs="+", default=["auto", "fp32"], help="for speed")


def run(options: argparse.Namespace) -> Iterator[Tables]:
    import_openvino()  # the jobs use it in processes of their own, and this puts its version in the result
    with tempfile.TemporaryDirectory() as work:
        bench, rows = Bench(options, Path(work)), list[Row]()
        for model in options.models:
            rows += [{"Model": model.stem, **row} for row in getattr(bench, options.case)(model)]
            yield {options.case: rows, TARGETS: bench.verdicts}
