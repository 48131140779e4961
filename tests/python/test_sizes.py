"""Sizes as values: one trace, and one saved program, give PyTorch's answers on every size."""

import json
import math
import subprocess
from pathlib import Path

import lazuli
import numpy as np
import pytest
import torch
from control_flow import control
from counted import Counted
from outcomes import REFUSALS, compare, leaves

pytestmark = pytest.mark.filterwarnings("ignore")


def attend(t, x):
    batch, tokens, _ = x.shape
    h = x.view(batch, tokens, 2, 2).transpose(1, 2)
    return t.nn.functional.scaled_dot_product_attention(h, h, h, is_causal=True).transpose(1, 2).flatten(2)


def convolve(t, x):
    F, filters = t.nn.functional, t.arange(18.0).view(2, 1, 3, 3).double()
    return F.adaptive_avg_pool2d(F.max_pool2d(F.conv2d(x[:, None], filters, None, 2, 1), 3, 2, 1), (2, 1))


def recur(t, x):
    weight, steps = t.eye(4, dtype=x.dtype).flip(0), t.nn.functional.pad(x, (0, 0, 1, 0)).transpose(0, 1)
    return control(t).scan(lambda h, row: ((h @ weight + row).tanh(),) * 2, x.sum(1), steps)


def masked_write(t, x):
    y = x.clone()
    y[x > 0] = x[x > 0].cumsum(0)
    return y


def written_after_reshape(t, x):
    y = x.clone()
    y.transpose(0, 1).reshape(-1, 4).add_(1)  # a view only if one of the two sizes is 1
    return y


