"""What the Python module adds to lazuli.h: conversions, indexing, errors, lifetimes and threads."""

import gc
import itertools
import sys
import threading
import weakref

import lazuli
import numpy as np
import pytest
import torch
from op_table import ALL
from outcomes import assert_same


def on_both(f):
    assert_same(f(lazuli), f(torch))


# ---- Data in and out ----

DATA = [3, 2.5, True, 1j, [], [[], []], [1, 2.5], [[True], [False]], [(1, 2), [3, 4]], range(3), [2**62 + 1], [1, 2j]]
DATA += [np.float32(2), np.arange(6).reshape(2, 3).T, np.arange(6.0)[::-2], np.zeros((0, 3), "int8"), [np.float64(0.1)]]


@pytest.mark.parametrize("data", DATA, ids=repr)
def test_tensor_infers_shape_and_dtype(data):
    assert_same(lazuli.tensor(data), torch.tensor(data.copy() if isinstance(data, np.ndarray) else data))


@pytest.mark.parametrize("dtype", ALL)
def test_each_dtype_goes_in_and_comes_out(dtype):
    x, y = (t.tensor([[0, 1.5], [100, 3]], dtype=getattr(t, dtype)) for t in (lazuli, torch))
    assert repr(x.tolist()) == repr(y.tolist())
    assert repr(x[0, 1].item()) == repr(y[0, 1].item())
    assert (x.element_size(), x.is_floating_point(), x.dtype.is_complex) == (
        y.element_size(),
        y.is_floating_point(),
        y.is_complex(),
    )


def test_bad_data_is_refused():
    endless = []
    endless.append(endless)
    for data in ([[1], [2, 3]], [1, [2]], [[1], 2], [[], [1]], [[1], []], endless):
        with pytest.raises(ValueError):
            lazuli.tensor(data)
    for data in ("ab", [None], np.zeros(2, "longdouble"), np.array([None])):
        with pytest.raises(TypeError):
            lazuli.tensor(data)
    with pytest.raises(OverflowError):
        lazuli.tensor([2**64])


def test_tensor_copies_and_numpy_shares():
    array = np.ones(3)
    x = lazuli.tensor(array)
    array[0] = 5
    out = x.numpy()
    x.add_(1)
    assert (x.tolist(), out.tolist(), np.asarray(x, "int32").tolist()) == ([2, 2, 2], [2, 2, 2], [2, 2, 2])


def test_from_numpy_lends_until_the_last_view_is_gone():
    array = np.zeros((3, 4))
    column = lazuli.from_numpy(array.T)[1]
    column += 2
    assert array[:, 1].tolist() == [2, 2, 2] and column.stride() == (4,)
    alive = weakref.ref(array)
    del array
    assert alive() is not None
    del column
    assert alive() is None


def test_end_loan_moves_to_a_copy():
    array = np.zeros(2)
    x = lazuli.from_numpy(array).add_(1)
    x.end_loan()
    x.add_(1)
    assert (x.tolist(), array.tolist()) == ([2, 2], [1, 1])


def test_conversions_to_numbers():
    x = lazuli.tensor([2.75])
    assert (bool(x), int(x), float(x), complex(x), f"{x[0]:.1f}") == (True, 2, 2.75, 2.75 + 0j, "2.8")
    assert "abc"[lazuli.tensor(1)] == "b"
    with pytest.raises(TypeError):
        "abc"[x]
    with pytest.raises(RuntimeError):
        bool(lazuli.ones(2))
    with pytest.raises(TypeError):
        len(x[0])


def test_repr():
    assert repr(lazuli.tensor([[1.0, 2.5], [3.0, -4.0]])) == "tensor([[1., 2.5],\n        [3., -4.]])"
    assert repr(lazuli.tensor(3, dtype=lazuli.int8)) == "tensor(3, dtype=lazuli.int8)"
    assert repr(lazuli.arange(2000)) == "tensor([0, 1, 2, ..., 1997, 1998, 1999])"
    assert repr(lazuli.nested.nested_tensor([[1], [2, 3]])) == "nested_tensor([\n  [1],\n  [2, 3]\n])"


