"""What "auto" does with a GPU's kernels: the trial and its planted faults, the saved verdicts, and `symnet check`."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from support import random_model, relative_error
from targets import PRETEND, TOLERANCES, isas_with

from symnet_fast import Scorer, SymNetError, SymNetWarning
from symnet_fast.ops import backends, cuda_backend, native, triton_backend
from symnet_fast.ops.qualification import child, verdicts
from symnet_fast.ops.qualification.comparison import Comparison, Disagreement
from symnet_fast.ops.qualification.trial import Shape, Trial, Verdict
from symnet_fast.workflows import check

GPU, CPU, SHAPE = torch.device("cuda", 0), torch.device("cpu"), Shape(5, 4, 20, 24)

# Python runs this as it starts, so it reaches the child of a trial with no hook in the package.
PLANTED = """
import ctypes, dataclasses, os, sys, time
if {pretend}:
    import pretend_runtime; pretend_runtime.install()
if "symnet_fast.ops.qualification" in sys.orig_argv:
    with open({log!r}, "a") as log:
        print(os.getpid(), file=log)
    import torch
    from symnet_fast.ops import backends

    def faulty(*choice, sound=backends._operators_of):
        operators = (backend := sound(*choice)).operators
        def distances(f, packed):
            plus, minus = operators.moving_distances(f, packed)
            if len(f) > 128:
                {fault}
            return plus, minus
        return dataclasses.replace(backend, operators=operators._replace(moving_distances=distances))

    backends._operators_of = faulty
"""


@pytest.fixture(autouse=True)
def new_process(monkeypatch):
    """Calling it forgets what this process has learnt, and leaves what is saved."""
    monkeypatch.delenv("SYMNET_GPU_BACKEND", raising=False)

    def forget():
        monkeypatch.setattr(verdicts, "_in_this_process", {})
        monkeypatch.setattr(backends, "_warned", set())

    forget()
    return forget


@pytest.fixture
def plant(monkeypatch, tmp_path):
    """Puts a fault in every child's distances, and returns a function that lists the children so far."""

    def plant(fault):
        (log := tmp_path / "children").touch()
        (tmp_path / "sitecustomize.py").write_text(PLANTED.format(pretend=PRETEND, log=str(log), fault=fault))
        monkeypatch.syspath_prepend(tmp_path)
        return lambda: list(map(int, log.read_text().split()))

    return plant


@pytest.fixture
def gpu(monkeypatch):
    """The facts of a GPU that has every backend."""
    facts = {"name": "Test GPU", "capability": "sm_90", "multiprocessors": 3, "driver": "580.1"}
    monkeypatch.setattr(verdicts, "describe_gpu", lambda device: dict(facts))
    monkeypatch.setattr(backends, "find_device", torch.device)
    for backend in (cuda_backend, triton_backend):
        monkeypatch.setattr(backend, "why_missing", lambda: None)
        monkeypatch.setattr(backend, "operators", lambda precision: None)
    monkeypatch.setattr(triton_backend, "is_interpreted", lambda: False)
    monkeypatch.setattr(cuda_backend, "why_not_on", lambda device: None)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: (9, 0))
    pytest.importorskip("triton")
    return facts


class Trials(list):
    """Stands in for the child, and records what it was asked."""

    def __init__(self):
        self.outcomes = {}

    def __call__(self, trial):
        self.append(trial)
        return self.outcomes.get(trial.backend, Verdict())


@pytest.fixture
def trials(monkeypatch, gpu):
    monkeypatch.setattr(child, "run_in_child", recorded := Trials())
    return recorded


