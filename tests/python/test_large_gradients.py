"""Gradients through windows and through attention: PyTorch's values, in memory that follows the size of the inputs."""

import lazuli
import numpy as np
import pytest
import torch
from op_table import ATTENTION, layer
from outcomes import compare, leaves

pytestmark = pytest.mark.filterwarnings("ignore")


def gradients(t, f, xs):
    return t.func.grad(lambda xs: f(t, *xs).sin().sum())(xs)


def operands(t, shapes, dtype="float32", scale=1.0):
    r = np.random.default_rng(0)
    return [t.tensor((scale * r.standard_normal(shape)).astype(dtype)) for shape in shapes]


def check_values(f, shapes, dtype, tolerance, scale=1.0, transform=gradients):
    got, want = (leaves(transform(t, f, operands(t, shapes, dtype, scale))) for t in (lazuli, torch))
    compare(got, want, lambda _, g, w: abs(g - w) <= tolerance * abs(w).max())


def windows(size, step, then):
    return lambda t, x, *rest: then(t, x.unfold(-1, size, step), *rest)


SMALL = {
    f"conv2d {kernel} {stride} {dilation}": (
        layer("conv2d", None, stride, (2, 1), dilation, 2),
        [(6, 8, 25, 24), (6, 4, *kernel)],
    )
    for kernel in ((3, 3), (5, 2), (1, 4))
    for stride in (1, 2, (3, 1), 4)
    for dilation in (1, 2, (1, 3))
} | {
    "kernel as large as the image": (layer("conv2d"), [(20, 16, 6, 7), (3, 16, 5, 7)]),
    "conv1d": (layer("conv1d", stride=3), [(4, 5, 400), (4, 5, 7)]),
    "average": (layer("avg_pool2d", 13, 1, 6), [(2, 15, 14)]),
    "strided average": (layer("avg_pool2d", (15, 13), (2, 3), 5, True), [(2, 33, 40)]),
    "dilated maximum": (layer("max_pool2d", 5, 2, 2, 2), [(2, 3, 14, 15)]),
    "frames times a matrix": (windows(40, 16, lambda t, x, w: x @ w), [(40, 300), (40, 5)]),
    "rolling maximum": (windows(130, 1, lambda t, x: x.amax(-1)), [(2, 300)]),
    "rolling spread": (windows(131, 3, lambda t, x: x.std(-1)), [(2, 600)]),
    "weighted windows": (windows(130, 2, lambda t, x, w: x * w), [(500,), (130,)]),
    "patches": (lambda t, x: x.unfold(0, 13, 1).unfold(1, 12, 2), [(30, 40)]),
}


@pytest.mark.parametrize("name", SMALL)
def test_gradients_of_windows(name):
    check_values(*SMALL[name], "float64", 1e-12)


@pytest.mark.parametrize("name", ["conv2d (3, 3) 2 1", "average", "dilated maximum", "rolling spread"])
def test_gradients_of_windows_under_other_transforms(name):
    def transform(t, f, xs):
        of_first = lambda x: gradients(t, f, [x, *xs[1:]])
        each = t.vmap(of_first)(t.stack([xs[0], xs[0].cos()]))
        return each, t.func.grad(lambda x: sum(g.square().sum() for g in of_first(x)))(xs[0])

    check_values(*SMALL[name], "float64", 1e-12, transform=transform)


@pytest.mark.parametrize("name", ["max_pool2d", "avg_pool2d"])
@pytest.mark.parametrize("sizes", [[(14, 15), (14, 15)], [(14, 15), (13, 15)], [(14, 15), (16, 13)]])
def test_gradients_of_pooling_nested_images(name, sizes):
    f, shapes = layer(name, 3, 1, 1), [(2, *size) for size in sizes]
    (got,) = gradients(lazuli, f, [lazuli.nested.nested_tensor(operands(lazuli, shapes))])
    compare(leaves(got.unbind()), leaves([gradients(torch, f, [x]) for x in operands(torch, shapes)]))


