"""Calls. Python functions are interpreted; native ones run only if they are known to have no effects."""

import cmath
import collections
import functools
import itertools
import math
import operator
import re
import sys
from abc import ABCMeta
from collections.abc import Callable
from enum import EnumMeta
from types import BuiltinFunctionType, FunctionType, MethodType, SimpleNamespace
from typing import Any

from lazuli import _native
from lazuli._compile import containers, frames, objects, operators, tensors
from lazuli._compile.tape import ABSENT, Untraceable, constant
from lazuli._compile.trace import NATIVE_METHODS, OP, Trace
from lazuli._compile.values import (
    CONTAINERS,
    Shadow,
    is_atom,
    is_immutable_type,
    is_number_type,
    is_scalar,
    kind_of,
    pinned,
)
from lazuli._native import Tensor

Args = tuple[Any, ...]
Kwargs = dict[str, Any]

# Functions of numbers and strings, which the tape can call too.
_OF_ATOMS = {
    *(abs, round, divmod, pow, min, max, int, float, complex, bin, hex, oct, chr, ord, hash, operator.index),
    *(f for module in (math, cmath) for f in vars(module).values() if type(f) is BuiltinFunctionType),
}

# Functions that use their arguments only through special methods.
_OF_OBJECTS = {
    *(list, tuple, set, frozenset, slice, zip, enumerate, reversed, map, filter, sorted, min, max, any, all, next),
    *(collections.deque, functools.reduce, math.prod, *_native._named_results),
    *(f for name, f in vars(itertools).items() if isinstance(f, type) and not name.startswith("_")),
}

# Types whose methods do the same, apart from the containers.
_VIEWS = {type(getattr(kind(), name)()) for kind in (dict, collections.OrderedDict) for name in ("keys", "items")}


def call(t: Trace, function: Any, args: Args, kwargs: Kwargs) -> Any:
    if type(function) is not Shadow:
        raise TypeError(f"a {kind_of(function).__name__} is not callable")
    kind = function.kind
    if kind is MethodType:
        return call(t, t.field(function, "__func__"), (t.field(function, "__self__"), *args), kwargs)
    if kind is FunctionType:
        return frames.call_function(t, function, args, kwargs)
    if kind is _native.compile:
        return call(t, t.field(function, "__wrapped__"), args, kwargs)
    if kind is functools.partial:
        given = containers.contents(t, t.field(function, "keywords"))
        return call(t, t.field(function, "func"), (*t.field(function, "args"), *args), {**given, **kwargs})
    if function.ref and function.ref.register is None and (kind is type or not issubclass(kind, type)):
        if (result := _call_native(t, function.real, args, kwargs)) is not ABSENT:
            return result
    if (method := objects.special(t, function, "__call__")) is ABSENT:
        raise TypeError(f"a {kind.__name__} is not callable")
    return call(t, method, args, kwargs)


def _call_native(t: Trace, function: Any, args: Args, kwargs: Kwargs) -> Any:
    """ABSENT if `function` is not native after all."""
    kind = type(function)
    if kind is OP or function is _native.sync:
        return tensors.call_op(t, function, args, kwargs)
    if kind in NATIVE_METHODS or kind is type(vars(dict)["fromkeys"]):
        return _call_method(t, function, args, kwargs)
    is_ufunc = kind.__name__ == "ufunc" and getattr(sys.modules["numpy"], function.__name__, None) is function
    if kind is not type and kind is not BuiltinFunctionType and not is_ufunc:
        return ABSENT
    is_of_atoms = is_ufunc or function in _OF_ATOMS or kind is type and is_number_type(function)
    if is_of_atoms and not kwargs and all(map(is_scalar, args)):
        return t.compute(function, *args)
    if function in _BUILTINS:
        return _BUILTINS[function](t, *args, **kwargs)
    if function in _OF_OBJECTS:
        return t.native(function, *args, **kwargs)
    if function in containers.DICTS:
        return t.native(function, *[a if _is_factory(a) else containers.mapping(t, a) for a in args], **kwargs)
    if kind is type and issubclass(function, BaseException) and function.__module__ == "builtins":
        return function(*map(pinned, args), **kwargs)
    if is_of_atoms and not is_ufunc or function is range:
        return t.native(function, *containers.plain(t, args), **containers.plain(t, kwargs))
    if kind is type and (not is_immutable_type(function) or function in (object, SimpleNamespace)):
        return objects.instantiate(t, function, args, kwargs)
    receiver = getattr(function, "__self__", None)
    if function.__name__ == "__new__" and isinstance(receiver, type):
        return objects.allocate(t, receiver, args[0].real, args[1:])
    if type(receiver) in CONTAINERS or is_atom(receiver) and receiver is not None:
        return call(t, objects.get_attribute(t, t.constant(receiver), function.__name__), args, kwargs)
    return t.call_unknown(function, args, kwargs)


