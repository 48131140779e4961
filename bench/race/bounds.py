"""How far each workload is from what the machine can do.

The work is counted by watching eager PyTorch run the workload without padding. A product counts two operations for
each multiply-add, and any other arithmetic one for each element, even an exp, so the bounds flatter no one. The bytes
are what must be read and written once: arguments, weights and results.
"""

import json
import subprocess
from collections import Counter
from typing import Any

import numpy as np
import torch
from contenders import as_batches, as_tuple
from measure import BUILD
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import flop_registry
from workloads import WORKLOADS, Tensor


def address(x: Tensor) -> int:
    return int(x.untyped_storage().data_ptr())


def has_memory(x: Any) -> bool:
    """Forward-mode derivatives pass zero tensors that have no storage."""
    return bool(torch.is_tensor(x) and not x._is_zerotensor())


class Tally(TorchDispatchMode):
    """Counts the work of one call."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: Counter[str] = Counter()
        self.made: dict[int, Tensor] = {}  # holding them keeps their addresses from being used again
        self.read: Counter[int] = Counter()
        self.sizes: dict[int, int] = {}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if op.is_view:
            return result
        inputs, outputs = ([x for x in tree_leaves(tree) if has_memory(x)] for tree in (args, result))
        for x in inputs:
            if address(x) not in self.made:
                self.sizes[address(x)] = x.untyped_storage().nbytes()
                gathers = op.overloadpacket is torch.ops.aten.embedding and x is args[0]
                self.read[address(x)] += result.nbytes if gathers else x.nbytes
        self.made |= {address(x): x for x in outputs if address(x) not in self.sizes}
        precision = "float64" if any(x.dtype == torch.float64 for x in outputs) else "float32"
        if op.overloadpacket in flop_registry:
            self.operations[precision] += flop_registry[op.overloadpacket](*args, **(kwargs or {}), out_val=result)
        elif op.overloadpacket is not torch.ops.aten.clone and {torch.Tag.pointwise, torch.Tag.reduction} & {*op.tags}:
            self.operations[precision] += max((x.numel() for x in inputs + outputs), default=0)
        return result


def count_work(name: str) -> tuple[Counter[str], int]:
    _, build, sizes = WORKLOADS[name]
    forms = build(torch, np.random.default_rng(0), **sizes)
    step, calls = forms.get("singly") or forms["plain"]
    batches, operations, moved = as_batches(calls), Counter[str](), 0
    for batch in batches:
        with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), Tally() as tally:
            results = [x for args in batch for x in as_tuple(step(*args))]
        operations += tally.operations
        moved += sum(x.nbytes for x in results) + sum(min(count, tally.sizes[at]) for at, count in tally.read.items())
    return Counter({precision: n // len(batches) for precision, n in operations.items()}), moved // len(batches)


def report_bounds(rows: list[dict[str, Any]]) -> None:
    machine = json.loads(subprocess.check_output([BUILD / "bench/machine"]))
    peak, bandwidth = machine["flops"], {int(size): rate for size, rate in machine["bandwidth"].items()}
    print(f"\nFMA peak, GFLOP/s: {', '.join(f'{name} {rate / 1e9:.0f}' for name, rate in peak.items())}")
    print(f"GB/s by working set: {', '.join(f'{size >> 10} KiB {rate / 1e9:.0f}' for size, rate in bandwidth.items())}")
    print(f"OpenBLAS core: {machine['openblas']}")
    print(f"{'':18}{'lazuli, us':>12}{'GFLOP/s':>10}{'GB/s':>10}{'bound, us':>12}{'bound by':>10}{'reached':>9}")
    timed = [row for row in rows if row["contender"] == "lazuli" and "time" in row]
    for name in dict.fromkeys(row["workload"] for row in timed):
        taken = min(row["time"] for row in timed if row["workload"] == name)
        operations, moved = count_work(name)
        rate = bandwidth[max((size for size in bandwidth if size <= moved), default=min(bandwidth))]
        bound, cause = max((sum(n / peak[p] for p, n in operations.items()), "FMA"), (moved / rate, "memory"))
        rates = f"{operations.total() / taken / 1e9:10.1f}{moved / taken / 1e9:10.1f}"
        print(f"{name:18}{taken * 1e6:12.1f}{rates}{bound * 1e6:12.1f}{cause:>10}{bound / taken:9.0%}")
