"""The OpenCL back end on every implementation that needs no GPU. `./dev opencl` runs this; a missing tool fails."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import ocloc
import op_table
import pytest
from kinds import CASES
from outcomes import compare

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
BUILD = ROOT / "build"
DRIVERS = {
    "pocl": "/etc/OpenCL/vendors/pocl.icd",
    "intel": os.environ["INTEL_CPU_ICD"],
    "oclgrind": "/usr/lib/oclgrind/liboclgrind-rt-icd.so",
    "none": str(HERE),
}
WITHOUT_FLOAT64 = [name for name in CASES if name != "float64"]


@pytest.fixture
def run(tmp_path):
    def run(*command, driver="intel", **settings):
        environment = os.environ | {
            "OCL_ICD_VENDORS": DRIVERS[driver],
            "LAZULI_DEVICE": "opencl:0",
            "LAZULI_CACHE": str(tmp_path / "cache"),
            "POCL_CACHE_DIR": str(tmp_path / "pocl"),
        }
        environment |= {name: str(value) for name, value in settings.items()}
        done = subprocess.run(command, env=environment, cwd=HERE, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    return run


@pytest.fixture
def kinds(run):
    return lambda *names, **settings: json.loads(run(sys.executable, "kinds.py", *names, **settings))


@pytest.fixture
def script(run):
    start = """
import lazuli as lz, numpy as np
def refusal(action):
    try:
        action()
    except (RuntimeError, MemoryError) as error:
        return str(error)
"""
    return lambda text, **settings: run(sys.executable, "-c", start + text, **settings)


def test_each_schedule_on_pocl(kinds):
    """PoCL takes most of a second for each kernel, so it gets a part of the cases."""
    names = "writes", "two_stage_reductions", "scans", "bad_indices", "sorts", "products", "ragged"
    assert kinds(*names, driver="pocl")["compiles"] > 15


def test_every_kind_on_intels_runtime_and_then_from_the_disk_cache(kinds, tmp_path):
    assert kinds()["compiles"] > 40
    assert kinds(LAZULI_JIT="never")["compiles"] == 0
    for entry in (tmp_path / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[::-1])
    assert kinds("scans")["compiles"] > 0


def test_intels_gpu_compiler_builds_every_kind_without_spilling(kinds, tmp_path):
    kinds(*WITHOUT_FLOAT64, LAZULI_OPENCL_WITHOUT="cpu_tiles,float64", LAZULI_OPENCL_DUMP=tmp_path)
    kinds("float64", LAZULI_OPENCL_WITHOUT="cpu_tiles", LAZULI_OPENCL_DUMP=tmp_path)
    assert any("intel_sub_group_shuffle" in program.read_text() for program in tmp_path.glob("*.cl"))
    kernels, problems = ocloc.check(tmp_path)
    assert kernels > 40 and not problems


def test_a_dump_may_repeat_but_needs_its_folder(script, tmp_path):
    text = """
try:
    print(lz.ones(3).cumsum(0).tolist())
except OSError as error:
    print(error)
"""
    assert "LAZULI_OPENCL_DUMP: cannot write" in script(text, LAZULI_OPENCL_DUMP=tmp_path / "missing")
    for cache in ("first", "second"):
        assert script(text, LAZULI_OPENCL_DUMP=tmp_path, LAZULI_CACHE=tmp_path / cache) == "[1.0, 2.0, 3.0]\n"
    assert len(list(tmp_path.glob("*.cl"))) == 1


def test_oclgrind_finds_no_race_and_no_stray_access(kinds, tmp_path):
    log = tmp_path / "oclgrind.log"
    checks = {f"OCLGRIND_{name}": 1 for name in ("DATA_RACES", "UNIFORM_WRITES", "CHECK_API")}
    assert kinds(driver="oclgrind", LAZULI_DEVICE="gpu", OCLGRIND_LOG=log, **checks)["compiles"] > 40
    assert log.read_text() == ""


@pytest.mark.parametrize(("refused", "calls"), [("", 5), ("engine", 0), ("memory", 0)])
def test_onednn_interop_against_a_stand_in(kinds, refused, calls):
    stand_in = BUILD / "tests/libonednn_stand_in.so"
    counters = kinds("library_calls", "convolutions", "ragged", LD_PRELOAD=stand_in, STAND_IN_REFUSES=refused)
    assert counters["onednn_calls"] == calls


def test_onednn_takes_a_bias_as_a_post_op_and_any_number_of_rows(script):
    text = """
