"""Every case of op_table.py against PyTorch: values and layouts, nested operands, vmap, jvp and vjp."""

import itertools
import re
import subprocess
from pathlib import Path

import lazuli
import numpy as np
import pytest
import torch
from op_table import ALL, CASES
from operands import LAYOUTS, alternatives, edge_values, lay_out, upload
from outcomes import REFUSALS, agreement, assert_same, compare, dtype_name, flatten, leaves, to_array

ROOT = Path(__file__).parents[2]
NOT_OPS = """types contexts control host properties sizes data files quantization devices functions foreign distributed
    inspection""".split()
SETTINGS = {"manual_seed", "set_float32_matmul_precision", "get_float32_matmul_precision"}
COPYING = {"deep_copy"}  # Python's copy.deepcopy, which test_regressions.py compares with PyTorch's
SHORT_FORMS = {"max_pool2d", "avg_pool2d", "adaptive_avg_pool2d"}  # for C alone, which tests/unit/layers.c checks
# test_fft.py and test_linalg.py compare these with PyTorch, or its samples do under another name.
WINDOWS = "hann hamming blackman bartlett kaiser cosine gaussian exponential general_cosine".split()
SPECTRAL = {"fft_fftfreq", "fft_rfftfreq", "linalg_matrix_exp", *(f"{name}_window" for name in WINDOWS)}

pytestmark = pytest.mark.filterwarnings("ignore")


def dense(case):
    return [operands for operands in alternatives(case.operands) if not any(o.is_nested for o in operands)]


def ragged(case):
    return [operands for operands in alternatives(case.operands) if any(o.is_nested for o in operands)]


def for_cases(condition=lambda case: True):
    return pytest.mark.parametrize("case", [pytest.param(c, id=c.name) for c in CASES if condition(c)])


def check_all(trials):
    """Runs each (description, check), and reports every failure rather than the first."""
    failures, compared = [], 0
    for description, check in trials:
        try:
            compared += check() is not False
        except (AssertionError, TypeError, *REFUSALS) as error:
            failures.append(f"{description}: {str(error).splitlines()[0]}")
    if failures:
        pytest.fail(f"{len(failures)} trials failed\n" + "\n".join(failures[:12]), pytrace=False)
    assert compared, "PyTorch refused every trial"


def shown(arrays):
    return " ".join(str(list(a.shape)) for a in arrays)


# ---- Coverage ----


def declared_ops():
    text = "".join(header.read_text() for header in (ROOT / "include/lazuli").iterdir() if header.stem not in NOT_OPS)
    return set(re.findall(r"^LZ_API [^(]*\blz_(\w+)\(", text, re.MULTILINE))


def sampled_ops():
    """The C names of the ops that the manual's table of PyTorch's ops says Lazuli has."""
    present = re.findall(r"^\| `([\w.]+)`", (ROOT / "docs/pytorch-ops.md").read_text(), re.MULTILINE)
    names = {name.removeprefix("nn.functional.").replace(".", "_") for name in present}
    return names | {f"{name}_" for name in names} | {f"functional_{name}" for name in names}


def test_every_op_of_the_headers_has_cases_in_the_table_or_samples_in_pytorch():
    ops = declared_ops() - SETTINGS - COPYING - SPECTRAL - SHORT_FORMS
    in_table = {op for case in CASES for op in case.ops.split()}
    assert len(ops) > 200 and in_table <= ops
    assert ops - in_table - sampled_ops() == set()


def test_the_module_calls_every_op_of_the_header():
    symbols = subprocess.run(["nm", "-D", lazuli._native.__file__], capture_output=True, text=True, check=True).stdout
    assert declared_ops() - SHORT_FORMS - set(re.findall(r"\blz_(\w+)", symbols)) == set()


# ---- Values and layouts ----


def run(t, case, operands, arrays, dtype, layouts):
    """The call's results, and then what it may have written to."""
    pairs = [lay_out(t, a, o.dtype(dtype), layout) for o, a, layout in zip(operands, arrays, layouts)]
    return flatten(case.call(t, *(view for view, _ in pairs))) + [base for _, base in pairs[: case.writes]]


def layout_of(x, is_view):
    if not hasattr(x, "stride") or not x.numel():
        return None
    if is_view:
        return x.stride(), x.storage_offset()
    return [stride for size, stride in zip(x.shape, x.stride()) if size > 1]


def widened(case, operands, arrays, dtype):
    """PyTorch's results from the same operands in double precision."""
    wide = torch.complex128 if "complex" in dtype else torch.float64
    tensors = [upload(torch, a, o.dtype(dtype)) for o, a in zip(operands, arrays)]
    return flatten(case.call(torch, *(x.to(wide) if o.is_value else x for o, x in zip(operands, tensors))))


