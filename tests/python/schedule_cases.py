"""Programs large enough for the choices that only large plans make. `t` is lazuli or torch."""

import numpy as np
from outcomes import leaves


def whole(t, r, *shape, dtype="float32"):
    """Small integers, so that sums are exact in any order."""
    return t.tensor(r.integers(-2, 3, shape).astype(dtype))


def residual_block(t, r):
    F, x = t.nn.functional, whole(t, r, 2, 20, 13, 15)
    y = t.relu(F.conv2d(x, whole(t, r, 24, 20, 3, 3), whole(t, r, 24), padding=1))
    z = t.relu(F.conv2d(y, whole(t, r, 20, 24, 3, 3), padding=1) + x)
    return F.conv2d(F.max_pool2d(z, 3, 2, 1).clamp(max=3), whole(t, r, 18, 20, 2, 2)).sum((2, 3))


def bottleneck(t, r):
    F, x = t.nn.functional, whole(t, r, 2, 16, 18, 20)
    y = F.conv2d(x, whole(t, r, 48, 16, 3, 3), padding=1).clamp(-2, 2)
    wide = F.conv2d(y, whole(t, r, 160, 48, 1, 1), whole(t, r, 160)).clamp(-2, 2)
    narrow = (F.conv2d(wide, whole(t, r, 48, 160, 1, 1)) + y).clamp(-2, 2)
    return F.conv2d(narrow, whole(t, r, 24, 48, 3, 3)).sum((2, 3))


def pixels_of_parts_of_an_image(t, r):
    F = t.nn.functional
    y = F.conv2d(whole(t, r, 2, 16, 20, 22), whole(t, r, 128, 16, 3, 3))
    parts = y, y[:, 64:], y[:, ::2], y[:, :, 3:], y[..., 2:], y[..., ::2, ::2], y.mT, y[1:], y.relu()
    return [F.conv2d(part, whole(t, r, 144, part.shape[1], 1, 1)) * 2 for part in parts]


def images_that_other_steps_read(t, r):
    F, x = t.nn.functional, whole(t, r, 3, 16, 9, 8)
    first, grouped, last = (F.conv2d(x, whole(t, r, 32, 16 // g, 3, 3), groups=g).relu() for g in (1, 2, 1))
    again = F.conv2d(grouped, whole(t, r, 12, 32, 2, 2))
    return first.flatten(1) @ whole(t, r, 32 * 42, 40), again * 2, last.sort(1)[0], last.view(-1)[5::7] + 1


def an_image_that_a_product_reads(t, r):
    y = t.nn.functional.conv2d(whole(t, r, 2, 16, 10, 10), whole(t, r, 24, 16, 3, 3)) * 0.0625
    return t.einsum("bchw,chwn->bn", t.softmax(y, 1), whole(t, r, 24, 8, 8, 40) + 3)


def sequences(t, r):
    F = t.nn.functional
    a, b = F.conv1d(whole(t, r, 2, 18, 90), whole(t, r, 40, 18, 3), dilation=2).chunk(2, 1)
    return F.conv1d(a.clamp(-2, 2) * b.clamp(-2, 2), whole(t, r, 17, 20, 4), stride=3, padding=2) + 1


def thin_convolutions(t, r):
    F, x = t.nn.functional, whole(t, r, 2, 3, 30, 41)
    y = F.conv2d(x, whole(t, r, 24, 3, 3, 3), padding=1).relu()
    y = F.conv2d(y, whole(t, r, 24, 1, 3, 3), stride=2, padding=1, groups=24)
    return F.conv2d(y, whole(t, r, 2, 24, 3, 3))


def streamed_rows(t, r):
    x = t.tensor(r.standard_normal((1031, 777)).astype("float32"))
    return t.softmax(x, -1), t.nn.functional.layer_norm(x.exp(), (777,))


def few_rows_in_a_batch(t, r):
    return whole(t, r, 6, 3, 70) @ whole(t, r, 6, 300, 70).mT @ whole(t, r, 6, 300, 50)


def a_vector_times_a_matrix(t, r):
    return whole(t, r, 1, 701) @ whole(t, r, 701, 333) + 1


def a_few_long_rows_mixed(t, r):
    return t.einsum("ai,eijk->eajk", whole(t, r, 7, 9), whole(t, r, 50, 9, 6, 11))


def large_float64_products(t, r):
    b = whole(t, r, 310, 530, dtype="float64")
    return [whole(t, r, rows, 310, dtype="float64") @ b for rows in (30, 1100)]


def histograms(t, r):
    index = t.tensor(r.integers(0, 37, 100_003))
    counts = whole(t, r, 37).scatter_add_(0, index, whole(t, r, 100_003))
    return counts, whole(t, r, 3, 37, dtype="int64").index_add(1, index, whole(t, r, 3, 100_003, dtype="int64"))


def attention_between_products(t, r):
    x = whole(t, r, 3, 100, 128) * 0.125
    q, k, v = ((x @ whole(t, r, 128, 128)).view(3, 100, 4, 32).transpose(1, 2) for _ in range(3))
    return ((q @ k.mT).sign() @ v).transpose(1, 2).flatten(2) @ whole(t, r, 128, 130)


def quotients(t, r):
    """Every bit pattern is as likely as any other, so underflow, overflow, zeros and NaN all come up."""
    results = []
    for dtype, bits in ("float32", "uint32"), ("float64", "uint64"):
        x = r.integers(0, np.iinfo(bits).max, (40, 500), dtype=bits).view(dtype)
        x[:, 100:] = r.standard_normal((40, 400)) * (r.random((40, 400)) < 0.9)
        edges = [0, -0.0, -3, np.inf, np.nan, 1e-40, 1e38, 2.0**-30, 2.0**30, np.nextafter(x.dtype.type(2), 0)]
        divisors = np.array([*edges, *np.exp(r.uniform(-25, 25, 30))], dtype)
        results.append(t.tensor(x) / t.tensor(divisors[:, None]))
    x, d = whole(t, r, 64, 100), t.tensor(2.0 ** r.integers(0, 4, 64).astype("float32"))
    return *results, (x / d[:, None]).sum(1) * d


PROGRAMS = [
    residual_block,
    bottleneck,
    pixels_of_parts_of_an_image,
    images_that_other_steps_read,
    an_image_that_a_product_reads,
    sequences,
    thin_convolutions,
    streamed_rows,
    few_rows_in_a_batch,
    a_vector_times_a_matrix,
    a_few_long_rows_mixed,
    large_float64_products,
    histograms,
    attention_between_products,
    quotients,
]


def outcome(t, program):
    return leaves(program(t, np.random.default_rng(0)))
