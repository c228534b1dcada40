"""Every layout and file format gives what the plain table and .npy file give."""

import json
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import safetensors.torch
import torch
from reading import read_labels
from support import write_table

import symnet_fast
from symnet_fast import SymNetError, SymNetWarning
from symnet_fast.backbones.text_encoder import encode_names
from symnet_fast.sources.opening import open_features

RECORDS = [
    {"ID": 7, " Attribute": "NA", "object": "None", "x": [1]},
    {"ID": 8, " Attribute": "007 ", "object": "é", "x": []},
]


def write_parquet(path, columns):
    pyarrow.parquet.write_table(pa.table(columns), path, row_group_size=100)


@pytest.mark.parametrize("suffix", [".jsonl", ".parquet"])
def test_tables_of_records(tmp_path, suffix):
    def read(records):
        if suffix == ".parquet":
            pyarrow.parquet.write_table(pa.Table.from_pylist(records), path)
        else:
            path.write_text("\ufeff" + "\r\n".join(map(json.dumps, records)) + "\r\n\r\n", encoding="utf-8")
        (table := read_labels(path, with_keys=True).table).sound_rows("stop")
        return table

    path = tmp_path / f"t{suffix}"
    assert read(RECORDS).columns == {"attribute": ["NA", "007"], "object": ["None", "é"], "id": ["7", "8"]}
    with pytest.raises(SymNetError, match=r"(line|row) 2: the object is empty"):
        read([RECORDS[0], RECORDS[1] | {"object": None}])
    with pytest.raises(SymNetError, match="must be text or a number, not list"):
        read([{"attribute": "a", "object": ["b"]}])
    with pytest.raises(SymNetError, match="needs the columns"):
        read([{"colour": "a"}])
    path.write_text("attribute,object\n")
    with pytest.raises(SymNetError, match=r"one JSON object on each line|not a whole Parquet"):
        read_labels(path)


