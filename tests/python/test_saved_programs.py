"""Saved programs, and programs from IR text."""

import functools
import itertools
import json
from collections import OrderedDict
from pathlib import Path

import lazuli as lz
import numpy as np
import pytest
from outcomes import REFUSALS
from program_generator import generate, helpers
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

VERSION_1 = Path(__file__).parent / "fixtures/version1.safetensors"


def nested(*lengths, width=2):
    return lz.nested.nested_tensor([lz.arange(n * width).float().reshape(n, width) for n in lengths])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "program.safetensors"


def reloaded(function, args, path):
    lz.save_program(function, args, path)
    return lz.load_program(path)


def test_a_version_1_file_still_runs():
    """It holds y = relu(linear(x, [[1, -1], [2, 1], [0, 3]])) * scale, and returns y and y.sum(1) + shift."""
    y, sums = lz.load_program(VERSION_1)(nested(1, 0, 2), 0.5, 10)
    assert [part.tolist() for part in y.unbind()] == [[[0, 0.5, 1.5]], [], [[0, 0.5, 1.5], [0, 3.5, 4.5]]]
    assert sums.tolist() == [[10, 10.5, 11.5], [10, 10, 10], [10, 14, 16]]


def test_one_trace_serves_any_lengths_and_counts(path):
    weight = lz.randn(4, 2)

    def attend(x):
        y = lz.nn.functional.linear(x, weight)
        return (y @ y.transpose(1, 2)).softmax(-1) @ y

    program = reloaded(attend, (nested(3, 5),), path)
    traces = lz.counters()["traces"]
    for lengths in [(2, 7, 4), (6,), (3, 3), (1, 9, 2, 2, 5)]:
        for got, want in zip(program(nested(*lengths)).unbind(), attend(nested(*lengths)).unbind(), strict=True):
            np.testing.assert_allclose(got.tolist(), want.tolist(), rtol=1e-5, atol=1e-6)
    assert lz.counters()["traces"] == traces + 1


def test_positions_are_free_within_their_bounds(path):
    program = reloaded(lambda x, at, unused: x.narrow(0, at, 2) * 2, (lz.zeros(6), 1, lz.zeros(3)), path)
    x = lz.arange(6.0)
    assert [program(x, at, lz.ones(3)).tolist() for at in (0, 4)] == [[0, 2], [8, 10]]
    with pytest.raises(RuntimeError, match="does not hold for these sizes: it requires"):
        program(x, 5, lz.ones(3))


def test_writes_reach_arguments_and_saved_state(path):
    total = lz.ones(2, 3)
    program = reloaded(lambda x: total.add_(x.mul_(2)).sum(), (lz.zeros(2, 3),), path)
    x = lz.ones(3, 2)
    assert [program(x.t()).item(), program(x.t()).item()] == [18, 42]
    assert (x.sum().item(), total.sum().item()) == (24, 6)


def test_random_draws_follow_the_seed_and_advance(path):
    def noisy(x):
        return x + lz.rand_like(x) + lz.rand(4)

    draws = []
    for function in (noisy, reloaded(noisy, (lz.zeros(4),), path)):
        lz.manual_seed(7)
        draws.append([function(lz.zeros(4)).tolist() for _ in range(2)])
    assert draws[0] == draws[1] and draws[0][0] != draws[0][1]


def test_a_loaded_program_works_under_transforms(path):
    program = reloaded(lambda x: (x * x).sum(), (lz.zeros(2),), path)
    assert lz.vmap(lz.func.grad(program))(lz.tensor([[1.0, 2], [3, 4]])).tolist() == [[2, 4], [6, 8]]


def test_a_program_that_read_its_lengths_runs_on_no_others(path):
    program = reloaded(lambda x: x.unbind()[1].sum(), (nested(1, 2),), path)
    assert program(nested(1, 2)).item() == 6
    with pytest.raises(RuntimeError, match="only on those that it was saved with"):
        program(nested(2, 1))


def test_wrong_arguments_are_named():
    program = lz.load_program(VERSION_1)
    for args, words in [
        ((nested(2),), "takes 3 arguments, but was given 1"),
        ((lz.zeros(1, 2, 2), 1.0, 1), r"argument 0 must be nested float32\[n0, r1, 2\], but is float32\[1, 2, 2\]"),
        ((nested(2, width=3), 1.0, 1), "argument 0 must be"),
        ((nested(2), 1.0, 1.5), "argument 2 must be a number that fits int64"),
    ]:
        with pytest.raises(RuntimeError, match=words):
            program(*args)


def test_text_is_verified_again_for_other_sizes():
    program = lz.parse_program(
        "lazuli 1\nsymbol s0 = 8\n%x: float32[s0] = input\n%y: float32[2] = view %x[3 + d0]\noutput %y"
    )
    assert program(lz.arange(5.0)).tolist() == [3, 4]
    with pytest.raises(RuntimeError, match="its indices leave the source"):
        program(lz.arange(4.0))


