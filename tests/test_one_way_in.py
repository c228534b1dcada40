"""Every command reads one input in the same way, and each row keeps an id of its own."""

import json
import logging
import os
import shutil
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
from support import calibrated, random_model, read_records, write_table
from test_containers import write_tar
from test_exported_data import in_a_fresh_folder, labels_of, score  # noqa: F401  (fixtures)

import symnet_fast
from symnet_fast import SymNetError, SymNetWarning
from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.options.configs import BackboneRequest, LabelledData
from symnet_fast.tables import opening
from symnet_fast.tables.container import Container, RowBatch
from symnet_fast.tables.opening import read_table
from symnet_fast.workflows.inputs import labelled

# ruff: noqa: F811


@pytest.fixture
def files(photos):
    return [(photos.folder / f"{number:03}.png").read_bytes() for number in range(48)]


def write_parquet(path, columns, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pa.table(columns), path, **options)


def extracted_ids(source, photos):
    symnet_fast.extract(source, out="f.npy", backbone=photos.backbone)
    return json.loads(Path("f.json").read_text())["ids"]


def write_repeating(form, files):
    """Returns six photos' ids."""
    labels = {"attribute": list("abcabc"), "object": list("xxxyyy")}
    stored = [{"bytes": file, "path": f"{row % 2}.png"} for row, file in enumerate(files[:6])]
    if form == "paths":
        write_parquet("in/t.parquet", {"image": stored, **labels}, row_group_size=2)
        return [f"t.parquet#{row}" for row in range(6)]
    for name, rows in (("a", range(3)), ("b", range(3, 6))):
        own = {column: [cells[row] for row in rows] for column, cells in labels.items()}
        if form == "shards of one name":
            write_parquet(f"in/{name}/0.parquet", {"image": [files[row] for row in rows], **own})
        else:
            Path("in").mkdir(exist_ok=True)
            members = []
            for key, row in enumerate(rows):
                record = {column: cells[key] for column, cells in own.items()}
                members += [(f"{key}.png", files[row]), (f"{key}.json", json.dumps(record).encode())]
            write_tar(f"in/{name}.tar", members)
    return [f"{name}{'.tar' if form == 'keys' else '/0.parquet'}#{row}" for name in "ab" for row in range(3)]


@pytest.mark.filterwarnings("ignore:.*has no split column")
@pytest.mark.parametrize("form", ["paths", "shards of one name", "keys"])
def test_photos_whose_names_repeat_get_the_same_distinct_ids_from_every_command(form, files, photos, score):
    ids = write_repeating(form, files)
    rows = score("in")
    assert [row["id"] for row in rows] == ids == extracted_ids("in", photos)
    assert [row["input_attribute"] for row in rows] == list("abcabc")
    assert form != "keys" or [row["input_id"] for row in rows] == list("012012")
    checked = symnet_fast.check_data("in", features="f.npy")
    assert checked["splits"]["train"]["images"] == 6 and not checked["same_image_different_labels"]


def test_an_id_of_two_photos_is_refused_however_far_apart_they_are(photos, score):
    rows = [(row, photos.folder / "000.png") for row in range(20_000)] + [(3, photos.folder / "001.png")]
    with pytest.raises(SymNetError, match="line 20002: the id '3' is that of another image, on line 5"):
        score(write_table(Path("t.csv"), rows, ("id", "image")))


@pytest.mark.parametrize("width", [24, 5])
def test_vectors_beside_the_paths_of_photos_serve_only_if_those_are_not_there(width, photos, score, caplog):
    paths, vectors = [str(photos.folder / f"00{row}.png") for row in range(3)], np.eye(3, width).tolist()
    write_parquet("photos.parquet", {"image": paths})
    write_parquet("both.parquet", {"image": paths, "caption_vector": vectors})
    wanted = [row["score"] for row in score("photos.parquet")]
    assert [row["score"] for row in score("both.parquet")] == wanted
    if width == 24:
        write_parquet("features.parquet", {"image": paths, "features": vectors})
        write_parquet("elsewhere.parquet", {"image": ["a.jpg", "b.jpg", "c.jpg"], "embedding": vectors})
        with caplog.at_level(logging.INFO, "symnet_fast"):
            of_vectors = [row["score"] for row in score("elsewhere.parquet")]
        assert [row["score"] for row in score("features.parquet")] == of_vectors != wanted
        assert "the vectors in 'embedding' are scored" in caplog.text


def test_a_downloaders_key_is_the_id_and_a_null_is_a_failed_download(files, photos, score):
    write_parquet("in/0.parquet", {"key": ["007", "008", "009"], "jpg": [files[0], None, files[2]]})
    with pytest.warns(SymNetWarning, match="0.parquet, row 2: the row holds no photo, as after a failed download"):
        rows = score("in", on_error="skip")
    assert [(row["id"], row["score"] is None) for row in rows] == [("007", False), ("008", True), ("009", False)]


