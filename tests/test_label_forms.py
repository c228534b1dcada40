"""A shop's spreadsheet, and the field's forms of labels."""

import json
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pytest
from reading import list_images, read_dataset
from support import read_records, write_table

import symnet_fast
from symnet_fast import SymNetError, SymNetWarning
from symnet_fast.datasets.classes import read_class_table
from symnet_fast.sources.opening import open_features

WANTED = [{"hat"}, {"hat", "red"}, {"red"}, set()]


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tags_of(text, name="t.csv", rows=4, **named):
    if text is not None:
        Path(name).write_text(text)
    data = read_dataset(name, open_features(np.eye(rows)), default_split=None, **named)
    assert data.kind == "attributes"
    return [set(np.compress(row, data.attributes)) for row in data.attribute]


@pytest.mark.parametrize(
    "cells",
    [
        ("hat", "hat, red", "red", ""),
        ("hat", "red;hat;", "red", ""),
        ("#hat", "#hat #red", "#red", ""),
        ("hat", "hat\nred", "red", ""),
        ("['hat']", "['hat', \"red\"]", "['red']", "[]"),
        ("['hat']", "['hat' 'red']", "['red']", "[]"),
        ('["hat"]', '["hat","red"]', '["red"]', ""),
        ("{hat}", '{hat,"red"}', "{red}", "{}"),
        ("hat", "['hat', 'red']", "['red']", "nan"),
        ('{"hat": true, "red": false}', "{'hat': 1, 'red': 1}", '{"red": true}', "{}"),
    ],
)
@pytest.mark.parametrize("heading", ["attributes", "Tags"])
def test_tags_in_one_cell(cells, heading):
    write_table(Path("t.csv"), enumerate(cells), ("id", heading))
    assert tags_of(None) == WANTED


def test_a_doubtful_separator_names_the_option_that_settles_it():
    with pytest.warns(SymNetWarning, match="split at spaces"):
        assert tags_of("id,attributes\n1,hat\n2,hat red\n3,red\n4,red hat\n")[:3] == WANTED[:3]
    for cell in ("hat/red", '"hat, red|big"'):
        with pytest.warns(SymNetWarning, match="taken for one attribute; `separator="):
            assert len(tags_of(f"id,attributes\n1,hat\n2,{cell}\n3,red\n", rows=3)[1]) == 1 + ("|" in cell)
    with pytest.raises(SymNetError, match="line 2: the attributes must be a list of names"):
        tags_of("id,attributes\n1,[{'name': 'red'}]\n", rows=1)
    text = 'id,attributes\n1,"black, glossy"\n2,navy blue\n'
    with pytest.raises(SymNetError, match=r"one attribute or several; give `separator=','`"):
        tags_of(text, rows=2)
    assert tags_of(text, rows=2, separator="|") == [{"black, glossy"}, {"navy blue"}]
    assert tags_of(text.replace("attributes", "look"), rows=2, separator=",", attribute_column="look")[0] == {
        "black",
        "glossy",
    }


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "image,hat,red\na,1,0\nb,1,1\nc,0,1\nd,0,0\n"),
        ("t.csv", "Faces\n\nimage_id;hat;red\na.jpg;1;-1\nb.jpg;1;1\nc.jpg;-1;1\nd.jpg;-1;-1\n"),
        ("t.csv", "id,hat,red\na,x,\nb,x,X\nc,,x\nd,,\n"),
        ("t.txt", "4\nhat red \na.jpg  1 -1\nb.jpg  1  1\nc.jpg -1  1\nd.jpg -1 -1\n"),
        ("t.jsonl", "".join(json.dumps({name: name in own for name in ("hat", "red")}) + "\n" for own in WANTED)),
    ],
)
def test_a_column_for_each_attribute(name, text):
    assert tags_of(text, name) == tags_of(None, name, attribute_column=["hat", "red"]) == WANTED


