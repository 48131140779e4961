"""The conformance cases give PyTorch's answers, and the same bits from generated code and from the interpreter."""

import os
import pickle
import subprocess
import sys

import mode_runner
import op_table
import pytest
import torch
from mode_runner import CASES, SEEDS, outcome
from outcomes import REFUSALS, compare

MODES = ("always", "never")
ANSWERED = [name for name in CASES if not name.endswith("_is_refused")]

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Each mode's outcomes and counters, from a process of its own."""
    folder = tmp_path_factory.mktemp("conformance")
    command = [sys.executable, mode_runner.__file__]
    processes = [subprocess.Popen([*command, folder / mode], env=os.environ | {"LAZULI_JIT": mode}) for mode in MODES]
    assert [process.wait() for process in processes] == [0, 0]
    return {mode: pickle.loads((folder / mode).read_bytes()) for mode in MODES}


def answers(runs, mode, name):
    for answer in runs[mode]["cases"][name]:
        if isinstance(answer, Exception):
            raise answer
        yield answer


@pytest.mark.parametrize("name", ANSWERED)
def test_agrees_with_pytorch(runs, name):
    wanted = [outcome(torch, name, seed) for seed in SEEDS]
    for mode in MODES:
        for got, want in zip(answers(runs, mode, name), wanted):
            compare(got, want)


@pytest.mark.parametrize("name", [name for name in CASES if name not in ANSWERED])
def test_is_refused(runs, name):
    for mode in MODES:
        assert all(isinstance(answer, REFUSALS) for answer in runs[mode]["cases"][name])


def bits(answer):
    """NaNs count as one value: a compiler may swap operands, which changes the payload that survives."""
    for _, array in answer:
        array = array.copy()
        if array.dtype.kind in "fc":
            array[array != array] = float("nan")
        yield array.tobytes()


@pytest.mark.parametrize("name", ANSWERED)
def test_generated_code_and_the_interpreter_give_the_same_bits(runs, name):
    for native, interpreted in zip(answers(runs, "always", name), answers(runs, "never", name)):
        assert list(bits(native)) == list(bits(interpreted))


def test_every_op_gives_the_same_bits_in_both_modes(runs):
    rows = list(zip(op_table.CASES, runs["always"]["table"], runs["never"]["table"], strict=True))
    assert [case.name for case, native, _ in rows if not native] == []
    assert [case.name for case, native, interpreted in rows if list(bits(native)) != list(bits(interpreted))] == []


def test_each_mode_runs_only_its_own_loops(runs):
    always, never = runs["always"]["counters"], runs["never"]["counters"]
    assert always["native_loops"] > 0 and always["interpreted_loops"] == 0
    assert never["interpreted_loops"] > 0 and never["native_loops"] == never["compiles"] == 0
