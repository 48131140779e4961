"""Transforms in composition, against torch.func. Single ops are in the table of ops."""

import itertools
from functools import partial

import lazuli as lz
import numpy as np
import pytest
import torch


def leaves(tree):
    return [leaf for item in tree for leaf in leaves(item)] if isinstance(tree, (tuple, list)) else [tree]


def agree(program, tolerance=1e-10):
    """Runs program(t, normal) on both libraries, where normal(*shape) draws the same float64 tensors."""

    def run(t):
        rng = np.random.default_rng(0)
        return leaves(program(t, lambda *shape: t.tensor(rng.standard_normal(shape))))

    for got, want in zip(run(lz), run(torch), strict=True):
        got, want = got.numpy(), want.resolve_conj().resolve_neg().numpy()
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)


def written(t, x):
    y = x * 2
    y[1:, ::2] = t.sin(x[:2, 1::2])
    y.t()[0].mul_(x[:, 3])
    y.diagonal().add_(x[0, :3])
    return y


FUNCTIONS = {
    "written views": written,
    "windows": lambda t, x: x.unfold(0, 2, 1).unfold(1, 3, 1) ** 2,
    "long windows": lambda t, x: x.repeat(1, 22).flatten().unfold(0, 130, 1)[:, ::1].sum(0)[::40] ** 2,
    "interleaved strides": lambda t, x: t.sin(x.as_strided((3, 3), (2, 3), 1)),
    "flips and merges": lambda t, x: x.flip(0).t().reshape(2, 6).cumsum(1) ** 2,
    "joins": lambda t, x: t.cat([x[1:] * x[:2], x.exp(), x[:0]]) * t.stack([x[0]] * 5),
    "products": lambda t, x: t.tanh(x @ x.t()) @ x + t.einsum("ij,ik,ik->j", x, x, x),
    "lookups": lambda t, x: t.nn.functional.embedding(t.tensor([[2, 0], [2, 2]]), x) ** 3,
    "shared table": lambda t, x: x[None].expand(2, 3, 4).gather(2, t.tensor([[[0, 0], [3, 1], [2, 2]]] * 2)) ** 2,
    "sorted": lambda t, x: x.sort(1).values * x.amax(0) * x.prod(1, keepdim=True),
    "detached": lambda t, x: x.detach() * x + t.sin(x).detach(),
    "constant": lambda t, x: t.ones(2, dtype=x.dtype),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_modes_compose(name):
    def program(t, normal):
        F, f = t.func, lambda x: FUNCTIONS[name](t, x)
        x, xs = normal(3, 4), normal(2, 3, 4)
        loss = lambda x: t.sin(f(x)).sum()
        return (
            F.jacfwd(f)(x),
            F.jacrev(f)(x),
            F.vmap(F.grad(loss))(xs),
            F.grad(lambda xs: F.vmap(loss)(xs).square().sum())(xs),
            F.jvp(F.grad(loss), (x,), (xs[0].clone(),)),
            F.grad(lambda x: F.grad(loss)(x).square().sum())(x),
            F.grad(lambda x: F.jvp(loss, (x,), (x * x,))[1])(x),
        )

    agree(program, 1e-8)


def test_closed_over_arguments_keep_their_own_derivatives():
    def program(t, normal):
        x, grad = normal(3), t.func.grad
        return grad(lambda y: (y * x).sum())(x), grad(lambda x: (x * grad(lambda y: (x * y * y).sum())(x)).sum())(x)

    agree(program)


@pytest.mark.parametrize("zeros", [0, 1, 2, 3])
def test_product_at_zeros(zeros):
    x = np.array([0.0] * zeros + [2.0, 3.0, 5.0, 7.0][zeros:])
    others = lambda *left_out: np.prod([v for i, v in enumerate(x) if i not in left_out])
    assert lz.func.grad(lz.prod)(lz.tensor(x)).tolist() == [others(i) for i in range(4)]
    expected = [[others(i, j) * (i != j) for j in range(4)] for i in range(4)]
    np.testing.assert_allclose(lz.func.hessian(lz.prod)(lz.tensor(x)).numpy(), expected, atol=1e-12)


def test_only_the_last_of_equal_scatter_indices_has_a_derivative():
    f = lambda values: lz.zeros(2).scatter_(0, lz.tensor([1, 0, 1]), values)
    for jacobian in (lz.func.jacfwd, lz.func.jacrev):
        assert jacobian(f)(lz.ones(3)).tolist() == [[0, 1, 0], [0, 0, 1]]


def test_complex_derivatives():
    def program(t, normal):
        z, w, dz = (t.complex(normal(3, 3), normal(3, 3)) for _ in range(3))

        def f(z):
            y = t.exp(z @ w.conj()) / z + z.abs() * z.conj() ** w
            y.imag.mul_(z.real)
            return y

        return t.func.jvp(f, (z,), (dz,)), t.func.vjp(f, z)[1](dz), t.func.grad(lambda z: f(z).abs().sum())(z)

    agree(program)


@pytest.mark.parametrize("dtype", [lz.bfloat16, lz.float16])
def test_half_gradients_accumulate_in_float32(dtype):
    x = lz.ones(1, dtype=dtype)
    gradient = lz.func.grad(lambda x: x.expand(4096).sum() + sum(x[0] for _ in range(512)))(x)
    assert (gradient.dtype, gradient.item()) == (dtype, 4096 + 512)


def test_a_pullback_serves_many_times_and_outlives_writes():
    x = lz.tensor([1.0, 2.0])
    y, pull = lz.func.vjp(lambda x: x * x * x, x)
    x.zero_()
    lz.sync()
    assert y.tolist() == [1, 8]
    assert [pull(lz.full((2,), float(k)))[0].tolist() for k in (1, 2)] == [[3, 12], [6, 24]]


@pytest.mark.parametrize("in_dim, out_dim", list(itertools.product(range(3), (0, -1))))
def test_vmap_writes_to_its_arguments(in_dim, out_dim):
    def program(t, normal):
        whole = normal(4, 6, 5)
        left, right = whole[:, :3].transpose(0, 2), whole[:, 3:].transpose(0, 2)

        def f(a, b):
            a[1:].mul_(b[1:])
            b[0] = 7
            return a[0], a + b

        row, total = t.func.vmap(f, in_dims=in_dim, out_dims=out_dim)(left, right)
        row.neg_()
        return whole, total

    agree(program)


def test_as_strided_sees_the_gaps_in_an_example():
    def program(t, normal):
        xs = normal(3, 4, 6)
        f = t.func.vmap(lambda x: x.as_strided((2, 3), (6, 1), x.storage_offset()))
        return f(xs[:, :, ::2]), f(xs[:, 1:, 1:]), t.func.vmap(lambda x: x.as_strided((2,), (1,), 7))(xs[:, 1:])

    agree(program)


def test_derivatives_have_their_bases_layouts():
    x = lz.randn(3, 4, 5).permute(2, 0, 1)
    y, tangent = lz.func.jvp(lambda x: x.sin()[1:, ::2], (x,), (lz.ones(5, 3, 4),))
    assert (tangent.stride(), tangent.storage_offset()) == (y.stride(), y.storage_offset()) == ((1, 40, 5), 1)
    assert lz.func.grad(lambda x: x.sum())(x).stride() == x.stride()


def test_results_made_like_an_example_can_be_written():
    ones = lz.func.vmap(lz.ones_like)(lz.zeros(2, 2))
    ones[0] += 1
    assert ones.tolist() == [[2, 2], [1, 1]]


@pytest.mark.parametrize("steps", [0, 1, 4])
@pytest.mark.parametrize("dtype", ["int64", "float32", "float64"])
def test_spaced_points_between_batched_ends(steps, dtype):
    def program(t, normal):
        ends = t.tensor([1, -2], dtype=getattr(t, dtype))
        forms = [lambda f, x: f(x, -x, steps), lambda f, x: f(x, 0.5, steps), lambda f, x: f(0.5, x, steps)]
        return [t.func.vmap(partial(form, f))(ends) for form in forms for f in (t.linspace, t.logspace)]

    agree(program, 1e-5)


def test_empty_batches_and_examples():
    assert lz.func.vmap(lz.func.grad(lambda x: x.sum()))(lz.zeros(0, 3)).shape == (0, 3)
    assert lz.func.vmap(lambda x: x.sum())(lz.zeros(2, 0)).tolist() == [0, 0]
    assert lz.func.jacrev(lambda x: x.sum() + lz.ones(2))(lz.zeros(0)).shape == (2, 0)


def test_reading_inside_keeps_every_derivative():
    def f(x):
        y = x.exp()
        assert y.sum().item() == 2
        lz.sync()
        return (y * y).sum()

    assert lz.func.grad(lambda x: lz.func.grad(f)(x).sum())(lz.zeros(2)).tolist() == [4, 4]


def test_a_long_chain_does_not_recurse():
    def f(x):
        for _ in range(20_000):
            x = -x
        return x

    assert lz.func.vmap(lz.func.grad(f))(lz.zeros(2)).tolist() == [1, 1]


def test_compiled_transforms_trace_once():
    def step(w, x, rate):
        each = lz.func.vmap(lz.func.grad(lambda w, row: (row @ w).tanh().sum()), in_dims=(None, 0))(w, x)
        return w.sub_(rate * each.mean(0)).sum()

    w, compiled = lz.randn(3, 2), lz.compile(step)
    reference, before = w.clone(), lz.counters()["traces"]
    for rate in (0.1, 0.2, 0.3):
        x = lz.randn(5, 3)
        assert compiled(w, x, rate).item() == pytest.approx(step(reference, x, rate).item(), abs=1e-5)
    np.testing.assert_allclose(w.numpy(), reference.numpy(), atol=1e-5)
    assert lz.counters()["traces"] == before + 1


NESTED = {
    "linear": lambda t, x, w: t.tanh(x @ w) + w[0],
    "attention": lambda t, x, w: t.softmax((x @ w) @ x.transpose(-1, -2), -1) @ x,
    "norm": lambda t, x, w: t.nn.functional.layer_norm(x, (4,), w[0], w[1]),
    "pooled": lambda t, x, w: x.sum(-2) @ w,
    "heads": lambda t, x, w: (x @ w).unflatten(-1, (2, 2)).transpose(-2, -3).contiguous() ** 2,
}


@pytest.mark.parametrize("name", NESTED)
def test_nested_tensors_against_each_component(name):
    rng = np.random.default_rng(0)
    parts, w = [rng.standard_normal((n, 4)) for n in (3, 0, 1, 5)], rng.standard_normal((2, 4, 4))

    def derivatives(t, x):
        f, ws = lambda x, w: NESTED[name](t, x, w), t.tensor(w)
        loss = lambda x, w: t.sin(f(x, w)).sum()
        dx, dw = t.func.grad(loss, (0, 1))(x, ws[0])
        each = t.func.vmap(lambda w: t.func.grad(loss, 1)(x, w))(ws)
        joint = t.func.grad(lambda ws: t.func.vmap(lambda w: loss(x, w))(ws).sum())(ws)
        return (dx, t.func.jvp(f, (x, ws[0]), (x * x, ws[1]))[1]), (dw, each, joint)

    by_component, summed = derivatives(lz, lz.nested.nested_tensor([lz.tensor(p) for p in parts]))
    references = [derivatives(torch, torch.tensor(p)) for p in parts]
    for k, got in enumerate(by_component):
        for component, reference in zip(got.unbind(), references, strict=True):
            np.testing.assert_allclose(component.numpy(), reference[0][k].numpy(), atol=1e-10)
    for k, got in enumerate(summed):
        np.testing.assert_allclose(got.numpy(), sum(r[1][k] for r in references).numpy(), atol=1e-10)


def test_gradients_reach_what_a_nested_tensor_was_made_from():
    table, ids = lz.ones(3, 2), lz.nested.nested_tensor([lz.tensor([2, 2, 0]), lz.tensor([2])])
    gradient = lz.func.grad(lambda table: lz.nn.functional.embedding(ids, table).sum())(table)
    assert gradient.tolist() == [[1, 1], [0, 0], [3, 3]]

    def padded(x):
        return lz.nested.to_padded_tensor(lz.nested.nested_tensor([x[:1], x * 3]), 5.0).sum()

    assert lz.func.grad(padded)(lz.ones(2, 1)).tolist() == [[4], [3]]


def test_vmap_over_a_regular_dimension_of_a_nested_tensor():
    x = lz.nested.nested_tensor([lz.tensor([[1.0, 2.0]]), lz.tensor([[3.0, 4.0], [5.0, 6.0]])])
    y = lz.func.vmap(lambda column, k: column.cumsum(1) * k, in_dims=(2, 0), out_dims=2)(x, lz.tensor([1.0, 10.0]))
    assert [part.tolist() for part in y.unbind()] == [[[1, 20]], [[3, 40], [8, 100]]]


def leak_from(transform):
    leaked = []
    transform(lambda x: leaked.append(x * 2) or x.sum())(lz.ones(2))
    return leaked[0]


def stale_pullback():
    pulls = []
    lz.func.vmap(lambda x: pulls.append(lz.func.vjp(lz.sin, x)[1]) or x)(lz.ones(2))
    return lz.func.vmap(lambda x: pulls[0](x))(lz.ones(3))


def nested_deeply(depth):
    return lz.sin if depth == 0 else lz.func.grad(lambda x: nested_deeply(depth - 1)(x) * 0)


MISUSE = {
    "batch sizes differ": lambda: lz.func.vmap(lz.add)(lz.ones(2), lz.ones(3)),
    "cannot be dimension 1": lambda: lz.func.vmap(lz.sin, in_dims=1)(lz.ones(2)),
    "cannot be dimension 2": lambda: lz.func.vmap(lz.sin, out_dims=2)(lz.ones(2, 2)),
    "batched": lambda: lz.func.vmap(lambda x: x * x.item())(lz.ones(2)),
    "escaped": lambda: leak_from(lz.func.vmap) + 1,
    "vjp: a tensor has escaped": stale_pullback,
    "floating-point scalar": lambda: lz.func.grad(lz.sin)(lz.ones(2)),
    "only floating-point": lambda: lz.func.grad(lz.sum)(lz.tensor([1])),
    r"tangent 0 is float32\[3\]": lambda: lz.func.jvp(lz.sin, (lz.ones(2),), (lz.ones(3),)),
    r"cotangent 0 is float32\[\]": lambda: lz.func.vjp(lz.sin, lz.ones(2))[1](lz.ones(())),
    "not real": lambda: lz.func.jacrev(lambda x: lz.complex(x, x))(lz.ones(2)),
    "more than 16": lambda: lz.func.vmap(lambda x: x.view([1] * 16).sin())(lz.ones(2)),
    "at most 24 deep": lambda: nested_deeply(25)(lz.ones(())),
}


@pytest.mark.parametrize("message", MISUSE)
def test_misuse_is_named_and_leaves_the_context_usable(message):
    with pytest.raises((RuntimeError, IndexError), match=message):
        MISUSE[message]()
    assert lz.func.vmap(lz.func.grad(lz.square))(lz.tensor([1.0, 2.0])).tolist() == [2, 4]


@pytest.mark.parametrize("t", [lz, torch])
@pytest.mark.parametrize("function", [lambda x: x * 2, lambda x: (x, x, x), lambda x: [x, x]])
@pytest.mark.parametrize("transform", ["grad", "jacrev", "jacfwd"])
def test_has_aux_needs_a_pair(transform, function, t):
    with pytest.raises(RuntimeError, match="has_aux"):
        getattr(t.func, transform)(function, has_aux=True)(t.ones(2))


@pytest.mark.parametrize("t", [lz, torch])
@pytest.mark.parametrize("wrap", [lambda y: (y,), lambda y: [y], lambda y: {"loss": y}, lambda y: (y, None)])
@pytest.mark.parametrize("transform", ["grad", "grad_and_value"])
def test_a_gradient_needs_a_bare_tensor(transform, wrap, t):
    with pytest.raises(RuntimeError, match=r"return (one scalar tensor|a Tensor)"):
        getattr(t.func, transform)(lambda x: wrap(x.sum()))(t.ones(2))


@pytest.mark.parametrize("transform", ["jacrev", "jacfwd"])
def test_a_jacobian_and_its_aux_come_from_one_call(transform):
    calls = lz.zeros(())

    def noisy(x, y):
        calls.add_(1)
        noise = lz.rand(3)
        return (x * noise, y * 2), {"noise": noise, "best": x.argmax(), "double": x * 2, "name": "noisy"}

    jacobian = getattr(lz.func, transform)(noisy, (0, 1), has_aux=True)
    ((of_x, _), (_, of_y)), aux = jacobian(lz.tensor([1.0, 5, 2]), lz.ones(()))
    assert of_x.diagonal().tolist() == aux["noise"].tolist() and of_y.item() == 2
    assert (calls.item(), aux["best"].item(), aux["double"].tolist(), aux["name"]) == (1, 1, [2, 10, 4], "noisy")


@pytest.mark.parametrize("transform", ["jacrev", "jacfwd"])
def test_aux_of_a_jacobian_serves_outer_transforms(transform):
    def program(t, normal):
        jacobian = getattr(t.func, transform)(lambda x: (x.sin(), x**3), has_aux=True)
        return t.vmap(jacobian)(normal(2, 3)), t.func.grad(lambda x: jacobian(x)[1].sum())(normal(3))

    agree(program)
