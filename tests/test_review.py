"""Finding wrong, conflicting and rare labels."""

import shutil

import numpy as np
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score
from support import read_records, write_table

import symnet_fast
from symnet_fast import SymNetError


def test_changed_labels_come_first_with_the_true_ones_suggested(toy, toy_model, tmp_path):
    truth = {row: toy.rows[row][row % 2] for row in range(0, len(toy.rows), 19)}
    rows = [[f"00{row}", *cells] for row, cells in enumerate(toy.rows)]
    for row, label in truth.items():
        rows[row][1 + row % 2] = next(name for name in [["red", "blue"], ["bag", "tie"]][row % 2] if name != label)
    table = write_table(tmp_path / "t.csv", rows, ("id", "attribute", "object", "split"))
    found = symnet_fast.review(toy_model, table, features=toy.features, out=tmp_path / "r.parquet")
    assert read_records(tmp_path / "r.parquet") == found and sorted(r["id"] for r in found) == sorted(
        r[0] for r in rows
    )
    assert roc_auc_score([int(r["id"]) in truth for r in found], [-r["rank"] for r in found]) > 0.99
    for cells in found[:10]:
        row = int(cells["id"])
        wanted = ["attribute", "object"][row % 2], rows[row][1 + row % 2], truth[row]
        assert (cells["column"], cells["label"], cells["suggested"]) == wanted


def test_a_row_is_judged_without_its_own_label(toy_model, tmp_path):
    """These labels could only be learnt by heart."""
    random = np.random.default_rng(0)
    table = {
        "attribute": random.choice(["red", "blue"], 60),
        "object": ["bag"] * 60,
        "features": random.normal(size=(60, 24)),
    }
    found = symnet_fast.review(toy_model, table, out=tmp_path / "r.csv")
    assert np.mean([row["label"] == row["suggested"] for row in found]) < 0.7


def test_a_wrong_flag_among_several(animals, animal_symnet, tmp_path):
    rows = list(animals.multi_rows)
    rows[7] = (rows[7][0].partition("|")[2], *rows[7][1:])
    features = animals.flags[animals.truth] @ np.random.default_rng(0).normal(size=(12, 24))
    table = write_table(tmp_path / "t.csv", rows, ("attributes", "object", "split"))
    first = symnet_fast.review(animal_symnet, table, features=features, out=tmp_path / "r.csv")[0]
    assert first["id"] == "line 9" and set(first["suggested"].split("|")) == set(animals.multi_rows[7][0].split("|"))


def test_the_sheet_shows_the_doubtful_photo_first(photos, symnet, tmp_path):
    rows = [[id_, photos.folder.parent / image, *rest] for id_, image, *rest in photos.rows]
    rows[7][2] = "r"  # it is green
    table = write_table(tmp_path / "t.csv", rows, ("id", "image", "colour", "object", "split"))
    symnet("train", table, "--attribute-column", "colour", "--backbone", photos.backbone, "--epochs", 1, "--out", "m")
    status, printed, _ = symnet("review", "m", table, "--out", "r.csv", "--top-k", 3)
    assert status == 0 and printed.splitlines()[2].replace("|", " ").split()[:4] == ["007", "colour", "r", "g"]
    sheet = np.asarray(Image.open("r.csv.sheet.png"))
    assert sheet.shape[1] == 12 + 3 * 188 and sheet[65:110, 12:188].mean(axis=(0, 1)).argmax() == 1


def test_what_a_review_cannot_do(toy, toy_model, tmp_path):
    with pytest.raises(SymNetError, match="no image column, so there can be no `sheet`"):
        symnet_fast.review(
            toy_model, toy.labels, features=toy.features, out=tmp_path / "r.csv", sheet=tmp_path / "s.png"
        )
    table = write_table(tmp_path / "t.csv", toy.rows[:4])
    with pytest.raises(SymNetError, match="at least 10"):
        symnet_fast.review(toy_model, table, features=np.load(toy.features)[:4], out=tmp_path / "r.csv")


def test_data_check_finds_copies_with_other_labels_and_rare_labels(photos, symnet, tmp_path):
    for name, source in (("a", 0), ("copy", 0), ("b", 1), ("c", 2)):
        shutil.copy(photos.folder / f"00{source}.png", f"{name}.png")
    whole, rows = [""] * 4, [("a.png", "red"), ("copy.png", "blue"), *[("b.png", "Red")] * 3]
    rows = [(*row, "bag", "train", *whole) for row in rows]
    rows += [("c.png", "red", "cap", "train", 0, 0, 9, 9), ("c.png", "blue", "bag", "train", 5, 5, 20, 20)]
    write_table(tmp_path / "t.csv", rows, ("image", "attribute", "object", "split", "xmin", "ymin", "xmax", "ymax"))
    with pytest.warns(match="merged"):
        result = symnet_fast.check_data("t.csv")
    assert result["same_image_different_labels"] == [["line 2 (Red bag)", "line 3 (blue bag)"]]
    assert (result["rare_attributes"], result["rare_objects"]) == ({"blue": 2}, {"cap": 1})
    assert "Identical images with different labels (1)" in symnet("data", "check", "t.csv")[1]