def with_signature(**changes):
    def change(tensors, metadata):
        metadata["lazuli.signature"] = json.dumps(json.loads(metadata["lazuli.signature"]) | changes)

    return change


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda t, m: m.update({"lazuli.version": "3"}), "format version 3"),
        (lambda t, m: m.clear(), "no program"),
        (lambda t, m: m.update({"lazuli.signature": "{"}), "not JSON"),
        (lambda t, m: m.update({"lazuli.graph": m["lazuli.graph"].replace("mul", "mull")}), r"graph:\d+:\d+: .* no op"),
        (lambda t, m: t.clear(), "no tensor named"),
        (lambda t, m: t.update({name: value[:1] for name, value in t.items()}), "does not have the type of its node"),
        (with_signature(arguments=[{"kind": "nested", "node": 999}]), "not a leaf"),
        (with_signature(arguments=[{"kind": "number", "node": 0}]), "cannot be a number argument"),
        (with_signature(results=[{"kind": "tensor", "output": 0}]), "cannot be a tensor result"),
        (with_signature(results=[{"kind": "tensor", "output": -1}]), "output -1"),
        (with_signature(random=[0, 0, 0]), "twice"),
    ],
)
def test_a_damaged_file_is_refused(damage, words, path):
    tensors = load_file(VERSION_1)
    with safe_open(VERSION_1, "numpy") as file:
        metadata = file.metadata()
    damage(tensors, metadata)
    save_file(tensors, path, metadata or None)
    with pytest.raises(ValueError, match=words):
        lz.load_program(path)


def test_a_failed_save_leaves_the_old_file(path):
    lz.save_program(lambda x: -x, (lz.zeros(1),), path)
    wide = lz.tensor([1j], dtype=lz.complex128)
    with pytest.raises(RuntimeError, match="complex128"):
        lz.save_program(lambda x: x * wide, (lz.zeros(1),), path)
    assert lz.load_program(path)(lz.ones(1)).tolist() == [-1]
    assert list(path.parent.iterdir()) == [path]


STEPS = 0


class Counter:
    __slots__ = ("position", "history", "table")
    calls = 0

    def __init__(self):
        self.position, self.history, self.table = 0, [], {"total": lz.zeros(2)}

    def advance(self, x):
        self.position += 1
        return x * self.position

    def remember(self, x):
        self.history.append(x)
        return lz.cat(self.history)

    def accumulate(self, x):
        self.table["total"] = self.table["total"] + x
        return self.table["total"]

    def count(self, x):
        Counter.calls += 1
        return x * Counter.calls

    def step(self, x):
        global STEPS
        STEPS += 1
        return x * STEPS


def unfollowed(method):
    def f(x):
        class Body:
            value = method(x)

        return Body.value

    return f


@pytest.mark.parametrize("wrap", [unfollowed, functools.cache, lz.vmap])
@pytest.mark.parametrize(
    ("method", "name"),
    [
        ("advance", "'position'"),
        ("remember", "a list"),
        ("accumulate", "'total'"),
        ("count", "'calls'"),
        ("step", "'STEPS'"),
    ],
)
def test_state_that_changes_out_of_the_tracers_sight_is_refused_and_kept(wrap, method, name, path):
    counter = Counter()
    with pytest.raises(RuntimeError, match=f"gives {name} a new value"):
        lz.save_program(wrap(getattr(counter, method)), (lz.ones(2, 2),), path)
    assert (counter.position, counter.history, counter.table["total"].tolist()) == (0, [], [0, 0])
    assert (Counter.calls, STEPS, path.exists()) == (0, 0, False)


class Cache:
    shared = None

    def __init__(self):
        self.past, self.pair, self.mode, self.table, self.steps = None, (lz.ones(2),), "first", {}, []
        self.array, self.data, self.recent = np.zeros(2, "float32"), bytearray(1), OrderedDict(a=1, b=2)

    def from_none(self, x):
        self.past = x if self.past is None else self.past + x
        return self.past * 2

    def from_no_key(self, x):
        self.table["sum"] = self.table.get("sum", 0) + x
        return x * self.table["sum"]

    def from_no_attribute(self, x):
        if not hasattr(self, "first"):
            self.first = x * 1
        return x - self.first

    def in_the_class(self, x):
        if self.shared is None:
            Cache.shared = x * 1
        return x - self.shared

    def in_a_tuple(self, x):
        self.pair = (self.pair[0] + x,)
        return x * self.pair[0]

    def in_a_string(self, x):
        result, self.mode = x * (self.mode == "first"), "later"
        return result

    def by_its_length(self, x):
        scale = len(self.steps)
        self.steps.append(None)
        return x * scale

    def in_an_array(self, x):
        self.array += 1
        return x * lz.tensor(self.array)

    def in_a_bytearray(self, x):
        self.data[0] += 1
        return x * self.data[0]

    def in_the_order_of_keys(self, x):
        oldest = next(iter(self.recent))
        self.recent.move_to_end(oldest)
        return x * self.recent[oldest]

    def through_two_loans(self, x):
        return lz.from_numpy(self.array) * 2, lz.from_numpy(self.array).add_(x)


