"""One table of cases for every op in lazuli.h. test_ops.py runs each against PyTorch.

A case names the header's ops that it reaches, and gives `call(t, *operands)`, where `t` is torch or lazuli, and its
operands. Alternatives are separated by "|", and the first is also run in every dtype. An operand is:

    3,4      a tensor of that shape, in the dtype under test; "-" is 0-d
    *        the same, in each of ANY_SHAPE
    n,4      a nested tensor: each letter is a size that differs between components
    p:3,4    positive values; "s" is inside (-1, 1), "o" is near 1 or -1, "z" is not zero, and "m" is a bool mask
    i5:3,4   int64 indices below 5; with "u5", they are unique along the last dimension

Cases with nested operands count dimensions from the end, so that one call serves the whole and each component.
"""

import operator
from collections.abc import Callable
from dataclasses import dataclass

INTEGERS = ("int64", "uint8", "int8", "int16", "int32")
FLOATS = ("float32", "float16", "bfloat16", "float64")
COMPLEX = ("complex64", "complex128")
INEXACT = FLOATS + COMPLEX
NUMBERS = INEXACT + INTEGERS
REAL = FLOATS + INTEGERS + ("bool",)
BITS = INTEGERS + ("bool",)
ALL = NUMBERS + ("bool",)

ANY_SHAPE = (
    "3,37",
    "-",
    "5",
    "0",
    "2,0,3",
    "1,4,1",
    "2,3,4,5",
    "2,1,3,1,2",
    "2,2,1,2,1,3",
    "1,2,1,2,1,2,3",
    "2,1,2,2,1,2,2,3",
)


@dataclass(frozen=True)
class Case:
    ops: str
    call: Callable
    operands: str = ""
    dtypes: tuple = ALL
    label: str = ""
    writes: bool = False  # to its first operand
    is_view: bool = False  # so the offset, and the strides of size-1 dimensions, are compared too
    strides: bool = True  # False where PyTorch's depend on which of its kernels it picks
    edges: bool = False  # also run on NaN, infinities, zeros and the dtype's extremes
    transforms: bool = True  # False where the call depends on more than its operands' values

    @property
    def name(self):
        return self.ops.split()[0] + (f"[{self.label}]" if self.label else "")


CASES = []


def case(*args, **options):
    CASES.append(Case(*args, **options))


def function(name, *args, **options):
    return lambda t, *xs: getattr(t, name)(*xs, *args, **options)


def method(name, *args, **options):
    return lambda t, x, *rest: getattr(x, name)(*rest, *args, **options)


def layer(name, *args, **options):
    return lambda t, *xs: getattr(t.nn.functional, name)(*xs, *args, **options)


def F(t):
    return t.nn.functional


def either(on_lazuli, on_torch):
    return lambda t, *xs: (on_torch if t.__name__ == "torch" else on_lazuli)(t, *xs)


# ---- Factories. Those with no operand of their own take one for its dtype. ----


def shaped(name):
    return lambda t, x: getattr(t, name)(x.shape, dtype=x.dtype)


def layout_only(make):
    return lambda t, x: make(t, x).zero_()


def moments(make):
    """Random numbers differ from PyTorch's, but their mean and spread do not."""

    def call(t, x):
        draws = make(t, x.new_zeros((40_000,))).double()
        return (draws.mean() * 10).round() + 0.0, (draws.std() * 10).round(), make(t, x).zero_()

    return call


