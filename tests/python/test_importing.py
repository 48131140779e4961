"""Any array, tensor or list of them comes in with its dtype, shape and values."""

import array
import collections
import ctypes

import lazuli as lz
import numpy as np
import pytest
import torch


class OnlyDlpack:
    def __init__(self, values):
        self.__dlpack__, self.__dlpack_device__ = values.__dlpack__, values.__dlpack_device__


class OnlyArray:
    def __init__(self, values):
        self.__array__ = lambda dtype=None, copy=None: values


class OnlyInterface:
    def __init__(self, values):
        self.values, self.__array_interface__ = values, values.__array_interface__


def unaligned(values):
    return np.frombuffer(bytearray(b"\0" + values.tobytes()), values.dtype, offset=1).reshape(values.shape)


def in_records(values):
    records = np.zeros(values.shape, [("tag", "u1"), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


SHARED = [np.asarray, np.asfortranarray, memoryview, torch.from_numpy, OnlyDlpack, OnlyArray, OnlyInterface]
COPIED = [unaligned, in_records, lambda a: a.astype(a.dtype.newbyteorder()), lambda a: a[::-1].copy()[::-1]]
CODES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64 complex64 complex128".split()


def assert_same(ours, expected):
    np.testing.assert_array_equal(ours.numpy(), expected, strict=True)


@pytest.mark.parametrize("code", CODES)
def test_every_kind_of_array_keeps_its_dtype_and_shape(code):
    for values in (np.arange(6).reshape(2, 3).astype(code), np.zeros((0, 3), code)):
        values = values * 1j if code.startswith("complex") else values
        for form in SHARED + (COPIED if values.size else []):
            assert_same(lz.tensor(form(values)), values)
            assert_same(lz.as_tensor(form(values)), values)
            assert_same(lz.tensor([form(values), form(values)]), np.stack([values] * 2))
    assert_same(lz.tensor([np.dtype(code).type(1)] * 2), np.ones(2, code))
    assert_same(lz.as_tensor(np.dtype(code).type(1)), np.ones((), code))


@pytest.mark.parametrize("form", SHARED)
def test_tensor_copies_and_as_tensor_shares(form):
    values = np.zeros(3)
    copy, shared, cast = lz.tensor(form(values)), lz.as_tensor(form(values)), lz.as_tensor(form(values), lz.float32)
    values += 1
    shared += 1
    assert (copy.tolist(), cast.tolist(), shared.tolist(), values.tolist()) == ([0] * 3, [0] * 3, [2] * 3, [2] * 3)


@pytest.mark.parametrize(("form", "cause"), list(zip(COPIED, ["aligned", "aligned", "byte order", "negative"])))
def test_from_numpy_says_why_it_cannot_share(form, cause):
    with pytest.raises(ValueError, match=cause):
        lz.from_numpy(form(np.arange(4.0)))
    assert_same(lz.from_dlpack(form(np.arange(4.0)), copy=True), np.arange(4.0))


@pytest.mark.parametrize("form", SHARED)
def test_any_array_can_index_and_be_assigned(form):
    x = lz.zeros(3)
    x[form(np.array([0, 2]))] = form(np.array([1.0, 2.0]))
    assert x.tolist() == [1, 0, 2]


@pytest.mark.filterwarnings("ignore:Creating a tensor from a list")
def test_mixed_lists_promote_as_in_torch():
    cases = [
        lambda t: [np.ones(2, "uint8"), [1, 300]],
        lambda t: [np.ones(2, "uint8"), np.full(2, -1, "int8")],
        lambda t: [[1, np.float16(2)], (True, np.int8(3))],
        lambda t: [t.tensor(1.5, dtype=t.float64), 0.1],
        lambda t: [t.tensor(1.5, dtype=t.bfloat16), t.tensor(2)],
        lambda t: [np.complex128(0.1j), 1],
        lambda t: collections.deque([np.float32(0.1), 2]),
    ]
    for case in cases:
        ours, expected = lz.tensor(case(lz)), torch.tensor(case(torch))
        torch.testing.assert_close(torch.from_dlpack(ours), expected, rtol=0, atol=0)
    assert_same(lz.tensor([np.array([2**53 + 1]), [0.5]], dtype=lz.int64), np.array([[2**53 + 1], [0]]))
    for uneven in (
        [np.ones(2), np.ones(3)],
        [np.ones(2), 1],
        [np.ones((0, 2)), np.ones((0, 3))],
        [np.ones((0, 2)), []],
    ):
        with pytest.raises(ValueError, match="differ in length"):
            lz.tensor(uneven)


def test_torch_tensors_that_dlpack_does_not_carry_as_they_are():
    z = torch.tensor([1 + 2j])
    for source in (torch.ones(2, requires_grad=True), z.conj(), z.conj().imag, torch.full((2,), 1e30).bfloat16()):
        for ours in (lz.tensor(source), lz.as_tensor(source)):
            assert (str(ours.dtype)[6:], ours.tolist()) == (str(source.dtype)[5:], source.tolist())
    with pytest.raises(BufferError, match="negated"):
        lz.from_dlpack(z.conj().imag)


def test_buffers_of_the_standard_library():
    grid = (ctypes.c_long * 3 * 2)((1, 2, 3), (4, 5, 6))
    lz.from_numpy(grid)[1].neg_()
    assert_same(lz.tensor(grid), np.array([[1, 2, 3], [-4, -5, -6]]))
    assert_same(lz.from_numpy(ctypes.c_float(1.5)), np.float32(1.5))
    assert_same(lz.from_numpy(array.array("h", [1, 2])), np.array([1, 2], "int16"))
    assert_same(lz.as_tensor(b"ab"), np.array([97, 98], "uint8"))


def test_arrays_of_other_things_are_refused():
    for source in (
        np.zeros(2, "datetime64[s]"),
        np.array(["a"]),
        np.zeros(2, "longdouble"),
        OnlyArray(np.array([None])),
    ):
        for function in (lz.tensor, lz.as_tensor, lz.from_numpy):
            with pytest.raises(TypeError):
                function(source)


def test_from_dlpack_takes_a_device_and_copy():
    values = np.zeros(2)
    shared = lz.from_dlpack(values, device="cpu", copy=False)
    copy = lz.from_dlpack(values, device=torch.device("cpu"), copy=True)
    values += 1
    assert (shared.tolist(), copy.tolist()) == ([1, 1], [0, 0])
    assert lz.from_dlpack(shared).shares_storage(shared)
    with pytest.raises(RuntimeError, match="nowhere"):
        lz.from_dlpack(values, device="nowhere")
