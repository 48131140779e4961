"""Loops, branches and checkpoints: PyTorch's values, what they cost, and what they refuse."""

import json
import os
import re
import signal
import subprocess
import sys
import textwrap

import lazuli as lz
import numpy as np
import pytest
import torch
from control_flow import control
from counted import Counted
from outcomes import assert_same

pytestmark = pytest.mark.filterwarnings("ignore")

# ---- Values. Each case takes a [3, 4] state, a [4, 4] weight and [5, 3, 4] inputs. ----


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


def each_example(t, f, in_dims):
    """vmap, which PyTorch cannot do where Python must see a value."""
    if t is lz:
        return lz.vmap(f, in_dims)

    def mapped(*args):
        results = [f(*[x if dim is None else x[i] for x, dim in zip(args, in_dims)]) for i in range(4)]
        return torch.utils._pytree.tree_map(lambda *xs: torch.stack(xs), *results)

    return mapped


def batched(t, in_dims):
    return [x if dim is None else xs for x, xs, dim in zip(operands(t), operands(t, 1, (4,)), in_dims)]


def gradient(t, f):
    return t.func.grad(lambda *args: total(f(*args)), argnums=(0, 1, 2))


def agree(compute):
    assert_same(compute(lz), compute(torch))


def of(t, case):
    return lambda *args: case(t, *args)


@pytest.mark.parametrize("case", CASES)
def test_values_eagerly_compiled_and_saved(case, tmp_path):
    def flat(*args):
        return torch.utils._pytree.tree_leaves(case(lz, *args))

    compiled = Counted(of(lz, case))
    lz.save_program(flat, tuple(operands(lz)), tmp_path / "f.safetensors")
    for seed in range(3):
        for f in (of(lz, case), compiled, lz.load_program(tmp_path / "f.safetensors")):
            assert_same(f(*operands(lz, seed)), case(torch, *operands(torch, seed)))
    assert (compiled.traces, compiled.plain_calls) == (1, 0)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("in_dims", [(0, None, None), (None, 0, None), (None, None, 0), (0, 0, 0)])
def test_vmap(case, in_dims):
    agree(lambda t: each_example(t, of(t, case), in_dims)(*batched(t, in_dims)))


@pytest.mark.parametrize("case", CASES)
def test_jvp(case):
    agree(lambda t: t.func.jvp(of(t, case), tuple(operands(t)), tuple(operands(t, 1))))
    agree(
        lambda t: t.func.jvp(
            lambda w: case(t, operands(t)[0], w, operands(t)[2]), (operands(t)[1],), (operands(t, 1)[1],)
        )
    )


@pytest.mark.parametrize("case", REVERSIBLE)
def test_gradients(case):
    for seed in range(2):
        agree(lambda t, seed=seed: gradient(t, of(t, case))(*operands(t, seed)))


@pytest.mark.parametrize("case", REVERSIBLE)
def test_gradients_under_and_over_other_transforms(case):
    in_dims = (0, None, 0)
    agree(lambda t: each_example(t, gradient(t, of(t, case)), in_dims)(*batched(t, in_dims)))
    agree(lambda t: gradient(t, each_example(t, of(t, case), in_dims))(*batched(t, in_dims)))
    agree(lambda t: gradient(t, gradient(t, of(t, case)))(*operands(t)))
    agree(lambda t: t.func.jvp(gradient(t, of(t, case)), tuple(operands(t)), tuple(operands(t, 1))))


def test_a_loaded_loop_can_be_transformed(tmp_path):
    lz.save_program(lambda *args: nests(lz, *args), tuple(operands(lz)), tmp_path / "f.safetensors")
    program = lz.load_program(tmp_path / "f.safetensors")
    assert_same(gradient(lz, program)(*operands(lz)), gradient(torch, of(torch, nests))(*operands(torch)))


def test_lengths_and_sizes_that_vary_share_a_plan():
    def run(t, length, batch):
        r = np.random.default_rng(length)
        args = [t.tensor(r.standard_normal(shape)) for shape in ((batch, 4), (4, 4), (length, batch, 4))]
        return gradient(t, of(t, rnn))(*args)

    before = lz.counters()["plans"]
    for length in range(6, 30):
        agree(lambda t, length=length: run(t, length, 40 + length % 7))
    assert lz.counters()["plans"] - before <= 6


