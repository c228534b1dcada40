"""What an output may replace, what it keeps of that, and what it gives away."""

import os
import shutil
import stat
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas
import pytest
import torch
from PIL import Image
from support import calibrated, random_model, read_records, run, write_table

import symnet_fast
from symnet_fast.tables.opening import read_table

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")
DATA = Path(__file__).with_name("data")
TABLES = (".csv", ".jsonl", ".parquet")


@pytest.fixture
def commands(photos, animals, toy, toy_model, symnet):
    """Each kind of output: its command, and the suffixes that it takes."""
    labelled = toy.labels, "--features", toy.features
    symnet_fast.train(photos.labels, backbone=photos.backbone, epochs=1, out="photos-model")
    return {
        "model": (("train", *labelled, "--epochs", 1, "--out"), (".pt", ".csv")),
        "export": (("export", toy_model, "--out"), (".pt", ".csv")),
        "features": (("extract", photos.folder, "--like", "photos-model", "--out"), (".npy",)),
        "tags": (("score", toy_model, toy.features, "--out"), TABLES),
        "matches": (("retrieve", toy_model, toy.features, "--attribute", "red", "--out"), TABLES),
        "split": (("data", "split", toy.labels, "--out"), TABLES),
        "classes": (("zsl", "classes", animals.classes, "--out"), TABLES),
        "sheet": (("retrieve", "photos-model", photos.folder, "--attribute", "r", "--sheet"), (".png", ".jpg")),
        "plot": (("zsl", "attributes", animals.classes, "--plot"), (".png", ".svg", ".pdf")),
    }


def write_users_files(toy, animals):
    Path("own").mkdir()
    for name, frame in (("labels", pandas.read_csv(toy.labels)), ("classes", pandas.read_csv(animals.classes))):
        frame.to_csv(f"own/{name}.csv", index=False), frame.to_parquet(f"own/{name}.parquet")
        frame.to_json(f"own/{name}.jsonl", orient="records", lines=True)
    Path("own/edited.csv").write_text('image,attribute,object,split\na.jpg,red,bag,train\n"my photo.jpg",red,cap,val\n')
    write_table(Path("own/scores.csv"), [(1, 2, 3)], ("id", "object_score", "val_loss"))
    torch.save({"symnet_fast": torch.ones(3)}, "own/weights.pt"), np.save("own/features.npy", np.ones((2, 2)))
    np.save("own/noted.npy", np.ones((2, 2))), shutil.copy(DATA / "extracted_v1.json", "own/noted.json")
    Image.new("RGB", (4, 4)).save("own/photo.png"), Image.new("RGB", (4, 4)).save("own/photo.jpg")
    Path("own/drawing.svg").write_text('<?xml version="1.0"?><svg/>')


def test_only_an_earlier_output_of_the_same_kind_is_replaced(commands, symnet, toy, animals):
    write_users_files(toy, animals)
    Path("ours").mkdir()
    for kind, (command, suffixes) in commands.items():
        for out in (f"ours/{kind}{suffix}" for suffix in suffixes for _ in range(2)):
            assert symnet(*command, out)[0] == 0, out
    files = {path: path.read_bytes() for path in (*Path("own").iterdir(), *Path("ours").iterdir())}
    for kind, (command, suffixes) in commands.items():
        for path in (path for path in files if path.suffix in suffixes and path.with_suffix("") != Path("ours", kind)):
            status, _, notes = symnet(*command, path)
            assert (status, path.read_bytes()) == (2, files[path]) and "write to another file" in notes, (kind, path)


@pytest.mark.parametrize("suffix", TABLES)
def test_tags_that_another_program_has_saved_since_are_kept(symnet, toy, toy_model, suffix):
    command = "score", toy_model, toy.features, "--wide", "--out", f"t{suffix}"
    symnet(*command)
    corrected = pandas.DataFrame(read_records(f"t{suffix}")).replace("red", "crimson")
    corrected.to_csv("t.csv", index=False), corrected.to_parquet("t.parquet")
    corrected.to_json("t.jsonl", orient="records", lines=True)
    assert symnet(*command)[0] == 2


