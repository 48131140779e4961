"""Runs PyTorch's OpInfo database against Lazuli: each op that Lazuli has by name, with eager PyTorch as the oracle.

Only child processes import lazuli, so that a crash ends one op, and so that each can have its own LAZULI_JIT.
"""

import argparse
import collections
import importlib
import itertools
import json
import os
import re
import signal
import sys
import tempfile
import traceback
import warnings
import zlib
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch
from documented import DOCUMENTED
from torch.testing._internal.common_methods_invocations import op_db

DTYPES = "float32,int64,bool,bfloat16,float64,complex64"
OTHER_DTYPES = "float16,complex128,uint8,int8,int16,int32,uint16,uint32,uint64"
CHECKS = "values,error,in_place,vjp,jvp,vmap"
# The transforms are the same for every dtype of a kind, so they are checked where rounding matters least.
TRANSFORM_DTYPES = (torch.float64, torch.complex128)
SECONDS_FOR_AN_OP = 600
QUICK_SAMPLES, QUICK_AMONG, QUICK_JIT_STEP = 2, 12, 60


def samples(op, dtype, options):
    if options.quick:
        first = list(itertools.islice(op.sample_inputs("cpu", dtype), QUICK_AMONG))
        return first[:: -max(1, len(first) // QUICK_SAMPLES)][:QUICK_SAMPLES]
    found = list(op.sample_inputs("cpu", dtype))
    if op.reference_inputs_func and options.cap:  # These mostly begin by repeating the samples.
        seen = {sample.summary() for sample in found}
        more = list(itertools.islice(op.reference_inputs("cpu", dtype), options.cap))
        found += [s for i, s in enumerate(more) if i >= len(found) or s.summary() not in seen]
    return found


def cases(op, options):
    """Yields a check's name, a label and a sample."""
    dtypes = [d for d in (getattr(torch, name) for name in options.dtypes.split(",")) if op.supports_dtype(d, "cpu")]
    if options.quick and dtypes:  # float64, and one more that the name picks
        dtypes = [d for d in dtypes if d in (torch.float64, dtypes[zlib.crc32(op.name.encode()) % len(dtypes)])]
    wanted = options.checks.split(",")
    for dtype in dtypes:
        checks = [
            "values",
            *["in_place"] * bool(op.inplace_variant),
            *["vjp", "jvp", "vmap"] * (dtype in TRANSFORM_DTYPES),
        ]
        checks = [check for check in checks if check in wanted]
        for i, sample in enumerate(samples(op, dtype, options) if checks else ()):
            yield from ((check, f"{check}:{dtype} #{i}", sample) for check in checks)
    if "error" in wanted and op.error_inputs_func and not options.quick:
        yield from (("error", f"error #{i}", error.sample_input) for i, error in enumerate(op.error_inputs("cpu")))


def work(indices, options, log):
    """Writes a line as each op and each case begins, and one with each verdict."""
    checks = importlib.import_module("checks")
    for index in indices:
        signal.alarm(SECONDS_FOR_AN_OP)
        print(json.dumps(["op", index]), file=log)
        for check, label, sample in cases(op_db[index], options):
            print(json.dumps(["case", check, f"{label} {sample.summary()}"]), file=log)
            if outcome := getattr(checks, check)(op_db[index], sample):
                print(json.dumps(["outcome", *outcome]), file=log)


def in_child(function, *args):
    """Returns the exit status."""
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    try:
        function(*args)
        os._exit(0)
    finally:
        traceback.print_exc()
        os._exit(1)


def run(indices, options, jit):
    """For each op's index, the verdict, reason and label of each case."""
    os.environ["LAZULI_JIT"] = jit
    outcomes = {}
    while remaining := [index for index in indices if index not in outcomes]:
        with tempfile.TemporaryFile("w+", buffering=1) as log:
            status = in_child(work, remaining, options, log)
            log.seek(0)
            lines = [json.loads(line) for line in log]
        for kind, *fields in lines or [["op", remaining[0]]]:
            if kind == "op":
                index, check, label = fields[0], "", "between samples"
                outcomes[index] = []
            elif kind == "case":
                check, label = fields
            else:
                is_documented = re.match(
                    "|".join(DOCUMENTED), f"{op_db[index].full_name} {check} {fields[0]}: {fields[1]} in {label}"
                )
                outcomes[index].append(("documented" if is_documented else fields[0], fields[1], label))
        if status:
            outcomes[index].append(("crash", f"exit status {status}", label))
    return outcomes


def survey():
    """The indices of the ops that Lazuli has and of the random ones, and the manual's table with its path."""
    checks, spellings, table = map(importlib.import_module, ("checks", "spellings", "table"))
    present = [i for i, op in enumerate(op_db) if spellings.spelling(spellings.lazuli, op.name)]
    return present, {i for i in present if checks.UNPREDICTABLE.match(op_db[i].name)}, table.PAGE, table.page(op_db)


def report(op, outcomes, verbose):
    groups = collections.defaultdict(list)
    for verdict, reason, case in outcomes:
        if verdict != "pass" and (verbose or verdict != "documented"):
            like = re.sub(r"\d+", "", reason) if verdict in ("refused", "accepted") else case.split()[0]
            groups[verdict, case if verbose else like].append((reason, case))
    if groups:
        print(f"{op.full_name}: {sum(o[0] == 'pass' for o in outcomes)} of {len(outcomes)}")
    for (verdict, _), members in groups.items():
        print(f"  {len(members):4} {verdict}: {members[0][0]}\n         {members[0][1][:300]}", flush=True)


def parse_options():
    parser = argparse.ArgumentParser(prog="./dev opinfo", description=__doc__.partition("\n")[0])
    parser.add_argument("-k", default="", metavar="NAME", help="only the OpInfos whose name matches this pattern")
    parser.add_argument("-v", action="store_true", help="list every failing sample")
    parser.add_argument("--need", type=int, metavar="N", help="fail on a wrong value, a crash, or under N passes")
    parser.add_argument("--dtypes", default=DTYPES, help=f"by default {DTYPES}; `all` adds {OTHER_DTYPES}")
    parser.add_argument("--checks", default="values,error", help=f"by default values,error; `all` is {CHECKS}")
    parser.add_argument("--cap", type=int, default=400, help="reference inputs for each op and dtype")
    parser.add_argument("--jit", default=os.environ.get("LAZULI_JIT", "never"), help="LAZULI_JIT, by default never")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--quick", action="store_true", help="every check on a few samples, and a few ops compiled")
    parser.add_argument("--table", action="store_true", help="only write docs/pytorch-ops.md")
    options = parser.parse_args()
    if options.quick or options.dtypes == "all":
        options.dtypes = f"{DTYPES},{OTHER_DTYPES}"
    if options.quick or options.checks == "all":
        options.checks = CHECKS
    if unknown := set(options.checks.split(",")) - set(CHECKS.split(",")):
        parser.error(f"there is no check called {unknown.pop()}")
    return options


def main():
    options = parse_options()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    os.environ.setdefault("LAZULI_VERIFY", "1")
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        present, random, page, table = pool.submit(survey).result()
    if options.table:
        page.write_text(table)
        return 0
    chosen = [i for i in present if re.search(options.k, op_db[i].full_name)]
    shares = [(chosen[job :: options.jobs], options, options.jit) for job in range(options.jobs)]
    if options.quick:
        shares.insert(
            0, (chosen[::QUICK_JIT_STEP], argparse.Namespace(**vars(options) | {"checks": "values"}), "always")
        )
    outcomes = collections.defaultdict(list)
    with ProcessPoolExecutor(options.jobs, get_context("fork")) as pool:
        for share in pool.map(run, *zip(*shares)):
            for index, found in share.items():
                outcomes[index] += found
    for index in chosen:
        report(op_db[index], outcomes[index], options.v)
    verdicts = collections.Counter(outcome[0] for found in outcomes.values() for outcome in found)
    whole = {i for i, found in outcomes.items() if found and all(o[0] in ("pass", "documented") for o in found)}
    print(", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    print(
        f"{len(op_db)} OpInfos, {len(present)} in lazuli, {len(whole)} of {len(chosen)} run pass fully "
        f"({len(whole & random)} of them random or empty, by dtype and shape alone)"
    )
    if options.quick and page.read_text() != table:
        return "docs/pytorch-ops.md is out of date: run ./dev opinfo --table"
    has_fault = verdicts["wrong value"] + verdicts["crash"] > 0
    return int((options.quick or options.need is not None) and (has_fault or len(whole) < (options.need or 0)))


if __name__ == "__main__":
    sys.exit(main())
