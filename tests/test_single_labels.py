"""One label a photo: a folder for each class, or a table with one column of labels."""

import json

import pytest
from support import read_records, write_table

import symnet_fast
from symnet_fast import SymNetError
from symnet_fast.datasets.layouts import read_labels
from symnet_fast.options.configs import LabelColumns, LabelledData, Vocabulary

CLASSES = {"r": "Red-ish", "g": "green_things", "b": "shades of blue"}


def folders_with(root, names):
    for name in names:
        (root / name).mkdir(parents=True, exist_ok=True)
        (root / name / "1.jpg").touch()
    return LabelledData(root)


@pytest.mark.parametrize("has_splits", [True, False])
def test_class_folders_give_outputs_with_one_label(has_splits, photos, symnet, tmp_path):
    for id_, _, colour, _, split in photos.rows:
        folder = tmp_path / "p" / (split if has_splits else "") / CLASSES[colour]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{id_}.png").symlink_to(photos.folder / f"{id_}.png")
    assert symnet("train", "p", "--backbone", photos.backbone, "--epochs", 12, "--out", "m")[0] == 0
    assert json.loads(symnet("evaluate", "m", "p", "--json")[1])["deployed"]["accuracy"] > 0.9
    assert "paper" not in symnet("evaluate", "m", "p")[1]
    for options, columns in (
        ((), ["id", "rank", "label", "score"]),
        (("--wide", "--target-precision", 0.5), ["id", "label", "score", "unknown", "accepted"]),
    ):
        assert symnet("score", "m", photos.folder, "--out", "tags.csv", *options)[0] == 0
        records = read_records(tmp_path / "tags.csv")
        assert list(records[0]) == columns and records[0]["label"] == "Red-ish"
    assert "is from `symnet score`" in symnet("data", "check", "tags.csv")[2]
    (tag,) = symnet_fast.Tagger(tmp_path / "m")([photos.folder / "002.png"])
    assert (tag.label, tag.object) == ("shades of blue", None)
    assert "shades of blue" in symnet("predict", "m", photos.folder / "002.png")[1]
    assert "one label an image" in symnet("evaluate", "m", photos.labels)[2]
    if has_splits:
        for command in ("report m p --out r.html", "review m p --out d.csv", "export m --out m.pt"):
            assert symnet(*command.split())[0] == 0
    assert symnet("data", "split", "p", "--out", "s.csv")[0] == 0
    records = read_records(tmp_path / "s.csv")
    assert list(records[0]) == ["label", "image", "split"]
    assert not has_splits or all(row["image"].startswith(f"p/{row['split']}/") for row in records)
    assert symnet("evaluate", "m", "s.csv")[0] == 0


@pytest.mark.parametrize(
    ("heading", "columns"),
    [
        *((heading, LabelColumns()) for heading in ("label", "Class", "category", "attribute", "object")),
        ("breed", LabelColumns("breed")),
        ("breed", LabelColumns(object_column="breed")),
    ],
)
def test_one_column_of_labels_under_any_usual_heading(heading, columns, tmp_path):
    table = write_table(tmp_path / "t.csv", [("1.jpg", "cat"), ("2.jpg", "dog"), ("2.jpg", "dog")], ("image", heading))
    read = read_labels(LabelledData(table, columns=columns)).table.columns
    assert (read["attribute"], read["object"]) == (["cat", "dog", "dog"], [""] * 3)


@pytest.mark.parametrize(
    ("header", "message"),
    [
        (("label", "category"), "name the labels"),
        (("attribute", "product"), "object_column"),
        (("colour", "object"), "attribute_column"),
    ],
)
def test_a_table_that_may_have_two_labels_is_not_guessed_at(header, message, tmp_path):
    with pytest.raises(SymNetError, match=message):
        read_labels(LabelledData(write_table(tmp_path / "t.csv", [("red", "bag"), ("blue", "cap")], header)))


def test_folders_of_pairs_with_one_misnamed_are_not_taken_for_classes(tmp_path):
    with pytest.raises(SymNetError, match="'navy_blue_cap'"):
        read_labels(folders_with(tmp_path / "a", ["red_bag", "red_cap", "blue_bag", "navy_blue_cap"]))
    with pytest.raises(SymNetError, match="folders for the splits, but also 'extra'"):
        read_labels(folders_with(tmp_path / "b", ["train/cat", "test/cat", "extra"]))
    for names in (["beagle", "golden_retriever", "labrador_retriever"], ["ship", "train", "truck"]):
        assert read_labels(folders_with(tmp_path / names[0], names)).table.columns["attribute"] == names
        named = LabelledData(tmp_path / names[0], vocabulary=Vocabulary(names, [""]))
        assert read_labels(named).table.columns["attribute"] == names