def auto(precision="auto", shape=SHAPE, backend="auto"):
    chosen = backends.resolve(GPU, precision, backend, backends.Work(shape))
    return chosen.name, chosen.precision


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ("minus[-2, 3] *= 1.001", r"it gave wrong distances at B=\d+: the error is"),
        ("ctypes.string_at(0)", r"it crashed during distances at B=\d+: Segmentation fault"),
        ("time.sleep(1000)", "it was stopped after 15 s"),
    ],
)
def test_a_planted_fault_warns_once_and_leaves_torch(gpu, plant, monkeypatch, fault, reason):
    """The CPU kernel stands in for the CUDA ones."""
    children, on_cpu = plant(fault), {"backend": "cpu", "device": "cpu", "precision": "fp32"}
    monkeypatch.setattr(child, "run_in_child", lambda trial, run=child.run_in_child: run(replace(trial, **on_cpu)))
    monkeypatch.setattr(triton_backend, "why_missing", lambda: "it is absent")
    if "sleep" in fault:
        monkeypatch.setattr(child, "TIME_LIMIT_SECONDS", 15)
    with pytest.warns(SymNetWarning, match=f"slower 'torch' backend, because 'cuda' did not pass .*{reason}.*absent"):
        assert auto() == ("torch", "fp32")
    assert auto() == ("torch", "fp32")  # a second warning would be an error here
    (process,) = children()
    assert not Path("/proc", str(process)).exists()


def spoiled(operator, change):
    """The CPU backend, with `change` applied to the results of one operator for large batches."""
    backend = backends.resolve(CPU, "fp32", "cpu")

    def run(first, *others):
        results = getattr(backend.operators, operator)(first, *others)
        if len(first) > 3:
            change(results)
        return results

    return replace(backend, operators=backend.operators._replace(**{operator: run}))


@pytest.mark.parametrize(
    ("operator", "change", "message"),
    [
        ("moving_distances", lambda d: d[0][-1, -1].fill_(torch.nan), "NaN or infinite"),
        ("moving_distances", lambda d: d[0][2].mul_(1.01), "at worst"),  # a row beyond fp16's range
        ("moving_distances", lambda d: d[1].mul_(1 + 3e-5), "overall"),
        ("moving_distances", lambda d: d[1].mul_(1 + 1e-6 * torch.rand(d[1].shape)), "two different results"),
        ("transform", lambda moved: moved[-1, -1].add_(0.01), "at worst"),
        ("top_pairs", lambda top: top[0][-1, -1].mul_(1.001), "at worst"),
        ("top_pairs", lambda top: top[2][-1, 0].add_(1).remainder_(4), "at worst|NaN or infinite"),
        ("top_pairs", lambda top: top[1][0, 0].fill_(-1), "out of range"),
    ],
)
def test_the_comparison_finds_one_wrong_number(operator, change, message):
    with pytest.raises(Disagreement, match=message):
        Comparison(spoiled(operator, change), SHAPE, lambda step: None).largest_error()


@pytest.mark.parametrize("shape", [Shape(1, 1, 1, 1), Shape(2, 1, 3, 200), Shape(40, 300, 65, 2)])
def test_the_comparison_passes_a_sound_backend_at_any_shape(shape):
    assert 0 < Comparison(backends.resolve(CPU, "fp32", "cpu"), shape, lambda step: None).largest_error() < 1e-5


def test_a_pass_is_kept_for_its_gpu_driver_build_precision_and_shape(trials, gpu, new_process, monkeypatch):
    def tried(*options):
        new_process()
        before = len(trials)
        assert auto(*options)[0] == "cuda"
        return len(trials) - before

    assert auto() == ("cuda", "fp16") and trials == [Trial("cuda", "cuda:0", "fp16", SHAPE)]
    assert [tried(), tried("fp16"), tried("bf16"), tried("auto", SHAPE._replace(hidden=25))] == [0, 0, 1, 1]
    for change in ({"driver": "590.2"}, {"name": "Another GPU"}):
        gpu.update(change)
        assert [tried(), tried()] == [1, 0]
    monkeypatch.setattr(verdicts, "_build_digest", lambda: "another")
    assert [tried(), tried()] == [1, 0]


def test_the_build_includes_the_cuda_library(monkeypatch, tmp_path):
    monkeypatch.setattr(native, "library_path", lambda name: tmp_path / "library")
    digests = set()
    for content in ("one", "two"):
        (tmp_path / "library").write_text(content)
        digests.add(verdicts._build_digest.__wrapped__())
    assert len(digests) == 2


