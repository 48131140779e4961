"""usage: kinds.py [CASE ...]

Runs every kind of kernel on LAZULI_DEVICE, at sizes small enough for a simulator, and compares with NumPy. Prints the
counters as JSON. NumPy is the reference here because a process that loads PyTorch takes seconds to start.
"""

import json
import sys

import lazuli as lz
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

F = lz.nn.functional
CASES = {}
rng = np.random.default_rng(0)


def case(function):
    CASES[function.__name__] = function
    return function


def normal(*shape, dtype="float32"):
    array = rng.standard_normal(shape).astype(dtype)
    return array, lz.tensor(array)


def integers(low, high, *shape, dtype="int64"):
    array = rng.integers(low, high, shape).astype(dtype)
    return array, lz.tensor(array)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return e / e.sum(-1, keepdims=True)


# A case yields pairs of a tensor and the array that it must equal. They are computed together.


@case
def maps():
    (a, x), (b, y) = normal(37, 50), normal(50)
    yield (x * y + 0.25).tanh() - (x * 1e5).sin() * 0, np.tanh(a * b + 0.25)
    c, z = normal(3, 45, 33)
    yield z.permute(2, 0, 1).flip(1).contiguous(), c.transpose(2, 0, 1)[:, ::-1]
    yield (x[:, :7].to(lz.float16) * 3).float(), (a[:, :7].astype("float16") * 3).astype("float32")
    h, half = normal(70, dtype="float16")
    yield half + half, h + h
    i, n = integers(-(2**31), 2**31, 99, dtype="int32")
    yield n * n // 7 + (n > 0), i * i // 7 + (i > 0)


