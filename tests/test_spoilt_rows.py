"""Rows that would spoil a model unseen: copies, fillers, rare objects, and a model's own tags."""

import shutil
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
from PIL import Image
from support import random_grouped_model, read_records, write_table
from test_confidence import KIND, PAIRS, SETTINGS, draw, joined

import symnet_fast
from symnet_fast import SymNetError, SymNetWarning
from symnet_fast.datasets.likeness import first_copies
from symnet_fast.features.sidecar import Provenance, write_extracted


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def train(table, **options):
    return symnet_fast.train(table, out="m", **{"epochs": 2, "settings": SETTINGS} | options)


def test_copies_are_found_despite_rounding_and_however_many_there_are():
    random = np.random.default_rng(0)
    photos = np.concatenate([np.arange(500), random.integers(500, size=300), np.zeros(20_000, int)])
    features = (5 + random.normal(size=(500, 40)))[photos] * (1 + 1e-5 * random.normal(size=(len(photos), 40)))
    assert np.array_equal(first_copies(features.astype(np.float32)), photos)


def test_copies_of_train_rows_do_not_calibrate():
    rows, val = draw(PAIRS[KIND > 1], 10, "train", 1), draw(PAIRS, 10, "val", 2)
    copies = rows | {"split": ["val"] * len(rows["object"]), "features": rows["features"] * np.float32(1 + 1e-6)}
    assert train(joined(rows, val, copies)).fingerprint() == train(joined(rows, val)).fingerprint()


@pytest.mark.filterwarnings("ignore:.*has no val rows")
def test_copies_are_held_out_together(monkeypatch):
    from symnet_fast.workflows import train as workflow

    held, trainer = [], workflow.Trainer
    monkeypatch.setattr(workflow, "Trainer", lambda data, *rest: held.append(data.split) or trainer(data, *rest))
    rows = draw(PAIRS[KIND > 1], 10, "train", 1)
    train(joined(rows, rows, rows))
    first, second, third = held[0].reshape(3, -1)
    assert (first == second).all() and (first == third).all() and 0.1 < (first == "val").mean() < 0.4
    assert (held[1] == "train").all()


def test_data_split_keeps_a_photo_on_one_side_whatever_its_file(photos, symnet):
    rows = []
    for id_, image, attribute, object_, _ in photos.rows:
        source = photos.folder.parent / image
        Image.open(source).resize((300, 300)).save(f"{id_}.jpg")
        shutil.copy(f"{id_}.jpg", f"{id_}-again.jpg")
        Image.open(f"{id_}.jpg").save(f"{id_}.bmp")
        rows += [(f"{id_}{end}", attribute, object_) for end in (".jpg", "-again.jpg", ".bmp")]
    write_table(Path("t.csv"), rows, ("image", "attribute", "object"))
    Path("elsewhere").mkdir()
    assert symnet("data", "split", "t.csv", "--out", "elsewhere/s.csv")[0] == 0
    records = read_records("elsewhere/s.csv")
    splits = np.reshape([record["split"] for record in records], (-1, 3))
    assert (splits == splits[:, :1]).all() and set(splits.flat) == {"train", "val", "test"}
    assert [record["image"] for record in records] == [f"../{row[0]}" for row in rows]


def test_a_row_with_too_many_cells_keeps_them_in_every_copy(photos, symnet):
    rows = [
        (photos.folder.parent / image, attribute, object_, "plain") for _, image, attribute, object_, _ in photos.rows
    ]
    rows[40] += ("navy", "=1+1")
    write_table(Path("t.csv"), rows, ("image", "attribute", "object", "name"))
    train(photos.labels, backbone=photos.backbone, epochs=1)
    for command in (("data", "split", "t.csv"), ("score", "m", "t.csv", "--wide")):
        out = f"{command[0]}.jsonl"
        assert symnet(*command, "--on-error", "skip", "--out", out)[0] == 0
        cells = [(record["name"], record["column_5"], record["column_6"]) for record in read_records(out)]
        assert cells[39:41] == [("plain", None, None), ("plain", "navy", "=1+1")]


@pytest.mark.parametrize(
    ("rows", "columns", "value"), [([7], slice(None), -9999), ([7], 3, 1e6), (range(7, 300), slice(None), -999)]
)
def test_a_filler_for_missing_features_is_a_bad_row(toy, rows, columns, value):
    features = np.load(toy.features)
    features[list(rows), columns] = value
    with pytest.raises(SymNetError, match=rf"row 7 \(counting from 0\): .*{value:g}".replace("+", r"\+")):
        train(toy.labels, features=features)
    if len(rows) == 1:
        with pytest.warns(SymNetWarning, match="skipped a row"):
            skipping = train(toy.labels, features=features, on_error="skip")
        without = write_table(Path("t.csv"), toy.rows[:7] + toy.rows[8:])
        assert skipping.fingerprint() == train(without, features=np.delete(features, 7, axis=0)).fingerprint()


