"""Times whole published models in lazuli and in its peers, and checks every result.

A torch model goes to `torch.compile` (inductor, lazuli), and as one exported ONNX file to onnxruntime, openvino and
lazuli_onnx. A published ONNX file goes to those three. Figures are milliseconds for all of a model's calls, the best
of many runs. `lead` is the fastest peer's time over that of the slower of lazuli's two doors. Each contender runs each
model in a process of its own, in float32 or as the file says.
"""

import argparse
import json
import math
import os
import runpy
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from catalog import MODELS, Calls, Model, onnx_file
from measure import PEER_TUNING, THREADS, best_time, geometric_mean, resident_megabytes

Call: TypeAlias = Callable[[tuple[np.ndarray, ...]], Any]
Row: TypeAlias = dict[str, dict[str, Any]]


def on_torch(module: Any) -> Call:
    return lambda args: module(*map(torch.from_numpy, args)).numpy()


def inductor(module: Any) -> Call:
    import torch._inductor.config as config

    config.freezing = config.cpp_wrapper = True
    return on_torch(torch.compile(module, fullgraph=True))


def lazuli(module: Any) -> Call:
    return on_torch(torch.compile(module, backend="lazuli", fullgraph=True, options={"freezing": True}))


def onnxruntime(path: str) -> Call:
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [i.name for i in session.get_inputs()]
    return lambda args: session.run(None, dict(zip(names, args)))[0]


def openvino(path: str) -> Call:
    import openvino as ov

    request = ov.Core().compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": "f32"}).create_infer_request()
    return lambda args: request.infer(list(args), share_inputs=True)[0]


def lazuli_onnx(path: str) -> Call:
    import lazuli as lz

    program = lz.load_program(path)

    def call(args: tuple[np.ndarray, ...]) -> Any:
        result = program(*map(lz.tensor, args))
        return (result[0] if isinstance(result, tuple | list) else result).numpy()

    return call


TORCH: dict[str, Callable[[Any], Call]] = {"torch": on_torch, "inductor": inductor, "lazuli": lazuli}
ONNX: dict[str, Callable[[Any], Call]] = {"onnxruntime": onnxruntime, "openvino": openvino, "lazuli_onnx": lazuli_onnx}
PEERS = ["torch", "inductor", "onnxruntime", "openvino"]
OURS = ["lazuli", "lazuli_onnx"]


def check(model: Model, call: Call, calls: Calls, reference: Path) -> None:
    results = [np.array(call(args)) for args in calls]
    if not reference.exists():
        np.savez(reference, *results)
    if not all(model.agrees(*pair) for pair in zip(results, np.load(reference).values(), strict=True)):
        raise ValueError("WRONG RESULT")


def measure(name: str, contender: str, folder: Path, seconds: float) -> dict[str, float]:
    model = MODELS[name]
    source, calls = model.build(np.random.default_rng(0))
    if contender in ONNX:
        source = onnx_file(name, source, calls)
    start = time.perf_counter()
    call = (TORCH | ONNX)[contender](source)
    call(calls[0])
    first = time.perf_counter() - start
    check(model, call, calls, folder / f"{name}.npz")
    best = best_time(lambda: [call(args) for args in calls], seconds)
    check(model, call, calls, folder / f"{name}.npz")
    return {"time": best, "first": first, "mb": resident_megabytes(peak=True)}


def entrants(name: str, only: list[str] | None) -> list[str]:
    """The first is the reference."""
    everyone = [*PEERS, *OURS] if MODELS[name].group.endswith("torch") else list(ONNX)
    return [c for c in everyone if not only or c in only or c == everyone[0]]


def run_apart(name: str, contender: str, folder: str, is_cold: bool) -> dict[str, Any]:
    command = [sys.executable, __file__, *sys.argv[1:], "--worker", name, contender, folder]
    with tempfile.TemporaryDirectory() as empty:
        caches = dict.fromkeys(("TORCHINDUCTOR_CACHE_DIR", "LAZULI_CACHE", "TMPDIR"), empty) if is_cold else {}
        environment = os.environ | caches | (PEER_TUNING if contender in PEERS else {})
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
    if done.returncode:
        return {"error": (done.stderr.strip().splitlines() or [f"status {done.returncode}"])[-1][:110]}
    return dict(json.loads(done.stdout.splitlines()[-1]))


def lead(row: Row) -> float:
    times = {contender: measured.get("time", math.inf) for contender, measured in row.items()}
    ours = max((times[c] for c in OURS if c in times), default=math.inf)
    peer = min(times[c] for c in PEERS if c in times)
    return float(peer / ours) if peer < math.inf else 0


def cells(row: Row, figure: str, digits: int) -> str:
    found = (row.get(contender, {}).get(figure) for contender in PEERS + OURS)
    return "".join(f"{'-':>13}" if seconds is None else f"{seconds * 1e3:13.{digits}f}" for seconds in found)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="names or groups; default: all")
    parser.add_argument("--only", type=lambda s: s.split(","), help="contenders; the reference always runs")
    parser.add_argument("--seconds", type=float, default=2, help="timing window, after as long a warm-up")
    parser.add_argument("--cold", action="store_true", help="start each contender with empty caches")
    parser.add_argument("--more", help="a file that registers further models")
    parser.add_argument("--need", nargs=2, type=float, metavar=("MEAN", "WORST"), help="fail below these leads")
    parser.add_argument("--json", help="write every measurement here")
    parser.add_argument("--worker", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.more:
        runpy.run_path(options.more)
    if options.worker:
        warnings.simplefilter("ignore")
        torch.set_grad_enabled(False)
        name, contender, folder = options.worker
        print(json.dumps(measure(name, contender, Path(folder), options.seconds)))
        return 0
    if unknown := set(options.models) - {word for name, model in MODELS.items() for word in (name, model.group)}:
        parser.error(f"no model or group is called {unknown.pop()}; the models are {', '.join(MODELS)}")

    print(f"{'ms':18}" + "".join(f"{c:>13}" for c in PEERS + OURS) + "     lead")
    rows: dict[str, Row] = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, model in MODELS.items():
            if not options.models or {name, model.group} & set(options.models):
                row = rows[name] = {c: run_apart(name, c, folder, options.cold) for c in entrants(name, options.only)}
                print(f"{name:18}{cells(row, 'time', 2)}{lead(row):9.2f}", flush=True)
    print("to the first result")
    for name, row in rows.items():
        print(f"{name:18}{cells(row, 'first', 0)}")
    for name, row in rows.items():
        for contender, measured in row.items():
            if "error" in measured:
                print(f"{contender} on {name}: {measured['error']}")
    if options.json:
        Path(options.json).write_text(json.dumps(rows, indent=1))
    leads = {name: lead(row) for name, row in rows.items()}
    worst, mean = min(leads, key=leads.__getitem__), geometric_mean(list(leads.values()))
    print(f"lead over the fastest peer: geometric mean {mean:.2f}, worst {leads[worst]:.2f} ({worst})")
    return bool(options.need) and (mean < options.need[0] or leads[worst] < options.need[1])


if __name__ == "__main__":
    sys.exit(main())
