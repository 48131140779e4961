"""How loops and branches run: what they cost, how they fail, and how they are inspected."""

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
from control_cases import branches_in_a_loop, counted, halves, operands, rnn, total
from outcomes import assert_same

pytestmark = pytest.mark.filterwarnings("ignore")

# ---- Costs ----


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


SMALL_BODIES = """
    import hashlib, pytest
    lz.manual_seed(0)
    w, table, xs = lz.randn(32, 32) / 8, lz.randn(5, 3).double(), lz.randn(500, 32)
    ids = (lz.arange(500) % 5).eval()

    def track(p, i):
        p = p - table.T @ table @ p.T * 0.01 + table[i] * -abs(p[0, 1])
        return p.tanh(), p[:2, 1]

    def loops(ids):
        gradient = lz.func.grad(lambda w: lz.scan(lambda h, x: ((h @ w + x).tanh(),) * 2, xs[0], xs)[1].square().sum())
        root = lz.while_loop(lambda x, n: x > 1e-9, lambda x, n: (x * 0.99, n + 1), (w.abs().sum(), 0))
        return gradient(w), *root, *lz.scan(track, lz.eye(3).double(), ids, reverse=True)

    results = loops(ids)
    print(hashlib.sha256(b"".join(x.numpy().tobytes() for x in results)).hexdigest(), file=open("{}", "w"))
    ids[7] = 5
    with pytest.raises(IndexError, match="index 5 is out of range for dimension 0 of size 5"):
        loops(ids)[-1].tolist()
"""


def test_a_loop_over_a_small_body_is_one_kernel_with_the_interpreters_bits(tmp_path):
    always, never = (in_new_process(SMALL_BODIES.format(tmp_path / jit), LAZULI_JIT=jit) for jit in ("always", "never"))
    assert (tmp_path / "always").read_text() == (tmp_path / "never").read_text()
    assert always["iterations"] == never["iterations"] > 4000 and always["kernels"] < 100


def test_a_weight_that_a_loop_multiplies_by_is_held_once():
    weight, h = (lz.randn(512, 512) / 32).eval(), lz.randn(16, 512).eval()
    cost = counted(lambda: lz.scan(lambda h, _: ((h @ weight).tanh(), None), h, length=10))
    assert cost["packed_bytes"] == cost["replaced_bytes"] == 512 * 512 * 4
    again = counted(lambda: lz.scan(lambda h, _: ((h @ weight).tanh(), None), h, length=10))
    assert (again["weights_packed"], again["weights_restored"]) == (0, 0)


def test_a_gradient_makes_the_slices_of_a_cheap_cotangent_as_it_goes():
    loss = lambda w, xs: lz.scan(lambda h, x: ((h * w + x).tanh(),) * 2, xs[0], xs)[1].square().mean()
    plan = lz.dump_program(lz.func.grad(loss), lz.ones(64), lz.ones(100, 64), stage="plan")
    assert "6400" not in plan.replace("25600", "")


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
        lambda n: n < 2, lambda n: (n / 2,), (lz.tensor(0),)
    ),
    "the carry must keep its structure": lambda: lz.scan(lambda c, x: ((c, c), x), X[0], X),
    "can vary, and not a ndarray": lambda: lz.scan(lambda c, x: (x + c, None), np.zeros(2), X),
    "cannot hold a ndarray": lambda: lz.scan(lambda c, x: (c + x.sum(), None), 0.0, np.ones((3, 2)), length=3),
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
    with pytest.raises((RuntimeError, TypeError, ValueError), match=message):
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
