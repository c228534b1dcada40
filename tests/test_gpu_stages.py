"""The stages of `make gpu`, with planted faults in place of a GPU."""

import json
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from _pytest.mark.expression import Expression
from targets import GPU

ROOT = Path(__file__).parents[1]

FAULTY_TESTS = """
import ctypes, os, time, pytest, torch
pytestmark = pytest.mark.gpu
def test_hangs(): time.sleep(1000)
def test_crashes(): ctypes.string_at(0)
def test_spoils_the_context():
    def fail(): raise RuntimeError("CUDA error: an illegal memory access")
    torch.cuda.is_initialized, torch.cuda.synchronize = lambda: True, fail
    fail()
def test_passes(): assert (torch.get_num_threads(), torch.cuda.is_initialized()) == (1, False)
"""


@pytest.fixture
def runner():
    return SimpleNamespace(**runpy.run_path(ROOT / "tools" / "gpu_stages.py"))


def outcomes(path):
    found = {}
    for record in map(json.loads, path.read_text().splitlines()):
        found.setdefault(record.get("step") or record["test"].partition("::")[2], record["outcome"])
    return found


def test_a_stage_goes_on_after_a_failure_and_ends_in_time(runner, tmp_path):
    def step(name, code, **options):
        return runner.Step(name, [sys.executable, "-c", code], **options)

    steps = [
        step("wrong", "print('the cause'); exit(1)"),
        runner.Step("absent", ["no-such-program"]),
        step("slow", "import time; time.sleep(1000)", spare_seconds=600),
        step("right", "pass"),
    ]
    assert not runner.run_stage("s", steps, tmp_path, seconds=600)
    assert [text[:9] for text in outcomes(tmp_path / "s.jsonl").values()] == [
        "failed",
        "could not",
        "ran out o",
        "passed",
    ]
    assert "the cause" in (tmp_path / "s.log").read_text()
    assert not runner.run_stage("s", [step("build", "exit(1)", required=True), steps[-1]], tmp_path)
    assert outcomes(tmp_path / "s.jsonl") == {"build": "failed"}


def test_a_test_that_hangs_crashes_or_spoils_the_context_costs_only_itself(runner, tmp_path):
    (tmp_path / "test_faults.py").write_text(FAULTY_TESTS)
    (tmp_path / "conftest.py").write_text("import gpu_run; gpu_run.why_tests_would_skip = lambda: None")
    step = runner.tests("gpu", tmp_path / "s.jsonl", paths=[str(tmp_path), "--timeout=3", "-n1"])
    assert not runner.run_stage("s", [step], tmp_path)
    failures = dict.fromkeys(["test_hangs", "test_crashes", "test_spoils_the_context", "tests"], "failed")
    assert outcomes(tmp_path / "s.jsonl") == failures | {"test_passes": "passed"}


@pytest.mark.skipif(GPU, reason="there is a GPU")
def test_a_stage_cannot_pass_without_a_gpu(runner, tmp_path):
    assert not runner.run_stage("first", runner.stages(tmp_path)["first"][:1], tmp_path)
    assert "the 'cuda' backend is unavailable" in (tmp_path / "first.log").read_text()


def test_each_gpu_test_is_in_one_stage(runner, request, tmp_path):
    commands = [step.command for steps in runner.stages(tmp_path).values() for step in steps if step.name == "tests"]
    selections = [Expression.compile(command[command.index("-m", 3) + 1]) for command in commands]
    for item in request.session.items:
        markers = {marker.name for marker in item.iter_markers()}
        assert sum(selection.evaluate(markers.__contains__) for selection in selections) == ("gpu" in markers), item
