import shlex
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from support import random_model
from targets import EMULATED, DeviceArray

sys.path.insert(0, str(Path(__file__).parents[1]))
from reading import read_dataset

from bench import measure as timing
from bench import pages
from bench.__main__ import COMMANDS, main, without_folder
from bench.record import RESULTS, TARGETS, Figure, Result, mean_of, median_of
from symnet_fast.sources.opening import open_features

sys.path.pop(0)  # it would hide an installed package from the other tests

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read memory from /proc")


@pytest.fixture
def bench(tmp_path, monkeypatch):
    """Runs a sub-command with short turns, and gives what it saved."""
    monkeypatch.setattr(timing, "_TURN_SECONDS", 1e-3)
    monkeypatch.setattr(timing, "_SETTLE_SECONDS", 0)

    def run(*words):
        main([*map(str, words), "--results", str(tmp_path), "--save-as", "found"])
        return Result.load(tmp_path / "found.json")

    return run


def test_figures_give_their_average_and_spread():
    assert str(mean_of([1, 2, 6])) == "3.0 ± 2.6" and str(mean_of([1], "+.2f")) == "+1.00"
    assert str(median_of([1000, 2000, 3000, 5000, 90000])) == "3,000 ± 1,500"


def test_a_saved_command_names_files_but_no_folders(tmp_path):
    words = [str(tmp_path / "f.npy"), f"--log={tmp_path}/runs", "timm/resnet18", "margin=0.5"]
    assert list(map(without_folder, words)) == ["f.npy", "--log=runs", "timm/resnet18", "margin=0.5"]


def test_the_pages_show_the_saved_results():
    main(["docs", "--check"])


def test_every_saved_result_has_a_command_and_a_machine_but_no_target():
    for result in map(Result.load, RESULTS.glob("*.json")):
        assert shlex.split(result.command)[3] in COMMANDS and result.machine["Processor"]
        assert result.tables and TARGETS not in result.tables


def test_markers_join_filter_and_refuse_tables(tmp_path):
    for name, column in (("one", "x"), ("two", "y")):
        rows = [{"Model": model, column: median_of([1, 2, 5]), f"{column}2": Figure(7)} for model in "ab"]
        Result(name, {"Processor": "P", "Threads": "2"}, {"t": rows}).save(tmp_path / f"{name}.json")

    def page(marker, end="<!-- end -->"):
        return pages.with_tables(f"before\n<!-- table {marker} -->\nstale\n{end}\nafter\n", tmp_path)

    text = page("one/t two/t Model=b -x2")
    assert text.splitlines()[2:6] == [
        "| Model | x | y | y2 |",
        "| --- | --: | --: | --: |",
        "| b | 2 ± 1 | 2 ± 1 | 7.0 |",
        "",
    ]
    assert "`one` and `two` on P, 2 threads." in text and "range of 3 runs" in text and "stale" not in text
    assert text.endswith("<!-- end -->\nafter\n") and pages.with_tables(text, tmp_path) == text
    faults = {"three/t": "no result", "one/u": "no table", "one/t -y": "no column", "one/t Model=c": "no row"}
    for marker, message in (faults | {"one/t one/t": "two tables give"}).items():
        with pytest.raises(ValueError, match=message):
            page(marker)
    with pytest.raises(ValueError, match="has no `<!-- end -->`"):
        page("one/t", end="<!-- table two/t -->\n<!-- end -->")


@on_linux
def test_the_kernel_benchmark_checks_every_contender_and_saves_no_verdict(bench, capsys):
    pytest.importorskip("onnxruntime")
    result = bench("cpu", "--presets", "apy", "--batches", 2, "--rounds", 2)
    assert result.command == "python -m bench cpu --presets apy --batches 2 --rounds 2"
    assert "onnxruntime" in result.machine["Versions"] and list(result.tables) == ["speed", "memory", "error"]
    assert result.tables["speed"][0]["ONNX Runtime"].runs == 2 and result.tables["error"][0]["symnet_fast"].value < 1e-4
    assert "apy, B = 2: ahead of every rival" in capsys.readouterr().out


@on_linux
def test_the_benchmark_of_precisions_checks_every_rival(bench):
    pytest.importorskip("onnxruntime"), pytest.importorskip("openvino")
    rows = bench("precisions", "--presets", "apy", "--batches", 1, "--rounds", 1).tables["batch-1"]
    errors = {row["Contender"]: row["RMD's error"].value for row in rows}
    assert {"As written fp32", "Folded PyTorch fp32", "OpenVINO static int8", "symnet_fast int8"} <= errors.keys()
    assert all(error < (1e-4 if name.endswith("fp32") else 0.1) for name, error in errors.items())


