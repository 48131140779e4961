"""Collectives between two ranks on one machine, and the training example. Run as a script, this is one rank."""

import os
import re
import subprocess
import sys
from pathlib import Path

import lazuli as lz
import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
TRAIN = Path(lz.__file__).parents[2] / "examples" / "train"


def run(*command, ranks=0):
    """This launcher opens no network port. The ranks talk through shared memory, and each has one thread."""
    launcher = ["mpiexec.gforker", "-n", str(ranks)] if ranks else []
    settings = {"UCX_TLS": "self,sm", "FI_PROVIDER": "shm", "OMP_NUM_THREADS": "1"} if ranks else {}
    done = subprocess.run([*launcher, *command], env=os.environ | settings, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def be_a_rank():
    dist = lz.distributed
    dist.init_process_group()
    rank = dist.get_rank()
    assert dist.get_world_size() == 2

    grid = lz.arange(6.0).view(2, 3) * (rank + 1)
    mixed = [grid.t()[1:], lz.tensor([200, rank], dtype=lz.uint8), lz.tensor([False, rank == 1]), lz.zeros(0)]
    mixed += [lz.tensor(1.5, dtype=lz.bfloat16), lz.tensor([1 + 2j]) * rank]
    dist.all_reduce(mixed)
    assert grid.tolist() == [[0, 3, 6], [3 * (rank + 1), 12, 15]]
    assert [t.tolist() for t in mixed[1:]] == [[144, 1], [False, True], [], 3, [1 + 2j]]

    for op, expected in {"mean": [0.5, np.nan], "max": [1, np.nan], "min": [0, np.nan]}.items():
        x = lz.tensor([float(rank), [5.0, np.nan][rank]])
        dist.all_reduce(x, op)
        np.testing.assert_array_equal(x.numpy(), expected)

    for bits in 16, 32, 64:
        top = 2 ** (bits - 1)
        for op, expected in {"sum": [top + 6, 0], "max": [top + 1, top], "min": [5, top]}.items():
            x = lz.tensor([[5, top + 1][rank], top], dtype=getattr(lz, f"uint{bits}"))
            dist.all_reduce(x, op)
            assert x.tolist() == expected

    stacks = dist.all_gather([lz.tensor(rank), lz.full((1, 2), rank + 0.5), lz.tensor([rank + 7])])
    assert [t.tolist() for t in stacks] == [[0, 1], [[[0.5, 0.5]], [[1.5, 1.5]]], [[7], [8]]]
    x = lz.full((2,), rank + 3)
    dist.broadcast(x, 1)
    assert x.tolist() == [4, 4]

    with pytest.raises(RuntimeError, match="ranks differ"):
        dist.all_reduce(lz.ones(rank + 1))
    with pytest.raises((RuntimeError, IndexError), match=["another rank", "not one of the ranks"][rank]):
        dist.broadcast(x, 2 * rank)
    with pytest.raises((RuntimeError, IndexError), match=["another rank", "range"][rank]):
        dist.all_reduce([x, x.index_select(0, lz.tensor([9]) * rank)])
    with pytest.raises(RuntimeError, match="inside a transform"):
        lz.func.grad(lambda y: dist.all_reduce(y))(lz.ones(()))
    dist.all_reduce(x)
    assert x.tolist() == [8, 8]
    dist.destroy_process_group()
    print("finished")


def test_collectives():
    assert run(sys.executable, __file__, ranks=2).count("finished") == 2


def test_mpi_is_not_loaded_until_asked_for():
    with pytest.raises(RuntimeError, match="has not joined"):
        lz.distributed.all_reduce(lz.ones(1))
    assert "libmpi" not in run(sys.executable, "-c", "import lazuli; print(open('/proc/self/maps').read())")


HOST_STARTS_MPI = """
import ctypes, os, pytest, lazuli as lz
from concurrent.futures import ThreadPoolExecutor
mpi, dist = ctypes.CDLL("libmpi.so.12", ctypes.RTLD_GLOBAL), lz.distributed
FUNNELED, level = 1, ctypes.c_int()
assert mpi.MPI_Init_thread(None, None, FUNNELED, ctypes.byref(level)) == 0 and level.value == FUNNELED
other = ThreadPoolExecutor(1).submit
assert "MPI_THREAD_FUNNELED" in str(other(dist.init_process_group).exception())
dist.init_process_group()
assert "MPI_THREAD_FUNNELED" in str(other(dist.all_reduce, lz.ones(1)).exception())
assert "MPI_THREAD_FUNNELED" in str(other(dist.destroy_process_group).exception())
assert other(dist.get_world_size).result() == 1
if not (child := os.fork()):
    os._exit(not pytest.raises(RuntimeError, dist.all_reduce, lz.ones(1)).match("fork"))
assert os.waitpid(child, 0)[1] == 0
dist.all_reduce(lz.ones(1))
assert mpi.MPI_Finalize() == 0
pytest.raises(RuntimeError, dist.all_reduce, lz.ones(1)).match("MPI has ended")
dist.destroy_process_group()
pytest.raises(RuntimeError, dist.init_process_group).match("MPI has ended")
"""


def test_mpi_that_the_host_starts_and_ends():
    run(sys.executable, "-c", HOST_STARTS_MPI, ranks=1)


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    run(sys.executable, ROOT / "examples" / "export_digits.py", folder)
    return folder


def column(output, name):
    return np.array(re.findall(rf"{name} ([\d.]+)", output), dtype=float)


def test_training_follows_pytorch(digits):
    import torch
    import torch.nn.functional as F
    from safetensors.torch import load_file

    run(TRAIN, "--data", digits, "--steps", "0", "--save", digits / "start.safetensors")
    w = {name: t.requires_grad_() for name, t in load_file(digits / "start.safetensors").items()}
    images, labels = (torch.from_numpy(np.load(digits / f"train_{name}.npy")) for name in ("images", "labels"))
    optimizer, expected = torch.optim.SGD(w.values(), lr=0.05, momentum=0.9), []
    for step in range(200):
        rows = slice(start := step * 64 % len(images), start + 64)
        loss = F.cross_entropy(
            F.linear(F.linear(images[rows], w["w1"], w["b1"]).relu(), w["w2"], w["b2"]), labels[rows]
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        expected.append(loss.item())
    losses = column(run(TRAIN, "--data", digits, "--steps", "200", "--report", "1"), "loss")
    np.testing.assert_allclose(losses, expected, rtol=1e-3, atol=1e-5)


def test_two_ranks_match_one(digits):
    command = TRAIN, "--data", digits, "--steps", "200", "--report", "1"
    alone, shared = column(run(*command), "loss"), column(run(*command, "--parallel", ranks=2), "loss")
    assert len(alone) == 200
    np.testing.assert_allclose(shared, alone, rtol=1e-3, atol=1e-5)


def test_training_is_accurate_in_flat_memory(digits):
    output = run(TRAIN, "--data", digits, "--steps", "15000", "--report", "5000")
    first, _, last = column(output, "memory")
    assert last - first < 512
    assert column(output, "accuracy")[0] > 95


if __name__ == "__main__":
    be_a_rank()
