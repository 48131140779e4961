"""Programs of torch.export as Lazuli's functions, and as saved programs."""

import lazuli
import pytest
import torch
from test_torch_compile import Block, double, images
from torch import nn
from torch.export import Dim, export


class Wrapped(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def assert_close(got, want):
    torch.testing.assert_close(torch.from_dlpack(got), want)


def saved(function, args, folder):
    lazuli.save_program(function, args, folder / "model.safetensors")
    return lazuli.load_program(folder / "model.safetensors")


def test_sizes_stay_free_in_a_saved_program(tmp_path):
    model, ids = Block().eval(), torch.randint(20, (3, 5))
    function = lazuli.from_exported(export(model, (ids,), dynamic_shapes=[{0: Dim("batch"), 1: Dim("n", max=64)}]))
    program = saved(function, (ids,), tmp_path)
    assert program.argument_names == ("ids",)
    for shape in ((3, 5), (1, 1), (2, 64), (7, 1)):
        ids = torch.randint(20, shape)
        assert_close(function(ids), model(ids))
        assert_close(program(lazuli.tensor(ids)), model(ids))
    with pytest.raises(ValueError, match="dimension 1 of ids must be at most 64, not 65"):
        function(torch.zeros(1, 65, dtype=torch.int64))
    with pytest.raises(RuntimeError, match="<= 64"):
        program(lazuli.zeros(1, 65, dtype=lazuli.int64))
    with pytest.raises(TypeError, match="ids must be lazuli.int64 with 2 dimensions"):
        function(torch.zeros(1, 5))


@pytest.mark.parametrize("is_from_file", [False, True])
def test_sizes_that_would_take_another_branch_are_refused(is_from_file, tmp_path):
    model = Wrapped(lambda x, y: x + y.sum() if x.shape[0] % 2 == 0 and x.shape[0] < y.shape[0] else -x)
    args = torch.ones(4), torch.ones(6)
    exported = export(model, args, dynamic_shapes=[{0: Dim.AUTO}] * 2)
    if is_from_file:
        torch.export.save(exported, tmp_path / "model.pt2")
        exported = torch.export.load(tmp_path / "model.pt2")
    function = lazuli.from_exported(exported)
    program = saved(function, args, tmp_path)
    assert_close(program(lazuli.ones(8), lazuli.ones(11)), model(torch.ones(8), torch.ones(11)))
    for length, broken in ((5, r"x.shape\[0\] % 2"), (8, r"x.shape\[0\] < y.shape\[0\]")):
        with pytest.raises(ValueError, match=broken):
            function(lazuli.ones(length), lazuli.ones(6))
        with pytest.raises(RuntimeError):
            program(lazuli.ones(length), lazuli.ones(6))


def test_images_of_any_size_and_transforms(tmp_path):
    model, x = images().eval(), torch.randn(2, 2, 8, 10)
    function = lazuli.from_exported(export(model, (x,), dynamic_shapes=[{0: Dim.AUTO, 2: Dim.AUTO, 3: Dim.AUTO}]))
    program, x = saved(function, function.examples(), tmp_path), torch.randn(3, 2, 11, 6)
    assert_close(program(lazuli.tensor(x)), model(x))
    gradient = lazuli.compile(lazuli.func.grad(lambda x: function(x).sum()))
    assert_close(gradient(lazuli.tensor(x)), torch.func.grad(lambda x: model(x).sum())(x))
    assert gradient.plain_calls == 0


def test_trees_and_state(tmp_path):
    class Summing(nn.Module):
        def __init__(self):
            super().__init__()
            self.total = nn.Buffer(torch.zeros(2))

        def forward(self, pair, *, scale, mode):
            self.total.add_(pair["a"] * scale)
            return {"total": self.total, "rest": (pair["b"].mul_(2) + 1, None)}

    model, pair = Summing(), {"a": torch.ones(2), "b": torch.ones(3)}
    function = lazuli.from_exported(export(model, (pair,), {"scale": torch.tensor(2.0), "mode": "x"}))
    first, second = (function(pair, mode="x", scale=torch.tensor(scale)) for scale in (2.0, 3.0))
    assert (first["total"].tolist(), second["total"].tolist(), second["rest"][1]) == ([2, 2], [5, 5], None)
    assert pair["b"].tolist() == [4] * 3 and model.total.tolist() == [0, 0]
    with pytest.raises(ValueError, match="exported with mode = 'x', not 'y'"):
        function(pair, scale=torch.tensor(1.0), mode="y")
    with pytest.raises(TypeError, match="takes arguments and keywords like"):
        function(pair)

    program = saved(function, function.examples(), tmp_path)
    assert (program.argument_names, program.result_names) == (("pair_a", "pair_b", "scale"), ("total", "rest.0"))
    assert program(lazuli.ones(2), lazuli.ones(3), lazuli.tensor(1.0)).total.tolist() == [6, 6]


def test_what_depends_on_data(tmp_path):
    def forward(x, n):
        count = n.item()
        torch._check(count != 3)
        kept = torch.cond(x.sum() > 0, lambda x: x + 1, lambda x: -x, (x,))
        return kept[kept > 2].sum() * torch.ones(count)

    args = torch.ones(4), torch.tensor(2)
    function = lazuli.from_exported(export(Wrapped(forward), args, dynamic_shapes=[{0: Dim.DYNAMIC}, None]))
    for call in (function, saved(function, args, tmp_path)):
        assert call(lazuli.tensor([1.0, 2, 3]), lazuli.tensor(2)).tolist() == [7, 7]
        assert call(lazuli.tensor([-1.0, -5]), lazuli.tensor(1)).tolist() == [5]
        with pytest.raises(RuntimeError):
            call(lazuli.ones(4), lazuli.tensor(3))


def test_linear_algebra_keeps_its_errors():
    inverse = lazuli.from_exported(export(Wrapped(lambda a: torch.linalg.inv(a)), (torch.eye(2),)))
    assert inverse(2 * torch.eye(2)).tolist() == [[0.5, 0], [0, 0.5]]
    with pytest.raises(RuntimeError, match="linalg.inv: a matrix is singular"):
        inverse(torch.ones(2, 2))


def test_all_that_is_lacking_is_listed():
    program = export(Wrapped(lambda x: double(double(x)).to(torch.float8_e5m2)), (torch.ones(2),))
    with pytest.raises(NotImplementedError, match=r"(?s)lazuli_test.double.*\(2 times\).*float8_e5m2"):
        lazuli.from_exported(program)
    with pytest.raises(TypeError, match="not a Linear"):
        lazuli.from_exported(nn.Linear(1, 1))
