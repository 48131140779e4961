"""ONNX's operators, against ONNX Runtime: what the onnx package's own cases leave out, on sizes that vary.

`./dev onnx-cases` runs those cases.
"""

import lazuli as lz
import numpy as np
import onnx
import pytest
from onnx_models import check, integers, normal, parse, save, stage
from test_command import lazuli as command

f32, u8, i8, i32 = np.float32, np.uint8, np.int8, np.int32
MS = "com.microsoft."


def bytes_of(*shape):
    return integers(0, 256, *shape, dtype=u8)


def signed_of(*shape):
    """In 7 bits, since ONNX Runtime's products of bytes saturate on some CPUs."""
    return integers(-64, 64, *shape, dtype=i8)


def one_node(op, inputs, outputs=1, opset=21, **attributes):
    """An input is a constant, None, or a function of a size that makes an argument. Returns the model and calls."""
    makers = {f"x{i}": x for i, x in enumerate(inputs) if callable(x)}
    constants = {f"x{i}": x for i, x in enumerate(inputs) if x is not None and not callable(x)}
    calls = [[np.asarray(make(n)) for make in makers.values()] for n in (5, 6, 9)]
    model = parse("g () => () {}", opset, **constants)
    for name, x in zip(makers, calls[0]):
        code = onnx.helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(onnx.helper.make_tensor_value_info(name, code, [None] * x.ndim))
    results = [f"y{i}" for i in range(outputs)] if isinstance(outputs, int) else outputs
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in results if name)
    names, (domain, _, name) = ["" if x is None else f"x{i}" for i, x in enumerate(inputs)], op.rpartition(".")
    model.graph.node.append(onnx.helper.make_node(name, names, results, domain=domain, **attributes))
    return model, calls


def case(op, *inputs, tolerance=1e-5, **settings):
    return pytest.param(op, inputs, tolerance, settings, id=op.removeprefix(MS))


def rows(*tail):
    return lambda n: normal(2, n, *tail)


def image(n):
    return normal(2, 4, n, n + 3)


def byte_image(n):
    return bytes_of(2, 4, n, n + 3)


def byte_rows(n):
    return bytes_of(2, n, 64)


def key_mask(n):
    return (np.arange(n) < [[n], [n - 2]]).astype(i32)


def lengths(n):
    return i32([n, n - 2])


def past(heads, length=3):
    return lambda n: normal(2, heads, length, 16)


def recurrent(gates, ways=2):
    return rows_by_time, normal(ways, 4 * gates, 3), normal(ways, 4 * gates, 4), normal(ways, 8 * gates), lengths


def rows_by_time(n):
    return normal(n, 2, 3)


IN, OUT = (f32(0.02), u8(120)), (f32(0.05), u8(100))
COSINES, SINES = np.cos(ANGLES := normal(32, 8)), np.sin(ANGLES)
GROUPS = dict(num_heads=4, kv_num_heads=2, outputs=3)
BOXES = f32([[0, 0.5, 1, 4, 3.5], [1, 2, 0, 7.5, 4], [1, 1, 1, 1, 1]])

