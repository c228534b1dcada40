"""What keeps a job whole and busy on many cores, under a quota, and on a device with little memory."""

import os
import subprocess
import sys
import threading
from contextlib import closing

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import torch
from support import random_model, read_records

import symnet_fast
from symnet_fast.backbones import backbone, engine, extractor
from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.features import cache
from symnet_fast.features.listing import in_folder
from symnet_fast.model.config import BackboneRecord
from symnet_fast.options.configs import BackboneRequest
from symnet_fast.streaming import cluster
from symnet_fast.streaming.overlap import Transfers


class NotingEngine:
    """Its features are a photo's first bytes."""

    name, precision, has_streams, feature_dim, images_at_once = "noting", "fp32", True, 24, 8
    record = BackboneRecord("noting", 16, [0] * 3, [1] * 3)

    def __init__(self):
        self.calls = []

    def features(self, regions, alone):
        self.calls.append((len(regions.pixels), alone))
        return regions.pixels[regions.image].reshape(-1, 16 * 16 * 3)[:, :24] / np.float32(255)


@pytest.fixture
def noting(monkeypatch):
    monkeypatch.setattr(extractor, "choose_engine", lambda *_: noted)
    return (noted := NotingEngine())


@pytest.mark.parametrize("threads", [2, 64])
def test_batches_span_small_row_groups_and_files(photos, noting, tmp_path, monkeypatch, threads):
    (shards := tmp_path / "shards").mkdir()
    paths = sorted(photos.folder.iterdir())
    for number, some in enumerate((paths[:3], paths[3:22], paths[22:])):
        table = pa.table({"id": [path.name for path in some], "jpg": [path.read_bytes() for path in some]})
        pyarrow.parquet.write_table(table, shards / f"{number}.parquet", row_group_size=5)
    model, options = random_model(feature_dim=24), {"backbone": "noting", "cache": False}
    symnet_fast.score(model, photos.folder, out=tmp_path / "files.parquet", **options)
    noting.calls.clear()
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    symnet_fast.score(model, shards, out=tmp_path / "shards.parquet", **options)
    assert noting.calls == [(8, False)] * 6
    for got, wanted in zip(*(read_records(tmp_path / f"{name}.parquet") for name in ("shards", "files")), strict=True):
        assert got == pytest.approx(wanted, abs=1e-5)


def test_cached_photos_leave_no_gaps_in_a_batch(photos, noting):
    listing, shared = in_folder(photos.folder), extractor.Extractor(resolve_backbone(BackboneRequest()))
    odd = shared.features(listing.only(range(1, 48, 2)))
    noting.calls.clear()
    np.testing.assert_array_equal(shared.features(listing)[1::2], odd)
    assert noting.calls == [(8, False)] * 3


def test_a_commit_holds_up_neither_look_ups_nor_the_engine(monkeypatch):
    is_saving, may_end = threading.Event(), threading.Event()
    monkeypatch.setattr(cache, "_LEAST_REST_SECONDS", 0)
    monkeypatch.setattr(cache, "_prune", lambda _: (is_saving.set(), may_end.wait(30)))
    monkeypatch.setattr(cache, "_MOST_UNSAVED_BYTES", 4)
    features = np.ones(1, np.float32)
    with closing(cache.FeatureCache(["key"], 1).connect()) as connection:
        connection.put([(b"first", features)])
        assert is_saving.wait(30)
        connection.put([(b"waits", features)])
        connection.put([(b"finds no room", features)])
        assert list(connection.get([b"first", b"waits"])) == [b"first"]
        may_end.set()
    with closing(cache.FeatureCache(["key"], 1).connect()) as connection:
        assert set(connection.get([b"first", b"waits", b"finds no room"])) == {b"first", b"waits"}


@pytest.mark.skipif(os.cpu_count() < 2, reason="one core cannot be limited")
def test_a_quota_limits_the_threads():
    """joblib reads a container's quota, and this variable stands for one."""
    script = "import symnet_fast, torch; print(torch.get_num_threads())"
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_NUM_THREADS")}
    environment["LOKY_MAX_CPU_COUNT"] = "1"
    assert subprocess.check_output([sys.executable, "-P", "-c", script], env=environment) == b"1\n"


def test_ray_joins_small_parts_but_leaves_each_actor_several_units():
    def sizes(parts, actors):
        shards = [type("Part", (), {"rows": rows}) for rows in parts]
        return [sum(part.rows for part in unit) for unit in cluster._in_units(shards, actors)]

    assert sizes([100] * 16, actors=2) == [200] * 8
    assert sizes([100] * 820, actors=2) == [4100] * 20
    assert sizes([1, 9000, 2], actors=8) == [9001, 2] and sizes([1, 1], actors=8) == [1, 1]


@pytest.fixture
def torch_engine(photos):
    loaded = backbone.load_backbone(resolve_backbone(BackboneRequest(photos.backbone)))
    return engine.TorchEngine(loaded, torch.device("cpu"), in_fp32=True)


def test_a_batch_shrinks_until_it_fits_the_memory(torch_engine):
    pixels = np.random.default_rng(0).integers(256, size=(11, 16, 16, 3), dtype=np.uint8)
    regions, most, sizes = engine.Regions(pixels, [*range(11), 3], np.zeros((12, 4))), 3, []
    wanted = torch_engine.features(regions, alone=True)

    def run_out(_, arguments):
        sizes.append(len(arguments[0]))
        if sizes[-1] > most:
            raise torch.OutOfMemoryError

    torch_engine._backbone.register_forward_pre_hook(run_out)
    np.testing.assert_allclose(torch_engine.features(regions, alone=True), wanted, atol=1e-5)
    assert sizes == [11, 6, 3, 3, 3, 3]
    most = 0
    with pytest.raises(torch.OutOfMemoryError):
        torch_engine.features(regions, alone=True)


def test_spreads_do_not_overflow_in_fp16():
    maps = torch.tensor([300.0, -300.0]).repeat(2).view(1, 1, 2, 2).half()
    assert backbone._moments([maps], backbone._mean, spreads=True)[1].item() == 300


def test_apples_gpu_is_sent_no_float64(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, _: tensor)
    for dtype in (np.float64, np.longdouble):
        assert Transfers(torch.device("mps")).upload(np.ones((1, 2), dtype)).dtype == torch.float32