@pytest.mark.parametrize(("conclusive", "runs"), [(True, 1), (False, 2)])
def test_triton_is_next_and_only_a_conclusive_failure_is_saved(trials, new_process, conclusive, runs):
    trials.outcomes["cuda"] = Verdict("the reason", conclusive)
    for _ in range(2):
        new_process()
        with pytest.warns(SymNetWarning, match="slower 'triton' backend, because 'cuda' did not pass.*the reason"):
            assert auto() == ("triton", "fp16")
    assert [trial.backend for trial in trials].count("cuda") == runs


@pytest.mark.parametrize(
    ("began", "status", "conclusive"), [(True, None, True), (False, None, False), (True, -6, True), (True, -9, False)]
)
def test_a_slow_start_or_a_kill_from_outside_says_nothing_of_the_kernels(began, status, conclusive):
    verdict = child._verdict_in(f'noise\n{child.REPORT_MARK}{{"step": "packing"}}\n' * began, status)
    assert (verdict.passed, verdict.conclusive, "during packing" in verdict.failure) == (False, conclusive, began)


@pytest.mark.parametrize("content", ["", "[]", "{}", '{"trial": 1, "failure": null}'])
def test_a_damaged_verdict_is_tried_again(trials, new_process, feature_cache, content):
    auto()
    (saved,) = feature_cache.glob("gpu-trials/*.json")
    saved.write_text(content)
    new_process()
    assert auto() == ("cuda", "fp16") and len(trials) == 2


def test_with_nowhere_to_write_threads_still_share_one_trial(trials, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SYMNET_CACHE", str(tmp_path / "file" / "cache"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "file"))
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(auto, ["auto"] * 8)) == {("cuda", "fp16")} and len(trials) == 1


