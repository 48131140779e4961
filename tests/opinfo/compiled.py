"""Sends one sample of each OpInfo through torch.compile's back end, forwards and backwards, against eager PyTorch.

Each verdict is added to a log as it is reached, so a run that was stopped can go on, and a crash ends only one op.
"""

import argparse
import collections
import itertools
import json
import logging
import os
import re
import signal
import sys
import warnings
import zlib
from pathlib import Path

import torch
from run import in_child
from spellings import ORACLES, map_leaves
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_leaves, tree_map_only

LOG = Path(__file__).resolve().parents[2] / "build/opinfo-compiled.jsonl"
SECONDS_FOR_AN_OP = 120
AMONG, MOST_ELEMENTS = 16, 2000
FAULTS = ("wrong", "failed", "crash")

# Lazuli draws other numbers than PyTorch does, so of these only the dtypes and shapes are compared.
ALSO_RANDOM = re.compile(r"empty|.*(rrelu|fractional_max|multi_head_attention)|(pca|svd)_lowrank|resize(_as)?_$")


def elements(sample):
    return sum(x.numel() for x in tree_leaves([sample.input, sample.args, sample.kwargs]) if torch.is_tensor(x))


def choose_sample(op, options):
    """The largest of the first few, or with a seed any of them."""
    dtypes = [d for d in (getattr(torch, options.dtype), *op.dtypes) if op.supports_dtype(d, "cpu")]
    if not dtypes:
        return None
    dtype = dtypes[0] if dtypes[0] == getattr(torch, options.dtype) else min(dtypes, key=str)
    is_differentiable = op.supports_autograd and dtype in op.supported_backward_dtypes("cpu")
    found = op.sample_inputs("cpu", dtype, requires_grad=is_differentiable)
    found = list(itertools.islice(found, 4 * AMONG if options.seed else AMONG))
    if options.seed and found:
        return found[zlib.crc32(f"{op.full_name} {options.seed}".encode()) % len(found)]
    return max(reversed(found), key=lambda s: elements(s) * (elements(s) <= MOST_ELEMENTS), default=None)


def copied(sample, widen):
    def one(x):
        if not torch.is_tensor(x):
            is_narrow = isinstance(x, torch.dtype) and (x.is_floating_point or x.is_complex)
            return torch.promote_types(x, torch.float64) if widen and is_narrow else x
        if x.layout != torch.strided:
            return x.detach().clone().requires_grad_(x.requires_grad)
        flat = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage()).to(one(x.dtype), copy=True)
        return flat.as_strided(x.shape, x.stride(), x.storage_offset()).requires_grad_(x.requires_grad)

    return map_leaves(one, [(sample.input, *sample.args), sample.kwargs])


def results_and_gradients(function, sample, widen=False):
    args, kwargs = copied(sample, widen)
    torch.manual_seed(0)
    returned = function(*args, **kwargs)
    results = [r for r in tree_leaves(returned) if torch.is_tensor(r) or isinstance(r, int | float | complex)]
    inputs = [x for x in tree_leaves([args, kwargs]) if torch.is_tensor(x) and x.requires_grad]
    # Some results, such as eigenvectors, have a derivative only in this form.
    outputs = tree_leaves(sample.output_process_fn_grad(returned)) if inputs else []
    outputs = [y for y in outputs if torch.is_tensor(y) and y.requires_grad]
    generator = torch.Generator().manual_seed(0)
    cotangents = [torch.randn(y.shape, generator=generator).to(torch.bfloat16).to(y.dtype) for y in outputs]
    gradients = torch.autograd.grad(outputs, inputs, cotangents, materialize_grads=True) if outputs else ()
    return [torch.as_tensor(x).detach().to_dense().resolve_conj() for x in (*results, *gradients)]


def difference(op, sample, got, eager):
    """Why the results differ, or None. It is enough to be as near as PyTorch is to the result in 64 bits."""
    from checks import is_close, is_inexact, is_random

    want = eager()
    kinds = [[(x.dtype, tuple(x.shape)) for x in side] for side in (got, want)]
    if kinds[0] != kinds[1]:
        return "{}, not {}".format(*kinds)
    for i, (ours, theirs) in enumerate(zip(got, want) if not is_random(op, sample) else ()):
        good = is_close(ours, theirs) | bool(ALSO_RANDOM.match(op.name))
        if not good.all() and is_inexact(theirs):
            exact = eager(widen=True)[i]
            error = (theirs - exact).abs().nan_to_num(0, 0, 0).max()
            good |= is_close(ours, exact.to(ours.dtype)) | ((ours - exact).abs() <= 4 * error)
        if not good.all():
            return f"result {i} has {ours[~good][0].item()}, not {theirs[~good][0].item()}"
    return None


