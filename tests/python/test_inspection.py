"""Each explanation on a planted cause; labels, dumps, profiles and pictures."""

import json
import os
import re
import subprocess
import sys
from functools import reduce
from pathlib import Path

import lazuli as lz
import numpy as np
import pytest

F = lz.nn.functional
REASONS = dict(
    re.findall(r'X\((\w+), "[^"]+", "(.+)"\)', (Path(__file__).parents[2] / "support/reasons.h").read_text())
) | {
    "PRODUCT_SMALL": "it is too small or thin to repay a library call, so it is inlined",
    "PRODUCT_INTEGER": "no library multiplies integers exactly, so it is inlined",
    "PRODUCT_BLAS_DTYPE": "oneDNN lacks the dtype, so it goes to BLAS",
    "PRODUCT_BLAS_SHAPE": "its blocks are small or vary in shape, so it goes to BLAS",
    "PRODUCT_ONEDNN": "it is large, so it goes to oneDNN",
    "PRODUCT_PACKED": "one factor repays a packed copy, so it goes to oneDNN with that",
    "PRODUCT_CONVOLUTION": "it slides a window, so it goes to oneDNN's convolution",
    "PRODUCT_DEVICE": "it runs on the device's own product kernel",
}
PASSES = re.findall(r'^    \{"(\w+)",', (Path(__file__).parents[2] / "lowering/lower.c").read_text(), re.MULTILINE)


def explain(function, *shapes, dtype=lz.float32):
    return lz.dump_program(function, *(lz.zeros(shape, dtype=dtype) for shape in shapes), stage="explain")


def logged(action):
    action()
    return lz.sync_log()


def latest(action):
    return re.split(r"^(?=sync)", logged(action), flags=re.MULTILINE)[-1]


def in_a_new_process(code, **settings):
    done = subprocess.run(
        [sys.executable, "-c", f"import lazuli as lz\n{code}\nprint(lz.sync_log())"],
        env=os.environ | settings,
        capture_output=True,
        text=True,
    )
    return done.stdout + done.stderr


def on_a_device(function):
    lz.set_default_device("opencl:0")
    try:
        return function()
    finally:
        lz.set_default_device("cpu")


def end_a_loan():
    x, pending = lz.from_numpy(np.zeros(3)), lz.ones(2).exp()
    x.end_loan()
    return pending


def shift(x):
    x[1:] = x[:-1]


def write_and_keep_both(x):
    y = x.exp().cumsum(0)
    z = y.clone()
    z[0] = 1
    return y, z


def swap(x, y):
    old = x.clone()
    x.copy_(y.cumsum(0))
    y.copy_(old.cumsum(0))


def write_two_ways(x):
    x.add_(x.t())


RANKS = "lz.distributed.init_process_group(); lz.distributed.all_reduce(lz.ones(2) + 1)"


def running_sums(x):
    return ((x := x.cumsum(turn % 2)) for turn in range(8))


