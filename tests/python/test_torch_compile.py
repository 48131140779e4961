"""torch.compile with Lazuli as its back end, against eager PyTorch. `./dev opinfo-compiled` checks the single ops."""

import copy
import gc
import weakref

import lazuli
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close


@pytest.fixture(autouse=True)
def fresh_start():
    torch.compiler.reset()
    torch.manual_seed(0)
    lazuli.torch_fallbacks(clear=True)
    yield
    assert not lazuli.torch_fallbacks()


def compiled(function, dynamic=None, **options):
    return torch.compile(function, backend="lazuli", fullgraph=True, dynamic=dynamic, options=options)


def counted(name, function, *args):
    before = lazuli.counters()[name]
    function(*args)
    return lazuli.counters()[name] - before


def loops(function, *args):
    return counted("native_loops", function, *args) + counted("interpreted_loops", function, *args)


def fallen_ops():
    return [fallback.op for fallback in lazuli.torch_fallbacks(clear=True)]


@torch.library.custom_op("lazuli_test::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return x * 2


double.register_fake(torch.empty_like)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.norm, self.qkv = nn.Embedding(20, 8), nn.LayerNorm(8), nn.Linear(8, 24)

    def forward(self, ids):
        q, k, v = self.qkv(self.norm(self.table(ids))).unflatten(-1, (3, 2, 4)).permute(2, 0, 3, 1, 4)
        return F.gelu(F.scaled_dot_product_attention(q, k, v, is_causal=True)).transpose(1, 2).flatten(2)


def images():
    return nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2))


def assert_trains_alike(model, batches, **settings):
    twin = copy.deepcopy(model)
    ours = compiled(twin, **settings)
    for batch in batches:
        for module in (model, ours):
            module(batch).sin().sum().backward()
        assert_close([p.grad for p in twin.parameters()], [p.grad for p in model.parameters()], rtol=1e-3, atol=1e-3)
        assert_close(twin.state_dict(), model.state_dict())


@torch.no_grad()
def test_one_program_serves_all_sizes():
    model = Block()
    ours = compiled(model, dynamic=True)
    for turn, shape in enumerate([(2, 5), (3, 7), (4, 9), (6, 3)]):
        ids, before = torch.randint(20, shape), lazuli.counters()
        assert_close(ours(ids), model(ids))
        assert lazuli.counters()["traces"] - before["traces"] == (turn < 2)
        assert counted("syncs", ours, ids) == 1


@pytest.mark.parametrize("settings", [{}, {"norm_first": True, "activation": "gelu"}])
@torch.no_grad()
def test_pytorchs_fused_encoder_layer(settings):
    model, x = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True, **settings).eval(), torch.randn(2, 3, 8)
    masks = {"src_key_padding_mask": torch.tensor([[0, 0, 1], [0, 1, 1]]) > 0}
    masks |= {"src_mask": torch.ones(3, 3).triu(1) > 0} if settings else {}
    assert_close(compiled(model)(x, **masks), model(x, **masks))


def test_training_with_free_sizes():
    assert_trains_alike(Block(), [torch.randint(20, shape) for shape in [(2, 5), (3, 7), (4, 9)]], dynamic=True)


def test_training_updates_buffers():
    assert_trains_alike(images(), [torch.randn(3, 2, 6, 6) for _ in range(2)])


def test_arguments_are_written_in_place():
    def step(cache, position, row, total):
        cache[:, position] = row
        total += cache.sum()
        return cache[1:, 1:], total * 2

    ours = compiled(step)
    got, want = ([torch.zeros(3, 4), torch.tensor([2]), torch.ones(3, 1), torch.zeros(())] for _ in range(2))
    for _ in range(2):
        view, _ = results = ours(*got)
        assert_close((results, got), (step(*want), want))
    assert view.data_ptr() == got[0][1:, 1:].data_ptr()


def test_written_arguments_may_overlap():
    def step(a, b):
        a.mul_(2)
        return b + 1

    got, want = torch.arange(6.0), torch.arange(6.0)
    assert_close((compiled(step)(got[:4], got[2:]), got), (step(want[:4], want[2:]), want))
    assert all("as_strided" in op for op in fallen_ops())


