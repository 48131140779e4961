"""view(dtype): the same bytes as another dtype, read and written as in PyTorch."""

import itertools
import os
import subprocess
import sys

import lazuli
import numpy as np
import pytest
import torch

DTYPES = "uint8 int16 float16 bfloat16 uint32 float32 int64 float64 complex64 complex128".split()
PARTS = {
    "all": lambda x: x,
    "rows": lambda x: x[1:],
    "element": lambda x: x[2, 3],
    "column": lambda x: x[:, 1],
    "every third": lambda x: x[::2, 1::3].T,
}


def random_bytes(seed, count):
    """Half have a full exponent, so that floats are often NaNs of every kind, whose bits must survive."""
    random = np.random.default_rng(seed)
    return np.where(
        random.random(count) < 0.5, random.integers(0, 256, count), random.choice([0x7F, 0xFC, 0xFF], count)
    )


def storage(t, dtype, seed=0, shape=(3, -1), count=3 * 64):
    """A tensor whose storage has this dtype."""
    data = random_bytes(seed, count).astype("uint8")
    return t.tensor(data).view(getattr(t, dtype)).view(shape).clone()


def bytes_of(t, x):
    return x.clone(memory_format=t.contiguous_format).view(-1).view(t.uint8).tolist()


@pytest.mark.parametrize("stored", DTYPES)
def test_reads_keep_every_bit(stored):
    def results(t):
        x = storage(t, stored)
        views = [part(x.view(getattr(t, dtype))) for dtype in DTYPES for part in PARTS.values()]
        return [(v.shape, v.stride(), v.storage_offset(), bytes_of(t, v)) for v in views]

    assert results(lazuli) == results(torch)


@pytest.mark.parametrize("stored", DTYPES)
def test_writes_reach_the_storage(stored):
    def result(t, dtype, part):
        x = storage(t, stored)
        before = x.clone()
        part(x.view(getattr(t, dtype))).copy_(part(storage(t, dtype, seed=1)))
        return bytes_of(t, x), bytes_of(t, before)

    for dtype, (name, part) in itertools.product(DTYPES, PARTS.items()):
        assert result(lazuli, dtype, part) == result(torch, dtype, part), (dtype, name)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_16_bit_float_is_computed_with(dtype):
    bits = np.arange(2**16).astype("uint16")
    for source in bits, bits.view("uint8"), bits.view("int64"):
        found, expected = (t.tensor(source).view(getattr(t, dtype)).float() for t in (lazuli, torch))
        np.testing.assert_array_equal(found.numpy(), expected.numpy())
    again = found.to(getattr(lazuli, dtype)).view(lazuli.uint16) + 0
    is_number = ~np.isnan(expected.numpy())
    np.testing.assert_array_equal(again.numpy()[is_number], bits[is_number])


def test_compiled_kernels_give_the_same():
    command = [sys.executable, "-m", "pytest", "-qx", __file__, "-k", "every_16_bit or fuses"]
    subprocess.run(command, env=os.environ | {"LAZULI_JIT": "always"}, check=True)


@pytest.mark.parametrize(("stored", "dtype"), [("uint8", "float32"), ("float32", "int16"), ("float16", "int16")])
def test_it_fuses_with_its_readers(stored, dtype):
    x = storage(lazuli, stored).eval()
    before = lazuli.counters()["kernels"]
    view = x.view(getattr(lazuli, dtype))
    assert view.shares_storage(x)
    found = (view[:, 1:] > 3).tolist()
    assert lazuli.counters()["kernels"] == before + 1
    assert found == (storage(torch, stored).view(getattr(torch, dtype))[:, 1:] > 3).tolist()


def test_lent_memory_is_written_in_place():
    array = np.ones(4, "float32")
    lazuli.from_numpy(array).view(lazuli.int32)[1:3] += 1 << 23
    lazuli.from_numpy(array).view(dtype=lazuli.uint8)[-1] = 0xBF
    lazuli.sync()
    assert array.tolist() == [1, 2, 2, -1]


def test_bools():
    x = lazuli.tensor([0, 2, 1, 0], dtype=lazuli.uint8)
    assert x.view(lazuli.bool).tolist() == [False, True, True, False]
    x.view(lazuli.bool)[0] = True
    assert x.tolist() == [1, 2, 1, 0]
    flags = x > 0
    assert flags.view(lazuli.int32).item() == 0x010101
    with pytest.raises(RuntimeError, match="holds only 0 and 1"):
        flags.view(lazuli.uint8).fill_(2)


def test_programs(tmp_path):
    def step(x, position):
        x.view(lazuli.uint8)[position] = 0x40
        return x.view(lazuli.int16)[position] + x.view(lazuli.float64)[0].sign()

    compiled = lazuli.compile(step)
    x, y = lazuli.arange(8.0), lazuli.arange(8.0)
    for position in 3, 7, 6, 11, 0, 15, 2:
        assert compiled(x, position).item() == step(y, position).item()
        assert x.tolist() == y.tolist()

    halves = lazuli.tensor([0, 0x3C, 0, 0xC0], dtype=lazuli.uint8).view(lazuli.float16)
    lazuli.save_program(lambda x: (x * halves).view(lazuli.int16), (halves.clone(),), tmp_path / "program")
    assert lazuli.load_program(tmp_path / "program")(halves).tolist() == [0x3C00, 0x4400]


def test_transforms():
    def results(t):
        x = t.arange(1.0, 13.0).view(3, 4)
        gradient = t.func.grad(lambda x: (x * x.view(t.float32) * x.view(t.int32).sign()).sum())
        mapped = [t.vmap(lambda row, dtype=dtype: row.view(dtype))(x) for dtype in (t.uint8, t.int32, t.int64)]
        of_view = t.func.grad(lambda x: x.square().sum())(x.view(t.uint8).clone().view(t.float32))
        return [y.tolist() for y in (gradient(x), of_view, *mapped)]

    assert results(lazuli) == results(torch)
    with pytest.raises(RuntimeError, match="not a multiple of 8"):
        lazuli.vmap(lambda row: (row * 2)[:2].view(lazuli.int64))(lazuli.ones(2, 3))


@pytest.mark.parametrize("dtype", ["uint8", "int32", "int64", "complex64"])
def test_a_mapped_view_still_aliases_the_argument(dtype):
    def result(t):
        x = t.arange(48.0).view(2, 3, 8)
        view = t.vmap(lambda block: block.view(getattr(t, dtype))[1:, 1], in_dims=1)(x[:, 1:, 2:6])
        view.fill_(3)
        return x.tolist(), view.shape, view.storage_offset()

    assert result(lazuli) == result(torch)


def test_what_pytorch_refuses_is_refused():
    for words, make in [
        ("stride 1", lambda t, x: x.T.view(t.uint8)),
        ("stride 1", lambda t, x: x[0, 0].view(t.uint8)),
        ("last size must be a multiple of 2", lambda t, x: x.view(t.int64)),
        ("offset must be", lambda t, x: x[0, 1:3].view(t.int64)),
        ("other stride must be", lambda t, x: x[:, :2].view(t.int64)),
        ("conjugated", lambda t, x: (x * 1j).conj().view(t.int64)),
    ]:
        for t in lazuli, torch:
            with pytest.raises(RuntimeError, match=words if t is lazuli else None):
                make(t, t.ones(2, 3))
    for arguments in {}, {"size": (1,), "dtype": lazuli.int32}:
        with pytest.raises(TypeError, match="either a size or a dtype"):
            lazuli.ones(1).view(**arguments)
