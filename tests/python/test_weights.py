"""A weight is held once: its packed copy serves every number of rows, and takes the original's place."""

import gc
import itertools
import os

import lazuli
import numpy as np
import pytest
import safetensors.numpy
from resident import MB, peak_growth, run_alone

F = lazuli.nn.functional
ENOUGH_USES = 300  # to outlast any wait that a buffer's earlier contents have left it with


padding_ops = 0


@pytest.fixture(autouse=True)
def _own_graphs():
    """A graph that has met several sizes of weight gets a plan for any size, which packs nothing."""
    global padding_ops
    padding_ops += 1
    gc.collect()  # so that no earlier test's weight is freed in this one


def padded(x):
    for _ in range(padding_ops):
        x = x * 1
    return x


def linear(x, w):
    return padded(F.linear(x, w))


def whole(*shape, seed=0):
    """Small integers, so that sums are exact in any order."""
    return np.random.default_rng(seed).integers(-2, 3, shape).astype("float32")


class Since:
    """How far each counter has moved since this was made."""

    def __init__(self):
        self.start = lazuli.counters()

    def __getattr__(self, name):
        return lazuli.counters()[name] - self.start[name]


def replaced(array, use=linear, x=None):
    """A tensor of which only a packed copy is left."""
    w, x, since = lazuli.tensor(array), lazuli.tensor(whole(24, array.shape[-1]) if x is None else x), Since()
    for _ in range(ENOUGH_USES):
        if since.replaced_bytes < array.nbytes:
            use(x, w).numpy()
    assert since.replaced_bytes == array.nbytes <= since.packed_bytes < 1.2 * array.nbytes
    return w


@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("transposes", [False, True])
@pytest.mark.parametrize("shape", [(576, 192), (331, 203), (200, 2100)])
def test_one_copy_serves_every_number_of_rows(shape, transposes, compiles):
    array = whole(*shape)
    product = (lambda x, w: padded(x @ w).relu()) if transposes else (lambda x, w: linear(x, w).relu())
    w = replaced(array.T.copy() if transposes else array, product, whole(24, shape[1]))
    product, since = lazuli.compile(product) if compiles else product, Since()
    for rows in [(1,), (256,), (), (37,), (2,), (3, 5), (90,), (1,), (300,)]:
        x = whole(*rows, shape[1], seed=1)
        np.testing.assert_array_equal(product(lazuli.tensor(x), w).numpy(), np.maximum(x @ array.T, 0))
    assert (since.weights_packed, since.weights_restored, since.packed_bytes, since.packed_reuses) == (0, 0, 0, 9)


def test_the_counters_include_packed_copies():
    array = whole(512, 256)
    w, since = replaced(array), Since()
    w[3, 4].item()
    assert (since.live_bytes, since.replaced_bytes, since.weights_restored) == (array.nbytes, -array.nbytes, 1)
    assert lazuli.counters()["peak_bytes"] >= lazuli.counters()["live_bytes"]
    del w
    assert since.live_bytes == since.packed_bytes == since.replaced_bytes == -array.nbytes


def saved(w, folder):
    lazuli.save_safetensors({"w": w}, folder / "w")
    return safetensors.numpy.load_file(folder / "w")["w"]


def saved_in_a_program(w, folder):
    lazuli.save_program(lambda rows: w[rows], (lazuli.arange(len(w)),), folder / "program")
    return lazuli.load_program(folder / "program")(lazuli.arange(len(w))).numpy()


def old_value(w, _):
    old = w.clone()
    w.zero_()
    lazuli.sync()
    return old.numpy()


def beside_a_write(w, _):
    w[0] = w[0].clone()
    return w.clone().numpy()


READERS = {
    "numpy": lambda w, _: w.numpy(),
    "dlpack": lambda w, _: np.from_dlpack(w),
    "kernel": lambda w, _: w.T.contiguous().numpy().T,
    "gather": lambda w, _: w[lazuli.arange(len(w))].numpy(),
    "stack": lambda w, _: lazuli.stack(list(w)).numpy(),
    "nested": lambda w, _: lazuli.nested.nested_tensor(list(w)).values().numpy().reshape(w.shape),
    "saved": saved,
    "program": saved_in_a_program,
    "old value": old_value,
    "write": beside_a_write,
}


@pytest.mark.parametrize("reader", READERS)
def test_every_bit_comes_back(reader, tmp_path):
    bits = np.random.default_rng(0).integers(0, 2**32, (331, 203), "uint32")  # NaNs and subnormals too
    w = replaced(bits.view("float32"))
    np.testing.assert_array_equal(READERS[reader](w, tmp_path).view("uint32"), bits)


def test_writes_reach_later_products():
    array, x = whole(331, 203), whole(24, 203)
    w = replaced(array)
    w[5] += 1
    array[5] += 1
    np.testing.assert_array_equal(linear(lazuli.tensor(x), w).numpy(), x @ array.T)
    w = replaced(array)
    shared = w.numpy()
    for row in range(4):
        shared[row] = array[row] = 7
        np.testing.assert_array_equal(linear(lazuli.tensor(x), w).numpy(), x @ array.T)


