"""Times batches of small solves and factorisations beside eager PyTorch and XLA, in microseconds."""

import argparse
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from measure import best_time

WORK: dict[str, Callable[[Any, Any, Any], Any]] = {
    "solve": lambda linalg, a, b: linalg.solve(a, b),
    "inv": lambda linalg, a, b: linalg.inv(a),
    "det": lambda linalg, a, b: linalg.det(a),
    "cholesky": lambda linalg, a, b: linalg.cholesky(a),
    "qr": lambda linalg, a, b: linalg.qr(a),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--side", type=int, default=6)
    parser.add_argument("--seconds", type=float, default=0.2, help="timing window for each figure")
    options = parser.parse_args()
    os.environ.setdefault("LAZULI_JIT", "always")
    import jax
    import lazuli
    import torch

    rng, side = np.random.default_rng(0), options.side
    tall = rng.standard_normal((options.count, 2 * side, side), dtype="float32")
    arrays = tall.mT @ tall, rng.standard_normal((options.count, side, 1), dtype="float32")
    ours, theirs, on_xla = ([convert(x) for x in arrays] for convert in (lazuli.tensor, torch.tensor, jax.numpy.array))

    def synced(work: Callable[..., Any]) -> Any:
        result = work(lazuli.linalg, *ours)
        lazuli.sync()
        return result

    print(f"{'':10}{'Lazuli':>10}{'PyTorch':>10}{'XLA':>10}{'lead':>8}")
    for name, work in WORK.items():
        compiled = jax.jit(partial(work, jax.numpy.linalg))
        calls: list[Callable[[], Any]] = [
            partial(synced, work),
            partial(work, torch.linalg, *theirs),
            lambda: jax.block_until_ready(compiled(*on_xla)),  # noqa: B023
        ]
        for call in calls:
            call()
        times = [best_time(call, options.seconds) * 1e6 for call in calls]
        print(f"{name:10}" + "".join(f"{time:10.0f}" for time in times) + f"{min(times[1:]) / times[0]:8.1f}")


if __name__ == "__main__":
    main()
