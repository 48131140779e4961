"""Tensors' sizes as free numbers, and Python's arithmetic on them.

A size is known only inside the program, so no tape can compute with it. A number that comes from one is a `Free` with
a formula. Ops get the formula as ops on numbers, a condition on integers becomes one of the library's guards, and any
other use pins the sizes. Each formula also has Python's own value for this call, which alone decides the path.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import TYPE_CHECKING, Any

from lazuli import _native
from lazuli._compile.tape import ABSENT, constant
from lazuli._compile.values import Formula, Free, kind_of, pinned
from lazuli._native import Tensor

if TYPE_CHECKING:
    from lazuli._compile.trace import Trace

_LARGEST_INTEGER = 2**31 - 1  # so that a product of two cannot overflow
_LARGEST_EXPONENT = 4


def _same(number: Any) -> Any:
    return number


_COMPARISONS = [getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")]
_ON_ANY: dict[Any, Callable[..., Any]] = {
    **{function: function for function in (operator.add, operator.sub, operator.mul, operator.neg)},
    operator.pos: _same,
    float: lambda number: number * 1.0,
}
_ON_INTEGERS: dict[Any, Callable[..., Any]] = {
    **{function: function for function in (operator.floordiv, operator.mod, *_COMPARISONS)},
    **dict.fromkeys((int, operator.index, math.floor, math.ceil, math.trunc), _same),
    **dict.fromkeys((abs, operator.abs), lambda number: _native.maximum(number, -number)),
    min: lambda *numbers: reduce(_native.minimum, numbers),
    max: lambda *numbers: reduce(_native.maximum, numbers),
    bool: lambda number: number != 0,
}
_ON_POSITIVE: dict[Any, Callable[..., Any]] = {
    **{getattr(math, name): getattr(_native, name) for name in ("sqrt", "log", "log2", "log10")},
    **dict.fromkeys((operator.pow, pow, math.pow), lambda base, exponent: (base * 1.0) ** exponent),
}
_AS_OPS = {**_ON_ANY, **_ON_INTEGERS, **_ON_POSITIVE, operator.truediv: operator.truediv}
_KEEP_POSITIVE = (operator.add, operator.mul, operator.truediv, float, math.sqrt, operator.pow, pow, math.pow)


def size_of(t: "Trace", tensor: Tensor, dim: int) -> Free:
    value, stand_in = _native._size_of(tensor, dim)
    return Free(t, constant(value), Formula(None, (stand_in,)))


def is_size(value: Any) -> bool:
    """Whether it comes from a size, and may still vary."""
    return type(value) is Free and value.formula is not None


def _value(number: Any) -> Any:
    return number.ref.value if type(number) is Free else number


def _holds(t: "Trace", comparison: Callable[..., Any], a: Any, b: Any) -> bool:
    return bool(pinned(t.compute(comparison, a, b)))


def _is_positive(t: "Trace", number: Any) -> bool:
    """Whether it is, in every call that the trace serves. It may say no where it cannot guard that."""
    if not is_size(number) or kind_of(number) is int:
        return _holds(t, operator.gt, number, 0)
    function, operands = number.formula
    is_power = function in _ON_POSITIVE
    return function in _KEEP_POSITIVE and all(_is_positive(t, o) for o in (operands[:1] if is_power else operands))


def _is_small(number: Any) -> bool:
    return bool(abs(number) <= _LARGEST_INTEGER)


def _suits_ops(t: "Trace", number: Any) -> bool:
    if kind_of(number) is not int:
        return kind_of(number) is float
    return _is_small(_value(number)) if is_size(number) or not t.has_tapes else pinned(t.compute(_is_small, number))


def _is_defined(t: "Trace", function: Any, operands: tuple[Any, ...]) -> bool:
    """Whether ops do what `function` does, and it raises nothing, in every call that the trace serves."""
    are_integers = all(kind_of(o) is int for o in operands)
    if function in (operator.truediv, operator.floordiv, operator.mod):
        if kind_of(operands[1]) is not int:
            return function is operator.truediv and _is_positive(t, operands[1])
        return (are_integers or function is operator.truediv) and _holds(t, operator.ne, operands[1], 0)
    if function in _ON_POSITIVE:
        exponents = operands[1:] if function in (operator.pow, pow, math.pow) else (0,) * (2 - len(operands))
        is_mild = len(exponents) == 1 and type(exponents[0]) is not Free and abs(exponents[0]) <= _LARGEST_EXPONENT
        return is_mild and _is_positive(t, operands[0])
    return function in _ON_ANY or are_integers


def _in_integers(t: "Trace", function: Any, operands: tuple[Any, ...]) -> Any:
    """Other spellings of integer arithmetic, or ABSENT."""
    first, last = operands[0], operands[-1]
    if function is divmod and all(kind_of(o) is int for o in operands):
        return t.compute(operator.floordiv, *operands), t.compute(operator.mod, *operands)
    if function in (operator.pow, pow) and len(operands) == 2 and kind_of(first) is int and type(last) is int:
        is_product = 1 <= last <= _LARGEST_EXPONENT
        return reduce(lambda a, b: t.compute(operator.mul, a, b), [first] * last) if is_product else ABSENT
    is_ratio = len(operands) == 1 and first.formula.function is operator.truediv
    if not is_ratio or function not in (math.floor, math.ceil, int):
        return ABSENT
    a, b = first.formula.operands
    if kind_of(a) is not int or kind_of(b) is not int or not _is_positive(t, b):
        return ABSENT
    rounds_up = function is math.ceil or function is int and _holds(t, operator.lt, a, 0)
    return t.compute(operator.floordiv, a + b - 1 if rounds_up else a, b)


def compute(t: "Trace", function: Any, operands: tuple[Any, ...]) -> Any:
    """The Free for `function` of numbers of which some are sizes. ABSENT if those have to be pinned."""
    if function not in _AS_OPS and function is not divmod or not all(_suits_ops(t, o) for o in operands):
        return ABSENT
    try:
        value = function(*map(_value, operands))
    except (ArithmeticError, TypeError, ValueError):
        return ABSENT
    if (respelled := _in_integers(t, function, operands)) is not ABSENT:
        return respelled
    is_followed = function is not divmod and type(value) in (bool, int, float)
    if not is_followed or type(value) is int and function in _ON_POSITIVE or not _is_defined(t, function, operands):
        return ABSENT
    return Free(t, constant(value), Formula(function, operands))


def lower(t: "Trace", number: Any) -> Any:
    """What an op is given for it: a Tensor that is a number, or its value if the trace fixes that."""
    if not is_size(number):
        return t.operand(number) if type(number) is Free and not number.is_pinned else pinned(number)
    if number.lowered is None:
        function, operands = number.formula
        given = operands if function is None else [lower(t, o) for o in operands]
        varies = any(type(o) is Tensor for o in given)
        number.lowered = _AS_OPS.get(function, _same)(*given) if varies else number.ref.value
    return number.lowered


def pin(t: "Trace", number: Free) -> None:
    """Ties the trace to its value. For an integer or a bool that is one guard, which leaves the sizes in it free."""
    assert number.formula is not None
    function, operands = number.formula
    if kind_of(number) is float or function is not None and not _is_small(number.ref.value):
        for operand in operands:
            pinned(operand)
    elif type(stand_in := lower(t, number)) is Tensor:
        stand_in.item()
