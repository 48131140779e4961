"""Nested tensors. Where PyTorch refuses an op on them, the right answer is the op on each component."""

# ruff: noqa: B023

import numpy as np


def _normal(t, r, *shape):
    return t.tensor(r.standard_normal(shape).astype("float32"))


def _nested(t, r, *shapes):
    return t.nested.nested_tensor([_normal(t, r, *s) for s in shapes])


def _each(t, whole, part, *operands):
    """`whole` on the nested operands; on PyTorch, `part` on each component."""
    if t.__name__ == "torch":
        return [part(*components) for components in zip(*(x.unbind() for x in operands))]
    return list(whole(*operands).unbind())


def bmm_with_every_size_ragged(t, r):
    sizes = r.integers(1, 40, (5, 3)).tolist()
    a, b = _nested(t, r, *[(m, k) for m, k, _ in sizes]), _nested(t, r, *[(k, n) for _, k, n in sizes])
    return t.bmm(a, b).unbind()


def bmm_with_one_dense_side(t, r):
    a, dense, b = _nested(t, r, (2, 4), (7, 4)), _normal(t, r, 2, 4, 4), _nested(t, r, (4, 3), (4, 9))
    return _each(t, t.bmm, t.mm, a, dense), _each(t, t.bmm, t.mm, dense, b)


def bmm_with_empty_components(t, r):
    return _each(t, t.bmm, t.mm, _nested(t, r, (0, 3), (2, 0), (2, 3)), _nested(t, r, (3, 2), (0, 4), (3, 1)))


def attention_by_matmul(t, r):
    lengths = r.integers(1, 30, 4).tolist()
    q, k, v = (_nested(t, r, *[(n, 3, 8) for n in lengths]).transpose(1, 2) for _ in range(3))
    scores = t.matmul(q, k.transpose(-1, -2))
    return scores.unbind(), t.matmul(t.softmax(scores, -1), v).unbind()


def matmul_with_a_shared_matrix(t, r):
    w = _normal(t, r, 5, 6)
    return (
        t.matmul(_nested(t, r, (2, 3, 5), (6, 3, 5)), w).unbind(),
        _each(t, lambda x: x @ w, lambda x: x @ w, _nested(t, r, (2, 5), (6, 5))),
    )


def matmul_into_out(t, r):
    out = _nested(t, r, (2, 4), (3, 1))
    t.matmul(_nested(t, r, (2, 3), (3, 5)), _nested(t, r, (3, 4), (5, 1)), out=out)
    return out.unbind()


def components_are_views(t, r):
    x = _nested(t, r, (2, 3), (4, 3), (1, 3))
    parts, alias = x.unbind(), x.detach()
    parts[1][0].fill_(5)
    alias.mul_(2)
    return parts, x.unbind()


def narrow_is_a_view(t, r):
    x = _nested(t, r, (2, 3), (4, 3), (1, 3), (5, 3))
    x.narrow(0, -3, 2).unbind()[1].zero_()
    return x.unbind(), x.narrow(0, 1, 3).unbind()


def clone_preserves_or_packs(t, r):
    x = _nested(t, r, (2, 3), (4, 5)).transpose(1, 2)
    kept, packed = x.clone(), x.clone(memory_format=t.contiguous_format)
    x.unbind()[0].zero_()
    return kept.unbind(), packed.unbind(), kept.is_contiguous(), packed.is_contiguous()


def empty_like_then_copy(t, r):
    x = _nested(t, r, (2, 3), (4, 3))
    y = t.empty_like(x, dtype=t.float64)
    y.copy_(x)
    return y.unbind(), x.to(t.bfloat16).unbind()


def copy_between_layouts(t, r):
    source = _nested(t, r, (2, 3), (4, 5)).transpose(1, 2)
    return _each(t, lambda a, b: a.copy_(b), lambda a, b: a.copy_(b), _nested(t, r, (3, 2), (5, 4)), source)


def reductions_over_the_ragged_dimension(t, r):
    x = _nested(t, r, *[(n, 6) for n in r.integers(1, 50, 5).tolist()])
    return [_each(t, lambda x: f(x, 1), lambda x: f(x, 0), x) for f in (t.sum, t.mean, t.amax, t.softmax)]


def to_padded(t, r):
    return t.nested.to_padded_tensor(_nested(t, r, (2, 3), (4, 1)), -np.inf)


def mismatched_component_is_refused(t, r):
    return t.bmm(_nested(t, r, (2, 3), (2, 4)), _nested(t, r, (3, 2), (5, 2))).unbind()


def different_counts_is_refused(t, r):
    return t.bmm(_nested(t, r, (2, 3), (2, 3)), _nested(t, r, (3, 2))).unbind()


def copy_of_other_lengths_is_refused(t, r):
    return _nested(t, r, (2, 3), (4, 3)).copy_(_nested(t, r, (4, 3), (2, 3))).unbind()
