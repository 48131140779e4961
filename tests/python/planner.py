"""Plans the schedule cases and the benchmark workloads for a pretended machine, in a process of its own."""

import os
import pickle
import re
import subprocess
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from outcomes import leaves
from schedule_cases import PROGRAMS, outcome

SERVER = {"vector_bytes": 64, "l1_bytes": 48 << 10, "l2_bytes": 1280 << 10}
MOST_WORK_TO_RUN = 3e8  # in lane operations; a workload with more is only planned


@dataclass(frozen=True)
class Machine:
    threads: int
    vector_bytes: int
    l1_bytes: int
    l2_bytes: int

    def __str__(self):
        return ",".join(f"{name}={value}" for name, value in asdict(self).items())


class Step:
    """A step of the plan's dump. Its sizes and its work are expressions, as they are printed."""

    def __init__(self, text, work):
        self.text, self.work = text, work
        heading, *self.calls = (line for line in text.splitlines() if line.startswith(("step", " ")))
        self.axes = [(size, int(block)) for size, block in re.findall(r"(\S+) in blocks of (\d+)", heading)]
        self.is_ragged = " components" in heading
        self.kinds = [call.split()[2] for call in self.calls]
        self.tiles = set(re.findall(r"scratch\d+", "".join(self.calls)))


class Plan:
    """`dumps` has each pass's, and `lengths` those of a nested argument. `results` is None unless it ran."""

    def __init__(self, dumps, results, lengths):
        self.dumps, self.results, self.lengths = dumps, results, lengths
        texts = re.split(r"(?m)^(?=step)", dumps["plan"])[1:]
        works = re.findall(r"(?m)^step .*: work (\S+)", dumps["calls"])
        self.steps = [Step(text, work) for text, work in zip(texts, works, strict=True)]
        self.kinds = [kind for step in self.steps for kind in step.kinds]
        self.library_calls = [" by ".join(call) for call in re.findall(r": (\w+) \[.*\] by (\w+)", dumps["plan"])]

    def step_with(self, text):
        (found,) = (step for step in self.steps if text in step.text)
        return found

    def parameter(self, name):
        return float(re.search(rf"(?m)^{name} = (\S+)", self.dumps["target"])[1])


def plan_for(machine, *suites, **settings):
    """{name: Plan} for "cases", "workloads" or both. Every pass is verified."""
    with tempfile.TemporaryDirectory() as folder:
        pinned = {"LAZULI_TARGET": str(machine), "LAZULI_DUMP": folder, "LAZULI_VERIFY": "1", "LAZULI_DEVICE": "cpu"}
        environment = os.environ | {"LAZULI_JIT": "never", "LAZULI_EAGER": "0"} | pinned | settings
        found = pickle.loads(subprocess.check_output([sys.executable, __file__, *suites], env=environment))
    return {name: Plan(*parts) for name, parts in found.items()}


def take_dumps():
    """Those of the last graph that was lowered, by name. It empties the folder."""
    dumps = {}
    for path in sorted(Path(os.environ["LAZULI_DUMP"]).iterdir()):
        if path.suffix == ".txt":
            dumps[path.stem.split("-")[-1]] = path.read_text()
        path.unlink()
    return dumps


def cases(lazuli):
    for program in PROGRAMS:
        results = outcome(lazuli, program)
        yield program.__name__, (take_dumps(), results, [])


def workloads(lazuli):
    sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "bench/race"))
    import fields  # noqa: F401
    from workloads import WORKLOADS

    for name, (_, build, sizes) in WORKLOADS.items():
        for form, (step, calls) in build(lazuli, np.random.default_rng(0), **sizes).items():
            arguments = calls[0][-1] if isinstance(calls[0], list) else calls[0]
            nested = [x for x in arguments if getattr(x, "is_nested", False)]
            lengths = [len(component) for x in nested for component in x.unbind()]
            lazuli.dump_program(step, *arguments, stage="plan")
            dumps = take_dumps()
            works = re.findall(r": work (\S+)", dumps["calls"])
            is_cheap = not nested and sum(map(int, works)) <= MOST_WORK_TO_RUN
            yield f"{name}.{form}", (dumps, leaves(step(*arguments)) if is_cheap else None, lengths)


if __name__ == "__main__":
    import lazuli

    suites = {"cases": cases, "workloads": workloads}
    sys.stdout.buffer.write(pickle.dumps({name: parts for s in sys.argv[1:] for name, parts in suites[s](lazuli)}))