def test_files(tmp_path):
    x = lazuli.arange(6.0).view(2, 3).t()
    lazuli.save_npy(x, tmp_path / "x.npy")
    lazuli.save_safetensors({"é": x}, tmp_path / "x.safetensors", {"by": "test"})
    assert np.load(tmp_path / "x.npy").tolist() == lazuli.load_npy(tmp_path / "x.npy").tolist() == x.tolist()
    assert lazuli.load_safetensors(tmp_path / "x.safetensors")["é"].equal(x)
    assert [lazuli.safetensors_metadata(tmp_path / "x.safetensors", key) for key in ("by", "no")] == ["test", None]
    with pytest.raises(OSError):
        lazuli.load_npy(tmp_path / "absent.npy")
    with pytest.raises(ValueError):
        lazuli.load_npy(tmp_path / "x.safetensors")


# ---- Spellings ----


def test_operators():
    def f(t):
        x, n = t.tensor([1.5, -2.0]), t.tensor([5, -3])
        floats = [2 - x, 2 / x, 2**x, 7 // x, 7 % x, -x, +x, abs(x), x @ x, np.float32(2) * x, x + np.int64(1), 1 < x]
        return floats, [~n, n & 6, 6 | n, n ^ n, n << 1, n >> 1, n // 2, n == 5, n + True]

    on_both(f)
    assert (lazuli.ones(1) == None) is False  # noqa: E711
    with pytest.raises(TypeError):
        lazuli.ones(1) + "a"


def test_other_spellings():
    def f(t):
        x = t.arange(24.0).view(2, 3, 4)
        views = [x.mT, x[0].T, x.view((6, 4)), x.view_as(x.mT), x[0, 0].expand_as(x), x.swapaxes(0, 1), list(x), len(x)]
        casts = [
            x.long(),
            x.half(),
            x.bool(),
            x.to("cpu", t.int8),
            x.to(x.int()),
            x.type_as(x.double()),
            x.to(dtype=t.int16),
        ]
        others = [
            x.max(x.flip(0)),
            x.where(x > 3, -x),
            x.argsort(descending=True),
            t.arange(end=3),
            t.nonzero(x % 5 == 0),
        ]
        return (
            views,
            casts,
            others,
            t.einsum("ij,jk", [x[0], x[0].T]),
            x.split(1, 2),
            t.arange(40).unbind(),
            t.zeros([1] * 9),
        )

    on_both(f)


def test_an_op_that_changes_nothing_returns_its_tensor():
    x, out = lazuli.ones(2), lazuli.empty(2)
    assert x.add_(1) is x and x.exp_() is x and x.contiguous() is x and x.to(lazuli.float32) is x
    assert lazuli.exp(x, out=out) is out
    assert x[:] is not x and not x.to(copy=True).shares_storage(x)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: x.sum(0, 1, 2),
        lambda x: x.sum(axes=0),
        lambda x: x.sum(0, dim=0),
        lambda x: x.sum(0.5),
        lambda x: x.transpose(0),
        lambda x: x.transpose(0, None),
        lambda x: x.exp(out=x),
        lambda x: lazuli.exp(x, out=1),
        lambda x: lazuli.cat([x, 1]),
        lambda x: lazuli.zeros(2, dtype="float32"),
        lambda x: lazuli.Tensor(),
    ],
)
def test_a_bad_call_is_a_type_error(call):
    with pytest.raises(TypeError):
        call(lazuli.ones(2, 2))


# ---- Indexing ----

KEYS = """1; -1, 2; ...; None; ..., 1; :, None, 1:; 1:, ..., ::2; -9:9; (); np.int64(1); True; False; 0, [2, 0]
[1, 0, 1]; []; :, [-1, 0]; [0, 1], :, [3, 1]; :, [[0], [2]], [1, 3]; ..., t.tensor([[0, 1], [3, 2]]); t.tensor(1)
np.array([1, 0]), 1:; x > 10; x[..., 0] > 10; :, x[0] > 5; x < 0; [True, False], :, [0]; None, [1]"""


