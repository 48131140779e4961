"""The distributions, by their moments and frequencies. PyTorch's samples can only check their dtypes and shapes."""

import math

import lazuli
import pytest
import torch

COUNT = 200_000


def assert_mean(draws, mean, variance):
    """Within five standard errors."""
    assert abs(draws.double().mean().item() - mean) < 5 * math.sqrt(variance / draws.numel())


@pytest.fixture(autouse=True)
def seeded():
    lazuli.manual_seed(1)


@pytest.mark.parametrize("dtype", [lazuli.float32, lazuli.float64], ids=str)
@pytest.mark.parametrize(
    "name, parameters, law",
    [
        ("uniform_", (-2, 3), torch.distributions.Uniform(-2.0, 3.0)),
        ("normal_", (1, 2), torch.distributions.Normal(1.0, 2.0)),
        ("log_normal_", (0.5, 0.25), torch.distributions.LogNormal(0.5, 0.25)),
        ("exponential_", (4,), torch.distributions.Exponential(4.0)),
        ("cauchy_", (1, 2), torch.distributions.Cauchy(1.0, 2.0)),
    ],
)
def test_continuous_laws(name, parameters, law, dtype):
    draws = getattr(lazuli.empty(COUNT, dtype=dtype), name)(*parameters)
    shares = law.cdf(torch.from_dlpack(draws).sort().values)
    assert (shares - torch.linspace(0, 1, COUNT)).abs().max() < 2.2 / math.sqrt(COUNT)  # Kolmogorov and Smirnov's test


def test_uniform_never_reaches_its_end():
    assert lazuli.empty(COUNT, dtype=lazuli.bfloat16).uniform_(0, 1).max().item() < 1


def test_geometric_and_bernoulli():
    trials = lazuli.empty(COUNT, dtype=lazuli.int32).geometric_(0.25)
    assert trials.min().item() == 1
    assert_mean(trials, 4, 12)
    assert_mean(lazuli.empty(COUNT, dtype=lazuli.bool).bernoulli_(0.3), 0.3, 0.21)
    chances = lazuli.tensor([0.0, 0.5, 1.0]).expand(COUNT, 3)
    never, half, always = lazuli.bernoulli(chances).unbind(1)
    assert (never.sum().item(), always.sum().item()) == (0, COUNT)
    assert_mean(half, 0.5, 0.25)


def test_normal_takes_tensors():
    first, second = lazuli.normal(lazuli.tensor([0.0, 10.0]).expand(COUNT, 2), lazuli.tensor([1.0, 3.0])).unbind(1)
    assert_mean(first, 0, 1)
    assert_mean((second - 10) ** 2, 9, 162)


@pytest.mark.parametrize("low, high", [(0, 7), (-3, 3), (0, 3 * 2**61), (-(2**63) + 1, 2**63 - 1)])
def test_randint_is_even_over_any_span(low, high):
    draws = lazuli.randint(low, high, (COUNT,))
    assert low <= draws.min().item() and draws.max().item() < high
    span = high - low
    assert_mean(draws < low + span // 3, span // 3 / span, 2 / 9)
    assert_mean(draws % 2, ((high // 2) - (low // 2)) / span, 0.25)


def test_randperm_gives_each_order_equally():
    assert lazuli.randperm(1000).sort().values.tolist() == list(range(1000))
    orders = lazuli.vmap(lambda _: lazuli.randperm(3), randomness="different")(lazuli.empty(60_000))
    counts = lazuli.bincount(orders[:, 0] * 3 + orders[:, 1]).tolist()
    assert [abs(count - 10_000) < 500 for count in counts if count] == [True] * 6


@pytest.mark.parametrize("replacement", [False, True])
def test_multinomial_follows_its_weights(replacement):
    weights = lazuli.tensor([0.0, 1.0, 3.0, 0.0, 4.0, 0.0])
    first, second = lazuli.multinomial(weights.expand(COUNT, 6), 2, replacement).unbind(1)
    for category, weight in enumerate(weights.tolist()):
        assert_mean(first == category, weight / 8, weight / 8 or 1e-20)
    assert (first == second).any().item() == replacement
    assert_mean(second[first == 4] == 1, 1 / 8 if replacement else 1 / 4, 0.25)


def test_a_compiled_function_draws_afresh():
    draw = lazuli.compile(lambda x: x + lazuli.randint(1 << 30, (2,)) + lazuli.multinomial(x + 1.0, 1))
    assert len({tuple(draw(lazuli.zeros(2, dtype=lazuli.int64)).tolist()) for _ in range(4)}) == 4
    assert draw.plain_calls == 0


@pytest.mark.parametrize(
    "draw, message",
    [
        (lambda: lazuli.bernoulli(lazuli.tensor([0.5, 1.5])), "from 0 to 1"),
        (lambda: lazuli.multinomial(lazuli.tensor([1.0, -1.0]), 1), "weights must be"),
        (lambda: lazuli.multinomial(lazuli.zeros(3), 2), "weights must be"),
        (lambda: lazuli.multinomial(lazuli.ones(3), 4), "4 samples cannot be drawn"),
        (lambda: lazuli.normal(lazuli.zeros(2), lazuli.tensor([1.0, -1.0])), "must not be negative"),
        (lambda: lazuli.randint(3, 3, (1,)), "is empty"),
        (lambda: lazuli.randint(300, (1,), dtype=lazuli.uint8), "does not hold"),
    ],
)
def test_bad_parameters_are_errors(draw, message):
    with pytest.raises(RuntimeError, match=message):
        draw().tolist()
