"""The ops under torch.linalg and torch.fft whose names or results are PyTorch's own."""

from typing import Any

import lazuli
from lazuli import Tensor, fft, linalg
from lazuli._torch.rules import aten, rule
from lazuli._torch.values import size

# ---- Factorizations. decompositions.py has the determinants. ----


@rule(aten._linalg_solve_ex.default)
def solve(a: Tensor, b: Tensor, **options: bool) -> Any:
    result, info = linalg.solve_ex(a, b, **options)
    return result, lambda: linalg.lu_factor_ex(a)[0], lambda: linalg.lu_factor_ex(a)[1], info


@rule(aten._linalg_svd.default)
def svd(a: Tensor, full_matrices: bool = False, compute_uv: bool = True) -> Any:
    return linalg.svd(a, full_matrices) if compute_uv else (None, linalg.svdvals(a), None)


@rule(aten._linalg_eigh.default)
def eigh(a: Tensor, triangle: str = "L", compute_v: bool = True) -> Any:
    return linalg.eigh(a, triangle) if compute_v else (linalg.eigvalsh(a, triangle), None)


rule(aten.triangular_solve.default)(lazuli.triangular_solve)
rule(aten.cholesky_solve.default)(lazuli.cholesky_solve)
rule(aten.ormqr.default)(lazuli.ormqr)
rule(aten._linalg_eigvals.default)(linalg.eigvals)
rule(aten.linalg_householder_product.default)(linalg.householder_product)

# ---- Fourier transforms. A normalization counts how many roots of the length divide the result. ----

_FORWARD_NORMS = ("backward", "ortho", "forward")
_INVERSE_NORMS = _FORWARD_NORMS[::-1]


@rule(aten._fft_c2c.default)
def complex_to_complex(x: Tensor, dims: list[int], normalization: int, is_forward: bool) -> Tensor:
    if not dims:
        return x.clone()
    if is_forward:
        return fft.fftn(x, None, dims, _FORWARD_NORMS[normalization])
    return fft.ifftn(x, None, dims, _INVERSE_NORMS[normalization])


@rule(aten._fft_r2c.default)
def real_to_complex(x: Tensor, dims: list[int], normalization: int, is_onesided: bool) -> Tensor:
    return (fft.rfftn if is_onesided else fft.fftn)(x, None, dims, _FORWARD_NORMS[normalization])


@rule(aten._fft_c2r.default)
def complex_to_real(x: Tensor, dims: list[int], normalization: int, length: Any) -> Tensor:
    return fft.irfftn(x, [*[size(x, dim) for dim in dims[:-1]], length], dims, _INVERSE_NORMS[normalization])
