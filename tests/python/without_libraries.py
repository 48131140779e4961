"""What test_install.py asks of a build without oneDNN, OpenBLAS and OpenCL. It runs pytest on this file there."""

import lazuli
import numpy as np
import pytest
import torch
from mode_runner import CASES, SEEDS, outcome
from outcomes import REFUSALS, compare

pytestmark = pytest.mark.filterwarnings("ignore")

FLOATS = ["float16", "bfloat16", "float32", "float64"]
DTYPES = [*FLOATS, "complex64", "complex128", "int8", "uint8", "int16", "int32", "int64"]


@pytest.mark.parametrize("name", CASES)
def test_conformance(name):
    for seed in SEEDS:
        if name.endswith("_is_refused"):
            with pytest.raises(REFUSALS):
                outcome(lazuli, name, seed)
        else:
            compare(outcome(lazuli, name, seed), outcome(torch, name, seed))


def check_exact(function, dtype, *shapes):
    """Small whole factors make every sum exact, whatever its order."""
    r = np.random.default_rng(0)
    arrays = [r.integers(0 if dtype == "uint8" else -1, 2, shape).astype(np.float64) for shape in shapes]
    if dtype.startswith("complex"):
        arrays = [a + 1j * r.permuted(a) for a in arrays]
    wanted = function(torch, *map(torch.tensor, arrays))
    wanted = wanted if dtype in FLOATS or wanted.is_complex() else wanted.long()
    got = function(lazuli, *(lazuli.tensor(a).to(getattr(lazuli, dtype)) for a in arrays))
    assert got.dtype == getattr(lazuli, dtype)
    assert got.tolist() == wanted.to(getattr(torch, dtype)).tolist()


@pytest.mark.parametrize("dtype", DTYPES)
def test_products_of_every_dtype(dtype):
    for rows in 1, 5, 70, 83, 97:  # the last two get a plan for any number of rows
        check_exact(lambda t, a, b: a @ b, dtype, (rows, 200), (200, 150))
        check_exact(lambda t, a, b: a.t() @ b.t(), dtype, (200, rows), (150, 200))
        check_exact(lambda t, a, b: a @ b.transpose(1, 2), dtype, (3, rows, 48), (3, rows + 20, 48))
    check_exact(lambda t, a, b: a @ b, dtype, (40, 0), (0, 50))


@pytest.mark.parametrize("dtype", FLOATS)
def test_convolutions(dtype):
    for size, stride in (12, 1), (15, 2), (17, 2):
        check_exact(
            lambda t, x, w, stride=stride: t.nn.functional.conv2d(x, w, stride=stride, padding=1),
            dtype,
            (2, 16, size, size),
            (24, 16, 3, 3),
        )


def test_it_multiplies_with_its_own_kernels():
    before = lazuli.counters()["tiled_calls"]
    check_exact(lambda t, a, b: a @ b, "float32", (128, 256), (256, 192))
    counts = lazuli.counters()
    assert counts["tiled_calls"] > before and counts["blas_calls"] == counts["onednn_calls"] == 0


def test_a_factorisation_is_refused_by_name_and_nothing_else_is_lost():
    other = lazuli.ones(3) + 1
    with pytest.raises(RuntimeError, match="cholesky.*OpenBLAS"):
        lazuli.linalg.cholesky(lazuli.eye(40)).tolist()
    assert other.tolist() == [2, 2, 2]


def test_opencl_is_refused_by_name():
    with pytest.raises(RuntimeError, match="built without OpenCL"):
        lazuli.ones(1, device="opencl:0")
