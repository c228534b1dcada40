"""`data split` on a table that grows."""

import numpy as np
import pytest
from support import read_records, write_table

HEADER = ("id", "attribute", "object")


def catalogue(count):
    random = np.random.default_rng(0)
    return [(f"{row:05}", f"a{random.zipf(1.5) % 9}", f"o{random.zipf(1.5) % 7}") for row in range(count)]


@pytest.fixture
def split(symnet, tmp_path):
    def run(rows, header=HEADER, *options):
        write_table(tmp_path / "t.csv", rows, header)
        status, _, run.said = symnet("data", "split", "t.csv", "--out", "s.csv", *options)
        assert status == 0, run.said
        return [row["split"] for row in read_records(tmp_path / "s.csv")]

    return run


def test_appended_rows_move_no_earlier_one_and_every_name_is_trained(split):
    rows = catalogue(2000)
    splits = split(rows)
    assert all(split(rows[:count]) == splits[:count] for count in (60, 300, 1999))
    pairs = {name: {row[1:] for row, own in zip(rows, splits, strict=True) if own == name} for name in set(splits)}
    assert pairs["test"] - pairs["train"] and pairs["val"] - pairs["train"]
    assert not pairs["test"] & pairs["val"] - pairs["train"]
    assert {name for pair in pairs["train"] for name in pair} == {name for row in rows for name in row[1:]}
    assert split(rows, HEADER, "--seed", 1) != splits


def test_cells_are_kept_and_new_rows_follow_their_held_out_pairs(split):
    rows = catalogue(1500)
    old = [(*row, own.upper()) for row, own in zip(rows, split(rows[:700]), strict=False)]
    new = split([*((*row, "") for row in rows[700:]), *old], (*HEADER, "Split"), "--seed", 5)
    assert new[800:] == [row[3] for row in old]
    unseen = {row[1:3] for row in old} - {row[1:3] for row in old if row[3] == "TRAIN"}
    of_unseen = [own for row, own in zip(rows[700:], new, strict=False) if row[1:] in unseen]
    assert of_unseen and "train" not in of_unseen and set(new[:800]) == {"train", "val", "test"}


@pytest.mark.parametrize("heading", ["id", "Product ID", "sku"])
def test_a_products_rows_stay_together(heading, split):
    rows = [(row // 3, *labels, "test" if row == 5 else "") for row, (_, *labels) in enumerate(catalogue(600))]
    splits = split(rows, (heading, "attribute", "object", "split"))
    assert splits[0::3] == splits[1::3] == splits[2::3] and splits[3] == "test"


def test_placeholders_name_no_product(split):
    rows = [(["N/A", "none yet", id_][number % 3], *labels) for number, (id_, *labels) in enumerate(catalogue(600))]
    splits = split(rows, ("sku", "attribute", "object"))
    assert len(set(splits[0::3])) == len(set(splits[1::3])) == 3 and "'none yet'" in split.said


def test_splits_that_make_no_sense_are_named(split, symnet, tmp_path):
    rows = [(*row, "") for row in catalogue(100)]
    assert split([*rows, ("x", "a1", "o1", "train"), ("x", "a1", "o1", "test")], (*HEADER, "split"))[-2:] == [
        "train",
        "test",
    ]
    assert "1 rows keep another split" in split.said
    write_table(tmp_path / "t.csv", [*rows, ("x", "a1", "o1", "later")], (*HEADER, "split"))
    assert "line 102: the split is 'later'" in symnet("data", "split", "t.csv", "--out", "s.csv")[2]
