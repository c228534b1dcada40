import importlib.util
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from support import calibrated, random_model, read_records

import symnet_fast


@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="Ray is not installed")
def test_ray_loses_a_worker_and_still_matches_one_process(tmp_path):
    calibrated(random_model()).save(tmp_path / "m")
    features = np.random.default_rng(0).normal(size=(20_000, 12)).astype(np.float32)
    whole = pa.table({"id": [f"row {row}" for row in range(len(features))], "features": list(features)})
    (tmp_path / "shards").mkdir()
    for number, (start, stop) in enumerate([(0, 500), (500, 20_000)]):
        pyarrow.parquet.write_table(whole[start:stop], tmp_path / f"shards/{number}.parquet", row_group_size=5000)
    pyarrow.parquet.write_table(pa.table({"features": [[1.0] * 12, [np.nan] * 12]}), tmp_path / "bad.parquet")
    (tmp_path / "arrays").mkdir()
    for number in (9, 10):
        np.save(tmp_path / f"arrays/{number}.npy", features[number : 2 * number])
    symnet_fast.score(tmp_path / "m", tmp_path / "arrays", out=tmp_path / "one.csv", wide=True)
    symnet_fast.score(tmp_path / "m", tmp_path / "shards", out=tmp_path / "one.parquet", precision="int8")

    # Ray lowers its workers' priority, so the other tests would starve them.
    job, environment = Path(__file__).with_name("ray_job.py"), os.environ | {"RAY_worker_niceness": "0"}
    subprocess.run([sys.executable, job, tmp_path], env=environment, check=True, timeout=240)
    facts, wanted = json.loads((tmp_path / "facts.json").read_text()), read_records(tmp_path / "one.parquet")
    assert (tmp_path / "killed").exists() and (facts["addresses"], facts["backend"]) == (["127.0.0.1"], "cpu")
    for got in (read_records(tmp_path / "ray.parquet"), facts["batches"] + wanted[2500:]):
        assert [record | {"score": 0} for record in got] == [record | {"score": 0} for record in wanted]
        assert np.allclose([record["score"] for record in got], [record["score"] for record in wanted], atol=1e-6)
    assert "bad.parquet, row 1 (counting from 0): a feature is NaN" in facts["error"]
    assert "workers died 1 times on" in facts["death"] and "bad.parquet, in the input's rows 0 to 1" in facts["death"]
    assert read_records(tmp_path / "arrays.csv") == read_records(tmp_path / "one.csv")
    assert Path(facts["cache"]).name == socket.gethostname()


@pytest.mark.parametrize(
    ("words", "address"),
    [
        ("m in --ray", "local"),
        ("--ray m in", "local"),
        ("m in --ray auto", "auto"),
        ("--ray head:6379 m in", "head:6379"),
    ],
)
def test_the_address_may_be_left_out(symnet, monkeypatch, words, address):
    def show(model, features, ray, **_):
        raise symnet_fast.SymNetError(f"{model} {features} {ray}")

    monkeypatch.setattr(symnet_fast, "score", show)
    assert symnet("score", *words.split(), "--out", "t.csv")[2] == f"error: m in {address}\n"


def test_ray_takes_only_parquet(symnet, toy, toy_model):
    status, _, notes = symnet("score", toy_model, toy.features, "--out", "t.csv", "--ray")
    assert status == 2 and "--ray takes a Parquet file" in notes