case("empty", layout_only(shaped("empty")), "*")
case("zeros", shaped("zeros"), "*")
case("ones", shaped("ones"), "*")
case("full", lambda t, x: t.full(x.shape, 3, dtype=x.dtype), "*")
case("full", lambda t: [t.full((2, 3), v) for v in (True, 7, 0.1, 2j)], label="inferred")
case("empty_like", layout_only(function("empty_like")), "* | n,4")
case("zeros_like", function("zeros_like"), "* | n,4")
case("ones_like", lambda t, x: t.ones_like(x, dtype=t.int16, memory_format=t.contiguous_format), "* | n,4")
case("full_like", function("full_like", 2.5), "* | n,m")
case("new_empty", layout_only(method("new_empty", (2, 3))), "4")
case("new_zeros", method("new_zeros", (2, 0, 3)), "4")
case("new_ones", method("new_ones", ()), "4")
case("new_full", method("new_full", (3, 2), 5), "4")
case("arange", lambda t, x: [t.arange(*a, dtype=x.dtype) for a in ((7,), (2, 40, 3), (9, 1, -2), (0,))], "1", REAL[:-1])
case(
    "arange", lambda t: (t.arange(5), t.arange(0, 1, 0.1), t.arange(2.0), t.arange(2**53, 2**53 + 3)), label="inferred"
)
case("eye", lambda t, x: [t.eye(*size, dtype=x.dtype) for size in ((3,), (2, 5), (4, 1), (0,))], "1")
case("linspace", lambda t, x: [t.linspace(2, 50, n, dtype=x.dtype) for n in (0, 1, 2, 7, 25)], "1", NUMBERS)
case("linspace", lambda t, a, b: t.linspace(a, b, 6), "- -", FLOATS, "tensors", transforms=False)
case("logspace", lambda t, x: [t.logspace(0, 4, n, 2.0, dtype=x.dtype) for n in (0, 1, 2, 5)], "1", NUMBERS)
case("logspace", lambda t: [t.logspace(0.7, 2.9, n, dtype=t.int64) for n in (1, 3)], label="truncated ends")
case("logspace", lambda t, a: t.logspace(a, 1.0, 6), "-", FLOATS, "tensors", transforms=False)
for name in ("rand", "randn"):
    case(name, moments(shaped(name)), "3,4", FLOATS, transforms=False)
    case(f"{name}_like", moments(function(f"{name}_like")), "3,4", FLOATS, transforms=False)

# ---- Views ----


def view(ops, call, operands, *args, **options):
    case(ops, call, operands, *args, is_view=True, **options)


view("alias", lambda t, x: x[...], "* | n,m")
view("detach", method("detach"), "* | n,4")
view("as_strided", method("as_strided", (2, 2, 2), (1, 2, 0)), "4,6", transforms=False)
view("as_strided", lambda t, x: (x * 1).contiguous().as_strided((3, 3), (5, 2)), "4,6", label="of a result")
view("as_strided", method("as_strided", (3,), (2,), 1), "4,6", label="offset", transforms=False)
view("narrow", lambda t, x: (x.narrow(-1, 1, 2), x.narrow(-1, -1, 1), x.narrow(-1, 2, 0)), "* | n,4")
view("select", lambda t, x: (x.select(-1, 0), x.select(-1, -1)), "* | n,4 | n,3,m,2")
view("slice", lambda t, x: (x[..., 1:], x[..., ::2], x[..., -2:99], x[..., 3:1], x[..., -99:-1:3]), "* | n,7")
view("narrow_at", lambda t, x: x.narrow(-1, t.tensor(1), 2), "3,4")
view("select_at", lambda t, x: (x[t.tensor(1)], x[:, t.tensor(-1)]), "3,4")
view("slice_at", lambda t, x: (x[t.tensor(1) :], x[:, : t.tensor(-1) : 2], x[t.tensor(2) : 99]), "3,4")
view("permute", lambda t, x: x.permute([(d + 1) % x.ndim for d in range(x.ndim)]), "*")
view("transpose", method("transpose", 0, -1), "*")
view("transpose", method("transpose", -1, -2), "3,4 | n,4 | n,m | n,2,3", label="last")
view("movedim", lambda t, x: (x.movedim(0, -1), x.movedim((0, 1), (2, 0))), "2,3,4 | 2,0,4,1")
view("expand", lambda t, x: x.expand(2, *[-1 if n != 1 else 3 for n in x.shape]), "*")
view("squeeze", lambda t, x: (x.squeeze(), x.squeeze(-1), x.squeeze(0)), "*")
view("squeeze", method("squeeze", (-1, -2)), "3,2,1 | n,2,1", label="dims")
view("squeeze", lambda t, x: (x.squeeze(()), x.squeeze([])), "1,3 | -", label="no dims")
view("unsqueeze", lambda t, x: (x.unsqueeze(0), x.unsqueeze(-1)), "*")
view("unsqueeze", method("unsqueeze", -1), "3 | n,4", label="last")
view("view", lambda t, x: x.view(2, 2, 3, 2), "4,6 | 24", transforms=False)
view("view", lambda t, x: x.clone(memory_format=t.contiguous_format).view(-1, 8), "4,6 | 2,3,4 | 0,8", label="merging")
view("unflatten", method("unflatten", -1, (2, -1)), "3,6 | 4 | 0,2 | n,6")
view("diagonal", lambda t, x: (x.diagonal(), x.diagonal(1, -1, 0), x.diagonal(-2), x.diagonal(9)), "3,4 | 4,2,3 | 0,3")
view("unfold", lambda t, x: (x.unfold(-1, 3, 2), x.unfold(0, 1, 1), x.unfold(-1, 2, 3)), "3,8 | 3 | 2,2,5")
view("view_dtype", lambda t, x: x.view(t.int32), "3,4 | 2,0,3 | -", dtypes=("float32", "int32"), transforms=False)
view("real", function("real"), "*")
view("imag", function("imag"), "*", COMPLEX)
view("conj", function("conj"), "*")
case("conj", lambda t, x: (x.conj() * x, x.conj().imag + 1, x.conj().conj()), "*", COMPLEX, "read")
view("split", method("split", 2, -1), "* | n,5")
view("split_with_sizes", method("split", [1, 0, 3], -1), "3,4 | 4 | n,4")
view("chunk", method("chunk", 3, -1), "* | n,7")
view("unbind", method("unbind", -1), "*")
view("as_strided_", lambda t, x: x.detach().as_strided_((2, 2), (1, 2)), "4,6", transforms=False)
for name, args in {"squeeze": (), "unsqueeze": (-1,), "transpose": (0, -1)}.items():
    # torch.func.vjp refuses the in-place forms, so the reference is the plain view.
    in_place = lambda t, x, name=name, args=args: getattr(x.alias(), f"{name}_")(*args)
    view(f"{name}_", either(in_place, method(name, *args)), "*")