@pytest.mark.parametrize("wrap", [lambda method: method, unfollowed])
@pytest.mark.parametrize("method", [name for name in vars(Cache) if name.find("_") > 0])
def test_state_that_a_later_call_would_see_is_refused_and_kept(wrap, method, path):
    cache = Cache()
    before = repr(vars(cache))
    with pytest.raises(RuntimeError, match="a saved program cannot"):
        lz.save_program(wrap(getattr(cache, method)), (lz.ones(2),), path)
    assert (repr(vars(cache)), Cache.shared, path.exists()) == (before, None, False)


@pytest.mark.parametrize(
    "start", [itertools.count, lambda: iter([1, 1, 2]), lambda: (n for n in [1, 1, 2]), lambda: map(abs, range(9))]
)
def test_a_function_that_advances_an_iterator_is_refused(start, path):
    scales = start()
    next(scales)
    assert reloaded(lambda x: x * (scales is not None), (lz.ones(2),), path)(lz.ones(2)).tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="gives an iterator a new value"):
        lz.save_program(lambda x: x * next(scales), (lz.ones(2),), path)


def test_state_that_only_the_first_call_makes_is_saved_after_that_call(path):
    cache = Cache()
    cache.from_no_attribute(lz.ones(2))
    assert reloaded(cache.from_no_attribute, (lz.zeros(2),), path)(lz.zeros(2)).tolist() == [-1, -1]


def test_an_array_that_is_written_through_a_tensor_is_saved_as_state(path):
    array = np.zeros(1, "float32")
    program = reloaded(lambda x: lz.from_numpy(array).add_(x), (lz.ones(1),), path)
    assert ([program(lz.ones(1)).item() for _ in range(2)], array.tolist()) == ([1, 2], [0])


def test_one_function_cannot_replace_what_another_reads(path):
    state = {"keys": lz.zeros(2)}
    functions = {"decode": lambda x: x + state["keys"], "prompt": lambda x: state.update(keys=x * 2) or x}
    with pytest.raises(RuntimeError, match="gives 'keys' a new value"):
        lz.save_program(functions, dict.fromkeys(functions, (lz.ones(2),)), path)


def bits(t):
    parts = t.unbind() if t.is_nested else [t]
    return [(part.dtype, part.shape, repr(part.tolist())) for part in parts]


def first_round(program):
    """A generated program's body as a function that returns tensors, and its first arguments."""
    names = helpers(lz, np.random.default_rng(program.seed)) | {"sync": lambda: None}
    exec(program.source(), names)
    body = getattr(names["body"], "__wrapped__", names["body"])
    names["body"] = lambda *args: args
    args = names["one_round"](*program.rounds[0])
    return lambda *args: [value for _, value in body(*args) if isinstance(value, lz.Tensor)], args


def test_random_programs_survive_print_parse_and_print(path):
    traced = 0
    for seed in range(200):
        program = generate(seed)
        try:
            body, args = first_round(program)
            printed = lz.dump_program(body, *args)
        except REFUSALS:  # it reads values on the way, so it is more than one graph
            continue
        assert lz.parse_program(printed).text == printed, seed
        try:
            loaded = reloaded(*first_round(program), path)
        except RuntimeError as refusal:  # the file would hold for only one value of a size that depends on data
            assert "sizes one by one" in str(refusal) and "ragged(" in program.source(), seed
            continue
        traced += 1
        assert lz.parse_program(loaded.text).text == loaded.text, seed
        got = loaded(*first_round(program)[1])
        got = [*(got if isinstance(got, tuple) else [got])]
        body, args = first_round(program)
        assert list(map(bits, got)) == list(map(bits, lz.compile(body)(*args))), seed
    assert traced >= 100


@pytest.mark.parametrize(("op", "expected"), [("div", [3, -2]), ("rem", [1, -1])])
def test_text_that_divides_an_integer_by_zero_is_an_error(op, expected):
    program = lz.parse_program(
        f"lazuli 1\n%x: int64[2] = input\n%y: int64[2] = input\n%z: int64[2] = {op} %x, %y\noutput %z"
    )
    x = lz.tensor([7, -7])
    assert program(x, lz.tensor([2, 3])).tolist() == expected
    with pytest.raises(ZeroDivisionError):
        program(x, lz.tensor([2, 0]))


def test_a_saved_division_is_checked_once(path):
    x = lz.tensor([7, -7], dtype=lz.int32)
    program = reloaded(lambda x, y: x // y + x % 3, (x, x.clone()), path)
    assert lz.dump_program(program, x, x.clone(), stage="graph").count("of=divisor") == 1


def test_saving_runs_no_code_of_the_objects_that_a_function_can_reach(tmp_path):
    class Slotted:
        __slots__ = ("value",)

    class Lazy(Slotted):
        reads = 0

        @property
        def value(self):
            Lazy.reads += 1

        def __repr__(self):
            Lazy.reads += 1
            return "lazy"

    table = {Lazy(): 1, "scale": 2, "other": Lazy()}
    lz.save_program(lambda x: x * table["scale"], (lz.ones(2),), tmp_path / "f.safetensors")
    assert (lz.load_program(tmp_path / "f.safetensors")(lz.ones(2)).tolist(), Lazy.reads) == ([2, 2], 0)