def _is_factory(value: Any) -> bool:
    return type(value) is Shadow and (issubclass(value.kind, type) or value.kind in (FunctionType, MethodType))


def _call_method(t: Trace, method: Any, args: Args, kwargs: Kwargs) -> Any:
    owner, name, receiver = method.__objclass__, method.__name__, args[0]
    if owner is Tensor:
        return tensors.call_special(t, name, args)
    if name in ("__getattribute__", "__setattr__", "__delattr__") and objects.is_ordinary(method):
        if name != "__getattribute__":
            return objects.set_ordinarily(t, receiver, pinned(args[1]), *args[2:])
        return objects.require(t, objects.find_ordinarily(t, receiver, pinned(args[1])), receiver, args[1])
    if method is vars(dict)["fromkeys"] and receiver.real is dict:
        return t.native(dict.fromkeys, *args[1:])
    if owner in CONTAINERS and type(method) in NATIVE_METHODS:
        return containers.call_method(t, method, args, kwargs)
    if owner in _VIEWS or hasattr(owner, "__next__") and type(receiver) is owner:
        return t.native(method, *[containers.contents(t, a) for a in args])
    if owner is object and name in _OBJECT_METHODS:
        return _OBJECT_METHODS[name](t, *args, **kwargs)
    if method is vars(type)["__call__"]:
        return objects.instantiate(t, receiver.real, args[1:], kwargs)
    if method is vars(SimpleNamespace)["__init__"] and len(args) == 1:
        return containers.contents(t, objects.attributes(t, receiver)).update(kwargs)
    if method is vars(type)["__repr__"]:
        return repr(receiver.real)
    if name == "__format__" and type(receiver) is Shadow and not args[1]:
        return _format_object(t, *args)
    if owner in (str, bytes, int, float, complex, range) or name == "item" and is_scalar(receiver):
        if name == "join":
            args = (receiver, list(args[1]))
        elif name in ("format", "item") and not kwargs and all(map(is_scalar, args)):
            return t.compute(method, *args)
        elif name in ("format", "format_map"):
            if re.search(r"\{[^:}]*\.", template := containers.plain(t, receiver)):
                raise Untraceable("it reads an attribute in a format string")
            return t.native(method, template, *args[1:], **kwargs)
        return t.native(method, *containers.plain(t, args), **containers.plain(t, kwargs))
    return t.call_unknown(method, args, kwargs)


def _hash_by_identity(t: Trace, value: Any) -> int:
    t.compared.add(kind_of(value))
    return id(value) >> 4


def _not_equal(t: Trace, a: Any, b: Any) -> Any:
    equal = operators.call_special(t, a, "__eq__", b)
    return equal if equal is NotImplemented else not operators.truth(t, equal)


def _format_object(t: Trace, value: Any, spec: Any) -> Any:
    if pinned(spec):
        raise TypeError(f"a {kind_of(value).__name__} takes no format")
    return operators.to_text(t, str, value)


_OBJECT_METHODS: dict[str, Callable[..., Any]] = {
    "__init__": lambda t, value: None,
    "__hash__": _hash_by_identity,
    "__eq__": lambda t, a, b: operators.is_same(t, a, b) or NotImplemented,
    "__ne__": _not_equal,
    "__str__": lambda t, value: operators.to_text(t, repr, value),
    "__format__": _format_object,
    **dict.fromkeys(("__lt__", "__le__", "__gt__", "__ge__"), lambda t, a, b: NotImplemented),
}


# ---- Builtins that must see through a Free or a Shadow ----


def is_subclass(t: Trace, kind: type, classes: Any) -> bool:
    if type(classes) is tuple:
        return any([is_subclass(t, kind, one) for one in classes])
    real = t.fix(classes.ref).value
    if not all(type(one) in (type, ABCMeta, EnumMeta) for one in getattr(real, "__args__", None) or [real]):
        if getattr(real, "_is_protocol", False) or getattr(real, "__origin__", None) is None:
            raise Untraceable(f"it asks whether something is a {real!r}")
    if type(real) is ABCMeta and not issubclass(kind, real):  # it can be registered later
        return operators.truth(t, t.adopt(t.guards.call(issubclass, constant(kind), constant(real))))
    return issubclass(kind, real)


