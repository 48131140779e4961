"""MiniLM from ONNX, ResNet-18 and SmolLM2 in 4 bits, built as plain C, beside the library on the same program.

Each binary runs in an empty environment, and the run fails if its results are not the library's. Times are the best of
many runs. *Start* is what the first result takes beyond one such run: opening the weights and checking their checksum,
preparing, and touching fresh memory. It is the median of five processes, with the file in the page cache.

With --arm, the same C is also compiled for aarch64 and checked under QEMU, which says nothing of its speed there.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import lazuli
import numpy as np
from built_models import ARM_COMPILER, BuiltModel, Call, emulator, instructions_in_loops
from huggingface_hub import hf_hub_download
from measure import BUILD, ROOT, THREADS, best_time
from resnet import random_weights, resnet

RNG = np.random.default_rng(0)
PROCESSES = 5


@dataclass
class Model:
    file: Path
    calls: dict[str, Call]
    emulated: list[Call]  # which are short
    tolerance: float
    sizes: list[dict[str, int]] = field(default_factory=list)


def minilm(folder: Path) -> Model:
    def call(batch: int, tokens: int) -> Call:
        ids = RNG.integers(1000, 30000, (batch, tokens))
        return Call("", (ids, np.ones_like(ids), np.zeros_like(ids)))

    calls = {
        "1 x 128, with --sizes": call(1, 128),
        "1 x 16": call(1, 16),
        "1 x 100": call(1, 100),
        "8 x 64": call(8, 64),
    }
    file = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    return Model(file, calls, [call(2, 5)], 1e-4, [{"batch_size": 1, "sequence_length": 128}])


def resnet18(folder: Path) -> Model:
    file, images = folder / "resnet18.safetensors", RNG.normal(size=(8, 3, 224, 224)).astype("float32")
    forward = resnet(lazuli, {name: lazuli.tensor(w) for name, w in random_weights().items()})
    lazuli.save_program(forward, (lazuli.tensor(images[:1]),), file, dynamic=[{0: "batch"}])
    calls = {"batch 1, with --sizes": Call("", (images[:1],)), "batch 8": Call("", (images,))}
    return Model(file, calls, [Call("", (images[:1],))], 1e-4, [{"batch": 1}])


def smollm2(folder: Path) -> Model:
    """Activations are quantized in every layer, so a last bit can move a logit by a hundredth of the greatest."""
    file, tokens = folder / "smollm2.safetensors", RNG.integers(100, 2000, 256)
    fetch: list[str | Path] = [sys.executable, ROOT / "examples/fetch.py", "HuggingFaceTB/SmolLM2-135M-Instruct"]
    options = "--model", subprocess.check_output(fetch, text=True).strip(), "--quantize", "q4_0", "--context", "2048"
    subprocess.run([BUILD / "examples/generate", *options, "--save", file], check=True)
    calls = {"prompt of 256": Call("prompt", (tokens, 0)), "next token": Call("decode", (tokens[:1], 256))}
    return Model(file, calls, [Call("prompt", (tokens[:7], 0)), Call("decode", (tokens[:1], 7))], 0.06)


MODELS: dict[str, Callable[[Path], Model]] = {"minilm": minilm, "resnet18": resnet18, "smollm2": smollm2}


def in_library(program: Any, call: Call) -> Callable[[], Any]:
    args = [lazuli.tensor(a).eval() if isinstance(a, np.ndarray) else a for a in call.args]
    function = program[call.function or program.name]
    return lambda: function(*args)


def check(model: Model, program: Any, built: BuiltModel, calls: list[Call]) -> float:
    """The greatest difference, as a share of the greatest result."""
    worst = 0.0
    for call, outcome in zip(calls, built.run(calls, THREADS), strict=True):
        if outcome.status != "ok" or outcome.allocations:
            sys.exit(outcome.message or "a run allocated memory")
        expected = in_library(program, call)().numpy()
        worst = np.maximum(worst, np.abs(outcome.results[0] - expected).max() / np.abs(expected).max())
    if not worst < model.tolerance:
        sys.exit(f"the results differ by {worst:.1e}")
    return float(worst)


def compare_times(model: Model, program: Any, built: BuiltModel, seconds: float) -> None:
    for name, call in model.calls.items():
        library = best_time(in_library(program, call), seconds)
        best, firsts = math.inf, []
        for _ in range(PROCESSES):
            (outcome,) = built.run([Call(call.function, call.args, 2 + int(seconds / PROCESSES / library))], THREADS)
            best = min(best, outcome.seconds["best"])
            firsts.append(built.opening.seconds["open"] + outcome.seconds["prepare"] + outcome.seconds["first"])
        starts = f"{(statistics.median(firsts) - best) * 1e3:8.0f}{(max(firsts) - best) * 1e3:8.0f}"
        print(f"  {name:24}{best * 1e3:10.2f}{library * 1e3:10.2f}{best / library:8.2f}{starts}", flush=True)


def check_on_arm(model: Model, program: Any, path: Path) -> None:
    built = BuiltModel(path, ARM_COMPILER, "-O2", "-fopenmp", launcher=emulator("neoverse-n1"), tag="arm")
    difference = check(model, program, built, model.emulated)
    nests, products = (instructions_in_loops(built.binary, pattern) for pattern in ("nest", r"\w*multiply"))
    wanted = {"fmla", "sdot"} if built.instruction_set == "neon_dot" else {"fmla"}
    if not nests & {"fmla", "fadd"} or not wanted <= products:
        sys.exit("the inner loops lack NEON instructions")
    print(f"  {built.instruction_set} under QEMU: differs by {difference:.0e}; loops have {sorted(wanted)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", default=list(MODELS), help=f"of {', '.join(MODELS)}")
    parser.add_argument("--seconds", type=float, default=2, help="of timing for each call; 0 only checks")
    parser.add_argument("--arm", action="store_true", help="needs Debian's gcc-aarch64-linux-gnu and qemu-user")
    options = parser.parse_args()
    print(f"{'ms':26}{'C':>10}{'library':>10}{'ratio':>8}{'start':>8}{'worst':>8}")
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            model, path = MODELS[name](Path(folder)), Path(folder, name)
            program = lazuli.load_program(model.file)
            program.build(path, sizes=model.sizes)
            began = time.perf_counter()
            built = BuiltModel(path, "cc", "-O2", "-fopenmp")
            sizes = (f"{os.path.getsize(file) / 1e6:.2f}" for file in (f"{path}.c", built.binary, f"{path}.weights"))
            print(
                f"{name}: cc took {time.perf_counter() - began:.0f} s;",
                "C {}, binary {} and weights {} MB".format(*sizes),
            )
            print(f"  differs by {check(model, program, built, list(model.calls.values())):.0e}", flush=True)
            if options.seconds:
                compare_times(model, program, built, options.seconds)
            if options.arm:
                check_on_arm(model, program, path)


if __name__ == "__main__":
    main()