@on_linux
def test_the_training_benchmark_checks_its_contenders(bench):
    rows = bench("training", "--presets", "apy", "--batch", 8, "--rounds", 1).tables["steps"]
    assert [row["Step"] for row in rows] == ["reference", "fused, cpu"]


def test_the_baseline_and_the_retrieval_benchmark_beat_chance(bench, toy, toy_model):
    from bench.accuracy.visual_product import Settings, VisualProduct

    data = read_dataset(toy.labels, open_features(toy.features), default_split="test")
    assert VisualProduct(data, Settings(batch_size=32, corrected=True), 0).auc(data.only("test")) > 0.8
    for row in bench("retrieval", toy_model, toy.labels, toy.features).tables["precision"]:
        assert row["SymNet"].value > 2 * row["Chance"].value, row


@pytest.mark.cuda
@pytest.mark.skipif(not EMULATED, reason="this rehearses the GPU benchmark in the emulator")
def test_the_cuda_gpu_benchmark_checks_and_reports_every_contender(bench, monkeypatch, tmp_path, capsys):
    from bench.gpu import cases, contenders, measure

    def tick(call):
        call()
        return [1e-3, 2e-3]

    interface = property(lambda tensor: DeviceArray(tensor).__cuda_array_interface__)
    monkeypatch.setattr(torch.Tensor, "__cuda_array_interface__", interface)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=0))
    monkeypatch.setattr(torch, "compile", lambda run, **_: run)
    stand_ins = {"sustained_seconds": tick, "waiting_seconds": tick, "as_graph": lambda call: call}
    for name, value in (stand_ins | {"added_mib": lambda _: 1.0}).items():
        monkeypatch.setattr(measure, name, value)
    sizes = {"SMALL": 2, "LARGE": 4, "PRODUCT_SIZE": 64, "MEMORY_BATCHES": [1]}
    for name, value in (sizes | {"random_preset": lambda _: random_model()}).items():
        monkeypatch.setattr(cases, name, value)

    rows, report = bench("gpu", "--device", "cpu").tables["contenders"], capsys.readouterr().out
    assert report.count("| yes |") + report.count("| NO |") == 18
    assert Counter(row["Task"] for row in rows) == {"distances": 43, "top pairs": 5}
    assert "| One image to its top pairs, as a plain call, in 250 µs | 1500 µs | NO |" in report
    assert (tmp_path / "found.png").read_bytes().startswith(b"\x89PNG")

    monkeypatch.setattr(contenders.Contenders, "rmd_mma", lambda _: lambda f: torch.zeros(len(f), 5))
    with pytest.raises(SystemExit, match="some contenders failed"):
        bench("gpu", "--device", "cpu", "--headline")
    tables = Result.load(tmp_path / "found.json").tables
    assert "90% of the fp16 matrix product" in capsys.readouterr().out and len(tables["contenders"]) == 5
    assert [row["Failure"].partition(":")[0] for row in tables["failures"]] == [f"{contenders.MMA} is wrong"]


@pytest.mark.filterwarnings("ignore::symnet_fast.SymNetWarning")
def test_the_student_is_measured_beside_its_rivals_on_half_of_the_test_rows(bench, photos, tmp_path, monkeypatch):
    from tiny_backbones import save_backbone

    monkeypatch.setenv("SYMNET_ENGINE", "torch")
    monkeypatch.setattr("symnet_fast.distilling.comparison._MOST_TIMED_PHOTOS", 0)
    save_backbone("timm", student := tmp_path / "student")
    networks = ["--teacher", photos.backbone, "--frozen", student, "--student", student]
    tables = bench("distill", photos.labels, "--work", tmp_path, "--epochs", 1, "--even-names", *networks).tables
    assert [row["Model"] for row in tables["test"]][2:] == ["Student"] and float(tables["jobs"][0]["File, MB"]) > 0
    options = ["--work", tmp_path, "--even-names", "--student", student, "--minutes", 0.005, "--image-size", 32]
    assert float(bench("fine-tune", photos.labels, *options).tables["test"][0]["Right"]) > 0
    free, labelled = ((tmp_path / "labels" / name).read_text() for name in ("photos.csv", "labels.csv"))
    assert (free.count(".png"), labelled.count(",test")) == (6, 6) and "036.png" in free and "036.png" not in labelled
    steps = bench("distill-steps", "--student", student, "--rounds", 1, "--no-bf16").tables["steps"]
    assert [row["Step"] for row in steps if float(row["fp32"]) > 0] == ["Plain torch", "distill"]
