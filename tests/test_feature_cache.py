"""The feature cache stays within its limit, and no fault of it stops a job."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

import symnet_fast
from symnet_fast import SymNetError, SymNetWarning
from symnet_fast.features import cache
from symnet_fast.features.cache import FeatureCache


def fill(key, numbers):
    with closing(FeatureCache([key], 256).connect()) as connection:
        for some in np.array_split(numbers, len(numbers) // 20):
            connection.put((int(number).to_bytes(32), np.full(256, number, np.float32)) for number in some)


def kept(key, numbers):
    with closing(FeatureCache([key], 256).connect()) as connection:
        return [number for number in numbers if connection.get([number.to_bytes(32)])]


@pytest.mark.parametrize("is_of_an_earlier_release", [False, True])
def test_the_oldest_entries_of_any_backbone_go_first(feature_cache, monkeypatch, is_of_an_earlier_release):
    with monkeypatch.context() as patch:
        if is_of_an_earlier_release:
            patch.setattr(cache, "_SCHEMA", cache._SCHEMA.replace("auto_vacuum = FULL", "auto_vacuum = NONE"))
        fill("old", range(1000))
    monkeypatch.setenv("SYMNET_CACHE_GB", "0.001")
    fill("new", range(400))
    of_old = kept("old", range(1000))
    assert (
        200 < len(of_old) < 500
        and of_old == list(range(1000 - len(of_old), 1000))
        and len(kept("new", range(400))) == 400
    )
    fill("new", range(400, 3000))
    of_new = kept("new", range(3000))
    assert not kept("old", range(1000)) and len(of_new) > 600 and of_new == list(range(3000 - len(of_new), 3000))
    assert sum(path.stat().st_size for path in feature_cache.iterdir()) <= 1e6


def test_a_limit_that_is_no_number_is_refused(monkeypatch):
    monkeypatch.setenv("SYMNET_CACHE_GB", "10GB")
    with pytest.raises(SymNetError, match="SYMNET_CACHE_GB must be a number above 0, got '10GB'"):
        FeatureCache(["key"], 1)


@pytest.mark.parametrize("fault", ["read-only", "full", "no database", "damaged pages", "a file for a folder"])
def test_a_job_goes_on_without_a_faulty_cache_and_says_so(photos, feature_cache, tmp_path, monkeypatch, fault):
    def extract(source):
        symnet_fast.extract(source, out=tmp_path / "f.npy", backbone=photos.backbone)
        return np.load(tmp_path / "f.npy")

    with monkeypatch.context() as patch:
        patch.setenv("SYMNET_CACHE", str(tmp_path / "sound"))
        wanted = extract(photos.folder)
    extract(photos.folder / "000.png")
    (path,), connect = feature_cache.glob("*.sqlite"), sqlite3.connect

    def limited(*arguments, **options):  # the tests may run as root, whom no mode stops
        database = connect(*arguments, **options)
        database.execute("PRAGMA query_only = 1" if fault == "read-only" else "PRAGMA max_page_count = 1")
        return database

    if fault in ("read-only", "full"):
        monkeypatch.setattr(sqlite3, "connect", limited)
    elif fault == "a file for a folder":
        monkeypatch.setenv("SYMNET_CACHE", str(path))
    else:
        content, start = path.read_bytes(), 0 if fault == "no database" else 1024
        path.write_bytes(content[:start] + b"\xff" * (len(content) - start))
    with pytest.warns(SymNetWarning, match="going on without .*the feature cache") as said:
        np.testing.assert_allclose(extract(photos.folder), wanted, atol=1e-5)
    assert len(said) == 1