w, bias = np.random.randn(96, 48).astype("float32"), np.random.randn(96).astype("float32")
weights = lz.tensor(w), lz.tensor(bias)
for rows in 40, 50, 60, 70:
    x = np.random.randn(rows, 48).astype("float32")
    assert np.allclose(lz.nn.functional.linear(lz.tensor(x), *weights).numpy(), x @ w.T + bias, atol=1e-4)
print(*map(lz.counters().get, ["kernels", "onednn_calls", "compiles"]))
"""
    assert script(text, LD_PRELOAD=BUILD / "tests/libonednn_stand_in.so") == "4 4 0\n"


def test_a_ragged_step_is_one_launch_whatever_the_lengths(script):
    text = """
step = lz.compile(lambda x: ((x @ x.transpose(1, 2)).softmax(-1) @ x).sum(1))
for lengths in [20, 31, 7], [25, 3, 30, 0, 12], [9, 28, 17, 30], [32] * 9:
    x = lz.nested.nested_tensor([lz.tensor(np.ones((n, 16), "float32")) for n in lengths])
    lz.sync()
    before = lz.counters()
    assert np.allclose(step(x).numpy()[:, 0], lengths)
    print(*(lz.counters()[name] - before[name] for name in ("kernels", "compiles")))
"""
    first, *_, last = (line.split() for line in script(text).splitlines())
    assert last == [first[0], "0"]


def test_devices_are_listed_and_a_missing_one_is_named(script):
    text = "print(list(lz.devices()), refusal(lambda: lz.set_default_device('gpu')), (lz.ones(2) + 1).tolist())"
    assert script(text, driver="pocl", LAZULI_DEVICE="cpu") == (
        "['cpu', 'opencl:0'] set_device: there is no device \"gpu\"; the devices are: cpu, opencl:0 "
        "(none is a GPU) [2.0, 2.0]\n"
    )
    assert "the devices are: cpu (no OpenCL driver" in script(text, driver="none", LAZULI_DEVICE="cpu")
    assert 'no device "opencl:0"' in script("print(refusal(lambda: lz.ones(2).tolist()))", driver="none")


def test_only_to_and_copy_cross_devices(script):
    text = """
here, there = lz.arange(4.0), lz.ones(4, device="cpu")
assert "different devices" in refusal(lambda: (here + there).tolist())
assert "different devices" in refusal(lambda: lz.neg(there, out=here))
assert "different devices" in refusal(lambda: here.fill_(there[0]))
assert "different devices" in refusal(lambda: lz.nested.nested_tensor([here, there]))
assert (here.to("cpu") + there).tolist() == [1, 2, 3, 4]
there[1:3].copy_(here[2:])
here[::2].copy_(there[:2] * 5)
print(here.device, here.tolist(), there.device, there.tolist())
"""
    assert script(text) == "opencl:0 [5.0, 1.0, 10.0, 3.0] cpu [1.0, 2.0, 3.0, 1.0]\n"


def test_what_the_device_lacks_is_refused_and_the_context_lives_on(script):
    text = """