def test_a_size_may_depend_on_a_loop_but_not_on_its_arguments():
    def positives(xs):
        last, sums = lz.scan(lambda c, x: (c + x, c + x), 0.0, xs)
        return lz.scan(lambda c, x: (c * x, None), last, sums[sums > 0])[0]

    for form in (positives, lz.compile(positives)):
        assert [form(lz.tensor(xs)).item() for xs in ([2.0, -3, 4], [1.0, 1, 1], [-1.0, 0, 3])] == [18, 18, 4]
    with pytest.raises(RuntimeError, match="cannot be read inside it"):
        lz.scan(lambda c, x: (c + x[x > 0].sum(), None), 0.0, lz.ones(3, 2))


def test_loops_of_no_steps_and_of_empty_values():
    carry, ys = lz.scan(lambda c, x: (c + x, c * x), lz.ones(2), lz.zeros(0, 2))
    assert (carry.tolist(), ys.shape) == ([1, 1], (0, 2))
    (count, empty), ys = lz.scan(lambda c, x: ((c[0] + 1, c[1] + x), x), (0, lz.ones(0)), lz.zeros(3, 0))
    assert (count.item(), empty.shape, ys.shape) == (3, (0,), (3, 0))
    assert lz.while_loop(lambda x: x < 0, lambda x: (x - 1,), (lz.tensor(4),))[0].item() == 4
    assert lz.func.grad(lambda c: lz.scan(lambda c, x: (c * x, None), c, lz.zeros(0))[0])(lz.tensor(2.0)).item() == 1


def test_many_values_and_narrow_dtypes():
    carry = [lz.full((2,), i, dtype=lz.bfloat16 if i % 2 else lz.int8) for i in range(40)]
    after, _ = lz.scan(lambda c, _: ([c[i - 2] + 1 for i in range(40)], None), carry, length=3)
    assert [x.tolist() for x in after] == [[(i - 6) % 40 + 3] * 2 for i in range(40)]


def test_nested_tensors_are_carried_and_captured():
    parts = [np.arange(6.0).reshape(3, 2), np.ones((1, 2))]
    x = lz.nested.nested_tensor([lz.tensor(part) for part in parts])
    carry, sums = lz.scan(lambda c, k: (c * k + x, c.sum(1)), x, lz.tensor([2.0, 3.0], dtype=lz.float64))
    assert_same(list(carry), [lz.tensor(part * 10) for part in parts])
    assert sums.tolist() == [[[6, 9], [1, 1]], [[18, 27], [3, 3]]]


def test_a_body_may_write_to_its_own_carry():
    def step(buffer, i):
        buffer[i] = buffer[i - 1] + i
        return buffer, None

    first = lz.zeros(5, dtype=lz.int64)
    for form in (lambda f: f, lz.compile):
        assert form(lambda x: lz.scan(step, x, lz.arange(1, 5))[0])(first).tolist() == [0, 1, 3, 6, 10]
    assert first.tolist() == [0] * 5


def test_numbers_that_a_compiled_loop_closes_over_stay_free():
    step = Counted(lambda x, rate: lz.while_loop(lambda x, n: x > 1, lambda x, n: (x * rate, n + 1), (x, 0))[1])
    assert [step(lz.tensor(100.0), rate).item() for rate in (0.5, 0.25, 0.1, 0.75)] == [7, 4, 2, 17]
    assert step.traces <= 2 and not step.plain_calls


def test_a_name_that_a_body_closes_over_may_be_deleted_afterwards():
    @lz.compile
    def repeated(x, count):
        factor = x + 1
        result = lz.while_loop(lambda c, i: i < count, lambda c, i: (c * factor, i + 1), (x, 0))[0]  # noqa: F821
        del factor
        return result

    x = lz.ones(()).eval()
    assert counted(lambda: [repeated(x, count) for count in (2, 3, 4)])["traces"] == 1
    assert repeated(x, 5).item() == 32