WRITERS = {
    "f.npz": lambda path, matrix, ids: np.savez(path, features=matrix, other=[1], **({"ids": ids} if ids else {})),
    "f.parquet": lambda path, matrix, ids: write_parquet(path, {"vector": list(matrix)} | ({"id": ids} if ids else {})),
    "f.t7": lambda path, matrix, ids: torch.save(
        {"features": torch.tensor(matrix)} | ({"files": ids} if ids else {}), path
    ),
    "f.safetensors": lambda path, matrix, ids: safetensors.torch.save_file(
        {"x": torch.tensor(matrix)} | ({"ids": torch.tensor(ids)} if ids else {}), path
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_feature_formats(toy, toy_model, tmp_path, name):
    matrix, path = np.load(toy.features), tmp_path / name
    wanted = symnet_fast.evaluate(toy_model, toy.labels, features=toy.features)
    WRITERS[name](path, matrix, None)
    assert symnet_fast.evaluate(toy_model, toy.labels, features=path) == wanted
    WRITERS[name](path, matrix[::-1].copy(), list(range(len(matrix)))[::-1])
    table = write_table(
        tmp_path / "t.csv", [(i, *row) for i, row in enumerate(toy.rows)], ("id", "attribute", "object", "split")
    )
    assert symnet_fast.evaluate(toy_model, table, features=path) == wanted
    symnet_fast.score(toy_model, path, out=tmp_path / "s.jsonl", top_k=1)
    assert json.loads((tmp_path / "s.jsonl").read_text().splitlines()[0])["id"] == str(len(matrix) - 1)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(SymNetError, match=r"not a whole|truncated"):
        open_features(path)


def test_feature_files_that_are_unclear(tmp_path):
    np.savez(tmp_path / "f.npz", a=np.ones((2, 2)), b=np.ones((2, 2)))
    with pytest.raises(SymNetError, match="one named 'features'; it has 'a', 'b'"):
        open_features(tmp_path / "f.npz")
    np.savez(tmp_path / "f.npz", features=np.ones((2, 2)), ids=["a"])
    with pytest.raises(SymNetError, match="2 rows of features but 1 ids"):
        open_features(tmp_path / "f.npz")
    write_parquet(tmp_path / "f.parquet", {"features": [[1.0, 2.0], [1.0, 2.0], None]})
    with pytest.raises(SymNetError, match=r"row 2 \(counting from 0\) has 0 features"):
        open_features(tmp_path / "f.parquet")


@pytest.fixture
def benchmark(toy, tmp_path):
    """The toy data as a benchmark's folder, with a listed pair that has no image and records that are skipped."""
    root = tmp_path / "toy"
    (splits := root / "compositional-split-natural").mkdir(parents=True)
    for split in ("train", "val", "test"):
        pairs = {f"{a} {o}" for a, o, own in toy.rows if own == split} | ({"white shoe"} if split == "test" else set())
        (splits / f"{split}_pairs.txt").write_text("\n".join(sorted(pairs)))
    records = [{"image": f"{a}_{o}/{i}.jpg", "attr": a, "obj": o, "set": s} for i, (a, o, s) in enumerate(toy.rows)]
    cached = {"files": [r["image"] for r in reversed(records)], "features": torch.tensor(np.load(toy.features)).flip(0)}
    skipped = [records[0] | change for change in ({"attr": "NA"}, {"set": "NA"}, {"obj": "unlisted"})]
    torch.save(skipped + records, root / f"metadata_{splits.name}.t7")
    torch.save(cached, root / "resnet18_featurers.t7")
    return root


def test_a_benchmark_folder_trains_as_its_table_does(toy, benchmark, tmp_path):
    options = {"epochs": 1, "settings": toy.settings}
    model = symnet_fast.train(benchmark, out=tmp_path / "a", **options)
    wanted = symnet_fast.train(toy.labels, features=toy.features, out=tmp_path / "b", **options)
    assert torch.equal(model.embedder.weight, wanted.embedder.weight)
    assert torch.equal(model.known_pairs, wanted.known_pairs | wanted.pair_mask([("white", "shoe")]))
    results = [symnet_fast.evaluate(model, benchmark), symnet_fast.evaluate(model, toy.labels, features=toy.features)]
    assert results[0]["candidate_pairs"] == results[1]["candidate_pairs"] + 1
    assert results[0]["attribute_accuracy"] == results[1]["attribute_accuracy"]
    assert symnet_fast.check_data(benchmark)["listed_pairs_with_no_image"] == ["white shoe"]
    shutil.copy(benchmark / "resnet18_featurers.t7", benchmark / "features.t7")
    with pytest.raises(SymNetError, match="choose one with `features`"):
        symnet_fast.evaluate(model, benchmark)
    assert (
        symnet_fast.evaluate(model, benchmark / "compositional-split-natural", features=benchmark / "features.t7")
        == results[0]
    )


def test_folders_may_have_spaces_where_the_records_have_underscores(tmp_path):
    (tmp_path / "split").mkdir()
    (tmp_path / "images/sliced apple").mkdir(parents=True)
    (tmp_path / "split/train_pairs.txt").write_text("sliced apple\n")
    torch.save(
        [{"image": "sliced_apple/a_1.jpg", "attr": "sliced", "obj": "apple", "set": "train"}], tmp_path / "metadata.t7"
    )
    columns = read_labels(tmp_path).table.columns
    assert (columns["image"], columns["id"]) == (["images/sliced apple/a_1.jpg"], ["sliced_apple/a_1.jpg"])


def test_the_fields_own_metadata(test_data, tmp_path):
    source = test_data / "formats"
    records = torch.load(source / "metadata_nine_records.t7")
    shutil.copy(source / "metadata_nine_records.t7", tmp_path / "metadata.t7")
    usable = [r for r in records if "NA" not in (r["attr"], r["set"])]
    (splits := tmp_path / "compositional-split").mkdir()
    (splits / "train_pairs.txt").write_text("\n".join(f"{r['attr']} {r['obj']}" for r in usable))
    table = read_labels(tmp_path).table
    assert usable and table.columns["image"] == [f"images/{r['image']}" for r in usable]
    assert table.columns["split"] == [r["set"] for r in usable]


@pytest.mark.parametrize("inner", ["", "images"])
def test_folders_named_after_pairs(photos, tmp_path, inner):
    for _, image, attribute, object_, _ in photos.rows:
        (folder := tmp_path / "data" / inner / f"{attribute}_{object_}").mkdir(parents=True, exist_ok=True)
        shutil.copy(photos.labels.parent / image, folder)
    with pytest.warns(SymNetWarning):  # there are no splits
        model = symnet_fast.train(tmp_path / "data", out=tmp_path / "m", backbone=photos.backbone, epochs=1, refit=True)
    assert (model.attributes, model.objects, int(model.seen_pairs.sum())) == (["b", "g", "r"], ["full", "half"], 6)
    folder.rename(folder.with_name("navy_blue_full"))
    with pytest.raises(SymNetError, match="one underscore, but it has 'navy_blue_full'"):
        read_labels(tmp_path / "data")


def test_the_check_finds_leaks_and_gaps(photos, toy, tmp_path):
    assert not any(isinstance(found, list) and found for found in symnet_fast.check_data(photos.labels).values())
    shutil.copytree(photos.folder, tmp_path / "images")
    shutil.copy(photos.folder / "000.png", tmp_path / "copy.png")
    rows = [*photos.rows, ("a", "copy.png", "pink", "half", "test"), ("b", "lost.png", "r", "half", "val")]
    result = symnet_fast.check_data(write_table(tmp_path / "t.csv", rows, photos.header))
    assert result["shared_between_splits"] == [["line 2 (train)", "line 50 (test)"]]
    assert (result["untrained_attributes"], result["untrained_objects"]) == (["pink"], [])
    assert result["splits"]["test"] == {"images": 13, "seen_pairs": 5, "unseen_pairs": 2}
    assert len(result["unreadable_images"]) == 1 and "line 51" in result["unreadable_images"][0]
    matrix, train_row = np.load(toy.features), [split for *_, split in toy.rows].index("train")
    matrix[0] = matrix[train_row]
    np.save(tmp_path / "f.npy", matrix)
    shared = symnet_fast.check_data(toy.labels, features=tmp_path / "f.npy")["shared_between_splits"]
    assert shared == [["line 2 (val)", f"line {train_row + 2} (train)"]]


@pytest.mark.usefixtures("test_data")  # it downloads a model
def test_a_text_encoder_knows_which_attributes_are_alike():
    names = ["Faux.Leather", "faux leather", "Suede", "Navy Blue", "\U0001f9f5"]
    with pytest.warns(SymNetWarning, match="does not know every word of the attributes '\U0001f9f5'"):
        vectors = torch.from_numpy(encode_names("sentence-transformers/all-MiniLM-L6-v2", names))
    likeness = torch.cosine_similarity(vectors[:1], vectors)
    assert likeness[1] > 0.999 and likeness[2] > likeness[3]
