"""The process around the module: signals, other threads, forks, exit, OpenBLAS and seeds."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
import textwrap
import threading

import lazuli as lz
import pytest

libc = ctypes.CDLL(None)


def run(source, **settings):
    command = [sys.executable, "-W", "ignore", "-c", "import lazuli as lz\n" + textwrap.dedent(source)]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


# ---- Signals. The work raises its own, so that no test depends on a clock. ----

send = lz.foreign("send_signal", "int32(int32)", libc["raise"])
pause = lz.foreign("pause_briefly", "int32(int32)", libc.usleep)


def work(state, number):
    """Writes in place before and after it raises a signal, which 0 is not. Each pause outlasts a poll."""
    for turn in range(6):
        zero = state.flip(0).cumsum(0)[-1].int() * 0
        zero = pause(zero + 1500) * 0
        state[turn] += 1 + (send(zero + number) if turn == 2 else zero)
    return state.sum()


@pytest.fixture
def handle():
    before = signal.getsignal(signal.SIGUSR1)
    yield lambda handler: signal.signal(signal.SIGUSR1, lambda *_: handler())
    signal.signal(signal.SIGUSR1, before)


def raise_once(handle):
    def handler():
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        raise TimeoutError

    handle(handler)


def kernels_of(function):
    before = lz.counters()["kernels"]
    function()
    return lz.counters()["kernels"] - before


def test_a_signal_stops_a_sync_and_nothing_is_lost(handle):
    whole = kernels_of(lambda: work(lz.zeros(8).eval(), 0).item())
    state = lz.zeros(8).eval()
    total = work(state, int(signal.SIGUSR1))
    raise_once(handle)
    assert kernels_of(lambda: pytest.raises(TimeoutError, total.item)) < whole
    assert kernels_of(lambda: (lz.ones(2) + 1).tolist()) == 1
    assert (total.item(), state.tolist()) == (6, [1] * 6 + [0] * 2)


@pytest.fixture
def ctrl_c():
    """A shell's background job starts with SIGINT ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def test_ctrl_c_stops_a_compiled_run_which_then_has_changed_nothing(ctrl_c):
    step, state = lz.compile(work), lz.zeros(8).eval()
    whole = kernels_of(lambda: step(state, lz.tensor(0, dtype=lz.int32)))
    interrupt = lz.tensor(int(signal.SIGINT), dtype=lz.int32)
    assert kernels_of(lambda: pytest.raises(KeyboardInterrupt, step, state, interrupt)) < whole
    assert state.tolist() == [1] * 6 + [0] * 2
    assert step(state, lz.tensor(0, dtype=lz.int32)).item() == 12


@pytest.mark.parametrize("form", [lambda f: f, lz.compile])
def test_work_goes_on_after_a_handler_that_uses_tensors(handle, form):
    seen, state, other = [], lz.zeros(8).eval(), lz.ones(3).eval()

    def handler():
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        seen.append(lz.compile(lambda x: x * 2)(other).sum().item())

    handle(handler)
    assert form(work)(state, lz.tensor(int(signal.SIGUSR1), dtype=lz.int32)).item() == 6
    assert (seen, state.tolist()) == ([6], [1] * 6 + [0] * 2)


def test_work_ends_though_signals_keep_coming_and_the_wakeup_descriptor_gets_them(handle):
    calls = []
    handle(lambda: calls.append(1))
    reader, writer = socket.socketpair()
    with reader, writer:
        writer.setblocking(False)
        before = signal.set_wakeup_fd(writer.fileno())
        total = work(lz.zeros(8).eval(), int(signal.SIGUSR1)).item()
        assert signal.set_wakeup_fd(before) == writer.fileno()
        assert (total, reader.recv(100)) == (6, bytes([signal.SIGUSR1]) * len(calls))


# ---- Threads ----


def test_other_threads_run_and_drop_tensors_during_a_sync():
    run("""
        import ctypes, threading
        libc = ctypes.CDLL(None)
        begun, allowed = (ctypes.create_string_buffer(64) for _ in range(2))
        post, wait = (lz.foreign(name, "int32(int64)", libc[name]) for name in ("sem_post", "sem_wait"))
        for semaphore in begun, allowed:
            libc.sem_init(semaphore, 0, 0)
        held = [lz.ones(1 << 18).eval() for _ in range(8)]
        double = lz.compile(lambda x: x * 2)
        held += [double, double(held[0]), lz.func.vjp(lz.exp, held[1])[1]]
        del double
        live = lz.counters()["live_bytes"]

        def meanwhile():
            libc.sem_wait(begun)
            held.clear()
            libc.sem_post(allowed)
            held.append(lz.ones(2).sum().item())

        thread = threading.Thread(target=meanwhile)
        thread.start()
        assert wait(post(lz.tensor(ctypes.addressof(begun))).long() + ctypes.addressof(allowed)).item() == 0
        thread.join()
        assert held == [2] and live - lz.counters()["live_bytes"] > 7 << 20
    """)