def test_each_step_draws_its_own_random_numbers():
    def draws(x):
        return lz.scan(lambda c, _: (c, lz.scan(lambda c, _: (c, lz.rand(50)), c, length=4)[1]), x, length=5)[1]

    for f in (draws, lz.compile(draws)):
        values = np.stack([f(lz.zeros(1)).numpy() for _ in range(2)])
        assert len(np.unique(values)) > 1990 and abs(values.mean() - 0.5) < 0.03
    noise = lz.func.grad_and_value(lambda x: lz.scan(lambda c, _: (c * lz.rand(()), None), x, length=6)[0])
    slope, value = noise(lz.tensor(1.0))
    assert slope.item() == pytest.approx(value.item())


# ---- vmap in chunks ----


@pytest.mark.parametrize("size", [1, 2, 3, 7, 50])
def test_vmap_in_chunks(size):
    def run(t):
        def f(row, w, scale):
            return (w @ row).sin() * scale, w.sum()

        _, w, xs = operands(t)
        mapped = t.vmap(f, (1, None, 0), (-1, None), **({"chunk_size": size} if t is lz else {}))
        args = xs.flatten(0, 1)[:7].T, w, xs.flatten()[:7]
        return mapped(*args), gradient(t, mapped)(*args)

    agree(run)


def test_chunks_keep_the_meaning_of_randomness():
    def draw(randomness):
        return lz.vmap(lambda x: x + lz.rand(()), randomness=randomness, chunk_size=3)(lz.zeros(8)).tolist()

    assert (len(set(draw("same"))), len(set(draw("different")))) == (1, 8)
    with pytest.raises(RuntimeError, match="randomness"):
        draw("error")
    with pytest.raises(ValueError, match="chunk_size"):
        lz.vmap(lz.sin, chunk_size=0)


# ---- Costs ----


def counted(work):
    lz.sync()
    before = lz.counters()
    results = work()
    lz.sync()
    del results
    return {name: value - before[name] for name, value in lz.counters().items()}


def test_a_body_is_planned_once_and_updates_its_carry_in_place():
    def step(table, i):
        table[i] += 1
        return table, None

    table, ids = lz.zeros(1000, 64).eval(), (lz.arange(3000) % 1000).eval()
    cost = counted(lambda: lz.scan(step, table, ids))
    assert (cost["plans"], cost["iterations"]) == (1, 3000)
    assert cost["bytes_written"] < 3000 * 64 * 4 * 3


def test_what_does_not_depend_on_the_loop_runs_once():
    table, ids, x = lz.ones(9, 4096).eval(), lz.tensor([1, 2]).eval(), lz.tensor(1.0).eval()

    def body(x):
        return (x + (table[ids] @ table.T).exp().amin().clamp(max=1),)

    cost = counted(lambda: lz.while_loop(lambda x: x < 100, body, (x,)))
    assert cost["iterations"] == 99 and cost["kernels"] < 99 + 10


@pytest.mark.parametrize(("transform", "loops"), [("value_and_grad", 2), ("jvp", 1), ("vmap of value_and_grad", 2)])
def test_a_derivative_runs_the_forward_loop_once(transform, loops):
    h, w, xs = (x.eval() for x in operands(lz))

    def loss(w):
        return total(rnn(lz, h, w, xs))

    work = {
        "value_and_grad": lambda: lz.func.value_and_grad(loss)(w),
        "jvp": lambda: lz.func.jvp(loss, (w,), (w,)),
        "vmap of value_and_grad": lambda: lz.vmap(lz.func.value_and_grad(loss))(lz.stack([w, w])),
    }
    assert counted(work[transform])["iterations"] == 5 * loops


def test_only_the_chosen_branch_runs():
    x = lz.ones(300, 300).eval()
    costs = [
        counted(lambda p=p: lz.cond(lz.tensor(p), lambda: (x @ x @ x).sum(), lambda: x[0, 0])) for p in (True, False)
    ]
    assert costs[1]["bytes_written"] < 100 and costs[0]["kernels"] > 1


