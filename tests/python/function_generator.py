"""Random small Python functions over numbers, containers, objects and shared arrays, and changing calls of them.

A case is the source of a module. Its `f` is the function, and its `turns` generator changes some state and then yields
the arguments of the next call. Tensors hold small multiples of a quarter in float64, and no op on them rounds in a way
that fusion could change by more than the last bits.
"""

import random

TURNS = 16

PRELUDE = """
import collections, contextlib, dataclasses, enum, functools, math, random, types
import numpy as np
import lazuli as lz

def vector(*values):
    return lz.tensor(values, dtype=lz.float64)

def table(count):
    return lz.arange(4.0 * count, dtype=lz.float64).view(count, 4)

Pair = collections.namedtuple("Pair", "left right")
Mode = enum.Enum("Mode", "FAST SLOW")

@dataclasses.dataclass
class Config:
    rate: float = 0.5
    depth: int = 2
    mode: Mode = Mode.FAST

class Slots:
    __slots__ = ("count", "tensor")
    def __init__(self, count, tensor):
        self.count, self.tensor = count, tensor

class Layer:
    gain = 2
    def __init__(self, weight):
        self.weight, self.steps, self.training, self.history = weight, 0, True, []
    def __call__(self, x):
        return x * self.weight if self.training else x - self.gain
    @property
    def scale(self):
        return self.gain * (self.steps + 1)
    @scale.setter
    def scale(self, value):
        self.steps = value
    @classmethod
    def shifted(cls, x, by=1):
        return x + cls.gain * by
    @functools.cached_property
    def table(self):
        return self.weight * 2

class Counted(Layer):
    def __call__(self, x):
        self.steps += 1
        return super().__call__(x) + self.steps

class Box:
    def __init__(self, item):
        self.item = item
    def __add__(self, other):
        return Box(self.item + other + SHIFT)
    def __len__(self):
        return DEPTH
    def __getitem__(self, i):
        return self.item * i
    def __iter__(self):
        yield from (self.item + i for i in range(DEPTH))

def make_counter():
    count, total = 0, vector(0, 0, 0, 0)
    def tick(x):
        nonlocal count, total
        count += 1
        total = total + x
        return total * 0.25 + count
    return tick, lambda: (count, total)

def helper(x, by=3, *, extra=[0]):
    extra[0] += 1
    return x * by + SHIFT + extra[0]

def halves(x):
    for i in range(DEPTH):
        yield x * 0.5 ** i

@contextlib.contextmanager
def evaluating(layer):
    was, layer.training = layer.training, False
    try:
        yield layer
    finally:
        layer.training = was

SHIFT, DEPTH, NAME, CALLS = 1.5, 2, "a", 0
WEIGHT, CACHE = vector(1, 2, 3, 4), lz.zeros(8, 4, dtype=lz.float64)
ARRAY = np.arange(8.0)
BIASES = (WEIGHT, vector(0, 0, 1, 1), 2)
HALF = ARRAY[4:]
SHARED = lz.from_numpy(ARRAY)[2:6]
LAYER, OTHER = Layer(vector(2, 1, 0, -1)), Counted(vector(1, 1, 2, 2))
SLOTS, CONFIG, SPACE = Slots(0, vector(1, 0, 1, 0)), Config(), types.SimpleNamespace(value=1)
LOG, TABLE, SEEN = [], {"a": 1, "b": 2.5, 1: 3}, set()
TOTALS, RECENT = collections.defaultdict(float), collections.deque(maxlen=3)
ORDERED = collections.OrderedDict(a=1, b=2)
STATE, ITEMS = {"step": 0, "mean": vector(0, 0, 0, 0)}, [1, 2.0, 3]
TICK, COUNTER = make_counter()
PARTIAL, METHOD = functools.partial(helper, by=2), LAYER.__call__
RANDOM = random.Random(0)

def everything():
    return [SHIFT, DEPTH, NAME, CALLS, WEIGHT, CACHE, SHARED, ARRAY, LAYER, OTHER, SLOTS, CONFIG, SPACE, LOG, TABLE,
            SEEN, TOTALS, RECENT, ORDERED, STATE, ITEMS, COUNTER(), Layer.gain, helper.__kwdefaults__,
            RANDOM.getstate()[1][-1]]
"""

