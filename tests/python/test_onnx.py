"""ONNX models as programs: loading, sizes, control flow, files and the command."""

import os
import subprocess

import lazuli as lz
import numpy as np
import onnx
import pytest
from onnx_models import check, counted, integers, load, normal, parse, save, stage
from test_command import COMMAND
from test_command import lazuli as command

LINEAR = """linear (float[batch, 40] x, float[3] shift) => (float[batch, 3] y, float[batch] total) {
    [layer] product = MatMul(x, weight)
    y = Add(product, shift)
    total = ReduceSum <keepdims = 0> (y, last)
}"""
WEIGHT = normal(40, 3)


def linear_model():
    return parse(LINEAR, weight=WEIGHT, last=[-1])


@pytest.fixture
def path(tmp_path):
    return save(tmp_path, linear_model())


def test_arguments_come_in_order_or_by_name(path):
    program, x, shift = lz.load_program(path), lz.randn(2, 40), lz.randn(3)
    assert (program.argument_names, program.result_names) == (("x", "shift"), ("y", "total"))
    assert program.dynamic == [{0: "batch"}, {}]
    np.testing.assert_allclose(program(shift=shift, x=x).y.numpy(), x.numpy() @ WEIGHT + shift.numpy(), atol=1e-5)
    assert "layer" in program.text


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([(2, 40)], "takes 2 arguments, but was given 1"),
        ([(2, 41), (3,)], "dimension 1 of argument x must be 40, not 41"),
        ([(40,), (3,)], "argument x must have 2 dimensions, not 1"),
    ],
)
def test_arguments_must_have_their_declared_shapes(path, args, message):
    with pytest.raises(RuntimeError, match=message):
        lz.load_program(path)(*map(lz.ones, args))


def test_arguments_must_have_their_declared_dtypes_unless_they_are_numbers(tmp_path):
    program = load(tmp_path, "g (float[1] x, int64 n) => (float[1] y) { y = Pow(x, n) }")
    assert program(1.5, 2).tolist() == [2.25]
    with pytest.raises(RuntimeError, match="argument x must be float32, not float64"):
        program(lz.ones(1, dtype=lz.float64), 2)


def test_a_model_is_differentiated_mapped_and_saved_with_its_free_sizes(path, tmp_path):
    program, shift = lz.load_program(path), lz.zeros(3)
    gradient = lz.func.grad(lambda x: program(x, shift).total.sum())(lz.ones(2, 40))
    np.testing.assert_allclose(gradient[1].numpy(), WEIGHT.sum(1), atol=1e-5)
    assert lz.func.vmap(lambda x: program(x, shift).y)(lz.ones(5, 2, 40)).shape == (5, 2, 3)
    lz.save_program(program, program.examples(), tmp_path / "saved.safetensors")
    saved = lz.load_program(tmp_path / "saved.safetensors")
    assert (saved.argument_names, saved.result_names, saved.dynamic) == (
        ("x", "shift"),
        ("y", "total"),
        program.dynamic,
    )
    check(tmp_path, linear_model(), *[(normal(n, 40), normal(3)) for n in (1, 7)], program=saved)


def test_a_write_to_a_result_reaches_no_weight_or_argument(tmp_path):
    program = load(tmp_path, "g (float[2] x) => (float[40, 3] weight, float[2] x) {}", weight=WEIGHT)
    x = lz.ones(2)
    for result in program(x):
        result.zero_()
    assert (program(x)[0].numpy() == WEIGHT).all() and x.tolist() == [1, 1]


def test_the_command_and_the_example_run_a_model(path, tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((1, 40), "f4"))
    np.save(tmp_path / "shift.npy", np.array([1, 2, 4], "f4"))
    printed = command("run", path, f"shift={tmp_path}/shift.npy", tmp_path / "x.npy")
    assert printed == "# y: float32[1, 3]\n1 2 4\n# total: float32[1]\n7\n"
    assert command("check", "-", input=path.read_bytes()).startswith("argument x: float32[1, 40]\n")
    assert all("layer" in command(name, path) for name in ("opt", "explain", "dot"))
    assert "(total)" in command("profile", path, "--runs", "1")
    subprocess.run([COMMAND.parents[1] / "examples/run_model", path, "x.npy", "shift.npy"], cwd=tmp_path, check=True)
    assert np.load(tmp_path / "1.npy").tolist() == [7]


