"""A quick run of random programs, whose counters show that it reaches every way of running a step."""

import json
import os
import subprocess
import sys

import pytest
import random_programs
from program_generator import Program

SHARED_PATHS = (
    "iterations parallel_kernels vector_tails in_place_writes blas_calls onednn_calls weights_packed packed_reuses"
)


@pytest.mark.parametrize(
    ("mode", "seed", "count", "paths"),
    [
        ("never", 0, 1000, f"interpreted_loops saved traces plan_hits {SHARED_PATHS}"),
        ("always", 1000, 60, "native_loops iterations parallel_kernels vector_tails in_place_writes"),
    ],
    ids=["never", "always"],
)
def test_random_programs_agree_with_pytorch(mode, seed, count, paths):
    command = [sys.executable, random_programs.__file__, f"--seed={seed}", f"--count={count}"]
    environment = os.environ | {"LAZULI_JIT": mode, "OMP_NUM_THREADS": "2"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    counters = json.loads(done.stdout)
    assert counters["programs"] == count
    assert [name for name in paths.split() if not counters[name]] == []


def test_a_wrong_result_is_found_and_shrunk():
    wrong = "v3 = v1 + len(t.__name__)"
    body = ["v2 = v1 * 2", wrong, "seen.append((0, v2))", "seen.append((0, v3))"]
    program = Program(0, True, [(3, 0, 1), (2, 0, 1)], inputs=["v1 = data((n,), 'float32')"], body=body)
    small = random_programs.shrink(program)
    assert (small.body, small.is_compiled, len(small.rounds)) == ([wrong, body[-1]], False, 1)
