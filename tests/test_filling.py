"""`score --fill`, and workbooks as outputs."""

import datetime

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import read_records, write_table

import symnet_fast
from symnet_fast import SymNetError
from symnet_fast.tables import workbook_writer
from symnet_fast.tables.writers import write_tables

HEADER = ["sku", "Colour", "photo", "note", "price"]


@pytest.fixture(scope="module")
def model(photos, tmp_path_factory):
    """It accepts every tag of the photos."""
    path = tmp_path_factory.mktemp("filling") / "m"
    table = {"image": [str(photos.folder / f"{row[0]}.png") for row in photos.rows]}
    table |= {name: [row[place] for row in photos.rows] for place, name in ((2, "colour"), (3, "shape"))}
    with pytest.warns(symnet_fast.SymNetWarning):
        model = symnet_fast.train(
            table, attribute_column="colour", object_column="shape", backbone=photos.backbone, out=path, epochs=30
        )
    model.calibration.thresholds.zero_()
    model.novelty.limit += 1000
    model.save(path)
    return path


@pytest.fixture
def rows(photos):
    cells = [("00123", None, "=1+1", 2.5), ("124", "G", "007", 3), ("125", "r", None, 4), ("126", None, "-", 5)]
    names = ["000.png", "001.png", "002.png", "missing.png"]
    return [
        [sku, colour, str(photos.folder / name), *rest] for (sku, colour, *rest), name in zip(cells, names, strict=True)
    ]


def fill(symnet, model, source, out):
    status, _, said = symnet("score", model, source, "--wide", "--fill", "--on-error", "skip", "--out", out)
    assert status == 0, said
    return said


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_only_empty_cells_are_filled_and_all_is_marked(suffix, model, rows, symnet, tmp_path):
    before = write_table(tmp_path / "t.csv", rows, HEADER).read_bytes()
    assert "no column 'shape'" in fill(symnet, model, "t.csv", f"out.{suffix}")
    records = read_records(tmp_path / f"out.{suffix}")
    assert list(records[0]) == [*HEADER, "Colour_fill", "shape", "shape_fill"]
    got = [tuple(record[name] or "" for name in ("sku", "Colour", "Colour_fill", "shape")) for record in records]
    assert got == [
        ("00123", "r", "filled", "half"),
        ("124", "G", "", "half"),
        ("125", "r", "disagrees: b", "half"),
        ("126", "", "", ""),
    ]
    assert records[0]["note"] == {"csv": "'=1+1", "parquet": "=1+1"}[suffix]
    assert (tmp_path / "t.csv").read_bytes() == before

    fill(symnet, model, f"out.{suffix}", f"again.{suffix}")
    assert read_records(tmp_path / f"again.{suffix}") == records
    said = symnet("data", "check", f"out.{suffix}", "--attribute-column", "colour", "--object-column", "shape")[2]
    assert "says a model filled them" in said
    assert symnet("score", model, "t.csv", "--wide", "--fill", "--out", f"out.{suffix}")[0] == 2  # it may hold edits


def test_a_workbook_keeps_its_text_numbers_and_dates(model, rows, symnet, tmp_path):
    book = openpyxl.Workbook()
    for row in [[*HEADER, "since"], *([*row, datetime.datetime(2026, 3, 1)] for row in rows)]:
        book.active.append(row)
    book.active["D2"].data_type = "s"
    book.save(tmp_path / "t.xlsx")
    fill(symnet, model, "t.xlsx", "out.xlsx")
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    rows[0][1] = "r"
    assert [list(row[:6]) for row in sheet.values][1:] == [[*row, datetime.datetime(2026, 3, 1)] for row in rows]
    assert sheet["A2"].data_type == sheet["A3"].data_type == sheet["D2"].data_type == "s"


def test_what_a_workbook_cannot_hold_is_text_or_an_error(tmp_path, monkeypatch):
    table = pa.table({"id": [2**60, 7], "list": [["a"], None], "=x": ["http://a.b/" + "c" * 3000, "{=1}"]})
    write_tables(tmp_path / "t.xlsx", [table], table.schema)
    sheet = openpyxl.load_workbook(tmp_path / "t.xlsx").active
    assert list(sheet.values) == [
        ("id", "list", "=x"),
        (str(2**60), '["a"]', table["=x"][0].as_py()),
        (7, None, "{=1}"),
    ]
    long = pa.table({"text": ["x" * 40_000]})
    with pytest.raises(SymNetError, match="too long"):
        write_tables(tmp_path / "u.xlsx", [long], long.schema)
    monkeypatch.setattr(workbook_writer, "MOST_ROWS", 1)
    with pytest.raises(SymNetError, match="only 1 rows"):
        write_tables(tmp_path / "u.xlsx", [table], table.schema)
    assert not (tmp_path / "u.xlsx").exists()


def test_other_columns_keep_their_types_and_a_folder_is_refused(model, photos, rows, symnet, tmp_path):
    table = pa.table(
        {"image": [row[2] for row in rows], "colour": pa.nulls(4), "stock": pa.array([1, 2, None, 4], pa.int8())}
    )
    pq.write_table(table, tmp_path / "t.parquet")
    fill(symnet, model, "t.parquet", "out.parquet")
    filled = pq.read_table(tmp_path / "out.parquet")
    assert filled["stock"] == table["stock"] and filled["colour"].to_pylist() == ["r", "g", "b", None]
    assert "needs a table" in symnet("score", model, photos.folder, "--wide", "--fill", "--out", "x.csv")[2]
    assert "needs --wide" in symnet("score", model, "t.parquet", "--fill", "--out", "x.csv")[2]


def test_a_sample_of_a_filled_sheet_includes_the_filled_rows(model, rows, symnet, tmp_path):
    write_table(tmp_path / "t.csv", [[*row, "half"] for row in rows[:3]], [*HEADER, "shape"])
    fill(symnet, model, "t.csv", "out.csv")
    assert "only 1 rows" in symnet("review", model, "out.csv", "--pick", "random", "--out", "s.csv")[2]
    got = [(row["Colour"], row["Colour_fill"], row["review_pick"]) for row in read_records(tmp_path / "s.csv")]
    assert got == [("", "", "random"), ("G", "", ""), ("r", "disagrees: b", "")]


def test_single_labels_go_only_into_the_column_that_they_came_from(photos, symnet, tmp_path):
    paths = [photos.folder / f"{row[0]}.png" for row in photos.rows]
    write_table(tmp_path / "l.csv", zip(paths, (row[2] for row in photos.rows), strict=True), ["image", "kind"])
    assert (
        symnet("train", "l.csv", "--object-column", "kind", "--backbone", photos.backbone, "--epochs", 1, "--out", "m")[
            0
        ]
        == 0
    )
    write_table(tmp_path / "t.csv", [(paths[0], "")], ["image", "category"])
    fill(symnet, "m", "t.csv", "out.csv")
    assert list(read_records(tmp_path / "out.csv")[0]) == ["image", "category", "kind", "kind_fill"]
