"""Attributes, descriptors and new instances, as Python's data model has them."""

from collections import deque, namedtuple
from functools import partial
from types import (
    ClassMethodDescriptorType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
    WrapperDescriptorType,
)
from typing import Any

from lazuli import _native
from lazuli._compile import calls, containers, tensors
from lazuli._compile.tape import ABSENT, Step, Untraceable, constant
from lazuli._compile.trace import NATIVE_METHODS, Trace
from lazuli._compile.values import CONTAINERS, Shadow, is_array, is_atom, is_immutable_type, kind_of, pinned

_TUPLE_FIELD = type(namedtuple("Sample", "field").field)  # type: ignore[attr-defined]
_BIND_AS_METHODS = (FunctionType, _native.compile, *NATIVE_METHODS)

# The native types whose attributes are found in the usual way, and those whose getters have no effects.
_ORDINARY = (object, type, ModuleType, SimpleNamespace, MethodType, partial, int, float, str, *CONTAINERS)
_WITH_PURE_GETTERS = (type, FunctionType, MethodType, deque, _native.compile)


def lookup(t: Trace, kind: type, name: str) -> Any:
    """What `kind` or one of its bases defines under `name`, or ABSENT."""
    if t.class_writes:
        if (kind, name) in t.class_writes:
            return t.class_writes[kind, name]
        if any((base, name) in t.class_writes for base in kind.__mro__):
            raise Untraceable(f"it sets the class attribute {name}, and reads it through a subclass")
    found = _native._lookup(kind, name)
    if is_immutable_type(kind):
        return t.constant(found)
    return t.adopt(t.guards.read(Step.LOOKUP, found, constant(kind), constant(name)))


def special(t: Trace, value: Any, name: str) -> Any:
    """A special method bound to `value`, or ABSENT."""
    kind = kind_of(value)
    return _bind(t, lookup(t, kind, name), value, kind)


def _has(t: Trace, descriptor: Any, name: str) -> bool:
    return type(descriptor) is Shadow and lookup(t, descriptor.kind, name) is not ABSENT


def _bind(t: Trace, found: Any, instance: Any, owner: type) -> Any:
    """The descriptor protocol. `instance` is ABSENT where the class itself was asked."""
    if type(found) is not Shadow:
        return found
    kind = found.kind
    if kind is staticmethod:
        return t.field(found, "__func__")
    if kind is classmethod or kind is ClassMethodDescriptorType:
        return t.bind(t.field(found, "__func__") if kind is classmethod else found, t.constant(owner))
    if kind in _BIND_AS_METHODS:
        return found if instance is ABSENT else t.bind(found, instance)
    if kind in (property, _TUPLE_FIELD, MemberDescriptorType, GetSetDescriptorType):
        return found if instance is ABSENT else _get_natively(t, found, instance)
    if (getter := special(t, found, "__get__")) is ABSENT:
        return found
    return calls.call(t, getter, (None if instance is ABSENT else instance, t.constant(owner)), {})


def _get_natively(t: Trace, descriptor: Shadow, instance: Shadow) -> Any:
    real = descriptor.real
    if descriptor.kind is property:
        return calls.call(t, t.field(descriptor, "fget"), (instance,), {})
    if descriptor.kind is _TUPLE_FIELD:
        assert descriptor.ref is not None
        return containers.contents(t, instance)[t.fix(descriptor.ref).value.__reduce__()[1][0]]
    name = real.__name__
    if name == "__class__":
        return t.constant(instance.kind)
    if name == "__dict__" and real.__objclass__ is not type:
        return attributes(t, instance)
    if descriptor.kind is GetSetDescriptorType and real.__objclass__ not in _WITH_PURE_GETTERS:
        if not (is_array(instance) and name in ("shape", "ndim", "size")):
            return t.read_unknown(instance, name)
    found = t.field(instance, name)
    if found is ABSENT and instance.ref is None and is_immutable_type(real.__objclass__):
        raise Untraceable(f"it reads {name} of a new {instance.kind.__name__}")
    return found


