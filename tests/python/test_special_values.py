"""Values and derivatives at kinks, ties, poles, infinities, NaN and the ends of a dtype's range, against PyTorch."""

import itertools
from math import inf, nan

import lazuli
import numpy as np
import pytest
import torch
from op_table import F, function, layer

pytestmark = pytest.mark.filterwarnings("ignore")

SCALARS = (0.0, -0.0, 1, -1, 0.1, 0.5, 2, -2.5, 3, 20, -20, 100, -100, 1e-20, -1e-30, 1e20, -1e30, 3e38, inf, -inf, nan)
ELEMENTS = (0.0, 1, -2, 1e-30, 1e-20, 1e20, -1e20, 3e38, inf, -inf, nan)


def grid(values, count):
    return np.array(list(itertools.product(values, repeat=count)))


def columns(values, count):
    return list(grid(values, count).T)


ONE, TWO, THREE = columns(SCALARS, 1), columns(SCALARS, 2), columns((0.0, 1, -1, 2, inf, -inf, nan), 3)
ROWS = [grid(ELEMENTS, 3)]
MODEST_ROWS = [grid([x for x in ELEMENTS if not 1e10 < abs(x) < inf], 3)]
SQUARES = [grid((0.0, 1, inf, -inf, nan), 4).reshape(-1, 1, 2, 2)]
OPS = {}

for name in (
    "neg abs sign square reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh "
    "cosh tanh erf sigmoid relu floor ceil round trunc"
).split():
    OPS[name] = function(name), ONE
for name in ("gelu", "silu", "softplus", "leaky_relu"):
    OPS[name] = layer(name), ONE
OPS["gelu_tanh"] = layer("gelu", approximate="tanh"), ONE
for exponent in (0, 1, 2, 3, 0.5, -0.5, -1, -2, 2.5, 4, -3):
    OPS[f"pow[{exponent}]"] = function("pow", exponent), ONE
for base in (0, 1, 2, -2):
    OPS[f"pow[base {base}]"] = (lambda t, x, base=base: base**x), ONE
for bounds in ((0, 1), (0, None), (None, 1), (1, 1), (2, -1), (-inf, inf), (nan, 1), (0, nan)):
    OPS[f"clamp{bounds}"] = function("clamp", *bounds), ONE
for name in ("clamp_min", "clamp_max", "remainder", "fmod", "div", "mul"):
    for number in (0, 1, inf):
        OPS[f"{name}[{number}]"] = function(name, number), ONE
OPS["number / x"] = (lambda t, x: 2 / x), ONE

for name in "add sub mul div pow atan2 remainder fmod maximum minimum clamp_min clamp_max".split():
    OPS[name] = function(name), TWO
for mode in ("trunc", "floor"):
    OPS[f"div[{mode}]"] = function("div", rounding_mode=mode), TWO
OPS["clamp[min]"] = (lambda t, x, y: x.clamp(min=y)), TWO
OPS["clamp[max]"] = (lambda t, x, y: x.clamp(max=y)), TWO
OPS["clamp"] = function("clamp"), THREE
OPS["where"] = (lambda t, x, y: t.where(x < y, x, y)), TWO
OPS["masked_fill"] = (lambda t, x: x.masked_fill(x > 0, 2)), ONE
OPS["complex abs"] = (lambda t, x, y: t.complex(x, y).abs()), TWO

for name in "sum mean prod amax amin var std softmax log_softmax".split():
    OPS[name] = function(name, -1), ROWS
OPS["cumsum"] = function("cumsum", -1), MODEST_ROWS
# PyTorch's gradient does not sum to 1 where the largest values are equal and huge.
OPS["logsumexp"] = (
    function("logsumexp", -1),
    [np.array([r for r in ROWS[0] if inf in r or sum(r == max(r)) < 2 or abs(max(r)) < 9])],
)
for name in ("max", "min"):
    OPS[f"{name}[dim]"] = (lambda t, x, name=name: getattr(x, name)(-1).values), ROWS
    OPS[name] = (lambda t, x, name=name: t.stack([getattr(row, name)() for row in x])), [grid((0.0, inf, -inf, nan), 3)]
