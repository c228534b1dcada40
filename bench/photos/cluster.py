"""`score --ray` on a head and two workers that are separate nodes, reading from S3, and with one killed in mid-job.

Each node has its own loopback address, working folder, home and cache, and each worker half of this machine's cores.
"""

import argparse
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow.parquet as pq

import symnet_fast
from bench.photos import servers
from bench.photos.bulk import write_shards
from bench.record import Figure, Row, Tables, median_of

_HEAD, _WORKERS = "127.0.0.2", ("127.0.0.3", "127.0.0.4")
_SHARDS = "s3://bench/shards"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path)
    parser.add_argument("photos", type=Path, help="a folder of JPEGs")
    parser.add_argument("--minio", type=Path, required=True, help="its server's program")
    parser.add_argument("--copies", type=int, default=2, help="of each photo")


def run(options: argparse.Namespace) -> Tables:
    every_core = sorted(os.sched_getaffinity(0))
    cores, port = len(every_core) // 2, servers.free_port()
    with ExitStack() as stack:
        work = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(patch.dict(os.environ, RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex()))
        s3 = stack.enter_context(servers.minio(options.minio))
        shards = write_shards(options.copies * sorted(options.photos.glob("*.jpg")), work / "shards")
        s3.put(f"{shards}/", "bench/shards", recursive=True)

        def job(name: str, ray: str | None = f"{_HEAD}:{port}", halfway: Callable[[], None] | None = None) -> Row:
            return {"Job": name} | _job(options.model, work, ray, cores, halfway)

        def worker(address: str) -> Callable[[], None]:
            own = every_core[_WORKERS.index(address) * cores :][:cores]
            return stack.enter_context(_node(address, work, own, f"--address={_HEAD}:{port}", f"--num-cpus={cores}"))

        rows = [job("One process, on all cores", ray=None)]
        of_head = f"--port={port}", "--num-cpus=0", "--include-dashboard=false", "--disable-usage-stats"
        stack.enter_context(_node(_HEAD, work, every_core, "--head", *of_head))
        worker(_WORKERS[0])
        rows.append(job("One worker"))
        kill = worker(_WORKERS[1])
        rows.append(job("Two workers"))
        rows.append(job("Two workers, one of them killed", halfway=kill))
    return {"jobs": rows}


def _job(model: Path, work: Path, ray: str | None, cores: int, halfway: Callable[[], None] | None) -> Row:
    """Results arrive a unit at a time, so a rate over part of so short a job would mislead."""
    reported = [0]

    def progress(done: int, total: int) -> None:
        if halfway and 2 * done >= total > 2 * reported[-1]:
            halfway()
        reported.append(done)

    out, began = work / ("ray.parquet" if ray else "alone.parquet"), time.perf_counter()
    symnet_fast.score(
        model, _SHARDS, out=out, top_k=1, cache=False, ray=ray, ray_cores=cores if ray else None, progress=progress
    )
    seconds = time.perf_counter() - began
    got, wanted = pq.read_table(out), pq.read_table(work / "alone.parquet")
    assert got.drop_columns("score").equals(wanted.drop_columns("score")), "the tags differ from one process's"
    np.testing.assert_allclose(got["score"], wanted["score"], atol=1e-4)
    return {"Photos": Figure(reported[-1], style=",.0f"), "Seconds, with start-up": median_of([seconds])}


@contextmanager
def _node(address: str, work: Path, cores: list[int], *options: str) -> Iterator[Callable[[], None]]:
    """Yields what kills all its processes at once."""
    (home := work / address).mkdir()
    # Without this file, Ray would ask the clouds' metadata servers where it runs.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    settings = {
        "HOME": str(home),
        "SYMNET_CACHE": str(home / "cache"),
        "RAY_USAGE_STATS_ENABLED": "0",
        "PYTHONUNBUFFERED": "1",
    }
    command = [str(Path(sys.executable).with_name("ray")), "start", "--block", f"--node-ip-address={address}", *options]
    command = ["taskset", "--cpu-list", ",".join(map(str, cores)), *command]
    command.append(f"--object-store-memory={200 << 20}")
    with subprocess.Popen(
        command, cwd=home, env=os.environ | settings, stdout=subprocess.PIPE, start_new_session=True
    ) as node:

        def kill() -> None:
            for process in Path("/proc").glob("[0-9]*"):  # its workers lead groups of their own
                with suppress(OSError):
                    if os.getsid(int(process.name)) == node.pid:
                        os.kill(int(process.name), signal.SIGKILL)

        try:
            assert node.stdout is not None
            if not any(b"Ray runtime started" in line for line in node.stdout):
                raise SystemExit(f"Ray's node {address} did not start")
            yield kill
        finally:
            kill()
