"""Times `score` on photos against bare backbones and against a release, and checks its memory and its rounding."""

import argparse
import functools
import io
import math
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import cycle, islice, product
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image

import symnet_fast
from bench.measure import race, seconds_per_call
from bench.photos.engines import contenders
from bench.photos.jobs import run_job
from symnet_fast.backbones.backbone import load_backbone
from symnet_fast.cli.reports import markdown_table
from symnet_fast.features import images
from symnet_fast.features.listing import list_images
from symnet_fast.formats.table import read_table

Row = dict[str, str]

_LEAST_SHARE_OF_BARE, _MOST_MEMORY_GROWTH = 0.85, 1.1
_LEAST_AGREEMENT, _MOST_AUC_CHANGE = 0.98, 0.3
_JOB_SECONDS, _BARE_SECONDS = 6, 1.5
_RELEASE_PHOTOS = 256
_LARGE_SIZE, _LARGE_GRAIN = (4000, 3000), 4  # the grain brings a file to a camera's 3 MB or so


class Bench:
    def __init__(self, options: argparse.Namespace, work: Path) -> None:
        self._options, self._work = options, work
        listing = list_images(options.labels)
        self._paths = [listing.path(row).resolve() for row in range(len(listing))]
        self._least_photos = 192 * torch.get_num_threads()  # a job's first results count as its start-up

    def engines(self, model: Path) -> Iterator[Row]:
        """Each engine's rate at its best, and then the whole job, which takes turns with the fastest."""
        record = symnet_fast.load(model).backbone
        decoded = (images.decode(p.read_bytes(), p, record.image_size, record.resize) for p in cycle(self._paths))
        count = 8 * torch.get_num_threads() * math.ceil(self._rate(model) * _BARE_SECONDS / 8 / torch.get_num_threads())
        runs = contenders(load_backbone(record.name, like=record), np.stack([*islice(decoded, count)]))
        calls = {(engine, way): run for engine, ways in runs.items() for way, run in enumerate(ways)}
        exact = calls["torch fp32", 0]()
        for (engine, _), run in calls.items():
            error = np.linalg.norm(run() - exact) / np.linalg.norm(exact)
            assert error < (0.2 if "bf16" in engine else 1e-3), f"{engine} has an error of {error:.1e}"
        times = race({str(key): run for key, run in calls.items()}, self._options.rounds)
        rates = {key: count / float(np.median(times[str(key)])) for key in calls}
        fastest, table = calls[max(rates, key=rates.__getitem__)], self._timed_table(model)
        jobs, shares = [], []
        for _ in range(self._options.rounds):
            before, job, after = seconds_per_call(fastest), run_job(model, table, self._work), seconds_per_call(fastest)
            jobs.append(job.rate)
            shares.append(job.rate * (before + after) / 2 / count)
        yield {
            **{engine: f"{max(rates[engine, way] for way in range(len(ways))):.1f}" for engine, ways in runs.items()},
            "Whole job": f"{np.median(jobs):.1f}",
            "Share of the fastest": _spread(shares),
            "Met": _verdict(np.median(shares) >= _LEAST_SHARE_OF_BARE),
        }

    def release(self, models: list[Path]) -> Iterator[Row]:
        """In each round the release goes first, with its own default backbone."""
        options, cases = self._options, list(product(models, ("auto", "fp32")))
        theirs, ours = [], defaultdict(list)
        for _ in range(options.rounds):
            theirs.append(
                run_job(options.release_model, self._table(_RELEASE_PHOTOS), self._work, package=options.release)
            )
            for model, precision in cases:
                table = self._timed_table(model)
                ours[f"{model.stem}, {precision}"].append(run_job(model, table, self._work, precision))
        for name, jobs in {"The release": theirs, **ours}.items():
            rate, start_up, _ = np.median(jobs, axis=0)
            ratios = [job.rate / old.rate for job, old in zip(jobs, theirs, strict=True)]
            yield {
                "Model": name,
                "Photos/s": f"{rate:.1f}",
                "Ratio": _spread(ratios),
                "First results, s": f"{start_up:.1f}",
            }

    def large(self, model: Path) -> Iterator[Row]:
        """Enlarged photos with grain. Copies differ after their last marker, so the cache tells them apart."""
        if not (folder := self._work / "large").exists():
            folder.mkdir()
            contents = [_enlarged(path) for path in self._paths[:8]]
            for number in range(self._least_photos):
                (folder / f"{number}.jpg").write_bytes(contents[number % 8] + str(number).encode())
        small = self._rate(model)
        rates = [run_job(model, folder, self._work).rate for _ in range(self._options.rounds)]
        size = np.mean([path.stat().st_size for path in folder.iterdir()]) / 1e6
        yield {"MB a file": f"{size:.1f}", "Photos/s": _spread(rates), "Small photos/s": f"{small:.1f}"}

    def memory(self, model: Path) -> Iterator[Row]:
        few = len(self._paths) // 10
        self._rate(model)  # or the first job would include the conversion
        small, large = (run_job(model, self._table(count), self._work).peak_mib for count in (few, 10 * few))
        met = _verdict(large < _MOST_MEMORY_GROWTH * small)
        yield {f"{few:,} photos, MiB": f"{small:.0f}", f"{10 * few:,} photos, MiB": f"{large:.0f}", "Met": met}

    def rounding(self, model: Path) -> Iterator[Row]:
        """On the test photos. The cache would give fp32 features to both, so the reduced precision goes first."""
        pairs, aucs, labels, tags = [], [], self._options.labels, self._work / "tags.parquet"
        test = self._table(None)
        with tempfile.TemporaryDirectory() as os.environ["SYMNET_CACHE"]:
            for precision in ("auto", "fp32"):
                aucs.append(100 * symnet_fast.evaluate(model, labels, precision=precision)["auc"])
                symnet_fast.score(model, test, out=tags, top_k=1, precision=precision)
                pairs.append(pq.read_table(tags, columns=["attribute", "object"]).to_pylist())
        same = np.mean([ours == exact for ours, exact in zip(*pairs, strict=True)])
        yield {
            "Same top pair": f"{100 * same:.1f}",
            "AUC": f"{aucs[0]:.2f}",
            "AUC in fp32": f"{aucs[1]:.2f}",
            "Met": _verdict(same >= _LEAST_AGREEMENT and abs(aucs[0] - aucs[1]) <= _MOST_AUC_CHANGE),
        }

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


