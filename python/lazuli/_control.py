"""Loops, branches and checkpoints over trees (tuples, lists and dicts) of tensors."""

from collections.abc import Callable, Sequence
from typing import Any

from lazuli import _native
from lazuli._native import Tensor
from lazuli._native import _tree_flatten as _flatten
from lazuli._native import _tree_unflatten as _unflatten

Function = Callable[..., Any]

_NUMBERS = (bool, int, float, complex)
_VALUES = (Tensor, *_NUMBERS)


def _carried_leaves(tree: Any) -> list[Tensor]:
    """Numbers count too, since a number in a loop's state is there to change."""
    if isinstance(tree, dict):
        tree = list(tree.values())
    if isinstance(tree, (tuple, list)):
        return [leaf for item in tree for leaf in _carried_leaves(item)]
    if isinstance(tree, _NUMBERS):
        return [_native.tensor(tree)]
    return [tree] if isinstance(tree, Tensor) else []


def _refilled(tree: Any, leaves: Any) -> Any:
    """`tree` with the next of `leaves` for each of its carried leaves."""
    if isinstance(tree, dict):
        filled = tree.copy()
        filled.update({key: _refilled(item, leaves) for key, item in tree.items()})
        return filled
    if isinstance(tree, (tuple, list)):
        items = [_refilled(item, leaves) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_make") else type(tree)(items)
    return next(leaves) if isinstance(tree, _VALUES) else tree


def _leaves_like(model: Any, tree: Any, complaint: str) -> list[Tensor]:
    """The tensors of `tree` in the order of those of `model`, whose structure it must have."""
    if isinstance(model, dict):
        if not isinstance(tree, dict) or len(tree) != len(model) or not all([key in tree for key in model]):
            raise RuntimeError(complaint)
        model, tree = list(model.values()), [tree[key] for key in model]
    if isinstance(model, (tuple, list)):
        if not isinstance(tree, (tuple, list)) or len(tree) != len(model):
            raise RuntimeError(complaint)
        return [leaf for a, b in zip(model, tree) for leaf in _leaves_like(a, b, complaint)]
    if isinstance(model, _VALUES) and isinstance(tree, _VALUES):
        return _carried_leaves(tree)
    if isinstance(model, _VALUES) or isinstance(tree, _VALUES) or model is not tree and model != tree:
        raise RuntimeError(complaint)
    return []


def scan(
    f: Function, carry: Any, xs: Any = None, *, length: int | None = None, reverse: bool = False
) -> tuple[Any, Any]:
    """Runs `carry, y = f(carry, x)` for each slice `x` of `xs` along dimension 0. Returns (carry, the ys stacked).

    `length` gives the number of steps where `xs` has no tensor. With `reverse`, it starts from the last slice.
    """
    carried = _carried_leaves(carry)
    sliced, xs_pattern = _flatten(xs)
    if length is None and not sliced:
        raise ValueError("scan: xs has no tensor, so it needs a length")
    if sliced and length == 0 and sliced[0].shape[:1] != (0,):
        raise RuntimeError(f"scan: there are 0 steps, but scanned tensor 0 has shape {tuple(sliced[0].shape)}")
    ys_pattern = None

    def step(*leaves: Tensor) -> list[Tensor]:
        nonlocal ys_pattern
        returned = f(_refilled(carry, iter(leaves)), _unflatten(xs_pattern, leaves[len(carried) :]))
        if not isinstance(returned, (tuple, list)) or len(returned) != 2:
            raise RuntimeError("scan: the function must return a pair (carry, y), where y may be None")
        ys, ys_pattern = _flatten(returned[1])
        return _leaves_like(carry, returned[0], "scan: the carry must keep its structure") + ys

    results = _native._scan(step, carried + sliced, len(carried), reverse, 0 if length is None else length)
    return _refilled(carry, iter(results)), _unflatten(ys_pattern, results[len(carried) :])


def while_loop(condition: Function, body: Function, carried: Sequence[Any]) -> tuple[Any, ...]:
    """Runs `carried = body(*carried)` while `condition(*carried)`, a tensor of one element, is true."""
    if not isinstance(carried, (tuple, list)):
        raise TypeError(f"while_loop: the carried values must be a tuple, not a {type(carried).__name__}")
    state = tuple(carried)

    def ask(*leaves: Tensor) -> list[Tensor]:
        return _carried_leaves(condition(*_refilled(state, iter(leaves))))

    def step(*leaves: Tensor) -> list[Tensor]:
        returned = body(*_refilled(state, iter(leaves)))
        returned = (returned,) if isinstance(returned, Tensor) else returned
        return _leaves_like(state, returned, "while_loop: the body must return values like those it is given")

    return tuple(_refilled(state, iter(_native._while_loop(step, _carried_leaves(state), ask))))


def cond(predicate: Tensor | bool, yes: Function, no: Function, operands: Sequence[Any] = ()) -> Any:
    """`yes(*operands)` if the predicate's one element is true, and otherwise `no(*operands)`."""
    if not isinstance(operands, (tuple, list)):
        raise TypeError(f"cond: the operands must be a tuple, not a {type(operands).__name__}")
    if not isinstance(predicate, Tensor):
        return (yes if predicate else no)(*operands)
    arguments, pattern = _flatten(operands)
    model = None

    def first(*leaves: Tensor) -> list[Tensor]:
        nonlocal model
        model = yes(*_unflatten(pattern, leaves))
        return _carried_leaves(model)

    def second(*leaves: Tensor) -> list[Tensor]:
        complaint = "cond: the two branches must return the same structure"
        return _leaves_like(model, no(*_unflatten(pattern, leaves)), complaint)

    results = _native._cond(first, arguments, second, predicate)
    return _refilled(model, iter(results))


def checkpoint(function: Function, *args: Any, use_reentrant: bool | None = None, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`. A backward pass keeps only its arguments, and computes the rest again.

    `use_reentrant` is accepted for PyTorch's sake, and changes nothing.
    """
    arguments, pattern = _flatten((args, kwargs))
    output_pattern = None

    def flat(*leaves: Tensor) -> Any:
        nonlocal output_pattern
        given, keywords = _unflatten(pattern, leaves)
        results, output_pattern = _flatten(function(*given, **keywords))
        return results

    results = _native._checkpoint(flat, arguments)
    return _unflatten(output_pattern, results)
