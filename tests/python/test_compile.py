"""lazuli.compile(f)(*args) gives what f(*args) gives, and traces only when it must."""

import collections
import contextlib
import dataclasses
import enum
import functools
import gc
import itertools
import math
import random
import threading
import time
import types
import typing
import weakref

import lazuli as lz
import lazuli.nn.functional as F
import numpy as np
import pytest
import random_functions
from counted import Counted
from lazuli._compile import tensors

Pair = collections.namedtuple("Pair", "left right")


def compare(make, calls, traces=None):
    """`make()` gives a fresh function, and then its state. `calls(state)` yields the arguments of each call.

    With `traces`, the function must be traced at most that often, and never called plainly.
    """
    outcomes = []
    for prepare in (lambda f: f, Counted):
        made = make()
        f, *state = made if isinstance(made, tuple) else (made,)
        f, found = prepare(f), []
        for args in calls(*state):
            try:
                result = f(*args)
            except Exception as error:
                result = type(error).__name__, str(error)
            found.append(random_functions.snapshot([result, args, state], {}))
        outcomes.append(tuple(found))
    assert random_functions.difference(outcomes[1], outcomes[0]) is None
    if traces is not None:
        assert f.compiled.plain_reason is None and 0 < f.traces <= traces
    return f


def vector(*values):
    return lz.tensor(values or (1, -2, 3, 0.5), dtype=lz.float64)


def with_each(*values):
    return lambda: [(vector(), value) for value in values]


def test_random_functions_show_no_difference():
    before, plain_calls = lz.counters()["traces"], 0
    for seed in range(60):
        difference, compiled = random_functions.check(seed)
        assert difference is None, seed
        plain_calls += compiled.plain_calls
    calls = 60 * random_functions.TURNS
    assert calls - plain_calls - (lz.counters()["traces"] - before) > calls / 5  # those that ran an earlier trace


# ---- Numbers ----

NUMBERS = [0, 1, 2, -3, 1.0, 2.5, 0.0, -0.0, math.nan, math.inf, True, False, 2**70, np.float32(2), np.int64(1)]