def test_results_have_pytorchs_strides_and_aliasing():
    def function(x):
        y = x.permute(2, 0, 1).sin()
        return y, y[1:, 0], x.clone(), x.clone(), x.to(x.dtype, copy=True), x.sum(), x.shape[0] * 2

    x = torch.randn(2, 3, 4)
    got, want = compiled(function, dynamic=True)(x), function(x)
    assert_close(got, want, check_stride=True)
    assert got[1].data_ptr() == got[0][1:, 0].data_ptr()
    assert len({tensor.data_ptr() for tensor in (x, *got[2:5])}) == 4


def test_nothing_is_copied_or_kept():
    ours, x = compiled(lambda x: x.t() * 2), torch.randn(64, 64)
    ours(x)
    assert counted("kernels", ours, x) == 1
    watch = weakref.ref(x)
    del x
    assert watch() is None


@pytest.mark.parametrize(
    "flagged", [torch.conj, torch._neg_view, lambda x: torch._efficientzerotensor(3, dtype=x.dtype)]
)
def test_values_that_pytorch_keeps_in_flags(flagged):
    x, cotangent = torch.randn(3, dtype=torch.complex64, requires_grad=True), torch.randn(3, dtype=torch.complex64)
    results = [function(x.conj()) for function in (compiled(lambda x: x.sin()), torch.sin)]
    assert_close(*results)
    assert_close(*[torch.autograd.grad(y, x, flagged(cotangent))[0] + x for y in results])


def test_tensors_that_are_not_aligned():
    x = torch.frombuffer(bytearray(18), dtype=torch.float32, offset=2)
    assert x.data_ptr() % 4
    assert compiled(lambda x: x.add_(1) * 2)(x).tolist() == [2] * 4 and x.tolist() == [1] * 4


@torch.no_grad()
def test_any_change_to_a_weight_is_seen():
    model, x = nn.Linear(256, 256), torch.randn(8, 256)
    ours = compiled(model)
    for _ in range(4):
        ours(x)
    model.weight.data.mul_(2)
    assert_close(ours(x), model(x))
    model.weight.data = torch.eye(256)
    assert_close(ours(x), x + model.bias)


@torch.no_grad()
def test_freezing_folds_and_follows_counted_changes():
    first, second, x = images().eval(), images().eval(), torch.randn(1, 2, 6, 6)
    for model in (first, second):
        for tensor in model[1].state_dict().values():
            tensor.copy_(torch.rand(tensor.shape) + 0.5)
    frozen = compiled(first, freezing=True)
    assert_close(frozen(x), first(x))
    assert_close(compiled(second, freezing=True)(x), second(x))  # which Dynamo gives the same graph
    assert loops(frozen, x) < loops(compiled(first), x)
    for _ in range(5):
        first[0].weight.mul_(1.5)
        assert_close(frozen(x), first(x))
    first[0].weight.mul_(1.5)
    assert counted("traces", frozen, x) == 0


@pytest.mark.parametrize("has_optimizer", [False, True])
def test_freezing_follows_eager_training(has_optimizer):
    """PyTorch counts neither a fused optimizer's writes, nor a batch norm's to its statistics."""
    model, x = images(), torch.randn(3, 2, 4, 4)
    frozen, optimizer = compiled(model, freezing=True), torch.optim.Adam(model.parameters(), 0.1, fused=True)
    for _ in range(5):
        with torch.no_grad():
            assert_close(frozen.eval()(x), model(x))
            assert counted("traces", frozen, x) == 0
        model.train(not has_optimizer)(x + 1).sum().backward()
        if has_optimizer:
            optimizer.step()


@torch.no_grad()
def test_frozen_copies_go_with_their_model():
    model = nn.Linear(512, 512)
    compiled(model, freezing=True)(torch.ones(1, 512))
    held = lazuli.counters()["live_bytes"]
    del model
    gc.collect()
    assert held - lazuli.counters()["live_bytes"] >= 512 * 512 * 4


@torch.no_grad()
def test_a_frozen_model_keeps_its_state_and_gives_new_results():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.step, self.count = nn.Parameter(torch.ones(3)), nn.Buffer(torch.zeros(3))

        def forward(self):
            self.count.add_(self.step * 2)
            return self.count + 0, (self.step + 1)[:2], self.step.expand(2, 3).reshape(6)

    ours = compiled(Counting(), freezing=True)
    for result in ours():
        result.zero_()
    assert [result.tolist() for result in ours()] == [[4, 4, 4], [2, 2], [1] * 6]


