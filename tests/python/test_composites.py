"""What PyTorch's samples do not reach in the composite ops: accuracy, long inputs, free sizes and late errors."""

import lazuli
import mpmath
import pytest
import torch


def both_signs(low, high):
    sizes = torch.logspace(low, high, 150, dtype=torch.float64)
    return torch.cat([sizes, -sizes])


UNIT = torch.cat([both_signs(-20, -0.01), 1 - both_signs(-7, -0.5)[:150]])
POSITIVE = torch.cat([both_signs(-20, 20)[:150], torch.linspace(0.01, 12, 200)])
EXACT = {
    "erfc": (mpmath.erfc, both_signs(-8, 0.95)),
    "erfinv": (mpmath.erfinv, UNIT),
    "lgamma": (mpmath.loggamma, POSITIVE),
    "digamma": (mpmath.digamma, POSITIVE[(POSITIVE - 1.46).abs() > 0.3]),
    "asinh": (mpmath.asinh, both_signs(-20, 30)),
    "acosh": (mpmath.acosh, 1 + both_signs(-6, 30)[:150]),
    "atanh": (mpmath.atanh, UNIT),
    "i0": (lambda x: mpmath.besseli(0, x), both_signs(-3, 1.9)),
    "i1e": (lambda x: mpmath.besseli(1, x) / mpmath.exp(abs(x)), both_signs(-8, 3)),
    "erfcx": (lambda x: mpmath.erfc(x) * mpmath.exp(x * x), torch.cat([both_signs(-3, 0.9), POSITIVE[POSITIVE < 1e6]])),
    "ndtr": (mpmath.ncdf, both_signs(-3, 1.1)),
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("name", EXACT)
def test_special_functions_are_within_eight_roundings(name, dtype):
    function, points = EXACT[name]
    x = points.to(dtype)
    with mpmath.workdps(40):
        exact = torch.tensor([float(function(mpmath.mpf(value))) for value in x.tolist()], dtype=torch.float64)
    op = getattr(lazuli, name, None) or getattr(lazuli.special, name)
    found = torch.from_dlpack(op(lazuli.tensor(x))).double()
    torch.testing.assert_close(found, exact, rtol=8 * torch.finfo(dtype).eps, atol=0)


@pytest.mark.parametrize("name", ["lgamma", "digamma", "erfc", "erfinv", "asinh", "sinc", "i0"])
def test_second_derivatives(name):
    x = torch.tensor([-0.7, 0.3, 0.9] + [0.0] * (name in ("erfc", "erfinv", "asinh")), dtype=torch.float64)

    def curvature(t, points):
        return t.vmap(t.func.grad(t.func.grad(getattr(t, name))))(points)

    torch.testing.assert_close(torch.from_dlpack(curvature(lazuli, lazuli.tensor(x))), curvature(torch, x))


# Functions of a library, a matrix and indices of its shape.
PROGRAMS = {
    "cumprod": lambda t, x, i: (1 + x / 100).cumprod(0) + (1 + x / 100).cumprod(1),
    "cummax": lambda t, x, i: t.stack([x.cummax(0).indices, x.cummin(1).indices, i.cummax(1).values]),
    "logcumsumexp": lambda t, x, i: (x * 300).logcumsumexp(0),
    "roll": lambda t, x, i: x.roll((2, -1), (0, 1)).diff(dim=0),
    "median": lambda t, x, i: x.median(0).values + x.quantile(0.3, 0) + i.mode(0).values,
    "norm": lambda t, x, i: x.norm(dim=1) + x.norm(3, 1) + t.cdist(x, x + 1).sum(1) / x.shape[0],
    "searchsorted": lambda t, x, i: t.searchsorted(x.sort(1).values, -x) + t.bucketize(x, x[:, 0].sort().values),
    "isin": lambda t, x, i: t.isin(i * 3, i[:, 0] * 7 + i[:, 1]),
    "scatter_reduce": lambda t, x, i: t.stack([x.scatter_reduce(1, i, x, how) for how in ("amax", "amin", "prod")]),
    "histc": lambda t, x, i: x.histc(7, -2, 2) + t.bincount(i.flatten(), minlength=50)[:7],
    "repeat_interleave": lambda t, x, i: x.repeat_interleave(2, 0).repeat_interleave(i[0] % 3, 1),
    "masked_scatter": lambda t, x, i: x.masked_scatter(x > 0, x * 2),
    "diag_embed": lambda t, x, i: t.vstack([x, x]).diag_embed().tile(2, 1, 1).sum(0),
}


def operands(rows):
    generator = torch.Generator().manual_seed(rows)
    return torch.randn(rows, 40, generator=generator), torch.randint(40, (rows, 40), generator=generator)


@pytest.mark.parametrize("name", PROGRAMS)
def test_one_trace_serves_other_sizes(name):
    """Passes that double their reach are as many for all these sizes."""
    program = PROGRAMS[name]
    compiled = lazuli.compile(lambda x, i, n: program(lazuli, x[:n], i[:n]))
    x, i = operands(600)
    given, traces = (lazuli.tensor(x), lazuli.tensor(i)), []
    for n in (520, 530, 557, 600 - 1):
        found = torch.from_dlpack(compiled(*given, n))
        torch.testing.assert_close(found, program(torch, x[:n], i[:n]), rtol=1e-4, atol=1e-4)
        traces.append(lazuli.counters()["traces"])
    assert compiled.plain_calls == 0 and traces[-1] == traces[1]


def test_a_saved_program_keeps_its_requirements(tmp_path):
    x = lazuli.tensor([0.25, 0.5])
    lazuli.save_program(lambda q: lazuli.arange(5.0).cumprod(0).cummax(0).values.quantile(q), (x,), tmp_path / "p")
    program = lazuli.load_program(tmp_path / "p")
    assert program(x).tolist() == [0, 0]
    with pytest.raises(RuntimeError, match="from 0 to 1"):
        program(x + 1).tolist()


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: lazuli.bincount(lazuli.tensor([1, -1])), "must not be negative"),
        (lambda: lazuli.ones(2).repeat_interleave(lazuli.tensor([1, 2]), output_size=4), "must add up"),
        (lambda: lazuli.ones(3).masked_scatter(lazuli.ones(3) > 0, lazuli.ones(2)), "an element for each"),
        (lambda: lazuli.tensor([1, float("inf")]).histc(), "must be finite"),
        (lambda: lazuli.ones(2, 3).kthvalue(4), "kthvalue: k is 4"),
        (lambda: lazuli.ones(2, 3).contiguous(memory_format=lazuli.channels_last), "must be 4-D"),
    ],
)
def test_errors_name_their_cause(call, message):
    with pytest.raises(RuntimeError, match=message):
        call().tolist()


def test_channels_last():
    x = lazuli.arange(120.0).view(2, 3, 4, 5)
    y = x.contiguous(memory_format=lazuli.channels_last)
    assert y.stride() == (60, 1, 15, 3) and y.equal(x) and not y.is_contiguous()
    assert y.is_contiguous(memory_format=lazuli.channels_last) and not x.is_contiguous(
        memory_format=lazuli.channels_last
    )
    assert y.to(memory_format=lazuli.channels_last) is y and (y + 1).half().stride() == y.stride()
    assert lazuli.empty(1, 2, 3, 4, 5, memory_format=lazuli.channels_last_3d).stride()[1:] == (1, 40, 10, 2)
