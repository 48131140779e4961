"""Runs the operator cases that the onnx package generates, through `lazuli.load_program`.

A case counts if it is in the default domain and all its inputs and outputs are tensors of NumPy's numeric dtypes.
Cases of random operators are left out. A refusal is a gap; a wrong value or a crash is a fault.
"""

import argparse
import collections
import faulthandler
import re
import sys
import tempfile
import warnings
from pathlib import Path

import lazuli
import numpy as np
from onnx.backend.test.case.node import collect_testcases

RANDOM = re.compile("bernoulli|random|training_dropout")


def is_numeric(x):
    return isinstance(x, (np.ndarray, np.generic)) and x.dtype.kind in "biufc" and x.dtype.isbuiltin == 1


def counts(case):
    values = [x for data in case.data_sets for side in data for x in side]
    is_standard = all(not node.domain for node in case.model.graph.node)
    return not RANDOM.search(case.name) and is_standard and all(map(is_numeric, values))


def cases(pattern=""):
    with warnings.catch_warnings(action="ignore"):
        return [case for case in collect_testcases(None) if re.search(pattern, case.name) and counts(case)]


def agree(got, want, case):
    """The cases' own absolute tolerance assumes NumPy's order of summation."""
    if got.shape != want.shape or got.dtype != want.dtype:
        return False
    if want.dtype.kind in "biu":
        return np.array_equal(got, want)
    epsilon, size = np.finfo(want.dtype).eps, np.abs(want[np.isfinite(want)]).max(initial=0)
    return np.allclose(got, want, max(case.rtol, 4 * epsilon), max(case.atol, 4 * epsilon * size), equal_nan=True)


def results_of(program, inputs):
    results = program(*(lazuli.tensor(np.asarray(x)) for x in inputs))
    return [x.numpy() for x in (results if isinstance(results, tuple) else [results])]


def outcome(case, path):
    """ "passed", "wrong" or "refused", and the reason for a refusal."""
    path.write_bytes(case.model.SerializeToString())
    try:
        program = lazuli.load_program(path)
        pairs = [
            pair for given, wanted in case.data_sets for pair in zip(results_of(program, given), wanted, strict=True)
        ]
    except (RuntimeError, ValueError, IndexError) as error:
        return "refused", str(error).removeprefix(f"program_load: {path}: ")
    return "passed" if all(agree(got, np.asarray(want), case) for got, want in pairs) else "wrong", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", help="only cases whose name matches this pattern")
    parser.add_argument("--need", type=float, default=0, metavar="PERCENT", help="fail below this share")
    options = parser.parse_args()
    faulthandler.enable()
    totals = collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        for case in cases(options.k):
            result, reason = outcome(case, Path(folder, "case.onnx"))
            totals[result] += 1
            if result != "passed":
                print(f"{case.name}: {result} {reason[:150]}", flush=True)
    share = 100 * totals["passed"] / max(totals.total(), 1)
    print(f"{share:.1f}% of {totals.total()} cases pass: {totals['refused']} refused, {totals['wrong']} wrong")
    sys.exit(bool(share < options.need or totals["wrong"]))


if __name__ == "__main__":
    main()
