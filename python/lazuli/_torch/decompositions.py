"""PyTorch's own definitions, in simpler ops, of those that Lazuli has no rule for."""

from functools import cache
from typing import Any

import torch._decomp

from lazuli._torch.rules import Rule, aten, takes_whole

# Beyond those that lead to PyTorch's core set, which takes these as they are.
_OTHERS = """
_batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional batch_norm_backward elu
rrelu_with_noise_backward
""".split()


def _diagonal_and_factors(a: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """Of the transpose wherever PyTorch's kernel factors that, since its gradient relies on it."""
    lu, pivots, _ = torch.linalg.lu_factor_ex(a.mT if a.is_contiguous() and not a.is_complex() else a)
    diagonal = lu.diagonal(dim1=-2, dim2=-1)
    return torch.where(pivots == torch.arange(1, a.shape[-1] + 1, device=a.device), diagonal, -diagonal), lu, pivots


def _det(a: torch.Tensor) -> tuple[torch.Tensor, ...]:
    diagonal, *factors = _diagonal_and_factors(a)
    return diagonal.prod(-1), *factors


def _slogdet(a: torch.Tensor) -> tuple[torch.Tensor, ...]:
    diagonal, *factors = _diagonal_and_factors(a)
    return diagonal.sgn().prod(-1), diagonal.abs().log().sum(-1), *factors


@cache
def decompositions() -> dict[Any, Rule]:
    table = torch._decomp._core_aten_decompositions_post_autograd()
    table |= torch._decomp.get_decompositions([getattr(aten, name) for name in _OTHERS])
    table |= {aten._linalg_det.default: _det, aten._linalg_slogdet.default: _slogdet}
    return {op: function for op, function in table.items() if not takes_whole(op)}
