"""Derivatives against finite differences, where PyTorch's own cannot be the judge."""

import lazuli
import pytest
import torch
from test_linalg import assert_matches, matrices, ours

INDEX = [[0, 1, 1], [2, 2, 2]]


def with_zeros(*shape):
    return matrices(*shape) * (torch.arange(torch.Size(shape).numel()).reshape(shape) % 4 != 1)


def scattered(how):
    return lambda x: x.scatter_reduce(1, lazuli.tensor(INDEX), x.flip(0) * 1.5, how)


# tests/opinfo/documented.py excuses the first three and the last.
CASES = {
    "as_strided_scatter": (lambda x: lazuli.as_strided_scatter(x, x[0, :2] * 3, (2,), (2,), 1), matrices(3, 3)),
    "scatter_reduce prod": (scattered("prod"), with_zeros(2, 3)),
    "logcumsumexp": (lambda x: x.logcumsumexp(1), 9 * matrices(3, 5)),
    "scatter_reduce amax": (scattered("amax"), matrices(2, 3)),
    "cumprod": (lambda x: x.cumprod(1), with_zeros(3, 6)),
    "cholesky_inverse": (lazuli.cholesky_inverse, matrices(3, 3) + 4 * torch.eye(3)),
}


def check_jacobians(function, x):
    step = 1e-6
    moves = step * torch.eye(x.numel(), dtype=x.dtype).reshape(-1, *x.shape)
    columns = [torch.from_dlpack((function(ours(x + m)) - function(ours(x - m))) / (2 * step)) for m in moves]
    want = torch.stack(columns, -1).unflatten(-1, x.shape)
    for jacobian in (lazuli.func.jacfwd, lazuli.func.jacrev):
        assert_matches(jacobian(function)(ours(x)), want, 1e-7)


@pytest.mark.parametrize("name", CASES)
def test_both_modes_match_finite_differences(name):
    check_jacobians(*CASES[name])


@pytest.mark.parametrize("name", ["cumprod", "scatter_reduce prod", "scatter_reduce amax"])
def test_a_saved_program_has_the_derivatives_of_its_primitives(name, tmp_path):
    function, x = CASES[name]
    lazuli.save_program(function, (ours(x),), tmp_path / "program")
    check_jacobians(lazuli.load_program(tmp_path / "program"), x)


@pytest.mark.parametrize("op", ["cummax", "cummin"])
def test_running_extremes_in_ir_text_have_derivatives(op):
    program = lazuli.parse_program(
        f"lazuli 2\n%0: float64[2, 5] = input\n%1: float64[2, 5] = {op} %0 axis=1\noutput %1\n"
    )
    check_jacobians(program, matrices(2, 5))
