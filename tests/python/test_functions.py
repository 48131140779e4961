"""lazuli.compile and lazuli.func over Python's trees, numbers and exceptions."""

import collections
import gc
import weakref

import lazuli
import numpy as np
import pytest
import torch
from counted import Counted
from outcomes import assert_same

Pair = collections.namedtuple("Pair", "left right")


def test_compile_takes_and_returns_trees():
    f = Counted(lambda p, *, scale: {"sum": Pair(p.left[0] + p.right["b"] * scale, None), "tag": ["a", 3]})
    for scale in (1.0, 2.0, 3.0):
        result = f(Pair([lazuli.ones(2)], {"b": lazuli.ones(2)}), scale=scale)
        assert (result["sum"].left.tolist(), result["sum"].right, result["tag"]) == ([1 + scale] * 2, None, ["a", 3])
    assert (f.traces, f.plain_calls) == (1, 0)


def test_numbers_serve_as_positions_without_tracing_again():
    def step(cache, row, at):
        cache[at] = row
        return cache[: at + 1].sum(0), cache.narrow(0, at, 1) * 2

    f = Counted(step)
    caches = lazuli.zeros(16, 3), torch.zeros(16, 3)
    for at in range(2, 12):
        assert_same(f(caches[0], lazuli.full((3,), float(at)), at), step(caches[1], torch.full((3,), float(at)), at))
    assert_same(*caches)
    assert (f.traces, f.plain_calls) == (1, 0)


def test_reading_a_number_pins_it():
    f = Counted(lambda x, n, flag: [x + i for i in range(n)] if flag else x)
    x = lazuli.zeros(())
    for _ in range(2):
        assert [[y.item() for y in f(x, n, True)] for n in (1, 3, 0, 2)] == [[0], [0, 1, 2], [], [0, 1]]
        assert f(x, 1, False).item() == 0
    assert (f.traces, f.plain_calls) == (5, 0)


def test_results_of_the_same_count_keep_their_own_trees():
    f = lazuli.compile(lambda x: (x + 1, x.shape[0]) if x.ndim == 1 else [x + 1, 1.0])
    for shape in [(1,), (3,), (1, 1), (1,), (3,)]:
        result = f(lazuli.zeros(shape))
        assert repr((type(result), result[1])) == repr((tuple, shape[0]) if len(shape) == 1 else (list, 1.0))


def test_constants_choose_a_program():
    f = Counted(lambda x, name, dtype=None: getattr(x, name)().to(dtype))
    x = lazuli.tensor([-2.5])
    for _ in range(2):
        assert [f(x, "abs").item(), f(x, "relu").item(), f(x, "abs", dtype=lazuli.int8).item()] == [2.5, 0, 2]
    assert (f.traces, f.plain_calls) == (3, 0)


def test_many_patterns_and_many_arguments():
    f = lazuli.compile(lambda xs: sum(xs))
    x = lazuli.ones(())
    assert [f([x] * n).item() for n in (*range(1, 70), 1)] == [*range(1, 70), 1]


def test_a_later_write_to_a_closed_over_tensor_is_seen():
    weight = lazuli.ones(2)
    f = lazuli.compile(lambda x: x * weight)
    assert f(lazuli.ones(2)).tolist() == [1, 1]
    weight[0] = 5
    assert f(lazuli.ones(2)).tolist() == [5, 1]


def test_a_compiled_method_is_collected_with_its_object():
    class Model:
        @lazuli.compile
        def double(self, x):
            return x * 2

    model = Model()
    model.quadruple = lazuli.compile(lambda x, model=model: model.double(model.double(x)))
    assert model.quadruple(lazuli.ones(1)).item() == 4
    alive = weakref.ref(model)
    del model, Model
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("name", ["compile", "vmap", "grad", "jacfwd", "jacrev", "hessian"])
def test_an_exception_passes_through_and_leaves_the_context_usable(name):
    def f(x):
        raise KeyError(x.sin().ndim)

    transform = lazuli.compile if name == "compile" else getattr(lazuli.func, name)
    with pytest.raises(KeyError):
        transform(f)(lazuli.ones(2))
    assert (lazuli.ones(1) + 1).item() == 2


def test_a_value_cannot_leave_its_function():
    escaped = []
    lazuli.vmap(lambda x: escaped.append(x * 2) or x)(lazuli.ones(2))
    with pytest.raises(RuntimeError):
        escaped[0] + 1
    with pytest.raises(RuntimeError):
        lazuli.vmap(lambda x: x, out_dims=None)(lazuli.ones(2))
    lazuli.sync()


def loss(p, x, scale=1.0):
    y = (p["w"] @ x + p["b"][0]).tanh() * scale
    return y.sum(), {"y": y}


def scalar(p, x):
    return loss(p, x)[0]