PLANTED = {
    "SYNC_ASKED": lambda: latest(lambda: (lz.ones(2) + 1, lz.sync())),
    "SYNC_READ": lambda: latest(lambda: lz.ones(2).sum().item()),
    "SYNC_POSITION": lambda: latest(lambda: lz.ones(5).narrow(0, lz.ones(2).sum().long(), 1)),
    "SYNC_BUDGET": lambda: latest(lambda: reduce(lambda x, _: x.neg(), range(20000), lz.ones(1))),
    "SYNC_PROGRAM": lambda: latest(lambda: lz.compile(lz.exp)(lz.ones(2))),
    "SYNC_LOAN": lambda: latest(end_a_loan),
    "SYNC_SHARED": lambda: latest(lambda: lz.from_numpy(np.zeros(3)).add_(1)),
    "SYNC_TRANSFER": lambda: latest(lambda: lz.ones(2).exp().to("opencl:0")),
    "SYNC_COLLECTIVE": lambda: in_a_new_process(RANKS, UCX_TLS="self,sm", FI_PROVIDER="shm"),
    "SYNC_EAGER": lambda: in_a_new_process("lz.ones(2).exp()", LAZULI_EAGER="1"),
    "STORED_OUTPUT": lambda: explain(lz.exp, (8,)),
    "STORED_PRIMITIVE": lambda: explain(lambda x: x.cumsum(0) + 1, (8,)),
    "STORED_REUSED": lambda: explain(lambda x, y: x.exp() * y, (64,), (64, 64)),
    "STORED_FOR_CALL": lambda: explain(lambda x, y: x.exp() @ y, (256, 256), (256, 256)),
    "STORED_FOR_MERGE": lambda: explain(lambda x, y: (x + y.t()).flatten()[3:50] + 1, (8, 9), (9, 8)),
    "STORED_LARGE_KERNEL": lambda: explain(lambda x: reduce(lambda y, _: y.sin(), range(400), x), (8,)),
    "STORED_TO_FREE": lambda: explain(lambda x: sum(y[0, 0] for y in running_sums(x)), (1024, 1024)),
    "UNFUSED_AXES": lambda: explain(lambda x: x - x.sum(), (2048, 2048)),
    "UNFUSED_PARALLELISM": lambda: explain(lambda x: x - x.sum(1, keepdim=True), (3, 1 << 20)),
    "UNFUSED_CACHE": lambda: explain(lambda x: x.cumsum(1).exp().cumsum(1), (48, 1 << 22)),
    "UNFUSED_PRODUCT": lambda: explain(lambda x, w: (x @ w).softmax(1), (16, 2048), (2048, 2048)),
    "UNFUSED_WHOLE_CALL": lambda: explain(lambda x, w: F.conv2d(x.exp(), w).relu(), (2, 16, 32, 32), (32, 16, 3, 3)),
    "UNFUSED_LARGE_STEP": lambda: explain(lambda x: reduce(lambda y, _: y.cumsum(1), range(80), x), (8, 8)),
    "UNFUSED_MEMORY": lambda: explain(lambda x: sum(y.amax(1) for y in running_sums(x)), (1024, 1024)),
    "COPY_LAYOUT": lambda: explain(lambda x, y: x[::2, ::2] @ y, (512, 512), (256, 256)),
    "COPY_OVERLAP": lambda: explain(shift, (100,)),
    "COPY_OLD_VALUE": lambda: explain(write_and_keep_both, (100,)),
    "COPY_RESULT": lambda: explain(write_two_ways, (100, 100)),
    "PRODUCT_SMALL": lambda: explain(lz.mm, (2, 20), (20, 3)),
    "PRODUCT_INTEGER": lambda: explain(lz.mm, (64, 64), (64, 64), dtype=lz.int32),
    "PRODUCT_BLAS_DTYPE": lambda: explain(lz.mm, (256, 256), (256, 256), dtype=lz.float64),
    "PRODUCT_BLAS_SHAPE": lambda: explain(lz.bmm, (8, 32, 32), (8, 32, 32)),
    "PRODUCT_ONEDNN": lambda: explain(lambda x, y: x.exp() @ y.exp(), (512, 512), (512, 512)),
    "PRODUCT_PACKED": lambda: explain(F.linear, (512, 512), (512, 512)),
    "PRODUCT_CONVOLUTION": lambda: explain(F.conv2d, (2, 16, 32, 32), (32, 16, 3, 3)),
    "PRODUCT_DEVICE": lambda: on_a_device(lambda: explain(lz.mm, (64, 64), (64, 64))),
}


@pytest.mark.parametrize("name", REASONS)
def test_a_planted_cause_is_named(name):
    assert REASONS[name] in PLANTED[name]()


@pytest.mark.parametrize(
    ("second", "words"),
    [
        ("x.exp().cos()", "at %2 cos float32[3], the op was sin"),
        ("lz.tensor([1.0, 2]).exp().sin()", "at %0 input float32[2], size 0 was 3"),
        ("lz.tensor([1.0, 2, 3], dtype=lz.float64).exp().sin()", "at %0 input float64[3], the dtype was float32"),
        ("x.exp()", "the nearest graph was longer"),
        ("x.exp().sin().sin()", "at %3 sin float32[3], that plan's graph ends before it"),
    ],
)
def test_a_miss_names_the_first_difference(second, words):
    log = in_a_new_process(f"x = lz.tensor([1.0, 2, 3])\nfor _ in range(3): x.exp().sin().tolist()\n{second}.tolist()")
    assert log.strip().splitlines() == [
        "sync 1: a value was read; 1 step",
        "    new plan: the cache was empty",
        "sync 2-3: a value was read; 1 step",
        "sync 4: a value was read; 1 step",
        f"    new plan: {words}",
    ]


