"""Lazuli's own ops in a trace: which may be called, and which of their arguments may be free numbers."""

import operator
import os
import re
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

from lazuli import _native
from lazuli._compile import calls, containers, objects, operators, sizes
from lazuli._compile.tape import Untraceable
from lazuli._compile.trace import Trace
from lazuli._compile.values import NUMBERS, Free, Shadow, is_array, is_number_type, kind_of
from lazuli._native import Tensor

# An op is traced if it is named here, if it makes a tensor from plain values, or if its first parameter is a tensor and
# it is not in the second set. The others touch files, ranks, foreign memory or the state of the context.
_PURE = frozenset(
    "tensor as_tensor is_tensor manual_seed get_default_device".split()
    + ["get_float32_matmul_precision"]
    + "_vmap _jvp _grad _jacfwd _jacrev _vjp _pull _call_foreign _program_run _set_label sync".split()
    + "_scan _while_loop _cond _checkpoint".split()
)
_IMPURE = frozenset("save_npy numpy end_loan dump eval __array__ __dlpack__ __reduce__ __deepcopy__".split())

# These treat every value of a number alike. The others refuse one that the dtype cannot hold, if they can see it.
_ARITHMETIC = frozenset("add sub mul div truediv eq ne lt le gt ge".split())
_GIVE_FREE_SIZES = frozenset("nonzero unique unique_consecutive arange".split())
_POWERS_WITH_FORMULAS = (-2, -1, -0.5, 0, 0.5, 1, 2, 3)
_MAX_FREE_ELEMENTS = 16


@cache
def parameters_of(op: Any) -> dict[str, str]:
    """The name and the type of each, from the signature that is the op's docstring."""
    return dict(re.findall(r"(\w+): ([\w|]+)", op.__doc__))


@cache
def _positional_names(op: Any) -> list[str]:
    return re.findall(r"(\w+): ", op.__doc__.partition("*")[0]) or [""]


def is_traceable(op: Any) -> bool:
    takes_tensor = next(iter(parameters_of(op).values()), None) in ("Tensor", "Tensors")
    is_factory = op.takes_out and "object" not in parameters_of(op).values()
    return op.__name__ in _PURE or is_factory or takes_tensor and op.__name__ not in _IMPURE


