"""Fine-tunes DistilBERT as a classifier: in eager PyTorch, and through torch.compile with Inductor and with lazuli.

A step is the forward pass, the backward pass and PyTorch's fused AdamW, which is not compiled. Each contender has a
process of its own. Without dropout, which each draws in its own way, the losses must be those of eager PyTorch.
"""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from catalog import pretrained, text

CONTENDERS: dict[str, Callable[[Any], Any]] = {
    "torch": lambda model: model,
    "inductor": lambda model: torch.compile(model, fullgraph=True),
    "lazuli": lambda model: torch.compile(model, backend="lazuli", fullgraph=True),
}


class Run(NamedTuple):
    losses: list[float]
    seconds: list[float]


def fine_tune(prepare: Callable[[Any], Any], sizes: list[tuple[int, int]], dropout: float) -> Run:
    """One step for each batch size and length. A text's class says whether its first token is even."""
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    rates = dict.fromkeys(("dropout", "attention_dropout", "seq_classif_dropout"), dropout)
    model = pretrained("distilbert/distilbert-base-uncased", transformers.AutoModelForSequenceClassification, **rates)
    optimizer = torch.optim.AdamW(model.train().parameters(), lr=5e-5, fused=True)
    call, run = prepare(model), Run([], [])
    for size in sizes:
        ids, mask = map(torch.from_numpy, text(rng, *size))
        start = time.perf_counter()
        loss = call(input_ids=ids, attention_mask=mask, labels=ids[:, 0] % 2).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        run.losses.append(loss.item())
        run.seconds.append(time.perf_counter() - start)
    return run


def main() -> int:
    from measure import PEER_TUNING

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", type=lambda s: s.split(","), default=list(CONTENDERS), help="contenders")
    parser.add_argument("--size", type=int, nargs=2, default=(8, 64), metavar=("BATCH", "LENGTH"))
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--dropout", type=float, default=0.0)
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.worker:
        print(json.dumps(fine_tune(CONTENDERS[options.worker], [options.size] * options.steps, options.dropout)))
        return 0
    print(f"{'':10}{'first step, s':>15}{'best step, ms':>15}{'last loss':>12}")
    runs = []
    for name in options.only:
        environment = os.environ | ({} if name == "lazuli" else PEER_TUNING)
        command = [sys.executable, __file__, *sys.argv[1:], "--worker", name]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        runs.append(run := Run(*json.loads(done.stdout.splitlines()[-1])))
        print(f"{name:10}{run.seconds[0]:15.1f}{min(run.seconds) * 1e3:15.1f}{run.losses[-1]:12.5f}", flush=True)
    if not options.dropout and not all(np.allclose(run.losses, runs[0].losses, rtol=1e-3) for run in runs):
        sys.exit("the losses differ")
    return 0


if __name__ == "__main__":
    sys.exit(main())
