"""A student's whole job against its bare stages, a release and other libraries, and from large JPEGs, URLs and S3.

Within each case the contenders take turns, and each share is taken round by round.
"""

import argparse
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import symnet_fast
from bench.measure import ratio
from bench.photos import bare, servers
from bench.photos.jobs import run_job
from bench.photos.rivals import rivals
from bench.record import TARGETS, Figure, Row, Tables, median_of, verdict

_SERVER_SECONDS = 0.05
_LARGE_PHOTOS, _ROWS_A_SHARD, _ROWS_A_GROUP = 512, 1000, 100  # the last as img2dataset writes
_SHARE_FOR_SLOW_ONES = 4  # they get a quarter of the photos
_STUDENT, _STAGES, _DECODING = "`score` with a student", "Its engine and decoder alone", "Scaled decoding alone"
_RELEASE, _FILES, _WEB = "The release's `score` with `fast`", "Files", "URLs that answer after 50 ms"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("student", type=Path)
    parser.add_argument("photos", type=Path, help="a folder of several thousand small JPEGs")
    parser.add_argument("--fast", type=Path, help="a model on the `fast` backbone")
    parser.add_argument("--release", type=Path, help="where `pip install --target` put a release, to run that model")
    parser.add_argument("--large", type=Path, help="a folder of a camera's JPEGs")
    parser.add_argument("--minio", type=Path, help="its server's program, from conda-forge's minio-server")
    parser.add_argument("--cases", nargs="+", default=["small", "large", "remote", "memory"])
    parser.add_argument("--rounds", type=int, default=3)


def run(options: argparse.Namespace) -> Iterator[Tables]:
    with tempfile.TemporaryDirectory() as work:
        bench, tables = _Bench(options, Path(work)), Tables()
        for case in options.cases:
            tables[case] = getattr(bench, case)()
            yield tables | {TARGETS: bench.verdicts}


def write_shards(photos: Sequence[Path], folder: Path) -> Path:
    """Writes Parquet files that hold the photos."""
    folder.mkdir()
    for first in range(0, len(photos), _ROWS_A_SHARD):
        some = photos[first : first + _ROWS_A_SHARD]
        shard = pa.table({"id": range(first, first + len(some)), "jpg": [path.read_bytes() for path in some]})
        pq.write_table(shard, folder / f"{first}.parquet", row_group_size=_ROWS_A_GROUP)
    return folder


