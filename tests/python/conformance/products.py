"""The matrix-product family, in every dtype and layout."""

import numpy as np


def _normal(t, r, *shape, dtype="float32"):
    values = r.standard_normal(shape) + (1j * r.standard_normal(shape) if "complex" in dtype else 0)
    return t.tensor(np.asarray(values)).to(getattr(t, dtype))


def addmm_in_each_dtype(t, r):
    return [
        t.addmm(
            _normal(t, r, 7, dtype=d), _normal(t, r, 5, 9, dtype=d), _normal(t, r, 9, 7, dtype=d), beta=0.5, alpha=-2
        )
        for d in ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")
    ]


def addmm_with_each_bias_shape(t, r):
    a, b = _normal(t, r, 70, 33), _normal(t, r, 33, 90)
    return [
        t.addmm(_normal(t, r, *shape), a, b, beta=beta, alpha=alpha)
        for shape in ((), (1,), (90,), (70, 1), (1, 90), (70, 90))
        for beta, alpha in ((1, 1), (-3, 0.25))
    ]


def zero_beta_ignores_nan(t, r):
    nan, a, b = t.full((4, 4), float("nan")), _normal(t, r, 2, 4, 3), _normal(t, r, 2, 3, 4)
    return (
        t.addmm(nan, a[0], b[0], beta=0),
        t.baddbmm(nan, a, b, beta=0),
        t.addbmm(nan, a, b, beta=0),
        t.addmv(nan[0], a[0], b[0, :, 0], beta=0),
    )


def tiny_beta_does_not_overflow(t, r):
    return t.addmm(_normal(t, r, 80, 80), _normal(t, r, 80, 80), _normal(t, r, 80, 80), beta=1e-30, alpha=1e20)


def double_alpha_keeps_its_precision(t, r):
    c, a, b = (_normal(t, r, 6, 6, dtype="float64") for _ in range(3))
    return t.addmm(c, a, b, beta=1 / 3, alpha=0.1)


def empty_operands(t, r):
    c = _normal(t, r, 3, 4)
    return (
        t.mm(t.zeros(3, 0), t.zeros(0, 4)),
        t.addmm(c, t.zeros(3, 0), t.zeros(0, 4), beta=2),
        t.mm(t.zeros(0, 5), t.zeros(5, 4)),
        t.bmm(t.zeros(0, 3, 2), t.zeros(0, 2, 4)),
        t.baddbmm(c, t.zeros(2, 3, 0), t.zeros(2, 0, 4), beta=-1),
        t.addbmm(c, t.zeros(0, 3, 2), t.zeros(0, 2, 4), beta=3),
    )


def activations_after_addmm(t, r):
    a = _normal(t, r, 130, 70)
    a[5, 5] = float("nan")
    y = t.addmm(_normal(t, r, 150), a, _normal(t, r, 70, 150))
    return t.relu(y), t.nn.functional.gelu(y * 0.1)


def matmul_ranks_and_broadcasts(t, r):
    pairs = (
        ((5,), (5,)),
        ((5,), (5, 3)),
        ((4, 5), (5,)),
        ((2, 4, 5), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 1, 4, 5), (3, 5, 6)),
        ((4, 5), (2, 3, 5, 1)),
    )
    return [_normal(t, r, *a) @ _normal(t, r, *b) for a, b in pairs]


def strided_operands(t, r):
    x = _normal(t, r, 160, 160)
    forms = x[:80, :80], x[:80, :80].t(), x[::2, ::2], x[3, :80].expand(80, 80), x.as_strided((80, 80), (1, 1))
    return [a @ b for a in forms for b in forms]


def in_place_products(t, r):
    a, b = _normal(t, r, 3, 4, 5), _normal(t, r, 3, 5, 4)
    c, d = _normal(t, r, 3, 8, 4), _normal(t, r, 4, 4)
    c[:, ::2].baddbmm_(a, b, beta=2, alpha=0.5)
    d.t().addbmm_(a, b, beta=-1)
    return c, d


def product_written_over_its_operand(t, r):
    x = _normal(t, r, 96, 96)
    x.copy_(x @ x)
    return x


def out_into_a_view(t, r):
    big = t.zeros(6, 8)
    t.mm(_normal(t, r, 4, 3), _normal(t, r, 3, 5), out=big[1:5, 2:7])
    return big


def vector_products(t, r):
    m, v = _normal(t, r, 6, 9), _normal(t, r, 18)[::2]
    return t.mv(m, v), t.addmv(_normal(t, r, 1), m, v, beta=2, alpha=3), t.addmv(_normal(t, r, 6), m, v), t.dot(v, v)


def tensordot_axes(t, r):
    a, b = _normal(t, r, 3, 4, 5), _normal(t, r, 5, 2, 3)
    return (
        t.tensordot(a, b, dims=([0, -1], [2, 0])),
        t.tensordot(a, b, dims=1),
        t.tensordot(a, b, dims=0),
        t.tensordot(a, a, dims=3),
        t.einsum("abc,cda->db", a, b),
    )


def integer_product_is_exact(t, r):
    return t.tensor(r.integers(-(2**30), 2**30, (5, 4))) @ t.tensor(r.integers(-(2**30), 2**30, (4, 3)))


def mismatched_inner_size_is_refused(t, r):
    return t.mm(_normal(t, r, 3, 4), _normal(t, r, 5, 3))


def mixed_dtypes_is_refused(t, r):
    return t.mm(_normal(t, r, 3, 4), _normal(t, r, 4, 3, dtype="float64"))


def bias_larger_than_the_product_is_refused(t, r):
    return t.addmm(_normal(t, r, 2, 3, 3), _normal(t, r, 3, 4), _normal(t, r, 4, 3))