@case
def unsigned_integers():
    for dtype in "uint16", "uint32", "uint64":
        (a, x), (b, y) = (integers(-(2**63), 2**63, 70, dtype=dtype) for _ in range(2))
        yield lz.where(x < y, x >> 3, x // ((y >> 2) + 1)), np.where(a < b, a >> 3, a // ((b >> 2) + 1))
        yield x.float() - x.amax().float(), a.astype("float32") - a.max().astype("float32")
        yield x.sort().values, np.sort(a)


@case
def views_as_other_dtypes():
    a, x = integers(0, 2**16, 6, 8, dtype="uint16")
    yield x.view(lz.float16).T.contiguous().view(lz.uint8) + 1, a.T.copy().view("uint8") + 1
    yield (x & 0xBFFF).view(lz.float16).float(), (a & 0xBFFF).view("float16").astype("float32")
    x.view(lz.int32)[:, 1] += 1
    a.view("int32")[:, 1] += 1
    yield x, a


@case
def ops_that_widen_where_they_can():
    yield lz.arange(0.5, 9, 0.25), np.arange(0.5, 9, 0.25, dtype="float32")
    yield lz.logspace(0, 2, 5), np.logspace(0, 2, 5, dtype="float32")
    a, x = normal(9)
    yield lz.compile(lambda x, rate: x * (1 - (-rate) ** 2))(x, 0.5), a * 0.75


@case
def writes():
    a, x = normal(20, 30)
    x[2:9, ::3] *= 2
    x[:, 1:] += x[:, :-1]
    a[2:9, ::3] *= 2
    a[:, 1:] += a[:, :-1].copy()
    yield x, a


@case
def reductions():
    a, x = normal(5, 700)
    yield x.softmax(-1), softmax(a)
    b, y = normal(90, 40)
    yield y.sum(0), b.sum(0)
    yield y.argmax(1), b.argmax(1)
    c, z = normal(6, 5, 20, 3)
    yield z.amin((0, 2)), c.min((0, 2))
    d = rng.standard_normal((3, 300)).astype("float32")
    d[1, 123] = np.nan
    yield lz.tensor(d).amax(1), d.max(1)
    yield lz.zeros(4, 0).sum(1), np.zeros(4, "float32")


@case
def two_stage_reductions():
    a, x = integers(-9, 9, 70001, dtype="float32")
    yield x.sum(), a.sum()
    b, y = integers(-9, 9, 18000, 3, dtype="int32")
    yield y.amax(0) + y.sum(0), b.max(0) + b.sum(0)


@case
def scans():
    a, x = integers(-9, 9, 2, 1001, dtype="float32")
    yield x.cumsum(1), a.cumsum(1)
    b, y = integers(-9, 9, 9, 40)
    yield y.cumsum(0), b.cumsum(0)


@case
def gathers_and_scatters():
    (a, x), (i, index), (b, y) = normal(11, 20), integers(0, 11, 80), normal(80, 20)
    yield F.embedding(index, x), a[i]
    total = a.copy()
    np.add.at(total, i, b)
    yield x.clone().index_add_(0, index, y), total


@case
def packed_weights():
    (q, integer), (s, scales) = integers(-16, 16, 20, 2, 32), integers(1, 4, 20, 2, 1, dtype="float32")
    weight, values = lz.pack_weight(integer.cpu(), scales.cpu(), 0.5).to(integer.device), (q * s + 0.5).reshape(20, 64)
    a = rng.choice([-127, 0, 127], (3, 64)).astype("float32")  # which rounding keeps
    yield lz.quantized_linear(lz.tensor(a), weight), (a @ values.T).astype("float32")
    elsewhere = lz.dequantize_per_tensor(lz.quantize_per_tensor(lz.tensor(a).cpu(), 2.0, 3), 2.0, 3)
    yield elsewhere.to(integer.device), np.round(a / 2) * 2
    yield lz.quantized_embedding(lz.tensor([19, 3]), weight), values[[19, 3]].astype("float32")


@case
def bad_indices():
    (a, x), (_, y) = normal(10, 4), normal(200, 4)
    i = rng.integers(0, 10, 200)
    i[150] = 77
    lz.sync()
    try:
        x.index_copy_(0, lz.tensor(i), y)
        lz.sync()
    except IndexError as error:
        assert "77" in str(error), error
    else:
        raise AssertionError("the index was accepted")
    yield x, a


@case
def loops_and_branches():
    (a, xs), (b, w), (c, first) = normal(5, 3, 8), normal(8, 8), normal(3, 8)

    def step(h, x):
        h = lz.cond(x[0, 0] > 0, lambda: (h @ w * 0.2 + x).tanh() + lz.ones(5000).cumsum(0).amin(), lambda: h - x)
        return h, h.sum(1)

    last, sums = lz.scan(step, first, xs, reverse=True)
    wanted = []
    for x in a[::-1]:
        c = np.tanh(c @ b * np.float32(0.2) + x) + 1 if x[0, 0] > 0 else c - x
        wanted.insert(0, c.sum(1))
    yield last, c
    yield sums, np.stack(wanted)
    yield lz.func.grad(lambda h: lz.scan(lambda h, x: (h * x, None), h, xs)[0].sum())(first), a.prod(0)
    yield (
        lz.vmap(lambda n: lz.while_loop(lambda n: n < 20, lambda n: (n * 3,), (n,))[0])(lz.arange(1, 4)),
        np.array([27, 54, 27]),
    )
    lz.sync()
    try:
        w.copy_(lz.scan(lambda total, i: (total + w[i], None), w, lz.tensor([1, 88]))[0])
        lz.sync()
    except IndexError as error:
        assert "88" in str(error), error
    else:
        raise AssertionError("the index was accepted")
    yield w, b


@case
def sorts():
    a, _ = integers(-20, 20, 3, 150, dtype="float32")
    a[0, 5], a[1, 7] = np.nan, -0.0
    yield lz.tensor(a).sort(-1)[1], a.argsort(-1, kind="stable")
    b, y = integers(0, 256, 20, 4, dtype="uint8")
    yield y.topk(3, 0)[1], (255 - b).argsort(0, kind="stable")[:3]


@case
def products():
    (a, x), (b, w), (c, bias) = normal(70, 40), normal(67, 40), normal(67)
    yield F.linear(x, w, bias).relu(), np.maximum(a @ b.T + c, 0)
    (d, p), (e, q) = normal(3, 19, 33), normal(3, 19, 35)
    yield p.transpose(1, 2) @ q, d.transpose(0, 2, 1) @ e
    yield w @ x[0], b @ a[0]


@case
def other_products():
    (i, m), (j, n) = integers(-(2**20), 2**20, 17, 9, dtype="int32"), integers(-(2**20), 2**20, 9, 20, dtype="int32")
    yield m @ n, i @ j
    z = (rng.standard_normal((12, 12)) + 1j * rng.standard_normal((12, 12))).astype("complex64")
    yield lz.tensor(z) @ lz.tensor(z), z @ z


@case
def float64():
    (a, x), (b, y) = normal(20, 70, dtype="float64"), normal(70, 18, dtype="float64")
    yield (x @ y).exp(), np.exp(a @ b)
    yield x.var(1), a.var(1, ddof=1)


@case
def convolutions():
    (a, x), (b, w) = normal(2, 6, 13, 12), normal(20, 3, 3, 3)
    windows = sliding_window_view(np.pad(a, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))[:, :, ::2, ::2]
    wanted = np.einsum("ngcyxij,gocij->ngoyx", windows.reshape(2, 2, 3, 7, 6, 3, 3), b.reshape(2, 10, 3, 3, 3))
    yield F.conv2d(x, w, None, 2, 1, 1, 2), wanted.reshape(2, 20, 7, 6)


@case
def ragged():
    parts = [normal(n, 24) for n in (5, 0, 40, 1, 33)]
    x = lz.nested.nested_tensor([tensor for _, tensor in parts])
    mixed = ((x @ x.transpose(1, 2)) * 0.1).softmax(-1) @ x
    yield mixed.values(), np.concatenate([softmax(a @ a.T * np.float32(0.1)) @ a for a, _ in parts])
    yield x.sum(1), np.stack([a.sum(0) for a, _ in parts])


@case
def random_numbers():
    lz.manual_seed(5)
    on_host = lz.rand(300, device="cpu").numpy()
    lz.manual_seed(5)
    yield lz.rand(300) == lz.tensor(on_host), np.ones(300, bool)


@case
def library_calls():
    (a, x), (b, w), (c, bias) = normal(40, 48), normal(96, 48), normal(96)
    yield F.linear(x, w, bias), a @ b.T + c
    yield x @ w[32:].T, a @ b[32:].T
    yield x[:, 1:] @ w[:, 1:].T, a[:, 1:] @ b[:, 1:].T
    d, batch = normal(3, 48, 20)
    yield x @ batch, a @ d
    (e, image), (f, taps) = normal(1, 16, 6, 7), normal(16, 16, 2, 2)
    yield F.conv2d(image, taps), np.einsum("ncyxij,ocij->noyx", sliding_window_view(e, (2, 2), (2, 3)), f)


def main(names):
    for name in names or CASES:
        pairs = list(CASES[name]())
        lz.sync()
        for index, (got, wanted) in enumerate(pairs):
            assert got.device.startswith("opencl:"), got.device
            got, tolerance = got.numpy(), 1e-11 if wanted.dtype == "float64" else 2e-5
            assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), (name, index, got.dtype, got.shape)
            if wanted.dtype.kind in "fc":
                np.testing.assert_allclose(got, wanted, tolerance, tolerance, err_msg=f"{name} {index}")
            else:
                np.testing.assert_array_equal(got, wanted, err_msg=f"{name} {index}")
    print(json.dumps(lz.counters()))


if __name__ == "__main__":
    main(sys.argv[1:])