TRANSFORMS = {
    "grad": lambda f, p, x: f.grad(loss, has_aux=True)(p, x, scale=2.0),
    "argnums": lambda f, p, x: f.grad(scalar, argnums=(1, 0))(p, x),
    "grad_and_value": lambda f, p, x: f.grad_and_value(loss, 1, has_aux=True)(p, x),
    "jvp": lambda f, p, x: f.jvp(loss, (p, x), (p, x * 2), has_aux=True),
    "vjp": lambda f, p, x: (lambda y, pull, aux: (y, pull(y), pull(y * 2), aux))(*f.vjp(loss, p, x, has_aux=True)),
    "jacfwd": lambda f, p, x: f.jacfwd(loss, (0, 1))(p, x),
    "jacrev": lambda f, p, x: f.jacrev(loss, has_aux=True)(p, x),
    "hessian": lambda f, p, x: f.hessian(scalar, 1)(p, x),
    "in_dims": lambda f, p, x: f.vmap(loss, ({"w": None, "b": 0}, 1))(p, p["w"].t(), scale=3.0),
    "out_dims": lambda f, p, x: f.vmap(lambda w, s: (w * s, {"a": w, "b": x}), (0, None), (1, {"a": 0, "b": None}))(
        p["w"], 2
    ),
}


def structure(tree):
    if isinstance(tree, dict):
        return {key: structure(value) for key, value in tree.items()}
    return type(tree)(map(structure, tree)) if isinstance(tree, (tuple, list)) else None


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_follow_trees_as_pytorch_does(name):
    def result(t):
        r = np.random.default_rng(0)
        w, b, x = (t.tensor(r.standard_normal(shape)) for shape in ((2, 3), (2,), (3,)))
        return TRANSFORMS[name](t.func, {"w": w, "b": [b]}, x)

    got, want = result(lazuli), result(torch)
    assert structure(got) == structure(want)
    assert_same(got, want)


def test_misused_trees_are_refused():
    x = lazuli.ones(2)
    for call in (lambda: lazuli.vmap(lazuli.add, (0,))(x, x), lambda: lazuli.vmap(lazuli.add)(x, 1)):
        with pytest.raises(ValueError, match="in_dims"):
            call()
    with pytest.raises(RuntimeError, match="argnums"):
        lazuli.func.grad(lazuli.sum, 1)(x)
    with pytest.raises(RuntimeError, match="has_aux"):
        lazuli.func.grad(lambda x: (x.sum(), x))(x)
    with pytest.raises(RuntimeError, match="structure"):
        lazuli.func.jvp(lazuli.sin, (x,), ([x],))


def test_a_tensor_serves_as_a_position():
    def step(x, i, scores):
        best = scores.argmax()
        x[i, 1:] = x[best, :-1] + x[:, i].sum()
        x[:, best] = 7
        before = x[i].clone()
        x[best, i] = -x[i][best]
        return before, (x * 2)[:, i], x[i, [0, 2]]

    f = Counted(step)
    x = [m.arange(16.0).view(4, 4) for m in (lazuli, torch)]
    for i in range(-4, 4):
        found, expected = (
            g(grid, m.tensor(i), m.eye(4)[(i * 3) % 4] * 2) for g, grid, m in zip((f, step), x, (lazuli, torch))
        )
        assert [t.tolist() for t in (*found, x[0])] == [t.tolist() for t in (*expected, x[1])]
    assert (f.traces, f.plain_calls) == (1, 0)
    with pytest.raises(IndexError, match="index -5 is out of range"):
        lazuli.compile(lambda x, i: x[i] + 1)(x[0], lazuli.tensor(-5))
    slope = lazuli.compile(lazuli.func.grad(lambda x, i: x[i].square().sum()))
    assert slope(lazuli.tensor([1.0, 2.0, 3.0]), lazuli.tensor(1)).tolist() == [0, 4, 0]
    column = lazuli.compile(lambda x, i: lazuli.vmap(lambda row: row.mul_(2)[i])(x) + 1)
    assert column(lazuli.arange(4).view(2, 2), lazuli.tensor(1)).tolist() == [3, 7]


@pytest.mark.parametrize(
    "f, message",
    [
        (lambda x, i: x[i], "return a clone"),
        (lambda x, i: [y := x + 1, y[i]], "return a clone"),
        (lambda x, i: x[:, i].as_strided((2,), (1,), 0) + 1, "its source's storage"),
        (lambda x, i: lazuli.vmap(lambda row: row[i])(x).add_(1), "is read-only"),
        (lambda x, i: [y := lazuli.vmap(lambda row: row[i])(x), x.mul_(2), y + 1], "its source is written"),
        (lambda x, i: lazuli.vmap(lambda row: (y := row + 1, y[i]))(x), "return a clone"),
        (lambda x, i: lazuli.vmap(lambda row: x[i])(x), "return a clone"),
    ],
)
def test_a_slice_at_a_tensor_never_passes_for_a_view(f, message):
    """The trace is refused, so the function itself is called, and then the slice is a view."""
    compiled, (x, y) = lazuli.compile(f), (lazuli.arange(4.0).view(2, 2) for _ in range(2))
    found, wanted = (lazuli._native._tree_flatten(g(grid, lazuli.tensor(1)))[0] for g, grid in ((compiled, x), (f, y)))
    assert message in compiled.plain_reason
    assert [(t.tolist(), t.shares_storage(x)) for t in (*found, x)] == [
        (t.tolist(), t.shares_storage(y)) for t in (*wanted, y)
    ]