import os
assert "has no float64" in refusal(lambda: (lz.ones(3, dtype=lz.float64) * 2).tolist())
assert "has no complex128" in refusal(lambda: (lz.ones(3, dtype=lz.complex128) * 2).tolist())
assert "bytes" in refusal(lambda: lz.arange(1 << 40).cumsum(0)[-1].item())
assert (lz.ones(3) * 0.5).tolist() == [0.5] * 3
if not os.fork():
    os._exit("after a fork" not in refusal(lambda: (lz.ones(3) * 0.5).tolist()))
print(os.wait()[1])
"""
    assert script(text, LAZULI_OPENCL_WITHOUT="float64") == "0\n"


@pytest.mark.parametrize("driver", ["intel", "pocl"])
def test_a_driver_neither_meets_the_hosts_float_state_nor_keeps_its_signals(script, driver):
    text = """
import ctypes, signal
UPWARD, TRAPS = 0x800, 0xD
libm, caught = ctypes.CDLL("libm.so.6"), []
signal.signal(signal.SIGUSR1, lambda *_: caught.append(True))
values = np.arange(300, dtype="float32") / 7
with np.errstate(all="ignore"):
    wanted = values * values / (values - 1)
libm.fesetround(UPWARD), libm.feenableexcept(TRAPS)
lz.set_default_device("opencl:0")
x = lz.tensor(values)
found = (x * x / (x - 1)).numpy()
signal.raise_signal(signal.SIGUSR1)
print(libm.fegetround() == UPWARD, libm.fedisableexcept(TRAPS) == TRAPS, found.tobytes() == wanted.tobytes(), *caught)
"""
    assert script(text, driver=driver, LAZULI_DEVICE="cpu") == "True True True True\n"


def test_indices_past_32_bits(script):
    text = """
x = lz.empty((1 << 31) + 100, dtype=lz.uint8)
x[:: 1 << 24].copy_(lz.arange(129))
lz.sync()
print(x[:: 1 << 24].sum().item(), x[1 << 31].item())
"""
    assert script(text) == f"{sum(range(129))} 128\n"


def test_conformance_cases_and_the_table_of_ops_agree_with_the_cpu(run, tmp_path):
    for device in "cpu", "opencl:0":
        run(sys.executable, "../python/mode_runner.py", tmp_path / device, LAZULI_DEVICE=device, LAZULI_JIT="never")
    want, got = (pickle.loads((tmp_path / device).read_bytes()) for device in ("cpu", "opencl:0"))
    counters = got["counters_before_sharing"]
    assert counters["interpreted_loops"] == counters["blas_calls"] == 0
    answers = [(name, *pair) for name in want["cases"] for pair in zip(got["cases"][name], want["cases"][name])]
    answers += zip((case.name for case in op_table.CASES), got["table"], want["table"], strict=True)
    wrong = []
    for name, on_device, on_host in answers:
        try:
            assert type(on_device) is type(on_host), on_device
            if not isinstance(on_host, Exception):
                compare(on_device, on_host)
        except AssertionError as error:
            wrong.append(f"{name}: {error}")
    assert wrong == []


def test_random_programs_agree_with_pytorch(run):
    assert json.loads(run(sys.executable, "../python/random_programs.py", "--count=25"))["failed"] == 0


def test_embed_agrees_with_the_cpu(run, tmp_path):
    (tmp_path / "text").write_text("One.\nA second, rather longer line about tensors.\n" + "word " * 70 + "\n")
    command = ROOT / "dev", "embed", tmp_path / "text", "--vectors"
    want, got = (np.loadtxt(run(*command, LAZULI_DEVICE=device).splitlines()) for device in ("cpu", "opencl:0"))
    np.testing.assert_allclose(got, want, rtol=0, atol=1e-5)


def test_any_allocation_may_fail(run):
    assert run(BUILD / "tests/test_faults", CMOCKA_TEST_FILTER="any_allocation_*").count("[       OK ]") == 3


def test_selftest(run):
    assert "WRONG" not in run(BUILD / "cli/lazuli", "selftest", "--device", "opencl:0", LAZULI_DEVICE="cpu")
