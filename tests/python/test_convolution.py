"""Convolution's gradients and its transpose are convolutions: PyTorch's values, and no matrix of patches."""

import lazuli
import numpy as np
import pytest
import torch
from outcomes import compare, leaves
from test_large_gradients import SMALL, check_values, operands

pytestmark = pytest.mark.filterwarnings("ignore")


def passes(t, name, settings, x, w):
    """The result, and the two gradients."""
    y, pull_back = t.func.vjp(lambda x, w: getattr(t.nn.functional, name)(x, w, **settings), x, w)
    return y, *pull_back(t.ones_like(y).cumsum(-1).cos())


def assert_close(got, want):
    compare(leaves(got), leaves(want), lambda _, g, w: abs(g - w) <= 1e-4 * abs(w[np.isfinite(w)]).max())


@pytest.mark.parametrize("name", [name for name in SMALL if name.startswith("conv")])
def test_strides_and_dilations_in_float32(name):
    check_values(*SMALL[name], "float32", 1e-4, scale=0.3)


# The last size of the input is the one that varies. A matrix of patches would be at least 8 times an image.
CASES = {
    "image": ("conv2d", {"padding": 2}, (2, 24, 30, 33), (32, 24, 5, 5)),
    "strided": ("conv2d", {"padding": 3, "stride": 2, "groups": 2}, (2, 32, 40, 41), (48, 16, 7, 7)),
    "stride and dilation": ("conv1d", {"stride": 2, "dilation": 3, "padding": 4}, (2, 24, 900), (40, 24, 25)),
    "vocoder": ("conv_transpose1d", {"stride": 2, "padding": 11}, (1, 48, 500), (48, 24, 24)),
    "transposed image": (
        "conv_transpose2d",
        {"stride": 2, "padding": 2, "output_padding": 1},
        (2, 32, 20, 21),
        (32, 16, 8, 8),
    ),
    "volume": ("conv3d", {"padding": (0, 3, 3)}, (1, 16, 6, 24, 25), (24, 16, 2, 7, 7)),
}


@pytest.mark.parametrize("is_free", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_no_patches_are_stored(case, is_free):
    name, settings, shape, filters = CASES[case]
    function = lambda x, w: passes(lazuli, name, settings, x, w)
    function = lazuli.compile(function) if is_free else function
    traces = lazuli.counters()["traces"]
    for extra in (0, 2, 6, 12) if is_free else (0,):
        shapes = [(*shape[:-1], shape[-1] + extra), filters]
        x, w = operands(lazuli, shapes)
        before = lazuli.counters()["bytes_written"]
        results = function(x, w)
        lazuli.sync()
        written = lazuli.counters()["bytes_written"] - before
        assert_close(results, passes(torch, name, settings, *operands(torch, shapes)))
        assert written <= 5 * 4 * sum(r.numel() for r in results)
    assert lazuli.counters()["traces"] - traces == 2 * is_free


def test_each_example_has_its_gradient_without_patches():
    def of_weights(t, x, w):
        loss = lambda w, x: t.nn.functional.conv2d(x, w, padding=4).sin().sum()
        return t.vmap(t.func.grad(loss), in_dims=(None, 0))(w, x)

    shapes = [(2, 2, 16, 41, 41), (16, 16, 9, 9)]
    x, w = operands(lazuli, shapes, scale=0.3)
    before = lazuli.counters()["bytes_written"]
    assert_close(of_weights(lazuli, x, w), of_weights(torch, *operands(torch, shapes, scale=0.3)))
    assert lazuli.counters()["bytes_written"] - before < 8 * 2**20


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("is_free", [False, True])
@pytest.mark.parametrize("groups, stride", [(1, 1), (1, 2), (32, 1)])
def test_an_infinite_weight_reaches_only_the_elements_that_it_multiplies(groups, stride, is_free, dtype):
    def gradient(t, x, w):
        return passes(t, "conv2d", {"padding": 1, "groups": groups, "stride": stride}, x, w)[1]

    function = lazuli.compile(lambda x, w: gradient(lazuli, x, w)) if is_free else lambda x, w: gradient(lazuli, x, w)
    for width in (20, 22) if is_free else (20,):
        shapes = [(2, 32, 18, width), (32, 32 // groups, 3, 3)]
        ours, theirs = operands(lazuli, shapes, dtype), operands(torch, shapes, "float64")
        for _, w in (ours, theirs):
            w[3, 0, 0, 0], w[5, -1, 2, 2] = np.inf, -np.inf
        want = gradient(torch, *theirs).to(getattr(torch, dtype))
        assert want.isinf().any() and not want.isnan().any()
        torch.testing.assert_close(torch.from_dlpack(function(*ours)), want, atol=1e-3, rtol=1e-4)


def by_winograd(x, weight):
    """An output has its channels first, so a sum follows the convolution."""
    x, weight, zero = (lazuli.tensor(a).eval() for a in (x, weight, np.zeros(1, "float32")))
    y = lazuli.nn.functional.conv2d(x, weight, padding=1) + zero
    assert "Winograd" in lazuli.dump(y, stage="explain")
    return y.numpy()


def exactly(x, weight):
    return torch.nn.functional.conv2d(torch.tensor(x).double(), torch.tensor(weight).double(), padding=1).numpy()


@pytest.mark.parametrize(
    ("images", "outputs"),
    [((1, 32, 13, 11), 48), ((3, 48, 2, 131), 32), ((1, 256, 14, 14), 144), ((2, 64, 31, 30), 80)],
)
def test_winograd_is_exact_on_small_integers_and_near_on_others(images, outputs):
    random, filters = np.random.default_rng(0), (outputs, images[1], 3, 3)
    x, weight = (random.integers(-4, 5, shape).astype("float32") for shape in (images, filters))
    assert np.array_equal(by_winograd(x, weight), exactly(x, weight))

    x, weight = (np.float32(random.normal(size=s) * 10 ** random.uniform(-3, 3, s)) for s in (images, filters))
    each_tap = np.broadcast_to(np.abs(weight).max((2, 3), keepdims=True), filters)
    assert np.all(np.abs(by_winograd(x, weight) - exactly(x, weight)) <= 2e-6 * exactly(np.abs(x), each_tap))


@pytest.mark.parametrize("flaw", [np.inf, -np.inf, np.nan, 3e38])
@pytest.mark.parametrize("is_in_weight", [False, True])
def test_winograd_gives_pytorchs_results_that_are_not_finite(flaw, is_in_weight):
    x, weight = np.ones((1, 32, 15, 17), "float32"), np.full((32, 32, 3, 3), 0.25, "float32")
    if is_in_weight:
        weight[5, 3, 1, 1] = flaw
    else:
        x[0, 3, 6:8, 16] = flaw
    want = torch.nn.functional.conv2d(torch.tensor(x), torch.tensor(weight), padding=1).numpy()
    np.testing.assert_allclose(by_winograd(x, weight), want, rtol=1e-6)
