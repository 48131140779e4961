"""Products with factors in few bits give PyTorch's results, and never store a wide copy of a weight."""

import lazuli
import numpy as np
import pytest
import torch
from lazuli.nn import functional as F

COLUMNS, DEPTH = 1536, 1024
ROWS = [1, 2, 5, 37, 200]
random = np.random.default_rng(0)


def small_integers(*shape):
    """Their sums are exact in float32."""
    return random.integers(-8, 8, shape).astype("float32")


def run_counted(function, *arguments):
    lazuli.sync()
    before = lazuli.counters()
    result = function(*arguments)
    lazuli.sync()
    return result, {name: count - before[name] for name, count in lazuli.counters().items()}


def assert_stores_no_weight(counts):
    assert counts["bytes_written"] < COLUMNS * DEPTH * 2


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int8"])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_cast_weight_is_read_where_it_lies(rows, dtype, is_transposed):
    x, w = small_integers(rows, DEPTH), small_integers(COLUMNS, DEPTH)
    weight = lazuli.tensor(np.ascontiguousarray(w.T) if is_transposed else w).to(getattr(lazuli, dtype))
    product = (lambda x: x @ weight.float()) if is_transposed else (lambda x: F.linear(x, weight.float()))
    found, counts = run_counted(product, lazuli.tensor(x))
    np.testing.assert_array_equal(found.numpy(), x @ w.T)
    assert_stores_no_weight(counts)
    assert counts["weights_packed"] == 0


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_16_bit_products_round_once(rows, dtype):
    x, w = small_integers(rows, DEPTH), small_integers(COLUMNS, DEPTH)
    found, counts = run_counted(F.linear, *(lazuli.tensor(t).to(getattr(lazuli, dtype)) for t in (x, w)))
    np.testing.assert_array_equal(found.float().numpy(), torch.tensor(x @ w.T).to(getattr(torch, dtype)).float())
    assert counts["bytes_written"] < COLUMNS * DEPTH * 2


@pytest.mark.parametrize("rows", [5, 70])
@pytest.mark.parametrize("a_dtype", ["int8", "uint8"])
@pytest.mark.parametrize("b_dtype", ["int8", "uint8"])
def test_bytes_multiply_exactly_at_their_extremes(rows, a_dtype, b_dtype):
    extremes = lambda dtype, *shape: random.choice([np.iinfo(dtype).min, np.iinfo(dtype).max], shape).astype(dtype)
    a, b = extremes(a_dtype, rows, DEPTH), extremes(b_dtype, COLUMNS, DEPTH)
    a[0], a[1], b[0], b[1] = a.min(), a.max(), b.min(), b.max()
    found, counts = run_counted(lambda a, b: a.int() @ b.int().T, lazuli.tensor(a), lazuli.tensor(b))
    np.testing.assert_array_equal(
        found.numpy(), (a.astype("float64") @ b.T.astype("float64")).astype("int32"), strict=True
    )
    assert counts["tiled_calls"] + counts["onednn_calls"] == 1
    assert_stores_no_weight(counts)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_a_product_of_bytes_wraps_as_in_pytorch(dtype):
    a, b = (random.integers(0, 256, shape).astype(dtype) for shape in ((3, 40, 300), (3, 300, 70)))
    found, counts = run_counted(lazuli.matmul, lazuli.tensor(a), lazuli.tensor(b))
    np.testing.assert_array_equal(found.numpy(), (torch.tensor(a) @ torch.tensor(b)).numpy(), strict=True)
    assert counts["tiled_calls"] + counts["onednn_calls"] == 1


def two_nibbles(t, packed, scales):
    nibbles = (packed[..., None] >> t.tensor([0, 4], dtype=t.uint8)) & 15
    return ((nibbles.float() - 8).reshape(COLUMNS, -1, 32, 2) * scales[..., None, None]).reshape(COLUMNS, DEPTH)


def along_columns(t, packed, scales):
    blocks = packed.reshape(DEPTH // 2, -1, 64).float() * scales.reshape(DEPTH, -1)[::2, :, None]
    return blocks.reshape(DEPTH // 2, COLUMNS).T


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize("dequantize", [two_nibbles, along_columns])
def test_a_weight_that_ordinary_ops_dequantize_is_made_a_panel_at_a_time(rows, dequantize):
    packed, scales = random.integers(0, 256, (COLUMNS, DEPTH // 2), "uint8"), small_integers(COLUMNS, DEPTH // 64)
    w = dequantize(torch, torch.tensor(packed), torch.tensor(scales)).numpy()
    x = small_integers(rows, w.shape[1])
    linear = lambda x, *parts: F.linear(x, dequantize(lazuli, *parts))
    found, counts = run_counted(linear, *map(lazuli.tensor, (x, packed, scales)))
    np.testing.assert_array_equal(found.numpy(), x @ w.T)
    assert_stores_no_weight(counts)


@pytest.mark.parametrize("rows", [1, 37])
@pytest.mark.parametrize("name", ["Q8_0", "Q4_0", "Q5_1"])
def test_ggufs_blocks_under_linear_are_made_a_panel_at_a_time(rows, name):
    blocks = lazuli.quantize_blocks(lazuli.tensor(random.standard_normal((COLUMNS, DEPTH), "float32")), name)
    x, w = small_integers(rows, DEPTH), lazuli.dequantize_blocks(blocks, name).numpy()
    found, counts = run_counted(lambda x: F.linear(x, lazuli.dequantize_blocks(blocks, name)), lazuli.tensor(x))
    np.testing.assert_allclose(found.numpy(), x @ w.T, atol=2e-3)
    assert_stores_no_weight(counts)