OPS["sort"] = (lambda t, x: x.sort(dim=-1, stable=True).values), ROWS
OPS["layer_norm"] = layer("layer_norm", (3,)), MODEST_ROWS  # past those, PyTorch gives 0 or NaN by chance
OPS["rms_norm"] = layer("rms_norm", (3,)), ROWS


def losses(t, x, **options):
    return F(t).cross_entropy(x, t.zeros(len(x), dtype=t.int64), reduction="none", **options)


def soft_losses(t, x):
    return F(t).cross_entropy(x, t.tensor([0, 0.25, 0.75], dtype=x.dtype).expand(x.shape), reduction="none")


def attention_to(t, mask):
    x = t.tensor([[[1.0], [2.0], [-1.0]]], dtype=mask.dtype).expand(len(mask), 3, 1)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):  # the others have no jvp
        return F(t).scaled_dot_product_attention(x[:, :1], x, x, mask[:, None])


OPS["cross_entropy"] = losses, ROWS
OPS["cross_entropy[smoothed]"] = (lambda t, x: losses(t, x, label_smoothing=0.1)), ROWS
OPS["cross_entropy[ignored]"] = (lambda t, x: losses(t, x, ignore_index=0)), ROWS
OPS["cross_entropy[soft]"] = soft_losses, ROWS
OPS["attention"] = attention_to, ROWS
OPS["max_pool2d"] = layer("max_pool2d", 2), SQUARES
OPS["max_pool2d[padded]"] = layer("max_pool2d", (3, 2), 1, 1), SQUARES
OPS["avg_pool2d"] = layer("avg_pool2d", 2, 1, 1), SQUARES
OPS["adaptive_avg_pool2d"] = layer("adaptive_avg_pool2d", (3, 1)), SQUARES


# Where infinite terms of both signs meet, the result depends on how a formula is arranged.
CANCELLING = ("prod", "var", "std", "layer_norm", "attention")


def directions(t, like, first):
    """A tangent or cotangent with `first` in each example's first element, and distinct numbers in its others."""
    values = np.ones(like.shape) * (0.3 - np.arange(np.prod(like.shape[1:])) ** 2).reshape(like.shape[1:])
    values.reshape(len(values), -1)[:, 0] = first
    return t.tensor(values, dtype=like.dtype)


def outcomes(t, name, dtype, rounded_to):
    """The value and each derivative by name, as arrays with a row for each example."""
    call, arrays = OPS[name]
    xs = tuple(t.tensor(a.astype(rounded_to).astype(dtype)) for a in arrays)
    y, pull = t.func.vjp(lambda *xs: call(t, *xs), *xs)
    found = {"value": call(t, *xs), "value under vjp": y}
    for first in (1.5, 0.0) if name in CANCELLING else (1.5, 0.0, inf, nan):
        for i, gradient in enumerate(pull(directions(t, y, first))):
            of_one = lambda x, i=i: call(t, *xs[:i], x, *xs[i + 1 :])
            found[f"vjp {i} of {first}"] = gradient
            found[f"jvp {i} of {first}"] = t.func.jvp(of_one, (xs[i],), (directions(t, xs[i], first),))[1]
    return {what: x.numpy().astype(rounded_to).reshape(len(x), -1) for what, x in found.items()}


def is_close(got, want):
    largest = np.nan_to_num(abs(want), posinf=0).max(1, keepdims=True)
    return np.isclose(got, want, 1e-4, 1e-37 + 1e-5 * largest, equal_nan=True)


def differences(name, dtype):
    """Where PyTorch's own steps overflow or cancel in float32, its result in float64 is as good."""
    got, want = outcomes(lazuli, name, dtype, dtype), outcomes(torch, name, dtype, dtype)
    exact = outcomes(torch, name, "float64", dtype)
    for what, g in got.items():
        agrees = is_close(g, want[what]) | is_close(g, exact[what])
        if name == "clamp" and what.startswith("jvp"):  # PyTorch's two modes disagree at a NaN
            agrees |= is_close(g, want[what.replace("jvp", "vjp")])
        if name in ("max", "min") and what.startswith("jvp"):  # there it gives a NaN no tangent, but a gradient
            agrees |= np.isnan(want["value"])
        for i in np.flatnonzero(~agrees.all(1)):
            yield f"{what} at {[a[i].tolist() for a in OPS[name][1]]} is {g[i]}, not {want[what][i]}"


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", OPS)
def test_special_values(name, dtype):
    assert list(itertools.islice(differences(name, dtype), 10)) == []


