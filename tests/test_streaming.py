"""Long scoring jobs: their inputs and options, and what a kill, a full disk or a bad row leaves behind."""

import inspect
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import safetensors.numpy
import torch
from support import EARLIER_TAGS, random_model, read_records, write_table

import symnet_fast
from symnet_fast import SymNetError, SymNetWarning
from symnet_fast.features.sidecar import Provenance, write_extracted
from symnet_fast.limits import MOST_TABLE_BYTES
from symnet_fast.streaming.overlap import ahead
from symnet_fast.streaming.pipeline import Pipeline

ROWS = 300
FEATURES = np.random.default_rng(0).normal(size=(ROWS, 12)).astype(np.float32)
IDS = [f"{row:04}" for row in range(ROWS)]


@pytest.fixture(autouse=True)
def small_job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Pipeline, "rows_at_once", lambda _, of_images: 10 if of_images else 64)
    random_model().save("m")
    np.save("f.npy", FEATURES)


def score(source="f.npy", out="t.parquet", model="m", **options):
    symnet_fast.score(model, source, out=out, **options)
    return read_records(out)


def stop_at(row):
    def progress(done, _):
        if done >= row:
            raise KeyboardInterrupt

    return progress


def interrupted(row=100, *arguments, **options):
    with pytest.raises(KeyboardInterrupt):
        score(*arguments, progress=stop_at(row), **options)


def write_shards(folder="shards", **more):
    Path(folder).mkdir()
    whole = pa.table({"features": list(FEATURES), **more})
    for name, start, stop in (("a", 0, 130), ("b", 130, 130), ("c", 130, ROWS)):
        pyarrow.parquet.write_table(whole[start:stop], f"{folder}/{name}.parquet", row_group_size=100)
    return folder


def write_input(kind):
    if kind == "shards":
        return write_shards(id=IDS)
    if kind == "extracted":
        write_extracted(Path("e.npy"), 12, [FEATURES], Provenance(IDS, [], None))
        return "e.npy"
    if kind == "safetensors":
        safetensors.numpy.save_file({"features": FEATURES, "ids": np.arange(ROWS)}, "f.safetensors")
        return "f.safetensors"
    np.savez_compressed("f.npz", features=np.asfortranarray(FEATURES) if kind == "by columns" else FEATURES, ids=IDS)
    return "f.npz"


def assert_same(got, wanted):
    assert [r | {"id": int(r["id"]), "score": 0} for r in got] == [r | {"id": int(r["id"]), "score": 0} for r in wanted]
    assert [r["score"] for r in got] == pytest.approx([r["score"] for r in wanted], abs=1e-6)


@pytest.mark.parametrize("kind", ["shards", "extracted", "safetensors", "npz", "by columns"])
def test_every_input_gives_the_same_records_and_resumes(kind):
    wanted, source = score(), write_input(kind)
    interrupted(150, source, "r.parquet")
    assert_same(records := score(source, "r.parquet", resume=True), wanted)
    assert records[5]["id"] == ("1" if kind == "safetensors" else "0001")


@pytest.mark.parametrize("layout", [">f4", "<f8", "longdouble", "by columns"])
def test_any_layout_of_a_npy_file(layout):
    np.save("g.npy", np.asfortranarray(FEATURES) if layout == "by columns" else FEATURES.astype(layout))
    assert score("g.npy") == score()


def test_shards_without_ids_number_their_rows_throughout():
    assert_same(score(write_shards()), score())
    with pytest.raises(SymNetError, match="write it outside that folder"):
        score("shards", "shards/t.parquet")
    pyarrow.parquet.write_table(pa.table({"features": [[1.0] * 12], "id": ["x"]}), "shards/d.parquet")
    with pytest.raises(SymNetError, match=r"d\.parquet and .* differ"):
        score("shards")


def test_min_score_leaves_out_the_weaker_records():
    everything = score()
    assert 0 < len(kept := score(min_score=0.2)) < len(everything)
    assert kept == [record for record in everything if record["score"] >= 0.2]
    assert score(min_score=1) == []


@pytest.mark.parametrize("form", ["column", "table by position", "table by id"])
def test_a_known_object_limits_its_rows_candidates(form):
    known = [["o1", "O3", ""][row % 3] for row in range(ROWS)]
    if form == "column":
        records = score(write_shards(Product=[name or None for name in known]), object_column="product", top_k=6)
    elif form == "table by position":
        records = score(objects=write_table(Path("k.csv"), enumerate(known), ("n", "object")), top_k=6)
    else:
        rows = [row for row in zip(IDS, known, strict=True) if row[1]][::-1]
        table = write_table(Path("k.csv"), rows, ("id", "kind"))
        records = score(write_input("extracted"), objects=table, object_column="kind", top_k=6)
    model, wanted = random_model().double(), []
    for row, pairs in enumerate(model.pair_scores(torch.from_numpy(FEATURES), "open")):
        if known[row]:
            pairs = pairs * (torch.arange(4) == int(known[row][1]))
        scores, places = (pairs / pairs.sum()).flatten().topk(min(6, int((pairs > 0).sum())))
        wanted += [
            {"id": row, "rank": rank, "attribute": f"a{place // 4}", "object": f"o{place % 4}", "score": value}
            for rank, (value, place) in enumerate(zip(scores.tolist(), places.tolist(), strict=True), start=1)
        ]
    assert_same(records, wanted)