def attempt(op, sample, backend, options):
    """A fault and its reason, or None."""
    torch.compiler.reset()

    @torch.compile(backend=backend, dynamic=options.dynamic)
    def function(*args, **kwargs):
        """A view that is only returned would be left to PyTorch."""
        return tree_map_only(torch.Tensor, torch.clone, op.op(*args, **kwargs))

    try:
        got = results_and_gradients(function, sample)
    except Exception as error:
        return "failed", f"{type(error).__name__}: {error}".partition("\n")[0]
    reasons = [
        difference(op, sample, got, lambda widen=False, f=f: results_and_gradients(f, sample, widen))
        for f in filter(None, (op.op, ORACLES.get(op.name)))
    ]
    return ("wrong", reasons[0]) if all(reasons) else None


def judge(op, options):
    import lazuli

    try:
        if not (sample := choose_sample(op, options)):
            return "no sample", ""
        results_and_gradients(op.op, sample)
    except Exception as error:
        return "no sample", f"{type(error).__name__}: {error}".partition("\n")[0]
    lazuli.torch_fallbacks(clear=True)
    traces = lazuli.counters()["traces"]
    if fault := attempt(op, sample, "lazuli", options):
        is_pytorchs = attempt(op, sample, "aot_eager", options)
        return "PyTorch's own" if is_pytorchs else fault[0], f"{fault[1]} in {sample.summary()}"
    if fallbacks := lazuli.torch_fallbacks():
        return "fell back", "; ".join(sorted({f"{fallback.op}: {fallback.reason}" for fallback in fallbacks}))
    return "ran in Lazuli" if lazuli.counters()["traces"] > traces else "nothing to run", ""


def work(ops, options):
    with options.log.open("a", buffering=1) as log:
        for op in ops:
            signal.alarm(SECONDS_FOR_AN_OP)
            print(json.dumps([op.full_name, "crash", "the process ended"]), file=log)
            print(json.dumps([op.full_name, *judge(op, options)]), file=log)


def read(log):
    """The last verdict for each op."""
    return {name: outcome for name, *outcome in map(json.loads, log.read_text().splitlines())}


def main():
    parser = argparse.ArgumentParser(prog="./dev opinfo-compiled", description=__doc__)
    parser.add_argument("-k", default="", metavar="NAME", help="only the OpInfos whose name matches this pattern")
    parser.add_argument("-v", action="store_true", help="give the reason for every verdict")
    parser.add_argument("--resume", action="store_true", help="keep the verdicts that the log has")
    parser.add_argument("--log", type=Path, default=LOG, help="by default %(default)s")
    parser.add_argument("--dtype", default="float32", help="where the op has it; by default %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="choose other samples")
    parser.add_argument("--dynamic", action="store_true", help="compile with dynamic shapes")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    torch._dynamo.config.capture_scalar_outputs = torch._dynamo.config.capture_dynamic_output_shape_ops = True
    torch._logging.set_logs(dynamo=logging.ERROR)
    os.environ.setdefault("LAZULI_JIT", "never")
    os.environ.setdefault("LAZULI_VERIFY", "1")
    options.log.open("a" if options.resume else "w").close()
    chosen = [op for op in op_db if re.search(options.k, op.full_name)]
    while remaining := [op for done in [read(options.log)] for op in chosen if op.full_name not in done]:
        in_child(work, remaining, options)
        if remaining[0].full_name not in read(options.log):
            return "the worker did not start"
    outcomes = {op.full_name: done[op.full_name] for done in [read(options.log)] for op in chosen}
    for name, (verdict, reason) in outcomes.items():
        if verdict in FAULTS or options.v and reason:
            print(f"{name}: {verdict}: {reason[:400]}")
    verdicts = collections.Counter(verdict for verdict, _ in outcomes.values())
    print(f"{len(outcomes)} OpInfos:", ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
    return any(verdicts[fault] for fault in FAULTS)


if __name__ == "__main__":
    sys.exit(main())
