"""Linear algebra beyond PyTorch's samples: larger matrices, errors, higher derivatives and sizes that vary."""

import os
import subprocess
import sys

import lazuli
import pytest
import torch

DTYPES = [torch.float32, torch.float64, torch.complex64, torch.complex128]


def ours(x):
    return lazuli.from_dlpack(x.resolve_conj().contiguous(), copy=True)


def assert_matches(got, want, tolerance=None):
    for g, w in zip(*(x if isinstance(x, tuple) else (x,) for x in (got, want)), strict=True):
        near = tolerance or 3e3 * torch.finfo(w.dtype if w.is_floating_point() or w.is_complex() else torch.half).eps
        scale = float(w.abs().max()) if w.numel() and (w.is_floating_point() or w.is_complex()) else 0
        torch.testing.assert_close(torch.from_dlpack(g, copy=True), w, rtol=0, atol=near * scale)


def matrices(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def definite(t, a):
    return a @ a.mH + a.shape[-1] * t.eye(a.shape[-1], dtype=a.dtype)


def recomposed(u, s, vh):
    return (u[..., : s.shape[-1]] * s[..., None, :]) @ vh[..., : s.shape[-1], :]


def from_spectrum(t, values, vectors):
    return (vectors * values[..., None, :] ** 2) @ t.linalg.inv(vectors)


SQUARE = {
    "solve": lambda t, a: t.linalg.solve(a, a[..., :2].cos()),
    "solve_triangular": lambda t, a: t.linalg.solve_triangular(definite(t, a), a, upper=True, left=False),
    "inv": lambda t, a: t.linalg.inv(definite(t, a)),
    "cholesky": lambda t, a: t.linalg.cholesky(definite(t, a)),
    "det": lambda t, a: t.linalg.det(a / 3),
    "slogdet": lambda t, a: tuple(t.linalg.slogdet(a)),
    "eigh": lambda t, a: from_spectrum(t, *t.linalg.eigh(a + a.mH)),
    "eig": lambda t, a: from_spectrum(t, *t.linalg.eig(a)),
    "matrix_exp": lambda t, a: t.linalg.matrix_exp(a),
}
ANY_SHAPE = {
    "lu": lambda t, a: tuple(t.linalg.lu(a)),
    "qr": lambda t, a: tuple(t.linalg.qr(a)),
    "svd": lambda t, a: recomposed(*t.linalg.svd(a, full_matrices=False)),
    "pinv": lambda t, a: t.linalg.pinv(a),
    "lstsq": lambda t, a: t.linalg.lstsq(a, a[..., :2].cos(), driver="gelsd" if t is torch else None).solution,
}
UNDIFFERENTIATED = {
    "geqrf": lambda t, a: tuple(t.geqrf(a)),
    "complete qr": lambda t, a: tuple(t.linalg.qr(a, mode="complete")),
    "full svd": lambda t, a: recomposed(*t.linalg.svd(a)),
}
OPS = SQUARE | ANY_SHAPE | UNDIFFERENTIATED


@pytest.mark.parametrize("name", OPS)
def test_small_and_large_matrices_match_pytorch(name):
    shapes = [(37, 3, 3), (19, 16, 16), (2, 17, 17), (40, 40)]
    shapes += [] if name in SQUARE else [(19, 16, 5), (19, 4, 16), (70, 9), (2, 9, 70)]
    for shape in shapes:
        for dtype in DTYPES:
            a = matrices(*shape, dtype=dtype)
            assert_matches(OPS[name](lazuli, ours(a)), OPS[name](torch, a))


@pytest.mark.parametrize("name", SQUARE | ANY_SHAPE)
def test_second_derivatives_match_differences_of_the_first(name):
    def loss(a):
        results = OPS[name](lazuli, a)
        return sum(r.real.sin().sum() for r in (results if isinstance(results, tuple) else (results,)))

    gradient, step = lazuli.func.grad(loss), 1e-6
    for shape in [(3, 3)] if name in SQUARE else [(4, 3), (2, 3)]:
        a, direction = ours(matrices(*shape)), ours(matrices(*shape).cos())
        differences = (gradient(a + step * direction) - gradient(a - step * direction)) / (2 * step)
        forwards = lazuli.func.jvp(gradient, (a,), (direction,))[1]
        backwards = lazuli.func.vjp(gradient, a)[1](direction)[0]
        assert_matches((forwards, backwards), (torch.from_dlpack(differences),) * 2, 1e-6)


@pytest.mark.parametrize("name", SQUARE | ANY_SHAPE)
def test_one_trace_serves_every_size(name):
    compiled = lazuli.compile(lambda a: OPS[name](lazuli, a))
    for turn, (count, side) in enumerate([(2, 3), (4, 5), (6, 20), (40, 7)]):
        if turn == 2:
            traces = lazuli.counters()["traces"]
        a = matrices(count, side, side)
        assert_matches(compiled(ours(a)), OPS[name](torch, a))
    assert lazuli.counters()["traces"] == traces


def test_the_gradient_of_a_singular_determinant_is_the_cofactors():
    a = lazuli.tensor([[0.0, 1, 2], [0, 3, 4], [0, 5, 7]], dtype=lazuli.float64)
    cofactors = torch.tensor([[1.0, 0, 0], [3, 0, 0], [-2, 0, 0]], dtype=torch.float64)
    assert_matches(lazuli.func.grad(lazuli.linalg.det)(a), cofactors)


@pytest.mark.parametrize("side", [3, 20])
def test_a_bad_matrix_is_an_error_that_loses_nothing(side, capfd):
    a = ours(torch.stack([torch.eye(side), torch.ones(side, side)]))
    kept = a * 2
    for op, operand, cause in [
        (lazuli.linalg.inv, a, "singular"),
        (lambda a: lazuli.linalg.solve(a, a[0, 0]), a, "singular"),
        (lazuli.linalg.cholesky, a, "not positive-definite"),
        (lazuli.linalg.cholesky, a * float("nan"), "not positive-definite"),
        *((getattr(lazuli.linalg, name), a / 0, "not finite") for name in ("svdvals", "eigvals", "eigvalsh", "pinv")),
    ]:
        with pytest.raises(lazuli.linalg.LinAlgError, match=cause):
            op(operand).tolist()
    assert lazuli.linalg.inv_ex(a).info.tolist() == lazuli.linalg.cholesky_ex(a).info.tolist() == [0, 2]
    assert kept.sum().item() == 2 * (side + side * side)
    assert capfd.readouterr() == ("", "")


def test_other_errors_are_no_linalg_errors():
    with pytest.raises(RuntimeError) as caught:
        lazuli.linalg.inv(lazuli.ones(2, 3))
    assert not isinstance(caught.value, lazuli.linalg.LinAlgError)


@pytest.mark.parametrize("op", [lazuli.linalg.inv, lambda a: lazuli.quantile(a, a[0])])
def test_a_compiled_function_catches_a_bad_value_as_a_plain_one_does(op):
    def attempt(a):
        try:
            return op(a).sum().item()
        except RuntimeError:
            return None

    compiled = lazuli.compile(attempt)
    good, bad = lazuli.eye(2), lazuli.full((2, 2), 2.0)
    assert [compiled(a) for a in (good, good, bad, good)] == [attempt(good), attempt(good), None, attempt(good)]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(128, 70), (64, 100)])