def test_mistakes_about_known_objects():
    table = write_table(Path("k.csv"), [["o1"]] * 7 + [["boot"]] + [["o1"]] * (ROWS - 8), ["object"])
    with pytest.raises(SymNetError, match=r"row 7 .* the object 'boot' is not among"):
        score(objects=table)
    with pytest.warns(SymNetWarning, match="boot"):
        assert {record["id"] for record in score(objects=table, on_error="skip")} == set(range(ROWS)) - {7}
    with pytest.raises(SymNetError, match=r"has 1 rows but f\.npy has 300"):
        score(objects=write_table(table, [["o1"]], ["object"]))
    with pytest.raises(SymNetError, match=r"f\.npy has no columns"):
        score(object_column="object")
    with pytest.raises(SymNetError, match="needs the columns 'kind'"):
        score(write_shards(), object_column="kind")


def test_a_job_that_met_a_bad_row_resumes_without_it():
    wanted = [record for record in score() if record["id"] not in (200, 201)]
    features = FEATURES.copy()
    features[200, 3], features[201, 0] = np.nan, -np.inf
    np.save("f.npy", features)
    with pytest.raises(SymNetError, match=r"f\.npy, row 200 .*NaN or infinite.*on_error='skip'"):
        score()
    with pytest.warns(SymNetWarning, match="skipped a row") as warned:
        done = symnet_fast.score("m", "f.npy", out="t.parquet", resume=True, on_error="skip")
    assert (done.images, done.skipped, len(warned)) == (ROWS - 2, 2, 2)
    assert read_records("t.parquet") == wanted


def test_training_can_skip_bad_features(toy):
    features = np.load(toy.features)
    features[3] = np.nan
    np.save("f.npy", features)
    with pytest.warns(SymNetWarning, match=r"skipped a row: f\.npy, row 3"):
        skipping = symnet_fast.train(toy.labels, features="f.npy", out="a", epochs=1, on_error="skip")
    np.save("f.npy", np.delete(features, 3, axis=0))
    without = symnet_fast.train(
        write_table(Path("l.csv"), np.delete(toy.rows, 3, 0)), features="f.npy", out="b", epochs=1
    )
    assert skipping.fingerprint() == without.fingerprint()


@pytest.mark.parametrize("out", ["t.csv", "t.jsonl", "t.parquet"])
@pytest.mark.parametrize("resume", [True, False])
def test_resuming_writes_every_row_once_and_scores_none_twice(out, resume, monkeypatch):
    score(out=f"whole{out}")
    score(out=out, top_k=1)
    earlier = Path(out).read_bytes()
    interrupted(100, out=out)
    interrupted(200, out=out, resume=True)
    assert Path(out).read_bytes() == earlier
    starts, rank = [], Pipeline._rank
    monkeypatch.setattr(Pipeline, "_rank", lambda self, piece, x: starts.append(piece.first) or rank(self, piece, x))
    score(out=out, resume=resume)
    assert starts == [256] and Path(out).read_bytes() == Path(f"whole{out}").read_bytes()
    assert not list(Path().glob(".*"))


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-1], lambda b: b[:-9000], lambda b: b + bytes(99), lambda b: b[:-5] + b"12345"]
)
def test_a_torn_journal_loses_only_its_end(damage):
    wanted = score()
    interrupted(250)
    journal = Path(".t.parquet.journal")
    journal.write_bytes(damage(journal.read_bytes()))
    assert score(resume=True) == wanted


def test_resuming_refuses_a_changed_model_input_or_option():
    interrupted()
    saved = Path(".t.parquet.journal").read_bytes()
    pairs = write_table(Path("p.csv"), [("a0", f"o{o}") for o in range(4)], ("attribute", "object"))
    for options, what in [
        ({"model": random_model(seed=1)}, "model"),
        ({"top_k": 2}, "options"),
        ({"pairs": pairs}, "pairs"),
        ({"precision": "int8"}, "precision"),
    ]:
        with pytest.raises(SymNetError, match=f"cannot resume, because the .*{what} changed"):
            score(resume=True, **options)
    np.save("f.npy", FEATURES[::-1])
    with pytest.raises(SymNetError, match="the input changed"):
        score(resume=True)
    assert Path(".t.parquet.journal").read_bytes() == saved
    with pytest.warns(SymNetWarning, match="starts again"):
        assert len(score()) == 5 * ROWS
    with pytest.warns(SymNetWarning, match="no unfinished job"):
        score(resume=True)


