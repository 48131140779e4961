"""Python's operators on values, and the special methods by which native code reaches a Free or a Shadow."""

import operator
from collections.abc import Callable
from types import GenericAlias, UnionType
from typing import Any

from lazuli._compile import calls, containers, objects, tensors
from lazuli._compile.tape import ABSENT, Untraceable
from lazuli._compile.trace import Trace
from lazuli._compile.values import CONTAINERS, SINGLETONS, Free, Shadow, is_array, is_atom, is_scalar, kind_of, pinned
from lazuli._native import Tensor

ARITHMETIC = {
    **{"+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow", "@": "matmul"},
    **{"&": "and", "|": "or", "^": "xor", "<<": "lshift", ">>": "rshift"},
}
COMPARISONS = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "gt", ">=": "ge"}
_MIRRORED = {"lt": "gt", "le": "ge", "eq": "eq", "ne": "ne", "gt": "lt", "ge": "le"}


def is_same(t: Trace, a: Any, b: Any) -> bool:
    """a is b."""
    if a is b and not is_atom(a):
        return True
    kind = kind_of(a)
    if kind is not kind_of(b):
        return False
    if not is_scalar(a):
        t.compared.add(kind)
        return False
    a, b = pinned(a), pinned(b)
    if kind is bool or kind in SINGLETONS:
        return a is b
    if a == b or a != a:
        raise Untraceable(f"it asks whether two equal values of type {kind.__name__} are one object")
    return False


def truth(t: Trace, value: Any) -> bool:
    if type(value) is Free:
        return bool(pinned(value if kind_of(value) is bool else t.compute(bool, value)))
    if type(value) is not Shadow:
        return bool(value)
    if (method := objects.special(t, value, "__bool__")) is not ABSENT:
        answer = pinned(calls.call(t, method, (), {}))
        if type(answer) is not bool:
            raise Untraceable("a __bool__ returns no bool")
        return answer
    return objects.special(t, value, "__len__") is ABSENT or truth(t, length(t, value))


def length(t: Trace, value: Any) -> Any:
    if type(value) is Tensor and value.ndim:
        return tensors.size(t, value, 0)
    if type(value) is not Shadow:
        return t.compute(len, value) if type(value) is Free else len(value)
    answer = call_special(t, value, "__len__")
    if kind_of(answer) is not int or value.base is None and truth(t, t.compute(operator.lt, answer, 0)):
        raise Untraceable("a __len__ returns no length")
    return answer


def call_special(t: Trace, value: Any, name: str, *args: Any) -> Any:
    method = objects.special(t, value, name)
    if method is ABSENT or method is None:
        raise TypeError(f"a {kind_of(value).__name__} has no {name}")
    return calls.call(t, method, args, {})


def unary(t: Trace, name: str, value: Any) -> Any:
    if type(value) is Shadow:
        return call_special(t, value, f"__{name}__")
    function = getattr(operator, name)
    return t.compute(function, value) if is_scalar(value) else tensors.call(t, function, name, (value,), {})


def binary(t: Trace, name: str, a: Any, b: Any, in_place: bool = False) -> Any:
    if is_scalar(a) and is_scalar(b):
        return t.compute(getattr(operator, f"__{name}__"), a, b)
    if name == "mod" and kind_of(a) in (str, bytes):
        items = containers.contents(t, b) if issubclass(kind_of(b), tuple) else b
        return t.native(operator.mod, pinned(a), tuple(map(pinned, items)) if type(items) is tuple else pinned(b))
    if type(a) is Tensor and is_array(b):
        b = tensors.copy_of_array(t, b)
    if type(a) is Shadow or type(b) is Shadow:
        return _dispatch(t, name, a, b, in_place)
    function = getattr(operator, f"__{'i' * in_place}{name}__")
    if type(a) is Tensor or type(b) is Tensor:
        return tensors.apply_operator(t, function, name, a, b)
    return t.native(function, pinned(a), pinned(b))


def _dispatch(t: Trace, name: str, a: Any, b: Any, in_place: bool) -> Any:
    if name == "or" and all(value is None or _is_annotation(value) for value in (a, b)):
        return t.constant(operator.or_(_annotation(a), _annotation(b)))
    reflected = f"__{_MIRRORED.get(name, 'r' + name)}__"
    attempts = [(a, f"__{name}__", b)]
    left, right = kind_of(a), kind_of(b)
    if name in _MIRRORED or left is not right:
        is_first = left is not right and issubclass(right, left)
        is_first &= name in _MIRRORED or getattr(right, reflected, None) is not getattr(left, reflected, None)
        attempts.insert(0 if is_first else 1, (b, reflected, a))
    for receiver, method_name, other in [(a, f"__i{name}__", b)] * in_place + attempts:
        if type(receiver) is not Shadow and other.base is None and method_name != "__iadd__":
            continue  # no builtin knows what to do with an object
        method = objects.special(t, receiver, method_name)
        if method is not ABSENT and (result := calls.call(t, method, (other,), {})) is not NotImplemented:
            return result
    if name in ("eq", "ne"):
        return is_same(t, a, b) == (name == "eq")
    raise TypeError(f"unsupported operands for {name}: {left.__name__} and {right.__name__}")


