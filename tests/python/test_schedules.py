"""The schedule cases: against PyTorch in both modes, and each by the route that it was written for."""

import os
import re
import subprocess
import sys

import lazuli
import numpy as np
import pytest
import torch
from outcomes import compare
from planner import SERVER, Machine, plan_for
from schedule_cases import PROGRAMS, outcome, quotients, whole

MACHINE = Machine(threads=3, **SERVER)


def bits(array):
    return np.where(array == array, array, 0).tobytes()


@pytest.fixture(scope="module")
def compiled():
    return plan_for(MACHINE, "cases", LAZULI_JIT="always", OMP_NUM_THREADS="3")


@pytest.mark.parametrize("program", PROGRAMS)
def test_agrees_with_pytorch(program, compiled):
    want = outcome(torch, program)
    for got in outcome(lazuli, program), compiled[program.__name__].results:
        compare(got, want)
        if program is quotients:
            assert [bits(array) for _, array in got] == [bits(array) for _, array in want]


def test_a_residual_block_keeps_its_channels_last_and_pools_from_a_tile(compiled):
    plan = compiled["residual_block"]
    assert plan.library_calls == ["convolution by oneDNN"] * 3
    assert len(re.findall(r"contract stores \d+ channels last", plan.dumps["layouts"])) == 3
    assert "copy" not in plan.kinds
    pooling = plan.step_with("vector 20, ordered 3, ordered 3]")
    assert "input0" in pooling.text and pooling.tiles  # the residual is added in that step


def test_convolutions_of_one_pixel_keep_the_channels_last_and_share_a_step(compiled):
    plan = compiled["bottleneck"]
    assert plan.step_with(", 160, 48] by").kinds.count("product") == 2
    assert "copy" not in plan.kinds


def test_images_with_channels_last_are_read_by_a_product_a_convolution_and_a_sort(compiled):
    plan = compiled["images_that_other_steps_read"]
    assert plan.library_calls.count("convolution by oneDNN") == 4
    assert plan.dumps["layouts"].count("channels last") >= 4
    assert plan.step_with("product [3, 40, 1344]").kinds == ["nest", "product"]
    assert plan.step_with("sort [32, 32]").kinds == ["nest", "sort"]


def test_a_product_reads_a_tile_that_is_made_from_an_image_with_channels_last(compiled):
    plan = compiled["an_image_that_a_product_reads"]
    assert "channels last" in plan.dumps["layouts"]
    softmax = plan.step_with("product [2, 40, 1536]")
    assert "amax" in softmax.text and " on scratch" in softmax.calls[-1]


def test_sequences_are_convolved_as_images_and_gated_in_one_nest(compiled):
    plan = compiled["sequences"]
    assert plan.library_calls == ["convolution by oneDNN"] * 2
    assert plan.kinds == ["convolution", "nest", "convolution", "nest"]
    assert "[172, vector 20]" in plan.steps[1].text


def test_thin_convolutions_are_loops_along_rows_and_fuse(compiled):
    plan = compiled["thin_convolutions"]
    assert plan.library_calls == []
    first = plan.step_with("vector 41, ordered 3, ordered 3, ordered 3]")
    assert "vector 21, ordered 3, ordered 3]" in first.text and first.tiles


def test_streamed_rows_pass_through_tiles_and_are_prefetched(compiled):
    plan = compiled["streamed_rows"]
    assert [[size for size, _ in step.axes] for step in plan.steps] == [["1031"], ["1031"]]
    assert "arena" not in plan.dumps["plan"]
    assert "prefetches input0" in plan.dumps["prefetch"] and "prefetches output0" in plan.dumps["prefetch"]


def test_few_rows_in_a_batch_are_loops_with_a_tile_between_the_products(compiled):
    (step,) = compiled["few_rows_in_a_batch"].steps
    assert step.kinds == ["nest", "nest"] and step.axes == [("6", 1)] and len(step.tiles) == 1


