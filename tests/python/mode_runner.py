"""Runs the conformance cases and a sample of the op table on Lazuli, and pickles the outcomes to the file named.

A conformance case is a public function `case(t, r)` in conformance/: `t` is the module, and `r` a seeded generator.
One named `*_is_refused` must raise, at the latest when its result is read. Each runs on several seeds in one
process, so later runs meet the plans that earlier ones cached.
"""

import contextlib
import inspect
import pickle
import re
import runpy
import sys
from pathlib import Path

import lazuli
import numpy as np
import op_table
from operands import LAYOUTS, alternatives, edge_values, lay_out
from outcomes import REFUSALS, leaves

SEEDS = range(3)
CASES_IN_A_SYNC = 16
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


def case_outcomes(names):
    return {name: [outcome_or_error(name, seed) for seed in SEEDS] for name in names}


def record(case, number):
    """The case's pending results in its first dtype and in one other, with some edge values among the data."""
    r, operands, results = np.random.default_rng(0), alternatives(case.operands)[0], []
    for dtype, layout in (
        (case.dtypes[0], "contiguous"),
        (case.dtypes[number % len(case.dtypes)], LAYOUTS[number % 3]),
    ):
        arrays = [o.draw(r, dtype) for o in operands]
        for o, array in zip(operands, arrays):
            if case.edges and o.is_value and o.role != "z":
                array.flat[::3] = r.permutation(edge_values(dtype))
        with contextlib.suppress(*REFUSALS):  # test_ops.py checks which dtypes are refused
            results.append(
                case.call(lazuli, *(lay_out(lazuli, a, o.dtype(dtype), layout)[0] for o, a in zip(operands, arrays)))
            )
    return results


def table_outcomes():
    found = []
    for first in range(0, len(op_table.CASES), CASES_IN_A_SYNC):
        pending = [record(case, n) for n, case in enumerate(op_table.CASES[first : first + CASES_IN_A_SYNC], first)]
        lazuli.sync()
        found += map(leaves, pending)
    return found


if __name__ == "__main__":
    # A tensor on an array's memory is on the CPU, whatever the context's device, so those cases come last.
    sharing = [name for name, case in CASES.items() if re.search("from_numpy|as_tensor", inspect.getsource(case))]
    found = {"cases": case_outcomes(name for name in CASES if name not in sharing), "table": table_outcomes()}
    found["counters_before_sharing"] = lazuli.counters()
    found["cases"] |= case_outcomes(sharing)
    Path(sys.argv[1]).write_bytes(pickle.dumps(found | {"counters": lazuli.counters()}))