def _is_annotation(value: Any) -> bool:
    """Whether it is a class, or built from classes. An inner function's annotations are evaluated on each call."""
    kind = kind_of(value)
    return issubclass(kind, (type, GenericAlias, UnionType)) or kind.__module__ == "typing"


def _annotation(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_annotation, value))
    if type(value) is Shadow and _is_annotation(value) and value.ref:
        return value.trace.fix(value.ref).value
    if not is_atom(value):
        raise Untraceable(f"it builds a type from a {kind_of(value).__name__}")
    return value


def subscript(t: Trace, owner: Any, key: Any) -> Any:
    if type(owner) is Tensor:
        return tensors.get_item(t, owner, key)
    if type(owner) is not Shadow:
        return t.native(operator.getitem, pinned(owner), key)
    if _is_annotation(owner) and not (issubclass(owner.kind, type) and hasattr(owner.kind, "__getitem__")):
        return t.constant(_annotation(owner)[_annotation(key)])
    return call_special(t, owner, "__getitem__", key)


def set_subscript(t: Trace, owner: Any, key: Any, value: Any) -> None:
    if type(owner) is Tensor:
        tensors.set_item(t, owner, key, value)
    elif type(owner) is Shadow:
        call_special(t, owner, "__setitem__", key, value)
    else:
        t.native(operator.setitem, owner, key, value)


def contains(t: Trace, owner: Any, item: Any) -> Any:
    if type(owner) is not Shadow:
        if is_scalar(item) and (is_atom(owner) or type(owner) is tuple and all(map(is_atom, owner))):
            return t.compute(operator.contains, owner, item) if is_atom(owner) else t.compute(_is_in, item, *owner)
        return t.native(operator.contains, pinned(owner), containers.plain(t, item) if is_scalar(owner) else item)
    if objects.special(t, owner, "__contains__") is ABSENT:
        return t.native(operator.contains, iterate(t, owner), item)
    return truth(t, call_special(t, owner, "__contains__", item))


def _is_in(item: Any, *items: Any) -> bool:
    return item in items


def iterate(t: Trace, value: Any) -> Any:
    return call_special(t, value, "__iter__") if type(value) is Shadow else iter(pinned(value))


def to_text(t: Trace, convert: Callable[..., str], value: Any, *spec: Any) -> Any:
    """Applies str, repr, ascii or format."""
    if is_scalar(value):
        return t.compute(convert, value, *spec)
    has_true_message = isinstance(value, Exception) and not isinstance(value, AttributeError)
    if type(value) not in (*CONTAINERS, Shadow, Tensor) and not has_true_message:
        raise Untraceable(f"it shows a {kind_of(value).__name__} as text")
    return t.native(convert, value, *map(pinned, spec))


# ---- The way in from native code ----


def _forward_binary(name: str, is_reflected: bool) -> Callable[[Any, Any], Any]:
    return lambda self, other: binary(self.trace, name, *((other, self) if is_reflected else (self, other)))


def _forward_conversion(name: str, convert: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Any, *args: Any) -> Any:
        return convert(self.pin(), *args) if type(self) is Free else pinned(call_special(self.trace, self, name, *args))

    return method


def _define_special_methods() -> None:
    methods: dict[str, Any] = {
        "__array_ufunc__": None,  # so that NumPy's scalars leave their operators to these
        "__bool__": lambda self: truth(self.trace, self),
        "__len__": lambda self: pinned(length(self.trace, self)),
        "__iter__": lambda self: iterate(self.trace, self),
        "__getitem__": lambda self, key: subscript(self.trace, self, key),
        "__contains__": lambda self, item: contains(self.trace, self, item),
        "__call__": lambda self, /, *args, **kwargs: calls.call(self.trace, self, args, kwargs),
        "__next__": lambda self: call_special(self.trace, self, "__next__"),
        "__delitem__": lambda self, key: call_special(self.trace, self, "__delitem__", key),
    }
    for convert in (hash, repr, str, format, int, float, reversed, operator.index):
        methods[f"__{convert.__name__}__"] = _forward_conversion(f"__{convert.__name__}__", convert)
    for name in (*ARITHMETIC.values(), *COMPARISONS.values()):
        methods[f"__{name}__"] = _forward_binary(name, False)
    for name in ARITHMETIC.values():
        methods[f"__r{name}__"] = _forward_binary(name, True)
    for name, method in methods.items():
        setattr(Free, name, method)
        setattr(Shadow, name, method)


_define_special_methods()