def in_new_process(source, **settings):
    environment = {name: value for name, value in os.environ.items() if name != "LAZULI_JIT"} | settings
    script = f"import json, lazuli as lz\n{textwrap.dedent(source)}\nlz.sync()\nprint(json.dumps(lz.counters()))"
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_a_long_scan_takes_constant_memory_and_reaches_machine_code(tmp_path):
    source = "assert lz.scan(lambda c, i: (c + (i & 1), None), 0, lz.arange(30_000_000))[0].item() == 15_000_000"
    counters = in_new_process(source, LAZULI_CACHE=str(tmp_path))
    assert counters["peak_bytes"] < 1 << 20 and counters["plans"] == 1
    assert counters["native_loops"] > counters["interpreted_loops"]


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("step", "parts"),
    [("(c * 0.9 + x).tanh()", True), ("(c @ w + x).tanh()", True), ("(c.flip(0) * 0.9 + x).tanh()", False)],
)
def test_independent_rows_go_through_a_scan_block_by_block(step, parts, reverse, tmp_path):
    source = f"""
        import numpy as np
        xs, w = lz.randn(300, 64, 64).eval(), (lz.randn(64, 64) / 16).eval()
        ys = lz.scan(lambda c, x: ({step},) * 2, lz.zeros(64, 64), xs, reverse={reverse})[1].eval()
        c = lz.zeros(64, 64)
        for i in range(300)[:: {-1 if reverse else 1}]:
            x = xs[i]
            c = {step}
            assert np.allclose(ys[i].numpy(), c.numpy(), atol=1e-4)
    """
    in_new_process(source, LAZULI_THREADS="2", LAZULI_JIT="never", LAZULI_DUMP=str(tmp_path))
    assert any("block by block" in path.read_text() for path in tmp_path.rglob("*") if path.is_file()) == parts


def test_a_small_stack_in_a_body_is_one_kernel():
    def step(y, _):
        return y + 0.01 * lz.stack([y[1], -y[0], y[2] * y[0]]), None

    start = lz.tensor([1.0, 0.0, 2.0]).eval()
    expected = start
    for _ in range(50):
        expected = step(expected, None)[0]
    np.testing.assert_allclose(lz.scan(step, start, length=50)[0].numpy(), expected.numpy(), rtol=1e-5)
    assert counted(lambda: lz.scan(step, start, length=50))["kernels"] < 2 * 50 + 5


def test_checkpoints_and_chunks_bound_the_peak():
    layers = """
        def block(x):
            for _ in range(6):
                x = (x @ w).tanh()
            return x
        def loss(x):
            for _ in range(6):
                x = {}
            return x.sum()
        w = lz.eye(64).eval()
        g = lz.func.grad(loss)(lz.ones(8192, 64).eval())
    """
    scores = """
        score = lambda r: lz.outer(r, r).sort(0).values.sort(1).values.sum()
        y = lz.vmap(score, chunk_size={})(lz.ones(128, 128).eval())
    """
    plain, recomputed = (
        in_new_process(layers.format(call), LAZULI_JIT="never") for call in ("block(x)", "lz.checkpoint(block, x)")
    )
    value_bytes = 8192 * 64 * 4
    assert recomputed["peak_bytes"] < 17 * value_bytes and recomputed["peak_bytes"] < plain["peak_bytes"]
    assert in_new_process(scores.format(4), LAZULI_JIT="never")["peak_bytes"] < 128**3 * 4 / 4


# ---- Failures ----


@pytest.mark.parametrize("form", [lambda f: f, lz.compile])
def test_a_bad_index_in_a_body_is_the_usual_error_and_loses_nothing(form):
    table, state = lz.arange(4.0).eval(), lz.ones(()).eval()

    def add(ids):
        inner = lambda c, i: (lz.cond(i > 0, lambda: c + table[i] + lz.ones(9999).cumsum(0).amin(), lambda: c), None)
        state.copy_(lz.scan(inner, state, ids)[0])

    with pytest.raises(IndexError, match="index 7 is out of range for dimension 0 of size 4"):
        form(add)(lz.tensor([1, 2, 7, 3]))
        lz.sync()
    assert state.item() == 1
    form(add)(lz.tensor([1, 2, 0, 3]))
    assert state.item() == 10