@pytest.mark.parametrize("key", [key.strip() for key in KEYS.replace("\n", ";").split(";")])
def test_indexing(key):
    def f(t):
        names = {"t": t, "np": np, "x": t.arange(24.0).view(2, 3, 4)}
        names |= {"y": names["x"].clone(), "z": names["x"].permute(2, 1, 0).contiguous().permute(2, 1, 0)}
        exec(f"got = x[{key}]; y[{key}] = -1; z[{key}] = got * 2", names)
        return names["got"], names["y"], names["z"]

    on_both(f)


@pytest.mark.parametrize(
    "key", ["2", "0, 0, 0", "..., ...", "0.5", "'a'", "[0.5]", "[True]", "[2]", "[0], [3]", "[-3], [0]"]
)
def test_a_bad_index_is_an_index_error(key):
    with pytest.raises(IndexError):
        eval(f"x[{key}].tolist()", {"x": lazuli.ones(2, 3)})


@pytest.mark.parametrize("key", ["mask", "mask.numpy()", "mask[0]", ":, mask", "[0], mask"])
@pytest.mark.parametrize("statement", ["x[{}]", "x[{}] = 0"])
def test_a_uint8_index_is_refused(statement, key):
    with pytest.raises(IndexError, match="uint8 index"):
        exec(statement.format(key), {"x": lazuli.ones(2, 2), "mask": lazuli.tensor([1, 0], dtype=lazuli.uint8)})


@pytest.mark.parametrize(
    ("key", "index", "dim"),
    [
        ("[-3]", -3, 0),
        (":, [0, -7]", -7, 1),
        ("[0], [-4]", -4, 1),
        ("[1], [-4]", -4, 1),
        ("[0], [3]", 3, 1),
        ("[2], [-3]", 2, 0),
        ("[-3], [0]", -3, 0),
        ("[2**63 - 1], [2]", 2**63 - 1, 0),
        ("[True, False], [4]", 4, 1),
        ("t([0, 1]), [[0], [5]]", 5, 1),
        ("t([0, -3])", -3, 0),
        ("1, [3]", 3, 1),
        ("[1], 3", 3, 1),
        ("t(2), [0]", 2, 0),
    ],
)
@pytest.mark.parametrize("statement", ["x[{}].tolist()", "x[{}] = 0; x.tolist()"])
def test_an_index_error_names_the_index_as_written(statement, key, index, dim):
    x = lazuli.ones(2, 3).eval()
    with pytest.raises(IndexError, match=f"index {index} is out of range for dimension {dim} of size {x.size(dim)}$"):
        exec(statement.format(key), {"x": x, "t": lazuli.tensor})
    assert x.tolist() == [[1] * 3] * 2


@pytest.mark.parametrize("compiles", [False, True])
def test_each_of_several_index_tensors_is_checked(compiles):
    x = lazuli.arange(6).view(2, 3).eval()
    take = (lazuli.compile if compiles else lambda f: f)(lambda i, j: x[i, j])
    for i, j in itertools.product([*range(-5, 5), -(2**63), 2**63 - 1], repeat=2):
        key = lazuli.tensor([i]), lazuli.tensor([j])
        faults = [(index, dim, size) for index, dim, size in [(i, 0, 2), (j, 1, 3)] if not -size <= index < size]
        if not faults:
            assert take(*key).tolist() == [i % 2 * 3 + j % 3]
            continue
        messages = ("index {} is out of range for dimension {} of size {}$".format(*fault) for fault in faults)
        with pytest.raises(IndexError, match="|".join(messages)):
            take(*key).tolist()