def test_a_table_in_each_splits_folder_is_one_table(photos):
    for split, numbers in (("train", [0, 1]), ("valid", [2]), ("test", [3])):
        Path("export", split).mkdir(parents=True)
        for place, number in enumerate(numbers):
            shutil.copy(photos.folder / f"00{number}.png", f"export/{split}/{place}.png")
        lines = (f"{place}.png, {number % 2}, {1 - number % 2}\n" for place, number in enumerate(numbers))
        Path("export", split, "_classes.csv").write_text("filename, odd, even\n" + "".join(lines))
    Path("export/README.roboflow.txt").write_text("About this data set")
    assert labels_of("export") == [
        ("odd", "", "test"),
        ("even", "", "train"),
        ("odd", "", "train"),
        ("even", "", "val"),
    ]
    checked = symnet_fast.check_data("export")
    assert not checked["unreadable_images"] and not checked["shared_between_splits"]
    Path("export/valid/0.png").unlink()
    (message,) = symnet_fast.check_data("export")["unreadable_images"]
    assert message == "export/valid/_classes.csv, line 2: export/valid/0.png does not exist"


def test_pair_folders_may_lie_in_a_folder_for_each_split(photos):
    for folder in ("Train/red_cup", "val/blue_cup", "test/red_hat"):
        Path("in", folder).mkdir(parents=True)
        shutil.copy(photos.folder / "000.png", Path("in", folder))
    assert labels_of("in") == [("red", "cup", "train"), ("red", "hat", "test"), ("blue", "cup", "val")]


@pytest.mark.parametrize("start", ["", "sub/"])
def test_a_nested_shards_paths_may_start_from_it_or_from_the_top(start, photos, score):
    write_parquet("in/sub/t.parquet", {"image": [f"{start}../../a.png"], "attribute": ["a"], "object": ["x"]})
    shutil.copy(photos.folder / "000.png", "a.png")
    assert [row["id"] for row in score("in")] == extracted_ids("in", photos) == ["sub/../../a.png"]
    with pytest.warns(SymNetWarning, match="no split column"):
        assert not symnet_fast.check_data("in")["unreadable_images"]


@pytest.mark.parametrize("line", ["p/{}.png\t1,0,0,1", "p/{}.png 1 0", "{}.JPG,red,cup", "p/{}.png"])
def test_a_list_with_no_header_is_told_so(line, score):
    Path("list.txt").write_text("\n".join(map(line.format, range(5))))
    for read in (symnet_fast.check_data, score):
        with pytest.raises(SymNetError, match=r"list.txt has no header, since its first row names the photo '(p/)?0\."):
            read("list.txt")


def test_a_pipe_is_named_as_one():
    os.mkfifo("pipe")
    with pytest.raises(SymNetError, match="pipe is a pipe or a device"):
        symnet_fast.check_data("pipe")


@pytest.mark.parametrize("far", ["XFD5000", "Z1048576", "XFD1048576"])
def test_a_stray_cell_is_named_and_spoils_only_its_own_sheet(far):
    book = openpyxl.Workbook()
    book.active.append(["attribute", "object"])
    book.active.append(["red", "cup"])
    book.active[far].number_format = "0"  # a format alone is no matter
    book.create_sheet("Provenance & more").append(["x"])
    book["Provenance & more"][far] = "x"
    book.save("t.xlsx")
    with pytest.warns(SymNetWarning, match=f"'Provenance & more' of t.xlsx is nearly empty up to the cell {far}"):
        assert labels_of("t.xlsx") == [("red", "cup", "train")]
    del book["Provenance & more"]
    book.active[far] = "x"
    book.save("t.xlsx")
    with pytest.raises(SymNetError, match=f"nearly empty up to the cell {far}"):
        labels_of("t.xlsx")


@pytest.mark.parametrize(("encoding", "word"), [("cp1250", "żółty"), ("cp1254", "yeşil"), ("euc-kr", "빨")])
@pytest.mark.parametrize("text", ["attribute,object\n{},cup\n", '{{"attribute": "{}", "object": "cup"}}'])
def test_a_named_encoding_serves_the_tables_that_are_not_unicode(encoding, word, text):
    path = Path("t.jsonl" if text[0] == "{" else "t.csv")
    for saved_as in (encoding, "utf-8", "utf-16"):
        path.write_text(text.format(word), saved_as)
        assert labels_of(path, encoding=encoding) == [(word, "cup", "train")]
    with pytest.raises(SymNetError, match="unknown `encoding` 'cp99'"):
        labels_of(path, encoding="cp99")