class _Bench:
    def __init__(self, options: argparse.Namespace, work: Path) -> None:
        self._options, self._work = options, work
        self._photos = sorted(options.photos.resolve().glob("*.jpg"))
        self._engine = symnet_fast.Tagger(options.student).extractor.load()
        self.verdicts: list[Row] = []

    def small(self) -> list[Row]:
        options, some = self._options, self._photos[: len(self._photos) // _SHARE_FOR_SLOW_ONES]
        everything, fewer = self._table(self._photos), self._table(some)

        def stages() -> float:
            return 1 / (1 / bare.engine_rate(self._engine, some) + 1 / bare.decoder_rate(self._engine.record, some))

        contenders = {_STAGES: stages, _STUDENT: self._job(everything)}
        if options.release:
            contenders[_RELEASE] = lambda: run_job(options.fast, fewer, self._work, package=options.release).rate
        if options.fast:
            contenders["`score` with `fast`"] = lambda: run_job(options.fast, fewer, self._work).rate
        contenders[f"{_STUDENT}, with no cache"] = self._job(everything, cache=False)
        contenders[f"{_STUDENT}, in fp32"] = self._job(fewer, precision="fp32")
        rates = self._race(contenders | rivals(self._engine.record, some))
        self._judge(rates, _STUDENT, _STAGES, 0.85)
        if options.release:
            self._judge(rates, _STUDENT, _RELEASE, 3)
        return _rows(rates, "Contender", _STUDENT)

    def large(self) -> list[Row]:
        """Copies differ in a comment, so the cache tells them apart."""
        if not self._options.large:
            return []
        originals = sorted(path for path in self._options.large.iterdir() if path.suffix.lower() == ".jpg")
        with tempfile.TemporaryDirectory() as folder:
            photos = [Path(folder, f"{number}.jpg") for number in range(_LARGE_PHOTOS)]
            for number, path in enumerate(photos):
                content = originals[number % len(originals)].read_bytes()
                path.write_bytes(content[:2] + b"\xff\xfe\0\6" + number.to_bytes(4) + content[2:])
            some = photos[: len(photos) // _SHARE_FOR_SLOW_ONES]
            rates = self._race(
                {_DECODING: lambda: bare.scaled_decoding_rate(self._engine.record, some), _STUDENT: self._job(folder)}
            )
        self._judge(rates, _STUDENT, _DECODING, 0.85)
        return _rows(rates, "Contender", _DECODING)

    def remote(self) -> list[Row]:
        with ExitStack() as stack:
            urls = stack.enter_context(servers.slow_web_server(self._photos, _SERVER_SECONDS))
            shards = write_shards(self._photos, self._work / "shards")
            inputs: dict[str, Path | str] = {
                _FILES: self._table(self._photos),
                _WEB: self._table(urls),
                "Parquet shards": shards,
            }
            if self._options.minio:
                s3 = stack.enter_context(servers.minio(self._options.minio))
                s3.put(f"{shards}/", "bench/shards", recursive=True)
                s3.pipe(
                    {f"bench/photos/{path.name}": path.read_bytes() for path in self._photos[::_SHARE_FOR_SLOW_ONES]},
                    batch_size=8,
                )
                inputs |= {"Parquet shards on S3": "s3://bench/shards", "An object on S3 for each": "s3://bench/photos"}
            rates = self._race({name: self._job(source) for name, source in inputs.items()})
        self._judge(rates, _WEB, _FILES, 0.8)
        return _rows(rates, "Photos from", _FILES)

    def memory(self) -> list[Row]:
        """Each photo is named several times, so there is no cache."""
        counts = len(self._photos) // 2, 10 * (len(self._photos) // 2)
        tables = [self._table((5 * self._photos)[:count]) for count in counts]
        self._job(self._table(self._photos[:1024]))()  # or the first would include the conversion
        few, many = (run_job(self._options.student, table, self._work, cache=False).peak_mib for table in tables)
        self.verdicts.append(verdict("ten times the photos in 10% more memory", f"{many / few:.2f}", many < 1.1 * few))
        return [
            {"Photos": Figure(count, style=",.0f"), "Peak MiB": Figure(round(mib), style=",.0f")}
            for count, mib in zip(counts, (few, many), strict=True)
        ]

    def _job(self, source: Path | str, precision: str = "auto", cache: bool = True) -> Callable[[], float]:
        return lambda: run_job(self._options.student, source, self._work, precision, cache=cache).rate

    def _table(self, cells: Sequence[Path | str]) -> Path:
        table = self._work / f"{len(list(self._work.glob('*.parquet')))}.parquet"
        pq.write_table(pa.table({"image": list(map(str, cells))}), table)
        return table

    def _race(self, contenders: dict[str, Callable[[], float]]) -> dict[str, list[float]]:
        rounds = [{name: rate() for name, rate in contenders.items()} for _ in range(self._options.rounds)]
        return {name: [turns[name] for turns in rounds] for name in contenders}

    def _judge(self, rates: dict[str, list[float]], ours: str, theirs: str, least: float) -> None:
        times = ratio(rates[ours], rates[theirs])
        self.verdicts.append(verdict(f"{ours}: {least} times '{theirs}'", str(times), times.value >= least))


def _rows(rates: dict[str, list[float]], heading: str, base: str) -> list[Row]:
    return [
        {heading: name, "Photos/s": median_of(own), "Ratio": ratio(own, rates[base])} for name, own in rates.items()
    ]