case("reshape", lambda t, x: (x.reshape(x.numel()), x.reshape(x.shape[::-1])), "*")
case("flatten", lambda t, x: (x.flatten(), x.flatten(0, 0)), "*")
case("flatten", method("flatten", -2), "2,3,4 | n,2,3", label="last")
case("contiguous", method("contiguous"), "* | n,m")
case("to", lambda t, x: [x.to(getattr(t, d)) for d in REAL], "p:3,37 | p:n,4", REAL)
case("to", lambda t, x: [x.to(getattr(t, d)) for d in (*INEXACT, "bool")], "*", label="inexact", edges=True)

# ---- Copies and writes ----


def write(ops, call, operands, *args, **options):
    case(ops, call, operands, *args, writes=True, **options)


case("clone", lambda t, x: (x.clone(), x.clone(memory_format=t.contiguous_format)), "* | n,m")
write("copy_", method("copy_"), "3,37 3,37 | 2,3,4 3,1 | 3 - | 0,2 2 | n,m n,m | n,4 4")
write("fill_", method("fill_", 3), "* | n,m")
write("fill_", method("fill_"), "3,4 -", label="tensor")
write("zero_", method("zero_"), "* | n,4")
case("masked_fill", method("masked_fill", 2), "3,37 m:3,37 | 2,3,4 m:4 | - m:- | 3,1 m:3,4 | n,4 m:n,4")
write("masked_fill_", method("masked_fill_", 2), "3,37 m:3,37 | 2,3,4 m:3,1 | 0,2 m:2 | n,4 m:4")
write("index_copy_", lambda t, x, i, y: x.index_copy_(-1, i, y), "3,5 u5:2 3,2 | 5 u5:5 5 | 2,2,5 u5:0 2,2,0")
write("index_put_", lambda t, x, i, j, y: x.index_put_((i, j), y), "5,3 u5:4 i3:4 4 | 5,3,2 u5:4 i3:1 2")
write("index_put_", lambda t, x, i, y: x.index_put_((i,), y, True), "3,5 i3:2,3 5 | 3 i3:9 9", label="accumulate")
write("index_add_", lambda t, x, i, y: x.index_add_(0, i, y), "3,5 i3:6 6,5 | 3 i3:9 9 | 3,0 i3:2 2,0")
write("scatter_", lambda t, x, i, y: x.scatter_(-1, i, y), "3,5 u5:3,2 3,2 | 3,5 u5:2,2 4,6 | 5 u5:0 3")
write("scatter_", lambda t, x, i: x.scatter_(0, i, 2), "3,5 i3:2,4", label="number")
write("scatter_add_", lambda t, x, i, y: x.scatter_add_(0, i, y), "3,5 i3:6,5 6,5 | 3,5 i3:2,3 4,4 | 3 i3:9 9")
write("assign_", method("exp_"), "* | n,4")
write("out_", lambda t, out, a, b: t.mm(a, b, out=out), "3,5 3,4 4,5", NUMBERS, transforms=False)
case(
    "out_", lambda t, x: t.neg(x, out=x.new_empty((0,))), "3,4 | 5", NUMBERS, "resized", strides=False, transforms=False
)

