"""vmap, jvp and grad, over factories, views and in-place writes."""

# ruff: noqa: B023


def _normal(t, r, *shape):
    return t.tensor(r.standard_normal(shape).astype("float32"))


def like_factories(t, r):
    def f(x):
        return t.ones_like(x), t.zeros_like(x, dtype=t.int32), t.full_like(x, 2.5), t.empty_like(x).copy_(x)

    return t.func.vmap(f, in_dims=1)(_normal(t, r, 3, 4, 2))


def new_factories_take_batched_writes(t, r):
    def f(x):
        grid = x.new_zeros((3, 4))
        grid[1] = x
        return grid, x.new_ones((2,)) * x[0], x.new_full((), 3.0), x.new_empty((4,)).copy_(x)

    return t.func.vmap(f, out_dims=-1)(_normal(t, r, 5, 4))


def linspace_with_batched_ends(t, r):
    a, b, vmap = _normal(t, r, 4), _normal(t, r, 4), t.func.vmap
    return [
        (
            vmap(lambda s, e: t.linspace(s, e, n))(a, b),
            vmap(lambda s: t.linspace(s, 3.0, n))(a),
            vmap(lambda e: t.linspace(-1.0, e, n))(b),
        )
        for n in (0, 1, 2, 7)
    ]


def logspace_with_batched_ends(t, r):
    a, b, vmap = _normal(t, r, 4), _normal(t, r, 4), t.func.vmap
    return (
        vmap(lambda s, e: t.logspace(s, e, 5, base=2.0))(a, b),
        vmap(lambda s: t.logspace(s, 1.0, 3))(a),
        vmap(lambda e: t.logspace(0.0, e, 1))(b),
    )


def randomness_same_or_different(t, r):
    def rows_equal(make, randomness):
        y = t.func.vmap(make, randomness=randomness)(t.zeros(2, 50))
        return bool((y[0] == y[1]).all().item())

    return [rows_equal(make, mode) for make in (t.rand_like, t.randn_like) for mode in ("same", "different")]


def nested_vmap_of_a_product(t, r):
    inner = t.func.vmap(t.dot, in_dims=(None, 1))
    return t.func.vmap(inner, in_dims=(0, None))(_normal(t, r, 3, 5), _normal(t, r, 5, 4))


def vmap_of_views(t, r):
    def f(x):
        return x.t().narrow(0, 1, 2).reshape(-1), x.diagonal(), x[0].expand(2, -1), x.as_strided((2, 2), (4, 1))

    return t.func.vmap(f)(_normal(t, r, 5, 3, 4))


def _write_into_a_view(t, x):
    base = t.zeros_like(x).repeat(2)
    base[1:4] = t.sin(x)
    base[::2].mul_(x)
    return base


def tangent_of_a_written_view(t, r):
    """The base and the tangent are each batched or not."""

    def push(x, dx):
        return t.func.jvp(lambda x: _write_into_a_view(t, x), (x,), (dx,))

    x, dx = _normal(t, r, 4, 3), _normal(t, r, 4, 3)
    return (
        t.func.vmap(push, in_dims=(None, 0))(x[0], dx),
        t.func.vmap(push, in_dims=(0, None))(x, dx[0]),
        t.func.vmap(push)(x, dx),
    )


def gradient_through_views(t, r):
    def loss(x):
        return (
            (x.unfold(0, 3, 1) ** 2).sum() + (x[:2].expand(4, 2) * x[2:4]).sum() + x.as_strided((2, 2), (1, 1)).prod()
        )

    return t.func.grad(loss)(_normal(t, r, 6))


def gradient_through_a_write(t, r):
    def loss(x):
        y = x * 2
        y[1] = x[0] * x[2]
        return (y * y).sum()

    return t.func.grad(loss)(_normal(t, r, 3, 4))


def hessian(t, r):
    w = _normal(t, r, 4, 3)
    return t.func.jacfwd(t.func.jacrev(lambda x: t.logsumexp(t.tanh(w @ x), 0)))(_normal(t, r, 3))


def unequal_batch_sizes_is_refused(t, r):
    return t.func.vmap(t.add)(_normal(t, r, 3, 2), _normal(t, r, 4, 2))


def unstated_randomness_is_refused(t, r):
    return t.func.vmap(t.rand_like)(t.zeros(2, 3))


def reading_a_batched_value_is_refused(t, r):
    return t.func.vmap(lambda x: x * x.item())(_normal(t, r, 3))
