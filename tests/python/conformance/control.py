"""Loops, branches and free sizes. For PyTorch, the reference, the loops and branches are Python's."""

import tempfile

from control_flow import control


def _normal(t, r, *shape):
    return t.tensor(r.standard_normal(shape))


def _compile(t, f):
    return f if t.__name__ == "torch" else t.compile(f)


def _saved(t, f, arguments, dynamic):
    if t.__name__ == "torch":
        return f
    with tempfile.TemporaryDirectory() as folder:
        t.save_program(f, arguments, f"{folder}/f.safetensors", dynamic=dynamic)
        return t.load_program(f"{folder}/f.safetensors")


def _traces(t):
    return 0 if t.__name__ == "torch" else t.counters()["traces"]


def scan_has_gradients_for_what_it_closes_over(t, r):
    def loss(w, xs):
        def step(h, x):
            h = (h @ w + x).tanh()
            return h, h.sum()

        last, sums = control(t).scan(step, t.zeros_like(xs[0]), xs)
        return last.square().sum() + sums.sum()

    step, w = _compile(t, t.func.grad(loss, argnums=(0, 1))), _normal(t, r, 5, 5) * 0.3
    return [step(w, _normal(t, r, n, 3, 5)) for n in (7, 1, 40)]


def while_loop_stops_on_data(t, r):
    def root(a):
        return control(t).while_loop(
            lambda x, n: (x * x - a).abs().max() > 1e-9,
            lambda x, n: ((x + a / x) / 2, n + 1),
            (t.ones_like(a), t.tensor(0)),
        )

    step = _compile(t, root)
    return [step(_normal(t, r, 6).square() * scale + 1) for scale in (0, 1, 1e4)]


def branch_not_taken_has_no_effect(t, r):
    table = _normal(t, r, 4)
    step = _compile(t, lambda i: control(t).cond(i.max() < 4, lambda i: table[i], lambda i: table[i % 4] * 2, (i,)))
    return [step(t.tensor(i)) for i in ([1, 3], [9, 2])]


def one_trace_serves_many_sizes(t, r):
    w = _normal(t, r, 8, 8)

    def pooled(x):
        batch, tokens, _ = x.shape
        return (x @ w).view(batch, tokens, 2, 4).softmax(1)[:, : (tokens + 1) // 2].reshape(batch, -1).sum(1) / tokens

    step, before = _compile(t, pooled), _traces(t)
    return [step(_normal(t, r, 2 + n % 5, 3 + n, 8)) for n in range(30)], _traces(t) - before <= 3


def saved_program_takes_every_length(t, r):
    F, table = t.nn.functional, _normal(t, r, 50, 64)

    def attend(ids):
        h = table[ids].view(ids.shape[0], ids.shape[1], 2, 32).transpose(1, 2)
        return F.scaled_dot_product_attention(h, h, h, is_causal=True).transpose(1, 2).flatten(2)[:, -1]

    program = _saved(t, attend, (t.tensor(r.integers(0, 50, (3, 10))),), [{0: "batch", 1: "tokens"}])
    return [program(t.tensor(r.integers(0, 50, size))) for size in [(3, 10), (1, 1), (1, 2), (2, 64), (5, 300)]]


def size_depends_on_data_inside_a_compiled_function(t, r):
    step = _compile(t, lambda x: (x[x > 0].cumsum(0), (x > 1).nonzero()))
    return [step(_normal(t, r, 5, 9) + shift) for shift in (0, 2, -50)]