def test_the_log_keeps_the_latest_runs():
    log = in_a_new_process("x = lz.tensor([1.0])\nfor _ in range(50): x.exp().item(), x.sin().item()").split("\n")
    assert (log[0].split(":")[0], log[63].split(":")[0], log[64]) == ("sync 37", "sync 100", "")


def test_labels_name_nodes_syncs_and_index_errors():
    x = lz.tensor([1.0, 2]).named("features")
    with lz.label():
        y, line = x.exp(), sys._getframe().f_lineno
        with lz.label("head"):
            z, bad = y.sin(), x.index_select(0, lz.tensor([1]) + 1)
    text = lz.dump(z.cos())
    assert re.findall(r'= (\w+)[^@\n]*(?:@ "(.*)")?', text) == [
        ("input", "features"),
        ("exp", f"test_inspection.py:{line}"),
        ("sin", "head"),
        ("cos", ""),
    ]
    with lz.label("reader"), pytest.raises(IndexError, match="head: index 2"):
        bad.tolist()
    assert "(reader): a value was read" in lz.sync_log()


def test_lazuli_dump_writes_every_stage(tmp_path):
    in_a_new_process("lz.tensor([1.0, 4]).sqrt().tolist()", LAZULI_DUMP=str(tmp_path / "dumps"))
    files = {path.name.split("-", 3)[3]: path for path in (tmp_path / "dumps").iterdir()}
    in_order = [path.name.split("-", 3)[3].partition(".")[0] for path in sorted(files.values())]
    passes = [name for name in PASSES if name not in ("lift", "outline")]  # those are for loops and branches
    assert len(passes) == 18 and in_order == ["target", "traced", *passes, "plan", "explain", "plan", "kernels"]
    assert {"plan.txt", "explain.txt", "plan.dot", "kernels.c"} <= set(files)
    for stage in ("traced.lz", "order.lz", "simplify.lz", "reductions.lz", "products.lz"):
        assert lz.load_program(files[stage])(lz.tensor([9.0, 16])).tolist() == [3, 4]
    assert "LAZULI_DUMP: cannot write" in in_a_new_process("lz.ones(1).item()", LAZULI_DUMP=str(files["plan.txt"]))


def test_every_tuning_parameter_is_read():
    root = Path(__file__).parents[2]
    names = set(re.findall(r"^    X\(\w+, (\w+),", (root / "kernels/tuning.h").read_text(), re.MULTILINE))
    sources = [path for folder in ("kernels", "lowering", "runtime", "ops") for path in (root / folder).rglob("*.[ch]")]
    members = {name for path in sources for name in re.findall(r"(?:->|\.)(\w+)", path.read_text())}
    assert len(names) > 100 and names - members == set()


def test_a_profile_counts_operations_and_bytes():
    a, b = lz.tensor(np.ones((64, 128), "f4")), lz.tensor(np.ones((128, 256), "f4"))
    ragged = lz.nested.nested_tensor([lz.ones(3, 8), lz.ones(5, 8)])
    lz.sync()
    with lz.profile() as profile, lz.label('a "quoted" \\ label'):
        for _ in range(3):
            (a @ b).tolist()
        ragged.sum(1).tolist()
    (a + 1).tolist()
    costs = [(e["args"]["flops"], e["args"]["bytes"]) for e in json.loads(profile.trace)["traceEvents"]]
    assert costs == [(2 * 64 * 128 * 256, 4 * (64 * 128 + 128 * 256 + 64 * 256))] * 3 + [(64, 4 * (64 + 16))]
    assert [row.split()[:3] for row in profile.table.splitlines()[1:-1]] == [["0", "0", "3"], ["1", "0", "1"]]
    assert re.search(r"step 0: [\d.]+ [um]?s", profile.dot) and r'a \"quoted\" \\ label"' in profile.dot


def test_a_large_plan_is_drawn_a_step_to_a_box():
    def layers(x, w, count):
        return reduce(lambda y, _: (y @ w).softmax(0), range(count), x)

    x = lz.zeros(512, 512)
    small, large = (lz.dump_program(lambda x, w, n=n: layers(x, w, n), x, x, stage="dot") for n in (1, 12))
    steps = lz.dump_program(lambda x, w: layers(x, w, 12), x, x, stage="plan").count("step ")
    assert "subgraph cluster0" in small and "subgraph" not in large
    assert len(re.findall(r"^  call\d+ \[", large, re.MULTILINE)) == steps
