"""Runs random programs on Lazuli and on PyTorch. A program that disagrees is shrunk and printed."""

import argparse
import dataclasses
import json
import sys
import warnings

import lazuli
import numpy as np
import torch
from outcomes import REFUSALS, compare, leaves
from program_generator import generate, helpers

PINNED = set()  # the seeds of programs that cannot be saved for every `n`, as when it must equal a weight's size


def rounds_on(t, program, rounds):
    """Yields each round's arguments, and its (tolerance, leaves) pairs or its refusal."""
    r = np.random.default_rng(program.seed)
    names = helpers(t, r)
    exec(program.source(), names)
    for arguments in rounds:
        r.bit_generator.state = np.random.default_rng(
            [program.seed, program.rounds.index(arguments)]
        ).bit_generator.state
        try:
            yield arguments, [(tolerance, leaves(value)) for tolerance, value in names["one_round"](*arguments)]
        except (*REFUSALS, TypeError) as error:  # squeeze() may leave a 0-d tensor, which has no len()
            yield arguments, error.with_traceback(None)


def disagreement(program):
    """How Lazuli differs from PyTorch, or None. A round whose size PyTorch refuses is left out."""
    wanted = {a: seen for a, seen in rounds_on(torch, program, program.rounds) if not isinstance(seen, Exception)}
    for arguments, seen in rounds_on(lazuli, program, wanted):
        if isinstance(seen, Exception) and "which is to be dynamic" in str(seen):
            PINNED.add(program.seed)
            return None
        if isinstance(seen, Exception):
            return f"round {arguments}: {type(seen).__name__}: {seen}"
        for i, ((tolerance, got), (_, want)) in enumerate(zip(seen, wanted[arguments], strict=True)):
            try:
                compare(
                    got,
                    want,
                    lambda _, g, w, tolerance=tolerance: (
                        np.isclose(g, w, 0, tolerance, equal_nan=True) if tolerance else g == w
                    ),
                )
            except AssertionError as error:
                return f"round {arguments}: seen[{i}]: {error}"
    return None


def simpler_programs(program):
    if program.is_compiled or program.is_saved:
        yield dataclasses.replace(program, is_compiled=False, is_saved=False)
    for part in ("rounds", "body", "inputs", "weights"):
        lines = getattr(program, part)
        for i in reversed(range(len(lines))):
            yield dataclasses.replace(program, **{part: lines[:i] + lines[i + 1 :]})


def shrink(program):
    """Drops lines for as long as the program still disagrees."""

    def fails(candidate):
        try:
            return disagreement(candidate)
        except NameError:
            return None

    while simpler := next(filter(fails, simpler_programs(program)), None):
        program = simpler
    return program


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="of the first program; the others follow on")
    parser.add_argument("--failures", type=int, default=3, help="stop after this many")
    parser.add_argument("--show", action="store_true", help="print each program before it runs, to find a crash")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    ran = failed = saved = 0
    while ran < options.count and failed < options.failures:
        program = generate(options.seed + ran)
        ran += 1
        saved += program.is_saved
        if options.show:
            print(f"# seed {program.seed}\n{program.source()}\n", flush=True)
        if first := disagreement(program):
            failed += 1
            small = shrink(program)
            print(f"# seed {program.seed}: {disagreement(small) or first}\n{small.source()}\n", flush=True)
    print(json.dumps({"programs": ran, "failed": failed, "saved": saved - len(PINNED)} | lazuli.counters()))
    sys.exit(failed > 0)


if __name__ == "__main__":
    main()