@pytest.mark.parametrize("source", ["images", "labels.csv"])
def test_images_resume_unless_a_scored_one_changed(photos, source):
    shutil.copytree(photos.folder, "images"), shutil.copy(photos.labels, ".")
    options = {"model": random_model(feature_dim=24), "backbone": photos.backbone}
    wanted = score(source, **options)
    interrupted(20, source, **options)
    os.utime("images/030.png", (0, 0))
    assert score(source, resume=True, **options) == wanted
    interrupted(20, source, **options)
    shutil.copy("images/001.png", "images/019.png")
    with pytest.raises(SymNetError, match="images that were already scored have changed"):
        score(source, resume=True, **options)
    assert score(source, **options) == score(source, out="fresh.parquet", **options) != wanted


def test_a_full_disk_and_then_a_kill():
    script = """
import os, resource, signal, symnet_fast
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (600_000, resource.RLIM_INFINITY))
try:
    symnet_fast.score("m", "f.npy", out="t.csv")
except OSError as error:
    print(error.strerror, os.path.basename(error.filename), flush=True)
resource.setrlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
kill = lambda done, _: done > 15_000 and os.kill(os.getpid(), signal.SIGKILL)
symnet_fast.score("m", "f.npy", out="t.csv", resume=True, progress=kill)
"""
    np.save("f.npy", np.tile(FEATURES, (60, 1)))
    Path("t.csv").write_text(EARLIER_TAGS)
    ended = subprocess.run([sys.executable, "-P", "-c", script], capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (-signal.SIGKILL, "File too large t.csv\n")
    assert Path("t.csv").read_text() == EARLIER_TAGS and len(list(Path().glob(".*.partial"))) == 1
    assert [int(record["id"]) for record in score(out="t.csv", resume=True)] == np.arange(18_000).repeat(5).tolist()
    assert not list(Path().glob(".*"))


def test_a_stage_works_one_item_ahead():
    made, second_made = [], threading.Event()

    def items():
        for item in range(9):
            made.append(item)
            if item == 1:
                second_made.set()
            yield item

    stage = ahead(items(), torch.device("cpu"), stop := threading.Event())
    assert next(stage) == 0 and second_made.wait(30)
    stage.close()
    assert made == [0, 1] and stop.is_set()


def test_a_table_over_the_limit_is_refused_unread():
    with Path("huge.csv").open("wb") as file:
        file.truncate(MOST_TABLE_BYTES + 1)
    with pytest.raises(SymNetError, match="the limit for a table that is read whole is 2 GiB"):
        symnet_fast.check_data("huge.csv")


@pytest.mark.parametrize("form", [pa.table, dict])
def test_the_batch_scorer_gives_the_files_records(form):
    scorer = symnet_fast.BatchScorer("m", top_k=2)
    features = FEATURES if form is dict else list(FEATURES)
    assert_same(scorer(form({"id": np.arange(ROWS), "features": features})).to_pylist(), score(top_k=2))
    with pytest.raises(SymNetError, match="needs an id column"):
        scorer(form({"features": features}))


def test_the_batch_scorer_lacks_only_the_options_of_a_whole_job():
    of_job, of_batches = (set(inspect.signature(f).parameters) for f in (symnet_fast.score, symnet_fast.BatchScorer))
    assert of_job - of_batches == {"features", "out", "fill", "resume", "ray", "ray_cores", "progress"}


def test_the_batch_scorer_takes_known_objects_from_a_table():
    rows = [(id_, ["o1", "O3", ""][row % 3]) for row, id_ in enumerate(IDS) if row % 5][::-1]
    options = {"objects": write_table(Path("k.csv"), rows, ("id", "Kind")), "object_column": "kind", "top_k": 2}
    scorer = symnet_fast.BatchScorer("m", **options)
    halves = [scorer({"id": IDS[part], "features": FEATURES[part]}) for part in (slice(100), slice(100, None))]
    assert_same(records := pa.concat_tables(halves).to_pylist(), score(write_input("extracted"), **options))
    assert {record["object"] for record in records if record["id"] == "0003"} == {"o1"}
    with pytest.warns(SymNetWarning, match="has none of a batch's ids, such as '3'"):
        scorer({"id": ["3"], "features": FEATURES[:1]})
    with pytest.raises(SymNetError, match="needs the column 'id'"):
        symnet_fast.BatchScorer("m", objects=write_table(Path("k.csv"), [["o1"]], ["object"]))
    with pytest.raises(SymNetError, match="'7' has the object 'o1' on an earlier row"):
        symnet_fast.BatchScorer("m", objects=write_table(Path("k.csv"), [(7, "o1"), (7, "o2")], ["id", "object"]))


def test_the_batch_scorer_refuses_known_objects_for_classes():
    with pytest.raises(SymNetError, match="known objects do not apply"):
        symnet_fast.BatchScorer(Path(__file__).with_name("data") / "zero_shot_v3.safetensors", object_column="kind")