# ---- Sizes and constants ----

SHAPES = """g (float[batch, tokens, 6] x) => (float[] y) {
    shape = Shape(x)
    batch = Gather(shape, zero)
    tokens = Slice(shape, one, two)
    leading = Unsqueeze(batch, first)
    heads = Concat <axis = 0> (leading, tokens, split)
    by_head = Reshape(x, heads)
    real = Cast <to = 1> (tokens)
    scaled = Mul(real, half)
    floored = Floor(scaled)
    middle = Cast <to = 7> (floored)
    kept = Slice(by_head, first, middle, one)
    pairs = Concat <axis = 0> (tokens, one, first, two)
    table = Reshape(pairs, square)
    backwards = Slice(table, last, before, first, last)
    turned = Transpose(backwards)
    pads = Reshape(turned, last)
    padded = Pad(kept, pads, "", axes)
    wanted = Concat <axis = 0> (last, last, last, last, tokens)
    is_kept = Equal(wanted, last)
    sizes = Where(is_kept, one, wanted)
    column = Unsqueeze(padded, last)
    y = Expand(column, sizes)
}"""
SHAPE_CONSTANTS = dict(zero=0, first=[0], one=[1], two=[2], last=[-1], before=[-(2**63)], split=[2, -1], square=[2, 2])


def test_shape_arithmetic_leaves_sizes_free_and_costs_nothing(tmp_path):
    model = parse(SHAPES, half=np.float32(0.5), axes=[1, 2], **SHAPE_CONSTANTS)
    program = lz.load_program(save(tmp_path, model))
    calls = [(normal(batch, tokens, 6),) for batch, tokens in ((2, 5), (3, 8), (4, 11), (5, 6), (6, 9))]
    assert counted("traces", lambda: check(tmp_path, model, *calls, program=program)) == 2
    assert "int64" not in stage(program, "optimized", *calls[0])
    lz.save_program(program, (lz.ones(2, 5, 6),), tmp_path / "saved.safetensors")
    check(tmp_path, model, *calls, program=lz.load_program(tmp_path / "saved.safetensors"))


def test_work_on_constants_is_done_once_and_they_are_then_dropped(tmp_path):
    text = "g (float[300] x) => (float[300] y) { raised = Exp(table) sums = ReduceSum(raised, first) y = Add(x, sums) }"
    model = parse(text.replace("float[300] y", "float[1, 300] y"), table=normal(200, 300), first=[0])
    before = lz.counters()["live_bytes"]
    program = lz.load_program(save(tmp_path, model))
    assert lz.counters()["live_bytes"] - before < 4 * 300 * 10
    assert "exp" not in program.text
    check(tmp_path, model, (normal(300),), program=program)


def test_a_large_fill_is_not_stored_and_random_numbers_are_not_folded(tmp_path):
    text = """g () => (float y, float[8] z) {
        fill = ConstantOfShape <value = float[1] {2}> (shape)
        y = ReduceMax <keepdims = 0> (fill)
        z = RandomNormal <shape = [8]> ()
    }"""
    before = lz.counters()["live_bytes"]
    program = load(tmp_path, text, shape=[1000, 1000])
    assert lz.counters()["live_bytes"] - before < 1000
    assert program().y.item() == 2 and program().z.tolist() != program().z.tolist()


def test_sizes_may_depend_on_data(tmp_path):
    text = """g (int64[n] lengths) => (int64[] y) {
        total = ReduceSum <keepdims = 0> (lengths)
        steps = Range(zero, total, one)
        odd = Mod(steps, two)
        y = NonZero(odd)
    }"""
    check(tmp_path, parse(text, zero=0, one=1, two=2), *[(integers(1, 9, n),) for n in (3, 4, 5, 5)])


