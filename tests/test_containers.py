"""The files that large collections come in give the tags of the same photos or features on their own."""

import io
import json
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import torch
from PIL import Image
from support import calibrated, random_model, read_records

import symnet_fast
from symnet_fast import SymNetError, SymNetWarning
from symnet_fast.sources.opening import open_features
from symnet_fast.streaming.pipeline import Pipeline

FEATURES = np.random.default_rng(0).normal(size=(33, 12)).astype(np.float32)
IDS = [f"im/{row}.jpg" for row in range(33)]


@pytest.fixture(autouse=True)
def small_pieces(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Pipeline, "rows_at_once", lambda *_: 7)


@pytest.fixture(scope="module")
def model(photos, toy, tmp_path_factory):
    out = tmp_path_factory.mktemp("containers") / "m"
    return symnet_fast.train(
        photos.labels, backbone=photos.backbone, cache=False, out=out, epochs=1, settings=toy.settings
    )


def scores(model, source, **options):
    symnet_fast.score(model, source, out="t.jsonl", wide=True, **options)
    return [(row["id"], pytest.approx(row["score"], abs=1e-5)) for row in read_records("t.jsonl")]


def write_tar(path, files):
    with tarfile.open(path, "w:gz" if path.endswith("gz") else "w") as archive:
        for name, content in files:
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))


def write_photos(kind, photos):
    Path("shards").mkdir()
    rows = [dict(zip(photos.header, row, strict=True)) for row in photos.rows]
    for number, part in ((0, rows[:20]), (1, rows[20:])):
        files = [(photos.folder.parent / row.pop("image")).read_bytes() for row in part]
        if "tar" in kind:
            samples = (
                ((f"{row['id']}.json", json.dumps(row).encode()), (f"{row['id']}.png", file))
                for row, file in zip(part, files, strict=True)
            )
            write_tar(f"shards/{number}.{kind}", [file for sample in samples for file in sample])
            continue
        cells = files if kind == "bytes" else [{"bytes": file, "path": "same.png"} for file in files]
        table = pa.Table.from_pylist(part).append_column("jpg" if kind == "bytes" else "image", pa.array(cells))
        pyarrow.parquet.write_table(table, f"shards/{number}.parquet", row_group_size=9)
    return "shards"


@pytest.mark.parametrize("kind", ["hub", "bytes", "tar", "tar.gz"])
def test_photos_inside_shards(kind, photos, model):
    shards, wanted = write_photos(kind, photos), scores(model, photos.labels)

    def stop(done, _):
        if done > 25:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        scores(model, shards, progress=stop, cache=False)
    assert [(id_, score.expected) for id_, score in scores(model, shards, resume=True, cache=False)] == wanted
    assert [row["split"] for row in read_records("t.jsonl")] == [row[4] for row in photos.rows]
    labelled = symnet_fast.evaluate(model, photos.labels)
    assert symnet_fast.evaluate(model, shards, cache=False)["auc"] == labelled["auc"]
    symnet_fast.extract(shards, out="f.npy", like=model, cache=False)
    assert symnet_fast.evaluate(model, photos.labels, features="f.npy")["auc"] == labelled["auc"]


def test_images_beside_a_samples_own_and_beside_shards_are_counted(photos, model):
    Path("in").mkdir()
    file = (photos.folder / "000.png").read_bytes()
    write_tar("in/0.tar", [(name, file) for name in ("a.png", "a.2.png", "b.png")])
    Path("in/preview.png").write_bytes(file)
    with pytest.warns(SymNetWarning, match="1 images are passed over"), pytest.warns(match="1 files in in are passed"):
        assert symnet_fast.extract("in", out="f.npy", like=model).images == 2


def test_parquet_shards_follow_their_numbers():
    Path("in").mkdir()
    for number, rows in enumerate(np.split(FEATURES, 11)):
        pyarrow.parquet.write_table(pa.table({"features": list(rows)}), f"in/part-{number}.parquet")
    assert np.array_equal(open_features("in").matrix, FEATURES)


