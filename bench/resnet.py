"""ResNet-18 in float32 and bfloat16 beside OpenVINO, each in a process of its own.

The weights are random, with the batch norms folded into the convolutions. On a CPU without bfloat16, OpenVINO runs
float32 whatever it is asked for; the table says which it ran.
"""

import argparse
import io
import json
import os
import subprocess
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from measure import PEER_TUNING, THREADS, best_time

STAGES = 64, 128, 256, 512
Prepared = tuple[Callable[[], Any], str]


def random_weights() -> dict[str, Any]:
    shapes: dict[str, tuple[int, ...]] = {"stem": (64, 3, 7, 7), "head": (1000, 512)}
    for inputs, outputs in zip((64, *STAGES), STAGES):
        shapes |= {f"{outputs}.{i}": (outputs, outputs if i else inputs, 3, 3) for i in range(4)}
        shapes |= {f"{outputs}.skip": (outputs, inputs, 1, 1)} if inputs != outputs else {}
    rng, weights = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        weights[name] = rng.normal(0, np.prod(shape[1:]) ** -0.5, shape).astype("float32")
        weights[f"{name}.bias"] = rng.normal(0, 0.1, shape[0]).astype("float32")
    return weights


def resnet(t: ModuleType, weights: dict[str, Any]) -> Callable[[Any], Any]:
    functional = t.nn.functional

    def convolve(x: Any, name: str, stride: int = 1, padding: int = 1) -> Any:
        return functional.conv2d(x, weights[name], weights[f"{name}.bias"], stride, padding)

    def forward(x: Any) -> Any:
        x = functional.max_pool2d(convolve(x.to(weights["stem"].dtype), "stem", 2, 3).relu(), 3, 2, 1)
        for width in STAGES:
            stride = 1 if width == STAGES[0] else 2
            skip = x if stride == 1 else convolve(x, f"{width}.skip", stride, 0)
            x = (convolve(convolve(x, f"{width}.0", stride).relu(), f"{width}.1") + skip).relu()
            x = (convolve(convolve(x, f"{width}.2").relu(), f"{width}.3") + x).relu()
        return functional.linear(x.mean((2, 3)), weights["head"], weights["head.bias"]).float()

    return forward


def on_lazuli(images: Any, dtype: str) -> Prepared:
    import lazuli

    weights = {name: lazuli.tensor(w).to(getattr(lazuli, dtype)).eval() for name, w in random_weights().items()}
    model, x = lazuli.compile(resnet(lazuli, weights)), lazuli.tensor(images)
    return lambda: model(x).numpy(), dtype


def on_openvino(images: Any, dtype: str) -> Prepared:
    import openvino as ov
    import torch

    module, exported = torch.nn.Module(), io.BytesIO()
    module.forward = resnet(torch, {name: torch.tensor(w) for name, w in random_weights().items()})
    torch.onnx.export(module, (torch.tensor(images),), exported, dynamo=False, opset_version=20)
    core, names = ov.Core(), {"float32": "f32", "bfloat16": "bf16"}
    if "BF16" not in core.get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        dtype = "float32"
    settings = {"INFERENCE_PRECISION_HINT": names[dtype], "INFERENCE_NUM_THREADS": THREADS}
    request = core.compile_model(core.read_model(exported.getvalue()), "CPU", settings).create_infer_request()
    return lambda: request.infer([images], share_inputs=True, share_outputs=True)[0], dtype


CONTENDERS = {"lazuli": on_lazuli, "openvino": on_openvino}


def work(contender: str, dtype: str, batch: int, seconds: float) -> None:
    images = np.random.default_rng(1).normal(size=(batch, 3, 224, 224)).astype("float32")
    run, ran = CONTENDERS[contender](images, dtype)
    for _ in range(10):
        logits = run()[0].tolist()
    print(json.dumps({"seconds": best_time(run, seconds), "dtype": ran, "logits": logits}))


def measure(contender: str, *arguments: object) -> Any:
    command = [sys.executable, "-Wignore", __file__, "--worker", contender, *map(str, arguments)]
    tuning = PEER_TUNING if contender != "lazuli" else {}
    return json.loads(subprocess.check_output(command, env=os.environ | tuning).splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--seconds", type=float, default=2, help="of timing for each, after as long a warm-up")
    parser.add_argument("--worker", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        contender, dtype, batch, seconds = options.worker
        return work(contender, dtype, int(batch), float(seconds))
    print(f"{'ms':20}{'lazuli':>10}{'OpenVINO':>10}{'in':>10}{'lead':>8}{'difference':>12}")
    for batch in options.batches:
        for dtype, tolerance in ("float32", 1e-4), ("bfloat16", 5e-2):
            ours, theirs = (measure(contender, dtype, batch, options.seconds) for contender in CONTENDERS)
            difference = np.abs(np.subtract(ours["logits"], theirs["logits"])).max() / np.abs(theirs["logits"]).max()
            times = f"{ours['seconds'] * 1e3:10.1f}{theirs['seconds'] * 1e3:10.1f}{theirs['dtype']:>10}"
            lead = theirs["seconds"] / ours["seconds"]
            print(f"{f'{dtype}, batch {batch}':20}{times}{lead:8.2f}{difference:12.0e}", flush=True)
            if not difference < tolerance:
                sys.exit("the logits disagree")


if __name__ == "__main__":
    main()