def test_threads_share_the_depth_of_a_vector_times_a_matrix(compiled):
    parts, total = compiled["a_vector_times_a_matrix"].steps
    assert parts.axes == [("3", 1)] and "product [1, 333, 233]" in parts.text
    assert total.kinds == ["nest"]


def test_a_few_long_rows_are_mixed_by_loops_along_them(compiled):
    plan = compiled["a_few_long_rows_mixed"]
    assert plan.library_calls == []
    assert "vector 66, ordered 9]" in plan.dumps["plan"]


def test_large_float64_products_are_cut_along_their_longer_side_for_blas(compiled):
    plan = compiled["large_float64_products"]
    assert plan.library_calls == ["product by BLAS"] * 2
    assert [[size for size, _ in step.axes] for step in plan.steps] == [["530"], ["1100"]]


def test_each_thread_counts_into_a_histogram_of_its_own(compiled):
    plan = compiled["histograms"]
    scatters = [step for step in plan.steps if "ordered 33334]" in step.text]
    assert [step.axes for step in scatters] == [[("3", 1)]] * 2
    assert sum("(in place)" in step.text for step in plan.steps) == 1


def test_attention_is_one_step_between_packed_products(compiled):
    plan = compiled["attention_between_products"]
    assert plan.dumps["plan"].count(", packed,") == 3
    attention = plan.step_with(", 100, 32] by")
    assert [size for size, _ in attention.axes] == ["3", "4", "100"]
    assert attention.kinds.count("product") == 2 and len(attention.tiles) == 2


def test_quotients_have_vectors_along_which_the_divisor_stays_the_same(compiled):
    plan = compiled["quotients"]
    assert plan.kinds == ["nest"] * 3
    assert plan.dumps["plan"].count(", vector 500]") == 2 and "[64, ordered vector 100]" in plan.dumps["plan"]


def test_a_convolutions_packed_weights_are_kept_until_they_change():
    r = np.random.default_rng(0)
    x, w = whole(lazuli, r, 1, 16, 8, 8), whole(lazuli, r, 32, 16, 3, 3)

    def run():
        before = lazuli.counters()["weights_packed"]
        return lazuli.conv2d(x, w).numpy(), lazuli.counters()["weights_packed"] - before

    results, packs = zip(*(run() for _ in range(4)))
    assert packs == (1, 1, 0, 0)
    w.mul_(2)
    for _ in range(4):
        assert np.array_equal(run()[0], 2 * results[-1])


@pytest.mark.parametrize(("rows", "columns", "packs"), [(768, 1024, 1), (768, 1040, 0), (100, 1024, 0)])
def test_a_changing_factor_is_packed_whole_if_it_crowds_the_cache_for_many_rows(rows, columns, packs):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-3, 4, shape).astype("float32") for shape in ((rows, 600), (600, columns)))
    x, weight, product = lazuli.tensor(a), lazuli.tensor(b), a @ b
    step = lazuli.compile(lambda x, weight: x @ weight.mul_(2))
    for scale in (2, 4, 8):
        before = lazuli.counters()["weights_packed"]
        assert np.array_equal(step(x, weight).numpy(), scale * product)
        assert lazuli.counters()["weights_packed"] - before == packs


@pytest.mark.parametrize("threads", ["2", "32"])
def test_a_shared_scatter_counts_every_index_and_keeps_untouched_zeros(threads):
    script = """
import lazuli as lz
target = lz.full((2, 100), -0.0).index_add(0, lz.zeros(1000, dtype=lz.int64), lz.ones(1000, 100))
bins = lz.full((2,), -0.0).scatter_add(0, lz.zeros(100_000, dtype=lz.int64), lz.ones(100_000))
print(target[:, -1].tolist(), bins.tolist())
"""
    printed = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"OMP_NUM_THREADS": threads})
    assert printed == b"[1000.0, -0.0] [100000.0, -0.0]\n"
