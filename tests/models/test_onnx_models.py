"""Published models through ONNX: exports against eager PyTorch, and published files against ONNX Runtime."""

import lazuli
import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from catalog import MODELS, normal, onnx_file
from huggingface_hub import hf_hub_download
from published import build, names


def results(program, call):
    given = program(*map(lazuli.tensor, call))
    return [x.numpy() for x in (given if isinstance(given, tuple) else [given])]


def reference(path):
    session = onnxruntime.InferenceSession(path)
    return lambda call: session.run(None, {port.name: x for port, x in zip(session.get_inputs(), call, strict=True)})


@pytest.mark.parametrize("name", names("torch"))
@torch.no_grad()
def test_an_export_agrees(name):
    module, calls = build(name)
    program = lazuli.load_program(onnx_file(name, module, calls))
    for call in calls:
        assert MODELS[name].agrees(results(program, call)[0], module(*map(torch.from_numpy, call)).numpy())


@pytest.mark.parametrize("name", names("onnx"))
def test_a_published_file_agrees_and_so_does_its_saved_program(name, tmp_path):
    path, calls = build(name)
    program, run = lazuli.load_program(path), reference(path)
    lazuli.save_program(program, tuple(map(lazuli.tensor, calls[0])), tmp_path / "model.safetensors")
    saved = lazuli.load_program(tmp_path / "model.safetensors")
    for call in calls:
        want = run(call)[0]
        assert MODELS[name].agrees(results(program, call)[0], want)
        assert MODELS[name].agrees(results(saved, call)[0], want)


# ---- Kokoro ----
#
# Two of its values turn a difference in the last bit into another waveform. It rounds each phoneme's duration. And it
# takes the phase of every bin of a spectrum, also where the bin is rounding noise, and where that noise decides between
# pi and -pi. So each is compared where it is still continuous, and then both engines go on from ONNX Runtime's.


def cut(path, folder):
    """A copy in which the durations before rounding and the spectrum are results, and arguments stand in for them."""
    model = onnx.load(path)
    rounding, stft = (next(n for n in model.graph.node if n.op_type == op) for op in ("Round", "STFT"))
    for name, rank in ((rounding.input[0], 2), (stft.output[0], 4)):
        for node in model.graph.node:
            node.input[:] = [f"given {name}" if own == name else own for own in node.input]
        model.graph.output.add(name=name)
        model.graph.input.append(onnx.helper.make_tensor_value_info(f"given {name}", 1, [None] * rank))
    onnx.save(model, whole := str(folder / "cut.onnx"))
    parts = []
    for count, output in zip((3, 4), model.graph.output[1:]):
        inputs = [port.name for port in model.graph.input[:count]]
        part = onnx.ModelProto(ir_version=model.ir_version, opset_import=model.opset_import)
        part.graph.CopyFrom(graph_for(model.graph, inputs, output))
        parts.append(reference(part.SerializeToString()))
    return whole, *parts


def graph_for(graph, inputs, output):
    needed, nodes = {output.name}, []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            needed.update(node.input)
            nodes.append(node)
    ports, weights = [p for p in graph.input if p.name in inputs], [t for t in graph.initializer if t.name in needed]
    return onnx.helper.make_graph(nodes[::-1], "part", ports, [output], weights)


def error(got, want):
    assert got.shape == want.shape
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def loudness(waveform):
    """The magnitudes of its spectrogram, which is what is heard."""
    return (
        torch.stft(torch.from_numpy(waveform), 1024, window=torch.hann_window(1024), return_complex=True).abs().numpy()
    )


@pytest.mark.parametrize(("file", "tolerance"), [("model.onnx", 1e-2), ("model_quantized.onnx", 0.3)])
def test_kokoro(file, tolerance, tmp_path):
    path, rng = hf_hub_download("onnx-community/Kokoro-82M-v1.0-ONNX", f"onnx/{file}"), np.random.default_rng(0)
    call = (np.int64([[0, 50, 83, 54, 156, 57, 135, 0]]), normal(rng, 1, 256) / 10, np.float32([1]))
    whole, durations_for, spectrum_for = cut(path, tmp_path)
    durations = durations_for(call)[0]
    spectrum = spectrum_for((*call, durations))[0]
    want = reference(whole)(given := (*call, durations, spectrum))
    got = results(lazuli.load_program(whole), given)
    print(errors := [error(got[0], want[0]), error(got[1], want[1]), error(*(np.hypot(*x[2].T) for x in (got, want)))])
    assert max(errors) < tolerance

    waveform = results(lazuli.load_program(path), call)[0]
    assert np.isfinite(waveform).all() and waveform.shape[1] == pytest.approx(want[0].shape[1], rel=0.05)
    if waveform.shape == want[0].shape:
        print(error(waveform, want[0]), difference := error(loudness(waveform), loudness(want[0])))
        assert difference < 0.3