def test_flags_that_cannot_be_read_as_they_are():
    with pytest.warns(SymNetWarning, match="vectors of flags"):
        got = tags_of('{"attributes": [1, 0, 0]}\n{"attributes": [0, 1, 1]}\n', "t.jsonl", 2)
    assert got == [{"attribute_1"}, {"attribute_2", "attribute_3"}]
    with pytest.warns(SymNetWarning, match="vectors of flags"):
        assert tags_of('id,attributes\n1,"1,0"\n2,"0,1"\n', rows=2) == [{"attribute_1"}, {"attribute_2"}]
    with pytest.raises(SymNetError, match="line 4: the flag 'b' is 'n/a'"):
        tags_of("a,b,c\n1,0,0\n0,1,1\n1,n/a,0\n", rows=3)
    for text, message in (("a,b\n1,0\n-1,1\n", "1, 0 and -1"), ("a,b\n1,0\n,1\n", "line 3: the flag 'a' is empty")):
        with pytest.raises(SymNetError, match=message):
            tags_of(text, rows=2)


@pytest.mark.parametrize("heading", ["attributes", "attribute", "tag"])
def test_a_row_for_each_tag(heading):
    text = f"image,{heading}\na,hat\nb,hat\nc,red\nb,red\nd,\n"
    assert tags_of(text) == WANTED
    data = read_dataset("t.csv", open_features(np.eye(4)[[0, 1, 2, 1, 3]]), default_split=None)
    assert data.attribute.sum(axis=1).tolist() == [1, 2, 1, 0] and np.array_equal(data.features, np.eye(4))


def test_columns_beside_the_tags():
    assert tags_of("image,tag,Confidence\na,hat,1\na,red,0\n", rows=1) == [{"hat"}]
    assert tags_of("path,tags\nHome,hat\nHome,red\n", rows=2) == [{"hat"}, {"red"}]  # that is no image's path


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("filename,width,height,x_min,y_min,x_max,y_max", "a.jpg,99,99,10,20,30,60"),
        ("Image Path,x1,y1,x2,y2", "a.jpg,10,20,30,60"),
        ("file,x,y,width,height", "a.jpg,10,20,20,40"),
        ("image,bbox_x,bbox_y,bbox_w,bbox_h", "a.jpg,10,20,20,40"),
    ],
)
def test_the_usual_names_of_images_and_boxes(header, cells):
    Path("t.csv").write_text(f"{header}\n{cells}\n")
    assert ((listing := list_images("t.csv")).names, listing.boxes) == (["a.jpg"], [(10, 20, 30, 60)])


def test_a_workbook_gives_what_its_csv_would():
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet("Stock")
    for row in (["Spring"], [], ["ID", "Tags"], [7, "hat"], [8, "hat, red"], ["009", "red"], [10]):
        sheet.append(row)
    book.save("t.xlsx")
    np.savez("f.npz", features=np.eye(4), ids=["10", "009", "8", "7"])
    assert tags_of(None, "t.xlsx") == WANTED
    assert read_dataset("t.xlsx", open_features("f.npz"), default_split=None).features.argmax(1).tolist() == [
        3,
        2,
        1,
        0,
    ]
    book.copy_worksheet(sheet)
    book.save("t.xlsx")
    with pytest.raises(SymNetError, match="on each of the sheets 'Stock', 'Stock Copy'"):
        tags_of(None, "t.xlsx")


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"images": [], "annotations": []}', "COCO"),
        ("a.xml", "<annotations>\n<image/></annotations>", "CVAT"),
        ("a.csv.gz", "\x1f\x8b\x08\0\0", "compressed archive.*unpack"),
        ("a.xlsx", "attribute,object", "not a whole workbook"),
    ],
)
def test_a_format_that_is_not_read_is_named(name, text, message):
    with pytest.raises(SymNetError, match=message):
        tags_of(text, name)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("No.,class,stripes\n1,zebra,1\n2,horse,0\n", [[1], [0]]),
        ("class;size\nzebra;62,5\ntiger;40,125\n", [[62.5], [40.125]]),
        ("class;weight;size\nzebra;1.350;62,5\ntiger;220;40,5\n", [[1350, 62.5], [220, 40.5]]),
        ('class,weight,size\nzebra,"1,350",62.5\ntiger,1.125,4\n', [[1350, 62.5], [1.125, 4]]),
        ("class,a,b\nzebra,-0.5,-1\ntiger,0.25,-0.75\n", [[-0.5, -1], [0.25, -0.75]]),
    ],
)
def test_a_class_tables_numbers_follow_its_own_convention(text, values):
    Path("c.csv").write_text(text)
    assert read_class_table("c.csv").values.tolist() == values