# ---- Pointwise ----

UNARY = {
    "": "neg abs sign square exp exp2 expm1 sin cos atan sinh cosh tanh erf sigmoid relu floor ceil round trunc "
    "isnan isinf isfinite logical_not bitwise_not",
    "p:": "sqrt rsqrt log log2 log10 log1p reciprocal",
    "s:": "tan asin acos",
}
for domain, names in UNARY.items():
    for name in names.split():
        case(
            name,
            function(name),
            f"{domain}* | {domain}n,4",
            BITS + FLOATS[:1] if "bitwise" in name else ALL,
            edges=True,
        )
for name in ("gelu", "silu", "softplus", "leaky_relu"):
    case(name, layer(name), "* | n,4", FLOATS, edges=True)
case("gelu_tanh", layer("gelu", approximate="tanh"), "* | n,4", FLOATS, edges=True)


def pairs(left="", right=""):
    shapes = ("* *", "2,1,4 3,1", "3,4 -", "n,4 n,4", "n,4 4", "n,1 n,m")
    return " | ".join(f"{left}{a} {right}{b}" for a, b in map(str.split, shapes))


for name in "add sub mul maximum minimum atan2 eq ne lt le gt ge logical_and logical_or logical_xor".split():
    case(name, function(name), pairs(), edges=True)
for name in ("div", "floor_divide", "remainder", "fmod"):
    case(name, function(name), pairs(right="z:"), edges=True)
for name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
    case(name, function(name), pairs(), BITS + FLOATS[:1], edges=True)
for name in ("bitwise_left_shift", "bitwise_right_shift"):
    case(name, function(name), pairs(right="p:"), INTEGERS, edges=True)
case("trunc_divide", function("div", rounding_mode="trunc"), pairs(right="z:"), edges=True)
case("pow", function("pow"), pairs("p:"), edges=True)
case("pow", lambda t, x: [x**e for e in (0, 1, 2, 3, 0.5, -0.5, -1.0, -2.0, 1.7)] + [2**x], "p:3,5", NUMBERS, "numbers")
case("complex", function("complex"), pairs(), ("float32", "float64", "int32"))
case("add", function("add", alpha=3), "3,4 4", NUMBERS, "alpha")
case("sub", function("sub", alpha=2), "3,4 4", NUMBERS, "alpha")
for name in ("add_", "sub_", "mul_", "div_"):
    write(name, method(name), "* z:* | 2,3,4 z:3,1 | 3,1 z:3,4 | n,4 z:4 | n,m z:n,m")
for name in ("ifloordiv", "imod", "iand", "ilshift", "ipow"):
    write("assign_", lambda t, x, y, name=name: getattr(operator, name)(x, y), "p:3,4 p:4", INTEGERS, name)
case("add_scalar", lambda t, x: x + 0.3, "* | n,4", edges=True)
case("mul_scalar", lambda t, x: x * -1.7, "* | n,4", edges=True)
case("where", function("where"), "m:* * * | m:3,1 4 - | m:n,4 n,4 4")
case("where", lambda t, m, x: (t.where(m, x, 2), t.where(m, 0.5, x), t.where(m, 1, 2.0)), "m:3,4 3,4", label="numbers")
case("clamp", lambda t, x: (x.clamp(0, 2), x.clamp(min=0.5), x.clamp(max=1), x.clamp(3, 1)), "* | n,4", edges=True)
case("clamp", function("clamp"), "3,4 4 3,1", REAL[:-1], "tensors", edges=True)

# ---- Reductions ----

for name in "sum mean prod amax amin any all logsumexp var std argmax argmin".split():
    domain = "o:" if name == "prod" else ""
    case(name, function(name, -1), f"{domain}* | {domain}n,4", label="last", edges=True, strides=False)
    case(
        name,
        function(name, -2, keepdim=True),
        f"{domain}5,4 | {domain}3,2,4 | {domain}k,4",
        label="inner",
        strides=False,
    )
    if name not in ("prod", "argmax", "argmin"):
        case(name, function(name, (0, -1)), "3,4,5 | 2,0,3 | 2,1,3,4", label="two", strides=False)
    if name != "logsumexp":
        case(f"{name}_all" if name in ("sum", "mean") else name, function(name), f"{domain}*", label="all")
