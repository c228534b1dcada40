"""The commands that read labels and those that read inputs agree on what a folder, a shard or a table holds."""

import json
import logging
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from reading import labelled_data, list_images
from support import random_model, write_table
from test_containers import write_tar
from test_exported_data import in_a_fresh_folder, labels_of, score  # noqa: F401  (fixtures)
from test_one_way_in import extracted_ids, files, write_parquet  # noqa: F401

import symnet_fast
from symnet_fast import SymNetError, SymNetWarning
from symnet_fast.backbones.spec import resolve_backbone
from symnet_fast.options.configs import BackboneRequest, LabelledData
from symnet_fast.workflows.inputs import labelled
from symnet_fast.workflows.remembered import with_columns_of

# ruff: noqa: F811

pytestmark = pytest.mark.filterwarnings("ignore:.*has no split column")


@pytest.fixture
def notes(caplog):
    with caplog.at_level(logging.INFO, "symnet_fast"):
        yield caplog


def write_file(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)


def write_export(files, folders=("train", "valid", "test"), heading="filename", cell="{}.png", below=""):
    """Each folder has two photos, and a table in which their attribute is the folder's name."""
    for place, folder in enumerate(folders):
        for row in range(2):
            write_file(f"in/{folder}/{below}{row}.png", files[2 * place + row])
        rows = [(cell.format(row), folder, "cup") for row in range(2)]
        write_table(Path("in", folder, "_classes.csv"), rows, (heading, "attribute", "object"))


def write_shard(path, images, attribute="red"):
    write_parquet(path, {"image": images, "attribute": [attribute] * len(images), "object": ["cup"] * len(images)})


def write_samples(path, png, records, encoding="utf-8"):
    members = []
    for key, record in enumerate(records):
        members += [(f"{key}.png", png), (f"{key}.json", json.dumps(record, ensure_ascii=False).encode(encoding))]
    write_tar(path, members)


def counted(source, **options):
    checked = symnet_fast.check_data(source, **options)
    assert not checked["unreadable_images"]
    return [checked["splits"][split]["images"] for split in ("train", "val", "test")]


def splits_of(source):
    return {attribute: split for attribute, _, split in labels_of(source)}


@pytest.mark.parametrize("folders", [("train", "dev", "test"), ("train2017", "val2017", "Test_1")])
def test_other_usual_names_of_splits_folders_are_read(folders, files):
    write_export(files, folders)
    assert splits_of("in") == dict(zip(folders, ("train", "val", "test"), strict=True))


def test_a_table_in_a_folder_that_is_no_split_is_scored_and_has_no_split(files, score):
    write_export(files, ("train", "holdout"))
    assert [row["input_attribute"] for row in score("in")] == ["holdout", "holdout", "train", "train"]
    with pytest.raises(SymNetError, match=r"holdout/_classes\.csv, line 2: the other files' names give their splits"):
        symnet_fast.check_data("in")


@pytest.mark.parametrize(("tables", "count"), [([], "none"), (["labels.txt"], "none"), (["a.csv", "b.csv"], "2")])
def test_a_split_without_its_one_table_is_refused_for_labels_and_still_scored(tables, count, files):
    write_export(files)
    table = Path("in/test/_classes.csv")
    for name in tables:
        table.with_name(name).write_text(table.read_text())
    table.unlink()
    with pytest.raises(SymNetError, match=f"needs one label table, but test has {count}"):
        symnet_fast.check_data("in")
    assert len(list_images("in")) == 6


@pytest.mark.parametrize(
    "splits",
    [
        {"train/shoes-train-0": "train", "test/shoes-train-0": "test"},
        {"v1/split=train/train-0": "train", "v1/split=val/train-0": "val"},
        {"shoes_train/train-0": "train", "shoes_test/train-0": "test"},
        {"train/train-0": "train", "train/test-0": "test"},
        {"train-0": "train", "dev-0": "val", "test-dev-0": "test"},
        {"shoes-dev": "train", "shoes-prod": "train"},
    ],
)
def test_a_shards_split_is_that_of_its_folder_before_its_name(splits, files):
    for name in splits:
        write_shard(f"in/{name}.parquet", files[:1], name.replace("/", " "))
    assert splits_of("in") == {name.replace("/", " "): split for name, split in splits.items()}


@pytest.mark.parametrize("preview", ["sample_images/1.png", "assets/banner.png"])
def test_a_preview_does_not_hide_the_shards(preview, files, score):
    write_shard("in/data/train-0.parquet", files[:3])
    write_shard("in/data/test-0.parquet", files[3:5])
    write_file(f"in/{preview}", files[9])
    for read, wanted in ((counted, [3, 0, 2]), (lambda source: len(score(source)), 5)):
        with pytest.warns(SymNetWarning, match="1 files in in are passed over"):
            assert read("in") == wanted


def test_a_check_names_the_shards_that_it_passes_over(files, notes):
    write_shard("in/b.parquet", files[:3])
    write_samples("in/a.tar", files[0], [{"attribute": "red", "object": "cup"}])
    assert counted("in") == [1, 0, 0]
    assert "1 files in in are passed over, because they are not read as its table: 1 .parquet" in notes.text


