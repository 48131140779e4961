"""Times one OpenCL device: the generated product beside CLBlast's, and a fused chain beside its ops one by one."""

import argparse
import ctypes
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from measure import best_time

SHAPES = [(256, 256, 256), (512, 768, 768), (1024, 384, 1536), (1000, 1000, 1000), (64, 3072, 768)]
CHAIN_ELEMENTS = 1 << 22
ALL_DEVICES, COPY_HOST_MEMORY, ROW_MAJOR, PLAIN = 0xFFFFFFFF, 1 << 5, 101, 111
Handle = ctypes.c_void_p
Size = ctypes.c_size_t


class CLBlast:
    """CLBlast on a context of its own."""

    def __init__(self, index: int) -> None:
        self.cl, self.library = ctypes.CDLL("libOpenCL.so.1"), ctypes.CDLL("libclblast.so.1")
        self.cl.clCreateContext.restype = self.cl.clCreateCommandQueue.restype = self.cl.clCreateBuffer.restype = Handle
        platforms = self.listed(self.cl.clGetPlatformIDs)
        device = [d for p in platforms for d in self.listed(self.cl.clGetDeviceIDs, p, Size(ALL_DEVICES))][index]
        self.context = Handle(self.cl.clCreateContext(None, 1, ctypes.byref(device), None, None, None))
        self.queue = Handle(self.cl.clCreateCommandQueue(self.context, device, Size(0), None))

    @staticmethod
    def listed(query: Callable[..., int], *arguments: Any) -> list[Handle]:
        found, count = (Handle * 16)(), ctypes.c_uint()
        query(*arguments, 16, found, ctypes.byref(count))
        return [Handle(handle) for handle in found[: count.value]]

    def time_product(self, a: np.ndarray, b: np.ndarray, seconds: float) -> tuple[float, np.ndarray]:
        c = np.zeros((len(a), b.shape[1]), "float32")
        buffers = [
            Handle(
                self.cl.clCreateBuffer(
                    self.context, Size(COPY_HOST_MEMORY), Size(x.nbytes), Handle(x.ctypes.data), None
                )
            )
            for x in (a, b, c)
        ]
        left, right, result = ((buffer, Size(0), Size(x.shape[1])) for buffer, x in zip(buffers, (a, b, c)))
        sizes, one, zero = [Size(n) for n in (*c.shape, len(b))], ctypes.c_float(1), ctypes.c_float(0)

        def run() -> None:
            arguments = *sizes, one, *left, *right, zero, *result, ctypes.byref(self.queue), None
            if status := self.library.CLBlastSgemm(ROW_MAJOR, PLAIN, PLAIN, *arguments):
                sys.exit(f"CLBlast failed with status {status}")
            self.cl.clFinish(self.queue)

        run()
        each = best_time(run, seconds)
        self.cl.clEnqueueReadBuffer(
            self.queue, buffers[2], 1, Size(0), Size(c.nbytes), Handle(c.ctypes.data), 0, None, None
        )
        for buffer in buffers:
            self.cl.clReleaseMemObject(buffer)
        return each, c


def time_step(step: Callable[..., Any], arguments: list[Any], seconds: float) -> tuple[float, np.ndarray]:
    result = step(*arguments).numpy()
    return best_time(lambda: step(*arguments), seconds), result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", nargs="?", type=int, default=0, help="N of opencl:N")
    parser.add_argument("--seconds", type=float, default=0.5)
    options = parser.parse_args()
    os.environ["LAZULI_DEVICE"] = f"opencl:{options.index}"
    os.environ["LAZULI_OPENCL_WITHOUT"] = os.environ.get("LAZULI_OPENCL_WITHOUT", "") + ",onednn"
    lazuli: Any = importlib.import_module("lazuli")  # only now that the device is chosen

    print(lazuli.devices()[os.environ["LAZULI_DEVICE"]])
    peer, random, leads = CLBlast(options.index), np.random.default_rng(0), []
    print(f"{'M x K x N':>20} {'lazuli':>8} {'CLBlast':>8}  GFLOP/s")
    for m, k, n in SHAPES:
        a, b = random.standard_normal((m, k), "float32"), random.standard_normal((k, n), "float32")
        ours, got = time_step(lazuli.compile(lazuli.mm), [lazuli.tensor(a), lazuli.tensor(b)], options.seconds)
        theirs, wanted = peer.time_product(a, b, options.seconds)
        np.testing.assert_allclose(got, wanted, atol=1e-2)
        leads.append(theirs / ours)
        print(f"{f'{m} x {k} x {n}':>20} {2e-9 * m * k * n / ours:8.1f} {2e-9 * m * k * n / theirs:8.1f}", flush=True)

    ops = [lazuli.mul, lazuli.add, lambda x, y: x.relu(), lazuli.sub, lambda x, y: x.abs(), lazuli.maximum]

    def chain(steps: list[Any]) -> Callable[[Any, Any], Any]:
        def run(x: Any, y: Any) -> Any:
            for step in steps:
                x = step(x, y)
            return x

        return run

    inputs = [lazuli.tensor(random.standard_normal(CHAIN_ELEMENTS, "float32")) for _ in range(2)]
    fused, got = time_step(lazuli.compile(chain(ops)), inputs, options.seconds)
    apart, wanted = time_step(chain([lazuli.compile(op) for op in ops]), inputs, options.seconds)
    np.testing.assert_array_equal(got, wanted)
    print(
        f"{len(ops)} pointwise ops: {1e3 * fused:.2f} ms fused, {1e3 * apart:.2f} ms one by one ({apart / fused:.1f}x)"
    )
    return int(min(leads) < 1 or apart < 2 * fused)


if __name__ == "__main__":
    sys.exit(main())