case("any all", lambda t, x: (x.any(()), x.all((), True)), "*", label="no dims", strides=False)
case("sum", lambda t, x: (x.sum(0, dtype=t.float64), x.sum(dtype=t.int8)), "3,4", INTEGERS, "dtype")
case(
    "var",
    lambda t, x: (x.var(0, correction=0), x.var(1, False), x.std(1, correction=1.5)),
    "3,9",
    INEXACT,
    "correction",
)
case(
    "argmax gather max_all min_all",
    lambda t, x: (x.max(-1), x.min(0, keepdim=True), x.max(), x.min()),
    "3,9 | 4",
    REAL,
    "max",
    strides=False,
)
for name in ("cumsum", "softmax", "log_softmax"):
    dtypes = ALL if name == "cumsum" else FLOATS
    case(name, function(name, -1), "* | n,4 | n,m", dtypes, "last", edges=True)
    case(name, function(name, -2), "5,4 | 3,2,4 | n,4", dtypes, "inner")
case("sort", method("sort", dim=-1, stable=True), "* | n,4", REAL, edges=True)
case("sort", method("sort", dim=0, descending=True, stable=True), "9,4 | 70", REAL, "descending")
case(
    "topk",
    lambda t, x: (x.topk(2).values, x.topk(3, 0, largest=False).values),
    "5,9 | 40",
    REAL[:-1],
    edges=True,
    transforms=False,
)
case(
    "topk",
    lambda t, x: (x.topk(2), x.topk(0), x.topk(3, -1, largest=False)),
    "5,9",
    ("float64",),
    "indices",
    transforms=True,
)

# ---- Joining and indexing ----

case("cat", lambda t, *xs: t.cat(xs, -1), "3,4 3,2 3,5 | 2 0 3 | 2,3,1 2,3,4 | 0,2 0,3 | 3,4 0 | n,2 n,3")
case("cat", lambda t, *xs: t.cat(xs), "3,4 1,4 | 2,2 | 3,4 3,5", label="first")
case("stack", lambda t, *xs: t.stack(xs, -1), "* * | n,2 n,2")
case("repeat", lambda t, x: x.repeat(2, *[1 + d % 2 for d in range(x.ndim)]), "*")
case("flip", method("flip", (-1,)), "* | n,4")
case("flip", method("flip", (0, 2)), "3,4,5", label="two")
for name in ("tril", "triu"):
    case(name, lambda t, x, name=name: [getattr(x, name)(d) for d in (0, 1, -2, 50)], "4,5 | 2,5,3 | 0,3 | 3 | n,m")
case(
    "gather", lambda t, x, i: x.gather(-1, i), "3,5 i5:3,9 | 3,5 i5:2,1 | 5 i5:0 | - i1:- | 2,3,5 i5:2,2,4 | n,5 i5:n,3"
)
case("index_select", lambda t, x, i: x.index_select(-1, i), "3,5 i5:9 | 5 i5:0 | 2,3,5 i5:- | n,5 i5:3")
case("index", lambda t, x, i, j: x[..., i, j], "3,5 i3:9 i5:9 | 2,3,5 i3:2,1 i5:4 | 3,5 i3:0 i5:1 | n,3,5 i3:2 i5:2")
case("index", lambda t, x, i, j: x[i, :, j], "3,2,5 i3:4 i5:4 | 3,0,5 i3:2 i5:2", label="apart")
case("index", lambda t, x, mask: x[mask], "3,5 m:3,5 | 3,5 m:3 | - m:-", label="mask", transforms=False)
case("nonzero", function("nonzero"), "*", edges=True, transforms=False)
for name in ("unique", "unique_consecutive"):
    options = {"return_inverse": True, "return_counts": True}
    case(name, function(name, **options), "* | m:40 | i4:7,9", REAL, strides=False, transforms=False)
    for dim in (0, -1):
        slices = function(name, dim=dim, **options)
        case(name, slices, "i2:9,3 | m:3,2,9 | i3:7 | 4,5", REAL, f"dim={dim}", strides=False, transforms=False)
case("embedding", layer("embedding"), "i5:3,4 5,6 | i5:- 5,2 | i5:0 5,2 | i5:n 5,6")
case("pad", layer("pad", (1, 2, 0, 1), value=3), "3,4 | 2,0,3 | 2,2,2,2")
case("pad", layer("pad", (-1, 2)), "3,4 | 5 | n,4", label="negative")
for mode in ("reflect", "replicate", "circular"):
    case("pad", layer("pad", (1, 2, 2, 0), mode), "2,3,4 | 2,2,4,3", FLOATS, mode)

# ---- Products ----

