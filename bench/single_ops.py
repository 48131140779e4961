"""Times every op alone beside eager PyTorch, called from Python and synced after each call.

Figures are lazuli's time over PyTorch's, so less is better. Small operands are 16 x 16 and large ones 1024 x 1024;
each is contiguous, transposed, or every other column of a wider matrix. Matrices that are factored have half that side.
Kernels are compiled before they are timed.
"""

import argparse
import os
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from measure import best_time, geometric_mean

Operand: TypeAlias = Any
SIDES = {"small": 16, "large": 1024}
LAYOUTS: dict[str, Callable[[Operand, int], Operand]] = {
    "contiguous": lambda wide, side: wide[:, :side].contiguous(),
    "transposed": lambda wide, side: wide[:, :side].contiguous().t(),
    "stepped": lambda wide, side: wide[:, ::2],
}

# An op is an expression over the names that operands() defines.
UNARY = """neg abs sign square reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh
    cosh tanh erf sigmoid relu floor ceil round trunc isnan isinf isfinite clone zeros_like ones_like rand_like
    randn_like tril triu asinh atanh angle sgn signbit sinc frac deg2rad rad2deg isposinf isneginf isreal logit frexp
    nan_to_num erfc erfinv lgamma digamma i0 fliplr flipud rot90 trace diag diff trapezoid cumulative_trapezoid gradient
    norm median nanmedian msort count_nonzero aminmax cov corrcoef histc bernoulli"""
SPECIAL = "erfcx ndtr log_ndtr ndtri i0e i1 i1e entr"
BINARY = """add sub mul div floor_divide remainder fmod pow atan2 maximum minimum complex eq ne lt le gt ge mm matmul
    hypot copysign nextafter ldexp logaddexp logaddexp2 xlogy fmax fmin heaviside float_power polar isclose dist cdist
    inner normal block_diag igamma igammac"""
FFT = """fft ifft rfft irfft hfft ihfft fft2 ifft2 rfft2 irfft2 hfft2 ihfft2 fftn ifftn rfftn irfftn hfftn ihfftn
    fftshift ifftshift"""
LINALG = """inv det slogdet cholesky lu lu_factor qr eigh eigvalsh eig eigvals svd svdvals pinv matrix_rank cond polar
    matrix_sqrth matrix_exp matrix_norm vector_norm"""
BITWISE = "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift gcd lcm"
ALONG = """sum mean amax amin logsumexp var std argmax argmin cumsum softmax log_softmax sort logcumsumexp cummax cummin
    median mode nansum nanmean var_mean std_mean"""
ACTIVATIONS = """elu celu selu rrelu hardtanh relu6 hardsigmoid hardswish mish hardshrink softshrink tanhshrink softsign
    logsigmoid glu gumbel_softmax dropout normalize"""
LOSSES = "mse l1 smooth_l1 huber soft_margin multilabel_soft_margin hinge_embedding poisson_nll"
LAYERS = """prelu(a, v); threshold(a, 0.5, 0.0); softplus(a, 2); softmin(a, 1); alpha_dropout(a, 0.5, True)
    dropout1d(xs); dropout2d(images); dropout3d(volumes); feature_alpha_dropout(images, 0.5, True)
    one_hot(rows, n); embedding(rows, a, 0); embedding_bag(index[:, :8], a); bilinear(a[:, :8], b[:, :8], cubes)
    embedding_bag(index[:8].flatten(), a, starts); binary_cross_entropy(a, b); binary_cross_entropy_with_logits(a, b)
    kl_div(a, b, reduction='sum'); nll_loss(a, rows); gaussian_nll_loss(a, b, one); margin_ranking_loss(a, b, one)
    multi_margin_loss(a, rows); multilabel_margin_loss(a[:, :16], index[:, :16] % 16); cosine_similarity(a, b)
    cosine_embedding_loss(a, b, one[0]); triplet_margin_loss(a, b, one); pairwise_distance(a, b); pdist(a[: n // 4])
    ctc_loss(a.unflatten(1, (8, -1)), index[:8, : n // 16] * 0 + 1, rows[:8] * 0 + n, rows[:8] * 0 + n // 16)
    batch_norm(images, channels, channels, channels, channels); batch_norm(images, None, None, training=True)
    instance_norm(images); group_norm(images, 2, channels, channels); local_response_norm(images, 3)
    pixel_shuffle(images, 2); pixel_unshuffle(images, 2); channel_shuffle(images, 2)
    interpolate(images, None, 2); interpolate(images, None, 1.5); interpolate(images, None, 0.5, 'area')
    interpolate(images, None, 2, 'bilinear'); interpolate(images, None, 0.7, 'bilinear')
    interpolate(images, None, 2, 'bicubic'); interpolate(images, None, 0.3, 'bicubic', antialias=True)
    interpolate(xs, None, 2, 'linear'); interpolate(volumes, None, 1.5, 'trilinear')
    grid_sample(images, grid, 'bilinear', 'zeros', False); grid_sample(images, grid, 'nearest', 'border', False)
    grid_sample(images, grid, 'bicubic', 'reflection', True); affine_grid(cubes[:2, :2, :3], (2, 1, n, n // 4), False)
    unfold(images, 3, padding=1); fold(columns, (n // 2, n // 2), 2, 1, 0, 2)
    conv3d(volumes, filters[..., None], padding=1); conv_transpose1d(images.flatten(2), kernels[..., 0], None, 2, 1)
    conv_transpose2d(images, kernels, stride=2, padding=1); conv_transpose3d(volumes, filters[:4, ..., None])
    max_pool1d(xs, 2); max_pool2d(images, 3, 2, 1); max_pool2d(images, 2, return_indices=True); max_pool3d(volumes, 2)
    avg_pool1d(xs, 2); avg_pool2d(images, 3, 1, 1); avg_pool3d(volumes, 2); lp_pool2d(images, 2, 2)
    adaptive_avg_pool1d(xs, 7); adaptive_avg_pool2d(images, 7); adaptive_avg_pool3d(volumes, 1)
    adaptive_max_pool1d(xs, 7); adaptive_max_pool2d(images, 7); adaptive_max_pool3d(volumes, 1)
    fractional_max_pool2d(images, 2, n // 6); max_unpool2d(images, places, 2)"""
