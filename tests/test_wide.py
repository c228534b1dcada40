"""`score --wide`: one row for each input, which joins back onto the user's table."""

import datetime
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import torch
from support import calibrated, random_model, read_records, write_table

import symnet_fast
from symnet_fast import SymNetError, SymNetWarning
from symnet_fast.streaming.pipeline import Pipeline
from symnet_fast.tables import passed, writers

FEATURES = np.random.default_rng(0).normal(size=(50, 12)).astype(np.float32)
COLUMNS = ["id", "attribute", "object", "score", "attribute_score", "object_score", "unseen", "unknown"]
ACCEPTED = ["accepted", "attribute_accepted", "object_accepted"]


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    """The scored pieces, the written ones and those of the other columns all end at different rows."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Pipeline, "rows_at_once", lambda *_: 7)
    monkeypatch.setattr(writers, "_RECORDS_AT_ONCE", 10)
    monkeypatch.setattr(passed, "ROWS_AT_ONCE", 11)
    (model := calibrated(random_model())).save("m")
    return model


@pytest.fixture(scope="module")
def photo_model(photos, toy, tmp_path_factory):
    out = tmp_path_factory.mktemp("wide") / "m"
    return symnet_fast.train(
        photos.labels, backbone=photos.backbone, cache=False, out=out, epochs=1, settings=toy.settings
    )


def wide(source, out="t.parquet", model="m", **options):
    symnet_fast.score(model, source, out=out, wide=True, **options)
    return read_records(out)


def test_each_row_has_the_references_best_pair_and_its_sums(model):
    rows, pairs = wide(FEATURES, target_precision=0.2), model.pair_scores(torch.from_numpy(FEATURES), "open")
    thresholds = model.calibration.thresholds[1, 0, :, 19].tolist()
    unknown = model.novelty(torch.from_numpy(FEATURES), model.object_logits(torch.from_numpy(FEATURES))) > 0
    assert list(rows[0]) == COLUMNS + ACCEPTED and 0 < unknown.sum() < len(rows) == 50
    for number, (row, own) in enumerate(zip(rows, pairs, strict=True)):
        a, o = divmod(int(own.argmax()), 4)
        scores = [float(own[a, o]), float(own[a].sum()), float(own[:, o].sum())]
        flags = [not model.seen_pairs[a, o], bool(unknown[number])]
        accepted = [score >= least and not flags[1] for score, least in zip(scores, thresholds, strict=True)]
        scores = [pytest.approx(score, abs=1e-5) for score in scores]
        assert list(row.values()) == [number, f"a{a}", f"o{o}", *scores, *flags, *accepted]
    assert len({row["accepted"] for row in rows}) == 2
    tags = symnet_fast.Tagger(model, target_precision=0.2)(FEATURES)
    for tag, row in zip(tags, rows, strict=True):
        assert {name: getattr(tag, name) for name in list(row)[1:]} | {"id": row["id"]} == pytest.approx(row, abs=1e-5)


@pytest.mark.parametrize("suffix", [".parquet", ".jsonl", ".csv"])
def test_shards_keep_their_ids_types_and_columns(suffix):
    Path("shards").mkdir()
    day, prices = datetime.date(2020, 1, 2), [row - 0.5 for row in range(50)]
    own = {"id": range(100, 150), "Score": prices, "tags": [["a", "é"]] * 50, "day": [day] * 50, "note": ["=1+1"] * 50}
    whole = pa.table({"features": list(FEATURES), **own})
    pyarrow.parquet.write_table(whole[:23].drop_columns("note"), "shards/a.parquet")
    pyarrow.parquet.write_table(whole[23:], "shards/b.parquet", row_group_size=9)
    rows = wide("shards", f"t{suffix}")
    assert list(rows[0]) == [*COLUMNS, "input_Score", "tags", "day", "note"]
    assert [row["attribute"] for row in rows] == [row["attribute"] for row in wide(FEATURES, "plain.csv")]
    assert [(int(row["id"]), float(row["input_Score"])) for row in rows] == list(zip(own["id"], prices, strict=True))
    assert [rows[-1][name] for name in ("id", "tags", "day", "note")] == {
        ".parquet": [149, ["a", "é"], day, "=1+1"],
        ".jsonl": [149, ["a", "é"], "2020-01-02", "=1+1"],
        ".csv": ["149", '["a", "é"]', "2020-01-02", "'=1+1"],
    }[suffix]
    assert not rows[22]["note"] and rows[23]["note"]


def test_a_table_of_photos_passes_through_as_written_and_a_skipped_row_stays(photos, photo_model):
    rows = [
        (f"00{row}", str(photos.folder / f"00{row}.png"), "-3.50", "two  spaces,\ntwo lines", "x") for row in range(9)
    ]
    rows[3] = ("003", "missing.png", "", "", "")
    write_table(Path("in.csv"), rows, ("ID", "Image", "price", "object", ""))
    with pytest.warns(SymNetWarning, match="missing.png does not exist"):
        symnet_fast.score(photo_model, "in.csv", out="t.csv", wide=True, on_error="skip")
    got = pd.read_csv("t.csv", dtype=str, keep_default_na=False)
    assert list(got) == [*COLUMNS, "Image", "price", "input_object", "column_5"]
    assert list(got.drop(columns=COLUMNS[1:]).itertuples(index=False, name=None)) == rows
    tags = [tag.attribute for tag in symnet_fast.Tagger(photo_model)([row[1] for row in rows if row[2]])]
    assert got["attribute"].tolist() == [*tags[:3], "", *tags[3:]] and set(got.loc[3, COLUMNS[1:]]) == {""}


def test_json_lines_may_differ_in_their_keys_and_types(photos, photo_model):
    records = [{"image": str(photos.folder / "000.png"), "size": row, "stock": row} for row in range(20)]
    records[15] |= {"size": "M", "new": {"on": True}}
    Path("in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    rows = wide("in.jsonl", "t.jsonl", photo_model)
    assert [(r["size"], r["stock"], r["new"]) for r in rows[14:16]] == [("14", 14, None), ("M", 15, {"on": True})]
    assert rows[0]["size"] == "0"


def test_a_frame_and_a_batch_give_the_same_rows():
    frame = pd.DataFrame({"id": range(50), "features": list(FEATURES), "shop": pd.Categorical(["a", "b"] * 25)})
    scorer = symnet_fast.BatchScorer("m", wide=True, target_precision=0.5)
    rows = wide(frame, target_precision=0.5)
    assert [pytest.approx(row, abs=1e-5) for row in scorer(frame).to_pylist()] == rows
    assert list(rows[1])[-2:] == ["object_accepted", "shop"] and rows[1]["shop"] == "b"
    assert scorer(pa.Table.from_pandas(frame)[:0]).column_names == list(rows[0])


def test_a_wide_job_resumes_only_as_it_began():
    pyarrow.parquet.write_table(pa.table({"features": list(FEATURES), "sku": range(50)}), "in.parquet")

    def stop(done, _):
        if done >= 21:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        wide("in.parquet", progress=stop)
    for changed, cause in (({"wide": False}, "layout"), ({"wide": True, "unseen_share": 0.3}, "unseen share")):
        with pytest.raises(SymNetError, match=f"because the {cause} changed"):
            symnet_fast.score("m", "in.parquet", out="t.parquet", resume=True, **changed)
    assert wide("in.parquet", resume=True) == wide("in.parquet", "whole.parquet")


def test_a_multi_attribute_model_lists_its_likely_attributes(animals, animal_symnet):
    features, model = np.load(animals.features)[::25], symnet_fast.load(animal_symnet)
    rows, likely = wide(features, model=model), symnet_fast.Scorer(model).attribute_probabilities(features) >= 0.5
    assert list(rows[0]) == ["id", "attributes", "object", "object_score", "unknown"]
    assert [set(row["attributes"].split("|")) for row in rows] == [
        set(np.compress(own, model.attributes)) for own in likely
    ]


def test_an_earlier_model_gets_what_needs_no_stored_data():
    with pytest.warns(SymNetWarning, match="unknown stays empty.*train it again"):
        rows = wide(FEATURES, model=(earlier := random_model()))
    assert list(rows[0]) == COLUMNS and all(r["unknown"] is None and r["attribute_score"] >= r["score"] for r in rows)
    assert not any(tag.unseen for tag in symnet_fast.Tagger(earlier, unseen_share=0)(FEATURES))
    for options in ({"target_precision": 0.9}, {"unseen_share": 0.3}):
        with pytest.raises(SymNetError, match="train it again"):
            wide(FEATURES, model=earlier, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target_precision": 0.9}, "needs `wide`"),
        ({"wide": True, "target_precision": 90}, "at most 0.999, got 90"),
        ({"wide": True, "top_k": 3}, "takes no `top_k`"),
        ({"unseen_share": 1.5}, "from 0 to 1"),
        ({"unseen_share": float("nan")}, "from 0 to 1"),
    ],
)
def test_bad_options_are_errors(options, message):
    with pytest.raises(SymNetError, match=message):
        symnet_fast.score("m", FEATURES, out="t.csv", **options)