@torch.no_grad()
def test_a_frozen_buffer_may_be_replaced():
    model, x = nn.BatchNorm1d(3).eval(), torch.ones(2, 3)
    frozen = compiled(model, freezing=True)
    for turn in range(6):
        model.running_mean = torch.rand(3)
        assert counted("traces", frozen, x) == (turn < 4)
        assert_close(frozen(x), model(x))


@pytest.mark.parametrize("foreach", [False, True])
def test_an_optimizers_step(foreach):
    weights = [nn.Parameter(torch.ones(3, 2)) for _ in range(2)]
    steps = [torch.optim.AdamW([weight], lr=0.1, foreach=foreach).step for weight in weights]
    steps[0] = torch.compile(steps[0], backend="lazuli")
    for _ in range(3):
        weights[0].grad = weights[1].grad = torch.randn(3, 2)
        assert [counted("syncs", step) > 0 for step in steps] == [True, False]
    assert_close(*weights)


def test_autocast():
    model, x = nn.Sequential(nn.Linear(16, 16), nn.GELU(), nn.LayerNorm(16)), torch.randn(4, 16)
    with torch.autocast("cpu", torch.bfloat16):
        results = compiled(model)(x), model(x)
    gradients = [torch.autograd.grad(y.float().sin().sum(), model[0].weight)[0] for y in results]
    assert results[0].dtype == torch.bfloat16
    assert_close((results[0], gradients[0]), (results[1], gradients[1]), rtol=0.05, atol=0.1)


def test_what_lazuli_lacks_runs_in_pytorch():
    def function(x):
        return double(x.sin().t()).cos() + x.t().to(torch.float8_e4m3fn).float()

    for x in (torch.randn(3, 4), torch.randn(5, 6)):
        assert_close(compiled(function, dynamic=True)(x), function(x))
    first, *others = lazuli.torch_fallbacks(clear=True)
    assert first[:2] == ("lazuli_test.double.default", "Lazuli has no such op") and __file__ in first.place
    assert {other.reason for other in others} == {"Lazuli has no torch.float8_e4m3fn"}
    with pytest.raises(RuntimeError, match="would run in PyTorch:\n  lazuli_test.double"):
        compiled(function, fallback=False)(x)


def test_random_numbers_follow_pytorchs_seed():
    ours, x = compiled(lambda x: F.dropout(x, 0.25)), torch.ones(4000, requires_grad=True)
    torch.manual_seed(1)
    first, second = ours(x), ours(x)
    torch.manual_seed(1)
    assert torch.equal(ours(x), first) and not torch.equal(first, second)
    assert abs((first == 0).float().mean() - 0.25) < 0.03
    assert_close(torch.autograd.grad(first.sum(), x)[0], first)

    lazuli.manual_seed(5)
    ours(x)
    assert lazuli.initial_seed() == 5

    torch.manual_seed(1)
    eager = F.dropout(x, 0.25)
    torch.manual_seed(1)
    assert_close(compiled(lambda x: F.dropout(x, 0.25), fallback_random=True)(x), eager)
    assert fallen_ops() == ["aten.native_dropout.default"]


def test_sizes_and_numbers_that_depend_on_data():
    def function(x):
        kept = x[x > 0]
        torch._check(kept.shape[0] < 4)
        return kept.cumsum(0) * x.max().item(), kept.shape[0]

    ours = compiled(function)
    for data in ([1, -2, 3, -4], [-1, -2, -3, -4], [5, 6, 7, 0]):
        assert_close(ours(torch.tensor(data)), function(torch.tensor(data)))
    with pytest.raises(RuntimeError, match="assertion failed"):
        ours(torch.tensor([1, 2, 3, 4]))


def test_branches_and_loops():
    def function(x):
        y = torch.cond(x.sum() > 0, lambda x: x.sin() * x.shape[0], lambda x: x.cos(), (x,))
        return torch.while_loop(lambda n, y: n < 3, lambda n, y: (n + 1, y * x), (torch.tensor(0), y))[1]

    ours = compiled(function, dynamic=True)
    for x in (torch.rand(3), -torch.rand(5)):
        assert_close(ours(x), (x.sin() * len(x) if x.sum() > 0 else x.cos()) * x**3)


def test_errors():
    with pytest.raises(IndexError):
        compiled(lambda x, i: x[i] + 1)(torch.ones(3), torch.tensor([3]))
    with pytest.raises(Exception, match="no option 'freeze', only freezing"):
        compiled(torch.sin, freeze=True)(torch.ones(3))
