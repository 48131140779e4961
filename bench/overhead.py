"""What Lazuli itself costs, from C: recording, a sync that hits the plan cache, a compiled call, and planning.

Instructions are counted by callgrind, if valgrind is installed.
"""

import argparse
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from measure import BUILD

PROGRAM = BUILD / "bench/overhead"
PHASES = {"record": "record an add", "sync": "cached sync, an op", "run": "compiled call, 1 op"}
TURNS = 20


def run(*arguments: object, jit: str, under: tuple[str, ...] = ()) -> dict[str, float]:
    environment = os.environ | {"LAZULI_JIT": jit}
    return json.loads(subprocess.check_output([*under, PROGRAM, *map(str, arguments)], env=environment))


def instructions(phase: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder, "counts")
        flags = "--quiet", "--tool=callgrind", f"--callgrind-out-file={output}", f"--toggle-collect=measured_{phase}"
        # Valgrind cannot run AVX-512, and the kernels are not what is being counted.
        operations = run("calls", TURNS, jit="never", under=("valgrind", *flags))["operations"]
        return int(output.read_text().partition("summary:")[2].split()[0]) / operations


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    times = run("calls", 100 * TURNS, jit="always")
    print(f"{'':22}{'ns':>10}{'instructions':>14}")
    for phase, title in PHASES.items():
        counted = f"{instructions(phase):.0f}" if shutil.which("valgrind") else "-"
        print(f"{title:22}{times[phase + '_ns']:10.1f}{counted:>14}", flush=True)

    print("\n" + "".join(f"{title:>14}" for title in ("ops", "plans", "planning, ms", "us an op", "bytes an op")))
    for count in 1_000, 10_000, 100_000:
        r = run("plan", count, jit="never")
        spent = f"{r['plan_ns'] / 1e6:14.1f}{r['plan_ns'] / 1e3 / count:14.2f}{r['peak_bytes'] / count:14.0f}"
        print(f"{count:14}{r['plans']:14}{spent}", flush=True)


if __name__ == "__main__":
    main()