@pytest.mark.parametrize(
    "f",
    [
        lambda x, n: (m := n, n := n + 1, x * m),
        lambda x, n: (10**-n, n / 2, n // 2, divmod(n, 2), round(n)),
        lambda x, n: (isinstance(n, int), type(n).__name__, n is True, n in (1, 2.5), {1: 5, 2: 7}.get(n)),
        lambda x, n: (str(n), f"{n!r:>8}", "%s" % n, f"{[n]}"),  # noqa: UP031
        lambda x, n: x.view(2, 2).max(n),
        lambda x, n: x * math.sqrt(n) if n > 0 else 1 / n,
        lambda x, n: (1 / (x * n), math.copysign(1, n)),
        lambda x, n: (x.long() ** n, x.char().fill_(n * 100)),
        lambda x, n: (lz.tensor(n), lz.tensor([n, n]), x[n], x[n:], x.clamp(max=n)),
        lambda x, n: (s := x[:n].shape, s == (2,), x.new_ones(s), math.prod(s), {2: 1}.get(s[0]), f"{s}", s[0] * x),
        lambda x, n: sum([n, 1e100, 1.0, -1e100]),
    ],
)
def test_numbers_are_pythons(f, monkeypatch):
    monkeypatch.setattr("lazuli._compile.dispatch._MOST_CREDIT", 1000)
    compare(lambda: f, with_each(*NUMBERS, *reversed(NUMBERS)))


@pytest.mark.parametrize(
    "f",
    [
        lambda x, n: x / math.sqrt(1 - 0.99**n),
        lambda x, n: x * (1 if n / 100 > 0 else 2),
        lambda x, n: x[n % 4] + x[: n % 3 + 2].sum(),
        lambda x, n: (x + lz.tensor([n]) + lz.arange(n, n + 4), n + 1, f"step {n}"),
        lambda x, n: x * min(1.0, n / 10) * np.cos(n) * 0.5 ** (n // 7),
        lambda x, n: x.abs() ** (n / 100) + x.clamp(max=n).masked_fill(x < 0, -n),
        lambda x, n: (keys := x.expand(64, 4)[: n + 1]).sum(0) / keys.shape[-1] + keys.size()[1],
        lambda x, n: x * TABLE[n] * RATES[n],
        lambda x, n: x.repeat(n + 1).view(-1, n + 1) + lz.ones(n + 1),
    ],
)
def test_a_number_that_always_changes_is_traced_once(f):
    compare(lambda: f, with_each(*range(1, 40)), traces=3)


TABLE, RATES = {n: n * n for n in range(40)}, [1 / (n + 1) for n in range(40)]


def test_what_cannot_be_left_free_stops_being_traced():
    f = compare(lambda: lambda x, n: lz.cat([x] * n), with_each(*range(1, 60)))
    assert f.traces <= 8 and "changes too often" in f.compiled.plain_reason


# ---- State ----


class Adam:
    def __init__(self, parameters):
        self.parameters, self.state, self.rate, self.t = parameters, collections.defaultdict(dict), 0.1, 0

    def step(self, gradients):
        self.t += 1
        for p, g in zip(self.parameters, gradients, strict=True):
            state = self.state[p]
            if not state:
                state.update(step=0, m=lz.zeros_like(p), v=lz.zeros_like(p))
            state["step"] += 1
            state["m"] = 0.9 * state["m"] + 0.1 * g
            state["v"].mul_(0.99).add_(g * g, alpha=0.01)
            size = self.rate * math.sqrt(1 - 0.99**self.t) / (1 - 0.9 ** state["step"])
            p.sub_(state["m"] / (state["v"].sqrt() + 1e-8), alpha=size)


def test_an_optimizer_with_lazy_state():
    def make():
        adam, losses = Adam([vector(), vector(2, 2, 1, 1)]), []

        def train(x):
            gradients, loss = lz.func.grad_and_value(lambda p: (p[0] * x + p[1]).square().sum())(adam.parameters)
            adam.step(gradients)
            losses.append(loss)

        return train, adam, losses

    def calls(adam, losses):
        for i in range(20):
            adam.rate *= 0.9
            yield (vector(i, 1, 2, 3),)

    compare(make, calls, traces=3)


def test_a_cache_with_its_own_position():
    class Cache:
        __slots__ = ("rows", "position")

        def push(self, row):
            self.rows[self.position] = row
            self.position += 1
            return self.rows[: self.position].mean(0)

    def make():
        cache = Cache()
        cache.rows, cache.position = lz.zeros(32, 4, dtype=lz.float64), 0
        return cache.push, cache

    compare(make, lambda cache: [(vector(i, 0, 0, 1),) for i in range(30)], traces=3)


def test_every_kind_of_name_is_read_again():
    def make():
        module = types.ModuleType("module")
        exec("SCALE = 2\ndef helper(x, by=1, *, more=0): return x * SCALE + by + more", vars(module))
        Settings = type("Settings", (), {"gain": 3})
        weight, settings = vector(), Settings()

        def changes():
            nonlocal weight
            yield
            yield (weight := weight + 1)
            yield weight.unsqueeze_(0)
            yield setattr(module, "SCALE", 2.5)
            yield setattr(module.helper, "__defaults__", (7,))
            yield module.helper.__kwdefaults__.update(more=1)
            yield setattr(Settings, "gain", 4)
            yield setattr(settings, "gain", 5)
            yield setattr(Settings, "gain", property(lambda self: 6))
            yield setattr(module.helper, "__code__", (lambda x, by=1, *, more=0: -x).__code__)
            yield setattr(module, "helper", functools.partial(lz.mul, other=8))

        state.changes = changes()
        return lambda x: module.helper(x * weight) * settings.gain

    state = types.SimpleNamespace()
    compare(make, lambda: ((vector(),) for _ in state.changes for _ in range(9)), traces=11)


def test_arguments_keep_their_identity_and_their_aliasing():
    def f(a, b, x, y):
        a.append(x)
        return len(b), a, x is y, {x: 1, y: 2}[x], y

    def calls():
        x, shared = vector(), []
        return [([], [], x, x.alias()), (shared, shared, x, x), ([], [], x, x), ([], [], x, x.alias())]

    compare(lambda: f, calls, traces=4)


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 2


@dataclasses.dataclass(frozen=True)
class Output:
    value: lz.Tensor
    notes: list = dataclasses.field(default_factory=list)


class Batch(typing.NamedTuple):
    x: lz.Tensor
    scale: float = 2.0

    def scaled(self):
        return self._replace(x=self.x * self.scale)


class Options(dict):
    __getattr__ = dict.__getitem__


@contextlib.contextmanager
def doubled(options):
    options["gain"] *= 2
    yield options
    options["gain"] /= 2


def with_python_of_all_sorts(x, n):
    import operator

    def inner(a: lz.Tensor | None, *rest: list[int], k: typing.Any = 2) -> tuple[int, ...]:
        return functools.reduce(operator.add, rest, a) * k

    options = Options(gain=n)
    with doubled(options) as same, lz.label("inner"):
        first, *others = (inner(x, *itertools.repeat(x, i), k=same.gain) for i in range(3))
    try:
        missing = {"a": 1}["b"]
    except KeyError as error:
        missing = str(error)
    match Level.HIGH:
        case Level.LOW:
            first = None
    ranked = sorted(enumerate("abc"), key=lambda pair: -pair[0])
    return Output(first * Level.HIGH, [missing, ranked, options]), Batch(others[1]).scaled(), F.gelu(x).max(0).values


def test_ordinary_python_is_traced():
    compare(lambda: with_python_of_all_sorts, with_each(1, 2, 3, 4), traces=1)


def test_arrays_are_read_on_each_call():
    def make():
        table = np.arange(4.0)

        def f(x, array):
            before = lz.tensor(array, dtype=lz.float32)
            lz.from_numpy(array).add_(x)
            return x * table + array, before, array.shape

        return f, table

    def calls(table):
        for i in range(6):
            table[i % 4] = -i
            yield vector(), np.full(4, float(i))

    compare(make, calls, traces=1)


def test_a_write_to_overlapping_arrays_is_made_once():
    def f(x, y, log):
        log.append("called")
        x += 1
        return y * 2

    def calls(array, log):
        for start in (4, 2, 2, 4, 2):
            yield lz.from_numpy(array[:4]), lz.from_numpy(array[start : start + 4]), log

    counted = compare(lambda: (f, np.zeros(8), []), calls)
    assert (counted.traces, counted.plain_calls) == (1, 3) and "overlaps" in counted.compiled.plain_reason


def test_a_replaced_weight_is_not_kept_alive():
    class Weights(np.ndarray):
        pass

    array = np.ones(4).view(Weights)
    model, alive = types.SimpleNamespace(weight=lz.from_numpy(array)), weakref.ref(array)
    f = lz.compile(lambda x: x * model.weight)
    f(vector())
    model.weight = array = vector()
    assert f(vector()).tolist() == [1, 4, 9, 0.25]
    assert alive() is None


def test_a_trace_leaves_no_tensor_to_compute():
    def f(x):
        large = lz.ones(1 << 20).cumsum(0)

        def cycle():
            return cycle, large

        return x + 1

    gc.disable()
    try:
        lz.compile(f)(vector())
        before = lz.counters()
        lz.sync()
        assert lz.counters()["kernels"] == before["kernels"]
    finally:
        gc.enable()


def test_threads_lose_no_update():
    state = {"calls": 0, "total": lz.zeros(())}

    @lz.compile
    def add(n):
        state["calls"] += 1
        state["total"] = state["total"] + n

    for _ in range(3):
        add(0)
    threads = [threading.Thread(target=lambda: [add(1) for _ in range(200)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (state["calls"], state["total"].item(), add.plain_calls) == (803, 800, 0)


# ---- Plain calls ----


@pytest.mark.parametrize(
    "effect, reason",
    [
        (lambda x, source: source.random(), "it calls Random.random at"),
        (lambda x, source: time.time() > 0, "it calls time.time at"),
        (lambda x, source: print(end=""), "it calls print at"),
        (lambda x, source: x.sum().item(), "cannot be read while it is traced"),
        (lambda x, source: str([x]), "cannot be read while it is traced"),
        (lambda x, source: lambda: x, "a function that it makes outlives the call"),
    ],
)
def test_what_a_trace_cannot_repeat_happens_once_in_each_call(effect, reason):
    def make():
        source, log = random.Random(0), []

        def f(x, n):
            log.append(n)
            x += 1
            try:
                return effect(x, source)
            except BaseException:
                return "hidden"

        return f, log

    f = compare(make, lambda log: with_each(*range(6))())
    assert (f.traces, f.plain_calls) == (0, 6) and reason in f.compiled.plain_reason


def test_an_exception_for_some_values_keeps_the_effects_before_it():
    def f(x, n, log):
        log.append(n)
        x += 1
        if n % 3 == 0:
            raise ValueError(f"{n} is a multiple of 3")
        return x[n] / (n - 1) + 1 / (n - 2)

    counted = compare(lambda: (f, []), lambda log: [(vector(), n, log) for n in (1, -1, 2, 3, -2, 4, -4, 0, -1)])
    assert (counted.traces, counted.plain_calls) == (2, 4)


def test_an_error_that_only_a_run_finds_can_be_caught():
    def f(x, i):
        try:
            return x[i] * 2
        except IndexError:
            return None

    assert compare(lambda: f, with_each(*map(lz.tensor, (1, 4, 2, -5)))).plain_calls == 2


def test_only_the_calls_that_need_it_are_plain():
    f = Counted(lambda x, step: x * x.sum().item() if step % 10 == 0 else x + step)
    assert [f(lz.ones(2), step)[0].item() for step in range(30)] == [2 if s % 10 == 0 else s + 1 for s in range(30)]
    assert (f.traces, f.plain_calls) == (1, 3)


def test_each_op_is_known_to_have_effects_or_not():
    """An op that takes a tensor first is traced unless it is listed, and one with a path must not be."""
    names = {**vars(lz._native), **vars(lz.Tensor)}
    with_paths = [
        name for name, op in names.items() if type(op) is type(lz.exp) and "path" in tensors.parameters_of(op)
    ]
    assert with_paths and not any(tensors.is_traceable(names[name]) for name in with_paths)
    assert tensors._PURE | tensors._IMPURE <= names.keys()


def test_labels_name_the_lines_of_the_function():
    def f(x):
        with lz.label():
            return x.exp()

    assert f"test_compile.py:{f.__code__.co_firstlineno + 2}" in lz.dump_program(f, vector())


# ---- Saved programs ----


@dataclasses.dataclass
class Model:
    weight: lz.Tensor
    scale: float
    activation: str = "relu"


def saved(f, args, folder):
    lz.save_program(f, args, folder / "f.safetensors")
    assert [path.name for path in folder.iterdir()] == ["f.safetensors"]
    return lz.load_program(folder / "f.safetensors")


def test_a_saved_program_takes_trees(tmp_path):
    def f(model, batch):
        y = getattr(F, model.activation)(batch["x"] * model.weight * model.scale)
        return {"y": y, "more": Pair(y + batch["shifts"][1], None)}

    args = Model(vector(), 2.0), {"x": vector(), "shifts": [1, 2]}
    assert lz.dump_program(f, *args).count("input") == 2
    program = saved(f, args, tmp_path)
    for found in (
        program(Model(vector(1, 1, 1, 1), 3.0), {"shifts": [0, 5], "x": vector(1, -1, 2, 0)}),
        program(vector(1, 1, 1, 1), 3.0, 0, 5, vector(1, -1, 2, 0)),
    ):
        assert [t.tolist() for t in found] == [[3, 0, 6, 0], [8, 5, 11, 5]]
    with pytest.raises(TypeError, match=r"saved with args\[0\].activation = 'relu' where it is given .* 'gelu'"):
        program(Model(vector(), 2.0, "gelu"), args[1])
    with pytest.raises(TypeError, match=r"where it is given args\[1\]\['z'\]"):
        program(args[0], {"z": vector(), "shifts": [1, 2]})


def test_a_saved_programs_numbers_stay_free(tmp_path):
    def f(x, n, rate, flag):
        assert isinstance(n, int) and type(rate) is float
        return x[n % 4] * 10**-n / math.sqrt(1 - rate**n) + max(n, 2) * (flag + flag) if n > 0 else x

    program = saved(f, (vector(), 1, 0.5, True), tmp_path)
    for numbers in [(1, 0.5, True), (2, 0.9, False), (3, 0.1, True)]:
        assert program(vector(), *numbers).item() == pytest.approx(f(vector(), *numbers).item(), rel=1e-12)
    assert program(vector(), 0, 0.5, True).tolist() == vector().tolist()


@pytest.mark.parametrize(
    "f",
    [
        lambda x, r: x * math.gamma(r),
        lambda x, r: x * r if r > 0 else x,
        lambda x, r: x * np.full(4, r),
        lambda x, r: x * TABLE.get(2 * r, 9),
        lambda x, r: x * RATES[int(2 * r)],
    ],
)
def test_a_saved_program_refuses_other_values_of_what_it_could_not_leave_free(f, tmp_path):
    program = saved(f, (vector(), 0.5), tmp_path)
    assert program(vector(), 0.5).tolist() == f(vector(), 0.5).tolist()
    with pytest.raises(RuntimeError, match="argument 1 must have the value that it had"):
        program(vector(), -0.5)


def test_what_else_a_saved_function_does_happens_as_it_is_saved(tmp_path, capsys):
    def f(x, rate):
        print("saving")
        return x * lz.tensor(np.arange(8.0).reshape(2, 4).T[:, 1]) * rate + np.ones(4)

    assert saved(f, (vector(), 0.5), tmp_path)(vector(1, 1, 1, 1), 2.0).tolist() == [9, 11, 13, 15]
    assert capsys.readouterr().out == "saving\n"


def test_a_function_that_cannot_be_followed_is_saved_with_its_numbers_fixed(tmp_path):
    def f(x, rate):
        class Scaled:
            value = x * rate if isinstance(rate, float) else x

        return Scaled.value

    program = saved(f, (vector(), 0.5), tmp_path)
    assert program(vector(2, 4, 6, 8), 0.5).tolist() == [1, 2, 3, 4]
    with pytest.raises(RuntimeError, match="argument 1 must have the value that it had"):
        program(vector(), 2.0)


def test_a_function_that_replaces_its_state_is_not_saved(tmp_path):
    def accumulate(state, x):
        state["total"] = state["total"] + x

    def advance(x):
        cache.position += 1
        return x[cache.position]

    def remember(x):
        cache.latest = x * cache.position
        return cache.latest

    cache = types.SimpleNamespace(position=2, latest=vector())
    for f, args, name in [(accumulate, ({"total": vector()}, vector()), "total"), (advance, (vector(),), "position")]:
        with pytest.raises(RuntimeError, match=f"gives '{name}' a new value"):
            saved(f, args, tmp_path)
    assert saved(remember, (vector(),), tmp_path)(vector(1, 2, 3, 4)).tolist() == [2, 4, 6, 8]


def test_a_loaded_program_is_traced_into_a_compiled_function(tmp_path):
    program = saved(lambda x, n: x * n, (vector(), 2), tmp_path)
    compare(lambda: lambda x, n: program(x, n + 1) + 1, with_each(1, 2, 3), traces=1)