def _enlarged(path: Path) -> bytes:
    pixels = np.asarray(Image.open(path).convert("RGB").resize(_LARGE_SIZE))
    grain = np.random.default_rng(0).normal(scale=_LARGE_GRAIN, size=(*pixels.shape[:2], 1))
    Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8)).save(saved := io.BytesIO(), "JPEG", quality=92)
    return saved.getvalue()


def _spread(values: list[float]) -> str:
    return f"{np.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def _verdict(is_met: object) -> str:
    return "yes" if is_met else "NO"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.photos", description=__doc__)
    parser.add_argument("case", choices=["engines", "release", "large", "memory", "rounding"])
    parser.add_argument("labels", type=Path, help="a label table with images")
    parser.add_argument("models", type=Path, nargs="+", help="models of pairs that record their backbones")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--release", type=Path, help="where `pip install --target` put a release")
    parser.add_argument("--release-model", type=Path, help="a model that it trained with its default backbone")
    options = parser.parse_args()
    if options.case == "release" and not (options.release and options.release_model):
        parser.error("that case needs --release and --release-model")
    with tempfile.TemporaryDirectory() as work:
        bench = Bench(options, Path(work))
        if options.case == "release":
            print(markdown_table(list(bench.release(options.models))))
            return
        measure = getattr(bench, options.case)
        print(markdown_table([{"Model": model.stem, **row} for model in options.models for row in measure(model)]))


if __name__ == "__main__":
    main()
