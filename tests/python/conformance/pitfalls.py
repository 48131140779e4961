"""Kinds of wrong result that other tensor compilers have shipped.

A bare `.tolist()` forces evaluation at that point.
"""

import numpy as np


def reader_recorded_before_write_keeps_old_values(t, r):
    """An unevaluated result keeps the values its input had when it was recorded."""
    x = t.tensor(r.standard_normal((3, 4)).astype("float32"))
    before = x * 3
    sums_before = x.sum(dim=0)
    x[1].fill_(7.0)
    between = x * 3
    x[:, 2].zero_()
    x.tolist()
    return x, between, before, sums_before


def clone_survives_in_overlapping_shift_and_swap(t, r):
    """A clone that separates a read from an overlapping write must not be optimised away."""
    x = t.tensor(r.standard_normal((4, 37)).astype("float32"))
    x[:, 3:] = x[:, :-3].clone()
    top, bottom = x[:2].clone(), x[2:].clone()
    x[:2] = bottom
    x[2:] = top
    return x


def neutral_arithmetic_returns_fresh_storage(t, r):
    """x+0, x*1, x/1, x**1, a one-piece cat and a repeated expression alias nothing."""
    x = t.tensor(r.standard_normal(5).astype("float32"))
    outs = [x + 0, x * 1, x / 1.0, x**1, t.cat([x]), x * 2, x * 2]
    for i, o in enumerate(outs):
        o.tolist()
        o[i % 5].fill_(100.0 + i)
    return [x] + outs


def write_through_gapped_unfold_keeps_the_gaps(t, r):
    """Elements between and after the windows are untouched by a write to the windows."""
    x = t.tensor(r.standard_normal((2, 12)).astype("float32"))
    windows = x.unfold(1, 2, 4)
    windows.mul_(-3)
    return x, windows


def gather_waits_for_scatter_into_one_bucket(t, r):
    """A read of a size-1 scatter target sees every contribution, not a partial sum."""
    x = t.tensor(r.uniform(1, 2, (9, 3)).astype("float32"))
    total = t.zeros(1, 3)
    total.scatter_add_(0, t.zeros(9, 3, dtype=t.int64), x)
    return x / t.index_select(total, 0, t.zeros(9, dtype=t.int64))


def in_place_shape_change_leaves_other_aliases_alone(t, r):
    """transpose_, unsqueeze_ and squeeze_ change one handle only, and it still shares storage."""
    x = t.tensor(r.standard_normal((2, 3)).astype("float32"))
    row = x[1]
    twin = x.view(2, 3)
    x.transpose_(0, 1)
    x.unsqueeze_(0)
    x[0, 2].fill_(5.0)
    row.mul_(2)
    x.squeeze_(0)
    return [x, row, twin] + list(x.stride())


def as_strided_write_ignores_the_view_chain(t, r):
    """A write through as_strided of a view addresses storage, even outside that view."""
    x = t.tensor(r.standard_normal((3, 5)).astype("float32"))
    column = x[:, 3]
    column.as_strided((2, 2), (5, 1), 5).add_(20)
    return x, column


def as_strided_sees_all_of_an_unevaluated_base(t, r):
    """as_strided on a slice of a pending result reads skipped elements, in eager's layout."""
    x = t.tensor(r.standard_normal((3, 4)).astype("float32"))
    a = (x + 1)[1:, ::3].as_strided((6,), (1,))
    b = (x.t() * 2)[1].as_strided((5,), (1,))
    return a, b


def zero_dim_tensor_accepts_dim_0_and_minus_1(t, r):
    """Ops that take a dim accept 0 and -1 on a 0-d tensor and return a 0-d tensor."""
    s = t.tensor(r.standard_normal(3).astype("float32"))[2]
    return (
        s.log_softmax(dim=0),
        s.softmax(dim=-1),
        s.sum(dim=0, keepdim=True),
        s.cumsum(dim=-1),
        s.argmax(dim=0),
        s.transpose(0, -1),
        s.squeeze(0),
    )


def empty_contraction_gives_beta_times_bias(t, r):
    """With nothing to sum over, the result is beta times the broadcast bias, and mm is zero."""
    c = t.tensor(r.standard_normal(3).astype("float32"))
    return (
        t.addmm(c, t.ones(2, 0), t.ones(0, 3), beta=-1.5, alpha=4),
        t.addmv(c, t.ones(3, 0), t.ones(0), beta=-1.5),
        t.baddbmm(c, t.ones(2, 4, 0), t.ones(2, 0, 3), beta=-1.5),
        t.addbmm(c, t.ones(0, 2, 5), t.ones(0, 5, 3), beta=-1.5),
        t.mm(t.ones(2, 0), t.ones(0, 3), out=t.full((2, 3), 9.0)),
    )


