"""Small programs that the tables and the random programs do not reach."""

import copy
import pickle

import lazuli
import numpy as np
import pytest
import torch


@pytest.mark.parametrize("offsets", [[0], [0, 0, 0], [0, 3]])
def test_a_softmax_is_summed_over_no_rows(offsets):
    x = lazuli.nested.nested_tensor_from_jagged(lazuli.ones(offsets[-1], 48), offsets)
    assert (x @ x.mT).softmax(-1).sum().item() == pytest.approx(offsets[-1])


def assigned(x, i):
    x = x.clone()
    x[i] = 7.0
    x[1:, i] = x[0, 1:] * 2
    return x


@pytest.mark.parametrize("function", [lambda x, i: x[i], lambda x, i: x[1:, i], lambda x, i: x[i, i - 1], assigned])
def test_a_batched_position_indexes_each_example(function):
    xs, positions = np.arange(36, dtype="float32").reshape(4, 3, 3), np.array([2, 0, -1, 1])
    expected = torch.stack([function(torch.tensor(x), int(i)) for x, i in zip(xs, positions, strict=True)])
    assert lazuli.vmap(function)(lazuli.tensor(xs), lazuli.tensor(positions)).tolist() == expected.tolist()


def test_a_batched_position_has_per_example_gradients():
    gradients = lazuli.vmap(lazuli.func.grad(lambda x, label: x[label]))
    assert gradients(lazuli.ones(2, 3), lazuli.tensor([2, 0])).tolist() == [[0, 0, 1], [1, 0, 0]]
    with pytest.raises(IndexError):
        gradients(lazuli.ones(2, 3), lazuli.tensor([3, 0])).tolist()


@pytest.mark.parametrize(
    "position",
    [
        lambda i: i % 7,
        lambda i: i % -7,
        lambda i: i // 3,
        lambda i: (i + 1) // -4,
        lambda i: (i // 2 + 5) % 9,
        lambda i: 3 if i > 4 else 1 if i % 2 == 0 else 2,
    ],
)
def test_a_compiled_position_may_divide_and_compare(position):
    pick = lazuli.compile(lambda x, i: x[position(i)] * 1)
    values = list(range(12))
    x = lazuli.tensor(values)
    for i in [*range(-20, 21), *range(20, -21, -3)]:
        assert pick(x, i).item() == values[position(i)], i


def test_a_ring_buffer_is_not_traced_for_every_position():
    ring = lazuli.zeros(100)

    @lazuli.compile
    def push(position):
        ring[position % 100] = position

    before = lazuli.counters()["traces"]
    for position in range(250):
        push(position)
    assert lazuli.counters()["traces"] - before <= 6
    assert ring.tolist() == [*range(200, 250), *range(150, 200)]


def test_pending_components_share_plans():
    weight, plans = lazuli.ones(4, 3), []
    for turn in range(12):
        rows = [lazuli.full((2 + (turn * 7 + i * 3) % 23, 4), float(i)) for i in range(3 + turn)]
        parts = [r @ weight for r in rows]
        sums = lazuli.nested.nested_tensor(parts).sum((1, 2))
        assert sums.tolist() == [12 * i * len(r) for i, r in enumerate(rows)]
        plans.append(lazuli.counters()["plans"])
    assert plans[3] == plans[-1]


@pytest.mark.parametrize("join", [lazuli.cat, lazuli.stack, lambda parts: lazuli.einsum("i", parts)])
def test_an_empty_list_does_not_repeat_an_earlier_error(join):
    with pytest.raises(RuntimeError, match="clamp"):
        lazuli.ones(1).clamp()
    with pytest.raises(RuntimeError, match="the list of tensors is empty"):
        join([])


def test_operators_take_arrays():
    x = lazuli.ones(2, 2)
    row = x[0]
    row += np.array([1, 2], "f4")
    assert x.tolist() == [[2, 3], [1, 1]]
    assert lazuli.is_tensor(np.ones(2) - row) and (np.ones(2) - row).tolist() == [-1, -2]
    assert (3 in x, 4 in x) == (True, False)
    with pytest.raises(TypeError):
        x + b"ab"


def test_dtypes_and_an_empty_batch_are_pickled():
    empty = lazuli.nested.nested_tensor_from_jagged(lazuli.ones(0, 3, dtype=lazuli.int32), [0])
    dtype, found = pickle.loads(pickle.dumps((lazuli.half, empty)))
    assert dtype is copy.deepcopy(dtype) is lazuli.float16
    assert (found.shape, found.dtype) == ((0, None, 3), lazuli.int32)


def test_tensors_are_copied_and_pickled():
    x = lazuli.arange(6).view(2, 3)
    state = {"a": x.t(), "b": x.bfloat16(), "c": x[0, 1], "n": lazuli.nested.nested_tensor([x[0], x[1, :1]])}
    shown = repr(state)
    copies, shallow = [copy.deepcopy(state), pickle.loads(pickle.dumps(state))], copy.copy(x)
    x.zero_()
    assert [repr(c) for c in copies] == [shown, shown]
    assert shallow is not x and shallow.shares_storage(x)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_deep_copies_of_views_alias_as_in_pytorch(is_compiled):
    def run(t):
        array = np.arange(4.0)
        x, z, shared = t.arange(6.0).view(2, 3), t.tensor([1 + 2j, 3j]), t.from_numpy(array)
        originals = [x[1], x, x.t(), x[0, :1].expand(2), z.imag, z, shared[1:], shared]
        copies = (lazuli.compile(copy.deepcopy) if is_compiled and t is lazuli else copy.deepcopy)(originals)
        array[2] = -1
        for changed in (0, 2, 4, 6):
            copies[changed] += 10
        return [(c.tolist(), c.stride(), c.storage_offset()) for c in copies + originals]

    assert run(lazuli) == run(torch)


def test_a_free_length_of_zero_makes_a_tensor_contiguous():
    is_contiguous = lazuli.compile(lambda x, length: x[:length].t().is_contiguous())
    assert [is_contiguous(lazuli.ones(4, 3), length) for length in (2, 3, 0, 4)] == [False, False, True, False]