def _isinstance(t: Trace, value: Any, classes: Any, /) -> bool:
    if _native._lookup(kind_of(value), "__class__") is not vars(object)["__class__"]:
        raise Untraceable(f"it asks for the class of a {kind_of(value).__name__}, which has its own answer")
    return is_subclass(t, kind_of(value), classes)


def _getattr(t: Trace, value: Any, name: Any, default: Any = ABSENT, /) -> Any:
    found = objects.find_attribute(t, value, _name(name))
    return objects.require(t, default if found is ABSENT else found, value, _name(name))


def _name(name: Any) -> str:
    if kind_of(name) is not str:
        raise TypeError("an attribute's name must be a string")
    return str(pinned(name))


def _id(t: Trace, value: Any, /) -> Any:
    if id(value) not in t.origins or is_scalar(value):
        raise Untraceable(f"it takes the id of a new {kind_of(value).__name__}")
    return t.adopt(t.guards.call(id, t.origins[id(value)][1]))


def _hash(t: Trace, value: Any, /) -> Any:
    def check(item: Any) -> None:
        if not is_scalar(item) and kind_of(item).__hash__ in (object.__hash__, Tensor.__hash__):
            raise Untraceable(f"it takes the hash of a {kind_of(item).__name__}, which comes from its address")
        for part in item if issubclass(kind_of(item), tuple) else ():
            check(part)

    check(value)
    return t.native(hash, value)


def _sum(t: Trace, items: Any, /, start: Any = 0) -> Any:
    """Python's own sum of floats is compensated, so it is not their sum one by one."""
    if isinstance(start, str):
        raise TypeError("sum() cannot add strings")
    numbers, rest = [start], operators.iterate(t, items)
    for item in rest:
        if not is_scalar(item) or not is_scalar(start):
            total = t.compute(_sum_of, *numbers) if is_scalar(start) else start
            return t.native(sum, rest, operators.binary(t, "add", total, item))
        numbers.append(item)
    return t.compute(_sum_of, *numbers) if is_scalar(start) else start


def _sum_of(start: Any, *numbers: Any) -> Any:
    return sum(numbers, start)


def _super(t: Trace, *args: Any) -> Shadow:
    after, instance = args or t.frame.super_arguments()
    return t.new(super, __thisclass__=after, __self__=instance)


def _partial(t: Trace, function: Any, /, *args: Any, **keywords: Any) -> Shadow:
    return t.new(functools.partial, func=function, args=args, keywords=keywords)


def _vars(t: Trace, value: Any, /) -> Any:
    return objects.get_attribute(t, value, "__dict__")


def _binary(name: str) -> Callable[..., Any]:
    return lambda t, a, b, /: operators.binary(t, name, a, b)


_OPERATOR_NAMES = "add sub mul truediv floordiv mod pow matmul and or xor lt le eq ne gt ge".split()

_BUILTINS: dict[Any, Callable[..., Any]] = {
    type: lambda t, value, /: t.constant(kind_of(value)),
    isinstance: _isinstance,
    issubclass: lambda t, kind, classes, /: is_subclass(t, kind.real, classes),
    callable: lambda t, value, /: objects.lookup(t, kind_of(value), "__call__") is not ABSENT,
    getattr: _getattr,
    hasattr: lambda t, value, name, /: objects.find_attribute(t, value, _name(name)) is not ABSENT,
    setattr: lambda t, target, name, value, /: objects.set_attribute(t, target, _name(name), value),
    delattr: lambda t, target, name, /: objects.set_attribute(t, target, _name(name)),
    vars: _vars,
    id: _id,
    sum: _sum,
    super: _super,
    functools.partial: _partial,
    len: lambda t, value, /: operators.length(t, value),
    iter: lambda t, value, /: operators.iterate(t, value),
    bool: lambda t, value=False, /: operators.truth(t, value),
    abs: lambda t, value, /: operators.unary(t, "abs", value),
    str: lambda t, value="", /: operators.to_text(t, str, value),
    repr: lambda t, value, /: operators.to_text(t, repr, value),
    format: lambda t, value, spec="", /: operators.to_text(t, format, value, spec),
    hash: _hash,
    pow: _binary("pow"),
    operator.neg: lambda t, value, /: operators.unary(t, "neg", value),
    operator.getitem: lambda t, owner, key, /: operators.subscript(t, owner, key),
    **{getattr(operator, f"__{name}__"): _binary(name) for name in _OPERATOR_NAMES},
}
