"""Programs to build as C, and calls of them that must give what the library gives."""

import sys
from pathlib import Path

import lazuli as lz
import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[2] / "bench"))
from built_models import RESET, SEED, BuiltModel, Call, Nested  # noqa: E402, F401

F = lz.nn.functional
RNG = np.random.default_rng(0)


def normal(*shape, dtype="float32"):
    return RNG.normal(size=shape).astype(dtype)


def weight(*shape):
    return lz.tensor(normal(*shape) / np.float32(np.prod(shape[1:]) ** 0.5)).eval()


def ids(*shape):
    return RNG.integers(0, 50, shape)


def as_argument(value):
    if isinstance(value, Nested):
        return lz.nested.nested_tensor([lz.tensor(part) for part in value.parts])
    return lz.tensor(value) if isinstance(value, np.ndarray) else value


class Suite:
    """Functions to save together. Each has an example, and the arguments of further calls."""

    def __init__(self):
        self.functions, self.examples, self.dynamic, self.calls = {}, {}, {}, [(SEED, 7)]

    def add(self, *example, dynamic=None, more=()):
        def register(function):
            name = function.__name__
            self.functions[name], self.dynamic[name] = function, dynamic
            self.examples[name] = tuple(map(as_argument, example))
            self.calls += [Call(name, args) for args in (example, *more)]

        return register

    def build(self, folder, name, **options):
        self.file = folder / f"{name}.safetensors"
        lz.save_program(self.functions, self.examples, self.file, dynamic=self.dynamic)
        lz.load_program(self.file).build(folder / name, **options)
        return folder / name


def basics():
    s = Suite()
    table, mix, cache, steps = weight(50, 200), weight(170, 200), lz.zeros(16, 4), lz.tensor([5])
    turn, filters = weight(8, 8), weight(20, 6, 3, 3)
    packed = packed_weight(48, 64, 4)

    shapes = (1, 1), (0, 3), (2, 0), (3, 40), (1, 200)

    @s.add(ids(2, 5), 0.5, dynamic=[{0: "batch", 1: "tokens"}, None], more=[(ids(*shape), -2.0) for shape in shapes])
    def embed(ids, scale):
        return {"hidden": F.linear(table[ids], mix).tanh() * scale, "count": (ids > 9).sum()}

    @s.add(normal(4), 3, more=[(normal(4), 0), (normal(4), 15)])
    def remember(row, position):
        cache[position] = row
        steps.add_(1)
        return cache[: position + 1].sum(0), steps.clone()

    @s.add(normal(8), normal(5, 8), dynamic=[None, {0: "time"}], more=[(normal(8), normal(n, 8)) for n in (1, 70)])
    def recur(h, xs):
        return lz.scan(lambda h, x: ((h @ turn + x).sin(), h.sum()), h, xs, reverse=True)

    @s.add(normal(9), ids(9) + 1)
    def divide_in_place(x, divisors):
        x.mul_(2)
        return 100 // divisors, x.topk(3).indices

    @s.add(normal(3, 64), dynamic=[{0: "rows"}], more=[(normal(1, 64),), (normal(20, 64),)])
    def quantized(x):
        return lz.quantized_linear(x, packed)

    @s.add(normal(1, 6, 9, 7))
    def convolve(images):
        return F.conv2d(images, filters, None, 2, 1)

    @s.add(normal(12), more=[(-np.ones(12, "f4"),)])
    def positives(x):
        return x[x > 0] + lz.rand(())

    s.calls += [(RESET,), Call("remember", (normal(4), 2))]
    return s


