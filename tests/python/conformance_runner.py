"""Runs the conformance cases on Lazuli, and pickles their outcomes to the file that its argument names.

A case is a public function `case(t, r)` in conformance/: `t` is the module, and `r` a seeded NumPy generator.
One named `*_is_refused` must raise, at the latest when its result is read. Each runs on several seeds in one
process, so later runs meet the plans that earlier ones cached.
"""

import inspect
import pickle
import runpy
import sys
from pathlib import Path

import lazuli
import numpy as np
from outcomes import leaves

SEEDS = range(3)
CASES = {
    f"{file.stem}.{name}": case
    for file in sorted(Path(__file__).with_name("conformance").glob("*.py"))
    for name, case in runpy.run_path(str(file)).items()
    if inspect.isfunction(case) and list(inspect.signature(case).parameters) == ["t", "r"] and name[0] != "_"
}


def outcome(t, name, seed):
    return leaves(CASES[name](t, np.random.default_rng(seed)))


def outcome_or_error(name, seed):
    try:
        return outcome(lazuli, name, seed)
    except Exception as error:
        return error.with_traceback(None)


if __name__ == "__main__":
    outcomes = {name: [outcome_or_error(name, seed) for seed in SEEDS] for name in CASES}
    Path(sys.argv[1]).write_bytes(pickle.dumps((outcomes, lazuli.counters())))