ATTENTION = """g (float[2, 3, n, 8] q, float[2, 3, n, 8] k, float[2, 3, n, 8] v, float[2, 1, 1, n] mask) => (y) {
    keys = Transpose <perm = [0, 1, 3, 2]> (k)
    %s
    biased = Add(scores, mask)
    weights = Softmax <axis = -1> (biased)
    undefined = IsNaN(weights)
    safe = Where(undefined, zero, weights)
    y = MatMul(safe, v)
}"""


@pytest.mark.parametrize(
    "scores",
    ["a = Mul(q, root) b = Mul(root, keys) scores = MatMul(a, b)", "raw = MatMul(q, keys) scores = Div(raw, four)"],
)
def test_attention_that_is_spelled_out_becomes_the_whole_op(tmp_path, scores):
    model = parse(ATTENTION % scores, root=np.float32(0.5), four=np.float32(4), zero=np.float32(0))
    mask = np.float32([[0, 0, 0, -np.inf, 0], [-np.inf] * 5]).reshape(2, 1, 1, 5)
    inputs = (*normal(3, 2, 3, 5, 8), mask)
    program = check(tmp_path, model, inputs)
    whole = lambda q, k, v, mask: lz.nn.functional.scaled_dot_product_attention(q, k, v, mask, scale=0.25).contiguous()
    ops = lambda f: sorted(
        line.split()[line.split().index("=") + 1]
        for line in stage(f, "optimized", *inputs).splitlines()
        if " = " in line
    )
    assert ops(program) == ops(whole)


def test_gelu_and_norms_that_are_spelled_out_divide_no_element(tmp_path):
    text = """g (float[n, 50] x) => (float[n, 50] y) {
        squares = Pow(x, two)
        mean = ReduceMean(squares, last)
        root = Sqrt(mean)
        normed = Div(x, root)
        scaled = Div(normed, root_of_two)
        y = Erf(scaled)
    }"""
    model, x = parse(text, two=np.float32(2), last=[-1], root_of_two=np.float32(2**0.5)), normal(3, 50)
    graph = stage(check(tmp_path, model, (x,)), "optimized", x)
    assert "[3, 50] = mul" in graph and "[3, 50] = div" not in graph and "= pow" not in graph


# ---- Control flow and functions ----

BRANCH = """g (float[n] x, bool flag) => (float[] y) {
    y = If(flag) <then_branch = yes () => (float[] a) { a = Neg(x) }, else_branch = no () => (float[] b) { b = %s }>
}"""


@pytest.mark.parametrize(("otherwise", "traces"), [("Exp(x)", 1), ("Concat <axis = 0> (x, x)", 2)])
def test_a_branch_is_in_the_program_unless_its_shapes_differ(tmp_path, otherwise, traces):
    calls = [(normal(4), np.array(flag)) for flag in (True, False, True, False)]
    assert counted("traces", lambda: check(tmp_path, parse(BRANCH % otherwise), *calls)) == traces


def test_a_branch_that_is_not_taken_cannot_fail(tmp_path):
    program = load(tmp_path, BRANCH % "Gather(table, outside)", table=normal(50), outside=[1, 2, 3, 99])
    assert program(lz.ones(4), True).tolist() == [-1] * 4
    with pytest.raises(IndexError, match="99"):
        program(lz.ones(4), False)


LOOP = """g (float[n] x, int64 most) => (float[] last, float[] sums) {
    length = Size(x)
    last, sums = Loop(%s, go, x) <
    body = body (int64 i, bool going, float[] old)
    => (bool next, float[] new, float sum) {
        %s
        sum = ReduceSum <keepdims = 0> (new)
        next = %s
    }>
}"""