OPS = [
    *(f"t.fft.{name}(a)" for name in FFT.split()),
    *(f"t.linalg.{name}(definite)" for name in LINALG.split()),
    *(f"t.linalg.{name}(definite, half)" for name in ("solve", "lstsq", "vecdot")),
    *(f"t.{name}_window(n * n)" for name in ("hann", "hamming", "blackman", "bartlett", "kaiser")),
    *"""t.fft.fft(z); t.fft.fft(z, dim=0); t.fft.fft(z.flatten()); t.fft.fft(z[:, 3:]); t.fft.rfft(a[:, :n * 25 // 64])
    t.stft(flat, n // 2, window=rising[:n // 2], return_complex=True); t.istft(z, 2 * n - 2); t.fft.fftfreq(n * n)
    t.linalg.solve_triangular(definite, half, upper=True); t.cholesky_solve(half, definite); t.logdet(definite)
    t.cholesky_inverse(definite); t.linalg.lu_solve(definite, pivots, half); t.lu_unpack(definite, pivots)
    t.geqrf(definite); t.linalg.householder_product(definite / n, half[0] / n); t.ormqr(definite / n, half[0] / n, half)
    t.linalg.matrix_power(definite, 5); t.linalg.multi_dot([a, b, v]); t.linalg.vander(one[0]); t.norm(half, 'nuc')
    t.special.zeta(a + 2, b)""".replace("\n    ", "; ").split("; "),
    *(f"t.{name}(a)" for name in UNARY.split()),
    *(f"t.special.{name}(a)" for name in SPECIAL.split()),
    *(f"t.{name}([a, b])" for name in ("hstack", "vstack", "dstack", "column_stack")),
    *(f"out.{name}_(0.5)" for name in ("uniform", "normal", "log_normal", "exponential", "cauchy", "geometric")),
    *(f"a.scatter_reduce(1, index, b, '{how}')" for how in ("sum", "prod", "mean", "amax", "amin")),
    *(f"t.{name}(a, b)" for name in BINARY.split()),
    *(f"t.{name}(i, j)" for name in BITWISE.split()),
    *(f"t.logical_{name}(p, q)" for name in ("and", "or", "xor")),
    *(f"t.{name}(a, {dim})" for name in ALONG.split() for dim in (0, 1)),
    *(f"F.{name}(a)" for name in ("gelu", "silu", "softplus", "leaky_relu")),
    *(f"out.{name}_(one)" for name in ("add", "sub", "mul", "div", "copy")),
    *(f"F.pad(planes, (2, 2, 2, 2), '{mode}')" for mode in ("constant", "reflect", "replicate", "circular")),
    *(f"F.{name}(signed)" for name in ACTIVATIONS.split()),
    *(f"F.{name}_loss(a, b)" for name in LOSSES.split()),
    *(f"F.{op}" for op in LAYERS.replace("\n    ", "; ").split("; ")),
    *"""t.logical_not(p); t.bitwise_not(i); t.any(p, 1); t.all(p, 1); a.sum(); a.mean(); t.topk(a, 5)
    t.prod(one, 0); t.prod(one, 1); t.cumprod(one, 0); t.cumprod(one, 1); t.acosh(one); t.special.xlog1py(a, b)
    t.polygamma(1, a); t.mvlgamma(one, 2); t.round(a, decimals=2); t.lerp(a, b, 0.3); t.addcmul(a, b, one)
    t.addcdiv(a, b, one); t.roll(a, 3, 0); t.roll(a, 3, 1); t.tile(a, (2,)); t.diag_embed(v); t.diagflat(v)
    t.select_scatter(a, v, 0, 1); t.slice_scatter(a, b[::2], 0, step=2); t.diagonal_scatter(a, v); a.sum_to_size(1, n)
    t.cartesian_prod(v, v); t.combinations(v); t.kron(a, b[:2, :2]); t.vdot(flat, flat); t.addr(a, v, v)
    t.cross(a[:, :n // 4 * 3].unflatten(1, (3, -1)), b[:, :n // 4 * 3].unflatten(1, (3, -1)), 1)
    t.kthvalue(a, 5); t.quantile(a, 0.3, 1); t.nanquantile(a, 0.3, 1); t.norm(a, 2, 1); t.norm(a, 3, 0)
    t.renorm(a, 2, 0, 1.0); t.searchsorted(rising, a); t.bucketize(a, rising); t.isin(index, rows[:n // 4])
    t.bincount(index.flatten()); t.histogram(a); t.take(a, index); t.take_along_dim(a, index, 1); t.put(a, index, b)
    a.index_fill(0, rows[:n // 2], 2); a.index_reduce(0, rows, b, 'amax'); a.masked_select(p); a.masked_scatter(p, b)
    t.nonzero_static(p, size=n * n // 2); t.unravel_index(index, (n, 4)); t.tril_indices(n, n); t.triu_indices(n, n)
    a.repeat_interleave(2, 0); a.repeat_interleave(rows % 3, 0); t.randint(10, (n, n)); t.randint_like(i, 10)
    t.randperm(n * n); t.multinomial(a, 1); t.multinomial(a, 8); t.multinomial(a, n, True)
    planes.clone(memory_format=t.channels_last)
    F.gelu(a, approximate='tanh'); t.div(a, b, rounding_mode='trunc'); t.where(p, a, b); t.clamp(a, 0.2, 0.8)
    a + 2; a * 2; a.to(t.float64); a.to(t.bfloat16); a.to(t.int32); a.t().clone(memory_format=t.contiguous_format)
    t.zeros(n, n); t.ones(n, n); t.full((n, n), 2.0); t.full_like(a, 2.0); t.arange(n * n); t.eye(n)
    t.linspace(0, 1, n * n); t.logspace(0, 1, n * n); t.rand(n, n); t.randn(n, n)
    out.fill_(2); out.zero_(); a.masked_fill(p, 2); out.masked_fill_(p, 2); out.index_copy_(0, rows, a)
    out.index_add_(0, rows, a); out.scatter_(1, index, a); out.scatter_add_(1, index, a)
    t.cat([a, b], 1); t.stack([a, b]); a.repeat(2, 1); t.flip(a, (1,)); t.gather(a, 1, index)
    t.index_select(a, 1, rows); F.embedding(rows, a)
    t.dot(flat, flat); t.mv(a, v); t.outer(v, v); t.bmm(xs, ys); F.linear(a, b, v); t.tensordot(a, b, 1)
    t.einsum('ij,kj->ik', a, b); t.addmm(v, a, b); t.addmv(v, a, v); t.addbmm(b[:n // 8, :n // 8], xs, ys)
    t.baddbmm(v[:n // 8], xs, ys); F.layer_norm(a, (n,), v, v); F.rms_norm(a, (n,), v); F.cross_entropy(a, rows)
    F.scaled_dot_product_attention(heads, heads, heads); F.conv1d(xs, filters[..., 0][:, :1].expand(8, n // 8, 3))
    F.conv2d(planes, filters, padding=1); F.max_pool2d(planes, 2); F.avg_pool2d(planes, 2)
    F.adaptive_avg_pool2d(planes, 2)""".replace("\n    ", "; ").split("; "),
]


