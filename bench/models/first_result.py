"""Seconds and peak megabytes from an ONNX file to its first result, in Lazuli and in ONNX Runtime.

Each figure is the best of three processes that import only NumPy and the engine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import numpy as np
from measure import THREADS, resident_megabytes

ENGINES = ("onnxruntime", "lazuli")


def first_result(name: str, path: str, arguments: str) -> tuple[float, float]:
    engine, args = import_module(name), list(np.load(arguments).values())
    start = time.perf_counter()
    if name == "lazuli":
        engine.load_program(path)(*map(engine.tensor, args))
    else:
        options = engine.SessionOptions()
        options.intra_op_num_threads = THREADS
        session = engine.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        session.run(None, {port.name: x for port, x in zip(session.get_inputs(), args)})
    return time.perf_counter() - start, resident_megabytes(peak=True)


def measure_apart(is_cold: bool, *words: str) -> list[float]:
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, __file__, "--worker", *words]
        return list(
            json.loads(subprocess.check_output(command, env=os.environ | ({"LAZULI_CACHE": cache} if is_cold else {})))
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="default: all")
    parser.add_argument("--cold", action="store_true", help="start each process with an empty kernel cache")
    parser.add_argument("--worker", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        return print(json.dumps(first_result(*options.worker)))
    from catalog import MODELS, onnx_file  # which imports PyTorch

    print(f"{'':18}" + "".join(f"{engine + ', ms':>17}{'MB':>6}" for engine in ENGINES))
    with tempfile.TemporaryDirectory() as folder:
        for name in options.models or MODELS:
            source, calls = MODELS[name].build(np.random.default_rng(0))
            np.savez(arguments := Path(folder, "arguments.npz"), *calls[0])
            path = onnx_file(name, source, calls)
            best = [
                np.min([measure_apart(options.cold, e, path, str(arguments)) for _ in range(3)], axis=0)
                for e in ENGINES
            ]
            print(f"{name:18}" + "".join(f"{1000 * seconds:17.0f}{peak:6.0f}" for seconds, peak in best), flush=True)


if __name__ == "__main__":
    main()
