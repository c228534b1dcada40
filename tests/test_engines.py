"""Backbones on OpenVINO, against plain torch."""

import json
import logging
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from support import relative_error, write_table
from tiny_backbones import save_backbone

import symnet_fast
from symnet_fast import SymNetError, SymNetWarning
from symnet_fast.backbones import conversion, openvino_engine
from symnet_fast.exporting.resizing import Resizer
from symnet_fast.features import images
from symnet_fast.model.config import BackboneRecord

try:
    openvino = conversion.import_openvino()
except SymNetError as error:
    pytest.skip(str(error), allow_module_level=True)


@pytest.fixture
def bf16():
    """Not asked while tests are collected, because OpenVINO cannot start under AddressSanitizer."""
    if not openvino_engine.has_bf16():
        pytest.skip("this processor has no bf16 products")


@pytest.fixture(autouse=True)
def usual_engine(monkeypatch):
    monkeypatch.delenv("SYMNET_ENGINE", raising=False)


@pytest.fixture(autouse=True)
def own_conversions(feature_cache):
    """These tests count and damage conversions, so they share none."""
    (feature_cache / "backbones").unlink(missing_ok=True)


@pytest.fixture
def extract(photos, tmp_path):
    def run(source=photos.labels, **options):
        done = symnet_fast.extract(source, out=tmp_path / "f.npy", **{"backbone": photos.backbone} | options)
        return torch.from_numpy(np.load(tmp_path / "f.npy")).double(), (done.engine, done.engine_precision)

    return run


@pytest.fixture
def conversions(monkeypatch):
    calls, convert = [], openvino.convert_model
    monkeypatch.setattr(openvino, "convert_model", lambda *a, **k: calls.append(a) or convert(*a, **k))
    return calls


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)


@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("boxes", [False, True])
@pytest.mark.parametrize("kind", ["dinov2", "siglip", "resnet", "timm"])
def test_openvino_gives_torchs_features(kind, boxes, photos, extract, tmp_path, monkeypatch):
    save_backbone(kind, tmp_path / "backbone", blocks=3)
    rows = [(path, *box) for path in sorted(photos.folder.iterdir()) for box in ((0, 0, 9, 9), (5, 2, 30, 17))]
    source = (
        write_table(tmp_path / "t.csv", rows, ("image", "xmin", "ymin", "xmax", "ymax")) if boxes else photos.labels
    )
    options = {"backbone": str(tmp_path / "backbone"), "stages": True, "cache": False}
    (exact, ran), (usual, ran_usually) = extract(source, precision="fp32", **options), extract(source, **options)
    monkeypatch.setenv("SYMNET_ENGINE", "torch")
    wanted, ran_on_torch = extract(source, **options)
    assert (ran, ran_on_torch) == (("openvino", "fp32"), ("torch", "fp32"))
    assert ran_usually == ("openvino", "bf16" if openvino_engine.has_bf16() else "fp32")
    assert relative_error(exact, wanted) < 1e-5 and relative_error(usual, wanted) < 2e-2


def test_a_backbone_is_converted_once_and_again_if_the_copy_is_damaged(extract, conversions, feature_cache):
    first, _ = extract(cache=False)
    assert torch.equal(extract(cache=False)[0], first) and len(conversions) == 1
    (weights,) = feature_cache.glob("backbones/*/graph.bin")
    for count, damaged in enumerate((np.zeros(weights.stat().st_size, np.uint8), np.zeros(9, np.uint8)), start=2):
        weights.unlink()
        damaged.tofile(weights)
        assert torch.equal(extract(cache=False)[0], first) and len(conversions) == count