@pytest.fixture
def styles(photos):
    """It has rows with no photo, rows with no colour, a stray comma and a rare colour."""
    shutil.copytree(photos.folder, "shop/pictures")
    rows = [[id_, "Men", shape, colour] for id_, _, colour, shape, _ in photos.rows]
    rows[5][3], rows[6][3], rows[7] = "teal", "", [*rows[7], "slim fit"]
    rows += [[f"9{n}", "Men", "half", "r"] for n in range(30)]
    return write_table(Path("shop/styles.csv"), rows, ("sku", "gender", "articleType", "baseColour"))


SHOP = ["--attribute-column", "baseColour", "--object-column", "articleType", "--images", "pictures/{sku}.png"]


def test_a_shops_spreadsheet_needs_no_script(styles, photos, symnet):
    status, _, notes = symnet("train", styles, "--out", "m")
    assert (
        status == 2 and "has 'sku', 'gender', 'articleType', 'baseColour'. Name yours with --attribute-column" in notes
    )
    options = ["--id-column", "sku", "--min-count", 5, "--backbone", photos.backbone, "--epochs", 1, "--out", "m"]
    assert "line 8: the baseColour is empty" in symnet("train", styles, *SHOP, *options)[2]
    status, _, notes = symnet("train", styles, *SHOP, *options, "--on-error", "skip")
    assert status == 0 and "skipped 30 images in all: 30 with 'does not exist'" in notes and "'teal'" in notes
    assert (model := symnet_fast.load("m")).attributes == ["b", "g", "r"] and len(model.trained_rows) == 2 * 45
    result = json.loads(symnet("evaluate", "m", styles, "--on-error", "skip", "--json")[1])
    assert (result["lacking_labels"], result["left_out_images"], result["seen_images"]) == ({"teal": 1}, 1, 45)
    assert symnet("review", "m", styles, "--on-error", "skip", "--out", "r.csv")[0] == 0
    assert {row["id"] for row in read_records("r.csv")} == {f"{n:03}" for n in range(48) if n not in (5, 6, 7)}
    assert symnet("score", "m", styles, "--on-error", "skip", "--wide", "--out", "s.csv")[0] == 0
    tagged = [row["id"] for row in read_records("s.csv") if row["attribute"]]
    assert tagged == [f"{n:03}" for n in range(48) if n != 7] and len(read_records("s.csv")) == 78


def test_a_split_holds_out_pairs_and_keeps_every_row_in_its_place(toy, symnet):
    rows = [(f"{number:04}", "=" + a, o, "-1.50") for number, (a, o, _) in enumerate(toy.rows)]
    write_table(Path("t.csv"), [*rows, rows[3]], ("id", "colour", "object", "price"))
    assert symnet("data", "split", "t.csv", "--attribute-column", "colour", "--out", "s.parquet")[0] == 0
    written = read_records("s.parquet")
    assert [tuple(row.values())[:4] for row in written] == [*rows, rows[3]] and written[-1] == written[3]
    pairs = {
        name: {(r["colour"], r["object"]) for r in written if r["split"] == name} for name in ("train", "val", "test")
    }
    only_val, only_test = pairs["val"] - pairs["train"], pairs["test"] - pairs["train"]
    assert only_val and only_test and not only_val & only_test and pairs["val"] & pairs["test"] & pairs["train"]
    assert [len(set(names)) for names in zip(*pairs["train"], strict=True)] == [4, 5]
    symnet("data", "split", "t.csv", "--attribute-column", "colour", "--out", "s.csv")
    assert symnet_fast.check_data("s.csv", attribute_column="colour") == symnet_fast.check_data(
        "s.parquet", attribute_column="colour"
    )


def test_a_split_marks_the_rows_that_it_skips(toy, symnet):
    write_table(
        Path("t.csv"),
        [("Mug", "large", "red", "mug"), *(("x", a, o) for a, o, _ in toy.rows)],
        ("name", "attribute", "object"),
    )
    assert symnet("data", "split", "t.csv", "--on-error", "skip", "--out", "s.csv")[0] == 0
    assert "line 2: it had a fault when the table was split" in symnet("data", "check", "s.csv")[2]


@pytest.mark.filterwarnings("ignore:.*has no split column")
def test_too_many_attributes_are_refused_before_any_image_is_read():
    table = {"image": ["missing.png"] * 10_001, "attribute": list(map(str, range(10_001))), "object": ["o"] * 10_001}
    with pytest.raises(SymNetError, match="10,001 attributes"):
        symnet_fast.train(table, out="m", backbone="no such backbone")
