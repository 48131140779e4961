/* While the library does long work, other Python threads run, and a signal stops it.
 *
 * A Python signal handler may use tensors, so it cannot run in the middle of the work. The main thread instead
 * borrows Python's wakeup descriptor to learn that a signal has come. The work stops, the handlers run, and if none
 * raises, the work starts again.
 */
#include "turns.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

enum {
    POLL_NANOSECONDS = 1000000,
    RESTARTS_FOR_EACH_SIGNAL = 2, /* or a timer that ticks would keep the work from ever ending */
};

bool is_working, has_worked_long;

static PyThreadState *paused;   /* of the thread that is working, if it has given up the GIL */
static PyObject *set_wakeup_fd; /* the signal module's, since Python before 3.13 does not export its C function */
static unsigned long main_thread;
static int gil_keepers;
static atomic_bool must_end; /* the process is exiting, and waits for another thread's work */

static struct {
    int pipe[2], lent_from; /* -1 for none */
    bool is_listening, child_owes_descriptor;
    int64_t next_poll;
    uint8_t restarts[NSIG];
} signals = {{-1, -1}};

/* ---- Signals ---- */

static int64_t now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * 1000000000 + t.tv_nsec;
}

/* Runs no Python code, not even a finalizer, and leaves a pending exception alone. */
static bool swap_wakeup_descriptor(int descriptor, int *previous) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    bool was_collecting = PyGC_Disable();
    PyObject *old = PyObject_CallFunction(set_wakeup_fd, "i", descriptor);
    if (was_collecting) PyGC_Enable();
    bool is_swapped = old;
    if (old && previous) *previous = (int)PyLong_AsLong(old);
    Py_XDECREF(old);
    PyErr_Restore(type, error, traceback);
    return is_swapped;
}

/* Its owner may have closed it meanwhile. */
static void return_wakeup_descriptor(void) {
    if (!swap_wakeup_descriptor(signals.lent_from, NULL)) swap_wakeup_descriptor(signals.lent_from = -1, NULL);
}

static void start_listening(void) {
    if (signals.is_listening || PyThread_get_thread_ident() != main_thread) return;
    if (signals.pipe[0] < 0 && pipe2(signals.pipe, O_NONBLOCK | O_CLOEXEC)) return;
    signals.is_listening = swap_wakeup_descriptor(signals.pipe[1], &signals.lent_from);
    signals.next_poll = now() + POLL_NANOSECONDS;
}

static bool only_informs(int number) {
    return number == SIGCHLD || number == SIGWINCH || number == SIGCONT || number == SIGURG || number == SIGIO;
}

/* Passes the signals on to the descriptor's owner, such as asyncio. Returns whether one calls for a stop. */
static bool take_signals(void) {
    bool stops = false;
    for (uint8_t number; read(signals.pipe[0], &number, 1) == 1;) {
        if (signals.lent_from >= 0) (void)!write(signals.lent_from, &number, 1);
        if (number >= NSIG || only_informs(number) || signals.restarts[number] == RESTARTS_FOR_EACH_SIGNAL) continue;
        signals.restarts[number]++;
        stops = true;
    }
    return stops;
}

static void stop_listening(void) {
    if (!signals.is_listening) return;
    return_wakeup_descriptor();
    take_signals();
    signals.is_listening = false;
}

static bool has_signal(void) {
    int64_t time = signals.is_listening ? now() : 0;
    if (!signals.is_listening || time < signals.next_poll) return false;
    signals.next_poll = time + POLL_NANOSECONDS;
    return take_signals();
}

/* The handlers' own calls must not wipe this call's count of restarts. */
static bool run_handlers(void) {
    stop_listening();
    if (must_end) {
        PyErr_SetNone(PyExc_SystemExit);
        return false;
    }
    uint8_t restarts[NSIG];
    memcpy(restarts, signals.restarts, NSIG);
    bool goes_on = !PyErr_Occurred() && !PyErr_CheckSignals();
    memcpy(signals.restarts, restarts, NSIG);
    return goes_on;
}

/* ---- The watcher ---- */

static bool watch(lz_work_event event, void *Py_UNUSED(user)) {
    switch (event) {
    case LZ_WORK_BEGINS:
        is_working = has_worked_long = true;
        start_listening();
        paused = gil_keepers ? NULL : PyEval_SaveThread();
        return true;
    case LZ_WORK_ENDS:
        if (paused) PyEval_RestoreThread(paused);
        is_working = false;
        return true;
    case LZ_WORK_CONTINUES: return !must_end && !has_signal();
    default: return run_handlers();
    }
}