def test_a_spare_cache_that_others_can_write_is_not_used(trials, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("SYMNET_CACHE", str(tmp_path / "file" / "cache"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (spare := tmp_path / f"symnet_fast-{os.getuid()}").mkdir()
    spare.chmod(0o777)
    assert auto() == ("cuda", "fp16") and not list(spare.iterdir())


@pytest.mark.parametrize(
    ("variable", "precision", "width", "chosen"),
    [
        ("", "fp64", 300, ("torch", "fp64")),
        ("torch", "auto", 300, ("torch", "fp32")),
        ("cuda", "auto", 1024, ("cuda", "fp16")),
        ("cuda", "fp32", 300, ("cuda", "fp32")),
        ("cuda", "auto", 1025, ("triton", "fp16")),
        ("cuda", "fp64", 300, ("torch", "fp64")),
        ("triton", "bf16", 300, ("triton", "bf16")),
    ],
)
def test_choices_that_need_no_trial(trials, monkeypatch, variable, precision, width, chosen):
    monkeypatch.setenv("SYMNET_GPU_BACKEND", variable)
    assert auto(precision, Shape(width=width)) == chosen and not trials


def test_a_named_backend_is_never_tried_or_replaced(trials, monkeypatch):
    assert auto(backend="cuda") == ("cuda", "fp16") and not trials
    with pytest.raises(SymNetError, match="up to 1024 wide, not 1025"):
        auto(shape=Shape(width=1025), backend="cuda")
    monkeypatch.setenv("SYMNET_GPU_BACKEND", "wgmma")
    with pytest.raises(SymNetError, match="unknown SYMNET_GPU_BACKEND 'wgmma'"):
        auto()
    monkeypatch.setenv("SYMNET_GPU_BACKEND", "cuda")
    monkeypatch.setattr(cuda_backend, "why_missing", lambda: "no nvcc")
    with pytest.raises(SymNetError, match=r"SYMNET_GPU_BACKEND names the 'cuda' backend.*no nvcc"):
        auto()


def test_triton_with_no_c_compiler_is_unavailable_and_says_why(tmp_path):
    """The home cannot be written either, so Triton must first find another place for its cache."""
    pytest.importorskip("triton")
    program = """
import torch, triton.backends.nvidia.driver as nvidia
from symnet_fast.ops import triton_backend
torch.cuda.is_available = lambda: True
nvidia.CudaDriver.is_active, nvidia.library_dirs = staticmethod(lambda: True), list
print(triton_backend.why_missing())
"""
    (tmp_path / "file").touch()
    environment = {"PATH": str(tmp_path), "HOME": str(tmp_path / "file"), "TMPDIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-P", "-c", program], env=environment, text=True)
    assert "Failed to find C compiler" in printed and "on PATH or in CC" in printed
    assert list(tmp_path.glob("symnet_fast-*/triton/*"))


@pytest.mark.cuda_device
@pytest.mark.decisive
def test_unguarded_scripts_that_start_together_with_a_read_only_home_share_one_trial(plant, tmp_path):
    children = plant("pass")
    random_model().save(tmp_path / "m")
    (tmp_path / "job.py").write_text('import symnet_fast as s\nprint(s.Scorer(s.load("m"), "cuda").backend)')
    environment = {name: value for name, value in os.environ.items() if not name.endswith(("_CACHE", "_CACHE_HOME"))}
    environment |= {"HOME": str(tmp_path / "m"), "TMPDIR": str(tmp_path)}  # not even root can write under a file

    def run(_):
        return subprocess.check_output([sys.executable, "job.py"], cwd=tmp_path, env=environment, text=True)

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(run, range(2))) == ["cuda\n"] * 2
    assert len(children()) == 1


@pytest.mark.cuda_device
@pytest.mark.decisive
def test_a_device_error_in_the_trial_does_not_reach_the_program(plant):
    plant(
        "minus[torch.tensor([10**6], device=f.device)].sum().item()"
    )  # on a GPU, an assertion that spoils the context
    model, features = random_model().double(), torch.randn(9, 12)
    with pytest.warns(SymNetWarning, match="slower 'torch' backend, because 'cuda' did not pass.*during distances"):
        scorer = Scorer(model, "cuda")
    assert (scorer.backend, scorer.precision) == ("torch", "fp32")
    assert relative_error(scorer.rmd(features), model.rmd(features)) < 1e-5


def test_check_tries_every_cpu_kernel(symnet, monkeypatch):
    monkeypatch.setattr(check, "SHAPE", SHAPE)
    status, output, _ = symnet("check", "--device", "cpu", "--json")
    (device,) = (result := json.loads(output))["devices"]
    assert (status, result["passed"]) == (0, True)
    wanted = {("cpu", isa, precision) for precision in ("fp32", "int8", "bf16") for isa in isas_with(precision)}
    tried = {(trial["backend"], trial["instruction_set"], trial["precision"]) for trial in device["trials"]}
    assert tried == wanted | {("torch", None, "fp32")}
    for trial in device["trials"]:
        assert 0 < trial["error"] < TOLERANCES[trial["precision"]] and trial["images_per_second"] > 0


def test_check_reports_a_failure_and_clears_one_that_has_gone(symnet, trials, new_process, monkeypatch):
    monkeypatch.setattr(backends, "find_device", lambda name: GPU)
    trials.outcomes["cuda"] = Verdict("it gave wrong distances")
    with pytest.warns(SymNetWarning):
        auto()
    status, output, _ = symnet("check", "--device", "cuda")
    assert status == 1 and "driver 580.1" in output and output.endswith("FAILED.\n")
    assert output.count("FAILED: it gave wrong distances") == 4 and f"an earlier failure at {SHAPE}" in output
    trials.outcomes.clear()
    assert symnet("check", "--device", "cuda")[0] == 0
    new_process()
    assert auto() == ("cuda", "fp16")


def test_check_fails_a_device_with_no_fused_backend(symnet, monkeypatch):
    monkeypatch.setattr(child, "run_in_child", Trials())
    monkeypatch.setattr(native, "load_operators", lambda: "undefined symbol: example")
    status, output, _ = symnet("check", "--device", "cpu")
    assert status == 1 and "unavailable: undefined symbol: example" in output
    assert symnet("check", "--device", "cuda:99")[0] == 2
