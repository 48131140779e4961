"""Random chains of views and writes under random stacks of transforms, against torch.func."""

import random

import lazuli as lz
import numpy as np
import pytest
import torch
from control_flow import control


def random_view(rng, x):
    dim = rng.randrange(x.dim())
    size = x.shape[dim]
    start, other = rng.randrange(size), rng.randrange(x.dim())
    views = [lambda: x.transpose(dim, other), lambda: x.narrow(dim, start, size - start)]
    views += [lambda: x[(slice(None),) * dim + (slice(None, None, 2),)]]
    if x.dim() > 1:
        views += [lambda: x.select(dim, start), lambda: x.diagonal(0, dim, dim - 1)]
    return rng.choice(views)()


def random_step(t, rng, x, nests=True):
    dim = rng.randrange(x.dim())
    size = x.shape[dim]
    index = t.tensor([rng.randrange(size) for _ in range(3)])

    def write():
        y = x.clone(memory_format=t.contiguous_format)
        target = random_view(rng, random_view(rng, y))
        target.copy_(t.sin(target.clone()) * x.mean())
        return y

    def strided():
        strides = [rng.randrange(max(x.numel() // 4, 1)) for _ in range(2)]
        return x.clone(memory_format=t.contiguous_format).as_strided((3, 3), strides)

    def body(y, seed):
        return random_step(t, random.Random(seed), y, nests=False)

    def scan():
        seed = rng.random()
        return control(t).scan(lambda c, y: (t.sin(c * y + body(c, seed).mean()), c * x[0]), x, t.stack([x, -x]))[1][1]

    def cond():
        seed, is_low = rng.random(), x.flatten()[0] < 0.1
        sides = [lambda y: body(y, seed), lambda y: body(t.cos(y) * x, seed)]
        return t.cond(is_low, *sides, (x,)) if t is lz else t.where(is_low, *[side(x) for side in sides])

    steps = [scan, cond, lambda: control(t).checkpoint(body, x, rng.random())] if nests else []
    steps += [
        write,
        strided,
        lambda: random_view(rng, x),
        lambda: x.flip(dim) * t.cos(x),
        lambda: x.flatten().cumsum(0).tanh(),
        lambda: x.index_select(dim, index),
        lambda: x.softmax(dim) + x.sum(dim, keepdim=True),
        lambda: t.cat([x, x * x], dim),
    ]
    if x.dim() < 4:
        steps += [
            lambda: x.unfold(dim, rng.randint(1, size), rng.randint(1, 2)),
            lambda: x.unsqueeze(dim).expand(*x.shape[:dim], 2, *x.shape[dim:]),
        ]
    if x.dim() > 1:
        steps += [lambda: t.tanh(x @ x.transpose(-1, -2)), lambda: t.tanh(x @ x.flatten(0, -2).t())]
    return rng.choice(steps)()


def transformed(t, rng, f):
    """Each of these takes a tensor of any shape, as `f` does."""
    F, in_dim, out_dim = t.func, rng.choice((0, 1, -1)), rng.choice((0, -1))
    return rng.choice(
        [
            lambda x: F.vmap(f, in_dim, out_dim)(t.stack([x, x * 0.5], in_dim)),
            lambda x: F.vmap(lambda k: f(x * k) + f(x))(t.tensor([1.0, -1.0], dtype=x.dtype)),
            lambda x: F.grad(lambda y: t.sin(f(y)).sum())(x),
            lambda x: F.jvp(f, (x.clone(),), (t.cos(x),))[1],
            lambda x: F.jacrev(lambda y: f(y).flatten()[:2])(x),
        ]
    )


def outcome(t, seed):
    def chain(x):
        steps = random.Random(seed)
        for _ in range(4):
            x = random_step(t, steps, x)
        return x

    rng, f = random.Random(-seed), chain
    for _ in range(rng.randint(1, 3)):
        f = transformed(t, rng, f)
    return f(random_view(rng, t.tensor(np.random.default_rng(seed).uniform(-1, 1, (3, 4, 3)))))


@pytest.mark.parametrize("first", range(0, 100, 50))
def test_random_transforms_agree_with_pytorch(first):
    for seed in range(first, first + 50):
        got, want = outcome(lz, seed).numpy(), outcome(torch, seed).numpy()
        np.testing.assert_allclose(got, want, rtol=1e-7, atol=1e-8 * (1 + abs(want).max()), err_msg=f"seed {seed}")