# In a form, each capital letter after a $ is filled with a random expression of that sort: Tensor, Integer, Float,
# Number, Condition, String, Object (a layer) or Value.
FORMS = {
    "T": """BIASES[1] ; x ; y ; u ; u ; WEIGHT ; SHARED ; $O.weight ; SLOTS.tensor ; state["mean"] ;
        CACHE[i % 8] ; $O.table
        --- ($T + $N) ; ($N * $T) ; ($N - $T) ; ($T - $T) ; ($T / 4) ; $T.clamp(min=$F) ; $O($T) ; helper($T) ;
        TICK($T) ; helper($T, $N) ; PARTIAL($T) ; METHOD($T) ; Layer.shifted($T, by=$N) ; CACHE[$I % 8] ;
        CACHE[: $I % 8 + 1].sum(0) ; ($T if $C else $T) ; sum(halves($T)) ; sum(Box($T)) ; (Box($T) + $N).item ;
        Box($T)[$I] ; $T.add($T, alpha=$F) ; lz.stack([$T + k for k in range($I % 3 + 1)]).sum(0) ;
        $T.view(2, 2).max($I % 2)[0].repeat(2) ; Pair($T, $N).left ; lz.full((4,), $F, dtype=lz.float64) ;
        lz.where($T > $N, $T, $F) ; (lambda a, b=$N: a + b + n)($T) ;
        lz.func.grad(lambda a: (a * a * $N).sum())($T) ; lz.vmap(lambda a: a + $N)($T) ; ($T + lz.tensor($I)) ;
        ($T + lz.from_numpy(ARRAY)[:4]) ; ($T + HALF) ; lz.tensor(HALF) ; lz.as_tensor(HALF) ;
        functools.reduce(lz.add, [$T, $T]) ; ($T.clamp(-2, 2) ** ($I % 4)) ; (lz.arange($I % 4 + 1).sum() + $T) ;
        state.setdefault("lazy", vector(1, 1, 1, 1)) ; $T.flip(0) ; $T.contiguous() ; $T.double() ; (-$T) ;
        (rows.sum(0) * $I) ; rows[$I] ; rows[: $I].sum(0) ; rows.view(len(rows), 2, 2).sum(0).flatten() ;
        lz.ones($I % 5, 4, dtype=lz.float64).sum(0) ; rows.repeat(abs($I) % 3, 1)[-1] ; (rows[rows > $F].sum() + $T) ;
        rows[: (rows[:, 0] > 4).sum()].sum(0)""",
    "I": """i ; i ; j ; 0 ; 1 ; 3 ; -2 ; DEPTH ; CALLS ; $O.steps ; SLOTS.count ; config.depth ; state["step"] ;
        len(LOG) ; len(items) ; len(RECENT) ; SPACE.value ; $O.scale ; x.shape[0] ; len(rows) ; rows.shape[0] ;
        rows.numel() ; rows[1:].size(0) ; len(rows[rows[:, 1] > 5])
        --- ($I + $I) ; ($I - $I) ; ($I * 2) ; ($I // 3) ; ($I % 5) ; (7 // $I) ; abs($I) ; min($I, $I) ;
        len($S) ; int($C) ; ($I if $C else $I) ; divmod($I, 3)[1] ; round($F) ; math.floor($F) ; ($I & 3) ;
        (2 ** 70 * $I // 2 ** 69) ; {1: 5, 2: 7}.get($N, 1) ; len(Box(0)) ; (1, 2, 4)[$I % 3] ;
        CACHE[: $I % 8].shape[$I % 2] ; sum(k for k in range($I % 4)) ; len(state) ;
        math.ceil($I / 3) ; int($I / 2) ; ($I * len(rows)) ; max($I, len(rows), 3) ; (len(rows) ** 2)""",
    "F": """r ; r ; 0.25 ; -1.5 ; SHIFT ; config.rate ; TOTALS[$S] ; CONFIG.rate
        --- ($F * 0.5) ; ($F + $I) ; ($I / 4) ; math.sqrt(abs($F)) ; math.sqrt(1 - 0.5 ** (i + 1)) ; float($N) ;
        (1 / $F) ; max($F, $F) ; (-$F) ; math.copysign(1, $F) ; float(np.sqrt(abs($I))) ;
        sum([0.1, $F, 0.2, 0.3]) ; math.log($F) ; ($F / len(rows)) ; (len(rows) ** -0.5) ; math.sqrt($I)""",
    "N": """n ; n ; $I ; $F ; flag ; items[0] ; TABLE["a"] ; ORDERED["a"] ; Layer.gain
        --- $I ; $F ; (10 ** -($I % 3)) ; TABLE.get($S, 0) ; TABLE[$S] ; items[$I] ; max($N, $N) ; sum(items) ;
        ($N + $N) ; sorted(items)[0] ; getattr(SPACE, $S, 4) ; next(iter(ORDERED.values())) ; ($N or $N) ; +$N""",
    "C": """flag ; (flag is True) ; $O.training ; (x is y) ; (layer is LAYER) ; (state is STATE) ;
        ("lazy" in state) ; (config.mode is Mode.FAST) ; hasattr($O, "extra") ; (config == CONFIG) ; bool(LOG) ;
        (items is ITEMS)
        --- ($N > $N) ; ($I == $I) ; (not $C) ; ($C and $C) ; ($C or $C) ; isinstance($V, int) ;
        (type($N) is float) ; ($N in (1, 2.5, True)) ; ($S in TABLE) ; ($I in SEEN) ; math.isnan($F) ;
        ($S == "a") ; isinstance($V, (list, lz.Tensor)) ; ($V is None) ; (0 < $I < 4) ; ($N in items) ;
        any(k > $I for k in items) ; ($O in [OTHER, None])""",
    "S": """NAME ; name ; "a" ; "b" ; config.mode.name
        --- str($N) ; f"{i}{j + 1}" ; f"k{r:.1f}" ; ("%d" % $I) ; repr(items) ; ($S + $S) ; $S.upper() ;
        type($V).__name__ ; "{}".format($N) ; ",".join(map(str, items)) ; repr(TABLE.get($S)) ;
        f"{Pair(n, name)}" ; ("%s %r" % (Pair($N, 1), items)) ; "{} {a}".format(config.mode, a=Pair(1, $F))""",
    "O": "layer ; layer ; LAYER ; OTHER",
    "V": """$T ; $T ; $N ; $S ; $C ; None ; $O ; items ; state ; config ; n ; rows.shape
        --- ($V, $V) ; [$V, $V] ; {"k": $V, $S: $V} ; Pair($V, $V) ; Slots($I, $T) ; Config($F, $I) ; Layer($T) ;
        [*items, $V] ; dict(state) ; {k: v for k, v in TABLE.items()} ; collections.OrderedDict(z=$V) ;
        $T.sort() ; list(RECENT) ; dataclasses.replace(config, rate=$F) ; [(w := [$V]), w] ;
        list(zip(items, halves($T))) ; {$I % 3} ; vars(SPACE)""",
}

