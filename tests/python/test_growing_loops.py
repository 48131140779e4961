"""Ordinary loops whose tensors grow, or that visit each part of one: their plans, compiles and work stay in bounds."""

import re

import lazuli
import numpy as np
import pytest
import torch


def growth(name, work):
    lazuli.sync()
    before = lazuli.counters()[name]
    result = work()
    return lazuli.counters()[name] - before, result


def part(t, i, *shape):
    return t.tensor(np.random.default_rng(i).integers(-9, 9, shape).astype("float32"))


JOINS = {
    "rows": (lambda t, i: part(t, i, 2, 5) + 1, lambda t, parts: t.cat(parts)),
    "uneven columns": (lambda t, i: part(t, i, 3, 1 + i % 4) * 2, lambda t, parts: t.cat(parts, 1)),
    "numbers": (lambda t, i: part(t, i, 4).sum(), lambda t, parts: t.stack(parts)),
    "views": (lambda t, i: part(t, i, 4, 3, 5)[1:, -1, ::2].t(), lambda t, parts: t.stack(parts, 1)),
    "newest first": (lambda t, i: part(t, i, 1, 5).abs(), lambda t, parts: t.cat(parts[::-1])),
}


@pytest.mark.parametrize("join", JOINS)
def test_joining_a_list_that_grows_needs_few_plans(join):
    make, joined = JOINS[join]

    def loop(t):
        parts, sums = [], []
        for i in range(150):
            parts.append(make(t, i))
            whole = joined(t, parts)
            sums.append((whole * whole).sum().item())
        return sums, whole.tolist()

    plans, found = growth("plans", lambda: loop(lazuli))
    assert found == loop(torch)
    assert plans <= 16


@pytest.mark.parametrize("dim", [0, 1, 3])
def test_parts_in_memory_join_with_any_others(dim):
    def run(t):
        images = [part(t, i, 2, 3, 2, 2).permute(0, 3, 1, 2) for i in range(20)]
        images[7], images[8] = images[7] * 2, images[8].double()
        images[11:11] = [t.tensor([]), images[0].narrow(dim, 0, 0), images[1][:1].expand(2, 2, 3, 2)]
        joined = t.cat(images, dim), t.cat(images[:7], dim), t.stack(images[14:], dim)
        images[0].zero_()
        return [(x.tolist(), x.stride(), str(x.dtype).split(".")[-1]) for x in joined]

    assert run(lazuli) == run(torch)


def test_a_join_with_parts_in_memory_has_a_gradient():
    parts = [part(lazuli, i, 3) for i in range(9)]
    gradient = lazuli.func.grad(lambda x: (lazuli.stack([*parts, x]) * x).sum())(lazuli.ones(3))
    assert gradient.tolist() == (sum(parts) + 2).tolist()


def decode(t, turns, reads):
    weight, keys, total = part(t, 0, 8, 8) / 9, t.zeros(2, 0, 8), 0
    token = part(t, 1, 2, 1, 8)
    for _ in range(turns):
        keys = t.cat([keys, token], 1)
        token = ((token @ keys.mT).softmax(-1) @ keys + keys.mean(1, keepdim=True) @ weight).tanh()
        total += token.sum().item() if reads else 0
    return total + token.sum().item()


def test_a_cache_that_grows_needs_few_plans():
    plans, found = growth("plans", lambda: decode(lazuli, 200, reads=True))
    assert found == pytest.approx(decode(torch, 200, reads=True), rel=1e-3)
    assert plans <= 8


def nested(count):
    lengths = np.arange(count) % 7 + 1
    values = np.arange(lengths.sum() * 3.0).reshape(-1, 3)
    offsets = [0, *np.cumsum(lengths).tolist()]
    return lazuli.nested.nested_tensor_from_jagged(lazuli.tensor(values), offsets) * 2, np.split(
        values * 2, offsets[1:-1]
    )


@pytest.mark.parametrize("read", ["x[i].sum()", "x[i].t()", "x[i : i + 2].sum()", "x[i].add_(1)[0]"])
def test_work_on_a_component_does_not_depend_on_the_others(read):
    x, parts = nested(300)
    lazuli.sync()
    i = 11
    assert "300" not in lazuli.dump(found := eval(read), stage="graph")  # the number of components
    expected = eval(
        read.replace("x[i : i + 2]", "t.cat(x[i : i + 2])"),
        {"x": (parts := [*map(torch.tensor, parts)]), "i": i, "t": torch},
    )
    assert found.tolist() == expected.tolist()
    assert [p.tolist() for p in x + 1] == [(p + 1).tolist() for p in parts]


def test_reading_each_component_computes_the_whole_once():
    x, parts = nested(300)
    earlier = x + 1
    written, sums = growth("bytes_written", lambda: [(p + earlier[0][0]).sum().item() for p in x.unbind()])
    assert sums == [(p + parts[0][0] + 1).sum() for p in parts]
    assert written <= 8 * 300 * 2
    total = lazuli.compile(lambda x: x.sum())
    traces, _ = growth("traces", lambda: [total(y) for y in (nested(n)[0] for n in (5, 6, 7)) if y[0].sum().item()])
    assert traces <= 2


READS = {
    "two indices": "x[k + i, :, k]",
    "a view's rows": "x[:, 1:][k + i]",
    "a transpose's columns": "x.transpose(0, 2)[:, :, k + i]",
    "across rows": "x.view(-1)[i * 64 + 60 :][:8]",
}


@pytest.mark.parametrize("read", READS)
def test_the_gradients_of_many_small_reads_add_into_one_tensor(read):
    def gradient(t, x, k):
        return t.func.grad(
            lambda x: sum(eval(READS[read], {"x": x, "k": k, "i": i}).square().sum() for i in range(50))
        )(x)

    x, k = part(lazuli, 0, 400, 8, 8), lazuli.tensor([0, 1])
    written, found = growth("bytes_written", lambda: gradient(lazuli, x, k).tolist())
    assert found == gradient(torch, part(torch, 0, 400, 8, 8), torch.tensor([0, 1])).tolist()
    assert written < 5 * 4 * x.numel()


def test_the_gradients_of_components_add_into_one_tensor():
    x, parts = nested(100)
    slope = lazuli.func.grad(lambda x: sum(p.square().sum() for p in x.unbind()))
    written, found = growth("bytes_written", lambda: slope(x).eval())
    assert [p.tolist() for p in found] == [(2 * p).tolist() for p in parts]
    assert written < 5 * 8 * x.numel()


GROWING = {
    "cat": lambda t, x, i: t.cat([x[:, :i], x[:, :1] * 2], 1).amax(),
    "stencil": lambda t, x, i: ((y := x[:, : i + 3].cumsum(1))[1:] - y[:-1]).abs().amax(),
    "gather": lambda t, x, i: x[:, : i + 3].cumsum(1)[:, t.tensor([-1, 2])].sum(),
    "mean": lambda t, x, i: ((y := x[:, : i + 3].cumsum(1)) - y.mean()).amax(),
}


@pytest.mark.parametrize("turn", GROWING)
def test_sizes_that_grow_within_one_plan_share_kernels(turn):
    def run(t):
        x = part(t, 0, 6, 400)
        return t.stack([GROWING[turn](t, x, i) for i in range(100, 250)])

    found = run(lazuli)
    assert len(set(re.findall(r"(?:nest|copy) (\d+)", lazuli.dump(found, stage="plan")))) <= 60
    assert found.tolist() == pytest.approx(run(torch).tolist(), rel=1e-5)