def test_reflectors_of_columns_that_are_padded(shape, dtype):
    a = matrices(*shape, dtype=dtype)
    assert_matches(tuple(lazuli.geqrf(ours(a))), tuple(torch.geqrf(a)))


def test_a_lone_large_matrix_has_the_same_bits_each_time():
    a = matrices(384, 384)
    first, second = (lazuli.linalg.inv(ours(a)) for _ in range(2))
    assert first.tolist() == second.tolist()
    assert_matches(first, torch.linalg.inv(a), 1e-9)


def test_a_small_solve_does_not_depend_on_its_batch():
    a, b = ours(matrices(100, 6, 6)), ours(matrices(100, 6))
    assert lazuli.linalg.solve(a, b)[41].tolist() == lazuli.linalg.solve(a[41], b[41]).tolist()


def test_small_solves_fuse_with_their_neighbours():
    a, b = ours(matrices(10000, 6, 6)), ours(matrices(10000, 6))
    lazuli.sync()
    kernels = lazuli.counters()["kernels"]
    solution = lazuli.linalg.solve_ex(a * 2, b.exp()).result.sin()
    lazuli.sync()
    assert lazuli.counters()["kernels"] - kernels == 1
    assert_matches(solution, torch.linalg.solve(matrices(10000, 6, 6) * 2, matrices(10000, 6).exp()).sin(), 1e-6)


def test_a_saved_program_solves_and_transforms(tmp_path):
    def function(t, a):
        return t.fft.rfft(t.linalg.solve(a, t.linalg.qr(a).Q)).abs()

    a = matrices(2, 5, 5)
    lazuli.save_program(lambda a: function(lazuli, a), (ours(a),), tmp_path / "program")
    assert_matches(lazuli.load_program(tmp_path / "program")(ours(a)), function(torch, a))


def test_an_eager_op_raises_for_a_bad_matrix_at_once():
    script = "import lazuli; lazuli.linalg.inv(lazuli.ones(2, 2))"
    environment = os.environ | {"LAZULI_EAGER": "1"}
    ended = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=False)
    assert "LinAlgError" in ended.stderr
