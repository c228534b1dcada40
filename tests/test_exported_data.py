"""Data as hubs, labelling tools, downloaders, spreadsheets and network drives leave it."""

import io
import json
import logging
import os
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from PIL import Image
from reading import list_images, read_labels
from support import calibrated, random_model, read_records, write_table
from test_containers import write_tar

import symnet_fast
from symnet_fast import SymNetError, SymNetWarning
from symnet_fast.datasets.labels import dataset_of, read_splits
from symnet_fast.features import images
from symnet_fast.tables.opening import read_table


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def png(photos):
    return (photos.folder / "000.png").read_bytes()


@pytest.fixture
def score(photos):
    def run(source, **options):
        model = calibrated(random_model(feature_dim=24))
        symnet_fast.score(model, source, out="tags.jsonl", wide=True, backbone=photos.backbone, **options)
        return read_records("tags.jsonl")

    return run


def labels_of(source, on_error="stop", **named):
    """Each usable row's attributes, object and split."""
    labels = read_labels(source, True, **named)
    table = labels.table.only(labels.table.sound_rows(on_error))
    splits = read_splits(table, "train" if "split" in table.columns else None)
    data = dataset_of(labels, table, np.empty((len(table), 0)), splits)
    rows = zip(data.present, data.object, splits, strict=True)
    return [("|".join(np.compress(present, data.attributes)), data.objects[o], split) for present, o, split in rows]


def write_hub_shard(path, columns, features):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    table = pa.table(columns).replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    pyarrow.parquet.write_table(table, path)
    return table


def classes(*names):
    return {"_type": "ClassLabel", "names": names}


def test_class_labels_take_each_files_own_names(png, score):
    columns = {"image": [png] * 3, "attribute": [0, 1, -1], "object": [1, 0, 0]}
    held = write_hub_shard(
        "hub/0.parquet", columns, {"attribute": classes("red", "blue"), "object": classes("o0", "o1")}
    )
    write_hub_shard("hub/1.parquet", columns, {"attribute": classes("blue", "red"), "object": classes("o2", "o3")})
    with pytest.warns(SymNetWarning, match="the attribute is empty"):
        assert [row[:2] for row in labels_of("hub", "skip")] == [
            ("red", "o1"),
            ("blue", "o0"),
            ("blue", "o3"),
            ("red", "o2"),
        ]
    assert [row[:2] for row in labels_of(held[:2])] == [("red", "o1"), ("blue", "o0")]
    tags = score("hub", object_column="object")
    assert (
        [tag["object"] for tag in tags] == [tag["input_object"] for tag in tags] == ["o1", "o0", "o0", "o3", "o2", "o2"]
    )
    write_hub_shard("bad.parquet", columns, {"object": classes("only")})
    with pytest.raises(SymNetError, match="'object' has the class number 1, but only 1 names"):
        labels_of("bad.parquet")


@pytest.mark.parametrize("listed", [lambda one: [one], lambda one: {"_type": "List", "feature": one}])
def test_lists_of_class_labels(listed):
    write_hub_shard("t.parquet", {"attributes": [[0, 2], [1], []]}, {"attributes": listed(classes("a", "b", "c"))})
    assert [row[0] for row in labels_of("t.parquet")] == ["a|c", "b", ""]


@pytest.mark.parametrize("pattern", ["data/{}-00000-of-00001.parquet", "{}/0.parquet", "latest_{}_000.tar", "{}/0.tar"])
def test_shards_take_their_splits_from_their_names(png, pattern):
    for split in ("train", "validation", "test"):
        (path := Path("set", pattern.format(split))).parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".tar":
            write_tar(
                str(path),
                [(f"{split}.png", png), (f"{split}.json", json.dumps({"attribute": split, "object": "o"}).encode())],
            )
        else:
            write_hub_shard(path, {"attribute": [split], "object": ["o"]}, {})
    assert {row[0]: row[2] for row in labels_of("set")} == {"train": "train", "validation": "val", "test": "test"}
    shutil.copy(path, f"set/extra{path.suffix}")
    with pytest.raises(SymNetError, match=r"extra.*this one's does not"):
        labels_of("set")


def test_other_vectors_beside_stored_photos_are_not_scored(png, score):
    wanted = score({"image": [png]})[0]["score"]
    for width in (24, 7):
        write_hub_shard("t.parquet", {"image": [png], "caption_vector": [np.ones(width, "f4")]}, {})
        assert score("t.parquet")[0]["score"] == wanted
    assert score({"image": [png], "features": [np.ones(24, "f4")]})[0]["score"] != wanted


def test_a_tar_file_gives_every_photo_its_own_labels_or_is_refused(png, score):
    sample = lambda key: [(f"{key}.png", png), (f"{key}.json", json.dumps({"colour": key}).encode())]  # noqa: E731
    write_tar("dotted.tar", sample("mug.1") + sample("mug"))
    with pytest.raises(SymNetError, match=r"'mug\.png' and 'mug\.1\.png' are one sample"):
        score("dotted.tar")
    write_tar("whole.tar", sample("a") + sample("b"))
    whole = Path("whole.tar").read_bytes()
    with tarfile.open("whole.tar") as archive:
        header = archive.getmembers()[2].offset
    for content in (whole + whole, whole[:header] + bytes(512) + whole[header + 512 :]):
        Path("t.tar").write_bytes(content)
        with pytest.raises(SymNetError, match="more follows its end"):
            score("t.tar")


