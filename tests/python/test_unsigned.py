"""uint16, uint32 and uint64. PyTorch has few ops for them, so NumPy is the reference."""

import ctypes
import itertools
import operator
import os
import subprocess
import sys

import lazuli
import numpy as np
import pytest
import torch

UNSIGNED = ["uint16", "uint32", "uint64"]
INTEGERS = ["uint8", "int8", "int16", "int32", "int64", *UNSIGNED]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
for_each_dtype = pytest.mark.parametrize("dtype", UNSIGNED)


def edges(dtype):
    """Values around each place where signed arithmetic, or a second rounding, would go wrong."""
    limits = np.iinfo(dtype)
    half = limits.max // 2 + 1
    ties = [half + (half >> digits) + nudge for digits in (24, 53) for nudge in (0, 1)]
    values = [0, 1, 2, 3, 7, 15, 16, 31, 32, 63, 64, half - 1, half, limits.max // 3, limits.max - 1, limits.max]
    return np.array([*values, *ties, limits.min, limits.min // 2], dtype)


def assert_same(tensors, arrays):
    lazuli.sync()
    for tensor, array in zip(tensors, arrays, strict=True):
        np.testing.assert_array_equal(tensor.numpy(), array, strict=True)


@for_each_dtype
def test_pointwise_ops(dtype):
    def results(t, x, y, divisor):
        names = "add sub mul lt le gt ge eq ne and_ or_ xor lshift rshift"
        found = [getattr(operator, name)(x, y) for name in names.split()]
        found += [x // divisor, x % divisor, t.fmod(x, divisor), t.maximum(x, y), t.minimum(x, y), x**y]
        return [*found, -x, ~x, abs(x), t.sign(x), x // 10, x % 7, x >> 3, x.clip(3, 40000), t.where(x < y, x, y)]

    x, y = np.meshgrid(edges(dtype), edges(dtype))
    arrays = x, y, np.maximum(y, 1)
    assert_same(results(lazuli, *map(lazuli.tensor, arrays)), results(np, *arrays))


@for_each_dtype
def test_casts(dtype):
    own = edges(dtype)
    others = [*INTEGERS, "bool", "float16", "float32", "float64", "complex64"]
    assert_same([lazuli.tensor(own).to(getattr(lazuli, o)) for o in others], [own.astype(o) for o in others])
    reals = np.array([0, 0.9, 40000.5, 3e9, 2.0**63, 1e19, 1.8e19])
    reals = reals[reals < np.iinfo(dtype).max]
    sources = [*map(edges, INTEGERS), reals, reals.astype("float32")]
    assert_same([lazuli.tensor(s).to(getattr(lazuli, dtype)) for s in sources], [s.astype(dtype) for s in sources])


@for_each_dtype
def test_reductions_sorting_and_indexing(dtype):
    array = np.random.default_rng(0).choice(edges(dtype), (5, 150))
    x, order = lazuli.tensor(array), np.argsort(array, kind="stable")
    pairs = [
        (x.amax(1), array.max(1)),
        (x.amin(0), array.min(0)),
        (x.argmax(0), array.argmax(0)),
        (x.sum(1), array.sum(1, "int64")),
        (x.cumsum(1), array.cumsum(1, "int64")),
        (x.all(0), array.all(0)),
        (x.sort().indices, order),
        (x.topk(3).values, np.sort(array)[:, :-4:-1]),
        (x.gather(1, lazuli.tensor(order)), np.sort(array)),
        (x @ x.T, array @ array.T),
        (lazuli.nn.functional.max_pool2d(x[None], 3, 1, 1)[0, 0, :1], array[:2, :2].max(keepdims=True)[0]),
    ]
    assert_same(*zip(*pairs))


def test_compiled_kernels_give_the_same():
    command = [sys.executable, "-m", "pytest", "-qx", __file__, "-k", "uint64 and (pointwise or casts)"]
    subprocess.run(command, env=os.environ | {"LAZULI_JIT": "always"}, check=True)


def test_promotion_is_pytorchs_or_else_numpys():
    for first, second in itertools.product(UNSIGNED, [*INTEGERS, "bool", "float16", "float32"]):
        x, y = (lazuli.ones(2, dtype=getattr(lazuli, name)) for name in (first, second))
        if first == "uint64" and second.startswith("int"):
            for op in operator.add, operator.eq, lambda x, y: lazuli.cat([x, y]), lambda x, y: x.where(x > 0, y):
                with pytest.raises(RuntimeError, match="no dtype holds both uint64 and int"):
                    op(x, y)
            continue
        expected = second if "float" in second else np.promote_types(first, second).name
        assert (x + y).dtype == (y * x).dtype == lazuli.cat([x, y]).dtype == getattr(lazuli, expected)
        assert (x * y[0]).dtype == (y.dtype if "float" in second else x.dtype)


@for_each_dtype
def test_a_number_wraps_only_where_pytorch_wraps_it(dtype):
    x, theirs = lazuli.tensor(edges(dtype)), torch.from_numpy(edges(dtype))
    for op, number in itertools.product([operator.mul, operator.eq, operator.xor], [-1, 2**32 + 1, 2**64 - 3]):
        assert op(x, number).tolist() == op(theirs, number).tolist()
    beyond = [-1] if dtype == "uint64" else [-1, np.iinfo(dtype).max + 1, 2**63]
    for op in operator.lt, operator.floordiv, operator.mod, operator.rshift, lazuli.clamp:
        compiled = lazuli.compile(op)
        for number in range(1, 5):
            assert compiled(x, number).tolist() == op(x, number).tolist()
        for f, number in itertools.product([op, compiled], beyond):
            with pytest.raises(RuntimeError, match=f"outside the range of {dtype}"):
                f(x, number)
        with pytest.raises(RuntimeError, match="a 0-d int64 may be outside"):
            op(x, lazuli.tensor(-1))


def test_numbers_above_int64():
    large = 2**64 - 5
    x = lazuli.tensor([large, 1], dtype=lazuli.uint64)
    assert x.tolist() == [large, 1] and x[0].item() == int(x[0]) == large and float(x[0]) == 2.0**64
    assert repr(x) == f"tensor([{large}, 1], dtype=lazuli.uint64)"
    assert (x >= 2**63).tolist() == [True, False]
    assert (lazuli.ones(1) * large).item() == 2.0**64
    assert [lazuli.full((), value, dtype=lazuli.uint64).item() for value in (large, 1e19)] == [large, 10**19]
    for refused in lambda: lazuli.full((), 2**63, dtype=lazuli.int64), lambda: x.narrow(0, x[0], 1):
        with pytest.raises(RuntimeError, match="does not fit"):
            refused()
    for refused in lambda: x.long() < 2**63, lambda: lazuli.where(x > 1, large, 1):
        with pytest.raises(RuntimeError, match="outside the range of int64"):
            refused()
    with pytest.raises(IndexError, match="uint64 index"):
        lazuli.ones(3)[x]
    for refused in lambda: x + 2**64, lambda: x + (-(2**63) - 1), lambda: lazuli.tensor([-1], dtype=lazuli.uint64):
        with pytest.raises(OverflowError):
            refused()


def test_ir_text():
    large = 2**64 - 1
    text = f"lazuli 1\n%0: uint64[2] = input\n%1: uint64[2] = constant {large}\n%2: uint64[2] = sub %1, %0\noutput %2\n"
    program = lazuli.parse_program(text)
    assert f"constant {large}" in program.text
    assert program(lazuli.tensor([0, 7], dtype=lazuli.uint64)).tolist() == [large, large - 7]
    with pytest.raises(ValueError, match="too large"):
        lazuli.parse_program(text.replace(str(large), str(large + 1)))


@for_each_dtype
def test_foreign_ops(dtype):
    c_type = getattr(ctypes, f"c_{dtype}")
    function = ctypes.CFUNCTYPE(c_type, c_type)(lambda x: x - x // 3)
    op = lazuli.foreign(f"two_thirds_{dtype}", f"{dtype}({dtype})", function)
    assert_same([op(lazuli.tensor(edges(dtype)))], [edges(dtype) - edges(dtype) // 3])


@pytest.mark.parametrize("dtype", [name for name in INTEGERS if name != "uint64"])
def test_a_list_is_refused_where_pytorch_refuses_it(dtype):
    def outcome(library, data):
        try:
            return library.tensor(data, dtype=getattr(library, dtype)).tolist()
        except (RuntimeError, TypeError) as error:
            return type(error)

    for value in (-1, -200, -300, 300, 70000, 2**33, -(2**33), 300.0, -1.0, 1e30, float("nan"), float("inf"), 1j):
        for data in (value, [[1, value], [2, 3]]):
            assert outcome(lazuli, data) == outcome(torch, data), data