def test_the_tables_of_splits_may_name_photos_elsewhere(files, score):
    for number, split in enumerate(("train", "test")):
        write_file(f"photos/{number}.png", files[number])
        write_file(f"in/{split}/l.csv", f"image,attribute,object\n../../photos/{number}.png,{split},cup\n".encode())
    assert counted("in") == [1, 0, 1]
    assert [row["input_attribute"] for row in score("in")] == ["test", "train"]


def test_photos_that_no_table_lists_are_named_by_every_command(files, score):
    write_export(files)
    write_file("in/valid/new.png", files[9])
    message = "1 photos in in are passed over, because no table there lists them: 'valid/new.png'"
    with pytest.warns(SymNetWarning, match=message):
        assert counted("in") == [2, 2, 2]
    with pytest.warns(SymNetWarning, match=message):
        rows = score("in")
    assert [(row["id"], row["input_attribute"]) for row in rows] == [
        (f"{folder}/{row}.png", folder) for folder in ("test", "train", "valid") for row in range(2)
    ]


def test_a_table_that_lists_few_of_the_photos_does_not_hide_the_rest(files):
    write_export(files, ["test"])
    for number in range(3):
        write_file(f"in/test/new{number}.png", files[number])
    assert len(list_images("in")) == 5


def test_a_note_beside_pair_folders_is_no_label_table(files):
    write_file("in/train/red_cup/0.png", files[0])
    write_file("in/train/notes.csv", b"a\n1\n")
    assert labels_of("in") == [("red", "cup", "train")]


def test_ids_may_start_again_in_each_splits_table(files, photos):
    write_export(files, heading="id,filename", cell="{0},{0}.png")
    for table in Path("in").glob("*/*.csv"):
        table.write_text(table.read_text().replace('"', ""))
    assert extracted_ids("in", photos)[:3] == ["test/_classes.csv#1", "test/_classes.csv#2", "train/_classes.csv#1"]
    assert counted("in", features="f.npy") == [2, 2, 2]


@pytest.mark.parametrize("below", ["", "images/"])
def test_a_pattern_starts_from_each_splits_folder(below, files, score):
    write_export(files, heading="sku", cell="{}", below=below)
    write_file("images/0.png", files[9])  # the working folder comes last
    pattern = below + "{sku}.png"
    wanted = [f"{folder}/{below}{row}.png" for folder in ("test", "train", "valid") for row in range(2)]
    assert counted("in", images=pattern) == [2, 2, 2]
    assert [row["id"] for row in score("in", images=pattern)] == wanted
    model = random_model()
    model.columns = {"images": "photos/{sku}.png"}
    assert with_columns_of(model, labelled_data("in")).reading.images == pattern


@pytest.mark.parametrize("order", [1, -1])
def test_shards_that_hold_photos_go_with_shards_that_name_them(order, files, photos, score):
    write_file("in/a.png", files[2])
    inside, named = ("in/0.parquet", "in/1.parquet")[::order]
    write_shard(inside, files[:2])
    write_shard(named, ["a.png"], "blue")
    assert counted("in") == [3, 0, 0] and len(score("in")) == 3
    extracted_ids("in", photos)
    dataset, _ = labelled(LabelledData("in"), resolve_backbone(BackboneRequest(photos.backbone)))
    assert dataset.features == pytest.approx(np.load("f.npy"), abs=1e-5)


def test_a_column_of_features_serves_every_command_with_a_note(files, photos, notes):
    vectors = np.eye(4, 24, dtype=np.float32)
    columns = {"id": list("aabb"), "attribute": list("abab"), "object": list("xxyy"), "features": list(vectors)}
    columns["image"] = [str(photos.folder / f"00{row}.png") for row in range(4)]
    write_parquet("t.parquet", columns)
    request = BackboneRequest(photos.backbone)
    for source in ("t.parquet", pa.table(columns)):
        for backbone in (resolve_backbone(BackboneRequest()), resolve_backbone(request, random_model(feature_dim=24))):
            notes.clear()
            assert np.array_equal(labelled(LabelledData(source), backbone)[0].features, vectors)
            assert "serves, not any photos" in notes.text
    with pytest.warns(SymNetWarning, match="would refuse the ids"):
        assert symnet_fast.check_data("t.parquet")["compared_by"] == "features"
    dataset, record = labelled(LabelledData("t.parquet"), resolve_backbone(request))
    assert record is not None and not np.array_equal(dataset.features, vectors)
    assert "the photos of t.parquet serve, not its column 'features'" in notes.text


@pytest.mark.parametrize("lists", [{"features": [["waterproof"]] * 2}, {"embedding": [[0.5, 1.0]] * 2}])
def test_other_lists_of_a_label_table_are_no_features(lists):
    write_parquet("t.parquet", {"attribute": ["a", "b"], "object": ["x", "y"], **lists})
    assert symnet_fast.check_data("t.parquet")["compared_by"] is None