@pytest.mark.parametrize("size", [4, 40_000])
def test_what_does_not_run_raises_nothing(size):
    table, bad, zero = lz.arange(float(size)).eval(), lz.tensor([size + 5] * size), lz.tensor(0)

    def safe(i):
        return lz.cond(i.max() < size, lambda: table[i].sum() + i[0] // i[1], lambda: table[i % size].sum() * 0)

    def endless_unless_small(n):
        return lz.cond(n < 5, lambda: lz.while_loop(lambda n: n != 5, lambda n: (n + 1,), (n,))[0], lambda: n)

    assert safe(bad * (lz.arange(size) != 1)).item() == 0
    assert lz.vmap(safe)(lz.stack([bad, lz.ones_like(bad)])).tolist() == [0, size + 1]
    assert lz.func.grad(lambda x: lz.cond(zero, lambda: x[bad].sum(), lambda: x.sum()))(table).sum().item() == size
    assert lz.while_loop(lambda x: x > 0, lambda x: (x + table[bad].sum().long(),), (zero,))[0].item() == 0
    assert lz.scan(lambda c, x: (c + table[bad].sum(), None), 1.0, lz.zeros(0))[0].item() == 1
    assert lz.vmap(endless_unless_small)(lz.tensor([2, 9])).tolist() == [5, 9]
    walk = lambda i: lz.while_loop(lambda i, s: i < 4, lambda i, s: (i + 1, s + table[:4][i]), (i, 0.0))[1]
    assert lz.vmap(walk)(lz.tensor([0, 3, 4])).tolist() == [6, 3, 0]
    with pytest.raises(IndexError, match="out of range"):
        lz.while_loop(lambda x: x < 1, lambda x: (x + table[bad].sum().long(),), (zero,))[0].item()


@pytest.mark.parametrize("form", [lambda f: f, lz.compile])
def test_an_endless_loop_stops_on_an_interrupt_and_loses_nothing(form):
    state, other = lz.ones(3).eval(), lz.zeros(2).eval()

    def count(step):
        inner = lambda x: (lz.scan(lambda x, _: (x + step, None), x, length=2)[0],)
        state.copy_(lz.while_loop(lambda x: x[0] < 5, inner, (state,))[0])

    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        stuck = lz.while_loop(lambda x: x < 1, lambda x: (x * other[0],), (other[1],))
        other += 1
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        pytest.raises(KeyboardInterrupt, lz.sync)
        del stuck
        if form is lz.compile:
            signal.setitimer(signal.ITIMER_REAL, 0.5)
            pytest.raises(KeyboardInterrupt, form(count), lz.tensor(0.0))
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert (state.tolist(), other.tolist()) == ([1] * 3, [1] * 2)
    form(count)(lz.tensor(1.0))
    assert state.tolist() == [5] * 3


X = lz.ones(3, 2)
escaped = []
REFUSED = {
    r"carried tensor 0 starts as float32\[2\], but the body makes it float32\[\]": lambda: lz.scan(
        lambda c, x: (x.sum(), x), X[0], X
    ),
    "starts as int64.., but the body makes it float32": lambda: lz.while_loop(
        lambda n: n < 2, lambda n: (n / 2,), (0,)
    ),
    "the carry must keep its structure": lambda: lz.scan(lambda c, x: ((c, c), x), X[0], X),
    "must return a pair": lambda: lz.scan(lambda c, x: c, X[0], X),
    "there are 3 steps, but scanned tensor 1 has 2": lambda: lz.scan(lambda c, x: (c, x), X, (X, X.T)),
    "has no dimension to scan": lambda: lz.scan(lambda c, x: (c, x), X, X.sum()),
    "needs a length": lambda: lz.scan(lambda c, x: (c, x), X),
    "length must be from 0": lambda: lz.scan(lambda c, x: (c, x), X, length=-1),
    "the condition must have one element": lambda: lz.while_loop(lambda x: x > 0, lambda x: (x,), (X,)),
    "the predicate must have one element": lambda: lz.cond(X, lambda: X, lambda: X),
    r"result 0 of one branch is float32\[3, 2\], but the other's is float32\[2, 3\]": lambda: lz.cond(
        X[0, 0], lambda: X, lambda: X.T
    ),
    "the same structure": lambda: lz.cond(X[0, 0], lambda: X, lambda: (X, X)),
    "cannot write to a tensor from outside": lambda: lz.scan(lambda c, x: (c, X.add_(1)), X[0], X),
    "writes to argument 1": lambda: lz.scan(lambda c, x: (c, x.add_(1)), X[0], X),
    "cannot be read inside it": lambda: lz.scan(lambda c, x: (c * x.sum().item(), x), X[0], X),
    "has escaped": lambda: (lz.scan(lambda c, x: (c, escaped.append(x)), X[0], X), escaped.pop() + 1),
    "while_loop has no reverse derivative": lambda: lz.func.grad(lambda x: halves(lz, x, *operands(lz)[1:]).sum())(
        operands(lz)[0]
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_mistakes_are_refused(message):
    with pytest.raises((RuntimeError, ValueError), match=message):
        REFUSED[message]()
    try:
        lz.sync()
    except RuntimeError as error:
        assert "cannot write" in str(error)
    assert X.tolist() == [[1, 1]] * 3


# ---- Inspection ----


def test_loops_print_parse_draw_and_profile():
    args = [x.eval() for x in operands(lz)]
    text = lz.dump_program(lambda *args: branches_in_a_loop(lz, *args), *args)
    assert all(f"= {op} " in text for op in ("scan", "cond", "tuple", "carried", "sliced", "captured", "result"))
    parsed, by_shape = lz.parse_program(text), {str(list(x.shape)): x for x in args}
    inputs = [by_shape[shape] for shape in re.findall(r"float64(.*) = input", text)]
    assert_same(parsed(*inputs), branches_in_a_loop(torch, *operands(torch)))
    plan, picture = (
        lz.dump_program(lambda *args: branches_in_a_loop(lz, *args), *args, stage=stage) for stage in ("plan", "dot")
    )
    assert "scan of 5 steps with 1 carried" in plan and "    body:\n        step 0" in plan and "if false:" in plan
    assert picture.count("style=dashed") == 3 and picture.count("{") == picture.count("}")
    with lz.profile() as profile:
        results = rnn(lz, *args)
        lz.sync()
    rows = [line.split() for line in profile.table.splitlines()[1:-1]]
    assert {row[2] for row in rows if "." in row[1]} == {"5"} and results[0].shape == (3, 4)


LOOP = """lazuli 1
%x: float32[2] = input
%none = tuple
%first = tuple %x
%c: float32[2] = carried index=0
%next: float32[2] = add %c, %c
%body = tuple %next
%loop = scan %none, %first, %none, %body length=3 reversed=false
%y: float32[2] = result %loop index=0
output %y
"""


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("carried index=0", "carried index=1", "8:9: its body's parameter %3 names no argument"),
        ("carried index=0", "sliced index=0", "names no argument"),
        ("%x: float32[2]", "%x: float32[3]", "does not give the types that it carries"),
        ("%loop index=0", "%loop index=1", "has no such result"),
        ("%y: float32[2]", "%y: float32[3]", "another type"),
        ("add %c, %c", "add %c, %first", "not one value"),
        ("output %y", "output %next", "outside any body"),
        ("output %y", "output %loop", "must be one value"),
        ("length=3", "length=-3", "negative"),
        ("%none = tuple", "%none: bool[] = tuple", "has no type"),
        ("%first, %none, %body", "%first, %first, %body", "does not have its length"),
        ("scan %none, %first, %none, %body length=3 reversed=false", "while %none, %first, %body condition=0", "bool"),
        ("scan %none, %first, %none, %body length=3 reversed=false", "subplan %first index=0", "no meaning"),
    ],
)
def test_malformed_loops_are_refused(old, new, message):
    assert lz.parse_program(LOOP)(lz.ones(2)).tolist() == [8, 8]
    with pytest.raises((RuntimeError, ValueError), match=message):
        lz.parse_program(LOOP.replace(old, new))


@pytest.mark.parametrize(
    ("depth", "calls", "message"), [(40, 1, "nest at most 32 deep"), (30, 2, "all bodies together")]
)
def test_text_that_stands_for_too_many_plans_is_refused(depth, calls, message):
    lines = ["lazuli 1", "%v0: float32[] = captured index=0", "%given = tuple %v0"]
    for i in range(depth):
        lines.append(f"%body{i} = tuple %v{i}")
        for k in range(calls):
            lines += [f"%c{i}.{k} = checkpoint %given, %body{i}", f"%r{i}.{k}: float32[] = result %c{i}.{k} index=0"]
        lines.append(f"%v{i + 1}: float32[] = add %r{i}.0, %r{i}.{calls - 1}")
    with pytest.raises((RuntimeError, ValueError), match=message):
        lz.parse_program("\n".join(lines))
