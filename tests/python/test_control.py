"""Loops, branches and checkpoints give PyTorch's values, also under transforms."""

import ctypes

import lazuli as lz
import numpy as np
import pytest
import torch
from control_cases import CASES, REVERSIBLE, counted, nests, operands, rnn, total
from control_flow import control
from counted import Counted
from outcomes import assert_same

pytestmark = pytest.mark.filterwarnings("ignore")

# ---- Values ----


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


def edit_through_views(table, i):
    row, corner = table[i], table[i, 1:, i - 1]
    row *= 2
    table[i, :, i] += 1
    corner[0] = -1
    table[0] = table[i][i]
    return table, row + corner.sum()


@pytest.mark.parametrize("form", [lambda f: f, lz.compile])
def test_a_select_by_a_tensor_acts_as_a_view_in_a_body(form):
    def run(t, table):
        return control(t).scan(edit_through_views, table, t.tensor([2, 1, -1, 0]))

    start = np.arange(64.0).reshape(4, 4, 4)
    assert_same(form(of(lz, run))(lz.tensor(start)), run(torch, torch.tensor(start)))
    with pytest.raises(RuntimeError, match="cannot write to a tensor from outside"):
        form(lambda x: lz.scan(lambda c, i: (c, x[i].add_(1)), 0, lz.arange(2)))(lz.tensor(start))


def test_a_write_at_several_positions_moves_only_its_elements():
    def add(x, i, j):
        x[i, :, j] += 1
        return x[i, 3, j].clone()

    x, i, j = lz.zeros(8, 16, 1000).eval(), lz.tensor(5).eval(), lz.tensor(-2).eval()
    compiled = lz.compile(add)
    assert counted(lambda: compiled(x, i, j))["bytes_written"] <= 3 * 16 * 4
    assert (compiled.plain_calls, x.sum().item(), x[5, :, 998].sum().item()) == (0, 16, 16)


def test_a_foreign_op_gets_only_the_examples_that_would_reach_it_alone():
    seen = []
    note = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(lambda x: seen.append(x) or x / 2)
    halve = lz.foreign("halve", "float64(float64)", note, partials=lambda x, y: lz.full_like(x, 0.5))
    x = lz.tensor([4.0, -1.0, 2.0], dtype=lz.float64)
    branch = lambda x: lz.cond(x > 0, halve, lambda x: x * 3, (x,))
    assert (lz.vmap(branch)(x).tolist(), seen) == ([2, -3, 1], [4, 2])
    assert lz.func.grad(lambda x: lz.vmap(lz.vmap(branch))(x[None]).sum())(x).tolist() == [0.5, 3, 0.5]
    seen.clear()
    loop = lambda x: lz.while_loop(lambda x: x > 1, lambda x: (halve(x),), (x,))[0]
    assert (lz.vmap(loop)(x).tolist(), seen) == ([1, -1, 1], [4, 2, 2])


@pytest.mark.parametrize("form", [lambda f: f, lz.compile])
def test_a_number_takes_the_dtype_of_what_follows_it(form):
    def run(xs):
        (total, count), twos = lz.scan(lambda c, x: ((c[0] + x, c[1] + 1), 2), (0.1, 0), xs)
        (half,) = lz.while_loop(lambda x: x > 1, lambda x: (x * xs[0] / 2,), (3,))
        either = [lz.cond(xs[0] > 0, *sides) for sides in ((lambda: 0.1, xs.sum), (xs.sum, lambda: 0.1))]
        return total, count, twos, half, *either

    results = (compiled := form(run))(lz.ones(2, dtype=lz.float64))
    assert [x.tolist() for x in results] == [0.1 + 1 + 1, 2, [2, 2], 0.75, 0.1, 2]
    assert not getattr(compiled, "plain_calls", 0), compiled.plain_reason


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
