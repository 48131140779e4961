"""PyTorch's symbolic numbers. One formula serves for Python's numbers and for those of a trace."""

import math
import operator
from collections.abc import Callable
from functools import cache, reduce
from typing import Any

import sympy
import torch

import lazuli
from lazuli import Tensor
from lazuli._torch.values import Unsupported

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
Formula = Callable[[Any], Any]  # of anything that a symbol can index

# What a size that depends on data is taken to be, while a node is tried out. Sizes of 0 and 1 would broadcast.
_UNKNOWN_SIZE = 2


def _either(on_numbers: Callable[..., Any], on_tensors: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: (on_tensors if Tensor in map(type, values) else on_numbers)(*values)


def _chain(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    return lambda *values: reduce(function, values)


def _to_integer(name: str) -> Callable[..., Any]:
    return _either(getattr(math, name), lambda value: getattr(lazuli, name)(value).long())


def _first_that_holds(*pairs: tuple[Any, Any]) -> Any:
    (value, holds), *others = pairs
    if type(holds) is Tensor:
        return lazuli.where(holds, value, _first_that_holds(*others))
    return value if holds else _first_that_holds(*others)


_minimum, _maximum = _either(min, lazuli.minimum), _either(max, lazuli.maximum)

# By the names of their classes, in SymPy and in torch.utils._sympy.functions.
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": _chain(operator.add),
    "Mul": _chain(operator.mul),
    "Min": _chain(_minimum),
    "Max": _chain(_maximum),
    "And": _chain(operator.and_),
    "Or": _chain(operator.or_),
    "Not": _either(operator.not_, lazuli.logical_not),
    "Abs": lambda value: _maximum(value, -value),
    "Equality": operator.eq,
    "Unequality": operator.ne,
    "StrictLessThan": operator.lt,
    "LessThan": operator.le,
    "StrictGreaterThan": operator.gt,
    "GreaterThan": operator.ge,
    **dict.fromkeys(("FloorDiv", "CleanDiv"), operator.floordiv),
    **dict.fromkeys(("Mod", "PythonMod"), operator.mod),
    **dict.fromkeys(("IntTrueDiv", "FloatTrueDiv"), operator.truediv),
    **dict.fromkeys(("PowByNatural", "FloatPow"), operator.pow),
    "Pow": lambda base, exponent: reduce(operator.mul, [base] * exponent),
    "ExprCondPair": lambda *pair: pair,
    "Piecewise": _first_that_holds,
    "ToFloat": lambda value: value * 1.0,
    "Identity": lambda value: value,
    "FloorToInt": _to_integer("floor"),
    "CeilToInt": _to_integer("ceil"),
    "TruncToInt": _to_integer("trunc"),
    "RoundToInt": _either(round, lambda value: lazuli.round(value).long()),
    **{
        f"OpaqueUnaryFn_{name}": _either(getattr(math, name), getattr(lazuli, name))
        for name in "sqrt exp log log2 sin cos tan sinh cosh tanh asin acos atan".split()
    },
}


def _in_integers(expression: Any) -> Formula | None:
    """A rounded ratio of integers, which as a floor division is still a size and not a computed value."""
    name, ratio = type(expression).__name__, expression.args[0]
    if name not in ("FloorToInt", "CeilToInt", "TruncToInt") or type(ratio).__name__ != "IntTrueDiv":
        return None
    if name == "TruncToInt" and not all(part.is_nonnegative for part in ratio.args):
        return None
    a, b = map(formula, ratio.args)
    return (lambda s: -(-a(s) // b(s))) if name == "CeilToInt" else (lambda s: a(s) // b(s))


@cache
def formula(expression: Any) -> Formula:
    """The function from the values of its symbols to its own."""
    if expression.is_Symbol:
        return operator.itemgetter(expression)
    name = type(expression).__name__
    if not expression.free_symbols and name != "ExprCondPair":
        kind = bool if expression in (sympy.true, sympy.false) else int if expression.is_Integer else float
        value = kind(expression)
        return lambda symbols: value
    if name not in _FUNCTIONS or name == "Pow" and not (expression.exp.is_Integer and expression.exp > 0):
        raise Unsupported(f"Lazuli cannot compute the size {expression}")
    function, operands = _FUNCTIONS[name], [formula(operand) for operand in expression.args]
    return _in_integers(expression) or (lambda symbols: function(*[operand(symbols) for operand in operands]))


def expression_of(number: Any) -> Any:
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


def is_known(number: Any) -> bool:
    """Whether its value in the call that was traced follows from the sizes of the arguments."""
    return not isinstance(number, SYMBOLIC) or number.node.hint is not None


def example(number: Any) -> Any:
    """Its value in the call that was traced, or one that it could have had."""
    if is_known(number):
        return number.node.hint if isinstance(number, SYMBOLIC) else number
    shapes = number.node.shape_env

    def guess(symbol: sympy.Symbol) -> Any:
        limits = shapes.var_to_range[symbol]
        value = shapes.backed_var_to_val.get(symbol, max(limits.lower, min(_UNKNOWN_SIZE, limits.upper)))
        return int(value) if symbol.is_integer else float(value)

    return formula(number.node.expr)({symbol: guess(symbol) for symbol in number.node.expr.free_symbols})
