"""Plans for other machines than this one: they verify, give the same results, and keep many threads busy."""

import functools
import heapq
import itertools
import math

import lazuli
import numpy as np
import pytest
import torch
from outcomes import compare
from planner import SERVER, Machine, plan_for
from schedule_cases import PROGRAMS, outcome

ALONE, WIDE = Machine(threads=1, **SERVER), Machine(threads=64, **SERVER)
MACHINES = [
    ALONE,
    Machine(threads=2, vector_bytes=16, l1_bytes=16 << 10, l2_bytes=128 << 10),
    Machine(threads=16, vector_bytes=32, l1_bytes=128 << 10, l2_bytes=16 << 20),
    WIDE,
    Machine(threads=64, vector_bytes=32, l1_bytes=32 << 10, l2_bytes=512 << 10),
    Machine(threads=256, **SERVER),
]


@functools.cache
def plans(machine):
    return plan_for(machine, "cases", "workloads")


@pytest.fixture(scope="module")
def expected():
    return {program.__name__: outcome(torch, program) for program in PROGRAMS}


@pytest.mark.parametrize("machine", MACHINES, ids=str)
def test_plans_verify_and_give_the_same_results(machine, expected):
    ran = {name: plan for name, plan in plans(machine).items() if plan.results}
    assert len(ran) >= len(PROGRAMS) + 20
    for name, plan in ran.items():
        assert plan.dumps["target"].startswith(str(machine).replace(",", ", "))
        if want := expected.get(name) or plans(ALONE)[name].results:
            compare(plan.results, want, None if name in expected else lambda _, g, w: close_to_scale(g, w))


def close_to_scale(got, want):
    """A workload's sums may run in another order, and cancel."""
    return abs(got.astype("float64") - want) <= 1e-3 * abs(want).max()


def value(expression, plan, component):
    ragged = {"n0": len(plan.lengths), "r1": component, "total": lambda *_: sum(plan.lengths)}
    return eval(expression, {"__builtins__": {}}, ragged)


def work_of_blocks(plan, step):
    """In the executor's order. A block's share of the work is its share of the step's axes."""
    works = []
    for component in plan.lengths if step.is_ragged else [None]:
        axes = [(value(size, plan, component), block) for size, block in step.axes]
        shares = [[min(block, size - start) / size for start in range(0, size, block)] for size, block in axes]
        work = value(step.work, plan, component)
        works += [work * math.prod(block) for block in itertools.product(*shares)]
    return works


def shares_of(plan, step, threads):
    """As in runtime/cpu/step.c: a run of blocks for each thread, or a ragged step's few blocks dealt like cards."""
    works = work_of_blocks(plan, step)
    threads = min(threads, len(works))
    shares = [works[len(works) * t // threads : len(works) * (t + 1) // threads] for t in range(threads)]
    if step.is_ragged and threads < len(works) < plan.parameter("balanced_blocks_a_thread") * threads:
        mean = sum(works) / len(works)
        deck = [work for work in works if work > mean] + [work for work in reversed(works) if work <= mean]
        places = sorted((turn, t) for t, share in enumerate(shares) for turn in range(len(share)))
        for (turn, t), work in zip(places, deck, strict=True):
            shares[t][turn] = work
    return shares


def busiest_threads_work(shares):
    """Each thread starts on its own share, and then takes from those of the next ones."""
    runs = [iter(share) for share in shares]
    clocks = [(0, t, itertools.chain(*runs[t:], *runs[:t])) for t in range(len(runs))]
    while clocks:
        done, thread, blocks = heapq.heappop(clocks)
        if (work := next(blocks, None)) is not None:
            heapq.heappush(clocks, (done + work, thread, blocks))
    return done


def test_the_model_of_the_executor_steals_blocks():
    assert busiest_threads_work([[5, 1], [1, 1]]) == 5
    assert busiest_threads_work([[1, 5], [1, 1]]) == 6


def large_steps(machine):
    """A step is large if the executor wakes every thread for it, which takes `serial_work` for each.

    A convolution by oneDNN has no blocks, since oneDNN shares it out itself.
    """
    for name, plan in plans(machine).items():
        for index, step in enumerate(plan.steps):
            is_large = sum(work_of_blocks(plan, step)) >= machine.threads * plan.parameter("serial_work")
            if is_large and step.kinds != ["convolution"]:
                yield f"{name}, step {index}", step, shares_of(plan, step, machine.threads)


@pytest.mark.parametrize("machine", [m for m in MACHINES if m.threads == 64], ids=str)
def test_large_steps_keep_80_percent_of_64_threads_busy(machine):
    busy = {
        name: sum(map(sum, shares)) / (64 * busiest_threads_work(shares)) for name, _, shares in large_steps(machine)
    }
    assert len(busy) >= 40
    assert {name: share for name, share in busy.items() if share < 0.8} == {}


def test_many_threads_cut_both_sides_of_a_product_rather_than_make_slivers():
    blocks = [
        step.axes for name, step, _ in large_steps(WIDE) if name.startswith("encoder.") and "product" in step.kinds
    ]
    matrices = [axes for axes in blocks if len(axes) == 2]
    assert len(matrices) >= 4
    assert min(block for axes in matrices for _, block in axes) >= 16


@pytest.mark.parametrize("lengths", [[5, 900, 0, 40, 700, 3, 0], [0, 1, 2, 3, 2000], [400] * 7])
def test_a_ragged_steps_few_blocks_all_run_once(lengths):
    parts = [np.random.default_rng(n).integers(0, 3, (n, 256)).astype("float32") for n in lengths]
    x, totals = lazuli.nested.nested_tensor([lazuli.tensor(part) for part in parts]), lazuli.zeros(len(parts))
    lazuli.sync()
    totals += (x * x).amax(2).sum(1)
    assert totals.tolist() == [(part * part).max(1).sum() for part in parts]


def test_smaller_caches_give_smaller_blocks():
    def rows_a_block(machine):
        ((_, block),) = plans(machine)["gated_norm.plain"].steps[0].axes
        return block

    assert rows_a_block(MACHINES[1]) < rows_a_block(ALONE) < rows_a_block(MACHINES[2])
