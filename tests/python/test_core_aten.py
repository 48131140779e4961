"""Every op that PyTorch tags as Core ATen runs in Lazuli. `./dev opinfo-compiled` checks the values."""

import torch
from lazuli._torch.decompositions import decompositions
from lazuli._torch.graph import READS
from lazuli._torch.rules import rule_for
from test_linalg import assert_matches, matrices, ours

aten = torch.ops.aten


def core_ops():
    for name in torch._C._dispatch_get_all_op_names():
        namespace, _, name = name.partition("::")
        packet, _, overload = name.partition(".")
        if namespace == "aten" and torch.Tag.core in (op := getattr(getattr(aten, packet), overload or "default")).tags:
            yield op


def needs_no_rule(op):
    """A graph's sizes are formulas, and its writes are made functional before Lazuli sees it."""
    return op in READS or op.__name__.startswith("sym_") or op._schema.is_mutable


def test_every_core_op_has_a_rule_or_a_decomposition():
    ops = list(core_ops())
    assert len(ops) > 150
    assert [op for op in ops if not (rule_for(op) or op in decompositions() or needs_no_rule(op))] == []


def test_the_fourier_transforms_scale_as_in_pytorch():
    real, z = matrices(3, 4, 5), matrices(3, 4, 3, dtype=torch.complex128)
    for scaling in range(3):
        for op, x, last in [
            *((aten._fft_r2c.default, real, onesided) for onesided in (True, False)),
            *((aten._fft_c2c.default, z, forward) for forward in (True, False)),
            (aten._fft_c2r.default, z, 5),
        ]:
            assert_matches(rule_for(op)(ours(x), [0, 2], scaling, last), op(x, [0, 2], scaling, last))
