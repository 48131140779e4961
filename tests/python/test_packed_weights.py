"""Packed weights: packing loses nothing, and a product means what its description says."""

import gguf
import lazuli
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type
from lazuli.func import grad, jvp, vmap

GGUF_BITS = {"Q8_0": 8, "Q4_0": 4, "Q4_1": 4, "Q5_0": 5, "Q5_1": 5, "Q4_K": 4, "Q5_K": 5, "Q6_K": 6}
random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape, "float32")


def rounded(x):
    """Each block of 32 to integers in [-127, 127], by its greatest magnitude."""
    depth = x.shape[-1]
    blocks = np.pad(x, [(0, 0)] * (x.ndim - 1) + [(0, -depth % 32)]).reshape(*x.shape[:-1], -(-depth // 32), 32)
    greatest = np.abs(blocks).max(-1, keepdims=True)
    integers = np.round(blocks * (np.float32(127) / np.maximum(greatest, np.float32(1e-30))))
    return (integers * (greatest / np.float32(127))).reshape(*x.shape[:-1], 32 * blocks.shape[-2])[..., :depth]


def assert_product(found, x, values):
    np.testing.assert_allclose(found.numpy(), rounded(x).astype("float64") @ values.T, rtol=0, atol=tolerance(values))


def tolerance(values):
    return 2e-6 * np.abs(values).sum(-1).max()


def weight_of(rows, groups, length, least=-8, greatest=7, has_offsets=False):
    integers = random.integers(least, greatest + 1, (rows, groups, length))
    integers.flat[:2] = least, greatest
    scales, offsets = normal(rows, groups, 1), normal(rows, groups, 1) if has_offsets else None
    values = integers.astype("float32") * scales + (offsets if has_offsets else 0)
    packed = lazuli.pack_weight(*(None if x is None else lazuli.tensor(x) for x in (integers, scales, offsets)))
    return packed, values.reshape(rows, -1)


def counted(work):
    lazuli.sync()
    before = lazuli.counters()
    result = work()
    lazuli.sync()
    return result, {name: count - before[name] for name, count in lazuli.counters().items()}


@pytest.mark.parametrize("name", GGUF_BITS)
def test_every_gguf_type_packs_exactly_and_multiplies(name):
    elements, size = gguf.GGML_QUANT_SIZES[Type[name]]
    blocks = random.integers(0, 256, (40, 512 // elements, size), "uint8")
    blocks[..., [size - 1] if name == "Q6_K" else [1] if name[2:] == "_0" else [1, 3]] &= 0x9F  # finite, small scales
    blocks = blocks.reshape(40, -1)
    values = gguf.dequantize(blocks, Type[name])
    weight = lazuli.pack_weight(*lazuli.unpack_blocks(lazuli.tensor(blocks), name))
    assert weight.words.shape[2] == GGUF_BITS[name]
    assert weight.scales.dtype == (lazuli.float32 if "K" in name else lazuli.float16)
    np.testing.assert_array_equal(lazuli.quantized_embedding(lazuli.arange(40), weight).numpy(), values)
    for rows in 1, 2, 37:
        x = normal(rows, 512)
        assert_product(lazuli.quantized_linear(lazuli.tensor(x), weight), x, values)


@pytest.mark.parametrize(
    "least, greatest, bits",
    [
        (-1, 1, 4),
        (0, 15, 4),
        (-8, 8, 5),
        (0, 31, 5),
        (-32, 31, 6),
        (0, 63, 6),
        (-33, 0, 8),
        (-128, 127, 8),
        (0, 255, 8),
    ],
)
@pytest.mark.parametrize("groups, length", [(5, 16), (3, 32), (2, 128), (1, 100), (1, 3)])
def test_a_format_of_ones_own_takes_the_fewest_bits(least, greatest, bits, groups, length):
    weight, values = weight_of(21, groups, length, least, greatest, has_offsets=groups % 2)
    assert (weight.words.shape[2], weight.rows, weight.columns) == (bits, 21, groups * length)
    x = normal(2, 3, groups * length)
    found, counts = counted(lambda: lazuli.quantized_linear(lazuli.tensor(x), weight))
    assert_product(found, x, values)
    assert counts["tiled_calls"] == 1
    at = np.array([[20, 0], [16, 15]])
    np.testing.assert_allclose(lazuli.quantized_embedding(lazuli.tensor(at), weight).numpy(), values[at], atol=2e-5)


def test_scales_by_channel_and_by_tensor():
    w, x = normal(30, 70), normal(4, 70)
    scales = np.abs(w).max(1) / 127
    integers = lazuli.quantize_per_channel(lazuli.tensor(w), lazuli.tensor(scales))
    for given, factors in (lazuli.tensor(scales), scales[:, None]), (0.5, 0.5), (2, 2.0):
        found = lazuli.quantized_linear(lazuli.tensor(x), lazuli.pack_weight(integers, given))
        assert_product(found, x, integers.numpy() * factors)


@pytest.mark.parametrize("shape", [(), (1, 1), (0,), (300,), (3, 1, 50)])
def test_any_leading_dimensions_and_a_bias(shape):
    (weight, values), x, bias = weight_of(1000, 8, 32), normal(*shape, 256), normal(1000)
    found = lazuli.quantized_linear(lazuli.tensor(x), weight, lazuli.tensor(bias))
    assert_product(found - lazuli.tensor(bias), x, values)


def test_views_nested_tensors_and_other_dtypes():
    (weight, values), x = weight_of(48, 2, 32), normal(64, 40)
    assert_product(lazuli.quantized_linear(lazuli.tensor(x).T[::2], weight), x.T[::2], values)
    assert_product(lazuli.quantized_linear(lazuli.tensor(x[:, 0]).expand(20, 64), weight)[7], x[:, 0], values)
    parts = [normal(length, 64) for length in (3, 0, 50)]
    nested = lazuli.quantized_linear(lazuli.nested.nested_tensor([lazuli.tensor(p) for p in parts]), weight)
    for found, part in zip(nested.unbind(), parts, strict=True):
        assert_product(found, part, values)
    half = lazuli.tensor(x.T).bfloat16()
    found = lazuli.quantized_linear(half, weight)
    assert found.dtype == lazuli.bfloat16
    assert lazuli.equal(found, lazuli.quantized_linear(half.float(), weight).bfloat16())


def test_a_weight_is_held_once_and_never_unpacked_whole():
    (weight, _), held = counted(lambda: weight_of(2048, 64, 32))
    packed_bytes = 2048 * 2048 // 2 + 2048 * 64 * 4
    assert weight.words.numel() * 4 + weight.scales.numel() * 4 == packed_bytes
    step = lazuli.compile(lambda x: lazuli.quantized_linear(x, weight).relu())
    for rows in 1, 2, 7, 64:
        x = lazuli.tensor(normal(rows, 2048))
        _, counts = counted(lambda x=x: step(x))
        assert (counts["kernels"], counts["copies"], counts["weights_packed"]) == (1, 0, 0)
        assert counts["bytes_written"] == rows * 2048 * 4
    _, counts = counted(lambda: lazuli.quantized_embedding(lazuli.tensor([5, 2000]), weight))
    assert counts["bytes_written"] < 4 * 2 * 2048 * 4


def test_transforms():
    (weight, values), x = weight_of(20, 3, 32, has_offsets=True), normal(5, 4, 96)
    linear = lambda x: lazuli.quantized_linear(x, weight)
    found, counts = counted(lambda: vmap(linear)(lazuli.tensor(x)))
    assert_product(found, x, values)
    assert counts["tiled_calls"] == 1

    # Derivatives pass straight through the rounding.
    _, tangent = jvp(linear, (lazuli.tensor(x),), (lazuli.tensor(2 * x),))
    np.testing.assert_allclose(tangent.numpy(), 2 * x @ values.T, atol=4 * tolerance(values))
    gradient = grad(lambda x: linear(x).sum())(lazuli.tensor(x))
    np.testing.assert_allclose(gradient.numpy(), np.broadcast_to(values.sum(0), x.shape), atol=1e-4)
    with pytest.raises(Exception, match="no derivative by a packed weight"):
        grad(lambda s: lazuli.quantized_linear(lazuli.tensor(x), weight._replace(scales=s)).sum())(weight.scales)


def test_a_batch_of_weights_runs_as_the_composition_that_the_kernels_stand_for():
    pairs, x = [weight_of(20, 6, 16, -20, 20, has_offsets=True) for _ in range(3)], normal(4, 96)
    stacked = [lazuli.stack([weight[i] for weight, _ in pairs]) for i in range(3)]
    linear = lambda *parts: lazuli.quantized_linear(lazuli.tensor(x), lazuli.PackedWeight(*parts, 20, 96, True))
    found, counts = counted(lambda: vmap(linear)(*stacked))
    assert counts["tiled_calls"] == 0
    for each, (_, values) in zip(found, pairs, strict=True):
        assert_product(each, x, values)


@pytest.mark.parametrize("has_offsets", [False, True])
def test_programs_are_saved_printed_and_parsed(tmp_path, has_offsets):
    (weight, values), x = weight_of(32, 2, 32, 0, 15, has_offsets), normal(3, 64)
    lazuli.save_program(lambda x: lazuli.quantized_linear(x, weight), (lazuli.tensor(x),), tmp_path / "linear.lz")
    assert_product(lazuli.load_program(tmp_path / "linear.lz")(lazuli.tensor(x)), x, values)
    parts = [t for t in weight[:3] if t is not None]
    linear = lambda x, w, s, o=None: lazuli.quantized_linear(x, weight._replace(words=w, scales=s, offsets=o))
    text = lazuli.dump_program(linear, lazuli.tensor(x), *parts)
    assert_product(lazuli.parse_program(text)(lazuli.tensor(x), *parts), x, values)
    with pytest.raises(Exception, match="4, 5, 6 or 8 bits"):
        lazuli.parse_program(text.replace("[2, 2, 4, 16]", "[2, 2, 7, 16]"))


def test_errors_name_their_cause():
    integers, (weight, _) = lazuli.ones(4, 96, dtype=lazuli.int32), weight_of(20, 2, 32)
    cases = {
        "run from 300 to 300": lambda: lazuli.pack_weight(integers * 300, 1.0),
        "rows of 96 cannot have 4 groups": lambda: lazuli.pack_weight(integers, lazuli.ones(4, 4)),
        "scales must be one number, or 1 for each of 4 rows": lambda: lazuli.pack_weight(integers, lazuli.ones(3)),
        "float32": lambda: lazuli.pack_weight(integers.float(), 1.0),
        "^pack_weight: [^:]*(vmap|batch)": lambda: vmap(lambda q: lazuli.pack_weight(q, 1.0).words)(integers[None]),
        "^pack_weight: index 9 is out": lambda: lazuli.pack_weight(integers[lazuli.arange(2) * 9], 1.0),
        "what pack_weight gives, not Tensor": lambda: lazuli.quantized_linear(lazuli.ones(64), lazuli.ones(6, 64)),
        "what pack_weight gives, not NoneType": lambda: lazuli.quantized_embedding(lazuli.tensor([0]), None),
        "needs 17 dimensions": lambda: lazuli.quantized_linear(lazuli.ones(*[1] * 15, 64), weight),
        "must be a matrix": lambda: lazuli.pack_weight(integers[0], 1.0),
        "weight's 64 columns": lambda: lazuli.quantized_linear(lazuli.ones(2, 96), weight),
        "weight's 20 rows": lambda: lazuli.quantized_linear(lazuli.ones(64), weight, lazuli.ones(32)),
        "not one that pack_weight made": lambda: lazuli.quantized_linear(
            lazuli.ones(64), weight._replace(scales=weight.scales[:1])
        ),
        r"weight of \[40, 64\]": lambda: lazuli.quantized_linear(lazuli.ones(64), weight._replace(rows=40)),
        "index 20 is out of range": lambda: lazuli.quantized_embedding(lazuli.tensor([20]), weight).tolist(),
    }
    for message, case in cases.items():
        with pytest.raises(Exception, match=message):
            case()