@pytest.mark.parametrize(
    ("turns", "step", "condition", "is_a_loop"),
    [
        ("length", "turn = Cast <to = 1> (i) new = Add(old, turn)", "Identity(going)", True),
        ("most", "new = Add(old, x)", "Identity(going)", True),
        ("most", "new = Add(old, old)", "Less(sum, bound)", True),
        ('""', "new = Add(old, old)", "Less(sum, bound)", True),
        ("most", "new = Concat <axis = 0> (old, x)", "Less(sum, bound)", False),
    ],
)
def test_loops(tmp_path, turns, step, condition, is_a_loop):
    model = parse(LOOP % (turns, step, condition), go=True, bound=np.float32(40))
    calls = [(np.full(n, 1.5, "f4"), np.array(most)) for n, most in ((3, 2), (4, 9), (5, 4), (2, 7))]
    assert (counted("iterations", lambda: check(tmp_path, model, *calls)) > 0) == is_a_loop


def test_sequences(tmp_path):
    text = """g (float[n, 3] x) => (float[] y, int64 count) {
        rows = SplitToSequence <keepdims = 0> (x)
        fewer = SequenceErase(rows, zero)
        mapped = SequenceMap(fewer) <body = each (float[3] row) => (float[3] raised) { raised = Exp(row) }>
        count = SequenceLength(mapped)
        empty = SequenceEmpty()
        all = Loop(count, go, empty) <
        body = body (int64 i, bool going, seq(float[]) old)
        => (bool next, seq(float[]) new) {
            row = SequenceAt(mapped, i)
            new = SequenceInsert(old, row, zero)
            next = Identity(going)
        }>
        y = ConcatFromSequence <axis = 1, new_axis = 1> (all)
    }"""
    check(tmp_path, parse(text, zero=0, go=True), *[(normal(n, 3),) for n in (3, 4, 5)])


def test_scan_with_axes_and_directions(tmp_path):
    text = """g (float[3] start, float[3, n] x) => (float[3] last, float[3, n] y) {
        last, y = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = body (float[3] old, float[3] next) => (float[3] new, float[3] out) {
                new = Add(old, next)
                out = Sin(new)
            }>
    }"""
    check(tmp_path, parse(text), *[(normal(3), normal(3, n)) for n in (4, 5, 6)])


def test_local_functions_take_attributes_and_call_each_other(tmp_path):
    text = """g (float[n] x) => (float[n] y) { a = local.Twice <slope = 0.5> (x) y = local.Leak(a) }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Twice <slope> (x) => (y) { a = local.Leak <rate: float = @slope> (x) y = local.Leak <rate: float = @slope> (a) }
    <domain: "local", opset_import: ["": 21]>
    Leak <rate: float = 0.25> (x) => (y) { y = LeakyRelu <alpha: float = @rate> (x) }"""
    assert load(tmp_path, text)(lz.tensor([-16.0, 3.0])).tolist() == [-1, 3]


# ---- Files ----


def test_one_list_names_all_that_a_model_lacks(tmp_path):
    text = """g (string[1] words, float[2] x) => (float[2] y, seq(float[2]) z) {
        unused = local.Harmless(x)
        a = StringNormalizer(words)
        b = local.Secret(a, x)
        c = local.Secret(b)
        d = com.microsoft.MatMulNBits <bits = 3> (c, c, c)
        y = If(x) <then_branch = yes () => (float[2] t) { t = ImageDecoder(d) }, else_branch = no () => (float[2] d) {}>
        z = SequenceConstruct(y)
    }"""
    with pytest.raises(RuntimeError) as refusal:
        load(tmp_path, text, opset=99)
    assert str(refusal.value).partition("lacks: ")[2].split(", ") == [
        "opset 99 (it has 7 to 29)",
        "string as an argument or a result",
        "a sequence as an argument or a result",
        "StringNormalizer",
        "local.Secret",
        "com.microsoft.MatMulNBits with bits other than 2 or 4 or 8",
        "ImageDecoder",
    ]


def test_nodes_may_come_in_any_order_and_initializers_among_the_inputs(tmp_path):
    model = linear_model()
    model.graph.node.reverse()
    model.graph.input.insert(0, onnx.helper.make_tensor_value_info("weight", 1, [40, 3]))
    check(tmp_path, model, (normal(2, 40), normal(3)))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "?"])
