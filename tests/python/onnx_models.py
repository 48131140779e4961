"""Small ONNX models in the onnx package's text form, and ONNX Runtime as their reference."""

import lazuli
import numpy as np
import onnx
import onnxruntime
from onnx_cases import results_of

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, dtype=np.float32)


def integers(low, high, *shape, dtype=np.int64):
    return rng.integers(low, high, shape).astype(dtype)


def parse(text, opset=21, **constants):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    return model


def save(folder, model):
    (path := folder / "model.onnx").write_bytes(model.SerializeToString())
    return path


def load(folder, text, opset=21, **constants):
    return lazuli.load_program(save(folder, parse(text, opset, **constants)))


def reference(model):
    """The model as it is written: ONNX Runtime's optimizer would fuse and requantize."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda inputs: session.run(None, {port.name: np.asarray(x) for port, x in zip(session.get_inputs(), inputs)})


def check(folder, model, *calls, tolerance=1e-5, program=None):
    """Floats agree within `tolerance` of the greatest, and bytes within that many steps. Returns the program."""
    program, run = program or lazuli.load_program(save(folder, model)), reference(model)
    for inputs in calls:
        for got, want in zip(results_of(program, inputs), run(inputs), strict=True):
            assert (got.shape, got.dtype) == (want.shape, want.dtype)
            bound = tolerance * np.abs(want).max(initial=0) if want.dtype.kind == "f" else int(tolerance)
            np.testing.assert_allclose(got.astype(float), want.astype(float), rtol=0, atol=bound)
    return program


def counted(name, work):
    before = lazuli.counters()[name]
    work()
    return lazuli.counters()[name] - before


def stage(program, name, *inputs):
    return lazuli.dump_program(program, *(lazuli.tensor(np.asarray(x)) for x in inputs), stage=name)