def test_a_clamp_shields_a_pole():
    assert lazuli.func.grad(lambda x: x.clamp(min=0).sqrt().sum())(lazuli.tensor([-1.0, 0, 4])).tolist() == [0, 0, 0.25]


def test_an_infinite_weight_reaches_only_the_elements_that_it_meets():
    def gradient(t):
        return t.func.grad(lambda x: F(t).conv1d(x, t.tensor([[[inf, 1, 2]]])).sum())(t.ones(1, 1, 7)).tolist()

    assert gradient(lazuli) == gradient(torch)


@pytest.mark.parametrize(
    "factors",
    [[1e30, 1e30, 1e-30, 1e-30], [1e-40, -1e-10, 3e38], [1.3] * 400 + [0.5] * 100, [1e30, 0, 1e30, 1e-30], [0.9] * 900],
)
def test_product_whose_partial_products_leave_the_range(factors):
    x = np.array(factors, "float32")
    others = np.array([np.prod(np.delete(x, i), dtype="float64") for i in range(len(x))]).astype("float32")
    np.testing.assert_allclose(lazuli.func.grad(lazuli.prod)(lazuli.tensor(x)).numpy(), others, 3e-5, 1e-44)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "complex64"])
@pytest.mark.parametrize("scale", [1e-30, 1e19, 1e20, 1e37])
def test_spread_of_many_tiny_or_huge_values(scale, dtype):
    x = (torch.randn(3, 500, generator=torch.manual_seed(0)) * scale).to(getattr(torch, dtype))
    for name in ("std", "var"):
        got = torch.from_dlpack(getattr(lazuli.from_dlpack(x), name)(-1))
        torch.testing.assert_close(got, getattr(x.cdouble(), name)(-1).to(got.dtype), rtol=1e-5, atol=0)


@pytest.mark.parametrize("name", ["sigmoid", "silu", "gelu", "gelu_tanh", "pow[-2]", "pow[-0.5]", "var", "max"])
def test_stated_derivatives_have_derivatives_of_their_own(name):
    def third(t):
        f = lambda x: OPS[name][0](t, x).square().sum()
        return t.func.jacrev(t.func.hessian(f))(t.tensor([[0.3, 1.7, 2.5]], dtype=t.float64)).numpy()

    np.testing.assert_allclose(third(lazuli), third(torch), atol=1e-9)


@pytest.mark.parametrize("name", ["acos", "exp2"])
def test_complex_infinities(name):
    z = [complex(*parts) for parts in itertools.product((inf, -inf, 0, 1), repeat=2)]
    got, want = (getattr(t, name)(t.tensor(z)).numpy() for t in (lazuli, torch))
    is_defined = ~np.isnan(want)
    np.testing.assert_allclose(got[is_defined].view("float32"), want[is_defined].view("float32"), atol=1e-6)


def test_layer_norm_is_nan_where_its_variance_overflows():
    rows = [[1e20, 2e20, 4e20], [1.0, 2, 4]]
    got, want = (t.nn.functional.layer_norm(t.tensor(rows), (3,)).tolist() for t in (lazuli, torch))
    np.testing.assert_allclose(got, want, rtol=1e-5)


@pytest.mark.parametrize("dtype", [lazuli.int32, lazuli.float32])
def test_a_fill_does_not_drop_an_imaginary_part(dtype):
    for value in (1j, lazuli.tensor(1j), lazuli.tensor([1j, 2j]).sum()):
        with pytest.raises(RuntimeError, match="does not fit"):
            lazuli.zeros(2, dtype=dtype).masked_fill(lazuli.tensor([True, False]), value)


def test_the_tangent_of_a_quotient_by_zero_when_both_move():
    def tangent(t):
        x, y = map(t.tensor, columns((0.0, 1, -1, 2, inf, nan), 2))
        return t.func.jvp(t.div, (x, y), (t.ones_like(x), t.ones_like(y)))[1].numpy()

    np.testing.assert_array_equal(tangent(lazuli), tangent(torch))