def test_fillers_in_most_rows_are_found_and_a_long_tail_is_none(toy):
    features, random = np.load(toy.features), np.random.default_rng(0)
    assert train(toy.labels, features=np.column_stack([features, np.exp(random.normal(3, 1.3, len(features)))]))
    features[random.random(features.shape) < 0.08] = -9999
    with pytest.raises(SymNetError, match="a feature is -9999, which stands for a missing value"):
        train(toy.labels, features=features)


@pytest.mark.parametrize("columns", [{"attribute_column": ["attribute", "size"]}, {"separator": "|"}])
def test_min_count_leaves_out_rare_objects_of_every_kind_of_model(columns):
    table = joined(draw(PAIRS, 4, "train", 1), draw(PAIRS, 2, "val", 2))
    table |= {"size": np.resize(["small", "large"], 288), "object": ["yacht", *table["object"][1:]]}
    with pytest.warns(SymNetWarning, match="left out 1 labels .* with their 1 rows: 'yacht'"):
        assert train(table, min_count=5, **columns).objects == [f"o{i}" for i in range(8)]


@pytest.mark.parametrize("out", ["t.csv", "t.jsonl", "t.parquet"])
def test_a_models_own_tags_are_no_labels(toy, toy_model, out):
    table = dict(zip(("attribute", "object", "split"), zip(*toy.rows, strict=True), strict=True))
    symnet_fast.score(toy_model, table | {"features": list(np.load(toy.features))}, out=out, wide=True)
    both = "'attribute', 'object' hold a model's tags, and the labels are in 'input_attribute', 'input_object'"
    for command in (train, symnet_fast.check_data, lambda *a, **k: symnet_fast.evaluate(toy_model, *a, **k)):
        with pytest.raises(SymNetError, match=both):
            command(out, features=toy.features)
    named = {"features": toy.features, "attribute_column": "input_attribute", "object_column": "input_object"}
    assert symnet_fast.evaluate(toy_model, out, **named) == symnet_fast.evaluate(
        toy_model, toy.labels, features=toy.features
    )


def test_nor_are_those_of_groups_of_several_attributes_or_of_ranks(toy, toy_model):
    features = torch.randn(20, 12)
    for model, given, options, columns in [
        (random_grouped_model(), features, {"wide": True}, {"attribute_column": ["colour", "season"]}),
        (random_grouped_model(None), features, {"wide": True}, {}),
        (toy_model, toy.features, {"top_k": 1}, {}),
    ]:
        symnet_fast.score(model, given, out="t.csv", **options)
        with pytest.raises(SymNetError, match=r"t\.csv is from `symnet score`: .* hold a model's tags"):
            symnet_fast.evaluate(model, "t.csv", features=given, **columns)
    pandas.read_csv("t.csv").assign(split="test").to_csv("saved.csv")
    with pytest.raises(SymNetError, match="hold a model's tags"):
        symnet_fast.evaluate(toy_model, "saved.csv", features=toy.features)
    header = ("attribute", "object", "split", "score", "rank", "attribute_score", "object_score")
    write_table(Path("own.csv"), [(*row, 5, 1, 1, 1) for row in toy.rows], header)
    assert symnet_fast.check_data("own.csv")["pairs"] == 19


@pytest.mark.parametrize("step", [700, 4096])
def test_extracted_features_that_changed_in_the_middle_are_refused(step, toy_model, monkeypatch):
    monkeypatch.setattr("symnet_fast.streaming.pipeline.Pipeline.rows_at_once", lambda *_: step)
    features, ids = np.random.default_rng(0).normal(size=(30_000, 24)).astype(np.float32), list(map(str, range(30_000)))
    write_extracted(Path("f.npy"), 24, np.array_split(features, 77), Provenance(ids, [], None))
    symnet_fast.score(toy_model, "f.npy", out="whole.parquet", top_k=1)
    symnet_fast.score(toy_model, features, out="held.parquet", top_k=1)
    assert [r["object"] for r in read_records("whole.parquet")] == [r["object"] for r in read_records("held.parquet")]
    mapped = np.load("f.npy", mmap_mode="r+")
    mapped[[15_000, 15_001]] = features[[15_001, 15_000]]
    mapped.flush()
    labels = write_table(Path("t.csv"), [(id_, "red", "bag") for id_ in ids], ("id", "attribute", "object"))
    for command in (
        lambda: symnet_fast.score(toy_model, "f.npy", out="t.parquet"),
        lambda: train(labels, features="f.npy"),
    ):
        with pytest.raises(SymNetError, match=r"f\.npy has changed since it was extracted, .* 14,336 to 15,359"):
            command()
    assert not Path("t.parquet").exists()
