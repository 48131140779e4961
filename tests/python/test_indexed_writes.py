"""Scatters into views, which go straight to the storage."""

import lazuli
import numpy as np
import pytest
import torch

VIEWS = {
    "stepped": lambda x: x[:, ::2],
    "corner": lambda x: x[3:, 5:-2],
    "transposed": lambda x: x[1::2].t(),
    "reshaped": lambda x: x.view(-1)[7:-53].view(-1, 30),
}


def write(t, op, view, dim, reads_itself=False):
    rng = np.random.default_rng(0)
    whole = t.tensor(rng.integers(0, 99, (90, 300)).astype("float32"))
    part = view(whole)
    source = part.flip(0) if reads_itself else t.tensor(rng.integers(0, 99, tuple(part.shape)).astype("float32"))
    size = part.shape[dim]
    index = {
        "index_copy_": rng.permutation(size),
        "index_add_": rng.integers(0, size, size),
        "scatter_add_": rng.integers(0, size, tuple(part.shape)),
    }[op]
    before = whole + 1
    getattr(part, op)(dim, t.tensor(index), source)
    return whole, before


@pytest.mark.parametrize("reads_itself", [False, True])
@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("op", ["index_copy_", "index_add_", "scatter_add_"])
def test_a_scatter_into_a_view_matches_pytorch(op, view, dim, reads_itself):
    ours, theirs = (write(t, op, VIEWS[view], dim, reads_itself) for t in (lazuli, torch))
    assert [x.tolist() for x in ours] == [x.tolist() for x in theirs]


def test_a_scatter_into_a_view_copies_nothing():
    whole, source, rows = lazuli.rand(8, 200), lazuli.rand(2, 100), lazuli.tensor([5, 1])
    lazuli.sync()
    whole[:, ::2].index_copy_(0, rows, source)
    assert lazuli.dump(whole, stage="plan").count("[") == 2  # the check and the scatter


@pytest.mark.parametrize("position", [0, 31, 32, 95, 99])
@pytest.mark.parametrize("bad", [-1, 7, -(2**63), 2**63 - 1])
def test_a_bad_index_is_found_anywhere(position, bad):
    index = np.full(100, 6)
    index[position] = bad
    with pytest.raises(IndexError, match=str(bad)):
        lazuli.zeros(7).index_add_(0, lazuli.tensor(index), lazuli.ones(100)).tolist()


UPDATES = [
    "x[i] += 1",
    "x[:, i] *= 2",
    "x[i, :, i] -= x[0, 0, 0].clone()",
    "x[1:][i] += x[i]",
    "x.view(-1)[i] += 1",
    "x[i] = x[i.flip(0)]",
    "old = x[i] * 2; x[i] = 0; x[i + 1] = old",
]


@pytest.mark.parametrize("statement", UPDATES)
def test_updating_what_an_index_reads_moves_only_that(statement):
    def run(t):
        x, i = t.tensor(np.arange(200 * 200 * 20.0).reshape(200, 200, 20)), t.tensor([7, 2])
        before = lazuli.counters()["bytes_written"]
        for _ in range(3):
            exec(statement, {"x": x, "i": i})
        return x.numpy(), lazuli.counters()["bytes_written"] - before

    (ours, written), (theirs, _) = run(lazuli), run(torch)
    np.testing.assert_array_equal(ours, theirs)
    assert written < ours.nbytes / 8


PART_UPDATES = [
    "z.imag[i] = 5",
    "z.real[:, i] *= 2",
    "z.conj().imag[i, i] = -3",
    "z.t().real.index_add_(0, i[:1].repeat(2), z.imag[:2].clone())",
    "z.view(-1).imag[i] += 1",
]


def complex_matrix(t):
    return t.tensor(np.arange(300 * 300.0).reshape(300, 300) * (1 - 2j))


@pytest.mark.parametrize("statement", PART_UPDATES)
def test_updating_a_part_of_some_complex_numbers_moves_only_those(statement):
    def run(t):
        z, i = complex_matrix(t), t.tensor([7, 2])
        before = lazuli.counters()["bytes_written"]
        exec(statement, {"z": z, "i": i})
        return z.numpy(), lazuli.counters()["bytes_written"] - before

    (ours, written), (theirs, _) = run(lazuli), run(torch)
    np.testing.assert_array_equal(ours, theirs)
    assert written < ours.nbytes / 8


def test_a_scatter_into_a_part_has_pytorchs_gradient():
    def gradient(t):
        def loss(x, y):
            z = t.complex(x, x * 2)
            z.imag[t.tensor([2, 0])] = y
            z.real.index_add_(0, t.tensor([1, 1]), y)
            return (z.real * z.imag).sum()

        return [g.tolist() for g in t.func.grad(loss, (0, 1))(t.arange(1.0, 5), t.tensor([5.0, 7]))]

    assert gradient(lazuli) == gradient(torch)
