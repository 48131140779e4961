"""The number of threads, and what is said when there is no compiler. tests/unit/cgroups.c reads quotas."""

import lazuli as lz
import pytest
from test_host import run

COUNTING = """
        import ctypes, os
        openmp = ctypes.CDLL("libgomp.so.1")
        def threads():
            return len(os.listdir("/proc/self/task"))
        def work(x, w):
            return (lz.nn.functional.conv2d(x, w).flatten(1) @ x.flatten(1)[:, : 32 * 30 * 30].t()).sum()
        x, w = lz.ones(64, 32, 32, 32), lz.ones(32, 32, 3, 3) / 288
"""


def test_the_count_holds_for_kernels_libraries_and_programs_and_leaves_the_hosts_alone():
    source = """
        assert lz.get_num_threads() == 2
        compiled, before = lz.compile(work), threads()
        for count in 1, 3, 5:
            lz.set_num_threads(count)
            for function in work, compiled, compiled:
                assert abs(function(x, w).item() / (64 * 64 * 32 * 900) - 1) < 1e-3
            assert (lz.get_num_threads(), threads() - before, openmp.omp_get_max_threads()) == (count, count - 1, 2)
        assert lz.counters()["traces"] == 1 and "threads" in lz.sync_log()
        plans = lz.counters()["plans"]
        lz.set_num_threads(3)
        compiled(x, w).item()
        assert lz.counters()["plans"] == plans
    """
    run(COUNTING + source, OMP_NUM_THREADS="2", LAZULI_JIT="never", OMP_WAIT_POLICY="passive")


def test_a_count_gives_the_same_bits_whatever_ran_before():
    source = """
        lz.manual_seed(0)
        a, b = lz.randn(4, 60000), lz.randn(60000, 8)
        for count in {}:
            lz.set_num_threads(count)
            result = (a @ b).tolist()
        print(result)
    """
    assert run(source.format([1, 3]), LAZULI_JIT="never") == run(source.format([3, 3]), LAZULI_JIT="never")


@pytest.mark.parametrize("count", [0, -1, 1025, 2**40])
def test_a_wild_count_is_refused(count):
    before = lz.get_num_threads()
    with pytest.raises(RuntimeError, match="set_num_threads"):
        lz.set_num_threads(count)
    assert lz.get_num_threads() == before


HOT = """
    import warnings
    x = lz.ones(1 << 16)
    with warnings.catch_warnings(record=True) as heard, lz.profile() as p:
        warnings.simplefilter("always")
        for _ in range(100000):
            (x.sin() * 2).sum().item()
            if lz.counters()["native_loops"] or (heard and lz.counters()["syncs"] > 2000):
                break
    for said in *(w.message for w in heard), lz.sync_log(), p.table:
        print(str(said).strip().splitlines()[-1])
"""


@pytest.mark.parametrize("compiler, cause", [("no-such-cc", "'no-such-cc' was not found"), ("false", "false")])
def test_the_want_of_a_compiler_is_reported(compiler, cause):
    warning, log, table = run(HOT, LAZULI_JIT="auto", LAZULI_CC=compiler, LAZULI_CACHE_BYTES="0").splitlines()
    assert "interpreting hot code" in warning and cause in warning
    assert log == table and log.startswith("interpreted: ") and cause in log


def test_a_filter_can_turn_the_warning_into_an_error_and_nothing_is_lost():
    source = """
        import warnings
        warnings.simplefilter("error")
        x = lz.zeros(1 << 18)
        try:
            for turns in range(1, 100000):
                x += 1
                x.sin().sum().item()
        except RuntimeWarning:
            print(x[0].item() == turns)
    """
    assert run(source, LAZULI_JIT="auto", LAZULI_CC="no-such-cc") == "True\n"


def test_nothing_is_said_with_a_compiler_or_when_none_is_wanted():
    assert "interpret" not in run(HOT, LAZULI_JIT="auto")
    assert "interpret" not in run(HOT.replace("100000", "20"), LAZULI_JIT="never", LAZULI_CC="no-such-cc")