CASES = [
    case("Conv", image, normal(6, 2, 3, 2), normal(6), group=2, pads=[2, 0, 1, 1], dilations=[1, 2]),
    case("Conv", image, normal(6, 4, 3, 4), strides=[2, 3], auto_pad="SAME_LOWER"),
    case(
        "ConvTranspose", image, normal(4, 3, 3, 3), normal(3), strides=[2, 3], pads=[1, 0, 0, 1], output_padding=[1, 2]
    ),
    case("ConvTranspose", image, normal(4, 3, 3, 4), strides=[2, 2], auto_pad="SAME_UPPER"),
    case("MaxPool", image, kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 0, 1], ceil_mode=1, outputs=2),
    case("AveragePool", image, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1, count_include_pad=1),
    case("LpPool", image, kernel_shape=[2, 3], pads=[1, 0, 0, 1], p=3),
    case("MaxRoiPool", image, BOXES, pooled_shape=[2, 3]),
    case("RoiAlign", image, BOXES[:, 1:], [0, 1, 1], output_height=2, output_width=3),
    case("Resize", image, None, f32([1, 1, 2, 3]), coordinate_transformation_mode="asymmetric", nearest_mode="floor"),
    case("Resize", image, None, f32([1, 1, 2, 3])),
    case("Resize", image, None, f32([1, 1, 0.7, 1.5]), mode="linear"),
    case(
        "Resize", image, None, None, [7, 4], axes=[2, 3], mode="cubic", coordinate_transformation_mode="align_corners"
    ),
    case("Upsample", image, f32([1, 1, 2, 1.5]), opset=9),
    case("Pad", image, [0, 0, 2, -1, 0, 0, 1, 3], mode="reflect"),
    case("Slice", image, [-2, 1], [-(2**63), 2**63 - 1], [2, 3], [-2, 3]),
    case("Slice", image, [-7, -(2**63)], [-99, -99], [2, 3], [-1, -1]),
    case("Split", rows(3), axis=1, num_outputs=2, outputs=2),
    case("Softmax", image, axis=2, opset=11),
    case("LRN", image, size=3, alpha=0.5),
    case("TopK", rows(), [2], outputs=2),
    case("CumSum", rows(), 1, exclusive=1, reverse=1),
    case("STFT", lambda n: normal(2, 10 * n, 1), 5, normal(20), tolerance=1e-4),
    case("RNN", *recurrent(1), hidden_size=4, direction="bidirectional", outputs=2, clip=0.7),
    case("GRU", *recurrent(3), hidden_size=4, direction="bidirectional", outputs=2, linear_before_reset=1),
    case(
        "GRU",
        *recurrent(3, 1),
        hidden_size=4,
        activations=["HardSigmoid", "LeakyRelu"],
        activation_alpha=[0.3, 0.1],
        activation_beta=[0.4],
    ),
    case(
        "LSTM",
        *recurrent(4),
        normal(2, 2, 4),
        normal(2, 2, 4),
        normal(2, 12),
        hidden_size=4,
        direction="bidirectional",
        outputs=3,
    ),
    case("LSTM", *recurrent(4, 1), hidden_size=4, direction="reverse", input_forget=1),
    case("SimplifiedLayerNormalization", rows(8), normal(8)),
    # Quantized
    case("MatMulInteger", byte_rows, signed_of(64, 48), u8(7), signed_of(48), tolerance=0),
    case("MatMulInteger", byte_rows, bytes_of(64, 48), None, u8(131), tolerance=0),
    case(
        "ConvInteger", byte_image, bytes_of(6, 4, 3, 2), u8(9), u8(120), pads=[1, 0, 2, 1], strides=[2, 1], tolerance=0
    ),
    case(
        "QLinearConv",
        byte_image,
        *IN,
        signed_of(6, 2, 3, 3),
        normal(6) ** 2 / 99,
        i8([0] * 6),
        *OUT,
        integers(-99, 99, 6, dtype=i32),
        group=2,
        pads=[1] * 4,
        dilations=[1, 2],
        tolerance=1,
    ),
    case("QLinearMatMul", byte_rows, *IN, signed_of(64, 8), f32(0.004), i8(0), *OUT, tolerance=1),
    case("QuantizeLinear", rows(8), lambda n: 0.01 + normal(2, n, 2) ** 2, axis=2, block_size=4, tolerance=0),
    case(MS + "QLinearAdd", byte_rows, *IN, bytes_of(64), *IN, *OUT, tolerance=1),
    case(MS + "QLinearMul", byte_rows, *IN, bytes_of(64), *IN, *OUT, tolerance=1),
    case(MS + "QLinearWhere", lambda n: normal(2, n, 64) > 0, byte_rows, *IN, byte_rows, *OUT, *OUT, tolerance=1),
    case(MS + "QLinearConcat", *OUT, byte_rows, *IN, byte_rows, *OUT, axis=1, tolerance=1),
    case(MS + "QLinearSigmoid", byte_rows, *IN, f32(1 / 256), u8(0), tolerance=1),
    case(MS + "QLinearLeakyRelu", byte_rows, *IN, *OUT, alpha=0.2, tolerance=1),
    case(MS + "QLinearAveragePool", byte_image, *IN, *OUT, kernel_shape=[2, 2], tolerance=1),
    case(MS + "QLinearGlobalAveragePool", byte_image, *IN, *IN, channels_last=1, tolerance=1),
    case(
        MS + "QGemm",
        lambda n: bytes_of(n, 64),
        *IN,
        signed_of(8, 64),
        normal(8) ** 2,
        i8([0] * 8),
        i32(range(8)),
        transB=1,
    ),
    case(
        MS + "MatMulIntegerToFloat", byte_rows, signed_of(64, 8), f32(0.02), normal(8), u8(9), signed_of(8), normal(8)
    ),
    case(MS + "DynamicQuantizeMatMul", rows(64), signed_of(64, 8), f32(0.1), i8(2), normal(8), tolerance=1e-3),
    case(
        MS + "DynamicQuantizeLSTM",
        rows_by_time,
        signed_of(2, 3, 16),
        signed_of(2, 4, 16),
        normal(2, 32),
        *[None] * 4,
        *[f32([0.01, 0.02]), i8([0, 0])] * 2,
        hidden_size=4,
        direction="bidirectional",
        tolerance=2e-2,
    ),
    case(
        MS + "QAttention",
        byte_rows,
        signed_of(64, 96),
        normal(96),
        f32(0.01),
        f32(0.005),
        key_mask,
        u8(128),
        i8(0),
        num_heads=2,
    ),
    case(
        MS + "MatMulNBits", rows(64), bytes_of(48, 2, 16), normal(96), K=64, N=48, bits=4, block_size=32, tolerance=2e-6
    ),
    case(
        MS + "MatMulNBits",
        rows(96),
        bytes_of(5, 3, 16),
        normal(15),
        bytes_of(10),
        None,
        normal(5),
        K=96,
        N=5,
        bits=4,
        block_size=32,
    ),
    case(MS + "MatMulNBits", rows(40), bytes_of(5, 3, 8), normal(15), K=40, N=5, bits=4, block_size=16),
    case(MS + "MatMulNBits", rows(64), bytes_of(48, 4, 8), normal(192), K=64, N=48, bits=4, block_size=16),
    case(
        MS + "MatMulNBits",
        rows(64),
        bytes_of(48, 1, 64),
        normal(48),
        K=64,
        N=48,
        bits=8,
        block_size=64,
        accuracy_level=4,
        tolerance=2e-2,
    ),
    case(
        MS + "GatherBlockQuantized",
        bytes_of(9, 32),
        lambda n: integers(0, 9, 2, n),
        normal(9, 2),
        bytes_of(9, 1),
        block_size=32,
    ),
    case(MS + "GatherBlockQuantized", bytes_of(9, 32), lambda n: integers(0, 9, 2, n), normal(9, 2), block_size=32),
    # Fused
    case(MS + "Gelu", rows(8)),
    case(MS + "BiasGelu", rows(8), normal(8)),
    case(MS + "FastGelu", rows(8), normal(8)),
    case(MS + "QuickGelu", rows(8)),
    case(MS + "FusedMatMul", rows(8), normal(2, 3, 8), transB=1, alpha=0.5),
    case(MS + "FusedMatMul", lambda n: normal(n, 2, 8), normal(2, 8, 3), transBatchA=1),
    case(MS + "FusedGemm", rows(), lambda n: normal(n, 3), normal(3), activation="LeakyRelu", activation_alpha=0.3),
    case(
        MS + "FusedConv", image, normal(4, 4, 1, 1), normal(4), image, activation="Clip", activation_params=[0.0, 2.0]
    ),
    case(MS + "SkipLayerNormalization", rows(8), rows(8), *normal(3, 8), outputs=["y", "", "", "sum"]),
    case(MS + "SkipSimplifiedLayerNormalization", rows(8), rows(8), *normal(2, 8), outputs=["y", "", "", "sum"]),
    case(
        MS + "EmbedLayerNormalization",
        lambda n: integers(0, 9, 2, n, dtype=i32),
        key_mask,
        *normal(3, 9, 8),
        *normal(2, 8),
        key_mask,
        outputs=2,
    ),
    case(MS + "RotaryEmbedding", rows(32), [3], COSINES, SINES),
    case(
        MS + "RotaryEmbedding",
        rows(48),
        lambda n: integers(0, 32, 2, n),
        COSINES,
        SINES,
        interleaved=1,
        num_heads=2,
        rotary_embedding_dim=16,
    ),
    case(MS + "Attention", rows(8), normal(8, 96) / 3, normal(96), lengths, num_heads=2),
    case(
        MS + "Attention",
        rows(8),
        normal(8, 40) / 3,
        normal(40),
        key_mask,
        None,
        lambda n: normal(2, 2, n, n),
        num_heads=2,
        qkv_hidden_sizes=[16, 16, 8],
    ),
    case(
        MS + "Attention",
        rows(8),
        normal(8, 96) / 3,
        normal(96),
        None,
        lambda n: normal(2, 2, 2, 3, 16),
        num_heads=2,
        unidirectional=1,
        outputs=2,
    ),
    case(MS + "MultiHeadAttention", rows(32), rows(32), rows(32), normal(96), key_mask, num_heads=2),
    case(MS + "MultiHeadAttention", rows(32), past(2), past(2), num_heads=2, scale=0.1),
    case(
        MS + "MultiHeadAttention",
        rows(32),
        rows(32),
        rows(32),
        None,
        None,
        None,
        past(2),
        past(2),
        num_heads=2,
        unidirectional=1,
        outputs=3,
    ),
    case(
        MS + "GroupQueryAttention",
        rows(64),
        rows(32),
        rows(32),
        past(2, 0),
        past(2, 0),
        lambda n: i32([n - 1] * 2),
        i32,
        **GROUPS,
        local_window_size=3,
    ),
    case(
        MS + "GroupQueryAttention",
        rows(128),
        None,
        None,
        past(2, 0),
        past(2, 0),
        lambda n: i32([n - 1] * 2),
        i32,
        COSINES,
        SINES,
        **GROUPS,
        do_rotary=1,
        softcap=2.0,
        smooth_softmax=1,
    ),
    case(
        MS + "GroupQueryAttention",
        normal(2, 1, 64),
        *normal(2, 2, 1, 32),
        *[lambda n: normal(2, 2, n, 16)] * 2,
        lambda n: i32([n, n]),
        lambda n: i32(n + 1),
        COSINES,
        SINES,
        **GROUPS,
        do_rotary=1,
        rotary_interleaved=1,
    ),
]