def test_the_encoding_reaches_every_table_of_a_job(photos):
    model = calibrated(random_model(feature_dim=24))
    model.attributes[0], model.objects[0] = "żółty", "łyżka"
    shutil.copy(photos.folder / "000.png", "ł.png")
    Path("t.csv").write_text("image,uwagi\nł.png,śmieć\n", "cp1250")
    Path("pairs.csv").write_text("attribute,object\nżółty,łyżka\n", "cp1250")
    Path("objects.csv").write_text("image,object\nł.png,łyżka\n", "cp1250")
    options = {"pairs": "pairs.csv", "objects": "objects.csv", "backbone": photos.backbone, "wide": True}
    symnet_fast.score(model, "t.csv", out="tags.jsonl", encoding="cp1250", **options)
    (row,) = read_records("tags.jsonl")
    assert [row[name] for name in ("id", "attribute", "object", "uwagi")] == ["ł.png", "żółty", "łyżka", "śmieć"]


def test_nesting_has_a_limit():
    Path("t.jsonl").write_text("\n".join(f'{{"attribute": "a", "x": {"[" * n}{"]" * n}}}' for n in (31, 32)))
    with pytest.raises(SymNetError, match=r"line 2: .* nested too deeply; the limit is 32"):
        read_table("t.jsonl", ["attribute"])


def test_a_check_that_skips_counts_what_training_would_use(photos):
    rows = [(id_, photos.folder / f"{id_}{'x' * (int(id_) % 4 == 0)}.png", *labels) for id_, _, *labels in photos.rows]
    with pytest.warns(SymNetWarning) as warned:
        checked = symnet_fast.check_data(write_table(Path("t.csv"), rows, photos.header), on_error="skip")
    assert sum(split["images"] for split in checked["splits"].values()) == 36
    assert len(checked["unreadable_images"]) == 12
    assert str(warned[-1].message) == "skipped 12 rows in all: 12 with 'does not exist'"


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ([("red", "train")] * 4, {}, "two different attributes"),
        ([("red", "train")] * 4 + [("blue", "train")], {"min_count": 2}, "two different attributes"),
        ([("red", "test"), ("blue", "test")], {}, "no row whose split is train"),
    ],
)
@pytest.mark.filterwarnings("ignore::symnet_fast.SymNetWarning")
def test_training_refuses_labels_before_it_loads_a_backbone(rows, options, message):
    rows = [(f"{row}.png", attribute, "cup", split) for row, (attribute, split) in enumerate(rows)]
    write_table(Path("t.csv"), rows, ("image", "attribute", "object", "split"))
    with pytest.raises(SymNetError, match=message):
        symnet_fast.train("t.csv", out="m", backbone="./nowhere", **options)


def test_a_parquet_file_of_labels_and_features_serves_training_as_it_does_scoring(toy, toy_model):
    table = read_table(toy.labels, ["attribute", "object", "split"]).columns
    write_parquet("t.parquet", table | {"features": np.load(toy.features).tolist()}, row_group_size=100)
    wanted = symnet_fast.evaluate(toy_model, toy.labels, features=toy.features)
    assert symnet_fast.evaluate(toy_model, "t.parquet") == wanted


def test_a_new_format_takes_one_class_and_one_entry(photos, score, monkeypatch):
    class Feather(Container):
        def batches(self, columns, rows):
            table = pyarrow.feather.read_table(self.path)
            for first in range(0, len(table), rows):
                yield RowBatch(table[first : first + rows], range(1, len(table) + 1)[first : first + rows])

    monkeypatch.setitem(opening.CONTAINERS, (".feather",), Feather)
    columns = {"image": [str(photos.folder / "000.png")], "attribute": ["red"], "object": ["cup"], "price": [9.5]}
    pyarrow.feather.write_feather(pa.table(columns), "t.feather")
    assert labels_of("t.feather") == [("red", "cup", "train")]
    assert [(row["id"], row["price"]) for row in score("t.feather")] == [(columns["image"][0], 9.5)]


@pytest.mark.filterwarnings("ignore:.*has no split column")
def test_features_that_a_release_named_after_the_folder_still_find_their_rows(files, photos):
    for shard in range(2):
        labels = {"attribute": list("aba"), "object": list("xyx"), "split": ["train"] * 3}
        write_parquet(f"shards/{shard}.parquet", {"image": files[3 * shard : 3 * shard + 3], **labels})
    assert extracted_ids("shards", photos)[3] == "1.parquet#0"
    stored = json.loads(Path("f.json").read_text())
    Path("f.json").write_text(json.dumps(stored | {"ids": [f"shards#{row}" for row in range(5, -1, -1)]}))
    dataset, _ = labelled(LabelledData("shards", "f.npy"), resolve_backbone(BackboneRequest()))
    assert np.array_equal(dataset.features, np.load("f.npy")[::-1])