@pytest.mark.parametrize(("saved_as", "named"), [("cp1251", "cp1251"), ("cp1251", None), ("utf-8-sig", "cp1251")])
def test_the_labels_in_a_tar_file_keep_their_letters(saved_as, named, files):
    colours = ["красный", "зелёный", "голубой", "жёлтый"] * 3
    write_samples("t.tar", files[0], [{"attribute": colour, "object": "платье"} for colour in colours], saved_as)
    assert [row[0] for row in labels_of("t.tar", encoding=named)] == colours


def test_a_tar_file_in_two_encodings_is_refused(files):
    captions = [("a.txt", "café crème".encode()), ("b.txt", "café crème".encode("cp1252"))]
    write_tar("t.tar", [("a.png", files[0]), *captions, ("b.png", files[0])])
    with pytest.raises(SymNetError, match=r"not all in one encoding, since [ab]\.txt is not"):
        list_images("t.tar")


@pytest.mark.parametrize("named", [None, "cp1251"])
@pytest.mark.parametrize("word", ["Ні", "Сі", "Её", "ЦЁ", "дії"])  # noqa: RUF001
def test_a_word_that_is_valid_utf8_by_chance_is_read(word, named):
    words = [word, "чорний", "синій"] * 3
    Path("t.csv").write_text("attribute,object\n" + "".join(f"{word},cup\n" for word in words), "cp1251")
    assert [row[0] for row in labels_of("t.csv", encoding=named)] == words


def test_a_named_encoding_is_obeyed_with_a_warning_where_a_line_looks_like_utf8():
    Path("named.csv").write_text("attribute,object\n" + "Я…,cup\n" + "чорний,cup\n", "cp1251")
    with pytest.warns(SymNetWarning, match="looks like UTF-8, but all of it is read as cp1251"):
        assert [row[0] for row in labels_of("named.csv", encoding="cp1251")] == ["Я…", "чорний"]


def test_only_a_tools_or_a_systems_folders_are_passed_over_in_a_tar_file(files, notes):
    folders = ["__new", "#recycle", "a/@eaDir/0.png", "__MACOSX", "__meta__", ".@__thumb", "trip"]
    write_tar("nas.tar", [(f"{folder}/0.png", files[0]) for folder in folders])
    assert list_images("nas.tar").ids == ["__new/0", "trip/0"]
    assert notes.text.count("5 images in nas.tar are passed over") == 1


def test_the_id_in_a_samples_json_serves_if_it_is_named(files, score):
    write_samples("t.tar", files[0], [{"id": "sku7"}, {"ID": "sku8"}])
    assert [row["id"] for row in score("t.tar")] == ["0", "1"]
    assert [row["id"] for row in score("t.tar", id_column="id")] == ["sku7", "sku8"]


def test_a_check_lists_the_ids_that_scoring_refuses(photos):
    rows = [(id_, photos.folder / f"00{number}.png", "red", "cup") for id_, number in zip("aa b", "0123", strict=True)]
    write_table(Path("t.csv"), [*rows, rows[-1]], ("id", "image", "attribute", "object"))
    with pytest.warns(SymNetWarning, match="would refuse the ids of 2 rows"):
        empty, shared = symnet_fast.check_data("t.csv")["bad_ids"]
    assert empty.startswith("t.csv, line 4: the id is empty")
    assert shared.startswith("t.csv, line 3: the id 'a' is that of another image, on line 2")


@pytest.mark.parametrize("title", ["image,note\n", "Photo,,\nSpring,,\n"])
def test_a_title_with_a_needed_heading_is_no_header(title, files, score):
    write_file("a.png", files[0])
    Path("t.csv").write_text(f"{title}image,attribute,object\na.png,red,cup\n")
    assert [(row["id"], row["input_attribute"]) for row in score("t.csv")] == [("a.png", "red")]


def test_a_row_with_a_cell_like_a_heading_is_no_header(files):
    Path("t.csv").write_text(",image,kind\n0,a.png,image\n1,b.png,image\n")
    assert list_images("t.csv").ids == ["a.png", "b.png"]


def test_an_object_takes_one_of_label_studios_choices():
    rows = [("red", json.dumps({"choices": names})) for names in (["cup"], ["cup", "hat"])]
    write_table(Path("t.csv"), rows, ("attribute", "object"))
    with pytest.warns(SymNetWarning, match="line 3: the object has 2 choices"):
        assert labels_of("t.csv", "skip") == [("red", "cup", "train")]


@pytest.mark.parametrize(
    "description",
    [
        *(json.dumps({"info": {"features": {"attribute": odd}}}) for odd in ("string", [], ["int64"], None)),
        *('{"info": null}', '{"info": {"features": []}}', "[]", "no JSON"),
    ],
)
def test_a_description_of_another_shape_names_no_classes(description):
    table = pa.table({"attribute": [7], "object": ["cup"]}).replace_schema_metadata({"huggingface": description})
    pyarrow.parquet.write_table(table, "t.parquet")
    assert labels_of("t.parquet") == [("7", "cup", "train")]
