"""Writes random programs, as Python source that runs on both PyTorch and Lazuli.

Each statement is tried on PyTorch as it is written, so a program is valid. Data are small integers, and every
storage carries a bound on its magnitude and on its rounding error. So most results must match exactly, the others
have a tolerance that is derived rather than guessed, and no discontinuous op ever sees a rounded value.
"""

import contextlib
import random
import re
import tempfile
from dataclasses import dataclass, field

import numpy as np
import torch
from control_flow import strict_control
from outcomes import REFUSALS

ROUNDING = 2e-6  # of one inexact float32 op, relative to the bound on its result
LARGEST_ERROR = 0.05
LARGEST_COUNT = 1_500_000
DATA_BOUND = 3
DTYPES = ["float32"] * 8 + ["float64", "float64", "int64", "int32", "int8", "uint8", "bfloat16", "float16"]
WIDE_FLOATS = (torch.float32, torch.float64)
SIZES = {"tiny": (0, 1, 1, 2, 2, 3, 3, 4, 5, 6), "medium": (1, 3, 8, 17, 32, 45), "large": (64, 96, 131, 256, 300)}


def helpers(t, r):
    """What a program can call, besides `t`. On PyTorch, a nested tensor is a list of components."""

    def data(shape, dtype):
        return t.tensor(r.integers(0 if dtype == "uint8" else -DATA_BOUND, DATA_BOUND + 1, shape)).to(getattr(t, dtype))

    def ragged(lengths, width):
        parts = [data((length, width), "float32") for length in lengths]
        return parts if t is torch else t.nested.nested_tensor(parts)

    def each(f, *nested):
        return [f(*parts) for parts in zip(*nested)] if t is torch else f(*nested)

    def saved(body, dynamic):
        """Saves `body` on its first call's arguments, and runs that file on every call's."""
        loaded = []

        def run(*args):
            if not loaded:
                with tempfile.NamedTemporaryFile() as file:
                    t.save_program(body, args, file.name, dynamic=dynamic)
                    loaded.append(t.load_program(file.name))
            flat = loaded[0](*args)
            return [(tolerance.item(), value) for tolerance, value in zip(flat[::2], flat[1::2])]

        run.__wrapped__ = body
        return body if t is torch else run

    return {
        "saved": saved,
        "t": t,
        "F": t.nn.functional,
        "C": strict_control(t),
        "data": data,
        "ragged": ragged,
        "each": each,
        "dense": lambda x: t.stack(x) if t is torch else x,
        "ints": lambda values: t.tensor(np.array(values, "int64")),
        "old": lambda x: x.clone() if t is torch else x,  # Lazuli reads a write's source first; PyTorch must be told
        "sync": getattr(t, "sync", lambda: None),
    }


@dataclass
class Program:
    """`weights` are made once and closed over, and `inputs` for each round. `n`, `k` and `s` vary between rounds."""

    seed: int
    is_compiled: bool
    rounds: list  # of (n, k, s): a size, a position and a scalar
    weights: list = field(default_factory=list)
    inputs: list = field(default_factory=list)
    body: list = field(default_factory=list)
    is_saved: bool = False  # with `n` as a dynamic size

    def dynamic(self):
        shapes = [re.search(r"data\(\((.*?)\)", line)[1].split(", ") for line in self.inputs]
        return [{dim: "n" for dim, size in enumerate(shape) if size == "n"} for shape in shapes] + [None, None]

    def source(self):
        names = "".join(line.split()[0] + ", " for line in self.inputs)
        return "\n".join(
            [
                *self.weights,
                f"def body({names}k, s):",
                *(f"    {line}" for line in ["seen = []", *self.body, "return seen"]),
                *(["body = body if t.__name__ == 'torch' else t.compile(body)"] if self.is_compiled else []),
                *([f"body = saved(body, {self.dynamic()})"] if self.is_saved else []),
                "def one_round(n, k, s):",
                *(f"    {line}" for line in self.inputs),
                f"    return body({names}k, s)",
                f"rounds = {self.rounds}",
            ]
        )


@dataclass
class Storage:
    bound: float
    error: float = 0
    is_weight: bool = False
    is_nested: bool = False


