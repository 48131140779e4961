"""The lazuli command."""

import json
import subprocess
from pathlib import Path

import lazuli as lz
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from test_archives import write_gguf

COMMAND = Path(lz.__file__).parents[2] / "cli/lazuli"
VERSION_1 = Path(__file__).parent / "fixtures/version1.safetensors"
TEXT = b"""lazuli 1
symbol s0 = 4
%x: float32[s0, 2] = input
%unused: float32[s0, 2] = exp %x
%square: float32[s0, 2] = mul %x, %x
%sums: float32[s0] = sum %square axes=[1]
output %sums
"""


def lazuli(*words, status=0, input=TEXT):
    done = subprocess.run([COMMAND, *words], input=input, capture_output=True)
    assert done.returncode == status, done.stderr
    assert not (done.stdout if status else done.stderr)
    return (done.stderr if status else done.stdout).decode()


def test_run_prints_or_saves_results_for_other_sizes(tmp_path):
    np.save(tmp_path / "x.npy", np.array([[1, 2], [3, 0.5]], "f4"))
    assert lazuli("run", "-", tmp_path / "x.npy") == "# float32[2]\n5 9.25\n"
    (tmp_path / "p.lz").write_bytes(b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\r\n").rstrip())
    lazuli("run", tmp_path / "p.lz", "-", "-o", tmp_path / "y.npy", input=(tmp_path / "x.npy").read_bytes())
    assert np.load(tmp_path / "y.npy").tolist() == [5, 9.25]


@pytest.mark.parametrize("device", ["cpu", "opencl:0"])
def test_run_takes_and_gives_nested_tensors(device, tmp_path):
    given, taken = tmp_path / "in.safetensors", tmp_path / "out.safetensors"
    save_file({"x.values": np.array([[0, 1], [0, 1], [2, 3]], "f4"), "x.sizes": np.array([[1, 2], [2, 2]])}, given)
    lazuli("run", "-d", device, "-o", taken, "--", "-", given, "2", "-1", input=VERSION_1.read_bytes())
    assert {name: value.tolist() for name, value in load_file(taken).items()} == {
        "0.values": [[0, 2, 6], [0, 2, 6], [0, 14, 18]],
        "0.sizes": [[1, 3], [2, 3]],
        "1": [[-1, 1, 5], [-1, 15, 23]],
    }


def test_inspection_needs_no_arguments():
    assert lazuli("check", VERSION_1).splitlines() == [
        "argument 0: float32[2, *, 2]",
        "argument 1: float64[]",
        "argument 2: int64[]",
        "ok",
    ]
    optimized = lazuli("opt", "-")
    assert "mul" in optimized and "exp" not in optimized
    assert lazuli("check", "-", input=optimized.encode()).endswith("ok\n")
    assert "for (" in lazuli("opt", "--stage", "kernels", "-")
    assert "it is a result" in lazuli("explain", "-")
    assert lazuli("dot", VERSION_1).startswith("digraph")
    assert lazuli("profile", "-").splitlines()[1].split()[:3] == ["0", "0", "10"]
    assert len(json.loads(lazuli("profile", "--runs=3", "--format=trace", "-"))["traceEvents"]) == 3


def test_commands_without_a_program():
    assert lazuli("--version") == f"lazuli {lz.__version__}\n"
    assert lazuli("--help").startswith("usage: lazuli")
    assert [line.split()[0] for line in lazuli("devices").splitlines()] == list(lz.devices())


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ([], 2, "a command is needed"),
        (["walk"], 2, "no command 'walk'"),
        (["run"], 2, "needs a program"),
        (["run", "--bogus", "-"], 2, "--bogus"),
        (["check", "--runs", "3", "-"], 2, "check takes no --runs"),
        (["profile", "--runs", "0", "-"], 2, "--runs must be from 1"),
        (["run", "-", "-"], 2, "only one file"),
        (["run", "missing.lz"], 1, "missing.lz: cannot read it"),
        (["run", "-"], 1, "takes 1 arguments, but was given 0"),
        (["run", "-", "1.5"], 1, "argument 0 must be float32[s0, 2]"),
        (["check", "-d", "abacus", "-"], 1, "abacus"),
        (["selftest", "-d", "abacus"], 1, "abacus"),
    ],
)
def test_errors_name_their_cause(words, status, message):
    assert message in lazuli(*words, status=status)


def test_a_parse_error_gives_its_place(tmp_path):
    (tmp_path / "bad.lz").write_bytes(TEXT.replace(b"exp", b"exb"))
    assert "bad.lz:4:27: there is no op `exb`" in lazuli("check", tmp_path / "bad.lz", status=1)


def test_every_kind_of_archive_is_an_argument(tmp_path):
    x = np.array([[1, 2], [3, 4]], "float32")
    np.savez_compressed(tmp_path / "x.npz", x)
    save_file({"x": x}, tmp_path / "shard")
    (tmp_path / "model.safetensors.index.json").write_text('{"weight_map": {"x": "shard"}}')
    write_gguf(tmp_path / "x.gguf", {"x": x})
    for name in "x.npz", "x.gguf", "model.safetensors.index.json", "":
        assert lazuli("run", "-", tmp_path / name) == "# float32[2]\n5 25\n"
    (tmp_path / "x.bin").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "a Git LFS pointer" in lazuli("run", "-", tmp_path / "x.bin", status=1)
    assert "a GGUF file" in lazuli("check", tmp_path / "x.gguf", status=1)
    largest = f"lazuli 1\n%0: uint64[] = constant {2**64 - 1}\noutput %0\n"
    assert lazuli("run", "-", input=largest.encode()) == f"# uint64[]\n{2**64 - 1}\n"
