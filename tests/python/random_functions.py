"""Compares compiled and plain calls of the functions of function_generator.py.

usage: ./dev python tests/python/random_functions.py [--first SEED] [--count N] [--show]
"""

import argparse
import collections
import contextlib
import enum
import io
import math
import sys
import types
import warnings
from unittest import mock

import lazuli
import numpy as np
from function_generator import PRELUDE, TURNS, Case

PRELUDE_CODE = compile(PRELUDE, "<prelude>", "exec")


def snapshot(value, seen):
    """A tree of tuples that holds every type and value, and which of the mutable objects are one."""
    kind = type(value)
    if value is None or isinstance(value, (int, float, complex, str, np.generic, enum.Enum)):
        return kind.__name__, repr(value)
    if not isinstance(value, tuple):
        if id(value) in seen:
            return "seen", seen[id(value)][0]
        seen[id(value)] = len(seen), value
    if kind is lazuli.Tensor:
        return "Tensor", str(value.dtype), value.shape, *map(float, value.flatten().tolist())
    if kind is np.ndarray:
        return "ndarray", *value.tolist()
    if kind is types.FunctionType:
        return ("function",)
    if isinstance(value, dict):
        items = value.items()
    elif isinstance(value, (tuple, list, collections.deque, set)):
        items = sorted(value) if kind is set else value
    else:
        items = [vars(value)] if hasattr(value, "__dict__") else [getattr(value, name) for name in kind.__slots__]
    return kind.__name__, *[snapshot(item, seen) for item in items]


def difference(a, b, path=""):
    """Where two snapshots first differ, or None. Only a tensor's elements are floats."""
    if type(a) is tuple and type(b) is tuple and len(a) == len(b):
        return next(filter(None, (difference(x, y, f"{path}/{i}") for i, (x, y) in enumerate(zip(a, b)))), None)
    if type(a) is float and type(b) is float:
        is_same = math.isclose(a, b, rel_tol=1e-9, abs_tol=1e-9) or math.isnan(a) and math.isnan(b)
    else:
        is_same = a == b
    return None if is_same else f"at {path}: {a} where the plain call gives {b}"


def outcomes(source, prepare):
    """The result or the exception, the output and all the state after each call, and the function that was called."""
    module = {"__name__": __name__}
    exec(PRELUDE_CODE, module)
    with warnings.catch_warnings(action="ignore"):
        exec(compile(source, "<case>", "exec"), module)
        f, found = prepare(module["f"]), []
        for args in module["turns"]():
            with contextlib.redirect_stdout(io.StringIO()) as output:
                try:
                    result = f(*args)
                except Exception as error:
                    result = type(error).__name__, str(error)
            found.append(snapshot([result, output.getvalue(), args, module["everything"]()], {}))
    return tuple(found), f


def check(seed):
    """The difference that the seed's case shows, if any, and the compiled function."""
    source = Case(seed).source
    wanted, _ = outcomes(source, lambda f: f)
    # Most cases would soon be called plainly for changing too often, which would test nothing.
    with mock.patch("lazuli._compile.dispatch._MOST_CREDIT", 1000) if seed % 8 else contextlib.nullcontext():
        found, compiled = outcomes(source, lazuli.compile)
    return difference(found, wanted), compiled


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1000, help="how many seeds")
    parser.add_argument("--show", action="store_true", help="print each case's source, and why calls were plain")
    options = parser.parse_args()
    failures = plain_calls = 0
    for seed in range(options.first, options.first + options.count):
        problem, compiled = check(seed)
        plain_calls += compiled.plain_calls
        failures += problem is not None
        if options.show:
            print(f"{Case(seed).source}\n# seed {seed}: {compiled.plain_calls} plain calls: {compiled.plain_reason}")
        if problem:
            print(f"seed {seed}: {problem:.400}", flush=True)
    calls, traces = TURNS * options.count, lazuli.counters()["traces"]
    print(
        f"{failures} of {options.count} cases differ. Of {calls} calls, {plain_calls} were plain and {traces} traced."
    )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