def check_values(case, operands, arrays, dtype, layouts):
    try:
        want = run(torch, case, operands, arrays, dtype, layouts)
    except (TypeError, *REFUSALS) as error:
        # Where PyTorch merely lacks a kernel for the dtype, Lazuli may have one.
        if not re.search("not implemented for|ZeroDivision|not supported for complex", str(error)):
            try:
                leaves(run(lazuli, case, operands, arrays, dtype, layouts))
            except REFUSALS:
                return False
            raise AssertionError(f"accepted, but PyTorch says: {error}") from None
        return False
    got = run(lazuli, case, operands, arrays, dtype, layouts)

    def agree(i, g, w):
        """Lazuli rounds an op once. Where PyTorch also rounds inside it, its wider result is as good a reference."""
        same = agreement(g, w, dtype_name(want[i]) if hasattr(want[i], "dtype") else "")
        if not same.all() and dtype in ("float16", "bfloat16", "float32") and "expanded" not in layouts:
            exact = widened(case, operands, arrays, dtype)
            if i < len(exact):
                same |= agreement(g, to_array(exact[i].to(want[i].dtype)), dtype)
        return same

    compare(leaves(got), leaves(want), agree)
    if case.strides:
        layouts = [[layout_of(x, case.is_view) for x in results] for results in (got, want)]
        assert layouts[0] == layouts[1], f"the layouts are {layouts[0]}, expected {layouts[1]}"


def value_trials(case):
    r = np.random.default_rng(0)
    first, *others = dense(case)
    plans = [(first, dtype, i) for n, dtype in enumerate(case.dtypes) for i in (range(4) if n == 0 else (0, 1 + n % 2))]
    plans += [(operands, case.dtypes[0], i) for operands in others for i in range(4)]
    for operands, dtype, i in plans:
        arrays = [o.draw(r, dtype) for o in operands]
        for step in (0, 1) if len(operands) > 1 and dtype == case.dtypes[0] else (0,):
            layouts = [LAYOUTS[(i + step * n) % 4] for n in range(len(operands))]
            if not (case.writes and layouts[0] == "expanded"):
                arguments = (case, operands, arrays, dtype, layouts)
                yield f"{dtype} {shown(arrays)} {'/'.join(layouts)}", lambda a=arguments: check_values(*a)


@for_cases()
def test_values_and_layouts(case):
    check_all(value_trials(case))


def edge_trials(case):
    operands = dense(case)[0]
    for dtype in (d for d in case.dtypes if "complex" not in d):
        values = edge_values(dtype)
        if len(operands) == 1:
            arrays = [np.array([[a, b, a] for a, b in itertools.product(values, repeat=2)])]
        else:
            arrays = [grid.ravel() for grid in np.meshgrid(*[values] * len(operands))]
            if "int" in dtype and operands[1].role == "z":
                arrays = [a[arrays[1] != 0] for a in arrays]

        def check(arrays=arrays, dtype=dtype):
            try:
                return check_values(case, operands, arrays, dtype, ["contiguous"] * len(arrays))
            except AssertionError as error:
                row = re.search(r"at \[(\d+)", str(error))
                inputs = f", for {[a[int(row[1])].tolist() for a in arrays]}" if row else ""
                raise AssertionError(f"{error}{inputs}") from None

        yield dtype, check


@for_cases(lambda case: case.edges)
def test_edge_values(case):
    check_all(edge_trials(case))


@pytest.mark.parametrize("name", ["add", "mul", "div", "lt", "maximum", "where", "cat"])
def test_promotion(name):
    def call(t, a, b):
        if name == "where":
            return t.where(t.tensor([True, False]), a, b)
        return t.cat([a, b]) if name == "cat" else getattr(t, name)(a, b)

    def check(left, right, form):
        def result(t):
            a, b = (upload(t, np.array([1, 3]), dtype) for dtype in (left, right))
            return call(t, a, {"tensor": b, "0-d": b[1], "number": b[1].item()}[form])

        try:
            want = result(torch)
        except (TypeError, RuntimeError):
            return False
        if dtype_name(want) not in ALL:  # a 16-bit complex
            return False
        assert_same(result(lazuli), want)

    combinations = itertools.product(ALL, ALL, ("tensor", "0-d", "number"))
    check_all((c, lambda c=c: check(*c)) for c in combinations)


# ---- Nested operands ----


