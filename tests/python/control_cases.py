"""Programs with loops and branches. Each takes a [3, 4] state, a [4, 4] weight and [5, 3, 4] inputs."""

import lazuli as lz
import numpy as np
import torch
from control_flow import control


def rnn(t, h, w, xs):
    def step(h, x):
        h = (h @ w + x @ w.T).tanh()
        return h, (h, h.sum())

    return control(t).scan(step, h, xs)


def backwards_over_trees(t, h, w, xs):
    def step(state, x):
        mixed = state["a"] * x["rows"].sin() + w[0] * x["time"]
        return {"b": state["a"], "a": mixed + state["b"] * 0.5}, [mixed[0], None]

    state, ys = control(t).scan(
        step, {"a": h, "b": h * 2}, {"rows": xs, "time": t.arange(5, dtype=h.dtype)}, reverse=True
    )
    return state["a"], state["b"], ys[0]


def swaps_its_carry(t, h, w, xs):
    return control(t).scan(lambda c, _: ((c[1], c[0], c[2]), c[0] * c[2]), (h, xs[0], xs[1]), length=3)


def carries_nothing(t, h, w, xs):
    return control(t).scan(lambda _, x: (None, (x @ w * h).exp()), None, xs.transpose(0, 1)[:, :3])[1]


def writes_into_its_carry(t, h, w, xs):
    def step(old, x):
        table = old.clone()
        table[1:, ::2] = old[:-1, 1::2] * x[1:, :2]
        return table, table[2]

    return control(t).scan(step, h, xs)


def looks_rows_up(t, h, w, xs):
    ids = t.tensor([[0, 3, 3], [1, 1, 2], [2, 0, 0]])
    return control(t).scan(lambda c, i: (c * w[i] + w[ids[0]].cos(), c), h, ids)


def nests(t, h, w, xs):
    def outer(h, x):
        row, rows = control(t).scan(lambda r, v: ((r @ w + v * h[0]).sin(), r), h.mean(0), x)
        return h * row + rows, row

    return control(t).scan(outer, h, xs)


def branches_in_a_loop(t, h, w, xs):
    def step(h, x):
        large = (w @ w).repeat(20, 20)
        h = control(t).cond(x.sum() > 0, lambda h: (h @ w).tanh() * large.sin().mean(), lambda h: h * x, (h,))
        return control(t).cond(h[0, 0] > 0, lambda: h[0, 0].sqrt() * h, lambda: -h), h

    return control(t).scan(step, h, xs)


def loops_in_a_branch(t, h, w, xs):
    return control(t).cond(h.sum() > 0, lambda h: rnn(t, h, w, xs)[0], lambda h: nests(t, h, w, xs)[0], (h,))


def checkpoints(t, h, w, xs):
    def layer(h, x):
        return control(t).checkpoint(lambda h: (h @ w).tanh() * x, h), None

    return control(t).checkpoint(lambda h, scale: control(t).scan(layer, h * scale, xs)[0], h, 0.5)


def stops_a_gradient(t, h, w, xs):
    return control(t).scan(lambda h, x: (h.detach() * x + t.nn.functional.gelu(h), h.softmax(-1)), h, xs)


def takes_a_gradient_inside(t, h, w, xs):
    def descend(v, x):
        return v - 0.1 * t.func.grad(lambda v: (v @ w - x).tanh().square().sum())(v), None

    return control(t).scan(descend, h, xs)[0]


def maps_inside(t, h, w, xs):
    return control(t).scan(lambda h, x: (t.vmap(lambda a, b: (w @ a).sin() + b)(h, x), None), h, xs)[0]


def halves(t, h, w, xs):
    def body(h, n):
        return control(t).scan(lambda h, x: (h * 0.8 + (x @ w).sin() * 0.01, None), h, xs[:2])[0], n + 1

    h, n = control(t).while_loop(lambda h, n: h.abs().max() > 0.3, body, (h, t.tensor(0)))
    return h * n


REVERSIBLE = [rnn, backwards_over_trees, swaps_its_carry, carries_nothing, writes_into_its_carry, looks_rows_up, nests]
REVERSIBLE += [branches_in_a_loop, loops_in_a_branch, checkpoints, stops_a_gradient, takes_a_gradient_inside]
REVERSIBLE += [maps_inside]
CASES = [*REVERSIBLE, halves]


def operands(t, seed=0, batch=(), dtype="float64"):
    r = np.random.default_rng(seed)
    return [t.tensor(r.standard_normal((*batch, *shape)).astype(dtype)) for shape in ((3, 4), (4, 4), (5, 3, 4))]


def total(result):
    return sum(x.sin().sum() for x in torch.utils._pytree.tree_leaves(result))


def counted(work):
    lz.sync()
    before = lz.counters()
    results = work()
    lz.sync()
    del results
    return {name: value - before[name] for name, value in lz.counters().items()}