def extreme_alpha_and_beta_are_not_narrowed_or_divided(t, r):
    """alpha and beta keep the accumulator's range, even where alpha/beta would overflow."""
    a = r.standard_normal((3, 4))
    b = r.standard_normal((4, 2))
    c = r.standard_normal((3, 2))
    single = t.addmm(
        t.tensor((c * 1e25).astype("float32")),
        t.tensor((a * 1e-10).astype("float32")),
        t.tensor((b * 1e-10).astype("float32")),
        beta=1e-25,
        alpha=1e20,
    )
    double = t.addmm(t.tensor(c * 1e60), t.tensor(a * 1e-70), t.tensor(b), beta=1e-60, alpha=1e70)
    small = t.full((2, 2), 2.0**-6, dtype=t.float16)
    half = t.addmm(t.ones(2, 2, dtype=t.float16), small, small, alpha=2.0**17)
    return single, double, half


def bfloat16_addmm_rounds_once(t, r):
    """The product is not rounded to bfloat16 before a nearly cancelling bias is added."""
    a = t.tensor([[16.0, 1.0], [16.0, 3.0]]).to(t.bfloat16)
    b = t.tensor([[32.0, 32.0], [1.0, -0.5]]).to(t.bfloat16)
    c = t.full((2, 2), -768.0, dtype=t.bfloat16)
    return t.addmm(c, a, b, beta=2, alpha=3)


def size_one_and_zero_strides_are_safe_for_blas(t, r):
    """The stride of a size-1 or expanded dim is never used as a leading dimension or increment."""
    s = t.tensor(r.standard_normal(6).astype("float32"))
    w = t.tensor(r.standard_normal((6, 3)).astype("float32"))
    outs = [t.mm(s.as_strided((1, 6), (k, 1)), w) for k in (0, 1, 1000)]
    outs.append(t.mm(s.as_strided((6, 1), (1, 0)), w[:1]))
    outs.append(t.mv(s[2:3].expand(1, 6), w[:, 1]))
    outs.append(t.mv(w, s[4:5].expand(3)))
    outs.append(t.bmm(s.as_strided((2, 1, 3), (3, 2, 1)), w.t().expand(2, 3, 6)))
    return outs


def matmul_does_not_read_row_padding(t, r):
    """NaN stored just past each row of a sliced operand does not leak into the product."""
    wide = r.integers(-2, 3, (18, 48)).astype("float32")
    wide[:, 35:] = np.nan
    a = t.tensor(wide)
    b = t.tensor(r.integers(-2, 3, (35, 50)).astype("float32"))
    return [t.mm(a.to(d)[:, :35], b.to(d)) for d in (t.float32, t.float16, t.bfloat16)]


def plan_is_not_reused_when_aliasing_changes(t, r):
    """One program is right for separate, overlapping, identical and disjoint inputs in turn."""
    outs = []
    for start in (None, 2, 0, 4, None):
        base = t.tensor(r.standard_normal(8).astype("float32"))
        other = t.tensor(r.standard_normal(8).astype("float32"))
        p = base[:4]
        q = other[2:6] if start is None else base[start : start + 4]
        p.add_(5)
        y = p * q
        y.tolist()
        outs.append(y)
    return outs


def plan_key_includes_operand_wiring(t, r):
    """Graphs with the same ops and leaves but different edges get different plans."""
    leaves = [t.tensor(r.standard_normal((3, 3)).astype("float32")) for _ in range(3)]
    outs = []
    for i, j, k in ((0, 1, 2), (0, 2, 1), (2, 1, 0), (0, 0, 1), (0, 1, 1)):
        y = t.stack(leaves + [(leaves[i] - leaves[j]) * leaves[k]])
        y.tolist()
        outs.append(y)
    return outs


