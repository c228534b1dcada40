"""The published benchmarks' own arithmetic: what they assemble, hold out and score."""

import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import torch
from reading import read_dataset, read_labels

import symnet_fast
from symnet_fast.runtime.queries import Query
from symnet_fast.sources.opening import open_features

sys.path.insert(0, str(Path(__file__).parents[1]))
from bench.published import apascal, cub, editing
from bench.published.log import once

sys.path.pop(0)  # it would hide an installed package from the other tests


def test_a_finished_run_is_not_repeated(tmp_path):
    assert [once(tmp_path / "runs", name, lambda n=n: n) for n, name in enumerate("aba")] == [0, 1, 0]


def test_edits_score_as_a_search_does(toy, toy_model):
    model = symnet_fast.load(toy_model)
    data = read_dataset(toy.labels, open_features(toy.features), default_split="train")
    rows = data.in_vocabulary(model.attributes, model.objects).only("train")
    edits = editing.random_edits(rows)
    scores = editing.edit_scores(model, rows, edits)
    assert (edits.removed.numpy() == rows.attribute[edits.example]).all() and (edits.added != edits.removed).all()
    for place in (0, -1):
        example, *attributes = (int(column[place]) for column in edits)
        query = Query(model, [model.attributes[a] for a in attributes], world="closed")
        for name, distance_only in (("Edit", False), ("Edit, by distance only", True)):
            expected = query.like(rows.features[[example]], 1, distance_only)(rows.features)
            best, images = expected.topk(20)
            torch.testing.assert_close(scores[name][place, images].float(), best.float(), atol=1e-3, rtol=1e-3)


def test_features_by_class_meet_their_classes(tmp_path):
    names, folder = ["2.b", "3.c", "1.a"], tmp_path / "xlsa17"
    splits = {"att": np.eye(3), "allclasses_names": np.array(names, object)[:, None]}
    scipy.io.savemat(tmp_path / "att_splits.mat", splits | {"trainval_loc": [1, 2, 3], "test_unseen_loc": [4, 5, 6]})
    for name in names:
        scipy.io.savemat(tmp_path / f"{name}.mat", {"fc7": np.full((int(name[0]), 4), float(name[0]))})
    folder.mkdir()
    table = read_labels(cub.assembled(tmp_path, tmp_path, folder)).table
    assert table.columns["object"] == ["1.a", "2.b", "2.b", "3.c", "3.c", "3.c"]
    assert scipy.io.loadmat(folder / "res101.mat")["features"][0].tolist() == [1, 2, 2, 3, 3, 3]


def test_apascals_new_classes_are_in_test_rows_alone(test_data, tmp_path):
    for name in ("attribute_names", "apascal_train", "apascal_test"):
        (tmp_path / f"{name}.txt").write_bytes((test_data / f"formats/apy/{name}.txt").read_bytes())
    np.save(tmp_path / "f.npy", np.ones((6340 + 6355, 2), np.float32))
    with pytest.warns(symnet_fast.SymNetWarning, match="aYahoo is left out"):
        own, by_class = apascal.splits_of(tmp_path, tmp_path / "f.npy").values()
    assert len(own.only("test")) == 6355
    is_held_out = np.isin(np.array(by_class.objects)[by_class.object], apascal.HELD_OUT)
    assert is_held_out.any() and (is_held_out == (by_class.split == "test")).all()