@pytest.mark.parametrize(("op", "inputs", "tolerance", "settings"), CASES)
def test_an_operator_agrees_with_onnx_runtime(tmp_path, op, inputs, tolerance, settings):
    model, calls = one_node(op, inputs, **settings)
    check(tmp_path, model, *calls, tolerance=tolerance)


def test_a_cache_with_room_takes_each_example_at_its_own_length(tmp_path):
    inputs = [normal(2, 1, 64), *normal(2, 2, 1, 32), past(2, 12), past(2, 12), lengths, lambda n: i32(n + 1)]
    model, calls = one_node(MS + "GroupQueryAttention", inputs, **GROUPS)
    del model.graph.output[1:]  # past its length, what an example's cache holds is not defined
    check(tmp_path, model, *calls)


@pytest.mark.parametrize("name", ["FLOAT8E4M3FN", "FLOAT8E5M2", "FLOAT8E4M3FNUZ", "INT4", "UINT4"])
def test_narrow_types_are_stored_and_rounded_to(tmp_path, name):
    code = getattr(onnx.TensorProto, name)
    text = """g (float[n] x) => (float[n] y, float[5] z) {
        q = QuantizeLinear(x, scale, zero)
        y = DequantizeLinear(q, scale, zero)
        z = DequantizeLinear(stored, scale)
    }"""
    model, make = parse(text, scale=f32(0.5)), onnx.helper.make_tensor
    model.graph.initializer.extend([make("zero", code, [], [0]), make("stored", code, [5], [1, 7, 0, 3, 6])])
    check(tmp_path, model, (normal(200) * 10 ** np.linspace(-4, 3, 200, dtype=f32),), tolerance=0)


