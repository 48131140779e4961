"""Errors stay with the work that caused them, and integer division by zero is one."""

import operator
from concurrent.futures import ThreadPoolExecutor

import lazuli as lz
import numpy as np
import pytest
import torch

HUGE = 4_000_000  # a square of this side fits in no machine


@pytest.fixture
def other():
    """Calls a function on a second thread, which is the same for the whole test."""
    with ThreadPoolExecutor(1) as pool:
        yield lambda function: pool.submit(function).result()


def too_large():
    return lz.ones(HUGE, 1) * lz.rand(1, HUGE)


def bad_index():
    return lz.arange(3.0)[lz.tensor([7])]


def zero_divisor():
    return lz.tensor([1, 2]) // lz.tensor([0, 1])


FAILURES = pytest.mark.parametrize(
    ("make", "error"), [(too_large, MemoryError), (bad_index, IndexError), (zero_divisor, ZeroDivisionError)]
)
double = lz.compile(lambda x: x * 2)


def unrelated_work_is_right():
    x = lz.arange(3.0).eval()
    x += 1
    return double(x).tolist() == [2, 4, 6] and (x * x).sum().item() == 14


@FAILURES
def test_a_failure_waits_for_whoever_needs_the_tensor(make, error):
    bad = make()
    dependent = bad + 1
    assert unrelated_work_is_right()
    later = dependent * 2
    assert unrelated_work_is_right()
    for t in later, bad, bad:
        with pytest.raises(error):
            t.sum().item()
    assert unrelated_work_is_right()
    lz.sync()


@FAILURES
def test_sync_reports_a_failure_once_and_only_to_its_thread(make, error, other):
    bad = other(make)
    lz.sync()
    assert unrelated_work_is_right()
    with pytest.raises(error):
        other(lz.sync)
    other(lz.sync)
    with pytest.raises(error):
        bad.eval()


@FAILURES
def test_work_that_was_set_aside_costs_later_syncs_nothing(make, error):
    bad, x = make(), lz.ones(4).eval()
    for _ in range(2):
        before = lz.counters()
        assert (x + 1).tolist() == [2] * 4
    assert [lz.counters()[name] - before[name] for name in ("kernels", "plans")] == [1, 0]
    with pytest.raises(error):
        bad.eval()


def test_work_beside_a_tensor_that_is_too_large_is_still_done():
    first, bad, last = lz.ones(2) * 2, too_large(), lz.ones(2) * 3
    with pytest.raises(MemoryError):
        lz.sync()
    kernels = lz.counters()["kernels"]
    assert (first.tolist(), last.tolist(), lz.counters()["kernels"]) == ([2, 2], [3, 3], kernels)
    assert bad.shape == (HUGE, HUGE)


def test_a_read_inside_grad_keeps_the_gradient_while_other_work_is_set_aside():
    def f(p):
        wide = p + lz.ones(4, 3)
        wide.sum().item()
        return (wide**2).sum()

    bad = too_large()
    assert lz.ones(2).sum().item() == 2
    assert lz.func.grad(f)(lz.tensor([0.5, -1.0, 2.0])).tolist() == [12, 0, 24]
    assert bad.shape == (HUGE, HUGE)


def written_badly():
    x = lz.zeros(3).eval()
    x += 1
    x[lz.tensor([0, 7])] = 5
    return x


@pytest.mark.parametrize("use", [lambda x: x.tolist(), lambda x: (x * 2).sum().item(), double, lambda x: lz.sync()])
def test_a_failed_write_is_reported_before_its_target_is_seen(use):
    x = written_badly()
    assert unrelated_work_is_right()
    with pytest.raises(IndexError):
        use(x)
    assert x.tolist() == [1, 1, 1]
    lz.sync()


def test_a_failed_write_reaches_its_thread_even_if_another_meets_it_first(other):
    x = other(written_badly)
    with pytest.raises(IndexError):
        x.tolist()
    assert x.tolist() == [1, 1, 1]
    with pytest.raises(RuntimeError):
        other(lambda: x + lz.ones(2))  # another error does not swallow it
    with pytest.raises(IndexError):
        other(x.tolist)
    assert other(x.tolist) == [1, 1, 1]


def test_a_write_that_is_lost_with_another_threads_is_reported(other):
    x = written_badly()
    other(lambda: x.add_(1))
    with pytest.raises(IndexError):
        x.tolist()
    with pytest.raises(IndexError):
        other(x.tolist)
    assert x.tolist() == [1, 1, 1]