def test_a_thread_that_computes_in_a_loop_lets_others_have_turns():
    done = threading.Event()

    def compute():
        for _ in range(20_000):
            if done.is_set():
                return
            pause(lz.tensor(300, dtype=lz.int32)).item()

    thread = threading.Thread(target=compute)
    thread.start()
    assert [(lz.ones(2) * i).sum().item() for i in range(20)] == list(range(0, 40, 2))
    assert thread.is_alive()
    done.set()
    thread.join()


BUSY_THREAD = """
    import os, signal, threading
    x, inside, leave = lz.ones(300, 300).eval(), threading.Event(), threading.Event()

    def wait(t):
        inside.set()
        leave.wait()
        return t.sum()

    def compute():
        while not leave.is_set():
            x.copy_(x @ x / 300 @ x / 300).eval()
            inside.set()

    thread = threading.Thread(target=lambda: {}, daemon=True)
    thread.start()
    inside.wait()
"""


@pytest.mark.parametrize("task", ["lz.compile(wait)(x)", "lz.vmap(lz.func.grad(wait))(x)", "compute()"])
@pytest.mark.parametrize("restarts_openmp", ["TRUE", "FALSE"])  # importing scikit-learn sets it to FALSE
def test_a_fork_while_another_thread_is_busy(task, restarts_openmp):
    fork = """
    for _ in range(3):
        if not (child := os.fork()):
            signal.alarm(60)
            y = lz.compile(lambda t: t @ t)(x)
            os._exit(y.mean().item() != 300 or lz.vmap(lambda row: row.sum())(x[lz.tensor([0])]).tolist() != [300])
        assert os.waitpid(child, 0)[1] == 0
    leave.set()
    thread.join()
    """
    jit = "always" if task == "compute()" else "never"
    run(BUSY_THREAD.format(task) + fork, LAZULI_JIT=jit, KMP_INIT_AT_FORK=restarts_openmp)


def test_exit_while_a_daemon_thread_computes():
    run(BUSY_THREAD.format("compute()"))


# ---- OpenBLAS ----


def test_products_after_the_host_sets_the_threads_of_openblas():
    source = """
        import ctypes
        path = next(line.split()[-1] for line in open("/proc/self/maps") if "libopenblas" in line)
        openblas = ctypes.CDLL(path)
        x = lz.rand(384, 384, dtype=lz.float64).eval()
        expected = (x @ x).eval()
        for set_threads in openblas.openblas_set_num_threads, openblas.openblas_set_num_threads_local:
            set_threads(2)
            assert (x @ x).equal(expected) and openblas.openblas_get_num_threads() == 2
        assert lz.counters()["blas_calls"] and lz.counters()["parallel_kernels"]
    """
    run(source, OMP_NUM_THREADS="2")


def test_more_threads_than_openblas_has_buffers():
    """OpenBLAS prints a warning if they overflow. Each product outlasts a time slice, so that all overlap."""
    source = """
        x = lz.ones(96, 6000, dtype=lz.complex64).eval().expand(400, -1, -1)
        assert (x @ x.mT).eval().mean().item() == 6000
    """
    assert run(source, OMP_NUM_THREADS="400", OMP_WAIT_POLICY="passive", KMP_BLOCKTIME="0") == ""


# ---- Seeds ----


def test_processes_draw_different_numbers_until_they_are_seeded():
    source = """
        import os

        def draw_in_both():
            if not (child := os.fork()):
                print(lz.rand(2, dtype=lz.float64).tolist(), flush=True)
                os._exit(0)
            os.waitpid(child, 0)
            print(lz.rand(2, dtype=lz.float64).tolist(), flush=True)

        draw_in_both()
        lz.manual_seed(3)
        draw_in_both()
    """
    first, second = run(source).splitlines(), run(source).splitlines()
    assert len({*first[:2], *second[:2]}) == 4
    assert len({*first[2:], *second[2:]}) == 1


def test_the_initial_seed_repeats_a_run():
    run("drawn = lz.rand(4); lz.manual_seed(lz.initial_seed()); assert lz.rand(4).equal(drawn)")
