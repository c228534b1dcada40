import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from support import random_model
from targets import EMULATED, DeviceArray

import symnet_fast
from symnet_fast.datasets.labels import read_dataset
from symnet_fast.features.matrices import open_features


def test_the_benchmark_runs_and_checks_every_contender():
    pytest.importorskip("onnxruntime")
    if sys.platform != "linux":
        pytest.skip("the benchmark reads memory from /proc")
    command = [sys.executable, "-m", "bench", "--presets", "apy", "--batches", "2", "--rounds", "1"]
    report = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    assert report.count("| apy | 2 |") == 2 and "folded ONNX Runtime" in report


def test_the_benchmark_of_precisions_checks_every_rival():
    pytest.importorskip("onnxruntime"), pytest.importorskip("openvino")
    if sys.platform != "linux":
        pytest.skip("the benchmark reads /proc")
    command = [sys.executable, "-m", "bench.precisions", "--presets", "apy", "--batches", "1", "--rounds", "1"]
    report = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    assert report.count("| apy | 1 |") == 1 and "OpenVINO static int8" in report and "symnet_fast int8" in report


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read memory from /proc")
def test_the_training_benchmark_checks_its_contenders(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    from bench import training

    assert [line.split(" | ")[1] for line in training.measure("apy", 8, torch.device("cpu"), 1)] == [
        "reference",
        "fused, cpu",
    ]


def test_the_baseline_and_the_retrieval_benchmark_beat_chance(monkeypatch, toy, toy_model):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    from bench import retrieval
    from bench.accuracy.visual_product import Settings, VisualProduct

    data = read_dataset(toy.labels, open_features(toy.features), default_split="test")
    assert VisualProduct(data, Settings(batch_size=32, corrected=True), 0).auc(data.only("test")) > 0.8
    for row in retrieval.measure(symnet_fast.load(toy_model), data, "test"):
        assert float(row["SymNet"]) > 2 * float(row["Chance"]), row


@pytest.mark.cuda
@pytest.mark.skipif(not EMULATED, reason="this rehearses the GPU benchmark in the emulator")
def test_the_cuda_gpu_benchmark_checks_and_reports_every_contender(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[1])
    from bench.gpu import __main__, cases, contenders, measure
    from bench.gpu import report as report_module

    def tick(call):
        call()
        return [1e-3, 2e-3]

    interface = property(lambda tensor: DeviceArray(tensor).__cuda_array_interface__)
    monkeypatch.setattr(torch.Tensor, "__cuda_array_interface__", interface)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=0))
    monkeypatch.setattr(torch, "compile", lambda run, **_: run)
    stand_ins = {"sustained_seconds": tick, "waiting_seconds": tick, "as_graph": lambda call: call}
    for name, value in (stand_ins | {"added_mib": lambda _: 1.0, "machine": lambda: {"GPU": "none"}}).items():
        monkeypatch.setattr(measure, name, value)
    sizes = {"SMALL": 2, "LARGE": 4, "PRODUCT_SIZE": 64, "MEMORY_BATCHES": [1]}
    for name, value in (sizes | {"random_preset": lambda _: random_model()}).items():
        monkeypatch.setattr(cases, name, value)

    plot = report_module.plot
    monkeypatch.setattr(
        report_module, "plot", lambda results, path: "single_image_us" in results and plot(results, path)
    )
    __main__.main(["--out", str(tmp_path)], "cpu")
    report = (tmp_path / "gpu.md").read_text()
    assert report.count("| yes |") + report.count("| NO |") == 18
    assert report.count("| distances |") == 43 and report.count("| top pairs |") == 5
    assert "| One image to its top pairs, as a plain call, in 250 µs | 1500 µs | NO |" in report
    assert (tmp_path / "gpu.png").read_bytes().startswith(b"\x89PNG")

    monkeypatch.setattr(contenders.Contenders, "rmd_mma", lambda _: lambda f: torch.zeros(len(f), 5))
    with pytest.raises(SystemExit, match="some contenders failed"):
        __main__.main(["--out", str(tmp_path), "--name", "first", "--headline"], "cpu")
    report = (tmp_path / "first.md").read_text()
    assert "90% of the fp16 matrix product" in report and report.count("| distances |") == 5
    assert f"**{contenders.MMA} failed**: {contenders.MMA} is wrong" in report
