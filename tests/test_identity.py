"""Every row meets its own features or photo, or the command says why not."""

import shutil
import tempfile
import unicodedata
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import read_dataset
from support import random_model, read_records, seeds, write_table

import symnet_fast
from symnet_fast import SymNetError, SymNetWarning
from symnet_fast.sources.opening import open_features

NFD = unicodedata.normalize("NFD", "é.png")
AWKWARD = ["a b.png", "a  b.png", "a\u202fb.png", "é.png", NFD, "007.png", "7.png", "x/7.png", "y/7.png", "A B.png"]


@pytest.fixture(autouse=True)
def in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def known(photos):
    """A model, and what it gives for each of the first photos."""
    model, files = random_model(feature_dim=24), sorted(photos.folder.iterdir())[: len(AWKWARD)]
    tags = symnet_fast.Tagger(model, backbone=photos.backbone)(files)
    return model, files, [tag.score for tag in tags]


def matched(table, features, **options):
    """The number of each row's features, which is their first column."""
    size = len(next(iter(table.values())))
    table = {"attribute": ["a"] * size, "object": ["o"] * size, "split": ["test"] * size} | table
    if isinstance(features, dict):
        count = len(next(iter(features.values())))
        pyarrow.parquet.write_table(
            pa.table(features | {"embedding": [[row + 1.0] for row in range(count)]}), "f.parquet"
        )
        features = "f.parquet"
    return (read_dataset(table, open_features(features), default_split="test", **options).features[:, 0] - 1).tolist()


@pytest.mark.parametrize(
    ("table", "features"),
    [
        ({"image": ["a.jpg", "b.jpg"]}, {"image": ["b.jpg", "a.jpg"]}),
        ({"File Name": ["a.jpg", "b.jpg"]}, {"image_path": ["x/b.jpg", "x/a.jpg"]}),
        ({"id": [7, 8]}, {"ID": ["8", "7"]}),
        ({"id": [7.0, 8.0]}, {"id": [b"8", b"7"]}),
        ({"sku": ["a", "b"]}, {"SKU": ["b", "a"], "shop": ["x", "x"]}),
        ({"product": ["a", "b"], "index": [0, 1]}, {"sku": ["b", "a"], "index": [0, 1]}),
        ({"id": ["a", "b"], "index": [0, 1]}, {"id": ["b", "a"], "index": [0, 1]}),
        ({"id": ["a", "b"], "photo": ["yes", "no"]}, {"product_id": ["b", "a"], "path": ["Home", "Home"]}),
        ({"product": ["a", "b"]}, {"id": ["b.jpg", "a.jpg"]}),
        ({"id": [0, 0], "image": ["a/0.jpg", "b/0.jpg"]}, {"id": [0, 0], "image": ["b/0.jpg", "a/0.jpg"]}),
        ({"image": [NFD, "a.png"]}, {"id": ["a.png", "é.png"]}),
        ({"id": ["A  1", "B"]}, {"id": ["B", "A 1"]}),  # as release 0.1.0 stored them
    ],
)
def test_any_unique_key_serves(table, features):
    assert matched(table, features) == [1, 0]


@pytest.mark.parametrize(
    ("table", "features", "message"),
    [
        ({"id": [0, 0], "split": ["train", "test"]}, {"id": [0, 1]}, "row 2: the id '0' is also on row 1"),
        ({"id": [0, 1]}, {"id": [0, 1, 0]}, "several rows for the id '0'"),
        ({"id": [0, 1], "image": ["a", "b"]}, {"id": [0, 1], "image": ["b", "a"]}, "name different rows"),
        ({"id": [0, 1, 2], "image": ["a", "b", "c"]}, {"id": [0, 1, 2], "image": ["b", "a", "x"]}, "different rows"),
        ({"sku": list("abcde")}, {"sku": list("edcbaa")}, "several rows for the sku 'a'"),
        ({"sku": ["a", "c"]}, {"sku": ["a", "b"]}, "no features for the sku 'c'"),
        ({"image": ["a b.png", "a  b.png"]}, {"id": ["a b.png"]}, "no features for the image 'a  b.png'"),
        ({"image": ["a  b.png", "a b.png"]}, {"id": ["a b.png"]}, "no features for the image 'a  b.png'"),
        ({"id": ["7"]}, {"id": ["x/7.png", "y/7.png"]}, "several rows for the id '7'"),
    ],
)
def test_a_doubtful_key_is_an_error(table, features, message):
    with pytest.raises(SymNetError, match=message):
        matched(table, features)


