"""Spreads a scoring job over Ray Data actors. Each reads its own parts, so only records cross the network."""

import functools
import json
import logging
import os
import site
import tempfile
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import pyarrow as pa
import torch

from symnet_fast.errors import SymNetError, import_extra
from symnet_fast.formats.layout import Layout
from symnet_fast.options.choices import LOCAL_RAY
from symnet_fast.options.configs import BackboneRequest, Records
from symnet_fast.sources.source import Shard, Source
from symnet_fast.streaming.journal import ScoredBatch
from symnet_fast.streaming.pipeline import Pipeline
from symnet_fast.tagging.tagger import Tagger
from symnet_fast.tagging.task import Task

_USUAL_CORES = 8  # of an actor on the CPU
_MOST_TRIES = 4  # of one unit; Ray would try for ever
_ROWS_A_UNIT, _UNITS_AN_ACTOR = 4096, 4
_WHAT_RAN = ("backend", "precision", "engine", "engine_precision")


class Cluster:
    backend = precision = "unused"  # until a worker says what it ran
    engine: str | None = None
    engine_precision: str | None = None

    def __init__(
        self, address: str, cores: int | None, tagger: Tagger, options: Records, source: Source, on_error: str
    ) -> None:
        if not source.is_sharded:
            raise SymNetError(
                "`ray` takes a Parquet file, a tar file or a folder of shards, "
                "and known objects only as a column of those"
            )
        if (device := str(tagger.task.compute.device)) not in ("cpu", "cuda"):
            raise SymNetError(f"with `ray`, `device` is cpu or cuda, not {device}; each actor gets a GPU of its own")
        self._address, self._cores, self._on_gpus = address, cores, device == "cuda"
        self._task, self._request = tagger.task, tagger.extractor.spec.request
        if self._request.backbone and Path(self._request.backbone).is_dir():  # the workers have other working folders
            self._request = replace(self._request, backbone=str(Path(self._request.backbone).resolve()))
        self._options, self._source = options, source
        self._on_error = on_error
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        self._ray = self._stack.enter_context(_connected(self._address))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def stream(self, start: int, layout: Layout) -> Generator[ScoredBatch, None, None]:
        """In the input's order. Ray gives a lost worker's unit to another, a few times."""
        if not (parts := self._source.parts(start)):
            return
        actors, resources = self._pool()
        units = _in_units(parts, actors)
        data = self._ray.data
        # Not data.range, whose tasks would wait for ever behind actors that hold every core.
        work = data.from_items([{"id": number} for number in range(len(units))], override_num_blocks=len(units))
        work.context.execution_options.preserve_order = True
        work.context.enable_progress_bars = False
        starts = self._ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(_Starts).remote()
        job = _Job(
            self._task,
            self._request,
            self._options,
            self._on_error,
            units,
            start,
            resources["num_cpus"],
            starts,
            _MOST_TRIES,
        )
        results = work.map_batches(
            _Worker,
            fn_constructor_args=(job,),
            batch_size=1,
            batch_format="pyarrow",
            compute=data.ActorPoolStrategy(size=min(actors, len(units))),
            **resources,
        )
        for result in results.iter_rows():
            facts = json.loads(result["facts"])
            if "error" in facts:
                raise SymNetError(facts["error"])
            vars(self).update({name: facts.pop(name) for name in _WHAT_RAN})
            yield ScoredBatch.of(facts, result["records"], layout.indexed)

    def _pool(self) -> tuple[int, dict[str, int]]:
        """The number of actors, and what each one takes."""
        nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
        cpus, gpus = ([int(node.get(kind, 0)) for node in nodes] for kind in ("CPU", "GPU"))
        if self._on_gpus:
            if not sum(gpus):
                raise SymNetError("the Ray cluster has no GPU; use `device='cpu'`")
            cores = self._cores or min(max(c // g, 1) for c, g in zip(cpus, gpus, strict=True) if g)
            actors = sum(min(g, c // cores) for c, g in zip(cpus, gpus, strict=True))
        else:
            cores = self._cores or max(min(_USUAL_CORES, max(cpus)), 1)
            actors = sum(count // cores for count in cpus)
        if not actors:
            raise SymNetError(f"no suitable machine of the Ray cluster has {cores} cores; lower `ray_cores`")
        return actors, {"num_cpus": cores, "num_gpus": int(self._on_gpus)}


def _in_units(parts: list[Shard], actors: int) -> list[list[Shard]]:
    """Joins small neighbours, since an actor's threads run dry between two units. Every actor still gets several."""
    enough = min(_ROWS_A_UNIT, sum(part.rows for part in parts) // (_UNITS_AN_ACTOR * actors))
    units, rows = list[list[Shard]](), enough
    for part in parts:
        if rows >= enough:
            units.append([])
            rows = 0
        units[-1].append(part)
        rows += part.rows
    return units


class _Starts:
    """An actor that outlives the workers, and counts how often each unit was begun."""

    def __init__(self) -> None:
        self._counts = Counter[int]()

    def add(self, unit: int) -> int:
        self._counts[unit] += 1
        return self._counts[unit]


class _Job(NamedTuple):
    task: Task[Any, Any]
    request: BackboneRequest
    options: Records
    on_error: str
    units: list[list[Shard]]
    start: int
    cores: int
    starts: Any  # the handle of a _Starts
    most_tries: int


class _Worker:
    def __init__(self, job: _Job) -> None:
        torch.set_num_threads(job.cores)
        self._job = job
        self._tagger = Tagger.for_job(job.task, job.request)  # which keeps its backbone from one unit to the next

    def __call__(self, batch: pa.Table) -> Iterator[pa.Table]:
        """A user's mistake travels as a result, which keeps its message whole and stops Ray from trying again."""
        job = self._job
        try:
            for number in batch["id"].to_pylist():
                if import_extra("ray", "ray").get(job.starts.add.remote(number)) > job.most_tries:
                    raise SymNetError(
                        f"workers died {job.most_tries} times on {_described(job.units[number])}; look there "
                        "for a damaged or huge image, or give each worker more memory, and go on with `resume`"
                    )
                yield from self._results_of(job.units[number])
        except (SymNetError, OSError) as error:
            yield _result({"error": str(error)}, b"")

    def _results_of(self, unit: list[Shard]) -> Iterator[pa.Table]:
        job, tagger = self._job, self._tagger
        pipeline = Pipeline.of(tagger, job.options, job.on_error)
        step = pipeline.rows_at_once(unit[0].has_photos)
        for scored in pipeline.stream(batch for part in unit for batch in part.batches(job.start, step)):
            ran = {name: getattr(tagger, name) for name in _WHAT_RAN}
            yield _result(scored.facts() | ran, scored.records.serialize().to_pybytes())


def _described(unit: list[Shard]) -> str:
    files = " to ".join(dict.fromkeys(str(part.path) for part in (unit[0], unit[-1])))
    return f"{files}, in the input's rows {unit[0].first:,} to {unit[-1].first + unit[-1].rows - 1:,} (counting from 0)"


def _result(facts: dict[str, Any], records: bytes) -> pa.Table:
    return pa.table({"facts": [json.dumps(facts)], "records": pa.array([records], pa.large_binary())})


@contextmanager
def _connected(address: str) -> Iterator[Any]:
    """A program that has already called ray.init keeps its connection."""
    # Ray reads these when it is imported.
    settings = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_BACKEND_LOG_LEVEL": os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal"),
    }
    if address == LOCAL_RAY:
        settings["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # despite its name, this binds to loopback on any system
    with _environment(settings):
        import_extra("ray.data", "ray")
        ray = import_extra("ray", "ray")
        if ray.is_initialized():
            yield ray
            return
        try:
            _start(ray, address, _home_for_ray().name)
            yield ray
        finally:
            ray.shutdown()


@functools.cache
def _home_for_ray() -> tempfile.TemporaryDirectory[str]:
    """It lasts as long as the process, because Ray keeps a token there that its next instance also needs."""
    return tempfile.TemporaryDirectory()


def _start(ray: Any, address: str, home: str) -> None:
    quiet = {"logging_level": logging.ERROR, "log_to_driver": False}
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    if address != LOCAL_RAY:
        try:
            ray.init(address, **quiet)
        except (ConnectionError, ValueError) as error:
            raise SymNetError(f"cannot reach Ray at {address!r} ({str(error).splitlines()[0]})") from error
        return
    # Even with usage reports off, a new instance asks the clouds' metadata servers where it runs, unless it finds this
    # file in its home. So it gets a home of its own, with the user's caches and packages.
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    caches = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
    with _environment({"HOME": home, "XDG_CACHE_HOME": caches, "PYTHONUSERBASE": site.getuserbase()}):
        ray.init(LOCAL_RAY, include_dashboard=False, **quiet)


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
