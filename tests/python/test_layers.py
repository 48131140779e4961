"""What PyTorch's samples do not show of the layers: free sizes, running statistics, random draws and errors."""

import lazuli
import lazuli.nn.functional as F
import pytest
import torch
from outcomes import compare, leaves
from test_large_gradients import operands

pytestmark = pytest.mark.filterwarnings("ignore")

ON_IMAGES = """batch_norm(x, None, None, training=True); instance_norm(x); group_norm(x, 2); local_response_norm(x, 3)
    normalize(x); max_pool2d(x, 3, 2, 1); max_unpool2d(*F.max_pool2d(x, 2, return_indices=True), 2); lp_pool2d(x, 2, 2)
    avg_pool2d(x, 3, 2, 1, divisor_override=2); avg_pool3d(x, 2); adaptive_avg_pool2d(x, (3, None))
    adaptive_max_pool2d(x, 3); interpolate(x, None, 2); interpolate(x, None, 1.5, 'nearest-exact')
    interpolate(x, (7, x.shape[2]), None, 'bilinear', True); interpolate(x, 5, None, 'bicubic', antialias=True)
    grid_sample(x, x[:, :2].permute(0, 2, 3, 1), 'bilinear', 'reflection', False); pixel_shuffle(x, 2)
    pixel_unshuffle(x, 2); channel_shuffle(x, 2); fold(F.unfold(x, 3, padding=1), x.shape[2:], 3, padding=1); glu(x, 1)
    affine_grid(x[:, 0, :2, :3], x.shape, False); conv2d(x, x[:2, :, :2, :3], padding='same'); mse_loss(x, x.cos())
    ctc_loss(x[0].transpose(0, 1).log_softmax(2), t.tensor([[1, 2]] * 4), t.arange(5, 9), t.arange(4) % 3)"""


@pytest.mark.parametrize("call", ON_IMAGES.replace("\n    ", "; ").split("; "))
def test_one_trace_serves_all_sizes(call):
    def with_gradient(t):
        layer = eval(f"lambda x: F.{call}", {"F": t.nn.functional, "t": t})
        return lambda x: (layer(x), t.func.grad(lambda x: layer(x).sin().sum())(x))

    compiled, traces = lazuli.compile(with_gradient(lazuli)), lazuli.counters()["traces"]
    for shape in (3, 4, 10, 14), (5, 4, 16, 22), (6, 4, 20, 26), (7, 4, 14, 34):
        want = with_gradient(torch)(*operands(torch, [shape], "float64"))
        compare(leaves(compiled(*operands(lazuli, [shape], "float64"))), leaves(want))
    assert (lazuli.counters()["traces"] - traces, compiled.plain_calls) == (2, 0)


@pytest.mark.parametrize("name", ["batch_norm", "instance_norm"])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_running_statistics_follow_pytorchs(name, is_compiled):
    def trained(t):
        mean, variance, norm = t.zeros(3), t.ones(3), getattr(t.nn.functional, name)
        step = lambda x: norm(x, mean, variance, None, None, True, 0.3)
        step = lazuli.compile(step) if is_compiled and t is lazuli else step
        results = [step(x + 2) for x in operands(t, [(4, 3, 5), (2, 3, 6), (5, 3, 7)])]
        return leaves([*results, mean, variance, norm(results[0], mean, variance, None, None, False)])

    compare(trained(lazuli), trained(torch))


def test_a_gradient_through_batch_norm_gives_new_statistics_beside_it():
    def loss(x, *running):
        return F.batch_norm(x, *running, training=True, momentum=0.5).sum(), running

    x, running = lazuli.tensor([[1.0], [3.0]]), (lazuli.zeros(1), lazuli.ones(1))
    _, (mean, variance) = lazuli.func.grad(lambda x: loss(x, *(r.clone() for r in running)), has_aux=True)(x)
    assert (mean.item(), variance.item()) == (1, 1.5)
    with pytest.raises(RuntimeError, match="from outside the transformed function"):
        lazuli.func.grad(loss, has_aux=True)(x, *running)


def test_max_norm_writes_to_the_rows_that_are_read():
    weight = lazuli.tensor([[3.0, 4.0], [6.0, 8.0], [0.3, 0.4]])
    F.embedding(lazuli.tensor([0, 2, 0]), weight, max_norm=1)
    assert weight.flatten().tolist() == pytest.approx([0.6, 0.8, 6, 8, 0.3, 0.4])


@pytest.mark.parametrize(
    "name, shape", [("", (40000,)), ("1d", (200, 200, 2)), ("2d", (200, 200, 2, 1)), ("3d", (40000, 2, 1, 1))]
)
def test_dropout_drops_its_share_of_whole_channels(name, shape):
    lazuli.manual_seed(0)
    y = getattr(F, f"dropout{name}")(lazuli.ones(shape), 0.2).reshape(40000, -1)
    assert y.unique().tolist() == [0, 1.25] and (y == y[:, :1]).all()
    assert y.mean().item() == pytest.approx(1, abs=0.01)


def test_dropout_passes_gradients_where_it_passes_values():
    y, pull_back = lazuli.func.vjp(F.dropout, lazuli.ones(1000))
    assert (pull_back(lazuli.ones(1000))[0] == y).all()


def test_other_random_layers_have_their_distributions():
    lazuli.manual_seed(0)
    y = F.alpha_dropout(lazuli.randn(40000), 0.3, True)
    assert (y.mean().item(), y.std().item()) == pytest.approx((0, 1), abs=0.02)
    slopes = -F.rrelu(-lazuli.ones(40000), 0.1, 0.5, True)
    assert [f(slopes).item() for f in (lazuli.min, lazuli.mean, lazuli.max)] == pytest.approx([0.1, 0.3, 0.5], abs=0.01)
    picks = F.gumbel_softmax(lazuli.tensor([0.2, 0.8]).log().expand(40000, 2), hard=True)
    assert picks.mean(0).tolist() == pytest.approx([0.2, 0.8], abs=0.01)
    shares = F.scaled_dot_product_attention(lazuli.zeros(200, 1), lazuli.zeros(200, 1), lazuli.eye(200), dropout_p=0.2)
    assert (shares * 200).unique().tolist() == pytest.approx([0, 1.25])
    assert shares.sum().item() == pytest.approx(200, rel=0.01)


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda x: F.one_hot(lazuli.tensor([0, 3]), 3), "out of range"),
        (lambda x: F.embedding_bag(lazuli.tensor([0, 1]), x[0], lazuli.tensor([1, 0])), "offsets must start at 0"),
        (lambda x: F.max_unpool1d(x, lazuli.full(x.shape, 8), 2), "out of range"),
        (lambda x: F.gaussian_nll_loss(x, x, -x), "variance must not be negative"),
        (lambda x: F.binary_cross_entropy(x + 1, x), "from 0 to 1"),
        (lambda x: F.conv1d(x, x, stride=2, padding="same"), "stride of 1"),
        (lambda x: F.max_pool2d(x, (1, 1, 1)), "3 entries"),
        (lambda x: F.interpolate(x, 3, mode="bilinear"), "4-D"),
    ],
)
def test_bad_arguments_are_named(call, words):
    with pytest.raises((RuntimeError, IndexError, ValueError), match=words):
        call(lazuli.ones(2, 3, 4)).tolist()
