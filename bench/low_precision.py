"""A linear layer with weights in 16, 8 and 4 bits, at the widths of real models and for 1 to 512 rows.

Each figure is GOP/s, the best of several runs over enough weights that they come from memory. PyTorch multiplies the
same float16 and bfloat16 weights, and ONNX Runtime runs MatMulNBits with int8 activations on blocks of 32. A cliff is a
number of rows that takes longer than a greater number does, by the factor that the last column shows.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import lazuli
import numpy as np
import onnxruntime
import torch
from measure import THREADS
from onnx import TensorProto, helper, numpy_helper

SHAPES = {"135M": (1536, 576), "1B up": (8192, 2048), "1B down": (2048, 8192), "8B up": (14336, 4096)}
ROWS = [1, 2, 3, 4, 8, 13, 16, 32, 61, 128, 512]
LEAST_BYTES = 96 << 20  # of all the copies of a weight, so that no cache holds them
BLOCK = 32

Runner = Callable[[np.ndarray], Callable[[], object]]
random = np.random.default_rng(0)


def copies_of(shape: tuple[int, int], bits: int) -> int:
    return -(-LEAST_BYTES * 8 // (shape[0] * shape[1] * bits))


def integers(shape: tuple[int, int], bits: int) -> np.ndarray:
    return random.integers(-(1 << bits - 1), 1 << bits - 1, shape, "int8")


def scales(shape: tuple[int, int]) -> np.ndarray:
    return np.full((shape[0], shape[1] // BLOCK), 1 / 64, "float32")


def in_lazuli(linear: Callable[..., Any], weights: list[Any], dtype: Any = lazuli.float32) -> Runner:
    def prepare(x: np.ndarray) -> Callable[[], object]:
        step, rows = lazuli.compile(linear), lazuli.tensor(x).to(dtype)
        return lambda: [step(rows, weight) for weight in weights]

    lazuli.sync()
    return prepare


def packed(shape: tuple[int, int], bits: int) -> Runner:
    parts = lazuli.tensor(integers(shape, bits)), lazuli.tensor(scales(shape))
    return in_lazuli(lazuli.quantized_linear, [lazuli.pack_weight(*parts) for _ in range(copies_of(shape, bits))])


def halves(library: Any, name: str) -> Callable[[tuple[int, int], int], Runner]:
    def make(shape: tuple[int, int], bits: int) -> Runner:
        dtype, values = getattr(library, name), integers(shape, 4)
        weights = [library.tensor(values).to(dtype) for _ in range(copies_of(shape, bits))]
        if library is lazuli:
            return in_lazuli(lazuli.nn.functional.linear, weights, dtype)

        def prepare(x: np.ndarray) -> Callable[[], object]:
            rows = torch.tensor(x).to(dtype)
            return lambda: [torch.nn.functional.linear(rows, weight) for weight in weights]

        return prepare

    return make


def matmul_nbits(shape: tuple[int, int], bits: int) -> Runner:
    columns, depth = shape
    nodes, weights = [], []
    for i in range(copies_of(shape, bits)):
        blocks = random.integers(0, 256, (columns, depth // BLOCK, BLOCK * bits // 8), "uint8")
        weights += [numpy_helper.from_array(blocks, f"w{i}"), numpy_helper.from_array(scales(shape).ravel(), f"s{i}")]
        sizes: dict[str, Any] = {"K": depth, "N": columns, "bits": bits, "block_size": BLOCK, "accuracy_level": 4}
        nodes.append(
            helper.make_node("MatMulNBits", ["x", f"w{i}", f"s{i}"], [f"y{i}"], domain="com.microsoft", **sizes)
        )
    results = [helper.make_tensor_value_info(node.output[0], TensorProto.FLOAT, None) for node in nodes]
    argument = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["rows", depth])
    sets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(
        helper.make_graph(nodes, "g", [argument], results, weights), opset_imports=sets, ir_version=10
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda x: lambda: session.run(None, {"x": x})


CONTESTANTS: dict[str, tuple[int, Callable[[tuple[int, int], int], Runner]]] = {
    "4 bits": (4, packed),
    "4 bits, ONNX Runtime": (4, matmul_nbits),
    "5 bits": (5, packed),
    "6 bits": (6, packed),
    "8 bits": (8, packed),
    "8 bits, ONNX Runtime": (8, matmul_nbits),
    "bfloat16": (16, halves(lazuli, "bfloat16")),
    "bfloat16, PyTorch": (16, halves(torch, "bfloat16")),
    "float16": (16, halves(lazuli, "float16")),
    "float16, PyTorch": (16, halves(torch, "float16")),
}


def best_seconds(run: Callable[[], object], budget: float) -> float:
    times: list[float] = []
    while len(times) < 4 or sum(times) < budget:  # the first two may pack the weights
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SHAPES), help=f"default: {', '.join(SHAPES)}")
    parser.add_argument("--rows", nargs="+", type=int, default=ROWS)
    parser.add_argument("--without", nargs="+", default=[], metavar="WORD", help="leave out the lines that have one")
    parser.add_argument("--seconds", type=float, default=0.15, help="to spend on each figure")
    options = parser.parse_args()
    for label in options.shapes:
        shape = SHAPES[label]
        print(f"{f'{label}, {shape[0]} x {shape[1]}':24}", *(f"{rows:5}" for rows in options.rows), "cliff")
        for name, (bits, make) in CONTESTANTS.items():
            if any(word in name for word in options.without):
                continue
            prepare, operations = make(shape, bits), 2 * shape[0] * shape[1] * copies_of(shape, bits)
            inputs = (random.standard_normal((rows, shape[1]), "float32") for rows in options.rows)
            seconds = [best_seconds(prepare(x), options.seconds) for x in inputs]
            cliff = max(taken / min(seconds[i:]) for i, taken in enumerate(seconds))
            rates = (f"{operations * rows / taken / 1e9:5.0f}" for rows, taken in zip(options.rows, seconds))
            print(f"  {name:22}", *rates, f"{cliff:5.2f}", flush=True)


if __name__ == "__main__":
    main()