def test_quantized_products_multiply_bytes_and_packed_words(tmp_path):
    model, calls = one_node("MatMulInteger", [byte_rows, bytes_of(64, 48), u8(3), u8(128)])
    graph = stage(lz.load_program(save(tmp_path, model)), "optimized", *calls[0])
    assert "int8[64, 48] = input" in graph and "uint8[64, 48]" not in graph and "= sum" not in graph
    model, calls = one_node(
        MS + "MatMulNBits", [rows(64), bytes_of(48, 2, 16), normal(96)], K=64, N=48, bits=4, block_size=32
    )
    assert "by tiled" in stage(lz.load_program(save(tmp_path, model)), "plan", *calls[0])


def test_a_product_of_dequantized_factors_multiplies_their_integers(tmp_path):
    text = """g (uint8[2, n, 64] q) => (float[2, n, 48] y) {
        x = DequantizeLinear(q, scale, zero)
        weight = DequantizeLinear <axis = 1> (stored, scales)
        y = MatMul(x, weight)
    }"""
    model = parse(text, scale=IN[0], zero=IN[1], stored=signed_of(64, 48), scales=normal(48))
    graph = stage(check(tmp_path, model, (byte_rows(5),)), "optimized", byte_rows(5))
    assert "int32[2, 5, 48] = contract" in graph or "int32[10, 48] = contract" in graph