def test_gradients_of_windows_whose_count_varies_in_a_program():
    def f(t, x, w, length):
        part = lambda t, x, w: t.nn.functional.conv1d(x[..., :length], w, stride=2) + x[..., :length].amax()
        return gradients(t, part, [x, w])

    shapes, compiled = [(64, 24, 40), (4, 24, 5)], lazuli.compile(lambda *args: f(lazuli, *args))
    for length in (21, 30, 31, 40, 7):
        compare(
            leaves(compiled(*operands(lazuli, shapes, "float64"), length)),
            leaves(f(torch, *operands(torch, shapes, "float64"), length)),
        )


def attention_by_hand(t, q, k, v):
    is_hidden = t.arange(q.shape[-2])[:, None] < t.arange(k.shape[-2])
    return t.softmax((q @ k.transpose(-1, -2) / 4).masked_fill(is_hidden, -np.inf), -1) @ v


# Each has a bound in MB. Its windows or its scores alone would take at least twice that.
LARGE = {
    "max_pool2d": (layer("max_pool2d", 13, 1, 6), [(1, 64, 20, 20)], 2),
    "avg_pool2d": (layer("avg_pool2d", 13, 1, 6), [(1, 64, 20, 20)], 2),
    "adaptive_avg_pool2d": (layer("adaptive_avg_pool2d", 37), [(1, 64, 40, 40)], 4),
    "conv2d": (layer("conv2d", padding=4), [(2, 16, 41, 41), (16, 16, 9, 9)], 4),
    "strided conv2d": (layer("conv2d", stride=2, groups=2), [(2, 32, 80, 80), (32, 16, 9, 9)], 8),
    "depthwise conv2d": (layer("conv2d", padding=6, groups=64), [(1, 64, 20, 20), (64, 1, 13, 13)], 2),
    "conv1d": (layer("conv1d"), [(2, 8, 2000), (12, 8, 251)], 4),
    "rolling mean": (windows(200, 1, lambda t, x: x.mean(-1)), [(2, 4000)], 1),
    "rolling maximum": (windows(200, 1, lambda t, x: x.amax(-1)), [(2, 4000)], 1),
    "attention": (layer(ATTENTION), [(1, 1, 2048, 16)] * 3, 8),
    "grouped attention": (layer(ATTENTION, enable_gqa=True), [(1, 4, 1024, 16), *[(1, 2, 1024, 16)] * 2], 8),
    "causal attention": (layer(ATTENTION, is_causal=True), [(3072, 16)] * 3, 8),
    "attention by hand": (attention_by_hand, [(2048, 16)] * 3, 8),
}


@pytest.mark.parametrize("name", LARGE)
def test_large_gradients(name):
    f, shapes, megabytes = LARGE[name]
    xs = operands(lazuli, shapes)
    before = lazuli.counters()["bytes_written"]
    leaves(gradients(lazuli, f, xs))
    assert lazuli.counters()["bytes_written"] - before < megabytes * 2**20
    check_values(f, shapes, "float32", 1e-4, scale=0.3)


def test_a_maximum_finds_its_element_in_the_product_that_it_came_from():
    f, shapes = (lambda t, q, k: (q @ k.mT).amax(-1)), [(2048, 16)] * 2
    assert (
        lazuli.dump(*gradients(lazuli, f, operands(lazuli, shapes)), stage="optimized").count("2048] = contract") == 1
    )
    check_values(f, shapes, "float64", 1e-12)


def test_attention_over_long_components():
    shapes = [(2, length, 16) for length in (1200, 700, 1)]
    f = lambda t, x: t.nn.functional.scaled_dot_product_attention(x, x * 0.5, x.cos())
    x = lazuli.nested.nested_tensor(operands(lazuli, shapes))
    before = lazuli.counters()["bytes_written"]
    got = leaves(gradients(lazuli, f, [x])[0].unbind())
    assert lazuli.counters()["bytes_written"] - before < 8 * 2**20
    compare(got, leaves([gradients(torch, f, [x]) for x in operands(torch, shapes)]))