def test_the_demo_keeps_a_users_files(symnet):
    Path("shapes.csv").write_text("mine")
    assert symnet("demo", "--out", ".")[0] == 2 and Path("shapes.csv").read_text() == "mine"


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o440])
def test_a_replaced_file_keeps_its_mode_and_a_private_one_is_never_open(symnet, toy, toy_model, mode):
    def look(*_):
        modes.update({path.name: stat.S_IMODE(path.stat().st_mode) for path in Path().iterdir() if path.stat().st_size})

    modes = {}
    for name in ("t.csv", "m"):
        Path(name).touch(), Path(name).chmod(mode)
    symnet_fast.score(toy_model, toy.features, out="t.csv", progress=look)
    symnet_fast.train(toy.labels, features=toy.features, out="m", epochs=2, on_epoch=look)
    look()
    assert modes["t.csv"] == modes["m"] == mode
    assert {".t.csv.journal", "m.checkpoint"} < set(modes)
    assert not [name for name, own in modes.items() if own & 0o077 & ~mode and name != "m.log.csv"]


@pytest.mark.parametrize("start", ["", "\t", "\r", " ", " \t\n", "\xa0", "\u200b"])
@pytest.mark.parametrize("formula", ["=1+1", "@SUM(A1)", "-1+1", "\uff1d1+1"])
def test_a_formula_stays_text_whatever_stands_before_it(symnet, start, formula):
    table = {"features": [np.ones(12, "f4")], "note": [start + formula], "number": ["-1.5"]}
    symnet_fast.score(calibrated(random_model()), table, out="t.csv", wide=True)
    assert Path("t.csv").read_bytes().decode().endswith(f',"\'{start}{formula}","-1.5"\n')
    if start in ("", "\t"):
        assert read_table("t.csv", ["note"]).columns["note"] == [formula]


@pytest.mark.parametrize("format", ["torchscript", "torchscript-portable", "onnx", "aoti"])
def test_an_export_names_no_folder_of_this_machine(symnet, photos, format):
    options = {} if format == "aoti" else {"backbone": photos.backbone, "input": "pixels"}
    out = Path("m.pt2" if format == "aoti" else "m")
    symnet_fast.export(calibrated(random_model(feature_dim=24)), out, format=format, **options)
    content = out.read_bytes()
    if format != "onnx":
        with zipfile.ZipFile(out) as archive:
            content = b"".join(name.encode() + archive.read(name) for name in archive.namelist())
    content = content.replace(photos.backbone.encode(), b"")
    folders = Path.cwd(), Path(symnet_fast.__file__).parent, Path(torch.__file__).parent, "torchinductor_", sys.prefix
    assert not [folder for folder in folders if os.fsencode(folder) in content]
    status, _, notes = symnet("predict", out, photos.folder / "000.png")
    assert status == 2 and f"{out} is an export" in notes
    if format == "aoti":
        compiled = torch._inductor.aoti_load_package(out)
        assert compiled(torch.ones(1, 24))[1].shape == (1, 5)
        for wrong in (torch.ones(2, 24).double(), torch.ones(24, 2).T, torch.ones(2, 23), torch.ones(24)):
            with pytest.raises(RuntimeError):
                compiled(wrong)


def test_telemetry_is_off_before_onnx_runtime_loads(symnet):
    pytest.importorskip("onnxruntime")
    program = """
import os, sys, symnet_fast
class Watch:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print("set to", os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
            os._exit(0)
del os.environ["ORT_DISABLE_TELEMETRY"]
sys.meta_path.insert(0, Watch())
symnet_fast.export(sys.argv[1], "m.onnx")
"""
    assert run(sys.executable, "-P", "-c", program, DATA / "model_v4.safetensors").stdout == "set to 1\n"
