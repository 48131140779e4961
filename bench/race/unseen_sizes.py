"""Runs an encoder layer and a convolutional block on sizes never seen before, beside plans for just those sizes."""

import argparse
import os
import sys
import time
from collections.abc import Callable

import lazuli
import numpy as np
from measure import geometric_mean
from workloads import encoder_layer

F = lazuli.nn.functional
Shape = tuple[int, ...]
Step = Callable[[lazuli.Tensor], lazuli.Tensor]
COUNTERS = "traces", "plans", "compiles"
FIRST_FEW = 5


def encoder(rng: np.random.Generator) -> tuple[Step, list[Shape]]:
    """A layer of MiniLM's size, on 2 to 8 sentences of 32 to 159 tokens."""
    return encoder_layer(lazuli, rng, 384, 12), [(b, n, 384) for b in range(2, 9) for n in range(32, 160)]


def convolutional_block(rng: np.random.Generator) -> tuple[Step, list[Shape]]:
    """ResNet's basic block of 64 channels, on 2 to 4 images with sides of 28 to 71."""
    first, second = (lazuli.randn(64, 64, 3, 3) / 24 for _ in range(2))
    shift = lazuli.randn(64)

    def block(x: lazuli.Tensor) -> lazuli.Tensor:
        return F.relu(x + F.conv2d(F.relu(F.conv2d(x, first, shift, padding=1)), second, shift, padding=1))

    return block, [(b, 64, h, w) for b in range(2, 5) for h in range(28, 72) for w in range(28, 72)]


def counts() -> np.ndarray:
    return np.array([lazuli.counters()[name] for name in COUNTERS])


def data(shape: Shape) -> lazuli.Tensor:
    x = lazuli.randn(*shape)
    lazuli.sync()
    return x


def once(step: Step, x: lazuli.Tensor) -> float:
    start = time.perf_counter()
    step(x)
    return time.perf_counter() - start


def measure(f: Step, first: Shape, shapes: list[Shape], samples: int) -> str:
    general, before = lazuli.compile(f), counts()
    general(data(first))  # until a size has varied, a trace has constants
    at_first, before = counts() - before, counts()
    for shape in shapes[:FIRST_FEW]:
        general(data(shape))
    early, late, ratios = counts() - before, np.zeros(len(COUNTERS), int), []
    for index, shape in enumerate(shapes[FIRST_FEW:]):
        x, settled = data(shape), None
        if index % max(len(shapes) // samples, 1) == 0:
            own = lazuli.compile(f)
            settled = np.median([once(own, x) for _ in range(8)][3:])
            general(data(shapes[1 + index % (FIRST_FEW - 1)]))  # so that its own weights are in the cache, too
        before = counts()
        seconds = once(general, x)
        late += counts() - before
        if settled:
            ratios.append(float(seconds / settled))
    shown = "".join(f"{' + '.join(map(str, parts)):>14}" for parts in zip(at_first, early, late))
    return f"{shown}{np.median(ratios):14.2f}{geometric_mean(ratios):14.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, default=200)
    parser.add_argument("--samples", type=int, default=20, help="how many of them are also given plans of their own")
    options = parser.parse_args()
    if os.environ.get("LAZULI_JIT") != "always":  # which is read on import: no timed run is to wait for the compiler
        os.execve(sys.executable, sys.orig_argv, os.environ | {"LAZULI_JIT": "always"})
    rng = np.random.default_rng(0)
    print(f"Counts are for the first call + the next {FIRST_FEW} sizes + the rest.")
    print("Times are one run's, over the median of a plan for just its sizes.")
    print(f"{'':20}" + "".join(f"{title:>14}" for title in (*COUNTERS, "median", "geo. mean")))
    for workload in (encoder, convolutional_block):
        f, shapes = workload(rng)
        first, *chosen = [shapes[i] for i in rng.permutation(len(shapes))[: 1 + options.sizes]]
        print(f"{workload.__name__:20}{measure(f, first, chosen, options.samples)}", flush=True)


if __name__ == "__main__":
    main()
