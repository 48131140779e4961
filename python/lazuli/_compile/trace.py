"""One pass through a function: what it has read from outside, under which guards, and what it would change."""

import operator
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from types import (
    BuiltinFunctionType,
    CellType,
    ClassMethodDescriptorType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodDescriptorType,
    MethodType,
    ModuleType,
    WrapperDescriptorType,
)
from typing import Any

from lazuli import _native
from lazuli._compile import sizes
from lazuli._compile.tape import ABSENT, Ref, Step, Tape, Untraceable, constant, fingerprint
from lazuli._compile.values import SINGLETONS, Free, Shadow, is_atom, is_number_type, pinned
from lazuli._native import Tensor

OP = type(_native.exp)
NATIVE_METHODS = (MethodDescriptorType, WrapperDescriptorType, OP)
_KNOWN_BY_IDENTITY = (
    *(type, ModuleType, BuiltinFunctionType, ClassMethodDescriptorType, GetSetDescriptorType, MemberDescriptorType),
    *(property, staticmethod, classmethod, *NATIVE_METHODS),
)
_MAX_PLACES = 1 << 16
_MAX_INSTRUCTIONS = 1_000_000

# Native code raises these for the values that it was given. Others may only mean that it cannot take a Free or a
# Shadow, so the function must not get to catch them.
_TRUE_ERRORS = (LookupError, ArithmeticError, ValueError, StopIteration)


@dataclass
class History:
    """What earlier traces of a function found in each place. A value is a constant until it is seen to vary."""

    seen: dict[int, Hashable] = field(default_factory=dict)
    varying: set[int] = field(default_factory=set)

    def varies(self, place: int, mark: Hashable) -> bool:
        if len(self.seen) > _MAX_PLACES:
            self.seen.clear()
        if self.seen.setdefault(place, mark) != mark:
            self.varying.add(place)
        return place in self.varying