def packed_weight(rows, depth, bits, group=32, offsets=False, signed=True):
    low, high = (-(2 ** (bits - 1)), 2 ** (bits - 1)) if signed else (0, 2**bits)
    values = lz.tensor(RNG.integers(low, high, (rows, depth)).astype("int8" if signed else "uint8"))
    scales = (weight(rows, depth // group) / 2**bits).half()
    return lz.pack_weight(values, scales, scales * 3 if offsets else None)


def products():
    s = Suite()
    rows = [(normal(n, 256),) for n in (0, 1, 2, 5, 13, 150)]
    formats = (
        (4, 32, True, False),
        (5, 16, False, True),
        (6, 32, False, True),
        (8, 64, False, True),
        (8, 32, True, False),
    )
    weights = [packed_weight(40, 256, *f) for f in formats]
    wide, kept = weight(203, 256), weight(150, 256)
    narrow = [wide.half().eval(), wide.bfloat16().eval(), (wide * 900).to(lz.int8).eval()]

    @s.add(normal(33, 256), dynamic=[{0: "rows"}], more=rows)
    def formats_of_weights(x):
        return [lz.quantized_linear(x, w) for w in weights] + [x @ w.float().T for w in (wide, *narrow)]

    @s.add(normal(40, 256), normal(200, 256))
    def weights_that_change(x, w):
        kept.mul_(0.5)
        return x @ w.T, x @ kept.T, x.double() @ w.double().T

    @s.add(*(RNG.integers(0, 256, (n, 300)).astype("uint8") for n in (37, 70)))
    def bytes_by_bytes(a, b):
        signed = [t.view(lz.int8) for t in (a, b)]
        return [x.int() @ y.int().T for x in (a, signed[0]) for y in (b, signed[1])]

    @s.add(*(normal(2, 3, 70, 32) for _ in "qkv"), dynamic=[{2: "n"}] * 3, more=[[normal(2, 3, 9, 32)] * 3])
    def attend(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True)

    stem, grouped, deep, line = weight(70, 3, 7, 7), weight(36, 35, 3, 3), weight(36, 1, 3, 3), weight(24, 36, 5)
    free = [{0: "batch", 2: "height", 3: "width"}]

    @s.add(normal(2, 3, 30, 22), dynamic=free, more=[(normal(1, 3, 9, 500),), (normal(3, 3, 1, 1),)])
    def convolutions(images):
        x = F.conv2d(images, stem, None, 2, 3).relu()
        x = F.conv2d(F.conv2d(x, grouped, None, 1, (2, 3), (2, 3), 2), deep, None, 3, 1, 1, 36)
        return x, F.conv1d(x.flatten(2), line, None, 1, 60, 30)

    @s.add(normal(1, 16, 8, 8), normal(32, 16, 3, 3))
    def given_filters(images, filters):
        return F.conv2d(images, filters), F.conv2d(images.bfloat16(), filters.bfloat16()).float().mean()

    return s


def everything_else():
    s = Suite()
    mix, square = weight(24, 16), weight(200, 200)

    def parts(*lengths):
        return Nested([normal(n, 16) for n in lengths])

    @s.add(parts(3, 5, 2), more=[(parts(4),), (parts(70, 1, 9, 300),), (parts(2, 0, 6),)])
    def ragged(x):
        hidden = F.linear(x, mix)
        return (hidden @ hidden.transpose(1, 2)).softmax(-1) @ hidden, hidden.sum(1)

    @s.add(normal(6), 3.0, more=[(normal(6), 1e4), (normal(6), 0.0)])
    def iterate(x, limit):
        grown, turns = lz.while_loop(
            lambda x, n: x.abs().sum() < limit, lambda x, n: (x * 1.5, n + 1), (x, lz.tensor(0))
        )
        large = grown.repeat(2000)
        return turns, lz.cond(turns > 3, lambda y: y.sin().sum(), lambda y: (y * limit).cos().amax(), (large,))

    @s.add(normal(64, 200), normal(40, 64, 200))
    def batch_of_recurrences(h, xs):
        return lz.scan(lambda h, x: ((h @ square.T + x).tanh(), h[:, 0]), h, xs)

    @s.add(normal(5, 37) * 30, 2 + 1j, True)
    def arithmetic(x, z, flag):
        wide, whole = x.double(), x.long()
        rounded = [t for y in (x, wide) for t in (y.round(), y.floor(), y.ceil(), y.trunc(), y.abs().sqrt())]
        called = [(x * 1e6).sin(), x.abs() ** (x / 30), wide.atan2(wide + 1), x.erf(), (x * z).exp().log().real]
        narrow = [whole.to(d) * 3 for d in (lz.int8, lz.uint8, lz.int16, lz.uint16, lz.int32)] + [
            x.half(),
            x.bfloat16(),
        ]
        return [*rounded, *called, *narrow, whole * (2**61 + 1), (x > 0) & flag, x.cumsum(1), x.T.amax(1), x.argsort(1)]

    narrow = [(normal(41) * 50).astype("int64").astype(d) for d in ("i1", "u1", "i2", "u2", "f2")]

    @s.add(*narrow)
    def widen(*xs):
        return [x.float() + 1 for x in xs]

    @s.add(normal(3, 1), dynamic=[{0: "a", 1: "b"}], more=[(normal(*shape),) for shape in ((1, 1), (4, 4), (0, 2))])
    def squeeze(x):
        return x.squeeze() * 2, lz.randn_like(x)

    @s.add(normal(300, 400))
    def gradient(x):
        return lz.func.grad(lambda x: lz.checkpoint(lambda y: (y @ y.T / 400).tanh().sum(), x))(x), x.sum()

    return s


def as_array(tensor):
    if tensor.is_nested:
        return np.concatenate([part.numpy().ravel() for part in tensor.unbind()])
    return (tensor.float() if tensor.dtype == lz.bfloat16 else tensor).numpy()


def library_results(file, calls):
    """For each call, its results and then its tensor arguments as it left them."""
    program = lz.load_program(file)
    for call in calls:
        if isinstance(call, Call):
            args = tuple(map(as_argument, call.args))
            results = program[call.function or program.name](*args)
            yield [as_array(t) for t in (results if isinstance(results, tuple) else (results,))], args
        elif call[0] == SEED:
            lz.manual_seed(call[1])
        else:
            program = lz.load_program(file)


def assert_close(ours, theirs, name, tolerance=1e-4):
    assert ours.shape == theirs.shape and ours.dtype == theirs.dtype, name
    if ours.dtype.kind in "fc":
        scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale, err_msg=name)
    else:
        np.testing.assert_array_equal(ours, theirs, name)


def check_calls(suite, model, threads=2):
    calls = [call for call in suite.calls if isinstance(call, Call)]
    outcomes = model.run(suite.calls, threads)
    for call, outcome, (results, args) in zip(calls, outcomes, library_results(suite.file, suite.calls), strict=True):
        assert (outcome.status, outcome.message, outcome.allocations) == ("ok", "", 0), call.function
        for index, (ours, theirs) in enumerate(zip(outcome.results, results, strict=True)):
            assert_close(ours, theirs, f"result {index} of {call.function}")
        written = (arg for m, arg in zip(model.functions[call.function][1], args) if m.is_written)
        for ours, theirs in zip(outcome.written, written, strict=True):
            assert_close(ours, as_array(theirs).ravel(), call.function)
    return outcomes