def test_a_cut_tar_file_is_refused(photos, model):
    whole = Path(write_photos("tar", photos), "0.tar").read_bytes()
    with tarfile.open("shards/0.tar") as archive:
        Path("cut.tar").write_bytes(whole[: archive.getmembers()[4].offset])
    with pytest.raises(SymNetError, match=r"cut\.tar is not a whole tar file"):
        scores(model, "cut.tar")


@pytest.mark.parametrize("form", ["array", "ragged", "frame", "tensor column"])
def test_a_batch_of_pixels_gets_records(form, photos, model):
    files = sorted(photos.folder.iterdir())[:3]
    pixels, paths = np.stack([np.asarray(Image.open(file)) for file in files]), ["a", "b", "c"]
    batch = {
        "array": lambda: {"image": pixels},
        "ragged": lambda: {"image": list(pixels), "path": paths},
        "frame": lambda: pd.DataFrame({"image": list(pixels), "path": paths}),
        "tensor column": lambda: pa.table({"image": pa.FixedShapeTensorArray.from_numpy_ndarray(pixels), "id": paths}),
    }[form]()
    got = symnet_fast.BatchScorer(model, top_k=1)(batch).to_pydict()
    assert got["score"] == pytest.approx([tag.score for tag in symnet_fast.Tagger(model)(files)], abs=1e-5)
    assert got["id"] == ([f"<batch>#{row}" for row in range(3)] if form == "array" else paths)


def write_features(kind):
    if kind == "numbered":
        for folder in ("img_emb", "text_emb", "metadata"):
            Path("emb", folder).mkdir(parents=True)
        for number, rows in enumerate(np.split(np.arange(33), 11)):
            np.save(f"emb/img_emb/img_emb_{number}.npy", FEATURES[rows])
            np.save(f"emb/text_emb/text_emb_{number}.npy", -FEATURES[rows])
            pyarrow.parquet.write_table(
                pa.table({"image_path": np.take(IDS, rows)}), f"emb/metadata/metadata_{number:02}.parquet"
            )
        return "emb"
    rows = torch.from_numpy(FEATURES)
    torch.save(
        {"embeddings": rows, "paths": IDS} if kind == "named" else dict(zip(IDS, rows[:, None], strict=True)), "f.pt"
    )
    return "f.pt"


@pytest.mark.parametrize("kind", ["numbered", "named", "a row for each"])
def test_features_in_shards_and_torch_files(kind):
    model, source = calibrated(random_model()), write_features(kind)
    assert [(IDS[row], score.expected) for row, score in scores(model, FEATURES)] == scores(model, source)
    assert np.array_equal((opened := open_features(source)).matrix, FEATURES) and opened.provenance.ids == IDS


def test_what_lies_beside_shards_is_not_scored(photos, model):
    Path("out/_temporary").mkdir(parents=True)
    for name in ("part-0.parquet", "_temporary/part-1.parquet"):
        pyarrow.parquet.write_table(pa.table({"id": IDS, "features": list(FEATURES)}), f"out/{name}")
    Image.new("RGB", (8, 8)).save("out/preview.png")
    with pytest.warns(SymNetWarning, match=r"1 files in out are passed over.*1 \.png"):
        assert [id_ for id_, _ in scores(calibrated(random_model()), "out")] == IDS
    for number in range(40):
        Image.new("RGB", (8, 8)).save(f"out/{number}.png")
    assert len(scores(model, "out")) == 41  # photos, with some features beside them


def test_a_format_of_features_that_is_not_read_is_named():
    Path("f.h5").write_bytes(b"\x89HDF\r\n\x1a\n")
    with pytest.raises(SymNetError, match=r"f\.h5 is an HDF5 file"):
        scores(random_model(), "f.h5")