class Trace:
    """Nothing outside a trace is changed by it, so it can be dropped at any point, or made twice."""

    has_tapes = True  # a saved program runs without them, so nothing can look at its numbers before it runs

    def __init__(self, history: History, arguments: Sequence[Any], stand_ins: Sequence[Tensor] | None = None) -> None:
        """With `stand_ins`, which the library made for the inputs that an earlier pass found, it records a program."""
        self.history, self.stand_ins = history, stand_ins
        self.guards = Tape(len(arguments))
        self.arguments = [Ref(value, i, hash(("argument", i)), True) for i, value in enumerate(arguments)]
        self.inputs: list[Ref] = []
        self.pinned: list[Ref] = []  # the Free values that it came to depend on
        self.captured: set[int] = set()  # the places of the tensors that it holds as constants
        self.outside: list[Shadow] = []
        self.tensors: list[tuple[Ref, Tensor, int]] = []  # from outside, with their versions
        self.origins: dict[int, tuple[Any, Ref]] = {}  # by id, where other values from outside came from
        self.compared: set[type] = set()  # the kinds of objects whose identity mattered
        self.class_writes: dict[tuple[type, str], Any] = {}
        self.made: list[Any] = []  # what may be part of a cycle
        self.handling: BaseException | None = None
        self.catches_op_errors = False
        self.has_free_sizes = False
        self.labels_lines = False
        self.frame: Any = None
        self.fuel = _MAX_INSTRUCTIONS
        self._errors: list[BaseException] = []
        self._by_register: dict[int, Any] = {}
        self._by_id: dict[int, tuple[Any, Ref]] = {}
        self._operands: dict[int | None, Any] = {}

    # ---- Values from outside ----

    def adopt(self, ref: Ref) -> Any:
        """The value that stands for what `ref` holds, after guarding what the function may assume of it."""
        if ref.register is None:
            return self._adopt(ref)
        if ref.register not in self._by_register:
            self._by_register[ref.register] = self._adopt(ref)
        return self._by_register[ref.register]

    def constant(self, real: Any) -> Any:
        known = self._by_id.get(id(real))
        return known[0] if known and known[1].register is None else self._adopt(constant(real))

    def _adopt(self, ref: Ref) -> Any:
        real, kind = ref.value, type(ref.value)
        if kind is Free:
            return real
        if real is ABSENT or is_atom(real):
            return self._adopt_atom(ref)
        if issubclass(kind, _KNOWN_BY_IDENTITY) or kind.__name__ == "ufunc":
            ref = self.fix(ref)
        if known := self._by_id.get(id(real)):
            if ref.register != known[1].register:
                self.guards.guard(Step.IS, ref, known[1])
            return known[0]
        value: Any
        if kind is Tensor:
            value = self._adopt_tensor(ref)
        elif kind is tuple or kind is _native.ValuesAndIndices:
            value = kind(self._adopt_tuple(ref))
        elif kind is slice:
            self.expect_type(ref)
            value = slice(*[self.read_field(ref, name) for name in ("start", "stop", "step")])
        else:
            value = self._adopt_object(ref)
        self._by_id[id(real)] = self.origins[id(value)] = value, ref
        return value

    def fix(self, ref: Ref) -> Ref:
        """Guards that `ref` holds the same object in each call."""
        fixed = constant(ref.value)
        if ref.register is not None:
            self.guards.guard(Step.IS, ref, fixed)
        return fixed

    def expect_type(self, ref: Ref) -> None:
        if ref.register is not None:
            self.guards.guard(Step.TYPE, ref, constant(type(ref.value)))

    def _adopt_atom(self, ref: Ref) -> Any:
        real, kind = ref.value, type(ref.value)
        if ref.register is None:
            return real
        varies = self.history.varies(ref.place, fingerprint(real))
        if is_number_type(kind) and (varies or ref.is_argument) or kind is str and varies:
            self.expect_type(ref)
            return Free(self, ref)
        self.guards.guard(Step.IS if real is ABSENT or kind in SINGLETONS else Step.SAME, ref, constant(real))
        self.origins[id(real)] = real, ref
        return real

    def _adopt_tensor(self, ref: Ref) -> Tensor:
        tensor: Tensor = ref.value
        version = _native._version(tensor)
        if ref.is_argument or self.history.varies(ref.place, (id(tensor), version)):
            self.expect_type(ref)
            self._note_shape(ref)
            tensor = self._new_input(ref)
        else:
            self.guards.guard(Step.TENSOR, ref, constant(tensor), version)
            self.captured.add(ref.place)
            ref = constant(tensor)
        self.tensors.append((ref, tensor, _native._version(tensor)))
        return tensor

    def _note_shape(self, ref: Ref) -> None:
        """Only the first pass may look at the tensor itself, which the program would come to close over."""
        place = hash(("shape", ref.place))
        if self.stand_ins is None and not ref.value.is_nested:
            self.history.varies(place, ref.value.shape)
        self.has_free_sizes |= place in self.history.varying

    def _adopt_tuple(self, ref: Ref) -> list[Any]:
        """A tuple of weights that is always the same one needs only one guard."""
        if ref.register is not None and not ref.is_argument and any(type(item) is Tensor for item in ref.value):
            ref.is_argument = self.history.varies(ref.place, id(ref.value))
            if not ref.is_argument:
                self.captured.add(ref.place)
                ref = self.fix(ref)
        return [self.constant(item) for item in ref.value] if ref.register is None else self.adopt_items(ref)

    def adopt_items(self, ref: Ref) -> list[Any]:
        """The items of a tuple or a list."""
        self.guards.guard(Step.SIZED, ref, constant(type(ref.value)), len(ref.value))
        items = [self.guards.read(Step.AT, item, ref, i) for i, item in enumerate(ref.value)]
        for item in items:
            item.is_argument = ref.is_argument
        return [self.adopt(item) for item in items]

    def _adopt_object(self, ref: Ref) -> Shadow:
        real, kind = ref.value, type(ref.value)
        if kind is FunctionType:
            self.guards.guard(Step.CODE, ref, constant(real.__code__), constant(real.__globals__))
        elif kind is not CellType:  # only a function's closure gives one
            self.expect_type(ref)
        shadow = Shadow(self, kind, ref)
        self.outside.append(shadow)
        return shadow

    def read_field(self, ref: Ref, name: str) -> Any:
        """An attribute that a native descriptor gives, such as a slot."""
        found = _native._field(ref.value, name)
        return self.adopt(self.guards.read(Step.FIELD, found, ref, constant(name)))

    def field(self, shadow: Shadow, name: str) -> Any:
        if name in shadow.fields or shadow.ref is None:
            return shadow.fields.get(name, ABSENT)
        if shadow.kind is CellType:
            return self.adopt(self.guards.read(Step.CONTENTS, _contents(shadow.ref.value), shadow.ref))
        return self.read_field(shadow.ref, name)

    def new(self, kind: type, **fields: Any) -> Shadow:
        """An object that the call makes."""
        shadow = Shadow(self, kind, None, **fields)
        self.made.append(shadow)
        return shadow

    def bind(self, function: Any, receiver: Any) -> Shadow:
        return Shadow(self, MethodType, None, __func__=function, __self__=receiver)

    # ---- Numbers ----

    def compute(self, function: Callable[..., Any], *operands: Any) -> Any:
        """Applies a function without effects to atoms, on the tape if any of them is free."""
        if any(map(sizes.is_size, operands)):
            if (result := sizes.compute(self, function, operands)) is not ABSENT:
                return result
            operands = tuple([self._without_sizes(o) for o in operands])
        if not any(type(o) is Free and not o.is_pinned for o in operands):
            return self.native(function, *map(pinned, operands))
        refs = [o.ref if type(o) is Free and not o.is_pinned else constant(pinned(o)) for o in operands]
        try:
            ref = self.guards.call(function, *refs)
        except Exception:  # it must then fail in each call that this trace serves
            return self.native(function, *map(pinned, operands))
        if type(ref.value) is tuple:
            self.guards.guard(Step.SIZED, ref, constant(tuple), len(ref.value))
            return tuple([self.compute(operator.getitem, self._free(ref), i) for i in range(len(ref.value))])
        return self._free(ref)

    def _without_sizes(self, number: Any) -> Any:
        if not sizes.is_size(number):
            return number
        ref = number.on_tape() if self._uses_tape(number) else None
        return number.pin() if ref is None or ref.register is None else self._free(ref)

    def _uses_tape(self, number: Any) -> bool:
        if sizes.is_size(number):
            return any(map(self._uses_tape, number.formula.operands))
        return type(number) is Free and not number.is_pinned

    def pin(self, number: Free) -> None:
        if number.formula:
            return sizes.pin(self, number)
        self.guards.guard(Step.SAME, number.ref, constant(number.ref.value))
        self.pinned.append(number.ref)

    def _free(self, ref: Ref) -> Any:
        if ref.register not in self._by_register:
            if not is_atom(ref.value) and type(ref.value) is not tuple:
                raise Untraceable(f"it computes a {type(ref.value).__name__} from a number that varies")
            self.expect_type(ref)
            self._by_register[ref.register or 0] = Free(self, ref)
        return self._by_register[ref.register or 0]

    def operand(self, number: Free) -> Any:
        """What an op is given for a free number, which becomes an input of the program."""
        if number.formula:
            return sizes.lower(self, number)
        if number.ref.register not in self._operands:
            self._operands[number.ref.register] = self._new_input(number.ref)
        return self._operands[number.ref.register]

    def _new_input(self, ref: Ref) -> Any:
        self.inputs.append(ref)
        if self.stand_ins is None:
            return ref.value
        if len(self.inputs) > len(self.stand_ins):
            raise Untraceable("it takes another path when its numbers are left free")
        return self.stand_ins[len(self.inputs) - 1]

    # ---- What cannot be followed ----

    def call_unknown(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Native code that may have effects, or depend on more than its arguments."""
        name = getattr(function, "__qualname__", None) or getattr(function, "__name__", type(function).__name__)
        module = getattr(function, "__module__", None)
        raise Untraceable(f"it calls {name if module in (None, 'builtins') else f'{module}.{name}'}")

    def read_unknown(self, shadow: Shadow, name: str) -> Any:
        raise Untraceable(f"it reads {name} of a {shadow.kind.__name__}")

    def expose(self, shadow: Shadow) -> Any:
        """The object itself, for native code."""
        raise Untraceable(f"it hands a {shadow.kind.__name__} to native code")

    def lend(self, array: Shadow) -> Any:
        """A tensor on a NumPy array from outside. Each call makes one, as an input of the program."""
        assert array.ref is not None
        ref = self.guards.read(Step.CALL, None, constant(_native.from_numpy), array.ref)
        if ref.value is None:
            # The program must not hold a loan of its own, so the second pass makes none.
            ref.value = _native.from_numpy(array.real) if self.stand_ins is None else None
            self._note_shape(ref)
            ref.value = self._new_input(ref)
        return ref.value

    # ---- Errors ----

    def native(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        try:
            return function(*args, **kwargs)
        except _TRUE_ERRORS as error:
            raise self.error(error) from None

    def error(self, error: BaseException) -> BaseException:
        """Notes that the plain function would raise `error` too."""
        self._errors.append(error)
        return error

    def is_true_error(self, error: BaseException) -> bool:
        return any(error is known for known in reversed(self._errors))

    # ---- The end ----

    def guard_identities(self, changed: set[type]) -> None:
        """Objects that were apart in this call must be so in the others, wherever the function could tell."""
        matters = changed | self.compared
        tensors = [ref for ref, _, _ in self.tensors]
        for refs in (tensors, [shadow.ref for shadow in self.outside if shadow.ref and shadow.kind in matters]):
            refs.sort(key=lambda ref: ref.register is None)
            if len(refs) > 1 and refs[0].register is not None:
                self.guards.guard(Step.DISTINCT, *refs)

    def release(self) -> None:
        """Breaks the cycles, since the next sync would compute any tensor that one of them kept alive."""
        for holder in (*self.made, *self.outside):
            for name in ("fields", "written", "contents", "attributes", "original", "appended", "frame"):
                if hasattr(type(holder), name):
                    setattr(holder, name, None)
        for error in self._errors:
            error.__traceback__ = None
        vars(self).clear()


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return ABSENT