case("dot", function("dot"), "37 37 | 0 0 | 3 4", NUMBERS)
case("mv", function("mv"), "5,37 37 | 3,0 0 | 90,80 80", NUMBERS)
case("mm", function("mm"), "5,7 7,9 | 1,7 7,1 | 3,0 0,2 | 0,3 3,2 | 3,4 5,2", NUMBERS)
case("mm", function("mm"), "70,90 90,110", NUMBERS, "large")
case("bmm", function("bmm"), "3,5,7 3,7,2 | 0,2,3 0,3,4 | 4,40,50 4,50,60", NUMBERS)
case(
    "matmul",
    function("matmul"),
    "2,1,4,5 3,5,6 | 5 5 | 5 2,5,3 | 2,4,5 5 | 2,4,5 5,3 | n,m m,k | n,4 4,3 | 2,n,4 2,4,m",
    NUMBERS,
    strides=False,
)
case("outer", function("outer"), "4 5 | 0 3", NUMBERS)
case("linear", layer("linear"), "3,5 4,5 4 | 2,3,5 4,5 | 5 4,5 4 | 64,96 128,96 128 | n,5 4,5 4", NUMBERS)
case("tensordot", function("tensordot", ([0, -1], [2, 0])), "3,4,5 5,2,3 | 0,4,5 5,2,0", NUMBERS)
case("tensordot", function("tensordot", 1), "3,4 4,2 | 4 4", NUMBERS, "count")
for equation, operands in {
    "bij,bjk->bki": "2,3,4 2,4,5",
    "ii->i": "4,4",
    "ii": "4,4",
    "...i,...i->...": "2,3,4 3,4",
    "ab,bc,cd": "2,3 3,4 4,5",
    "ij,j->": "3,4 1",
}.items():
    case("einsum", lambda t, *xs, e=equation: t.einsum(e, *xs), operands, (*INEXACT, "int64"), equation, strides=False)
for name, (operands, more) in {
    "addmm": ("3,5 3,4 4,5", "5 3,4 4,5 | - 3,0 0,5 | 70,1 70,90 90,110"),
    "addmv": ("3 3,4 4", "1 3,4 4 | 3 3,0 0"),
    "addbmm": ("3,5 2,3,4 2,4,5", "5 2,3,4 2,4,5 | 3,5 0,3,4 0,4,5"),
    "baddbmm": ("2,3,5 2,3,4 2,4,5", "3,1 2,3,4 2,4,5 | 5 2,3,0 2,0,5"),
}.items():
    case(name, function(name, beta=2, alpha=3), f"{operands} | {more}", NUMBERS, strides=False)
    write(f"{name}_", method(f"{name}_", beta=3, alpha=2), operands, NUMBERS)
    case(f"{name}_scaled", function(name, beta=1 - 2j, alpha=0.5j), operands, COMPLEX, strides=False)
    case(f"{name}_scaled", function(name, alpha=2**55 + 1), operands, ("int64",), "wide", strides=False)
for use_gelu in (False, True):
    call = function("_addmm_activation", beta=0.5, use_gelu=use_gelu)
    reference = lambda t, *xs, f=("relu", "gelu")[use_gelu]: getattr(F(t), f)(t.addmm(*xs, beta=0.5))
    case(
        "addmm_activation", either(call, reference), "5 3,4 4,5 | 110 70,90 90,110", FLOATS, ("relu", "gelu")[use_gelu]
    )

# ---- Layers ----

case("layer_norm", lambda t, x, *w: F(t).layer_norm(x, (9,), *w), "3,9 9 9 | 9 | 0,9 9 | 2,3,9 9 | n,9 9 9", FLOATS)
case("layer_norm", layer("layer_norm", (3, 4), eps=0.1), "2,3,4", FLOATS, "two")
case("rms_norm", lambda t, x, *w: F(t).rms_norm(x, (9,), *w), "3,9 9 | 9 | n,9 9", INEXACT, strides=False)
case(
    "cross_entropy",
    lambda t, x, y, *w: F(t).cross_entropy(x, y, *(v.detach() for v in w)),
    "6,5 i5:6 | 6,5 i5:6 p:5 | 5 i5:- | 2,5,3 i5:2,3 | 6,5 p:6,5 | 0,5 i5:0",
    FLOATS,
)
for reduction in ("mean", "sum", "none"):
    call = lambda t, x, y, w, r=reduction: F(t).cross_entropy(
        x, y, w.detach(), ignore_index=1, reduction=r, label_smoothing=0.2
    )
    case("cross_entropy", call, "9,5 i5:9 p:5", FLOATS, reduction)
