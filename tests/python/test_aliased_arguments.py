"""Arguments that share memory, with each other or with tensors that the function closes over."""

import itertools

import lazuli as lz
import numpy as np
import pytest
import torch

PAIRS = {
    "same": lambda t, x: (x[:4], x[:4]),
    "shifted": lambda t, x: (x[:4], x[1:]),
    "transposed": lambda t, x: (x[:4], x[:4].t()),
    "interleaved": lambda t, x: (x[:, ::2], x[:, 1::2]),
    "imported twice": lambda t, x: (t.from_numpy(x.numpy()[:4]), t.from_numpy(x.numpy()[1:])),
    "apart": lambda t, x: (x[:4], x[1:].clone()),
}


def take_turns(a, b):
    first = b * 1
    a.add_(1)
    second = b * 1
    a.fill_(3)
    b.mul_(second)
    third = a + 0
    a[..., 0] -= 1
    return first + 10 * second + 100 * third + 1000 * b


def agree(program):
    def run(t):
        x = t.arange(20, dtype=t.float64).view(5, 4).clone()
        return [*program(t, x), x]

    for ours, expected in zip(run(lz), run(torch), strict=True):
        np.testing.assert_allclose(ours.numpy(), expected.numpy(), rtol=1e-12, strict=True)


@pytest.mark.parametrize("pair", PAIRS)
@pytest.mark.parametrize("wrap", ["vmap", "vmap over columns", "vmap twice", "compiled vmap"])
def test_mapped_arguments_see_each_other(pair, wrap):
    def program(t, x):
        a, b = PAIRS[pair](t, x)
        f = t.vmap(take_turns, in_dims=1 if wrap == "vmap over columns" else 0)
        if wrap == "vmap twice":
            f, a, b = t.vmap(f), a[..., None], b[..., None]
        return [(lz.compile(f) if t is lz and wrap == "compiled vmap" else f)(a, b)]

    agree(program)


@pytest.mark.parametrize("pair", PAIRS)
def test_a_mapped_argument_and_a_closed_over_tensor_see_each_other(pair):
    def program(t, x):
        a, b = PAIRS[pair](t, x)

        def f(row):
            row.add_(1)
            seen = b.sum()
            b.mul_(2)
            return row * seen

        return [t.vmap(f)(a), t.vmap(t.vmap(f))(a)]

    agree(program)


@pytest.mark.parametrize("pair", PAIRS)
def test_differentiated_arguments_share_values_but_not_derivatives(pair):
    def f(a, b):
        a.copy_(a.sin())
        b.add_(b.sin())
        return a * b

    def loss(a, b):
        b.add_(1)
        return (a * a * a).sum()

    def program(t, x):
        a, b = PAIRS[pair](t, x)
        return [*t.func.jvp(f, (a, b), (t.ones_like(a), t.ones_like(b) * 2)), t.func.grad(loss)(a, b)]

    agree(program)


def test_reverse_mode_agrees_with_forward_mode_on_aliases():
    def f(a, b):
        a.copy_(a.sin())
        b.add_(b.sin())
        return a * b

    jacobians = []
    for mode in (lz.func.jacfwd, lz.func.jacrev):
        x = lz.arange(4, dtype=lz.float64)
        jacobians.append(lz.stack(mode(f, (0, 1))(x[:3], x[1:])).numpy())
    np.testing.assert_allclose(*jacobians, rtol=1e-12)


@pytest.mark.parametrize(
    "view", [lambda x: x, lambda x: x.t()[1], lambda x: x.view(-1)[3:], lambda x: x[None, 1:, ::2]]
)
def test_a_result_that_views_an_argument_is_a_view(view):
    def program(t, x):
        tangent = t.ones_like(x)
        results = [*t.func.jvp(view, (x,), (tangent,)), t.func.vjp(view, x[1:])[0]]
        results.append(t.vmap(view, in_dims=1)(x[1:, None].expand(4, 1, 4)))
        for i, result in enumerate(results):
            result.add_(10**i)
        return [*results, tangent]

    agree(program)


@pytest.mark.parametrize(("saved", "run"), list(itertools.product(["apart", "same"], PAIRS)))
def test_a_loaded_program_sees_the_aliases_of_each_call(tmp_path, saved, run):
    def program(t, x):
        a, b = PAIRS[run](t, x)
        if t is torch:
            return [take_turns(a, b) for _ in range(2)]
        example = a.clone()
        lz.save_program(lz.compile(take_turns), (example, example if saved == "same" else b.clone()), tmp_path / "f")
        loaded = lz.load_program(tmp_path / "f")
        return [loaded(a, b) for _ in range(2)]

    agree(program)


def test_parts_of_a_complex_argument_and_nested_results_are_views():
    def program(t, x):
        z = (x * (1 + 2j))[1:, ::2]
        t.func.vjp(lambda z: z.imag[1], z)[0].zero_()
        t.vmap(lambda z: z.real)(z)[2:].add_(1)
        return [z.real, z.imag]

    agree(program)
    nested = lz.nested.nested_tensor([lz.ones(2, 2), lz.ones(1, 2)])
    lz.func.vjp(lambda n: n.transpose(1, 2), nested)[0].add_(1)
    assert nested.values().tolist() == [[2, 2]] * 3
