"""What Lazuli's speed comes to without a compiler, without AVX-512 and on one thread, on the race's workloads."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import PEER_TUNING, geometric_mean
from workloads import WORKLOADS

COMPILED = {"LAZULI_JIT": "always"}
SETTINGS = {
    "usual": COMPILED,
    "no compiler": {"LAZULI_JIT": "never"},
    "AVX2": COMPILED | {"LAZULI_MAX_ISA": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "OPENBLAS_CORETYPE": "Haswell"},
    "one thread": COMPILED | {"OMP_NUM_THREADS": "1"},
}


def best_times(contender: str, settings: dict[str, str], folder: Path, arguments: list[str]) -> dict[str, float]:
    """Each workload's fastest form. The first contender's results, left in the folder, check the others'."""
    command = [sys.executable, str(Path(__file__).with_name("race.py")), *arguments, "--worker", contender]
    subprocess.run([*command, "--folder", folder], env=os.environ | settings, check=True)
    best: dict[str, float] = {}
    for row in map(json.loads, (folder / "rows").read_text().splitlines()):
        if "time" in row:
            best[row["workload"]] = min(row["time"], best.get(row["workload"], row["time"]))
        elif contender == "lazuli":
            sys.exit(f"{row['workload']}: {row['error']}")
    (folder / "rows").unlink()
    return best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help="default: all but those from other fields")
    parser.add_argument("--seconds", default="0.2", help="timing window for each form")
    options = parser.parse_args()
    arguments = [*(options.workloads or WORKLOADS), "--seconds", options.seconds]
    with tempfile.TemporaryDirectory() as folder:
        eager = best_times("torch", PEER_TUNING, Path(folder), arguments)
        usual, interpreted, narrow, serial = (
            best_times("lazuli", s, Path(folder), arguments) for s in SETTINGS.values()
        )
    columns = {
        "eager / no compiler": {name: eager[name] / interpreted[name] for name in usual},
        "AVX2 / usual": {name: narrow[name] / usual[name] for name in usual},
        "one thread / usual": {name: serial[name] / usual[name] for name in usual},
    }
    print(f"{'ratio of times':18}" + "".join(f"{title:>21}" for title in columns))
    for name in usual:
        print(f"{name:18}" + "".join(f"{column[name]:21.2f}" for column in columns.values()))
    print(f"{'geometric mean':18}" + "".join(f"{geometric_mean(list(c.values())):21.2f}" for c in columns.values()))


if __name__ == "__main__":
    main()
