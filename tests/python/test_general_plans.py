"""Plans for any sizes: they are made once, pack their weights, and reach oneDNN's convolution."""

import lazuli
import numpy as np
import pytest
import torch
from outcomes import assert_same

pytestmark = pytest.mark.filterwarnings("ignore")


def integers(*shape, seed=0):
    """Small ones, so that every order of summation gives the same result."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype("float32")


def counted(names, action, *args):
    before = lazuli.counters()
    action(*args)
    return [lazuli.counters()[name] - before[name] for name in names.split()]


@pytest.mark.parametrize(
    ("channels", "filters", "options"),
    [
        (16, (24, 16, 3, 3), {"padding": 1}),
        (3, (16, 3, 7, 7), {"stride": 2, "padding": 3}),
        (18, (17, 18, 2, 3), {"stride": (1, 3), "dilation": (2, 1)}),
        (32, (32, 8, 3, 1), {"groups": 4, "padding": (4, 2), "stride": (2, 1), "dilation": (2, 1)}),
        (16, (16, 16, 5), {"padding": 2, "dilation": 2}),
    ],
)
def test_convolutions_of_any_sizes_go_to_onednn(channels, filters, options):
    def network(t):
        convolve = t.nn.functional.conv2d if len(filters) == 4 else t.nn.functional.conv1d
        first, second = t.tensor(integers(*filters)), t.tensor(integers(16, filters[0], *[3] * (len(filters) - 2)))
        return lambda x: convolve(convolve(x, first, **options).relu(), second, padding=1)

    compiled, plain, reference = lazuli.compile(network(lazuli)), network(lazuli), network(torch)
    sizes = [(2, 12, 15), (3, 14, 19), (4, 21, 13), (2, 9, 40), (5, 33, 11), (2, 45, 61), (3, 10, 10)]
    for turn, (batch, *sides) in enumerate(sizes):
        x = integers(batch, channels, *sides[-(len(filters) - 2) :], seed=turn)
        want = reference(torch.tensor(x))
        work = counted(
            "plans onednn_calls weights_packed", lambda x, want: assert_same(compiled(x), want), lazuli.tensor(x), want
        )
        assert turn < 3 or work == [0, 2, 0]
        assert_same(plain(lazuli.tensor(x)), want)


def encoder(t):
    F, weights = t.nn.functional, [t.tensor(integers(256, 256, seed=i) / 32) for i in range(4)]

    def layer(x):
        batch, tokens, width = x.shape
        q, k, v = (F.linear(x, w).view(batch, tokens, 4, 64).transpose(1, 2) for w in weights[:3])
        mixed = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(batch, tokens, width)
        return F.layer_norm(x + F.gelu(F.linear(mixed, weights[3])), (width,))

    return layer, [(2 + n % 5, 8 + n // 5, 256) for n in range(200)]


def block(t):
    F, weight = t.nn.functional, t.tensor(integers(16, 16, 3, 3))
    shapes = [(2 + n % 2, 16, 8 + n // 2 % 10, 8 + n // 20) for n in range(200)]
    return lambda x: F.max_pool2d(F.relu(x + F.conv2d(x, weight, padding=1)), 2), shapes


@pytest.mark.parametrize("model", [encoder, block])
def test_unseen_sizes_stop_tracing_planning_and_packing(model):
    (f, shapes), reference = model(lazuli), model(torch)[0]
    compiled = lazuli.compile(f)
    shapes.insert(1, shapes.pop(-21))  # which differs from the first in every size
    assert counted("traces", lambda: [compiled(lazuli.ones(shape)) for shape in shapes[:5]]) == [2]
    inputs = [lazuli.tensor(integers(*shape)) for shape in shapes[5:]]
    *set_up, reuses = counted("traces plans compiles weights_packed packed_reuses", lambda: list(map(compiled, inputs)))
    assert set_up == [0, 0, 0, 0] and reuses >= len(inputs)
    assert_same(compiled(inputs[77]), reference(torch.tensor(inputs[77].numpy())))


def attention_over_a_cache(length, key_heads):
    keys, values = (lazuli.tensor(integers(key_heads, 1 << 13, 64, seed=i)).half() for i in range(2))
    queries = lazuli.tensor(integers(9, 16, 64))
    lazuli.sync()

    def attend(start, count):
        seen = (cache[:, : start + count].float() for cache in (keys, values))
        heads = lazuli.nn.functional.scaled_dot_product_attention(queries[:, : length or count], *seen, enable_gqa=True)
        return heads.transpose(0, 1).flatten(1)

    return lazuli.compile(attend)


@pytest.mark.parametrize(("length", "start"), [(1, 4000), (None, 0)])
def test_attention_over_a_cache_stores_no_scores(length, start):
    attend = attention_over_a_cache(length, key_heads=3)
    for count in (3, 5, 7):
        attend(start + count, count)
    (written,) = counted("bytes_written", attend, start + 2000 * (start == 0), 8)
    assert written <= 3 * 4 * 9 * 8 * 64


def test_a_sum_of_arguments_that_has_grown_far_gets_a_new_plan():
    attend = attention_over_a_cache(1, key_heads=9)
    for start in (3, 5, 7):
        attend(start, start)
    assert counted("plans", attend, 100, 9) == [0]
    assert counted("plans", attend, 8000, 9) == [1]


def test_a_lent_weight_is_read_where_it_lies_and_an_owned_one_is_packed():
    shared, x = integers(512, 256), lazuli.tensor(integers(12, 256, seed=1))
    linear = lazuli.compile(lazuli.nn.functional.linear)
    for weight, want in (lazuli.as_tensor(shared), [1, 0]), (lazuli.tensor(shared).eval(), [0, 1]):
        assert counted("tiled_calls weights_packed", linear, x, weight) == want
        assert_same(linear(x, weight), torch.tensor(x.numpy() @ shared.T))
