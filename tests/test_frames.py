"""A table or an array in memory gives what the same file gives."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from support import read_records

import symnet_fast
from symnet_fast import SymNetError, SymNetWarning
from symnet_fast.streaming.pipeline import Pipeline

FORMS = {
    "pandas": lambda frame: frame,
    "arrow": pa.Table.from_pandas,
    "categories": lambda frame: frame.astype(dict.fromkeys({"attribute", "object"} & {*frame}, "category")),
    "odd index": lambda frame: frame.set_axis(frame.index[::-1]),
    "named index": lambda frame: frame.set_index(frame.columns[0]),
    "other columns": lambda frame: frame.assign(size=[8, "M"] * (len(frame) // 2), owner=object()),
}


@pytest.mark.parametrize("form", FORMS)
def test_evaluate(form, toy, toy_model):
    frame, features = pd.read_csv(toy.labels), np.load(toy.features)
    wanted = symnet_fast.evaluate(toy_model, toy.labels, features=toy.features)
    for given in (toy.features, features, torch.from_numpy(features), pd.DataFrame(features)):
        assert symnet_fast.evaluate(toy_model, FORMS[form](frame), features=given) == wanted
    assert symnet_fast.evaluate(toy_model, FORMS[form](frame.assign(features=list(features)))) == wanted


def test_train(toy, toy_model, tmp_path):
    frame = pd.read_csv(toy.labels).assign(features=list(np.load(toy.features)))
    model = symnet_fast.train(frame, out=tmp_path / "m", epochs=12, settings=toy.settings)
    torch.testing.assert_close(model.state_dict(), symnet_fast.load(toy_model).state_dict(), rtol=0, atol=0)


def test_lists_of_attributes(animals, animal_symnet):
    frame = pd.read_csv(animals.multi).assign(attributes=lambda frame: frame["attributes"].str.split("|"))
    got, wanted = (
        symnet_fast.evaluate(animal_symnet, data, features=animals.features) for data in (frame, animals.multi)
    )
    assert got == wanted


@pytest.mark.parametrize("name", ["labels.parquet", "labels.jsonl"])
def test_a_file_of_records_cannot_repeat_a_column_in_another_case(name, tmp_path):
    frame = pd.DataFrame({"attribute": ["red"], "object": ["cap"], "Object": ["tie"]})
    frame.to_parquet(tmp_path / "labels.parquet")
    frame.to_json(tmp_path / "labels.jsonl", orient="records", lines=True)
    with pytest.raises(SymNetError, match="more than one column named 'object'"):
        symnet_fast.check_data(tmp_path / name)


def test_labels_of_mixed_types_are_text():
    frame = pd.DataFrame({"attribute": [8, "M", 8, "8"], "object": "shoe", "split": "train"})
    assert symnet_fast.check_data(frame)["attributes"] == 2


@pytest.mark.parametrize("form", FORMS)
def test_score_keeps_ids_and_known_objects(form, toy, toy_model, tmp_path):
    frame = pd.DataFrame({"id": ["007", "x", "=1", "3"], "features": list(np.load(toy.features)[:4])})
    frame["object"] = ["cap", None, "tie", None]
    frame.to_parquet(tmp_path / "rows.parquet")
    for name, rows in (("got", FORMS[form](frame)), ("wanted", tmp_path / "rows.parquet")):
        symnet_fast.score(toy_model, rows, out=tmp_path / f"{name}.jsonl", top_k=1, object_column="object")
    records = read_records(tmp_path / "got.jsonl")
    assert records == read_records(tmp_path / "wanted.jsonl")
    assert [r["id"] for r in records] == list(frame["id"]) and [r["object"] for r in records[::2]] == ["cap", "tie"]


def test_a_warning_points_at_the_callers_line():
    with pytest.warns(SymNetWarning, match="<DataFrame> has no split column") as caught:
        symnet_fast.check_data(pd.DataFrame({"attribute": ["red"], "object": ["cap"]}))
    assert caught[0].filename == __file__


def test_images_are_relative_to_the_working_folder(photos, toy, tmp_path, monkeypatch):
    monkeypatch.chdir(photos.labels.parent)
    frame, options = pd.read_csv(photos.labels, dtype=str), {"epochs": 1, "settings": toy.settings}
    model = symnet_fast.train(frame, backbone=photos.backbone, out=tmp_path / "m", **options)
    for name, rows in (("got", frame), ("wanted", photos.labels)):
        symnet_fast.score(model, rows, out=tmp_path / f"{name}.csv")
    assert read_records(tmp_path / "got.csv") == read_records(tmp_path / "wanted.csv")


def test_a_job_resumes_only_on_the_same_rows(toy, toy_model, tmp_path, monkeypatch):
    monkeypatch.setattr(Pipeline, "rows_at_once", lambda *_: 50)
    features, out = np.load(toy.features), tmp_path / "tags.csv"
    features[120] = np.nan
    with pytest.raises(SymNetError, match="<ndarray>, row 120"):
        symnet_fast.score(toy_model, features, out=out)
    with pytest.raises(SymNetError, match="the input changed"):
        symnet_fast.score(toy_model, features[::-1], out=out, resume=True)
    with pytest.warns(SymNetWarning, match="row 120"):
        assert symnet_fast.score(toy_model, features, out=out, resume=True, on_error="skip").images == len(features) - 1


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda frame: frame.drop(columns="object"),
            "<DataFrame> has another kind of labels .* an 'object' column",
        ),
        (lambda frame: frame.assign(object=frame["object"].mask(frame.index == 2)), "row 3: the object is empty"),
        (lambda frame: frame.assign(object=[8, np.nan, *frame["object"][2:]]), "row 2: the object is empty"),
        (lambda frame: pd.concat([frame, frame["object"]], axis=1), "more than one column named 'object'"),
        (lambda frame: frame.assign(Object="cap"), "more than one column named 'object'"),
        (lambda frame: frame[:0], "<DataFrame> has no rows"),
        (lambda frame: frame[1:], "<DataFrame> has 387 rows but"),
        (lambda frame: frame.to_numpy().tolist(), "expected a path, or a pandas or Arrow table, got list"),
    ],
)
def test_a_mistake_names_its_cause(toy, toy_model, change, message):
    with pytest.raises(SymNetError, match=message):
        symnet_fast.evaluate(toy_model, change(pd.read_csv(toy.labels)), features=toy.features)