def test_parts_of_one_tensor_are_replaced_one_by_one():
    array, x = whole(3, 256, 256), whole(24, 256)
    w = replaced(array, lambda x, w: sum(linear(x, layer) for layer in w))
    np.testing.assert_array_equal(linear(lazuli.tensor(x), w[1]).numpy(), x @ array[1].T)
    np.testing.assert_array_equal(w.numpy(), array)


def test_a_part_with_gaps_keeps_its_original():
    array, x, since = whole(256, 768), whole(24, 256), Since()
    w = lazuli.tensor(array)
    for _ in range(4):
        np.testing.assert_array_equal(padded(lazuli.tensor(x) @ w[:, 256:512]).numpy(), x @ array[:, 256:512])
    assert since.packed_bytes == array.nbytes // 3 and not since.replaced_bytes
    np.testing.assert_array_equal(w.numpy(), array)


def tied_in_one_sync(x, w):
    linear(w[lazuli.arange(24)], w).numpy()


def tied_in_two_syncs(x, w):
    linear(w[lazuli.arange(24)].eval(), w).numpy()


def frozen_under_a_gradient(x, w):
    lazuli.func.grad(lambda x: linear(x, w).sin().sum())(x).numpy()


def trained_with_accumulation(x, w):
    for _ in range(3):
        linear(x, w).numpy()
    w.mul_(1).eval()


@pytest.mark.parametrize(
    "step", [tied_in_one_sync, tied_in_two_syncs, frozen_under_a_gradient, trained_with_accumulation]
)
def test_a_weight_that_is_used_both_ways_does_not_go_back_and_forth(step):
    array = whole(320, 208)
    w, x, since = lazuli.tensor(array), lazuli.tensor(whole(24, 208)), Since()
    for _ in range(30):
        step(x, w)
    assert since.weights_restored <= 1
    assert since.packed_bytes - since.replaced_bytes <= 1.1 * array.nbytes
    np.testing.assert_array_equal(w.numpy(), array)


def test_an_original_that_was_needed_once_goes_again():
    array, x = whole(512, 128), lazuli.tensor(whole(1, 128))
    w, since = replaced(array), Since()
    w[3, 4].item()
    assert since.replaced_bytes == -array.nbytes
    for _ in range(ENOUGH_USES):
        linear(x, w).numpy()
    assert since.replaced_bytes == since.weights_packed == 0


@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_child_process_and_its_parent_each_restore_their_own():
    array = whole(331, 203)
    w = replaced(array)
    if not (child := os.fork()):
        os._exit(not np.array_equal((w + 0).numpy(), array))
    assert os.waitpid(child, 0)[1] == 0
    np.testing.assert_array_equal(w.numpy(), array)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
@pytest.mark.parametrize(("groups", "padding", "stride"), [(1, 1, 1), (1, 0, 2), (2, (2, 1), 1)])
def test_convolutions_in_every_float_go_to_onednn(dtype, groups, padding, stride):
    import torch  # here, so that the process which measures memory need not load it

    images, filters, bias = whole(2, 100 * groups, 9, 10), whole(90, 100, 3, 3, seed=1), whole(90, seed=2)

    def convolved(t, *tensors):
        return t.nn.functional.conv2d(*tensors, stride, padding, 1, groups)

    expected = convolved(torch, *map(torch.tensor, (images, filters, bias))).to(getattr(torch, dtype))
    tensors = [lazuli.tensor(a).to(getattr(lazuli, dtype)).eval() for a in (images, filters, bias)]
    since = Since()
    for _ in range(4):
        np.testing.assert_array_equal(convolved(lazuli, *tensors).float().numpy(), expected.float().numpy())
    assert since.onednn_calls == 4
    if dtype != "float16":
        assert since.weights_packed == 2
        for _ in range(ENOUGH_USES * (not since.replaced_bytes)):
            convolved(lazuli, *tensors).eval()
        assert since.replaced_bytes == filters.size * tensors[1].element_size()
    np.testing.assert_array_equal(tensors[1].float().numpy(), filters)


def meet_many_row_counts(dtype):
    dtype, row_counts = getattr(lazuli, dtype), (256, 37, 1, 9, 2, 37)
    layers = [
        [lazuli.full(shape, 1 / shape[1], dtype=dtype).eval() for shape in ((3072, 576), (576, 3072))] for _ in range(8)
    ]

    def run(layers):
        for rows in row_counts:
            x = lazuli.ones(rows, 576, dtype=dtype)
            for w in itertools.chain(*layers):
                x = linear(x, w)
            assert x.float().mean().item() == pytest.approx(1, abs=0.1)

    run(layers[:1])  # pages the libraries in
    since, weight_bytes = Since(), 3072 * 576 * layers[0][0].element_size()
    assert peak_growth(lambda: run(layers)) < 24 * MB
    assert lazuli.counters()["peak_bytes"] - since.start["live_bytes"] < 24 * MB
    assert since.packed_bytes == since.replaced_bytes and not since.weights_restored
    assert since.packed_bytes == 14 * weight_bytes or dtype == lazuli.bfloat16


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_model_does_not_grow_as_it_meets_many_row_counts(dtype):
    run_alone(meet_many_row_counts, dtype)