def plan_never_keeps_a_stale_scalar(t, r):
    """A changed eps, sign of zero, Python scalar type or last integer bit takes effect."""
    x = t.tensor(r.uniform(1, 2, (2, 4)).astype("float32"))
    n = t.tensor([1, 3])
    outs = []
    for s in (0.5, 2.0, 9.0):
        outs.append(t.nn.functional.rms_norm(x * s, (4,), eps=s * 3))
        outs[-1].tolist()
    for s in (0.0, -0.0):
        outs.append(1 / (x * s))
        outs[-1].tolist()
    for s in (1, 1.0, True, 2**53, 2**53 + 1):
        outs.append(n * s)
        outs[-1].tolist()
    return outs + [outs[-1] - outs[-2]]


def plan_key_includes_strides_and_offset(t, r):
    """Same-shaped inputs with other strides or offsets do not share baked-in addressing."""
    x = t.tensor(r.standard_normal((6, 6)).astype("float32"))
    outs = []
    for v in (x[:3, :3], x[2:5, 1:4], x[:3, :3].t(), x[::2, ::2], x[:1, :3].expand(3, 3), x[:3, :1].expand(3, 3)):
        y = (v * 2).cumsum(dim=1) + v[1]
        y.tolist()
        outs.append(y)
    return outs


def float_identities_are_not_folded(t, r):
    """x*0, x-x and x/x keep their NaNs, and adding +0 turns -0 into +0."""
    x = t.tensor([float("inf"), float("nan"), -2.5, 0.0, -0.0])
    return x * 0, x * t.zeros(5), x - x, x / x, 1 / (x + t.zeros(5))


def argmax_index_is_logical_not_physical(t, r):
    """A flat argmax or argmin of a permuted, just-mutated tensor counts in logical order."""
    data = r.uniform(-1, 1, (3, 5, 7)).astype("float32")
    data[0, 3, 6], data[2, 1, 2] = 4, -4
    x = t.tensor(data)
    x.mul_(-2)
    p = x.permute(2, 0, 1)
    return p.argmax(), p.argmin(), (p + 1).argmax()


def long_masked_prefix_does_not_poison_online_softmax(t, r):
    """Whole blocks of -inf before the first live key give no NaN in attention or softmax."""
    q = t.tensor(r.standard_normal((1, 1, 2, 4)).astype("float32"))
    k = t.tensor(r.standard_normal((1, 1, 1100, 4)).astype("float32"))
    v = t.tensor(r.standard_normal((1, 1, 1100, 4)).astype("float32"))
    bias = t.full((2, 1100), float("-inf"))
    bias[0, -3:] = 0.0
    bias[1, 600:605] = 0.0
    return (
        t.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask=bias),
        (q @ k.transpose(-2, -1) + bias).softmax(dim=-1) @ v,
    )


def floor_division_and_remainder_follow_python(t, r):
    """// floors and % takes the divisor's sign, for int8 extremes, arange and floats alike."""
    a = t.tensor([-9, 9, -9, 9, 127, -128, -8, 0], dtype=t.int8)
    b = t.tensor([4, -4, -4, 4, -50, 3, 4, -3], dtype=t.int8)
    i = t.arange(9) - 4
    f, g = a.to(t.float32), b.to(t.float32)
    return a // b, a % b, i // 2, i % 4, i // -3, i % -3, f // g, f % g


def narrow_integers_wrap_inside_a_fused_chain(t, r):
    """A uint8 intermediate wraps before it is widened, compared or divided."""
    u = t.tensor([200, 131, 7, 255, 0], dtype=t.uint8)
    return (u * 3).to(t.int32), (u + 100) > u, (u + u) // 2, (u - 8).to(t.float32)


def long_sums_do_not_stall(t, r):
    """Sums over 18M float32 values, down columns, and in bfloat16 stay close to the exact total."""
    x = t.full((18_000_000,), 0.7)
    x[0] = 1.0
    whole = x.sum().item() / 12_600_000
    columns = x.view(-1, 2).mean(dim=0)
    return (abs(whole - 1) < 1e-5, (t.abs(columns - 0.7) < 1e-5).all(), t.ones(4096, dtype=t.bfloat16).sum())


def promotion_ranks_scalars_below_tensors(t, r):
    """Python and 0-d operands widen only across categories; integer reductions give int64."""
    h = t.tensor([1.5, -2.0]).to(t.bfloat16)
    i = t.tensor([100, -90], dtype=t.int8)
    wide = t.tensor(0.5, dtype=t.float64)
    return (
        h * 0.5,
        h * wide,
        h * wide.view(1),
        i * wide,
        i * 0.5,
        i / i,
        i + t.tensor(1),
        i + t.tensor([200, 3], dtype=t.uint8).to(t.int32),
        h + h.to(t.float16),
        i.prod(dim=0),
        (i > 0).sum(),
        t.cat([i, h]),
    )


