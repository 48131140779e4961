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


def _leaves(tree: Any) -> list[Any]:
    """Its tensors and numbers, since a number in a loop's state is there to change."""
    if isinstance(tree, dict):
        tree = list(tree.values())
    if isinstance(tree, (tuple, list)):
        return [leaf for item in tree for leaf in _leaves(item)]
    return [tree] if isinstance(tree, _VALUES) else []


def _takes(dtype: Any, number: Any) -> bool:
    """Whether arithmetic with the number would leave a tensor in its dtype."""
    if isinstance(number, (float, complex)):
        return bool(dtype.is_complex or dtype.is_floating_point and isinstance(number, float))
    return isinstance(number, bool) or dtype is not _native.bool


def _as_tensor(leaf: Any, dtype: Any = None) -> Tensor:
    """A number gets `dtype` if that takes it."""
    if isinstance(leaf, Tensor):
        return leaf
    return _native.full((), leaf, dtype=dtype) if dtype is not None and _takes(dtype, leaf) else _native.tensor(leaf)


def _as_tensors(leaves: Sequence[Any]) -> list[Tensor]:
    return [_as_tensor(leaf) for leaf in leaves]


class _Start:
    """The values that a loop starts from, or that a first branch gives. A number among them takes the dtype of what
    the body, or the other branch, puts in its place. That is known only afterwards, so recording may start again."""

    def __init__(self) -> None:
        self.leaves: list[Any] = []
        self.dtypes: dict[int, Any] = {}
        self.tried: list[tuple[int, Any]] = []
        self.is_settled = False

    def tensors(self, tree: Any) -> list[Tensor]:
        self.leaves, self.is_settled = _leaves(tree), True
        return [_as_tensor(leaf, self.dtypes.get(i)) for i, leaf in enumerate(self.leaves)]

    def match(self, current: Sequence[Tensor], following: list[Any]) -> list[Tensor]:
        """`following` as tensors like `current`; or, if recording must start again, stand-ins that fit."""
        tensors = [_as_tensor(new, old.dtype) for old, new in zip(current, following)]
        for i, (leaf, old, new) in enumerate(zip(self.leaves, current, tensors)):
            is_open = not isinstance(leaf, Tensor) and _takes(new.dtype, leaf)
            if is_open and new.dtype is not old.dtype and (i, new.dtype) not in self.tried:
                self.tried.append((i, new.dtype))
                self.dtypes[i], self.is_settled = new.dtype, False
        return tensors if self.is_settled else list(current)