bool keeps_gil(void) {
    return gil_keepers;
}

static int warn_of_interpreting(void *Py_UNUSED(nothing)) {
    const char *problem = lz_compiler_problem(context);
    return problem
               ? PyErr_WarnFormat(
                     PyExc_RuntimeWarning, 1,
                     "Lazuli is interpreting hot code, which is several times slower than compiling it: %s", problem)
               : 0;
}

/* A filter may turn the warning into an exception, so it waits until the call has returned its result. */
static void warn_once_of_interpreting(void) {
    static bool has_warned;
    if (!has_warned && lz_compiler_problem(context)) has_warned = !Py_AddPendingCall(warn_of_interpreting, NULL);
}

void end_long_call(void) {
    warn_once_of_interpreting();
    stop_listening();
    memset(signals.restarts, 0, NSIG);
    has_worked_long = false;
}

/* ---- Forks and exit. Neither may happen in the middle of another thread's work. ---- */

static PyObject *await_work(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(nothing)) {
    gil_keepers++;
    while (is_working && !has_context()) {
        PyThreadState *state = PyEval_SaveThread();
        nanosleep(&(struct timespec){.tv_nsec = POLL_NANOSECONDS}, NULL);
        PyEval_RestoreThread(state);
    }
    Py_RETURN_NONE;
}

static PyObject *allow_work(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(nothing)) {
    if (gil_keepers) gil_keepers--;
    Py_RETURN_NONE;
}

/* Only a daemon thread can still be working. */
static PyObject *end_work(PyObject *self, PyObject *nothing) {
    must_end = true;
    PyObject *result = await_work(self, nothing);
    must_end = false;
    return result;
}

/* The pipe is shared with the parent, whose signals must stay there. */
static void start_child(void) {
    signals.child_owes_descriptor = signals.is_listening;
    signals.is_listening = false;
    for (int i = 0; i < 2; signals.pipe[i++] = -1)
        if (signals.pipe[i] >= 0) close(signals.pipe[i]);
    main_thread = PyThread_get_thread_ident();
    gil_keepers = 0;
    turns_start_child();
}

/* start_child runs too early to call Python. */
static PyObject *settle_child(PyObject *Py_UNUSED(self), PyObject *Py_UNUSED(nothing)) {
    if (signals.child_owes_descriptor) return_wakeup_descriptor();
    signals.child_owes_descriptor = false;
    Py_RETURN_NONE;
}

static bool succeeded(PyObject *result) {
    Py_XDECREF(result);
    return result;
}

static bool register_hooks(void) {
    static PyMethodDef hooks[] = {{"await_work", await_work, METH_NOARGS},
                                  {"allow_work", allow_work, METH_NOARGS},
                                  {"end_work", end_work, METH_NOARGS},
                                  {"settle_child", settle_child, METH_NOARGS}};
    PyObject *os = PyImport_ImportModule("os");
    PyObject *at_fork = os ? PyObject_GetAttrString(os, "register_at_fork") : NULL;
    PyObject *keywords =
        at_fork ? Py_BuildValue("{sNsNsN}", "before", PyCFunction_New(&hooks[0], NULL), "after_in_parent",
                                PyCFunction_New(&hooks[1], NULL), "after_in_child", PyCFunction_New(&hooks[3], NULL))
                : NULL;
    bool is_done =
        keywords && succeeded(PyObject_VectorcallDict(at_fork, NULL, 0, keywords)) &&
        succeeded(call_package("atexit", "register", Py_BuildValue("(N)", PyCFunction_New(&hooks[2], NULL))));
    Py_XDECREF(keywords);
    Py_XDECREF(at_fork);
    Py_XDECREF(os);
    return is_done;
}

bool watch_long_work(void) {
    PyObject *thread = call_package("threading", "main_thread", PyTuple_New(0));
    PyObject *ident = thread ? PyObject_GetAttrString(thread, "ident") : NULL;
    main_thread = ident ? PyLong_AsUnsignedLong(ident) : 0;
    Py_XDECREF(ident);
    Py_XDECREF(thread);
    PyObject *module = PyErr_Occurred() ? NULL : PyImport_ImportModule("signal");
    set_wakeup_fd = module ? PyObject_GetAttrString(module, "set_wakeup_fd") : NULL;
    Py_XDECREF(module);
    if (!set_wakeup_fd || !register_hooks()) return false;
    pthread_atfork(NULL, NULL, start_child);
    lz_set_watcher(context, watch, NULL);
    return true;
}