ATTENTION = "scaled_dot_product_attention"
case(
    ATTENTION,
    layer(ATTENTION),
    "2,3,5,8 2,3,7,8 2,3,7,4 | 5,8 7,8 7,8 5,7 | 2,5,8 2,7,8 2,7,8 m:5,7 | 2,n,8 2,k,8 2,k,4",
    FLOATS,
    strides=False,
)
case(
    ATTENTION,
    layer(ATTENTION, is_causal=True, scale=0.3),
    "2,5,8 2,5,8 2,5,8 | 3,8 6,8 6,2 | 2,k,8 2,k,8 2,k,8",
    FLOATS,
    "causal",
    strides=False,
)
case(
    "grouped_query_attention",
    layer(ATTENTION, enable_gqa=True),
    "2,6,5,8 2,2,7,8 2,2,7,4 | 6,5,8 2,7,8 3,7,4 | 2,4,3,8 2,2,7,8 2,2,7,8 4,3,7 | 2,4,3,8 2,1,7,8 2,1,7,8 m:2,1,3,7"
    " | 4,3,8 4,7,8 4,7,8 | 4,3,8 3,7,8 3,7,8 | 4,3,8 2,7,8 2,7,8 2,3,7 | 3,8 7,8 7,8 | 4,n,8 2,k,8 2,k,4",
    FLOATS,
    strides=False,
)
case("conv1d", layer("conv1d"), "2,3,9 4,3,3 4 | 3,9 4,3,1 | 0,3,9 4,3,2", FLOATS, strides=False)
case(
    "conv1d",
    layer("conv1d", stride=2, padding=2, dilation=2, groups=2),
    "2,4,11 6,2,3 6",
    FLOATS,
    "options",
    strides=False,
)
case("conv2d", layer("conv2d"), "2,3,6,7 4,3,3,2 4 | 3,5,5 2,3,1,1 | 2,16,20,20 32,16,3,3", FLOATS, strides=False)
call = layer("conv2d", stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=3)
case("conv2d", call, "2,3,7,8 6,1,3,3 6 | 1,24,20,20 48,8,3,3", FLOATS, "options", strides=False)
case("max_pool", layer("max_pool2d", 2), "2,3,6,7 | 3,4,4 | 0,1,4,4", FLOATS, strides=False)
case("max_pool", layer("max_pool2d", (3, 2), 2, 1, (1, 2), ceil_mode=True), "2,3,8,7", FLOATS, "options", strides=False)
case("avg_pool", layer("avg_pool2d", 2), "2,3,6,7 | 3,4,4", FLOATS, strides=False)
for counted in (False, True):
    case(
        "avg_pool",
        layer("avg_pool2d", 3, 2, 1, True, counted),
        "2,3,8,7",
        FLOATS,
        f"padding {counted}",
        strides=False,
    )
case("adaptive_avg_pool", layer("adaptive_avg_pool2d", (3, 2)), "2,3,6,4 | 3,7,5 | 1,1,2,1", FLOATS, strides=False)
for transposed in (False, True):
    call = lambda t, x, w, b, flag=transposed: t.convolution(x, w, b, [2], [1], [3], flag, [int(flag)], 2)
    case("convolution", call, "2,4,9 4,2,3 4 | 1,4,8,7 4,2,2,3 4", FLOATS, str(transposed), strides=False)
case("fold", layer("fold", (5, 6), (2, 3), (2, 1), 1, (1, 2)), "2,12,15 | 6,15", INEXACT)
call = layer("max_pool2d", 3, 2, 1, return_indices=True)
case("max_pool_with_indices", call, "2,3,6,7", ("float32", "float64"), strides=False)
call = lambda t, x: F(t).max_unpool2d(*F(t).max_pool2d(x, 2, return_indices=True), 2, output_size=x.shape[-2:])
case("max_unpool", call, "2,3,6,7 | 3,4,4", ("float32", "float64"), strides=False)
case("lp_pool", layer("lp_pool2d", 3, (3, 2), 2, True), "p:2,3,6,7 | p:3,4,4", ("float32", "float64"), strides=False)
case("adaptive_max_pool", layer("adaptive_max_pool2d", (4, None)), "2,3,6,7 | 3,8,4", FLOATS, strides=False)
for rank, operands in ((2, "2,3,9,8 s:2,3,2"), (3, "1,2,9,8,7 s:1,2,3")):
    call = lambda t, x, s, n=rank: layer(f"fractional_max_pool{n}d", 2, 4, None, True, s.abs().detach())(t, x)
    case("fractional_max_pool", call, operands, ("float32", "float64"), str(rank), strides=False)
