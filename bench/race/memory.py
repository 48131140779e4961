"""Peak memory of each workload beside eager PyTorch: megabytes that the process grows by while it takes five steps.

Each figure comes from a process of its own, after one small step has started the library's threads. It includes the
code that the step pages in, and any weights that it packs.
"""

import argparse
import ctypes
import subprocess
import sys
import warnings
from pathlib import Path

import fields  # noqa: F401 (it registers its workloads)
import numpy as np
from contenders import CONTENDERS, as_batches
from measure import resident_megabytes
from numpy.random import Generator
from workloads import WORKLOADS, Forms, Library, normal, workload


@workload("memory", tokens=8192)
def long_attention(t: Library, r: Generator, tokens: int) -> Forms:
    """Attention written out, whose scores alone would take 268 MB."""
    return {
        "plain": (
            lambda q, k, v: t.softmax(q @ k.t() * 0.125, -1) @ v,
            [tuple(normal(t, r, tokens, 64) for _ in range(3))],
        )
    }


def growth(contender: str, name: str) -> float:
    warnings.simplefilter("ignore")
    t, prepare = CONTENDERS[contender]()
    rng, (_, build, sizes) = np.random.default_rng(0), WORKLOADS[name]
    forms = build(t, rng, **sizes)
    step, calls = forms.get("nested" if contender == "lazuli" else "bucketed") or forms["plain"]
    square = normal(t, rng, 256, 256)
    t.tanh(square @ square).sum().item()
    prepare(lambda x: x + 1, (square,), False)[1]((square,))  # also computes any arguments that are still pending

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = resident_megabytes()
    batch = as_batches(calls)[0]
    convert, call = prepare(step, batch[0], False)
    for args in batch * 5:
        call(convert(args))
    return resident_megabytes(peak=True) - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help="default: all")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.workloads) - set(WORKLOADS):
        parser.error(f"no workload is named {', '.join(sorted(unknown))}")
    if options.worker:
        return print(growth(options.worker, options.workloads[0]))
    print(f"{'MB':18}{'torch':>10}{'lazuli':>10}")
    for name in options.workloads or WORKLOADS:
        figures = (
            subprocess.check_output([sys.executable, __file__, name, "--worker", c]) for c in ("torch", "lazuli")
        )
        print(f"{name:18}" + "".join(f"{float(figure):10.1f}" for figure in figures), flush=True)


if __name__ == "__main__":
    main()