def test_position_and_skipping_are_never_silent():
    with pytest.raises(SymNetError, match=r"cannot be matched.*such as 'b\.jpg'"):
        matched({"note": ["x", "y"]}, {"id": ["b.jpg", "a.jpg"]})
    with pytest.raises(SymNetError, match="cannot be matched"):
        matched({"note": ["x", "y"]}, {"sku": ["S2", "S1"]})
    with pytest.warns(SymNetWarning, match="matched by position.*such as 'a bag'"):
        assert matched({"note": ["x", "y"]}, {"caption": ["a bag", "a cap"]}) == [0, 1]
    with pytest.warns(SymNetWarning, match="skipped a row: .*no features for the id 'c'"):
        assert matched({"id": ["c", "a"]}, {"id": ["b", "a"]}, on_error="skip") == [1]
    assert matched({"no": ["a", "b"]}, {"id": ["b", "a"]}, id_column="No") == [1, 0]
    with pytest.raises(SymNetError, match="`id_column` cannot serve"):
        matched({"no": ["x", "y"]}, {"sku": ["b", "a"]}, id_column="no")
    np.savez("f.npz", features=[[1.0], [2.0]], sku=["b", "a"])
    assert matched({"sku": ["a", "b"]}, "f.npz") == [1, 0]


def test_features_of_one_folder_do_not_serve_another(photos):
    for folder, source in (("train/images", "000"), ("test/images", "001"), ("copy", "000")):
        Path(folder).mkdir(parents=True)
        shutil.copy(photos.folder / f"{source}.png", f"{folder}/0.png")
    symnet_fast.extract("train/images", out="f.npy", backbone=photos.backbone)
    assert matched({"image": ["train/images/0.png"]}, "f.npy") == matched({"image": ["copy/0.png"]}, "f.npy")
    beside = write_table(
        Path("test/images/t.csv"), [("0.png", "a", "o", "test")], ("image", "attribute", "object", "split")
    )
    with pytest.raises(SymNetError, match=r"no features for the image '0\.png'"):
        symnet_fast.check_data(beside, features="f.npy")
    for _ in ("by the files", "by the folders' names"):
        with pytest.raises(SymNetError, match=r"no features for the image 'test/images/0\.png'"):
            matched({"image": ["test/images/0.png"]}, "f.npy")
        shutil.rmtree("test", ignore_errors=True)


def test_two_tables_that_count_from_0_do_not_share_features(photos):
    for name, photo in (("train", "000.png"), ("test", "001.png"), ("elsewhere", "missing.png")):
        write_table(Path(f"{name}.csv"), [(0, photos.folder / photo, "a", "o", "test")], photos.header)
    symnet_fast.extract("train.csv", out="f.npy", backbone=photos.backbone)
    for other in ("test.csv", "elsewhere.csv"):
        with pytest.raises(SymNetError, match=r"line 2: its image is .* was made from .*000\.png"):
            symnet_fast.check_data(other, features="f.npy")


def test_ids_that_are_bytes_are_written_as_text():
    np.savez("f.npz", features=np.ones((1, 12)), ids=np.array(["im/é.jpg".encode()]))
    symnet_fast.score(random_model(), "f.npz", out="t.csv", top_k=1)
    assert read_records("t.csv")[0]["id"] == "im/é.jpg"


