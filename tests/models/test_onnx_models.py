"""Published models through ONNX: exports against eager PyTorch, and published files against ONNX Runtime."""

from types import SimpleNamespace

import lazuli
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from catalog import MODELS, normal, onnx_file
from huggingface_hub import hf_hub_download
from onnxruntime.quantization import QuantFormat, QuantType, quantize_static
from onnxruntime.transformers.optimizer import optimize_model
from published import build, names


def results(program, call):
    given = program(*map(lazuli.tensor, call))
    return [x.numpy() for x in (given if isinstance(given, tuple) else [given])]


def reference(path):
    session = onnxruntime.InferenceSession(path)
    return lambda call: session.run(None, {port.name: x for port, x in zip(session.get_inputs(), call, strict=True)})


def error(got, want):
    assert got.shape == want.shape
    return np.linalg.norm(got - want) / np.linalg.norm(want)


@pytest.mark.parametrize("name", names("torch"))
@torch.no_grad()
def test_an_export_agrees(name):
    module, calls = build(name)
    program = lazuli.load_program(onnx_file(name, module, calls))
    for call in calls:
        assert MODELS[name].agrees(results(program, call)[0], module(*map(torch.from_numpy, call)).numpy())


@pytest.mark.parametrize("name", names("onnx"))
def test_a_published_file_agrees(name):
    path, calls = build(name)
    program, run = lazuli.load_program(path), reference(path)
    for call in calls:
        assert MODELS[name].agrees(results(program, call)[0], run(call)[0])


@pytest.mark.parametrize("name", ["minilm_onnx", "minilm_int8"])
def test_a_saved_copy_takes_every_size(name, tmp_path):
    path, calls = build(name)
    program, run = lazuli.load_program(path), reference(path)
    lazuli.save_program(program, program.examples(), tmp_path / "model.safetensors")
    saved = lazuli.load_program(tmp_path / "model.safetensors")
    for call in calls:
        assert MODELS[name].agrees(results(saved, call)[0], run(call)[0])


# ---- What ONNX Runtime's own tools make of a model ----


def optimized(path, target, call):
    optimize_model(path, "bert", 12, 384).save_model_to_file(target, use_external_data_format=True)


def in_float16(path, target, call):
    model = optimize_model(path, "bert", 12, 384)
    model.convert_float_to_float16(keep_io_types=True)
    model.save_model_to_file(target)


def fused_by_a_session(path, target, call):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = target
    onnxruntime.InferenceSession(path, options)


def quantized_statically(form):
    def quantize(path, target, call):
        calls = iter([{"x0": call[0]}])
        reader = SimpleNamespace(get_next=lambda: next(calls, None))
        quantize_static(path, target, reader, form, activation_type=QuantType.QUInt8, reduce_range=True)

    return quantize


@pytest.mark.parametrize(
    ("name", "convert", "op", "tolerance"),
    [
        ("minilm_onnx", optimized, "Attention", 1e-4),
        ("minilm_onnx", in_float16, "SkipLayerNormalization", 1e-2),
        ("minilm_int8", fused_by_a_session, "DynamicQuantizeMatMul", 0.2),
        ("resnet50", quantized_statically(QuantFormat.QOperator), "QLinearConv", 0.05),
        ("resnet50", quantized_statically(QuantFormat.QDQ), "DequantizeLinear", 0.05),
    ],
)
def test_a_converted_model_agrees(name, convert, op, tolerance, tmp_path):
    source, calls = build(name)
    convert(onnx_file(name, source, calls), path := str(tmp_path / "model.onnx"), calls[-1])
    assert op in {node.op_type for node in onnx.load(path).graph.node}
    assert error(results(lazuli.load_program(path), calls[-1])[0], reference(path)(calls[-1])[0]) < tolerance


# ---- Kokoro ----
#
# Three of its values turn a difference in the last bit into another waveform. It rounds each phoneme's duration, it
# sums the pitch into the phase of a sine, and it takes the phase of every bin of a spectrum, also of those that are
# rounding noise. So each is compared, and then Lazuli goes on from ONNX Runtime's.


def sensitive_values(graph):
    """With their ranks."""
    rounding, stft = (next(node for node in graph.node if node.op_type == op) for op in ("Round", "STFT"))
    pitch = next(node for node in graph.node if "f0_upsamp" in node.name)
    return {rounding.input[0]: 2, pitch.input[0]: 3, stft.output[0]: 4}


# As in MiniLM, one byte that rounds the other way changes every later scale.
@pytest.mark.parametrize(("file", "tolerance"), [("model.onnx", 1e-3), ("model_quantized.onnx", 0.2)])
def test_kokoro(file, tolerance, tmp_path):
    path, rng = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", f"onnx/{file}"), np.random.default_rng(0)
    call = (np.int64([[0, 50, 83, 54, 156, 57, 135, 0]]), normal(rng, 1, 256) / 10, np.float32([1]))
    model = onnx.load(path)
    values = sensitive_values(model.graph)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in values)
    wanted = reference(model.SerializeToString())(call)
    for node in model.graph.node:
        node.input[:] = [f"given {name}" if name in values else name for name in node.input]
    for name, rank in values.items():
        model.graph.input.append(onnx.helper.make_tensor_value_info(f"given {name}", 1, [None] * rank))
    onnx.save(model, tmp_path / "cut.onnx")
    got = results(lazuli.load_program(tmp_path / "cut.onnx"), (*call, *wanted[1:]))
    errors = dict(zip(("waveform", "durations", "pitch", "spectrum"), map(error, got, wanted), strict=True))
    assert max(errors.values()) < tolerance, errors

    whole = results(lazuli.load_program(path), call)[0]
    assert whole.size == pytest.approx(wanted[0].size, rel=tolerance) and 0.5 < whole.std() / wanted[0].std() < 2