STATEMENTS = """u = $T ; u = $T ; u = u + $T ; j = $I ; j += 1 ; n += 1 ; i += 1 ; r = $F ; x += $N ;
    y.mul_(0.5) ; SHARED.add_($F) ; WEIGHT.sub_(0.25) ; CACHE[$I % 8] = $T * 1 ; CACHE[i % 8, 1] = $N ;
    x[$I] = $F ; state["step"] += 1 ; state["mean"] = $T * 0.5 ; state[$S] = $V ; state.pop("lazy", None) ;
    state.update(last=$N) ; state.pop($S, 0) ; $O.steps += 1 ; $O.weight = $T * 0.25 ; $O.training = $C ;
    $O.extra = $V ; vars($O).pop("extra", None) ; $O.history.append($V) ; $O.scale = $I ; SLOTS.count += 1 ;
    SLOTS.tensor = $T ; config.rate = $F ; config.depth += 1 ; SPACE.value = $I ; Layer.gain = $I ; CALLS += 1 ;
    SHIFT = $F ; NAME = $S[:3] ; LOG.append($V) ; LOG.clear() ; items.append($N) ; items[0] = $N ;
    items.reverse() ; items += [$I] ; items.pop() ; items.sort() ; TABLE[$S] = $N ; TOTALS[$S] += $F ;
    RECENT.append($N) ; RECENT.appendleft($T) ; ORDERED.move_to_end("a") ; ORDERED["c"] = $I ; j, r = $I, $F ;
    j, *w = $I, $V, $V ; setattr(SPACE, "b", $N) ; assert $C, $S"""
UNTRACEABLE = """r = RANDOM.random() ; r = float(x[0]) ; SEEN.add($I) ; ARRAY[$I % 8] += 1 ; print($N) ;
    u = u[u > -1e300].sum() + u ; x.unsqueeze_(0).squeeze_(0) ; LOG.append(lambda: i) ; del state["lazy"] ;
    del $O.extra"""
BLOCKS = [
    ("if $C:",),
    ("if $C:", "else:"),
    ("for k in range($I % 3):",),
    ("for k in list(items)[:2]:",),
    ("with evaluating($O):",),
    ("try:", "except (KeyError, IndexError, ZeroDivisionError, ValueError, AttributeError, AssertionError):"),
    ("try:", "finally:"),
]