def call(t: Trace, function: Callable[..., Any], name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """An op's error may come from tracing alone, such as when it needs a value. So the function never catches one."""
    t.catches_op_errors = t.catches_op_errors or t.frame is not None and t.frame.is_in_try()
    if t.labels_lines and t.frame and name != "_set_label":
        _native._set_label(f"{os.path.basename(t.frame.code.co_filename)}:{t.frame.line}")
    return function(*args, **kwargs)


def call_op(t: Trace, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name, parameters = op.__name__, parameters_of(op)
    if name in _TREE_FUNCTIONS:
        return _TREE_FUNCTIONS[name](t, *args)
    if name in ("from_numpy", "as_tensor", "tensor") and args and is_array(args[0]):
        tensor = copy_of_array(t, args[0]) if name == "tensor" else t.lend(args[0]).alias()
        if len(args) == 1 and not kwargs:
            return tensor
        return call_op(t, _native.as_tensor if name == "tensor" else op, (tensor, *args[1:]), kwargs)
    if not is_traceable(op):
        raise Untraceable(f"it calls lazuli.{name}")
    if name in _MEASURES and args and type(args[0]) is Tensor:
        return _MEASURES[name](t, *args, **kwargs)
    t.has_free_sizes |= name in _GIVE_FREE_SIZES and any(type(a) in (Tensor, Free) for a in (*args, *kwargs.values()))
    if name == "is_tensor":
        return op(*args, **kwargs)
    if name == "_set_label":
        return _set_label(t, *containers.plain(t, args))
    if name in ("tensor", "as_tensor") and args and (made := _tensor_of_numbers(t, op, args, kwargs)) is not None:
        return made
    family, others = name.rstrip("_"), (*args, *kwargs.values())

    def convert(parameter: str, value: Any) -> Any:
        kind = parameters.get(parameter)
        if kind == "object":
            return _object(t, name, parameter, value)
        if kind == "position" and parameter != "dim":
            return _position(t, value)
        if kind in ("size", "sizes"):
            return _sizes(t, value)
        if kind == "Tensor" and (family, parameter) == ("pow", "exponent"):
            return _exponent(t, value)
        return _number(t, family, value, others) if kind == "Tensor" else containers.plain(t, value)

    names = _positional_names(op)
    names = names + names[-1:] * len(args)  # the last may take its items one by one
    given = tuple([convert(parameter, value) for parameter, value in zip(names, args)])
    return call(t, op, name, given, {parameter: convert(parameter, value) for parameter, value in kwargs.items()})


def copy_of_array(t: Trace, array: Shadow) -> Any:
    return t.lend(array).clone(memory_format="contiguous_format")


class _Callback:
    """A transform's function, through which the library reaches the interpreter again."""

    def __init__(self, t: Trace, function: Shadow) -> None:
        self._trace, self._function = t, function

    def __call__(self, *args: Tensor) -> Any:
        return containers.plain(self._trace, calls.call(self._trace, self._function, args, {}))

    def __getattr__(self, name: str) -> Any:
        return containers.plain(self._trace, objects.get_attribute(self._trace, self._function, name))


def _object(t: Trace, name: str, parameter: str, value: Any) -> Any:
    if parameter in ("function", "other_function"):
        return _Callback(t, value)
    if parameter in ("op", "program") and type(value) is Shadow and value.ref:
        return t.fix(value.ref).value
    if parameter == "indices_or_sections" and kind_of(value) in (tuple, list):
        return _sizes(t, value)
    if parameter == "args":
        return tuple([_number(t, "add", item, ()) for item in containers.contents(t, value)])
    return containers.plain(t, value)


def _set_label(t: Trace, label: str | None = None, follows_lines: bool = False) -> tuple[str | None, bool]:
    """The library would find the interpreter's own lines, so `call` labels each op with the function's."""
    previous, followed = _native._set_label(label)[0], t.labels_lines
    t.labels_lines = follows_lines
    return None if followed else previous, followed


# ---- Free numbers ----


def _is_free_number(value: Any) -> bool:
    return type(value) is Free and not value.is_pinned and is_number_type(kind_of(value))


def _range_of(dtype: Any) -> tuple[float, float]:
    if dtype.is_floating_point or dtype.is_complex:
        largest = 65504.0 if dtype is _native.float16 else 3e38
        return -largest, largest
    bits = 8 * dtype.itemsize - 1
    return (0 if "uint" in str(dtype) else -(2**bits)), 2**bits - 1


def _is_within(number: Any, least: float, most: float) -> bool:
    return bool(number.imag == 0 and least <= number.real <= most)


def _stays_within(t: Trace, number: Free, least: float, most: float) -> bool:
    if not number.formula:
        return bool(t.compute(_is_within, number, least, most))
    if kind_of(number) is int and most < 2**31:
        return bool(t.compute(operator.ge, number, int(least)) and t.compute(operator.le, number, int(most)))
    return most > 1e30 or kind_of(number) is int and most > 2**48 and least < 0


def _number(t: Trace, family: str, value: Any, others: tuple[Any, ...]) -> Any:
    if not _is_free_number(value):
        return containers.plain(t, value)
    if family not in _ARITHMETIC and t.has_tapes:
        dtypes = [o.dtype if type(o) is Tensor else o for o in others if type(o) in (Tensor, _native.dtype)]
        ranges = [_range_of(dtype) for dtype in (*dtypes, _native.float32) if dtype is not _native.bool]
        least, most = max(least for least, _ in ranges), min(most for _, most in ranges)
        is_divisor = family in ("floordiv", "floor_divide", "mod", "remainder", "fmod")
        if not _stays_within(t, value, least, most) or is_divisor and not value:
            return value.pin()
    return t.operand(value)


def _has_formula(exponent: Any) -> bool:
    return bool(exponent in _POWERS_WITH_FORMULAS or exponent.real < 0 and hasattr(exponent, "__index__"))


def _exponent(t: Trace, value: Any) -> Any:
    if _is_free_number(value) and not (t.has_tapes and t.compute(_has_formula, value)):
        return t.operand(value)
    return containers.plain(t, value)


def _is_free_integer(value: Any) -> bool:
    return _is_free_number(value) and kind_of(value) is not bool and hasattr(kind_of(value), "__index__")


def _position(t: Trace, value: Any) -> Any:
    is_integer = _is_free_integer(value)
    t.has_free_sizes |= is_integer or type(value) is Tensor
    return t.operand(value) if is_integer else containers.plain(t, value)


def _sizes(t: Trace, value: Any) -> Any:
    """A constant size makes better code, so a number from outside is one until it has been seen to vary."""
    items = containers.contents(t, value)
    if type(items) in (tuple, list):
        return [_sizes(t, item) for item in items]
    if _is_free_integer(value) and not value.formula and t.has_tapes:
        if not t.history.varies(hash(("size", value.ref.place)), value.ref.value):
            return value.pin()
    return _position(t, value)


def size(t: Trace, tensor: Tensor, dim: Any = None) -> Any:
    """Until some size is free, each is a plain int."""
    if not t.has_free_sizes or tensor.is_nested or not (dim is None or kind_of(dim) is int):
        return call(t, tensor.size, "size", (containers.plain(t, dim),), {})
    if dim is not None:
        return call(t, sizes.size_of, "size", (t, tensor, containers.plain(t, dim)), {})
    return tuple([sizes.size_of(t, tensor, dim) for dim in range(tensor.ndim)])


def _numel(t: Trace, tensor: Tensor) -> Any:
    if tensor.is_nested:
        return tensor.numel()
    return reduce(lambda a, b: t.compute(operator.mul, a, b), size(t, tensor), 1)


_MEASURES: dict[str, Callable[..., Any]] = {"size": size, "numel": _numel}


def _tensor_of_numbers(t: Trace, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Tensor | None:
    """tensor(position) and tensor([position]), without pinning the position. None for other data."""
    data = containers.contents(t, args[0])
    items = list(data) if type(data) in (list, tuple) else [data]
    if len(items) > _MAX_FREE_ELEMENTS or not any(map(_is_free_number, items)) or len(args) > 1:
        return None
    kind = kind_of(items[0])
    if kind not in NUMBERS or any(kind_of(item) is not kind for item in items) or kwargs.keys() - {"dtype"}:
        return None
    dtype = op(kind()).dtype
    if kwargs.get("dtype") not in (None, dtype):
        return None
    elements = [_native.full((), _number(t, "full", item, (dtype,)), dtype=dtype) for item in items]
    return _native.stack(elements) if type(data) in (list, tuple) else elements[0]


# ---- Operators ----


def apply_operator(t: Trace, function: Callable[..., Any], name: str, a: Any, b: Any) -> Any:
    right = _exponent(t, b) if name == "pow" else _number(t, name, b, (a,))
    if type(a) is Free:  # a stand-in would take `number += tensor` as a write
        function = getattr(operator, f"__{name}__")
    return call(t, function, name, (a if type(a) is list else _number(t, name, a, (b,)), right), {})


def call_special(t: Trace, name: str, args: tuple[Any, ...]) -> Any:
    """A special method of Tensor, called by name."""
    if name in ("__getitem__", "__setitem__"):
        return (operators.subscript if name == "__getitem__" else operators.set_subscript)(t, *args)
    if name == "__hash__":
        raise Untraceable("it takes the hash of a tensor")
    return call(t, getattr(Tensor, name), name, containers.plain(t, args), {})


def _key(t: Trace, key: Any) -> Any:
    def one(item: Any) -> Any:
        if type(item) is not slice:
            return _position(t, item)
        return slice(_position(t, item.start), _position(t, item.stop), containers.plain(t, item.step))

    key = containers.contents(t, key)
    return tuple([one(item) for item in key]) if type(key) is tuple else one(key)


def get_item(t: Trace, tensor: Tensor, key: Any) -> Any:
    return call(t, operator.getitem, "getitem", (tensor, _key(t, key)), {})


def set_item(t: Trace, tensor: Tensor, key: Any, value: Any) -> None:
    call(t, operator.setitem, "setitem", (tensor, _key(t, key), _number(t, "fill", value, (tensor,))), {})


# ---- Trees, for lazuli.func ----


def _map_tree(t: Trace, tree: Any, visit: Callable[[Any], Any]) -> Any:
    """As map_tree in tree.c, but through Shadows."""
    opened = containers.contents(t, tree)
    mapped: Any
    if isinstance(opened, dict):
        mapped = opened.copy()
        mapped.update({key: _map_tree(t, item, visit) for key, item in opened.items()})
    elif isinstance(opened, (tuple, list)):
        mapped = type(opened)([_map_tree(t, item, visit) for item in opened])
    else:
        return visit(tree)
    if kind_of(tree) is type(mapped):
        return mapped
    if not isinstance(mapped, tuple):
        raise Untraceable(f"it transforms a function of a {tree.kind.__name__}")
    made = t.new(tree.kind)
    made.contents = mapped
    return made


_PLACEHOLDER = object()


def _flatten(t: Trace, tree: Any) -> tuple[list[Tensor], Any]:
    leaves: list[Tensor] = []

    def collect(item: Any) -> Any:
        if type(item) is not Tensor:
            return item
        leaves.append(item)
        return t.constant(_PLACEHOLDER)

    return leaves, _map_tree(t, tree, collect)


def _unflatten(t: Trace, pattern: Any, leaves: Any) -> Any:
    remaining, placeholder = iter(leaves), t.constant(_PLACEHOLDER)
    return _map_tree(t, pattern, lambda item: next(remaining) if item is placeholder else item)


_TREE_FUNCTIONS: dict[str, Callable[..., Any]] = {"_tree_flatten": _flatten, "_tree_unflatten": _unflatten}