# Each takes float64 [batch, tokens, 4].
SIZED = {
    "view": lambda t, x: x.view(x.shape[0] * x.size(1), 2, 2).sum(0),
    "half": lambda t, x: x[:, : (x.shape[1] + 1) // 2].reshape(len(x), -1) / x.shape[1],
    "ceil": lambda t, x: t.ones(math.ceil(x.shape[1] / 3), -(-x.shape[0] // 2), int(x.shape[1] / 2)),
    "extremes": lambda t, x: x[:, : min(x.shape[1], 6)].sum(1) + t.ones(max(x.shape[0], x.shape[1], 4)).sum(),
    "pad": lambda t, x: t.nn.functional.pad(x, (0, 0, 0, -x.shape[1] % 4)).unflatten(1, (-1, 4)).sum(2),
    "last": lambda t, x: x[:, -1] + x[-1, x.shape[1] // 2],
    "differences": lambda t, x: x[:, 1:] - x[:, :-1],
    "scale": lambda t, x: x / math.sqrt(x.shape[1]) * x.shape[0] ** -0.5 + x.numel() ** 2,
    "positions": lambda t, x: x + t.arange(x.shape[1])[:, None] + t.full((len(x), 1, 1), x.shape[1]),
    "mask": lambda t, x: t.ones(x.shape[1], x.shape[1]).tril(x.shape[0] - 3) + t.eye(x.shape[1]),
    "expand": lambda t, x: x.sum(1, keepdim=True).expand(-1, x.shape[1] + 1, -1) + x[:1, :1].repeat(len(x), 1, 1),
    "as": lambda t, x: x.flatten().view_as(x) + t.ones(4).expand_as(x) + x.new_ones(x.shape[:-1] + (1,)),
    "topk": lambda t, x: x.topk(x.shape[1] // 2, 1).values,
    "split": lambda t, x: x.split([x.shape[1] // 3, x.shape[1] - x.shape[1] // 3], 1),
    "chunk": lambda t, x: x.chunk(2, 1)[0],
    "strided": lambda t, x: x[:, ::3].cumsum(1),
    "windows": lambda t, x: x.unfold(1, (x.shape[1] + 1) // 2, 2).sum(-1) + x.diagonal(1).sum(),
    "linspace": lambda t, x: t.linspace(0, 1, x.shape[1], dtype=t.float64),
    "norm": lambda t, x: t.nn.functional.layer_norm(x, x.shape[1:]),
    "cat": lambda t, x: t.cat([x, x[:, : x.shape[1] // 2]], 1).flip(1),
    "grad": lambda t, x: t.func.grad(lambda x: (x[:, ::2] ** 2).mean() * x.shape[0])(x),
    "vmap": lambda t, x: t.vmap(lambda row: row.softmax(0) / row.shape[0])(x),
    "roll": lambda t, x: x.roll(x.shape[1] // 2, 1) + x.roll(-3 * x.shape[1] - 1, 0),
    "kthvalue": lambda t, x: x.kthvalue((x.shape[1] + 1) // 2, 1).values,
    "sections": lambda t, x: (*x.tensor_split(3, 1), *x.tensor_split([x.shape[1] // 2], 1)),
    "diagonals": lambda t, x: x.diag_embed(len(x)).sum(1),
    "search": lambda t, x: t.searchsorted(x[..., 0].sort().values, x[..., 1].contiguous()),
    "logcumsumexp": lambda t, x: x.logcumsumexp(1),
    "randint": lambda t, x: t.randint(len(x), len(x) + 1, x.shape),
    "steps": lambda t, x: control(t).scan(lambda c, _: (c * 0.9 + 1, c.sum()), x, length=x.shape[1] // 2 + 1),
    "scan": recur,
    "scan_grad": lambda t, x: t.func.grad(lambda x: recur(t, x)[1].square().sum())(x),
    "while": lambda t, x: control(t).while_loop(
        lambda i, total: i < x.shape[1],
        lambda i, total: (i + 1, total * 0.5 + t.nn.functional.pad(x, (0, 0, 0, 1))[:, i]),
        (t.tensor(0), x.sum(1)),
    ),
    "attend": attend,
    "convolve": convolve,
    "written_after_reshape": written_after_reshape,
}
MEASURED = {
    "mask": lambda t, x: x[x > 0].cumsum(0),
    "rows": lambda t, x: x[x[..., 0] > 0].sum(0) * len(x[x[..., 0] > 0]),
    "nonzero": lambda t, x: (x > 1).nonzero(),
    "nonzero_tuple": lambda t, x: x[(x > 1).nonzero(as_tuple=True)],
    "twice": lambda t, x: (y := x[x > 0])[y > 1] * 2,
    "length": lambda t, x: x.flatten()[: (x > 0).sum()],
    "narrow": lambda t, x: x.flatten().narrow(0, (x > 1).sum(), (x < 0).sum()),
    "range": lambda t, x: t.arange((x > 0).sum()) + t.zeros((x > 0).sum()),
    "unique": lambda t, x: x.round().unique(return_inverse=True, return_counts=True),
    "runs": lambda t, x: x.sign().unique_consecutive(return_counts=True),
    "bincount": lambda t, x: (x > 0).long().flatten().bincount(minlength=x.shape[1]),
    "write": masked_write,
    "grad": lambda t, x: t.func.grad(lambda x: (x[x > 0] ** 2).sum())(x),
}
ALL = {**SIZED, **{f"measured_{name}": f for name, f in MEASURED.items()}}
DYNAMIC = [{0: "batch", 1: "tokens"}]


def data(batch, tokens, shift=0):
    return np.random.default_rng(batch * 100 + tokens).standard_normal((batch, tokens, 4)) + shift


def check(f, on_lazuli, x):
    try:
        want = leaves(f(torch, torch.tensor(x)))
    except (*REFUSALS, ZeroDivisionError):
        with pytest.raises((*REFUSALS, ZeroDivisionError)):
            leaves(on_lazuli(lazuli.tensor(x)))
        return
    compare(leaves(on_lazuli(lazuli.tensor(x))), want)


@pytest.mark.parametrize("name", ALL)
def test_one_trace_serves_all_sizes(name):
    f = ALL[name]
    compiled = Counted(lambda x: f(lazuli, x))
    for batch, tokens in [(5, 9), (6, 12), (7, 10)]:
        check(f, compiled, data(batch, tokens))
    traces = compiled.traces
    for batch, tokens in [(4, 8), (9, 13), (5, 11), (8, 23)]:
        check(f, compiled, data(batch, tokens))
    assert (compiled.plain_calls, compiled.traces - traces) == (0, 0), compiled.compiled.plain_reason
    assert traces == 2
    for batch, tokens in [(1, 1), (2, 2), (2, 1), (3, 3)]:
        check(f, compiled, data(batch, tokens))
    check(f, compiled, data(4, 5, shift=-50))


@pytest.mark.parametrize("example", [(3, 10), (1, 1)])
@pytest.mark.parametrize("name", ALL)
def test_a_saved_program_takes_every_size(name, example, tmp_path):
    f = ALL[name]
    lazuli.save_program(lambda x: f(lazuli, x), (lazuli.tensor(data(*example)),), tmp_path / "f", dynamic=DYNAMIC)
    program = lazuli.load_program(tmp_path / "f")
    sizes = [(3, 10), (1, 1), (1, 2), (2, 1), (2, 2), (4, 4), (5, 70)]
    for batch, tokens in sizes if name == "convolve" else [*sizes, (0, 3), (2, 0)]:
        check(f, program, data(batch, tokens))
    check(f, program, data(2, 3, shift=-50))


@pytest.mark.parametrize("is_saved", [False, True])
def test_causal_attention_over_a_free_length_leaves_out_most_of_what_is_masked(is_saved, tmp_path):
    def both(t, x):
        return attend(t, x), t.func.grad(lambda x: attend(t, x).square().sum())(x)

    def flops(f, x):
        with lazuli.profile() as profile:
            f(x)
        return sum(event["args"]["flops"] for event in json.loads(profile.trace)["traceEvents"])

    general = lazuli.compile(lambda x: both(lazuli, x))
    if is_saved:
        lazuli.save_program(general, (lazuli.tensor(data(2, 5)),), tmp_path / "f", dynamic=DYNAMIC)
        general = lazuli.load_program(tmp_path / "f")
    for tokens in (5, 64, 65, 200, 257, 512):
        check(both, general, data(2, tokens))
    x = lazuli.tensor(data(2, 512))
    assert flops(general, x) < 1.1 * flops(lazuli.compile(lambda x: both(lazuli, x)), x)


def test_a_size_that_is_stored_or_returned_is_pythons_own_number():
    def f(x, state):
        state["seen"] += len(x)
        return x.shape, x.numel() / 3, x.shape[0] > 5, x[x > 1].shape[0]

    compiled, states = Counted(f), [{"seen": 0}, {"seen": 0}]
    for n in range(2, 12):
        assert repr(compiled(lazuli.arange(n), states[0])) == repr(f(lazuli.arange(n), states[1]))
    assert states[0] == states[1] and compiled.traces <= 3 and not compiled.plain_calls


def test_strides_and_aliases_follow_free_sizes():
    def f(x):
        x.mul_(2)
        return x[1:], x + 1

    compiled = Counted(f)
    for make in (lambda x: x.T, lambda x: x[:, 1:], lambda x: x[::2, :3], lambda x: x[:, :1].T):
        before = compiled.traces
        for n in range(4, 12):
            wholes = [lazuli.arange(n * (n + 2.0)).view(n, n + 2) for _ in range(2)]
            got, want = compiled(make(wholes[0])), f(make(wholes[1]))
            assert [(t.tolist(), t.stride()) for t in got] == [(t.tolist(), t.stride()) for t in want]
            assert wholes[0].tolist() == wholes[1].tolist() and lazuli.shares_storage(got[0], wholes[0])
        assert compiled.traces - before <= 3


def test_as_strided_under_vmap_sees_the_callers_strides():
    f = lazuli.vmap(lambda row: row.as_strided((2,), (1,)))
    compiled = lazuli.compile(f)
    for n in range(3, 7):
        x = lazuli.arange(n * 8).view(n, 8)[:, ::2]
        assert compiled(x).tolist() == f(x).tolist()


def test_ir_text_has_quotients_minima_and_maxima():
    size = "min(floor(s0+1,2),max(s0-3,1))"
    program = lazuli.parse_program(
        f"lazuli 1\nsymbol s0 = 5\n%x: int64[s0] = input\n%y: int64[{size}] = view %x[d0]\noutput %y"
    )
    assert [len(program(lazuli.arange(n))) for n in range(1, 10)] == [1, 1, 1, 1, 2, 3, 4, 4, 5]
    assert size in program.text and lazuli.parse_program(program.text).text == program.text


def test_a_program_with_measures_has_one_plan_for_each_part_and_does_no_work_twice():
    weight = lazuli.randn(4, 4).double().eval()

    def f(x):
        totals, steps = lazuli.scan(lambda h, row: (h + row @ weight,) * 2, x[0, 0], x[0])
        kept = steps[steps[:, 0] > 0]
        return kept[kept[:, 1] > 0].sum(0) + totals + steps.sum(0)

    compiled, inputs = lazuli.compile(f), [lazuli.tensor(data(2, 50, shift / 99)).eval() for shift in range(-9, 9)]
    compiled(inputs[0])
    before = lazuli.counters()
    results = [compiled(x) for x in inputs]
    cost = {name: value - before[name] for name, value in lazuli.counters().items()}
    assert (cost["traces"], cost["plans"], cost["plan_hits"]) == (0, 0, 0)
    assert (cost["syncs"], cost["iterations"]) == (3 * len(inputs), 50 * len(inputs))
    np.testing.assert_allclose(lazuli.stack(results).numpy(), lazuli.stack([f(x) for x in inputs]).numpy())


def test_a_program_with_a_measure_leaves_the_old_value_to_pending_readers():
    def f(x):
        return x.add_(1)[x > 2].sum()

    compiled, x = lazuli.compile(f), lazuli.arange(4.0).eval()
    compiled(x)
    pending = x * 2
    assert (compiled(x).item(), pending.tolist(), x.tolist()) == (12, [2, 4, 6, 8], [2, 3, 4, 5])


def test_a_failed_run_with_a_measure_changes_nothing():
    def f(x, index):
        x += 1
        return x[x > 2][index]

    compiled, x = lazuli.compile(f), lazuli.arange(4)
    assert compiled(x, lazuli.tensor([1])).tolist() == [4]
    with pytest.raises(IndexError, match="index 7"):
        compiled(x, lazuli.tensor([7]))
    assert x.tolist() == [1, 2, 3, 4] and not compiled.plain_calls


# ---- Saving ----


def saved(f, args, path, dynamic):
    lazuli.save_program(f, args, path / "f.safetensors", dynamic=dynamic)
    return lazuli.load_program(path / "f.safetensors")


def graphs(path):
    metadata = lazuli.Archive(path / "f.safetensors").metadata
    return [text for key, text in metadata.items() if key.startswith("lazuli.graph")]


@pytest.mark.parametrize("name", ["attend", "view", "pad", "mask", "strided", "grad", "measured_mask"])
def test_choices_of_speed_do_not_reach_the_file(name, tmp_path):
    saved(lambda x: ALL[name](lazuli, x), (lazuli.tensor(data(3, 10)),), tmp_path, DYNAMIC)
    assert ["require" in text for text in graphs(tmp_path)] == [False]


def test_each_path_is_saved_and_the_weights_once(tmp_path):
    weight = lazuli.arange(3.0)

    def f(x):
        if len(x) % 2:
            raise ValueError("an odd length")
        return x.sum() * weight if len(x) > 1000 else x.sum() - weight

    program = saved(f, (lazuli.ones(4),), tmp_path, [{0: "n"}])
    assert [program(lazuli.ones(n)).tolist() for n in (2, 1000, 1002)] == [[2, 1, 0], [1000, 999, 998], [0, 1002, 2004]]
    assert (len(graphs(tmp_path)), len(lazuli.Archive(tmp_path / "f.safetensors"))) == (2, 1)
    with pytest.raises(RuntimeError, match=r"requires .*, but n \(dimension 0 of argument x\) is 3"):
        program(lazuli.ones(3))


def labelled_product(x):
    with lazuli.label("projection"):
        return x.mT @ lazuli.ones(10, 2)


@pytest.mark.parametrize(
    ("f", "words"),
    [
        (
            labelled_product,
            r"matmul: it needs one value of tokens, which is to be dynamic, at projection at .*sizes.py",
        ),
        (lambda x: x + lazuli.ones(10, 1), "add: it needs one value of tokens"),
        (lambda x: x.view(120), "view: it needs one value of"),
        (lambda x: x.unbind(1), "unbind: it needs one value of tokens"),
        (
            lambda x: sum(x[:, i] for i in range(x.shape[1])),
            r"Python code needs one value of tokens.* at .*sizes.py:\d+",
        ),
        (
            lambda x: sum(part.sum() for part in x.split(1, 1)),
            "split: it takes another path for too many values of tokens",
        ),
        (lambda x: list(x[x == 1][:1]), "one value of a size that depends on data|results depends on its sizes"),
    ],
)
def test_a_pinned_size_fails_at_saving(f, words, tmp_path):
    with pytest.raises(RuntimeError, match=words):
        saved(f, (lazuli.ones(3, 10, 4),), tmp_path, DYNAMIC)
    assert list(tmp_path.iterdir()) == []
    assert lazuli.ones(2).sum().item() == 2


@pytest.mark.parametrize(
    ("dynamic", "error", "words"),
    [
        ([{0: "n"}], TypeError, "does not match"),
        ([{0: "n"}, {5: "m"}], IndexError, "argument 1 has no dimension 5"),
        ([{0: "n"}, {0: "n"}], RuntimeError, "n is 2, but dimension 0 of argument 1 is 3"),
        ([{0: "n", -1: "m"}, None], RuntimeError, "two names"),
        ([{"n": 0}, None], TypeError, "an int dimension and a str name"),
    ],
)
def test_bad_dynamic_sizes_are_refused(dynamic, error, words, tmp_path):
    with pytest.raises(error, match=words):
        saved(lambda x, y: x.sum() + y.sum(), (lazuli.ones(2), lazuli.ones(3)), tmp_path, dynamic)


def test_a_run_that_does_not_fit_names_the_argument_and_the_dimension(tmp_path):
    example = {"ids": lazuli.ones(2, 5), "mask": lazuli.ones(2, 5)}
    sizes = {name: {1: "tokens"} for name in example}
    program = saved(lambda batch: batch["ids"] * batch["mask"], (example,), tmp_path, [sizes])
    assert program({"ids": lazuli.ones(2, 1), "mask": lazuli.ones(2, 1) * 3}).tolist() == [[3], [3]]
    with pytest.raises(RuntimeError, match="dimension 0 of argument batch.ids must be 2"):
        program(lazuli.ones(3, 5), lazuli.ones(2, 5))
    tie = r"dimension 1 of argument batch.mask must be tokens, and tokens \(dimension 1 of argument batch.ids\) is 6"
    with pytest.raises(RuntimeError, match=tie):
        program(lazuli.ones(2, 6), lazuli.ones(2, 7))


def test_slicing_by_an_argument_holds_for_every_position(tmp_path):
    def f(x, n):
        return x[:n].view(-1, 2, 32).transpose(0, 1).flatten(1).sum(1)

    x = lazuli.arange(640.0).view(10, 64)
    program = saved(f, (x, 5), tmp_path, None)
    assert [program(x, n).tolist() for n in (1, 2, 10, 50)] == [f(x, n).tolist() for n in (1, 2, 10, 50)]


def test_a_loaded_program_with_a_measure_runs_under_transforms_and_programs(tmp_path):
    program = saved(lambda x: (x[x > 0] ** 2).sum(), (lazuli.ones(3),), tmp_path, [{0: "n"}])
    gradient = lazuli.func.grad(program)
    for f in (gradient, lazuli.compile(gradient)):
        assert [f(lazuli.tensor(x)).tolist() for x in ([1.0, -1], [2.0, 3, -1], [-1.0, -2])] == [
            [2, 0],
            [4, 6, 0],
            [0, 0],
        ]


def test_draws_of_a_measured_size_follow_the_seed(tmp_path):
    def f(x):
        return lazuli.rand(2), lazuli.rand_like(x[x > 0])

    program, found = saved(f, (lazuli.ones(3),), tmp_path, [{0: "n"}]), []
    for g in (f, program, lazuli.compile(f)):
        lazuli.manual_seed(1)
        found.append([t.tolist() for n in (5, 2, 7) for t in g(lazuli.arange(n * 1.0))])
    assert found[0] == found[1] == found[2]


@pytest.fixture
def model(tmp_path):
    weight, cache = lazuli.arange(4.0), lazuli.zeros(16, 4)

    def prompt(rows):
        cache[: len(rows)] = rows * weight

    def decode(row, position):
        cache[position] = row * weight
        return {"total": cache[: position + 1].sum(0), "count": position + 1}

    examples = {"prompt": (lazuli.ones(3, 4),), "decode": (lazuli.ones(4), 3)}
    saved({"prompt": prompt, "decode": decode}, examples, tmp_path, {"prompt": [{0: "tokens"}]})
    return tmp_path / "f.safetensors"


def test_functions_of_one_file_share_weights_and_state(model):
    first, other = lazuli.load_program(model), lazuli.load_program(model)
    decode = first["decode"]
    first(lazuli.ones(5, 4))
    del first
    assert (decode.functions, decode.argument_names) == (("prompt", "decode"), ("row", "position"))
    assert decode(position=5, row=lazuli.ones(4)).total.tolist() == [0, 6, 12, 18]
    assert other["decode"](lazuli.ones(4), 5).total.tolist() == [0, 1, 2, 3]
    assert len(lazuli.Archive(model)) == 2
    with pytest.raises(KeyError, match="only prompt, decode"):
        other["encode"]
    with pytest.raises(TypeError, match="takes position, not place"):
        decode(lazuli.ones(4), place=1)
    with pytest.raises(RuntimeError, match=r"position <= 15, but position \(argument position\) is 16"):
        decode(lazuli.ones(4), 16)


def test_the_command_takes_functions_and_names(model):
    def command(*words):
        program = Path(lazuli.__file__).parents[2] / "cli" / "lazuli"
        return subprocess.run([program, *words], cwd=model.parent, capture_output=True, text=True)

    lazuli.save_safetensors({"row": lazuli.ones(4)}, model.parent / "in.safetensors")
    done = command("run", "-f", "decode", model, "position=2", "in.safetensors")
    assert done.stdout == "# total: float32[4]\n0 1 2 3\n# count: int64[]\n3\n"
    command("run", "--function=decode", model, "in.safetensors", "2", "-o", "out.safetensors")
    assert sorted(lazuli.Archive(model.parent / "out.safetensors")) == ["count", "total"]
    assert command("check", model).stdout == "function prompt\nfunction decode\nargument rows: float32[3, 4]\nok\n"
    assert "no function named encode" in command("check", "-f", "encode", model).stderr
    assert "given twice" in command("run", "-f", "decode", model, "position=1", "position=2").stderr


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"measures": [[0, 0]]}, "measure 0"),
        ({"measures": [[1, 999]]}, "measure 0"),
        ({"sizes": [[9, "n"]]}, "entry 0 of the signature's sizes"),
        ({"shared": [[-1, "%0"]]}, "entry 0 of the signature's shared"),
        ({"function": ""}, "is empty"),
    ],
)
def test_a_damaged_signature_is_refused(changes, words, tmp_path):
    saved(lambda x: x[x > 0], (lazuli.ones(3),), tmp_path, [{0: "n"}])
    metadata = dict(lazuli.Archive(tmp_path / "f.safetensors").metadata)
    metadata["lazuli.signature"] = json.dumps(json.loads(metadata["lazuli.signature"]) | changes)
    lazuli.save_safetensors({}, tmp_path / "damaged", metadata)
    with pytest.raises(ValueError, match=words):
        lazuli.load_program(tmp_path / "damaged")


def test_a_saved_program_writes_an_argument_before_and_after_it_measures_a_size(tmp_path):
    def f(x, step):
        x.add_(step)
        x[: (x > 2).sum()].mul_(10)
        return x.sum()

    path = tmp_path / "program.safetensors"
    lazuli.save_program(f, (lazuli.arange(4.0), lazuli.ones(4)), path)
    x = lazuli.tensor([5.0, 6.0, 0.0, 7.0])
    assert lazuli.load_program(path)(x, lazuli.ones(4)).item() == 148
    assert x.tolist() == [60, 70, 10, 8]
