"""Ops that compute or check positions, at the edges that PyTorch's samples leave out."""

import itertools

import lazuli
import pytest
import torch


@pytest.mark.parametrize("name", ["tril_indices", "triu_indices"])
def test_triangles_of_every_form(name):
    small = itertools.product((0, 1, 2, 5), (0, 1, 3, 5), (-9, -4, -1, 0, 1, 4, 9))
    for arguments in [*small, (700, 500, -13), (3, 40000, 20000), (40000, 3, -7)]:
        got, want = (getattr(t, name)(*arguments) for t in (lazuli, torch))
        assert torch.equal(torch.from_dlpack(got), want), arguments


@pytest.mark.parametrize("dims", [(0, 1), (1, -2), (2, 0, 1), (0, 1, 0)])
def test_a_roll_along_several_dimensions(dims):
    x, shifts = torch.arange(60).reshape(3, 4, 5), (2, -7, 1)[: len(dims)]
    assert lazuli.roll(lazuli.from_dlpack(x), shifts, dims).tolist() == torch.roll(x, shifts, dims).tolist()


def test_an_expanded_index_is_checked_without_a_copy():
    x, rows = lazuli.ones(300, 300), lazuli.arange(300)
    lazuli.sync()
    before = lazuli.counters()["bytes_written"]
    assert lazuli.gather(x, 0, rows[:, None].expand(-1, 300)).sum().item() == 300 * 300
    assert lazuli.counters()["bytes_written"] - before < 300 * 300 * lazuli.int64.itemsize
    with pytest.raises(IndexError, match="index 300"):
        lazuli.gather(x, 0, (rows + 1)[:, None].expand(-1, 300)).tolist()


def test_a_permuted_index_is_checked_without_a_copy():
    x, index = torch.rand(40, 50, 60), torch.randint(50, (60, 40, 50)).permute(1, 2, 0)
    operands = lazuli.tensor(x.numpy()), 1, lazuli.tensor(index.permute(2, 0, 1).numpy()).permute(1, 2, 0)
    lazuli.sync()
    before = lazuli.counters()["bytes_written"]
    assert lazuli.gather(*operands).tolist() == torch.gather(x, 1, index).tolist()
    assert lazuli.counters()["bytes_written"] - before < index.nbytes