def test_what_is_no_sample_in_a_tar_file_is_passed_over(png, score):
    Path("in").mkdir()
    others = [("README", b"hello"), ("__meta__/stats.json", b"{}"), ("__MACOSX/a.png", b"x")]
    write_tar("in/0.tar", [])
    write_tar("in/1.tar", [*others, ("a.png", png), ("a.json", b'["red", 1]')])
    assert [(tag["id"], tag["json"]) for tag in score("in")] == [("a", '["red", 1]')]


def test_a_systems_own_folders_are_counted_and_not_tagged(png, caplog):
    for folder in (".", "@eaDir/a.png", "#recycle", "trip/$RECYCLE.BIN", "__MACOSX", "trip"):
        Path("in", folder).mkdir(parents=True, exist_ok=True)
        Path("in", folder, "a.png").write_bytes(png)
    with caplog.at_level(logging.INFO, "symnet_fast"):
        assert list_images("in").ids == ["a.png", "trip/a.png"]
    assert "4 files in in are passed over" in caplog.text


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_label_studios_choices_are_several_attributes(suffix):
    cells = [{"choices": ["blue", "red"]}, "red", "light, green", "red", ""]
    if suffix == ".csv":
        rows = [(json.dumps(cell) if isinstance(cell, dict) else cell, "box", "big") for cell in cells]
        write_table(Path("t.csv"), rows, ("colour", "object", "size"))
        with pytest.raises(SymNetError, match="some cells of 'colour' have several choices"):
            labels_of("t.csv", attribute_column=["colour", "size"])
    else:
        Path("t.jsonl").write_text("".join(json.dumps({"colour": cell, "object": "box"}) + "\n" for cell in cells))
    assert [row[0] for row in labels_of(f"t{suffix}", attribute_column="colour")] == [
        "blue|red",
        "red",
        "light, green",
        "red",
        "",
    ]


@pytest.mark.parametrize(("cell", "mark"), [("blue, green, red", ","), ("yellow/purple", "/"), ("red;blue", ";")])
def test_a_few_cells_with_several_values_are_quoted(cell, mark):
    write_table(Path("t.csv"), [(name, "box") for name in ("red", "N/A", cell)], ("attribute", "object"))
    with pytest.warns(SymNetWarning, match=f"each of '{cell}' is one attribute; .*separator='{mark}'"):
        labels_of("t.csv")


def test_the_columns_that_are_taken_for_attributes_are_named(caplog):
    with caplog.at_level(logging.INFO, "symnet_fast"):
        labels_of(write_table(Path("t.csv"), [(1, 0, 0), (0, 1, 1)], ("red", "wool", "is_valid")))
    assert "are its columns of flags, 'red', 'wool', 'is_valid'" in caplog.text


def test_a_merged_value_serves_its_rows_and_an_error_value_is_a_bad_row():
    book = pytest.importorskip("openpyxl").Workbook()
    for row in [("Stock",), ("id", "tags"), (1, "red|wool"), (2,), (3,), (4, "#N/A"), (5, "blue"), (6,)]:
        book.active.append(row)
    book.active.merge_cells("A1:B1"), book.active.merge_cells("B3:B5")
    book.save("t.xlsx")
    with pytest.warns(SymNetWarning, match="row 6: the tags is #N/A, a spreadsheet's error"):
        assert [row[0] for row in labels_of("t.xlsx", "skip")] == ["red|wool"] * 3 + ["blue", ""]
    with pytest.raises(SymNetError, match="line 2: the object is #REF!"):
        labels_of(write_table(Path("t.csv"), [("red", "#REF!")], ("attribute", "object")))


@pytest.mark.parametrize("change", [lambda rows: rows[::-1], lambda rows: rows[:-1]], ids=["sorted", "shortened"])
def test_a_table_that_changes_under_a_job_is_an_error(photos, score, change):
    rows = [(photos.folder / f"00{number}.png", number) for number in range(5)]
    table = write_table(Path("t.csv"), rows, ("image", "number"))

    def save_again(done, _):
        if done:
            os.utime(write_table(table, change(rows), ("image", "number")), ns=(0, 0))

    with pytest.raises(SymNetError, match=r"t\.csv changed while it was being scored"):
        score(table, progress=save_again)
    assert not Path("tags.jsonl").exists()


def test_large_inputs_are_read_and_endless_ones_are_refused(monkeypatch):
    assert read_table(
        write_table(Path("t.csv"), [("red", "x" * 140_000)], ("attribute", "html")), ["attribute"]
    ).lines == [2]
    Path("deep.jsonl").write_text('{"attribute": "red"}\n{"attribute": ' + "[" * 100_000)
    with pytest.raises(SymNetError, match=r"deep\.jsonl, line 2: expected one JSON object"):
        read_table("deep.jsonl", ["attribute"])
    monkeypatch.setattr("symnet_fast.formats.text.MOST_LINE_CHARACTERS", 1000)
    with pytest.raises(SymNetError, match="line 2 is over the limit of 1,000 characters"):
        read_table("t.csv", ["attribute"])
    monkeypatch.setattr("symnet_fast.tables.tars.MOST_IMAGE_BYTES", 1000)
    write_tar("t.tar", [("a.png", bytes(1001))])
    with pytest.raises(SymNetError, match=r"a\.png has 0 MiB, and the limit is"):
        list_images("t.tar")


def test_a_phones_largest_jpeg_is_within_the_limit_at_an_eighth(monkeypatch):
    monkeypatch.setattr(images, "MOST_IMAGE_PIXELS", 100_000)
    Image.new("RGB", (1200, 900), "white").save(jpeg := io.BytesIO(), "JPEG")
    assert (images.decode(jpeg.getvalue(), Path("photo"), 16, "stretch") == 255).all()