def attributes(t: Trace, shadow: Shadow) -> Any:
    """An object's __dict__, or None if it has none."""
    if shadow.attributes is None and shadow.kind.__dictoffset__:
        if shadow.ref is None:
            shadow.attributes = {}
        elif shadow.kind is ModuleType:
            shadow.attributes = t.constant(vars(shadow.real))
        else:
            found = _native._attributes(shadow.real)
            shadow.attributes = t.adopt(t.guards.read(Step.ATTRIBUTES, found, shadow.ref))
    return shadow.attributes


def is_ordinary(method: Any) -> bool:
    """Whether a __getattribute__, __setattr__ or __delattr__ is the usual one."""
    return type(method) is WrapperDescriptorType and method.__objclass__ in _ORDINARY


def _own_hook(t: Trace, shadow: Shadow, name: str) -> Any:
    hook = lookup(t, shadow.kind, name)
    return ABSENT if type(hook) is Shadow and is_ordinary(hook.real) else t.bind(hook, shadow)


# ---- Reading ----


def find_ordinarily(t: Trace, shadow: Shadow, name: str) -> Any:
    """object.__getattribute__ and type.__getattribute__, with ABSENT for an error."""
    found = lookup(t, shadow.kind, name)
    if not (_has(t, found, "__set__") and _has(t, found, "__get__")):
        if issubclass(shadow.kind, type):
            if (own := lookup(t, shadow.real, name)) is not ABSENT:
                return _bind(t, own, ABSENT, shadow.real)
        elif (table := attributes(t, shadow)) is not None:
            if (own := containers.get_entry(t, table, name)) is not ABSENT:
                return own
    if found is ABSENT and shadow.kind is MethodType:
        return find_attribute(t, t.field(shadow, "__func__"), name)
    return _bind(t, found, shadow, shadow.kind)


def _find_in_builtin(t: Trace, value: Any, name: str) -> Any:
    if name == "__class__":
        return t.constant(kind_of(value))
    if name == "shape" and type(value) is _native.Tensor:
        return tensors.size(t, value)
    found = _native._lookup(kind_of(value), name)
    if found is ABSENT and not isinstance(value, BaseException):
        return ABSENT
    if type(found) in NATIVE_METHODS:
        return t.bind(t.constant(found), value)
    if name.startswith("__") or hasattr(type(value), "stands_for"):
        raise Untraceable(f"it reads {name} of a {kind_of(value).__name__}")
    found = getattr(pinned(value), name)
    if is_atom(found) or type(found) in (tuple, _native.Tensor, Shadow) or not is_atom(value) and not callable(found):
        return found
    raise Untraceable(f"it reads {name} of a {kind_of(value).__name__}")


def _find_in_super(t: Trace, shadow: Shadow, name: str) -> Any:
    after, instance = shadow.fields["__thisclass__"].real, shadow.fields["__self__"]
    is_class = issubclass(kind_of(instance), type) and issubclass(instance.real, after)
    owner = instance.real if is_class else kind_of(instance)
    bases = owner.__mro__[owner.__mro__.index(after) + 1 :]
    base = next((base for base in bases if name in vars(base)), None)
    if base is None:
        return ABSENT
    if _native._lookup(bases[0], name) is vars(base)[name]:
        base = bases[0]  # whose guard also sees a definition that is added to it later
    return _bind(t, lookup(t, base, name), ABSENT if is_class else instance, owner)


def find_attribute(t: Trace, value: Any, name: str) -> Any:
    """getattr, with ABSENT for an AttributeError."""
    if type(value) is not Shadow:
        return _find_in_builtin(t, value, name)
    if value.kind is super:
        return _find_in_super(t, value, name)
    hook = _own_hook(t, value, "__getattribute__")
    found = _unless_missing(t, find_ordinarily, value, name) if hook is ABSENT else _ask(t, hook, name)
    if found is not ABSENT:
        return found
    if value.kind is ModuleType:
        hook = containers.get_entry(t, attributes(t, value), "__getattr__")
    else:
        hook = special(t, value, "__getattr__")
    return ABSENT if hook is ABSENT else _ask(t, hook, name)


