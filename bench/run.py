"""usage: ./dev bench [SUITE [ARGUMENTS]]

With no suite it runs them all. Each has its own --help.

  race      whole programs beside PyTorch, Inductor, XLA, ONNX Runtime and OpenVINO
  memory    their peak memory beside eager PyTorch
  degraded  their speed without a compiler, without AVX-512 and on one thread
  models    published models, through torch.compile and ONNX, beside four peers
  finetune  fine-tuning DistilBERT through torch.compile, beside eager PyTorch and Inductor
  first     the time and memory from an ONNX file to its first result, beside ONNX Runtime
  examples  embed and generate beside sentence-transformers, ONNX Runtime and transformers
  resnet    ResNet-18 in float32 and bfloat16 beside OpenVINO
  llm       generate beside llama.cpp, on a Llama in 16, 8 and 4 bits; only when named
  built     MiniLM, ResNet-18 and 4-bit SmolLM2 as plain C beside the library, and on ARM; only when named
  precision a linear layer in 16, 8 and 4 bits beside PyTorch and ONNX Runtime; only when named
  ops       every op alone beside eager PyTorch
  overhead  recording, syncing and planning, from C
  loops     scan and while_loop beside XLA's
  ragged    500 batches of lengths never seen before
  sizes     dense sizes never seen before, beside plans for just those sizes
  opencl    an OpenCL device: its products beside CLBlast, and fusion; only when named
"""

import os
import platform
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from measure import ROOT, THREADS

BENCH = ROOT / "bench"
SUITES = {
    "race": "race/race.py",
    "memory": "race/memory.py",
    "degraded": "race/degraded.py",
    "models": "models/race_models.py",
    "finetune": "models/fine_tuning.py",
    "first": "models/first_result.py",
    "examples": "example_programs.py",
    "resnet": "resnet.py",
    "llm": "llm.py",
    "built": "built_as_c.py",
    "precision": "low_precision.py",
    "ops": "single_ops.py",
    "solves": "small_solves.py",
    "overhead": "overhead.py",
    "loops": "loops.py",
    "ragged": "race/unseen_batches.py",
    "sizes": "race/unseen_sizes.py",
    "opencl": "opencl_device.py",
}
PEERS = "torch", "jax", "onnxruntime", "openvino", "transformers", "sentence-transformers"


def describe_machine() -> None:
    named = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0].lstrip("\t :")
    print(f"{named or platform.machine()}, {THREADS} threads")
    print(", ".join(f"{name} {metadata.version(name)}" for name in PEERS))


def run(suite: str, arguments: list[str]) -> int:
    # Some environments pin OpenBLAS to an older core, which can halve its speed.
    environment = {k: v for k, v in os.environ.items() if k not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    environment["PYTHONPATH"] = os.pathsep.join([str(BENCH), environment["PYTHONPATH"]])
    return subprocess.call([sys.executable, BENCH / SUITES[suite], *arguments], env=environment)


def main() -> int:
    if len(sys.argv) > 1:
        if sys.argv[1] in SUITES:
            return run(sys.argv[1], sys.argv[2:])
        print(__doc__, end="")
        return 0 if sys.argv[1] == "--help" else 2
    describe_machine()
    failures = 0
    for suite in (name for name in SUITES if name not in ("llm", "built", "precision", "opencl")):
        print(f"\n== {suite} ==", flush=True)
        failures += run(suite, ["--bounds", "--cold"] if suite == "race" else []) != 0
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
