"""Runs a transformer layer on batches whose sizes and lengths are all new, and shows that set-up stops."""

import argparse
import time

import lazuli
import numpy as np
from measure import resident_megabytes
from workloads import encoder_layer, nested, ragged_batch

WIDTH = 384


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batches", type=int, default=500)
    parser.add_argument("--traced", action="store_true", help="record each batch again, with no compiled program")
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    layer = encoder_layer(lazuli, rng, WIDTH, 12)

    def pooled(x: lazuli.Tensor) -> lazuli.Tensor:
        return layer(x).mean(1)

    step = pooled if options.traced else lazuli.compile(pooled)
    names, seconds = ("traces", "plans", "compiles"), 0.0
    print("".join(f"{title:>12}" for title in ("batches", "seconds", *names, "set-up", "resident MB")))
    for done in range(1, options.batches + 1):
        batch = nested(lazuli, ragged_batch(rng, int(rng.integers(16, 48)), int(rng.integers(64, 192)), WIDTH))
        lazuli.sync()
        start = time.perf_counter()
        step(batch).numpy()
        seconds += time.perf_counter() - start
        if done in (1, 5, 10, options.batches) or done % 100 == 0:
            counters = lazuli.counters()
            counts = "".join(f"{counters[name]:12}" for name in names)
            share = counters["plan_nanoseconds"] / 1e9 / seconds
            print(f"{done:12}{seconds:12.2f}{counts}{share:12.1%}{resident_megabytes():12.0f}", flush=True)


if __name__ == "__main__":
    main()