def test_damage_that_the_trial_picture_would_miss_is_converted_again_too(extract, conversions, feature_cache):
    first, _ = extract(cache=False)
    (weights,) = feature_cache.glob("backbones/*/graph.bin")
    content = bytearray(weights.read_bytes())
    content[len(content) // 8 * 4] ^= 1  # the last bit of one weight
    weights.unlink()
    weights.write_bytes(content)
    assert torch.equal(extract(cache=False)[0], first) and len(conversions) == 2


def test_an_onnx_file_resizes_smooth_photos_alike_in_bf16(bf16, tmp_path):
    pytest.importorskip("onnxscript")
    free = torch.export.Dim.DYNAMIC  # or the weights would be worked out beforehand, in float32
    ramp = np.linspace(150, 250, 800)[None, None, :, None] + np.linspace(0, 5, 600)[None, :, None, None]
    pixels, resizer = np.repeat(ramp.astype(np.uint8), 3, axis=3), Resizer(BackboneRecord("", 224, [], []))
    torch.onnx.export(
        resizer.eval(),
        (torch.from_numpy(pixels),),
        tmp_path / "r.onnx",
        opset_version=18,
        verbose=False,
        dynamic_shapes=({1: free, 2: free},),
    )
    compiled = openvino.Core().compile_model(tmp_path / "r.onnx", "CPU", {"INFERENCE_PRECISION_HINT": "bf16"})
    got, wanted = (np.rint(255 * images) for images in (compiled(pixels)[0], resizer(torch.from_numpy(pixels)).numpy()))
    assert np.abs(got - wanted).max() <= 1 and (got != wanted).mean() < 0.02


def test_a_cache_that_cannot_be_written_only_costs_time(extract, monkeypatch):
    def full(*_, **__):
        raise OSError("No space left on device")

    monkeypatch.setattr(openvino, "save_model", full)
    with pytest.warns(SymNetWarning, match="runs on torch.*the cache cannot keep it.*No space left"):
        assert extract()[1][0] == "torch"


@pytest.mark.usefixtures("bf16")
def test_fp32_never_takes_rounded_features_from_the_cache(extract, monkeypatch, feature_cache):
    rounded, exact = extract()[0], extract(precision="fp32")[0]
    assert not torch.equal(rounded, exact) and torch.equal(exact, extract(precision="fp32", cache=False)[0])
    for path in feature_cache.glob("*.sqlite"):
        path.unlink()
    extract(precision="fp32")
    monkeypatch.setattr(images, "decode", None)
    assert torch.equal(extract()[0], exact)


@pytest.mark.usefixtures("bf16")
def test_a_network_that_bf16_spoils_runs_in_fp32(extract, monkeypatch):
    monkeypatch.setitem(openvino_engine._MOST_ERROR, "bf16", 1e-5)
    with pytest.warns(SymNetWarning, match="runs in fp32, because bf16 changes its features too much"):
        assert extract()[1] == ("openvino", "fp32")


@pytest.mark.usefixtures("bf16")
def test_bf16_leaves_the_early_stages_of_the_fast_choice_alone(test_data, extract, tmp_path):
    rows = [[path] for path in sorted((test_data / "fashion/photos").iterdir())[:16]]
    table, options = write_table(tmp_path / "t.csv", rows, ["image"]), {"backbone": "fast", "cache": False}
    (rounded, ran), (exact, _) = extract(table, **options), extract(table, precision="fp32", **options)
    errors = (rounded - exact).square().mean(dim=0).sqrt() / exact.std(dim=0)
    assert ran == ("openvino", "bf16") and errors[960 : 960 + 16 + 24].mean() < 0.03  # 0.3 with every layer in bf16


@pytest.mark.parametrize("fault", ["fails", "is wrong", "is missing"])
def test_torch_takes_over_with_a_note_unless_openvino_was_named(fault, extract, monkeypatch):
    convert = openvino.convert_model

    def faulty(module, **options):
        if fault == "fails":
            raise RuntimeError("in a file\n-- No conversion rule found")
        graph = convert(module, **options)
        return openvino.Model(
            [openvino.opset13.negative(graph.get_results()[0].input_value(0))], graph.get_parameters()
        )

    monkeypatch.setattr(openvino, "convert_model", faulty)
    if fault == "is missing":
        conversion.import_openvino.cache_clear()
        monkeypatch.setitem(sys.modules, "openvino", None)
    cause = {"fails": r"\(No conversion rule found\)", "is wrong": "torch's features", "is missing": "pip install"}
    with pytest.warns(SymNetWarning, match=f"runs on torch.*{cause[fault]}"):
        assert extract()[1] == ("torch", "fp32")
    monkeypatch.setenv("SYMNET_ENGINE", "openvino")
    with pytest.raises(SymNetError, match=f"SYMNET_ENGINE names openvino.*{cause[fault]}"):
        extract()


def test_bad_images_are_listed_in_their_order(photos, extract, tmp_path):
    folder = shutil.copytree(photos.folder, tmp_path / "images")
    for name in ("003.png", "040.png"):
        (folder / name).write_text("<html>")
    with pytest.raises(SymNetError, match=r"003\.png is not an image"):
        extract(folder, cache=False)
    with pytest.warns(SymNetWarning, match="skipped an image"):
        kept, _ = extract(folder, on_error="skip", cache=False)
    assert json.loads((tmp_path / "f.json").read_text())["skipped"] == ["003.png", "040.png"]
    assert torch.equal(kept, extract(cache=False)[0][[row not in (3, 40) for row in range(48)]])


def test_commands_say_what_ran(photos, symnet):
    small = ["--epochs", 1, "--set", "hidden_dim=8"]
    _, _, trained = symnet("train", photos.labels, "--backbone", photos.backbone, "--out", "m", *small)
    assert "runs on openvino, in " in trained and "hint" not in trained
    _, _, scored = symnet("score", "m", photos.folder, "--out", "t.csv", "--precision", "fp32")
    assert "with the backbone on openvino (fp32)" in scored and "Converting" not in scored
    tagger = symnet_fast.Tagger("m", precision="fp32")
    tagger.load_backbone()
    assert (tagger.engine, tagger.engine_precision) == ("openvino", "fp32")
    assert logging.getLogger("symnet_fast").handlers == []


def test_nothing_is_reported_to_openvinos_makers(photos, tmp_path):
    (tmp_path / "openvino_telemetry.py").write_text("import os; os._exit(9)")
    program = (
        "import sys, symnet_fast; print(symnet_fast.extract(sys.argv[1], out='f.npy', backbone=sys.argv[2]).engine)"
    )
    command, environment = [sys.executable, "-P", "-c", program], os.environ | {"PYTHONPATH": str(tmp_path)}
    assert (
        subprocess.check_output([*command, photos.folder, photos.backbone], cwd=tmp_path, env=environment)
        == b"openvino\n"
    )


OFFLINE = """
import socket, sys, symnet_fast
def refuse(*address, **_):
    print("asked the network for", address)
    raise OSError
socket.getaddrinfo = socket.socket.connect = refuse
symnet_fast.score(sys.argv[1], sys.argv[2], out="tags.csv", cache=False)
print("timm" in sys.modules)
"""


def test_the_fast_choice_works_offline_and_then_without_its_library(test_data, photos, tmp_path, monkeypatch):
    monkeypatch.setenv("SYMNET_ENGINE", "torch")
    model = symnet_fast.train(photos.labels, backbone="fast", out=tmp_path / "m", epochs=1)
    assert (model.backbone.name, model.backbone.stage_widths) == (
        "timm/mobilenetv3_large_100.ra_in1k",
        [16, 24, 40, 112] * 2,
    )
    monkeypatch.delenv("SYMNET_ENGINE")
    command = [sys.executable, "-P", "-c", OFFLINE, tmp_path / "m", photos.folder]
    assert [subprocess.check_output(command, cwd=tmp_path, text=True) for _ in range(2)] == ["True\n", "False\n"]


def test_ctrl_c_still_works_after_another_thread_has_freed_an_engines_core():
    pytest.importorskip("openvino")
    program = """
import signal, threading
from symnet_fast.backbones.openvino_engine import new_core
cores = [new_core()]
cores[0].get_property("CPU", "INFERENCE_PRECISION_HINT")
(thread := threading.Thread(target=cores.clear)).start(), thread.join()
signal.signal(signal.SIGINT, lambda *_: print("interrupted"))
signal.raise_signal(signal.SIGINT)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "interrupted\n"