def _refilled(tree: Any, leaves: Any) -> Any:
    """`tree` with the next of `leaves` for each of its own."""
    if isinstance(tree, dict):
        filled = tree.copy()
        filled.update({key: _refilled(item, leaves) for key, item in tree.items()})
        return filled
    if isinstance(tree, (tuple, list)):
        items = [_refilled(item, leaves) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_make") else type(tree)(items)
    return next(leaves) if isinstance(tree, _VALUES) else tree


def _leaves_like(model: Any, tree: Any, complaint: str) -> list[Any]:
    """The leaves of `tree` in the order of those of `model`, whose structure it must have."""
    if isinstance(model, dict):
        if not isinstance(tree, dict) or len(tree) != len(model) or not all([key in tree for key in model]):
            raise RuntimeError(complaint)
        model, tree = list(model.values()), [tree[key] for key in model]
    if isinstance(model, (tuple, list)):
        if not isinstance(tree, (tuple, list)) or len(tree) != len(model):
            raise RuntimeError(complaint)
        return [leaf for a, b in zip(model, tree) for leaf in _leaves_like(a, b, complaint)]
    if isinstance(model, _VALUES) and isinstance(tree, _VALUES):
        return [tree]
    if model is tree or isinstance(model, str) and model == tree:
        return []
    if model is None or isinstance(model, _VALUES):
        raise RuntimeError(complaint)
    raise RuntimeError(
        f"{complaint}; only tensors and numbers, in tuples, lists and dicts, can vary, and not a {type(model).__name__}"
    )


def _check_sliced(tree: Any) -> None:
    if isinstance(tree, (tuple, list, dict)):
        for item in tree.values() if isinstance(tree, dict) else tree:
            _check_sliced(item)
    elif tree is not None and not isinstance(tree, Tensor):
        raise TypeError(f"scan: xs is a tree of tensors, so it cannot hold a {type(tree).__name__}")


def scan(
    f: Function, carry: Any, xs: Any = None, *, length: int | None = None, reverse: bool = False
) -> tuple[Any, Any]:
    """Runs `carry, y = f(carry, x)` for each slice `x` of `xs` along dimension 0. Returns (carry, the ys stacked).

    `length` gives the number of steps where `xs` has no tensor. With `reverse`, it starts from the last slice.
    """
    _check_sliced(xs)
    sliced, xs_pattern = _flatten(xs)
    if length is None and not sliced:
        raise ValueError("scan: xs has no tensor, so it needs a length")
    if sliced and length == 0 and sliced[0].shape[:1] != (0,):
        raise RuntimeError(f"scan: there are 0 steps, but scanned tensor 0 has shape {tuple(sliced[0].shape)}")
    start, count, ys = _Start(), len(_leaves(carry)), None

    def step(*leaves: Tensor) -> list[Tensor]:
        nonlocal ys
        returned = f(_refilled(carry, iter(leaves)), _unflatten(xs_pattern, leaves[count:]))
        if not isinstance(returned, (tuple, list)) or len(returned) != 2:
            raise RuntimeError("scan: the function must return a pair (carry, y), where y may be None")
        following, ys = _leaves_like(carry, returned[0], "scan: the carry must keep its structure"), returned[1]
        return start.match(leaves[:count], following) + _as_tensors(_leaves(ys))

    while not start.is_settled:
        results = _native._scan(step, start.tensors(carry) + sliced, count, reverse, 0 if length is None else length)
    return _refilled(carry, iter(results)), _refilled(ys, iter(results[count:]))


def while_loop(condition: Function, body: Function, carried: Sequence[Any]) -> tuple[Any, ...]:
    """Runs `carried = body(*carried)` while `condition(*carried)`, a tensor of one element, is true."""
    if not isinstance(carried, (tuple, list)):
        raise TypeError(f"while_loop: the carried values must be a tuple, not a {type(carried).__name__}")
    state, start = tuple(carried), _Start()

    def ask(*leaves: Tensor) -> list[Tensor]:
        return _as_tensors(_leaves(condition(*_refilled(state, iter(leaves)))))

    def step(*leaves: Tensor) -> list[Tensor]:
        returned = body(*_refilled(state, iter(leaves)))
        returned = (returned,) if isinstance(returned, Tensor) else returned
        complaint = "while_loop: the body must return values like those it is given"
        return start.match(leaves, _leaves_like(state, returned, complaint))

    while not start.is_settled:
        results = _native._while_loop(step, start.tensors(state), ask)
    return tuple(_refilled(state, iter(results)))


def cond(predicate: Tensor | bool, yes: Function, no: Function, operands: Sequence[Any] = ()) -> Any:
    """`yes(*operands)` if the predicate's one element is true, and otherwise `no(*operands)`."""
    if not isinstance(operands, (tuple, list)):
        raise TypeError(f"cond: the operands must be a tuple, not a {type(operands).__name__}")
    if not isinstance(predicate, Tensor):
        return (yes if predicate else no)(*operands)
    arguments, pattern = _flatten(operands)
    start, model = _Start(), None
    given: list[Tensor] = []

    def first(*leaves: Tensor) -> list[Tensor]:
        nonlocal model
        model = yes(*_unflatten(pattern, leaves))
        given[:] = start.tensors(model)
        return given

    def second(*leaves: Tensor) -> list[Tensor]:
        complaint = "cond: the two branches must return the same structure"
        return start.match(given, _leaves_like(model, no(*_unflatten(pattern, leaves)), complaint))

    while not start.is_settled:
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