def test_a_folder_gives_up_every_photo_or_counts_it(photos, known):
    (model, files, scores), folder = known, Path("photos")
    (folder / "own").mkdir(parents=True)
    Path("elsewhere").mkdir()
    shutil.copy(files[0], folder / "own/a.png"), shutil.copy(files[1], "elsewhere/b.png")
    (folder / "linked").symlink_to("../elsewhere"), (folder / "own/loop").symlink_to("..")
    (folder / "raw.CR2").touch(), (folder / "labels.csv").touch()
    with pytest.warns(SymNetWarning) as said:
        symnet_fast.score(model, folder, out="t.jsonl", top_k=1, backbone=photos.backbone)
    assert [(r["id"], r["score"]) for r in read_records("t.jsonl")] == [
        ("linked/b.png", pytest.approx(scores[1], abs=1e-5)),
        ("own/a.png", pytest.approx(scores[0], abs=1e-5)),
    ]
    assert "links back" in str(said[0].message) and "2 files in photos are passed over" in str(said[1].message)


def test_pair_folders_have_one_spelling_of_an_accent(photos):
    for name in (unicodedata.normalize("NFD", "rosé_hat"), "red hat"):
        Path("data", name).mkdir(parents=True)
        shutil.copy(photos.folder / "000.png", f"data/{name}/0.png")
    with pytest.warns(SymNetWarning, match="no split"):
        assert symnet_fast.check_data("data")["rare_attributes"] == {"red": 1, "rosé": 1}


@settings(max_examples=25)
@given(seeds, st.sampled_from(["folder", "paths", "ids"]), st.sampled_from(["image", "id", "both"]))
def test_shuffled_renamed_and_repeated_rows_keep_their_tags_or_fail(photos, known, seed, extracted_from, key):
    """Each photo's number is its label, so a row that met another's features shows."""
    (model, files, scores), random = known, np.random.default_rng(seed)
    root, names = Path(tempfile.mkdtemp(dir=".")), [f"p/{name}" for name in random.permutation(AWKWARD)[:6]]
    for name, file in zip(names, files, strict=False):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, root / name)
    ids = [Path(name).stem for name in names] if random.random() < 0.5 else random.integers(20, size=6).astype(str)
    own = [
        {"id": id_, "image": name, "attribute": f"n{n}"} for n, (id_, name) in enumerate(zip(ids, names, strict=True))
    ]

    def table(name, columns, rows):
        return write_table(root / name, [[own[row][c] for c in columns] + ["o"] for row in rows], [*columns, "object"])

    listed = table("all.csv", ["image", *["id"] * (extracted_from == "ids")], random.permutation([*range(6), 0]))
    chosen = random.integers(6, size=7)
    labels = table("t.csv", [*(["id", "image"] if key == "both" else [key]), "attribute"], chosen)
    symnet_fast.score(model, table("s.csv", ["image"], chosen), out=root / "s.jsonl", top_k=1, backbone=photos.backbone)
    assert [r["score"] for r in read_records(root / "s.jsonl")] == pytest.approx(np.take(scores, chosen), abs=1e-5)
    try:
        symnet_fast.extract(
            root / "p" if extracted_from == "folder" else listed, out=root / "f.npy", backbone=photos.backbone
        )
        data = read_dataset(labels, open_features(root / "f.npy"), default_split=None)
    except SymNetError:
        assert key == "id" or (extracted_from == "ids" and len(set(ids)) < 6)  # paths always settle it
        return
    if key != "id" or extracted_from == "ids" or Path(names[0]).stem == ids[0]:  # or the ids mean nothing to the files
        got = [tag.score for tag in symnet_fast.Tagger(model)(np.array(data.features))]
        assert got == pytest.approx([scores[int(data.attributes[a][1:])] for a in data.attribute], abs=1e-5)