def _ask(t: Trace, hook: Any, name: str) -> Any:
    return _unless_missing(t, calls.call, hook, (name,), {})


def _unless_missing(t: Trace, function: Any, *args: Any) -> Any:
    try:
        return function(t, *args)
    except AttributeError as error:
        if t.is_true_error(error):
            return ABSENT
        raise


def require(t: Trace, found: Any, value: Any, name: str) -> Any:
    if found is ABSENT:
        raise t.error(AttributeError(f"'{kind_of(value).__name__}' object has no attribute '{name}'"))
    return found


def get_attribute(t: Trace, value: Any, name: str) -> Any:
    return require(t, find_attribute(t, value, name), value, name)


# ---- Writing ----


def set_ordinarily(t: Trace, shadow: Shadow, name: str, value: Any = ABSENT) -> None:
    """object.__setattr__ and type.__setattr__. ABSENT deletes the attribute."""
    found, is_set = lookup(t, shadow.kind, name), value is not ABSENT
    kind, is_class = kind_of(found), issubclass(shadow.kind, type)
    if kind is property and is_set:
        calls.call(t, t.field(found, "fset"), (shadow, value), {})
    elif kind is MemberDescriptorType and is_set and not is_immutable_type(found.real.__objclass__):
        shadow.fields[name] = value
    elif _has(t, found, "__set__"):
        arguments = (shadow, value) if is_set else (shadow,)
        calls.call(t, special(t, found, "__set__" if is_set else "__delete__"), arguments, {})
    elif is_class and is_set and not is_immutable_type(shadow.real) and not name.startswith("__"):
        t.class_writes[shadow.real, name] = value
    elif is_class or (table := attributes(t, shadow)) is None:
        raise Untraceable(f"it changes {name} of a {shadow.kind.__name__}")
    elif is_set:
        containers.set_entry(t, table, name, value)
    else:
        require(t, containers.contents(t, table).pop(name, ABSENT), shadow, name)


def set_attribute(t: Trace, target: Any, name: str, value: Any = ABSENT) -> None:
    if type(target) is not Shadow:
        raise Untraceable(f"it changes {name} of a {kind_of(target).__name__}")
    hook = _own_hook(t, target, "__delattr__" if value is ABSENT else "__setattr__")
    if hook is ABSENT:
        set_ordinarily(t, target, name, value)
    else:
        calls.call(t, hook, (name,) if value is ABSENT else (name, value), {})


# ---- New objects ----


def allocate(t: Trace, maker: type, kind: type, args: tuple[Any, ...]) -> Shadow:
    """maker.__new__(kind, *args)."""
    native = next(base for base in kind.__mro__ if is_immutable_type(base))
    is_abstract = bool(getattr(kind, "__abstractmethods__", False))
    if native is not maker or maker not in (object, SimpleNamespace, dict, list, tuple) or is_abstract:
        raise Untraceable(f"it makes a {kind.__name__}")
    if lookup(t, kind, "__del__") is not ABSENT:
        raise Untraceable(f"it makes a {kind.__name__}, which has a finalizer")
    made = t.new(kind)
    if made.base:
        containers.check_subclass(kind, maker)
        made.contents = t.native(tuple, *args) if maker is tuple else maker()
    return made


def instantiate(t: Trace, kind: type, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """type.__call__."""
    new = _bind(t, lookup(t, kind, "__new__"), ABSENT, kind)
    made = calls.call(t, new, (t.constant(kind), *args), kwargs)
    if issubclass(kind_of(made), kind):
        init = lookup(t, kind_of(made), "__init__")
        if init.real is not object.__init__:
            if calls.call(t, _bind(t, init, made, kind), args, kwargs) is not None:
                raise Untraceable("an __init__ returns a value")
        elif new.real is object.__new__ and (args or kwargs):
            raise Untraceable(f"{kind.__name__} takes no arguments")
    return made