ARGUMENTS = {
    "x": ["vector(1, 2, 3, turn)", "kept", "WEIGHT", "SHARED", "lz.from_numpy(ARRAY)[1:5]", "CACHE[turn % 8]"],
    "y": ["vector(turn, 0, 1, -1)", "x", "kept", "x.alias()", "lz.from_numpy(np.ones(4))"],
    "rows": ["table(turn + 2)", "table(turn % 4)", "table(9 - turn % 7)[1:]", "table(3)", "CACHE[: turn % 8]"],
    "i": ["turn", "turn", "turn % 3", "2", "3 - turn"],
    "r": ["0.5", "turn / 4", "1 - turn / 2", "0.0", "-0.0", "float('nan')", "np.float64(turn)"],
    "n": ["1", "turn", "1.0", "True", "turn * 0.5", "2.5", "np.int64(turn)", "np.float32(0.5)", "2 ** 65"],
    "flag": ["True", "False", "turn % 2 == 0", "1"],
    "name": ["'a'", "'b'", "f'n{turn}'"],
    "layer": ["LAYER", "OTHER", "own", "Layer(vector(turn, 1, 1, 1))"],
    "state": ["STATE", "own_state", "{'step': turn, 'mean': x}"],
    "items": ["ITEMS", "[turn, 2]", "[0.5] * (turn % 3 + 1)"],
    "config": ["CONFIG", "Config(turn / 2)", "Config(depth=turn, mode=Mode.SLOW)"],
}
CHANGES = """BIASES = (kept, BIASES[0], turn) ;
    SHIFT = turn / 2 ; DEPTH = turn % 3 + 1 ; NAME = "b" ; WEIGHT = WEIGHT + 1 ; WEIGHT.add_(1) ;
    ARRAY[3] += 1 ; Layer.gain = turn ; LAYER.training = not LAYER.training ;
    LAYER.weight = vector(turn, 2, 2, 2) ; LAYER.gain = 5 ; OTHER.weight = LAYER.weight ; CONFIG.rate /= 2 ;
    CONFIG.mode = Mode.SLOW ; TABLE["a"] = turn ; STATE.pop("lazy", None) ; ITEMS.append(turn) ; LOG.clear() ;
    SLOTS.count = 7 ; SPACE.a = turn ; SEEN.add(turn) ; helper.__defaults__ = (turn,) ; METHOD = OTHER.__call__ ;
    LAYER.extra = 1 ; PARTIAL = functools.partial(helper, by=turn) ;
    Layer.shifted = classmethod(lambda cls, x, by=0: x - by) ; ORDERED["a"] += 1 ;
    helper = lambda x, by=1, *, extra=0: x - by ; OTHER.history = LOG ; OTHER.__dict__ = LAYER.__dict__ ;
    TICK(kept)"""


def _split(forms):
    return [form.strip() for form in forms.split(" ;")]


class Case:
    def __init__(self, seed, turns=TURNS):
        self.random = r = random.Random(seed)
        self.statements = _split(STATEMENTS) + (_split(UNTRACEABLE) * 2 if r.random() < 0.15 else [])
        body = [
            "global CALLS, SHIFT, NAME",
            "u, j = x * 1, 1",
            *self.block(r.randint(1, 5), 2),
            self.fill("return u, $V", 3),
        ]
        self.source = "\n    ".join([f"def f({', '.join(ARGUMENTS)}):", *body]) + "\n\n" + self.turns(turns)

    def fill(self, form, depth):
        first, *rest = form.split("$")
        return first + "".join(self.expression(part[0], depth) + part[1:] for part in rest)

    def expression(self, sort, depth):
        simple, _, compound = FORMS[sort].partition("---")
        is_compound = compound and depth > 0 and self.random.random() < 0.6
        return self.fill(self.random.choice(_split(compound if is_compound else simple)), depth - 1)

    def block(self, count, nesting):
        lines = []
        for _ in range(count):
            if nesting and self.random.random() < 0.25:
                for head in self.random.choice(BLOCKS):
                    lines += [self.fill(head, 2), *("    " + line for line in self.block(2, nesting - 1))]
            else:
                lines.append(self.fill(self.random.choice(self.statements), 2))
        return lines

    def turns(self, count):
        """Most of a call is like the one before it, since a stale trace shows only where its guards are nearly met."""
        r = self.random
        chosen = {name: r.choice(forms[:3] if r.random() < 0.7 else forms) for name, forms in ARGUMENTS.items()}
        lines = [
            "global SHIFT, DEPTH, NAME, WEIGHT, METHOD, PARTIAL, BIASES, helper",
            "kept, own = vector(4, 3, 2, 1), Counted(vector(0, 1, 0, 1))",
            "own_state = {'step': 0, 'mean': vector(1, 1, 1, 1)}",
        ]
        for turn in range(count):
            lines.append(f"turn = {turn}")
            if r.random() < 0.4:
                name = r.choice(list(ARGUMENTS))
                chosen[name] = r.choice(ARGUMENTS[name])
            if r.random() < 0.5:
                lines += r.sample(_split(CHANGES), 2)
            lines += [f"x = {chosen['x']}", f"yield ({', '.join(['x', *list(chosen.values())[1:]])})"]
        return "\n    ".join(["def turns():", *lines]) + "\n"
