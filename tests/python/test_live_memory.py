"""Loops that never sync take memory for what is live, not for every turn."""

import re

import lazuli
import numpy as np
import pytest
import torch

TURNS = 20
SIDE = 1024
MATRIX_BYTES = 4 * SIDE * SIDE


def states(u):
    """Each needs all of the one before, so no two can share a step."""
    return ((u := u.log_softmax(turn % 2) + 9) for turn in range(TURNS))


def normalizing_rows_and_columns(t, u):
    for turn in range(TURNS):
        u = u / u.sum(turn % 2, keepdim=True)
    return u


def normalizing_in_place(t, u):
    u = u.clone()
    for _ in range(TURNS):
        u -= u.mean()
        u /= u.abs().max()
    return u


def a_running_total(t, u):
    total = t.zeros(SIDE, SIDE)
    for state in states(u):
        total += state
    return total


def the_new_term_first(t, u):
    total = 0
    for turn in range(TURNS):
        total = (u + turn).softmax(turn % 2) + total
    return total


def a_loss_for_each_turn(t, u):
    return t.stack([state.square().mean() for state in states(u)])


def a_row_of_each_turn(t, u):
    return t.stack([state[3].clone() for state in states(u)])


def one_element_of_each_turn(t, u):
    history = t.zeros(TURNS)
    for turn, state in enumerate(states(u)):
        history[turn] = state[5, 7]
    return history


def sizes_that_grow(t, u):
    keys, total = u[:512], 0
    for turn in range(TURNS):
        keys = t.cat([keys, u[turn : turn + 20] * 2])
        total = total + keys.amax()
    return total


def sizes_that_shrink(t, u):
    for turn in range(TURNS):
        u = u[16:].log_softmax(turn % 2) + 9
    return u


def accumulated_gradients(t, u):
    slope = t.func.grad(lambda w, x: ((y := x * w) - y.mean(0)).square().mean(0).sum())
    return sum(slope(u[turn], u + turn) for turn in range(TURNS))


def moving_averages(t, u):
    mean, average = t.zeros(SIDE, SIDE), u
    for _ in range(TURNS):
        mean = 0.9 * mean + 0.1 * (u - u.mean(0))
        u = u - 0.01 * mean.tanh()
        average = 0.99 * average + 0.01 * u
    return average


LOOPS = [
    normalizing_rows_and_columns,
    normalizing_in_place,
    a_running_total,
    the_new_term_first,
    a_loss_for_each_turn,
    a_row_of_each_turn,
    one_element_of_each_turn,
    sizes_that_grow,
    sizes_that_shrink,
    accumulated_gradients,
    moving_averages,
]


def matrix(t, rows=SIDE):
    return t.tensor(np.random.default_rng(0).random((rows, SIDE), "float32"))


def arena_bytes(plan):
    return sum(map(int, re.findall(r"^arena\d+: (\d+) bytes", plan, re.MULTILINE)))


@pytest.mark.parametrize("loop", LOOPS, ids=lambda loop: loop.__name__)
def test_a_loop_needs_a_few_matrices(loop):
    u = matrix(lazuli)
    compiled = lazuli.dump_program(lambda u: loop(lazuli, u), u, stage="plan")
    found = loop(lazuli, u)
    assert 0 < arena_bytes(lazuli.dump(found, stage="plan")) <= 8 * MATRIX_BYTES
    assert 0 < arena_bytes(compiled) <= 8 * MATRIX_BYTES
    np.testing.assert_allclose(found.numpy(), loop(torch, matrix(torch)).numpy(), rtol=2e-3, atol=1e-4)


TRANSFORMS = {
    "vmap": lambda t, f, u: t.func.vmap(f)(u[None]),
    "jvp": lambda t, f, u: t.func.jvp(f, (u,), (u,))[1],
    "aux": lambda t, f, u: t.func.grad(lambda w: (w.sum(), f(w)), has_aux=True)(u)[1],
    "vmap of jvp": lambda t, f, u: t.func.vmap(lambda v: t.func.jvp(f, (u,), (v,))[1])(u[None]),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_transform_keeps_the_order_of_a_loop(name):
    def run(t):
        return TRANSFORMS[name](t, lambda u: the_new_term_first(t, u), matrix(t))

    found = run(lazuli)
    assert 0 < arena_bytes(lazuli.dump(found, stage="plan")) <= 8 * MATRIX_BYTES
    np.testing.assert_allclose(found.numpy(), run(torch).numpy(), rtol=2e-3, atol=1e-4)


def test_a_saved_program_keeps_the_order_of_a_loop(tmp_path):
    u = matrix(lazuli)
    lazuli.save_program(lambda u: the_new_term_first(lazuli, u), (u,), tmp_path / "loop")
    program = lazuli.load_program(tmp_path / "loop")
    assert 0 < arena_bytes(lazuli.dump_program(program, u, stage="plan")) <= 8 * MATRIX_BYTES
    np.testing.assert_allclose(program(u).numpy(), the_new_term_first(torch, matrix(torch)).numpy(), rtol=2e-3)


def test_an_average_does_not_keep_the_turns_of_an_optimizer():
    def turns(w):
        mean, square, average = lazuli.zeros_like(w), lazuli.zeros_like(w), w
        for _ in range(60):
            gradient = w - w.mean(0)
            mean, square = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * gradient * gradient
            w = w - 0.01 * mean / (square.sqrt() + 1e-8)
            average = 0.99 * average + 0.01 * w
        return gradient, mean, square, w, average, average.sum()

    assert 0 < arena_bytes(lazuli.dump_program(turns, matrix(lazuli), stage="plan")) <= 8 * MATRIX_BYTES


def test_sizes_that_are_known_only_at_run_time_share_regions():
    def run(t, rows):
        return sizes_that_shrink(t, matrix(t, rows)).amax().item()

    for rows in (700, 720, 750):
        run(lazuli, rows)
    before = lazuli.counters()
    assert run(lazuli, 1000) == pytest.approx(run(torch, 1000), rel=1e-3)
    after = lazuli.counters()
    assert after["plans"] == before["plans"]
    assert after["live_bytes"] - before["live_bytes"] <= 6 * MATRIX_BYTES


def test_a_bad_index_is_named_when_nodes_are_reordered():
    u, total = matrix(lazuli), 0
    for turn in range(8):
        picked = u[: 100 + turn].index_select(0, lazuli.tensor([500 if turn == 2 else 0]))
        total = (u + picked).softmax(0) + total
    good = picked * 2
    with pytest.raises(IndexError, match="500.*102"):
        total.sum().item()
    assert good.tolist() == (u[:1] * 2).tolist()


def test_the_gradient_of_attention_needs_two_tiles_of_scores():
    def loss(q):
        return lazuli.nn.functional.scaled_dot_product_attention(q, q * 2, q + 1).square().sum()

    plan = lazuli.dump_program(lazuli.func.grad(loss), lazuli.zeros(1, 1, 8192, 64), stage="plan")
    tiles = [int(size) for size in re.findall(r"^scratch\d+: (\d+) bytes", plan, re.MULTILINE)]
    assert sum(size > max(tiles) / 4 for size in tiles) == 2