def check_nested(case, operands, dtype, is_transposed):
    r = np.random.default_rng(0)
    parts = [
        [o.draw(r, dtype, s) for s in o.component_shapes()] if o.is_nested else [o.draw(r, dtype)] * 4 for o in operands
    ]

    def whole(o, arrays):
        if not o.is_nested:
            return upload(lazuli, arrays[0], o.dtype(dtype))
        if is_transposed and len(o.shape) > 1:
            return lazuli.nested.nested_tensor([upload(lazuli, a.swapaxes(-1, -2), o.dtype(dtype)) for a in arrays]).mT
        return lazuli.nested.nested_tensor([upload(lazuli, a, o.dtype(dtype)) for a in arrays])

    each = [
        flatten(case.call(torch, *(upload(torch, p[i], o.dtype(dtype)) for o, p in zip(operands, parts))))
        for i in range(4)
    ]
    got = flatten(case.call(lazuli, *map(whole, operands, parts)))
    assert_same([x.unbind() for x in got], list(zip(*each)))


@for_cases(ragged)
def test_nested_operands_match_each_component(case):
    combinations = itertools.product(ragged(case), case.dtypes[:1], (False, True))
    check_all(
        (f"{[o.shape for o in c[0]]} transposed={c[2]}", lambda c=c: check_nested(case, *c)) for c in combinations
    )


# ---- Transforms ----


def pure(t, case):
    """The case as a function that returns a tuple of tensors and leaves its operands alone."""
    return lambda x, *rest: tuple(flatten(case.call(t, x.clone() if case.writes else x, *rest)))


def check_vmap(case, operands, dims):
    r, dtype = np.random.default_rng(0), case.dtypes[0]
    examples = [
        [o.draw(r, dtype) for _ in range(3)] if d is not None else [o.draw(r, dtype)] * 3
        for o, d in zip(operands, dims)
    ]
    try:
        loop = [
            pure(torch, case)(*(upload(torch, e[i], o.dtype(dtype)) for o, e in zip(operands, examples)))
            for i in range(3)
        ]
    except REFUSALS:
        return False
    batches = [
        upload(lazuli, e[0] if d is None else np.stack(e, d), o.dtype(dtype))
        for o, e, d in zip(operands, examples, dims)
    ]
    assert_same(lazuli.func.vmap(pure(lazuli, case), dims)(*batches), [torch.stack(results) for results in zip(*loop)])


def vmap_trials(case):
    for operands in dense(case)[:5]:
        count = len(operands)
        choices = {(0,) * count, (-1,) * count, (0,) + (None,) * (count - 1)}
        if not case.writes:
            choices.add((None,) * (count - 1) + (-1,))
        for dims in sorted(choices, key=str):
            yield f"{[o.shape for o in operands]} in_dims={dims}", lambda o=operands, d=dims: check_vmap(case, o, d)


@for_cases(lambda case: case.transforms and case.operands)
def test_vmap_matches_a_loop(case):
    check_all(vmap_trials(case))


def derivatives(t, case, operands, dtype, mode):
    r = np.random.default_rng(0)
    tensors = [upload(t, o.draw(r, dtype), o.dtype(dtype)) for o in operands]
    chosen = [i for i, o in enumerate(operands) if o.is_value]
    primals = tuple(tensors[i] for i in chosen)

    def f(*values):
        replaced = dict(zip(chosen, values))
        results = pure(t, case)(*(replaced.get(i, x) for i, x in enumerate(tensors)))
        # The first operand stands in for a result, so that ops with none to differentiate are still run.
        return (values[0] * 2, *(y for y in results if dtype_name(y) in ("float64", "complex128")))

    def directions(like):
        draw = lambda x: r.standard_normal(x.shape) + (1j * r.standard_normal(x.shape) if x.is_complex() else 0)
        return tuple(upload(t, draw(x), dtype_name(x)) for x in like)

    if mode == "jvp":
        return t.func.jvp(f, primals, directions(primals))
    results, pull = t.func.vjp(f, *primals)
    return results, pull(directions(results))


def check_derivatives(case, operands, dtype, mode):
    try:
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            want = derivatives(torch, case, operands, dtype, mode)
    except (TypeError, *REFUSALS):
        return False
    assert_same(derivatives(lazuli, case, operands, dtype, mode), want)


NO_DERIVATIVE_IN_PYTORCH = ("floor_divide",)


def is_differentiable(case):
    has_dtype = {"float64", "complex128"} & set(case.dtypes)
    return case.transforms and case.operands and has_dtype and case.ops not in NO_DERIVATIVE_IN_PYTORCH


@for_cases(is_differentiable)
@pytest.mark.parametrize("mode", ["jvp", "vjp"])
def test_derivatives(case, mode):
    shapes = dense(case)
    plans = [(o, "float64") for o in shapes[:3] + shapes[3:][-2:]] + [(shapes[0], "complex128")]
    check_all(
        (f"{p[1]} {[o.shape for o in p[0]]}", lambda p=p: check_derivatives(case, *p, mode))
        for p in plans
        if p[1] in case.dtypes
    )