@pytest.mark.parametrize("count", [1, 2, 3])
def test_each_index_takes_two_kernels(count):
    x, key = lazuli.rand(4, 4, 4), tuple(lazuli.tensor([1, -2]) for _ in range(count))
    lazuli.sync()
    before = lazuli.counters()["kernels"]
    x[key].eval()
    assert lazuli.counters()["kernels"] - before == 2 * count + 1  # the positions and their checks, and the gather


@pytest.mark.parametrize("key", ["0", "[0]", "y == 0", "[0], [1]", ":, [True, False]"])
def test_an_assigned_number_must_fit(key):
    def f(t):
        names = {"y": t.zeros(2, 2, dtype=t.uint8)}
        with pytest.raises(RuntimeError, match=r"does not fit in uint8|without overflow"):
            exec(f"y[{key}] = 300", names)
        exec(f"y[{key}] = 255", names)
        return names["y"]

    on_both(f)


def test_assignment_takes_lists_and_leading_ones():
    x = lazuli.zeros(2, 2)
    x[0] = [1, 2]
    x[1] = lazuli.ones(1, 1, 2)
    x[:, 0] += 3
    assert x.tolist() == [[4, 2], [4, 1]]


# ---- Errors, lifetimes and threads ----


def test_errors_are_raised_at_the_call_and_only_once():
    x = lazuli.ones(2, 3)
    with pytest.raises(RuntimeError, match="mm"):
        x.mm(x)
    with pytest.raises(IndexError):
        x.sum(2)
    for write in (x.add_, x.pow_, x.__imul__, lambda y: x.__setitem__(0, y), lambda y: lazuli.neg(y, out=x)):
        with pytest.raises(RuntimeError):
            write(lazuli.ones(5))
        lazuli.sync()
    with pytest.raises(ValueError, match="trunc"):
        x.div(2, rounding_mode="up")
    assert x.tolist() == [[1, 1, 1], [1, 1, 1]]


def test_a_dropped_tensor_frees_its_memory():
    lazuli.sync()
    gc.collect()
    before = lazuli.counters()["live_bytes"]
    x = lazuli.tensor(np.zeros(1 << 20, "uint8"))
    assert lazuli.counters()["live_bytes"] >= before + (1 << 20)
    del x
    assert lazuli.counters()["live_bytes"] == before


def test_calls_leak_no_references():
    x, sizes = lazuli.ones(4), [2, 2]
    compiled = lazuli.compile(lambda tree: {"y": tree[0] + 1})

    def calls():
        x.view(sizes).max(0), x[1:], x[[0]], compiled([x]), lazuli.func.grad(lazuli.sum)(x), x.tolist(), x.numpy()

    for _ in range(300):
        calls()
    gc.collect()
    before = sys.getrefcount(x), sys.getrefcount(sizes), sys.getallocatedblocks()
    for _ in range(500):
        calls()
    gc.collect()
    assert (sys.getrefcount(x), sys.getrefcount(sizes)) == before[:2]
    assert sys.getallocatedblocks() - before[2] < 250


def test_dump_runs_nothing():
    y = lazuli.tensor([1.0, 2.0]).exp()
    before = lazuli.counters()["kernels"]
    assert "exp" in lazuli.dump(y) and "digraph" in lazuli.dump([y], stage="dot")
    assert lazuli.counters()["kernels"] == before


def test_devices():
    assert lazuli.ones(1, device="cpu").device == "cpu"
    with pytest.raises(RuntimeError):
        lazuli.set_default_device("abacus")


def test_another_thread_waits_for_a_callback_to_end():
    events, inside = [], threading.Event()

    def other():
        inside.wait()
        events.append(lazuli.rand(2).shape)  # inside the vmap, this would be refused

    def f(x):
        inside.set()
        thread.join(0.05)
        events.append("callback")
        return x * 2

    thread = threading.Thread(target=other)
    thread.start()
    assert lazuli.vmap(f)(lazuli.ones(3)).tolist() == [2, 2, 2]
    thread.join()
    assert events == ["callback", (2,)]
