"""PyTorch's own definitions, in simpler ops, of those that Lazuli has no rule for."""

from functools import cache
from typing import Any

import torch._decomp

from lazuli._torch import layer_rules, tensor_rules  # noqa: F401  (they fill the table)
from lazuli._torch.rules import Rule, aten, takes_whole

# Beyond those that lead to PyTorch's core set, which takes these as they are.
_OTHERS = """
_batch_norm_no_update _batch_norm_with_update _batch_norm_with_update_functional batch_norm_backward elu
rrelu_with_noise_backward
""".split()


@cache
def decompositions() -> dict[Any, Rule]:
    table = torch._decomp._core_aten_decompositions_post_autograd()
    table |= torch._decomp.get_decompositions([getattr(aten, name) for name in _OTHERS])
    return {op: function for op, function in table.items() if not takes_whole(op)}
