"""More than 2^31 elements. The memory is NumPy's untouched zero pages, so it costs little."""

import lazuli
import numpy as np

COUNT = 2**31 + 4096


def test_views_writes_and_gathers_reach_past_32_bits():
    memory = np.zeros(COUNT, "uint8")
    x = lazuli.from_numpy(memory)
    x[-3:] = lazuli.tensor([1, 2, 3], dtype=lazuli.uint8)
    x.view(-1, 4096)[:: 2**18, 5].add_(7)
    x.index_add_(0, lazuli.tensor([2**31 + 1]), lazuli.tensor([9], dtype=lazuli.uint8))
    assert x[lazuli.tensor([COUNT - 1, 2**31 + 5, 2**31 + 1, 2**31])].tolist() == [3, 7, 9, 0]
    assert (x.numel(), x[-3:].storage_offset()) == (COUNT, COUNT - 3)
    assert memory[[5, 2**30 + 5, 2**31 + 5, 2**31 + 1, -2]].tolist() == [7, 7, 7, 9, 2]


def test_a_reduction_visits_every_element():
    memory = np.zeros(COUNT, "uint8")
    memory[[0, 2**31 - 1, 2**31, -1]] = 1, 2, 4, 8
    assert lazuli.from_numpy(memory).sum().item() == 15


def test_positions_past_32_bits():
    assert lazuli.arange(2**31 - 2, 2**31 + 2).tolist() == list(range(2**31 - 2, 2**31 + 2))
    wide = lazuli.arange(4).expand(2**33, 4)
    assert (wide.numel(), wide[2**33 - 1].tolist()) == (2**35, [0, 1, 2, 3])