for aligned in (False, True):
    call = layer("affine_grid", (2, 1, 4, 5), align_corners=aligned)
    case("affine_grid", call, "2,2,3", ("float32", "float64"), str(aligned), strides=False)
case("affine_grid", layer("affine_grid", (1, 1, 3, 4, 5), False), "1,3,4", ("float32",), "volume", strides=False)
case("softplus_scaled", layer("softplus", 2.5, 1), "*", FLOATS)
case("attention_with_dropout", layer(ATTENTION, dropout_p=1e-12), "2,5,8 2,7,8 2,7,4", ("float64",), transforms=False)
case("dropout1d", layer("dropout1d", 1), "2,3,4 | 3,4", FLOATS, transforms=False, strides=False)
case("native_dropout", lambda t, x: tuple(t.native_dropout(x, 0, True)), "3,4", FLOATS, transforms=False, strides=False)
call = lambda t, x: F(t).gumbel_softmax(x, hard=True).sum(-1)
case("gumbel_softmax", call, "3,4", ("float32",), transforms=False)


def doubled_length(t, x):
    if t.__name__ == "torch":
        return F(t).interpolate(x, scale_factor=2, mode="linear")
    return t.resample(x, -1, t.arange(2 * x.shape[-1]) / 2 - 0.25)


case("resample", doubled_length, "2,3,7", ("float32", "float64"), strides=False)

# ---- Nested tensors, each against the same components from PyTorch's dense ops ----


# Entry points whose names PyTorch's samples do not have.
case("round_decimals", lambda t, x: (x.round(decimals=1), (x * 50).round(decimals=-1)), "3,37", ("float64",))
case("contiguous_in", lambda t, x: x.contiguous(memory_format=t.channels_last), "2,3,4,5")
case("tensor_split_at", method("tensor_split", (1, 3, 9), -1), "2,5", is_view=True)
case("vector_norm", lambda t, x: (x.norm(dim=-1), x.norm(3, -1)), "3,37 | n,4", ("float64", "float32"), strides=False)
case("median_all nanmedian_all", lambda t, x: (x.median(), x.nanmedian()), "3,37 | -", FLOATS + INTEGERS)
case("histogram_at", lambda t, x: x.histogram(t.arange(-2, 3, dtype=x.dtype)), "3,37", ("float64",), transforms=False)
case("randperm", lambda t: t.randperm(9).sort().values)


def nested(ops, on_lazuli, on_torch, operands):
    case(ops, either(on_lazuli, on_torch), operands, strides=False)


def padded_by_hand(t, *xs):
    rows, columns = (max(x.shape[d] for x in xs) for d in (0, 1))
    return t.stack([F(t).pad(x, (0, columns - x.shape[1], 0, rows - x.shape[0]), value=1) for x in xs])


nested("nested_tensor", lambda t, *xs: t.nested.nested_tensor(xs).unbind(), lambda t, *xs: xs, "2,3 4,1 0,2 | 3 1")
nested(
    "nested_from_offsets",
    lambda t, x: t.nested.nested_tensor_from_jagged(x, [0, 2, 2, 7]).unbind(),
    method("split", [2, 0, 5]),
    "7,3 | 7",
)
nested(
    "nested_from_sizes",
    lambda t, x: t.nested.nested_tensor_from_sizes(x.contiguous(), [(2, 3), (1, 4)]).unbind(),
    lambda t, x: (x[:6].reshape(2, 3), x[6:].reshape(1, 4)),
    "10",
)
nested(
    "nested_from_padded",
    lambda t, x: t.nested.nested_tensor_from_padded(x, [2, 0, 4]).unbind(),
    lambda t, x: (x[0, :2], x[1, :0], x[2]),
    "3,4,2 | 3,4",
)
nested("to_padded_tensor", lambda t, *xs: t.nested.nested_tensor(xs).to_padded_tensor(1), padded_by_hand, "2,3 4,1 0,2")
nested("nested_values", lambda t, *xs: t.nested.nested_tensor(xs).values(), lambda t, *xs: t.cat(xs), "2,3 4,3 | 2 0 3")
case(
    "component_size",
    either(lambda t, *xs: t.nested.nested_tensor(xs).component_size(1, 2), lambda t, *xs: xs[1].size(1)),
    "2,3 4,5",
    transforms=False,
)
