"""Run by test_ray.py in a process of its own, so that Ray starts as it does for a user."""

import json
import os
import signal
import sys
from pathlib import Path

import symnet_fast
from symnet_fast.features import cache
from symnet_fast.streaming import cluster


class DiesOnce(cluster._Worker):
    """Whichever worker first gets the third row group is killed after part of it."""

    def __call__(self, batch):
        for result in super().__call__(batch):
            yield result
            if batch["id"][0].as_py() == 2 and not (folder / "killed").exists():
                (folder / "killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)


class AlwaysDies(cluster._Worker):
    def _results_of(self, part):
        os.kill(os.getpid(), signal.SIGKILL)


folder = Path(sys.argv[1])
with cluster._connected("local") as ray:
    facts = {"addresses": [node["NodeManagerAddress"] for node in ray.nodes()]}
    usual, cluster._Worker = cluster._Worker, DiesOnce
    done = symnet_fast.score(
        folder / "m", folder / "shards", out=folder / "ray.parquet", precision="int8", ray="local", ray_cores=1
    )
    cluster._Worker, cluster._MOST_TRIES = AlwaysDies, 1
    try:
        symnet_fast.score(folder / "m", folder / "bad.parquet", out=folder / "never.csv", ray="local")
    except symnet_fast.SymNetError as error:
        facts["death"] = str(error)
    cluster._Worker = usual
    symnet_fast.score(folder / "m", folder / "arrays", out=folder / "arrays.csv", wide=True, ray="local")
    facts["cache"] = ray.get(ray.remote(lambda: str(cache._folder())).remote())
    try:
        symnet_fast.score(folder / "m", folder / "bad.parquet", out=folder / "never.csv", ray="local")
    except symnet_fast.SymNetError as error:
        facts["error"] = str(error)
    data = ray.data.read_parquet(str(folder / "shards/0.parquet")).materialize()
    scored = data.map_batches(
        symnet_fast.BatchScorer,
        fn_constructor_args=[folder / "m"],
        fn_constructor_kwargs={"precision": "int8"},
        batch_size=1000,
        compute=ray.data.ActorPoolStrategy(size=1),
    )
    facts |= {"backend": done.backend, "batches": scored.take_all()}
(folder / "facts.json").write_text(json.dumps(facts))
