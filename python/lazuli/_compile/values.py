"""What a traced function holds in place of Python's objects.

Native code runs on these values, so none of them may lead it to state from outside the call, or to the user's Python
code. A value is therefore one of:

- an *atom*, which is immutable and holds nothing else, such as None, a number or a string;
- a Tensor;
- a builtin container, iterator or exception that the call made, and that holds values;
- a `Free`, which is an atom that may differ in the next call;
- a `Shadow`, which stands for any other object. What is done to one goes through the interpreter.
"""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from types import CodeType, EllipsisType, NoneType, NotImplementedType
from typing import TYPE_CHECKING, Any, NamedTuple

from lazuli import _native
from lazuli._compile.tape import Ref, Untraceable, constant, is_numpy_number

if TYPE_CHECKING:
    from lazuli._compile.trace import Trace

NUMBERS = (bool, int, float, complex)
SINGLETONS = (NoneType, EllipsisType, NotImplementedType, _native.dtype)
CONTAINERS = (list, tuple, dict, set, frozenset, deque, OrderedDict, defaultdict)
_EXTENSIBLE = {*CONTAINERS, int, float, str}
_ATOMS = {*NUMBERS, *SINGLETONS, str, bytes, range, CodeType}


def is_number_type(kind: type) -> bool:
    return kind in NUMBERS or is_numpy_number(kind)


def is_atom(value: Any) -> bool:
    return type(value) in _ATOMS or is_numpy_number(type(value))


def is_immutable_type(kind: type) -> bool:
    return bool(kind.__flags__ & 1 << 8)  # Py_TPFLAGS_IMMUTABLETYPE


class Formula(NamedTuple):
    """How a number comes from tensors' sizes. With no function it is a size, and the operand stands in for that."""

    function: Callable[..., Any] | None
    operands: tuple[Any, ...]


class Free:
    """A number or a string that the tape reads or computes anew on each call, or else that has a formula: sizes.py."""

    __slots__ = ("trace", "ref", "is_pinned", "formula", "lowered")

    def __init__(self, trace: "Trace", ref: Ref, formula: Formula | None = None) -> None:
        self.trace, self.ref, self.is_pinned, self.formula = trace, ref, False, formula
        self.lowered: Any = None

    def pin(self) -> Any:
        """Its value, to which the trace is bound from now on."""
        if not self.is_pinned:
            self.trace.pin(self)
            self.is_pinned, self.formula = True, None
        return self.ref.value

    def on_tape(self) -> Ref:
        """This pins the sizes in a formula, and leaves its other numbers free."""
        function, operands = self.formula or (None, ())
        if function is None:
            if self.formula:
                self.pin()
            return self.ref
        refs = [o.on_tape() if type(o) is Free else constant(o) for o in operands]
        return self.ref if all(ref.register is None for ref in refs) else self.trace.guards.call(function, *refs)


class Shadow:
    """An object from outside the call, which `ref` finds, or else one that the call made."""

    __slots__ = ("trace", "kind", "ref", "base", "contents", "original", "written", "appended", "fields", "attributes")

    def __init__(self, trace: "Trace", kind: type, ref: Ref | None = None, **fields: Any) -> None:
        self.trace, self.kind, self.ref = trace, kind, ref
        self.base = builtin_base(kind)
        self.contents: Any = None  # an instance of `base`, once the container has been opened
        self.original: list[Any] = []  # what it held when it was opened
        self.written: dict[Any, Any] = {}  # the items that were set before that
        self.appended: list[Any] = []
        self.fields = fields  # the slots and the like that the call has set
        self.attributes: Any = None  # its __dict__, once that has been needed

    @property
    def real(self) -> Any:
        """The object itself, as the call found it."""
        if self.ref is None:
            raise Untraceable(f"it hands a new {self.kind.__name__} to code that cannot be followed")
        return self.ref.value


def builtin_base(kind: type) -> Any:
    """The container or atom type that `kind` is or extends, if any."""
    for base in kind.__mro__:
        if base in _EXTENSIBLE:
            return base
    return None


def kind_of(value: Any) -> type:
    """The type that the plain function would see."""
    kind = type(value)
    if kind is Shadow:
        return value.kind
    return type(value.ref.value) if kind is Free else getattr(kind, "stands_for", kind)


def pinned(value: Any) -> Any:
    return value.pin() if type(value) is Free else value


def is_array(value: Any) -> bool:
    return type(value) is Shadow and (value.kind.__module__, value.kind.__name__) == ("numpy", "ndarray")


def is_scalar(value: Any) -> bool:
    return type(value) is Free or is_atom(value)