class Rejected(Exception):
    """The statement would be invalid, or its result could not be compared."""


def require(condition):
    if not condition:
        raise Rejected


def may_overlap_itself(x):
    reach = 0
    for stride, size in sorted(zip(x.stride(), x.shape)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * max(size - 1, 0)
    return False


def exact_limit(dtype):
    return 2**14 if dtype == torch.float16 else 2**23


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.scale = self.random.choices(list(SIZES), (6, 3, 1))[0]
        self.n = self.size() + 3
        rounds = [(self.n, 0, 2), (self.n, 1, -1), (self.n - 1, 1, 2), (self.n - 2, 0, 0), (self.n - 3, 1, 1)]
        self.program = Program(seed, self.random.random() < 0.3, rounds[: self.random.choice((1, 2, 5))])
        if not self.program.is_compiled and self.random.random() < 0.25:
            self.program.is_saved, self.program.rounds = True, [*rounds, (2, 1, 3), (1, 0, 1)]
        self.names = helpers(torch, np.random.default_rng(0)) | dict(zip("nks", rounds[0]))
        self.live, self.storages, self.count = [], {}, 0

    # ---- Variables ----

    def size(self):
        return self.random.choice(SIZES[self.scale])

    def parts(self, value):
        return value if isinstance(value, list) else [value]

    def storage(self, name):
        return self.storages[self.parts(self.names[name])[0].untyped_storage()._cdata]

    def define(self, expression, bound=None, error=0, lines=None, **kind):
        """Adds `name = expression`. The bounds are for a new storage; a view has its base's."""
        value = eval(expression, self.names)
        first = self.parts(value)[0]
        require(first.numel() <= LARGEST_COUNT and first.ndim <= 6)
        if first.untyped_storage()._cdata not in self.storages:
            if bound is None:
                base = self.storage(re.search(r"\bv\d+", expression)[0])
                bound, error = base.bound, base.error
            storage = Storage(*self.bounds_in(first.dtype, bound, error), is_nested=isinstance(value, list), **kind)
            self.storages.update({part.untyped_storage()._cdata: storage for part in self.parts(value)})
        self.count += 1
        name = f"v{self.count}"
        self.names[name] = value
        self.live.append(name)
        (self.program.body if lines is None else lines).append(f"{name} = {expression}")
        return name

    def bounds_in(self, dtype, bound, error):
        require(bound <= exact_limit(dtype) and error <= LARGEST_ERROR and (not error or dtype in WIDE_FLOATS))
        wrapped = 256 if dtype == torch.uint8 else 0
        return max(bound * (1.01 if dtype.itemsize == 2 else 1), wrapped, 1), error and error + ROUNDING * bound

    def fresh(self, shape, dtype, may_be_weight=True):
        is_weight = may_be_weight and "n" not in shape and self.random.random() < 0.5
        sizes = "".join(f"{size}, " for size in shape)
        lines = self.program.weights if is_weight else self.program.inputs
        return self.define(
            f"data(({sizes}), '{str(dtype).split('.')[-1]}')", DATA_BOUND, lines=lines, is_weight=is_weight
        )

    def pick(self, condition=lambda x: True, nested=False):
        """A live variable, more often a recent one, with its tensor and its storage."""
        names = [v for v in self.live if isinstance(self.names[v], list) == nested and condition(self.names[v])]
        require(names)
        name = self.random.choice(names[-3:] if self.random.random() < 0.6 else names)
        return name, self.names[name], self.storage(name)

    def partner(self, shape, dtype):
        """A variable that broadcasts to `shape`: an old one if there is one, and sometimes a new one."""
        fits = lambda y: y.ndim <= len(shape) and all(a in (1, b) for a, b in zip(y.shape[::-1], shape[::-1]))
        if self.random.random() < 0.3 or not any(
            not isinstance(self.names[v], list) and fits(self.names[v]) for v in self.live
        ):
            sizes = [self.random.choice((1, size, size)) for size in shape[self.random.randint(0, len(shape)) :]]
            name = self.fresh(["n" if size == self.n else size for size in sizes], dtype)
            return name, self.names[name], self.storage(name)
        return self.pick(fits)

    def dim(self, x):
        require(x.ndim)
        return self.random.randrange(-x.ndim, x.ndim)

    def indices(self, size, count, unique=False):
        require(size)
        return (
            self.random.sample(range(size), min(count, size)) if unique else self.random.choices(range(size), k=count)
        )

    # ---- Statements ----

    def new_input(self):
        rank = self.random.choice((0, 1, 2, 2, 2, 3, 3, 4) if self.scale == "tiny" else (1, 2, 2, 2, 3))
        shape = [self.size() if i < 2 or self.scale != "large" else self.random.randint(2, 5) for i in range(rank)]
        self.random.shuffle(shape)
        if shape and self.random.random() < 0.5:
            shape[0] = "n"
        self.fresh(shape, self.random.choice(DTYPES), may_be_weight=bool(self.live))

    def view(self):
        v, x, storage = self.pick()
        choose, between = self.random.choice, self.random.randint
        d = self.dim(x) if x.ndim else 0
        size = x.size(d) if x.ndim else 0
        lead = ":, " * (d % max(x.ndim, 1))
        factor = choose([f for f in range(1, size + 1) if size % f == 0] or [1])
        forms = [
            f"[{lead}{choose(('', 1, 2, -2))}:{choose(('', -1, size // 2 + 1))}:{choose(('', '', 2, 3))}]",
            f"[{lead}{choose((0, -1, 'k', size // 2))}]",
            f"[{lead}k : k + {max(size - 1, 0)}]",
            f".permute({self.random.sample(range(x.ndim), x.ndim)})",
            f".transpose({d}, -1)",
            f".unsqueeze({d}).expand({[between(2, 3) if i == d % (x.ndim + 1) else -1 for i in range(x.ndim + 1)]})",
            f".unsqueeze({d})",
            ".squeeze()",
            f".unflatten({d}, ({factor}, -1))",
            f".flatten({d})",
            f".reshape({factor}, -1)",
            f".diagonal({between(-1, 1)}, {d}, {d - 1})",
            f".unfold({d}, {between(1, 3)}, {between(1, 3)})",
            f".chunk({between(2, 3)}, {d})[-1]",
            ".contiguous()",
        ]
        if not storage.is_nested and x.numel():
            forms.append(f".as_strided(({between(1, 4)}, {between(1, 4)}), ({between(0, 5)}, {between(1, 3)}))")
        self.define(v + choose(forms))

    def sized(self):
        """Sizes as values, and sizes that depend on data."""
        v, x, a = self.pick()
        d = self.dim(x)
        size, lead = f"{v}.shape[{d}]", ":, " * (d % x.ndim)
        other = self.pick(lambda y: y.ndim)[0]
        forms = [
            (f"{v}[{lead}: ({size} + 1) // 2]",),
            (f"{v}[{lead}{size} // 3 : min({size}, len({other}))]",),
            (f"{v}[{lead}{size} - 1]",),
            (f"{v}.narrow({d}, {size} % 2, {size} // 2 * 2).unflatten({d}, ({size} // 2, 2))",),
            (f"{v}.reshape({size}, -1)",),
            (f"{v}.unsqueeze(0).expand(max(len({other}) // 8, 1), *{v}.shape)",),
            (f"F.pad({v}, (0, -{v}.shape[-1] % 4))",),
            (f"{v}.tril({size} // 2 - 1)",),
            (f"t.arange({v}.shape[-1]) % 3 + t.ones({v}.shape, dtype=t.int64)", 3),
        ]
        if not a.error and x.numel() < 5000:
            forms += [
                (f"{v}[{v} > 0]",),
                (f"({v} > 0).nonzero()", max(x.shape)),
                (f"{v}.flatten()[: ({v} > 1).sum()]",),
                (f"{v}.long().unique()", a.bound),
            ]
        self.define(*self.random.choice(forms))

    def pointwise(self):
        v, x, a = self.pick(lambda x: x.dtype != torch.bool)
        w, y, b = self.partner(x.shape, x.dtype)
        rounded = a.error + b.error
        forms = [
            (f"{v} + {w}", a.bound + b.bound, rounded),
            (f"{w} - {v}", a.bound + b.bound, rounded),
            (f"{v} * {w}", a.bound * b.bound, a.error * b.bound + b.error * a.bound),
            (f"t.maximum({v}, {w})", max(a.bound, b.bound), rounded),
            (f"{v} * s + 1", 2 * a.bound + 1, 2 * a.error),
            (f"{v}.{self.random.choice(('neg', 'abs', 'relu', 'clone'))}()", a.bound, a.error),
            (f"{v}.clamp(0, 4)", 4, a.error),
        ]
        if not a.error:
            targets = DTYPES if not x.is_floating_point() else [d for d in DTYPES if "8" not in d]
            forms += [
                (f"t.where({v} > 0, {w}, {v})", max(a.bound, b.bound), b.error),
                (f"{v} % 5", 5, 0),
                (f"{v}.to(t.{self.random.choice(targets)})", a.bound, 0),
            ]
        if x.dtype in WIDE_FLOATS:
            forms += [(f"{v}.{name}()", 1, a.error + ROUNDING) for name in ("tanh", "sigmoid", "sin")]
            forms.append((f"F.gelu({v})", a.bound, 1.2 * a.error + ROUNDING))
        # Narrow floats round an integer operand first or last, depending on PyTorch's kernel.
        require(x.dtype == y.dtype or all(z.dtype not in (torch.float16, torch.bfloat16) for z in (x, y)))
        self.define(*self.random.choice(forms))

    def reduce(self):
        v, x, a = self.pick(lambda x: x.dtype.itemsize != 2)
        d, keep = self.dim(x), self.random.random() < 0.4
        size = x.size(d)
        spread = a.error and size * (a.error + ROUNDING * a.bound)
        forms = [
            (f"{v}.sum({d}, keepdim={keep})", size * a.bound, spread),
            (f"{v}.cumsum({d})", size * a.bound, spread),
            (f"{v}.amax({d}, keepdim={keep})", a.bound, a.error),
        ]
        if not a.error:
            forms += [
                (f"{v}.sum()", x.numel() * a.bound),
                (f"{v}.argmin({d})", size),
                (f"{v}.sort({d}).values", a.bound),
            ]
        if x.dtype in WIDE_FLOATS and size > 3:
            forms.append((f"{v}.mean({d}, keepdim={keep})", a.bound, a.error + ROUNDING * a.bound))
            forms.append((f"{v}.softmax({d})", 1, 2 * a.error + 4 * ROUNDING))
        self.define(*self.random.choice(forms))

    def product(self):
        v, x, a = self.pick(lambda x: x.ndim and (x.dtype in WIDE_FLOATS or x.dtype == torch.int64))
        inner, columns = x.size(-1), self.size()
        require(x.numel() * columns < 5e7)
        form = self.random.choice(("{v} @ {w}", "F.linear({v}, {w})", "{v} @ {w}.mT"))
        if "mT" in form:
            w = self.pick(lambda y: y.ndim > 1 and y.size(-1) == inner and y.dtype == x.dtype)[0]
            require(x.numel() * self.names[w].numel() < 5e7 * max(inner, 1))
        else:
            w = self.fresh((columns, inner) if "linear" in form else (inner, columns), x.dtype)
        b = self.storage(w)
        error = inner * (a.error * b.bound + b.error * a.bound)
        self.define(form.format(v=v, w=w), inner * a.bound * b.bound, error)

    def rearrange(self):
        v, x, a = self.pick()
        d = self.dim(x)
        picks = self.indices(x.size(d), self.random.randint(1, 6))
        w, y, b = self.pick(lambda y: y.shape == x.shape and y.dtype == x.dtype)
        both = max(a.bound, b.bound), max(a.error, b.error)
        forms = [
            (f"{v}.index_select({d}, ints({picks}))",),
            (f"{v}.flip({d})",),
            (f"{v}.tril()",),
            (f"F.pad({v}, (1, 2))",),
            (f"t.cat([{v}, {w}], {d})", *both),
            (f"t.stack([{w}, {v}], {d})", *both),
        ]
        if not b.error:
            forms.append((f"{v}.gather({d}, {w}.long() % {v}.size({d}))",))
        self.define(*self.random.choice(forms))

    def write(self):
        v, x, a = self.pick(lambda x: not may_overlap_itself(x))
        w, y, b = self.partner(x.shape, x.dtype)
        require(not a.is_weight and (x.dtype == y.dtype or (x.dtype in WIDE_FLOATS and y.dtype.itemsize != 2)))
        larger = max(a.bound, b.bound), max(a.error, b.error)
        forms = [
            (f"{v}.copy_(old({w}))", *larger),
            (f"{v}.add_(old({w}))", a.bound + b.bound, a.error + b.error),
            (f"{v}.mul_(old({w}))", a.bound * b.bound, a.error * b.bound + b.error * a.bound),
            (f"{v}.fill_({self.random.choice((0, 2, 's * s'))})", max(a.bound, 4), a.error),
            (f"{v}.mul_(s * s)", 4 * a.bound, 4 * a.error),
        ]
        if not b.error:
            forms.append((f"{v}.masked_fill_({w} > 0, 1)", a.bound, a.error))
        if x.numel() and x.ndim and x.dtype == y.dtype:
            d = self.dim(x)
            lead = ":, " * (d % x.ndim)
            unique, any_ = self.indices(x.size(d), 3, unique=True), self.indices(x.size(d), min(3, x.size(d)))
            source = f"old({w}.expand_as({v}).narrow({d}, 0, {len(unique)}))"
            forms.append((f"{v}.index_copy_({d}, ints({unique}), {source})", *larger))
            forms.append((f"{v}[{lead}1:] = old({v}[{lead}:-1])", a.bound, a.error))
            if x.dtype.itemsize != 2:
                forms.append(
                    (f"{v}.index_add_({d}, ints({any_}), {source})", a.bound + 3 * b.bound, a.error + 3 * b.error)
                )
        statement, bound, error = self.random.choice(forms)
        bounds = self.bounds_in(x.dtype, bound, error)
        exec(statement, self.names)
        a.bound, a.error = bounds
        self.program.body.append(statement)

    def step_function(self, x, carry, other):
        """An expression of a carry and another tensor that has the carry's type, and how much it can add to it."""
        w, y, b = self.partner(x.shape, x.dtype)
        require(y.dtype == x.dtype and not b.error)
        forms = [
            f"{carry} + {other}",
            f"t.maximum({carry} - {w}, {other} * s)",
            f"t.where({other} > {w}, {carry}, {w} - {carry})",
            f"C.cond({carry}.sum() > k, lambda c: c - {other}, lambda c: {w}.abs() - c, ({carry},))",
            f"C.scan(lambda c, _: (c - {w}, None), {carry}, length=2)[0]",
        ]
        if x.ndim:
            forms += [f"{carry}.flip(-1) + {other}", f"{carry}.amax(0, keepdim=True) - {other}"]
            forms.append(f"t.cat([{carry}[1:], {other}[:1]])")
        return self.random.choice(forms), b.bound

    def exact_variable(self):
        v, x, a = self.pick(lambda x: x.dtype in (*WIDE_FLOATS, torch.int32, torch.int64) and x.numel() < 50_000)
        require(not a.error)
        return v, x, a

    def scan(self):
        v, x, a = self.exact_variable()
        require(x.ndim and len(x))
        step, added = self.step_function(x[0], "c", "x")
        bound = (2 * len(x) + 1) * (a.bound + added)
        require(bound * x[0].numel() < exact_limit(x.dtype))
        call = f"C.scan(lambda c, x: ({step}, c - x), {v}[-1], {v}, reverse={self.random.random() < 0.3})"
        self.define(f"{call}[{self.random.randrange(2)}].clone(memory_format=t.contiguous_format)", bound + a.bound)

    def while_loop(self):
        v, x, a = self.exact_variable()
        step, added = self.step_function(x, "c", v)
        bound = 7 * (a.bound + added)
        require(bound * x.numel() < exact_limit(x.dtype))
        loop = f"lambda c, i: (i < k + 2) & (c.sum() != 1), lambda c, i: ({step}, i + 1), ({v}, ints(0))"
        self.define(
            f"C.while_loop({loop})[0].clone(memory_format=t.contiguous_format)",
            bound,
        )

    def branch(self):
        v, x, a = self.exact_variable()
        (yes, first), (no, second) = self.step_function(x, "c", v), self.step_function(x, v, "c")
        bound = 2 * (a.bound + first + second)
        require(bound * x.numel() < exact_limit(x.dtype))
        forms = [
            f"C.cond({v}.sum() > s, lambda c: {yes}, lambda c: {no}, ({v},))",
            f"C.checkpoint(lambda c: {yes}, {v})",
        ]
        self.define(self.random.choice(forms) + ".clone(memory_format=t.contiguous_format)", bound)

    def nested(self):
        require(not self.program.is_saved)
        if self.random.random() < 0.2 or not any(isinstance(self.names[v], list) for v in self.live):
            lengths = ", ".join(str(self.random.choice(("n", self.size()))) for _ in range(self.random.randint(1, 4)))
            self.define(f"ragged([{lengths}], {self.size() + 1})", DATA_BOUND, lines=self.program.inputs)
            return
        v, parts, a = self.pick(nested=True)
        width, longest = parts[0].size(1), max(len(part) for part in parts)
        form = self.random.randrange(8)
        if form == 0:
            w = self.fresh((self.size() + 1, width), "float32")
            b = self.storage(w)
            self.define(f"each(lambda x: F.linear(x, {w}), {v})", width * a.bound * b.bound, width * a.error * b.bound)
        elif form == 1:
            w = self.fresh((width,), "float32")
            self.define(f"each(lambda x: x.relu() + {w}, {v})", a.bound + DATA_BOUND, a.error)
        elif form == 2:
            terms = width * longest * a.bound**2
            self.define(f"each(lambda x: x @ x.mT @ x, {v})", terms * a.bound, 3 * terms * a.error)
        elif form == 3:
            self.define(
                f"each(lambda x: x.softmax({self.random.choice((-1, -2))}), {v})", 1, 2 * a.error + 4 * ROUNDING
            )
        elif form == 4:
            self.define(f"dense(each(lambda x: x.sum(-2), {v}))", longest * a.bound, longest * a.error)
        elif form == 5:
            self.define(f"each(lambda x: x[..., ::2], {v})")
        elif form == 6:
            self.define(f"{v}[{self.random.randrange(len(parts))}]")
        else:
            a.bound, a.error = self.bounds_in(torch.float32, a.bound + 2, a.error)
            self.program.body.append(f"each(lambda x: x.add_(s), {v})")

    def observe(self, name):
        value = f"list({name})" if isinstance(self.names[name], list) else name
        return f"seen.append(({self.storage(name).error:.2g}, {value}))"

    def read(self):
        require(not self.program.is_compiled and not self.program.is_saved)
        v, _, storage = self.pick()
        read = f"seen.append(({storage.error:.2g}, {v}.double().numpy().copy()))"
        self.program.body.append(self.random.choice((read, "sync()")))

    def forget(self):
        """Only live tensors are computed, so forgetting one lets it be fused away."""
        require(len(self.live) > 2)
        name = self.live.pop(self.random.randrange(len(self.live) - 1))
        if not any(line.startswith(f"{name} =") for line in self.program.weights):
            self.program.body.append(f"del {name}")

    def attempt(self, step):
        with contextlib.suppress(Rejected, *REFUSALS):
            step()

    def generate(self):
        while not self.live:
            self.attempt(self.new_input)
        weights = {
            self.new_input: 1,
            self.view: 6,
            self.sized: 3,
            self.pointwise: 6,
            self.reduce: 3,
            self.product: 3,
            self.rearrange: 2,
        }
        weights |= {self.write: 5, self.read: 1, self.forget: 9, self.nested: self.random.choice((0, 0, 0, 12))}
        weights |= dict.fromkeys((self.scan, self.while_loop, self.branch), self.random.choice((0, 0, 3)))
        for step in self.random.choices(list(weights), list(weights.values()), k=self.random.randint(8, 45)):
            self.attempt(step)
        self.program.body += [self.observe(name) for name in self.live]
        return self.program


def generate(seed):
    return Generator(seed).generate()
