"""What the benchmarks share."""

import math
import os
import time
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
THREADS = len(os.sched_getaffinity(0))

# The peers are spared malloc's page faults, as their tuning guides advise; lazuli runs on its defaults.
PEER_TUNING = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**32), "OMP_NUM_THREADS": str(THREADS)}


def best_time(run: Callable[[], object], seconds: float) -> float:
    """The fastest of many runs of up to 10 ms, after as long a warm-up."""
    best, repeats, start = math.inf, 1, time.perf_counter()
    while (begin := time.perf_counter()) - start < 2 * seconds or best == math.inf:
        for _ in range(repeats):
            run()
        each = (time.perf_counter() - begin) / repeats
        repeats = max(1, int(min(0.01, seconds / 10) / each))
        if begin - start > seconds:
            best = min(best, each)
    return best


def geometric_mean(values: list[float]) -> float:
    return math.prod(value ** (1 / len(values)) for value in values)


def resident_megabytes(peak: bool = False) -> float:
    field = "VmHWM:" if peak else "VmRSS:"
    return int(Path("/proc/self/status").read_text().partition(field)[2].split()[0]) * 1024 / 1e6