@pytest.mark.parametrize("count", [3, 1100])
def test_constants_may_be_lists_of_numbers(tmp_path, dtype, count):
    values, model = integers(-100, 100, count, dtype=dtype), parse("g () => (y) { y = Identity(stored) }")
    code = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
    model.graph.initializer.append(onnx.helper.make_tensor("stored", code, [count], values))
    got = lz.load_program(save(tmp_path, model))().numpy()
    assert got.dtype == values.dtype and (got == values).all()


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_constants_may_be_sparse(tmp_path, indices):
    model, from_array = parse("g () => (y) { y = Identity(stored) }"), onnx.numpy_helper.from_array
    parts = from_array(np.float32([7, 8]), "stored"), from_array(np.int64(indices))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(*parts, [2, 3]))
    assert lz.load_program(save(tmp_path, model))().tolist() == [[0, 7, 0], [0, 0, 8]]


def with_external_weight(folder, location, **settings):
    model = linear_model()
    onnx.external_data_helper.set_external_data(weight := model.graph.initializer[0], location, **settings)
    weight.ClearField("raw_data")
    return save(folder, model)


def test_external_data_is_read_from_the_folder_and_through_the_links_of_a_cache(tmp_path):
    (blobs := tmp_path / "blobs").mkdir()
    (snapshot := tmp_path / "snapshot").mkdir()
    (blobs / "data").write_bytes(b"odd" + WEIGHT.tobytes())
    (snapshot / "linked.onnx").symlink_to(with_external_weight(blobs, "data", offset=3, length=WEIGHT.nbytes))
    (snapshot / "data").symlink_to("../blobs/data")
    for place in (blobs / "model.onnx", snapshot / "linked.onnx"):
        check(tmp_path, linear_model(), (normal(2, 40), normal(3)), program=lz.load_program(place))


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("../private", "is not inside its folder"),
        ("{outer}/private", "is not inside its folder"),
        ("link", "links out of its folder"),
        ("pipe", "is not a file"),
        ("short", "is cut short"),
        ("missing", "cannot read its data 'missing'"),
    ],
)
def test_other_external_data_is_refused(tmp_path, location, message):
    (folder := tmp_path / "model").mkdir()
    (tmp_path / "private").write_bytes(WEIGHT.tobytes())
    (folder / "link").symlink_to("../private")
    (folder / "short").write_bytes(WEIGHT.tobytes()[:-1])
    os.mkfifo(folder / "pipe")
    with pytest.raises((ValueError, OSError), match=message):
        lz.load_program(with_external_weight(folder, location.format(outer=tmp_path)))


def test_every_truncated_file_is_refused(path):
    whole = path.read_bytes()
    for length in range(0, len(whole) - 40, 7):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match="cut short|empty"):
            lz.load_program(path)


def doubling_functions(depth):
    header = '<domain: "local", opset_import: ["": 21, "local": 1]>'
    bodies = (f"{header} F{i} (x) => (y) {{ a = local.F{i + 1}(x) y = local.F{i + 1}(a) }}" for i in range(depth))
    return "y = local.F0(x) } " + " ".join(bodies) + f" {header} F{depth} (x) => (y) {{ y = Neg(x)"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Neg(z) z = Neg(y)", "depends on itself"),
        ("y = Neg(nothing)", "uses nothing, which nothing defines"),
        ("y = Neg(x) y = Abs(x)", "defines y twice"),
        ('y = local.F(x) } <domain: "local", opset_import: ["local": 1]> F (x) => (y) { y = local.F(x)', "32 deep"),
        (doubling_functions(30), "at most 4194304"),
    ],
    ids=["cycle", "undefined", "twice", "recursion", "growth"],
)
def test_a_bad_graph_is_refused(tmp_path, body, message):
    with pytest.raises((ValueError, RuntimeError), match=message):
        load(tmp_path, f"g (float[2] x) => (float[2] y) {{ {body} }}")


def test_a_failure_names_its_node(tmp_path):
    program = load(tmp_path, "g (float[n] x) => (float[] y) { [squared] y = Reshape(x, shape) }", shape=[2, 2])
    with pytest.raises(RuntimeError, match=r"node squared \(Reshape\): reshape"):
        program(lz.ones(5))
    assert program(lz.ones(4)).shape == (2, 2)