@pytest.mark.parametrize("lose", [list.clear, lambda held: held[0].zero_()])
def test_sync_reports_a_failed_write_that_no_read_can_meet_any_more(lose, other):
    held = [written_badly()]
    assert unrelated_work_is_right()
    lose(held)
    assert unrelated_work_is_right()
    other(lz.sync)
    with pytest.raises(IndexError, match="earlier write"):
        lz.sync()
    lz.sync()


def test_a_request_that_has_failed_leaves_nothing_behind():
    def request():
        keys, values = written_badly(), written_badly()
        return keys.tolist(), values.tolist()

    with pytest.raises(IndexError):
        request()
    lz.sync()


def test_a_loop_on_a_failed_write_does_not_grow_for_ever():
    x = written_badly()
    with pytest.raises(IndexError):
        for _ in range(40_000):
            x += 1
        lz.ones(1).item()


# ---- Integer division ----

DIVISIONS = pytest.mark.parametrize(
    "divide",
    [
        operator.floordiv,
        operator.mod,
        lambda x, y: x.fmod(y),
        lambda x, y: x.div(y, rounding_mode="trunc"),
        lambda x, y: x.clone().floor_divide_(y),
    ],
)


@DIVISIONS
@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "int32", "int64"])
def test_only_a_zero_divisor_is_an_error(divide, dtype):
    x, y = np.arange(74, dtype=dtype).reshape(2, 37), np.arange(-18, 19).astype(dtype) | 1
    np.testing.assert_array_equal(divide(lz.tensor(x), lz.tensor(y)).numpy(), divide(torch.tensor(x), torch.tensor(y)))
    y[-1] = 0
    for divisor in lz.tensor(y), lz.tensor(y)[-1], 0, False:
        with pytest.raises(RuntimeError, match="by zero") as caught:
            divide(lz.tensor(x), divisor).tolist()
        assert isinstance(caught.value, ZeroDivisionError)
    assert divide(lz.tensor(x)[:, :-1], lz.tensor(y)[:-1]).eval().shape == (2, 36)
    assert divide(lz.tensor(x)[:0], lz.tensor(y)).tolist() == divide(lz.tensor(x)[:0], 0).tolist() == []


def test_a_divisor_that_wraps_to_zero_is_an_error():
    for divisor in 256, lz.tensor(256):
        with pytest.raises(ZeroDivisionError):
            (lz.ones(2, dtype=lz.uint8) % divisor).tolist()


def test_the_least_integer_over_minus_one_wraps():
    for dtype, least in (lz.int32, -(2**31)), (lz.int64, -(2**63)):
        x, y = lz.tensor([least], dtype=dtype), lz.tensor([-1], dtype=dtype)
        assert [(x // y).item(), (x % y).item(), x.fmod(y).item()] == [least, 0, 0]


def test_floats_and_true_division_give_infinity():
    assert (lz.tensor([1]) / 0).item() == (lz.tensor([1.0]) // lz.tensor([0])).item() == float("inf")


def test_a_known_divisor_needs_no_check():
    assert "check" not in lz.dump(lz.arange(5) // 3)


def test_a_failed_division_in_place_leaves_its_target():
    x = lz.tensor([4, 6])
    x //= lz.tensor([2, 0])
    with pytest.raises(ZeroDivisionError):
        x.tolist()
    assert x.tolist() == [4, 6]


def test_a_zero_divisor_under_transforms_and_in_programs(tmp_path):
    x, good, bad = lz.tensor([4, 6]), lz.tensor([2, 3]), lz.tensor([2, 0])
    lz.save_program(operator.floordiv, (x, good), tmp_path / "divide")
    forms = [
        lz.vmap(operator.floordiv),
        lambda a, b: lz.func.grad(lambda w: (w * (a // b)).sum())(lz.ones(2)),
        lz.compile(operator.floordiv),
        lz.load_program(tmp_path / "divide"),
        lambda a, b: (lz.nested.nested_tensor([a[:0], a]) // lz.nested.nested_tensor([b[:0], b])).values(),
    ]
    for form in forms:
        assert form(x, good).tolist() == [2, 2]
        with pytest.raises(ZeroDivisionError):
            form(x, bad).tolist()


def test_a_number_argument_as_a_divisor():
    x, pick, scale = lz.arange(8), lz.compile(lambda t, a, b: t[a % b] + 0), lz.compile(operator.floordiv)
    for b in range(2, 7):
        assert (pick(x, 13, b).item(), scale(x, b)[7].item()) == (13 % b, 7 // b)
    with pytest.raises(ZeroDivisionError):
        scale(x, 0)
    with pytest.raises(ZeroDivisionError):
        pick(x, 13, 0)
