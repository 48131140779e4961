"""scan, while_loop, cond and checkpoint for either library. For PyTorch, the reference, they are Python's own."""

from types import SimpleNamespace

import torch
from torch.utils._pytree import tree_leaves, tree_map


def _mapped(f, tree, *others):
    return tree_map(lambda x, *rest: None if x is None else f(x, *rest), tree, *others)


def _scan(f, carry, xs=None, *, length=None, reverse=False):
    steps = range(len(tree_leaves(xs)[0]) if length is None else length)
    ys = {}
    for i in reversed(steps) if reverse else steps:
        carry, ys[i] = f(carry, _mapped(lambda x, i=i: x[i], xs))
    return carry, _mapped(lambda *y: torch.stack(y), *[ys[i] for i in steps])


def _while_loop(condition, body, carried):
    while condition(*carried):
        carried = body(*carried)
    return tuple(carried)


def _cond(predicate, yes, no, operands=()):
    return _mapped(torch.clone, (yes if predicate else no)(*operands))


_PYTHON = SimpleNamespace(
    scan=_scan, while_loop=_while_loop, cond=_cond, checkpoint=lambda f, *args: _mapped(torch.clone, f(*args))
)


def control(t):
    return _PYTHON if t is torch else t


# ---- A reference that also refuses what Lazuli is documented to refuse ----


def _shapes(tree):
    return [x.shape for x in tree_leaves(tree) if x is not None]


def _require_alike(first, second):
    if _shapes(first) != _shapes(second):
        raise RuntimeError("the shapes differ")


def _strict_scan(f, carry, xs=None, **options):
    def step(carry, x):
        result = f(carry, x)
        _require_alike(carry, result[0])
        return result

    return _scan(step, carry, xs, **options)


def _strict_while_loop(condition, body, carried):
    _require_alike(carried, body(*carried))
    return _while_loop(condition, body, carried)


def _strict_cond(predicate, yes, no, operands=()):
    _require_alike(yes(*operands), no(*operands))
    return _cond(predicate, yes, no, operands)


_STRICT = SimpleNamespace(
    scan=_strict_scan, while_loop=_strict_while_loop, cond=_strict_cond, checkpoint=_PYTHON.checkpoint
)


def strict_control(t):
    """Every body and branch is traced, run or not, so its shapes must be valid, and a carry keeps its shape."""
    return _STRICT if t is torch else t