def test_random_operators_have_their_distributions(tmp_path):
    text = """g (float[n] x) => (float[n] a, float[n] b, float[n] c, float[n] d, int32[1, 4000] e) {
        a = RandomNormalLike <mean = 3.0, scale = 0.5> (x)
        b = RandomUniformLike <low = 2.0, high = 4.0> (x)
        c = Bernoulli(x)
        d = Dropout(x, ratio, training)
        e = Multinomial <sample_size = 4000> (logits)
    }"""
    model = parse(text, ratio=f32(0.5), training=True, logits=np.log(f32([[0.25, 0.75]])))
    draws = [x.numpy() for x in lz.load_program(save(tmp_path, model))(lz.full((4000,), 0.25))]
    assert [x.mean() for x in draws] == pytest.approx([3, 3, 0.25, 0.25, 0.75], abs=0.05)
    assert [x.std() for x in draws] == pytest.approx([0.5, 0.577, 0.433, 0.25, 0.433], abs=0.05)


@pytest.mark.parametrize(
    ("op", "attributes", "message"),
    [
        ("LeakyRelu", dict(alpha=2), "alpha must be a float"),
        ("ReduceMax", dict(axes=1), "axes must be a list of integers"),
        ("Softmax", dict(axis=1.0), "axis must be an integer"),
        ("Gelu", dict(approximate=1), "approximate must be a string"),
        ("BatchNormalization", dict(spatial=0), "lacks: BatchNormalization with statistics for each position"),
        (MS + "MatMulNBits", dict(weight_prepacked=1), "lacks: .* packed for another device"),
        ("Relu", {f"a{i}": i for i in range(257)}, "at most 256 attributes"),
    ],
)
def test_an_attribute_that_cannot_be_followed_is_refused(tmp_path, op, attributes, message):
    model, calls = one_node(op, [rows(3)], opset=13, **attributes)
    with pytest.raises((RuntimeError, ValueError), match=message):
        lz.load_program(save(tmp_path, model))(lz.tensor(calls[0][0]))


def test_an_old_batch_norm_trains_if_it_has_statistics_as_outputs(tmp_path):
    text = "g (float[n, 3] x) => (float[n, 3] y) { y, a, b, c, d = BatchNormalization(x, scale, bias, mean, var) }"
    check(
        tmp_path, parse(text, 12, scale=normal(3), bias=normal(3), mean=normal(3), var=f32([1, 2, 3])), [normal(5, 3)]
    )


@pytest.mark.parametrize("name", ['a"]; b */\n#error \\N %s\x1b[31m', "x" + "é" * 200], ids=["marks", "long"])
def test_names_stay_text(tmp_path, name):
    model = parse("g (float[2, 3] x) => (float[2, 40] y) { y = MatMul(x, weight) }", weight=normal(3, 40))
    model.graph.output[0].name = model.graph.node[0].output[0] = name
    path = save(tmp_path, model)
    for printed in (command(verb, path) for verb in ("check", "opt", "explain", "dot")):
        assert "\n#error" not in printed and "\x1b" not in printed
    assert 'a"]' not in printed
