"""Arguments that share memory, with each other or with tensors that the function closes over."""

import itertools
import json
import random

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


def with_signature(path, change):
    """The saved program, after `change` has edited its signature."""
    metadata = {
        key: lz.safetensors_metadata(path, key) for key in ("lazuli.version", "lazuli.graph", "lazuli.signature")
    }
    signature = json.loads(metadata["lazuli.signature"])
    change(signature)
    lz.save_safetensors({}, path.with_suffix(".changed"), metadata | {"lazuli.signature": json.dumps(signature)})
    return lz.load_program(path.with_suffix(".changed"))


def test_a_program_that_does_not_know_its_order_refuses_only_overlapping_arguments(tmp_path):
    examples = (lz.zeros(4, 2), lz.zeros(4, 2))
    lz.save_program(take_turns, examples, tmp_path / "plain")
    lz.save_program(lz.vmap(take_turns), examples, tmp_path / "mapped")
    for loaded in (
        with_signature(tmp_path / "plain", lambda s: s.pop("accesses")),
        lz.load_program(tmp_path / "mapped"),
    ):
        x, y = lz.arange(20.0).view(5, 4), lz.arange(20.0).view(5, 4)
        assert lz.equal(loaded(x[:4, :2], x[1:, 2:]), take_turns(y[:4, :2], y[1:, 2:]))
        with pytest.raises(RuntimeError, match="shares memory with one that the program writes"):
            loaded(x[:4, :2], x[1:, :2])
        assert lz.equal(x, y)


@pytest.mark.parametrize(
    "access", [["read", 0, 0], ["write", 2, 0], ["write", 0, 10**6], ["peek", 0, 2], ["write", 0], 7]
)
def test_an_access_that_does_not_fit_the_graph_is_refused(tmp_path, access):
    lz.save_program(take_turns, (lz.zeros(2), lz.zeros(2)), tmp_path / "f")
    with pytest.raises(ValueError, match="does not fit the graph"):
        with_signature(tmp_path / "f", lambda s: s["accesses"].append(access))


def random_function(choose):
    """Writes and reads of three tensors, in any order."""
    steps = [(choose.randrange(5), choose.randrange(3), choose.randrange(3)) for _ in range(8)]

    def f(*tensors):
        total = tensors[0] * 0
        for turn, (kind, i, k) in enumerate(steps):
            a, b = tensors[i], tensors[k]
            if kind == 0:
                a.add_(b.flip(-1) * 1)
            elif kind == 1:
                a[..., 1:].fill_(turn)
            elif kind == 2:
                a.mul_(-2)
            else:
                total = total * 3 + a - b[..., :1]
        return total

    return f


def test_random_functions_of_aliases_agree_with_torch(tmp_path):
    for seed in range(30):
        choose = random.Random(seed)
        f, starts = random_function(choose), [(choose.randrange(3), choose.randrange(2)) for _ in range(3)]

        def program(t, x, f=f, starts=starts):
            a, b, c = (x[i : i + 3, k : k + 3] for i, k in starts)
            loaded = f
            if t is lz:
                lz.save_program(f, (a, b, c), tmp_path / "f")
                loaded = lz.load_program(tmp_path / "f")
            return [
                loaded(a, b, c),
                t.vmap(f, (0, 1, 0))(a, b, c),
                t.func.jvp(lambda a, b: t.vmap(f)(a, b, c.clone() + 0 * a), (a, b), (a * 0, b * 0))[0],
            ]

        agree(program)


@pytest.mark.parametrize("part", [np.s_[:], np.s_[1], np.s_[:, ::2]])
@pytest.mark.parametrize("factor", [3, 1 + 2j])
def test_a_write_through_a_detached_tensor_keeps_the_derivative(part, factor):
    def f(x):
        y = x * factor
        y.detach()[part].mul_(2)
        return (y * y).sum().real

    def outcome(t):
        x = t.arange(6.0).reshape(2, 3)
        return t.func.grad(f)(x).tolist(), t.func.jvp(f, (x,), (x + 1,))[1].tolist()

    assert outcome(lz) == outcome(torch)
