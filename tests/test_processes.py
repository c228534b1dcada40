import os
import subprocess
import sys

import pytest
import torch

from symnet_fast import SymNetError, SymNetWarning
from symnet_fast.errors import require_choice, warn
from symnet_fast.progress import silent
from symnet_fast.workflows.processes import in_processes


@pytest.mark.parametrize("jobs", [1, 2])
def test_results_keep_their_order_and_each_warning_arrives_once(jobs):
    def task(number):
        warn(f"remainder {number % 2}")
        return number, os.getpid(), torch.get_num_threads()

    steps = []
    with pytest.warns(SymNetWarning) as caught:
        results = in_processes(task, [(n,) for n in range(5)], jobs, lambda *step: steps.append(step))
    numbers, processes, threads = zip(*results, strict=True)
    assert numbers == (0, 1, 2, 3, 4) and (os.getpid() in processes) == (jobs == 1)
    assert set(threads) == {max(torch.get_num_threads() // jobs, 1)}
    assert [str(warning.message) for warning in caught] == ["remainder 0", "remainder 1"]
    assert steps == [(done, 5) for done in range(6)]


def test_a_failed_task_and_a_dead_process_are_clear_errors():
    with pytest.raises(SymNetError, match="unknown size 'huge'"):
        in_processes(require_choice, [("size", "big", ["big"]), ("size", "huge", ["big"])], 2, silent)
    with pytest.raises(SymNetError, match="one of 2 processes died"):
        in_processes(os._exit, [(1,), (1,)], 2, silent)


def test_the_workers_end_when_their_parent_is_killed():
    program = """
import time
from symnet_fast.workflows.processes import in_processes
in_processes(lambda: (print("working", flush=True), time.sleep(100)), [(), ()], 2, lambda *_: None)
"""
    parent = subprocess.Popen([sys.executable, "-P", "-c", program], stdout=subprocess.PIPE, text=True)
    assert parent.stdout.readline().startswith("working")
    parent.kill()
    parent.communicate(timeout=60)  # the pipe stays open for as long as a worker lives