def operands(t: Any, side: int, layout: str) -> dict[str, Any]:
    rng, shape = np.random.default_rng(0), (side, 2 * side)

    def matrix(values: np.ndarray) -> Operand:
        return LAYOUTS[layout](t.tensor(values), side)

    tall = rng.standard_normal((side, side // 2), dtype="float32")
    definite = tall.T @ tall / side
    a, b, out = (matrix(rng.uniform(0.1, 0.9, shape).astype("float32")) for _ in range(3))
    p, q = (matrix(rng.random(shape) < 0.5) for _ in range(2))
    i, j = (matrix(rng.integers(0, 16, shape, dtype="int32")) for _ in range(2))
    return {
        **{"t": t, "F": t.nn.functional, "n": side, "a": a, "b": b, "out": out, "p": p, "q": q, "i": i, "j": j},
        "z": t.complex(a, b),
        "half": b[: side // 2, : side // 2],
        "definite": LAYOUTS[layout](t.tensor(definite.repeat(1 + (layout == "stepped"), 1)), side // 2),
        "pivots": t.tensor(rng.integers(1, side // 2 + 1, side // 2, dtype="int32")),
        "one": matrix(np.ones(shape, "float32")),
        "index": matrix(rng.integers(0, side, shape)),
        "rows": t.tensor(rng.permutation(side)),
        "v": a[0],
        "rising": t.tensor(np.linspace(0, 1, side, dtype="float32")),
        "flat": a.reshape(-1),
        "xs": a.unflatten(0, (8, -1)),
        "ys": b.unflatten(0, (8, -1)).transpose(1, 2),
        "heads": a.unflatten(1, (8, -1)).transpose(0, 1)[None],
        "planes": a.unflatten(0, (4, -1))[None],
        "signed": matrix(rng.standard_normal(shape).astype("float32")),
        "images": a.reshape(2, 8, side // 4, side // 4),
        "volumes": a.reshape(1, 4, 4, side // 4, side // 4),
        "columns": a.reshape(1, 16, -1),
        "channels": a[0, :8],
        "cubes": b[:8, :8, None] * b[:8, None, :8],
        "starts": t.arange(0, 8 * side, 8),
        "places": (t.arange(side // 4)[:, None] * side + t.arange(side // 4) * 2).expand(2, 8, -1, -1).contiguous(),
        "grid": t.tensor(rng.uniform(-1, 1, (2, side // 4, side // 4, 2)).astype("float32")),
        "kernels": t.tensor(rng.standard_normal((8, 8, 4, 4)).astype("float32")),
        "filters": t.tensor(rng.standard_normal((8, 4, 3, 3)).astype("float32")),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="time only the ops that contain one of these")
    parser.add_argument("--seconds", type=float, default=0.03, help="timing window for each figure")
    parser.add_argument("--size", choices=SIDES, help="time only this size")
    parser.add_argument("--layout", choices=LAYOUTS, help="time only this layout")
    options = parser.parse_args()
    ops = [op for op in OPS if not options.words or any(word in op for word in options.words)]
    if not ops:
        parser.error("no op contains those words")

    os.environ.setdefault("LAZULI_JIT", "always")
    import lazuli
    import torch

    sizes, layouts = [options.size] if options.size else [*SIDES], [options.layout] if options.layout else [*LAYOUTS]
    cases = [(size, layout) for size in sizes for layout in layouts]
    inputs = {case: [operands(t, SIDES[case[0]], case[1]) for t in (lazuli, torch)] for case in cases}
    ratios: dict[tuple[str, str], dict[str, float]] = {case: {} for case in cases}
    print(f"{'':40}" + "".join(f"{size:>12}" for size, _ in cases) + f"{'torch, us':>12}")
    print(f"{'':40}" + "".join(f"{layout:>12}" for _, layout in cases) + f"{sizes[-1]:>12}")
    for op in ops:
        theirs = {}
        for case, (our_names, their_names) in inputs.items():
            ours = eval(f"lambda: ({op}, t.sync())", our_names)
            ours()
            theirs[case] = best_time(eval(f"lambda: {op}", their_names), options.seconds)
            ratios[case][op] = best_time(ours, options.seconds) / theirs[case]
        cells = "".join(f"{ratios[case][op]:12.2f}" for case in cases)
        print(f"{op[:39]:40}{cells}{theirs[sizes[-1], layouts[0]] * 1e6:12.1f}", flush=True)
    print(f"{'geometric mean':40}" + "".join(f"{geometric_mean(list(ratios[c].values())):12.2f}" for c in cases))
    worst = sorted((r, op, layout) for layout in layouts for op, r in ratios[sizes[-1], layout].items())[:-6:-1]
    print(f"slowest when {sizes[-1]}:", "; ".join(f"{op} {layout} {r:.2f}" for r, op, layout in worst))


if __name__ == "__main__":
    main()