def explicit_narrowing_cast_really_rounds(t, r):
    """A round trip through bfloat16 or float16 rounds to even and overflows, even when fused."""
    x = t.tensor([257.0, 259.0, 2049.0, 2051.0, -1001.25, 70000.0])
    return (
        x.to(t.bfloat16).to(t.float32) - x,
        x.to(t.float16).to(t.float32) - x,
        (x.view(6, 1) @ t.ones(1, 1)).to(t.bfloat16) - x.view(6, 1),
    )


def random_draws_are_distinct_stable_and_order_free(t, r):
    """Equal-looking draws differ, each keeps one value, and evaluation order does not matter."""
    t.manual_seed(11)
    a, b = t.rand(32), t.rand(32)
    doubled = a * 2
    second, first = b.tolist(), a.tolist()
    t.manual_seed(11)
    c, d = t.rand(32), t.rand(32)
    t.manual_seed(12)
    rows = t.randn(32).expand(2, 32) + 1
    return (
        first != second,
        c.tolist() == first,
        d.tolist() == second,
        (doubled == a + a).all(),
        (rows[0] == rows[1]).all(),
        (t.randn_like(a) != t.randn_like(a)).any(),
    )


def nested_ops_respect_transposed_components(t, r):
    """Arithmetic, contiguous, clone and bmm on a transposed nested tensor follow its strides."""
    parts = [t.tensor(r.standard_normal((n, 3)).astype("float32")) for n in (2, 4)]
    nt = t.nested.nested_tensor(parts)
    flipped = nt.transpose(1, 2)
    outs = []
    for y in (t.relu(flipped.contiguous()), flipped * 2, flipped.clone(), flipped + flipped, t.bmm(flipped, nt)):
        outs += list(y.unbind())
    return outs + [t.nested.to_padded_tensor(flipped.contiguous(), -1.0)]


def nested_tensor_with_empty_components(t, r):
    """Empty components keep their place through elementwise ops, padding and bmm."""
    parts = [t.tensor(r.standard_normal((n, 3)).astype("float32")) for n in (0, 2, 0, 1)]
    nt = t.nested.nested_tensor(parts)
    gram = t.bmm(nt.transpose(1, 2), nt)
    return list(t.relu(nt).unbind()) + list(gram.unbind()) + [t.nested.to_padded_tensor(nt, 7.0)]


def vmap_over_scalars_never_touches_the_batch_dim(t, r):
    """dim=0 or -1 on a 0-d example, and squeeze with a batch of one, leave the batch dim alone."""

    def f(s):
        return s.sum(dim=0), s.sum(dim=-1), s.cumsum(dim=0), s.softmax(dim=0), s.squeeze()

    x = t.tensor(r.standard_normal(3).astype("float32"))
    return list(t.func.vmap(f)(x)) + list(t.func.vmap(f)(x[:1]))


def vmap_write_into_unbatched_tensor_is_refused(t, r):
    """Per-example values cannot be written into a tensor from outside the mapped function."""
    x, outside = t.tensor(r.standard_normal((3, 3)).astype("float32")), t.zeros(3)
    t.func.vmap(lambda row: outside.add_(row))(x)


def nested_vmap_indexing_with_late_batch_dims(t, r):
    """gather and scatter_add_ are right when the index is batched at the outer level only."""

    def f(row, index):
        picked = t.gather(row, 0, index)
        return picked, row.clone().scatter_add_(0, index, picked * 10)

    x = t.tensor(r.standard_normal((4, 3, 2)).astype("float32"))
    index = t.tensor([[3, 3, 0], [1, 2, 1]])
    return t.func.vmap(t.func.vmap(f, in_dims=(1, None)), in_dims=(2, 0))(x, index)


def evaluating_inside_grad_keeps_the_gradient(t, r):
    """Reading a value in the middle of a differentiated function does not cut the graph."""

    def f(p):
        wide = p + t.ones(4, 3)
        (wide > 0).any().item()
        return (wide**2).sum()

    return t.func.grad(f)(t.tensor([0.5, -1.0, 2.0]))


def negative_embedding_index_is_refused(t, r):
    """A negative embedding index is an error, at the latest on evaluation; it does not wrap."""
    table = t.tensor(r.standard_normal((4, 3)).astype("float32"))
    t.nn.functional.embedding(t.tensor([1, 0, 3]) - 1, table).tolist()
