"""The bytecode instructions of CPython 3.11 to 3.14 that work on data. control.py adds the others to HANDLERS."""

import operator
import sys
from collections.abc import Callable
from types import CellType
from typing import TYPE_CHECKING, Any

from lazuli._compile import calls, containers, objects, operators
from lazuli._compile.tape import ABSENT, Untraceable
from lazuli._compile.values import Shadow, pinned

if TYPE_CHECKING:
    from lazuli._compile.frames import Frame, Instruction

Handler = Callable[["Frame", "Instruction"], Any]

HANDLERS: dict[str, Handler] = {}  # an instruction without one ends the trace
VERSION = sys.version_info[:2]


def handles(names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names.split(), handler))
        return handler

    return register


def computes(names: str, count: int, compute: Callable[..., Any], pushes: bool = True) -> None:
    """Defines instructions that replace `count` items of the stack by compute(trace, *items), or by nothing."""

    @handles(names)
    def handler(f: "Frame", i: "Instruction") -> None:
        result = compute(f.trace, *f.pop(count))
        if pushes:
            f.stack.append(result)


def _builds(names: str, build: Callable[[list[Any]], Any], width: int = 1) -> None:
    handles(names)(lambda f, i: f.stack.append(f.trace.native(build, f.pop(width * i.number))))


def _adds(names: str, add: Callable[..., Any], count: int = 1) -> None:
    """Defines instructions that add the top items to a container further down."""

    @handles(names)
    def handler(f: "Frame", i: "Instruction") -> None:
        items = f.pop(count)
        f.trace.native(add, f.stack[-i.number], *items)


# ---- The stack ----

handles("NOP RESUME PRECALL EXTENDED_ARG NOT_TAKEN")(lambda f, i: None)
handles("POP_TOP POP_ITER")(lambda f, i: f.pop(1))
handles("END_FOR")(lambda f, i: f.pop(2 if VERSION == (3, 12) else 1))
handles("PUSH_NULL")(lambda f, i: f.stack.append(ABSENT))
handles("COPY")(lambda f, i: f.stack.append(f.stack[-i.number]))
handles("LOAD_CONST LOAD_SMALL_INT")(lambda f, i: f.stack.append(i.value))
computes("LOAD_ASSERTION_ERROR", 0, lambda t: t.constant(AssertionError))
_COMMON_CONSTANTS = (AssertionError, NotImplementedError, tuple, all, any)
handles("LOAD_COMMON_CONSTANT")(lambda f, i: f.stack.append(f.trace.constant(_COMMON_CONSTANTS[i.number])))


@handles("SWAP")
def _swap(f: "Frame", i: "Instruction") -> None:
    f.stack[-1], f.stack[-i.number] = f.stack[-i.number], f.stack[-1]


# ---- Variables ----


def bound(value: Any, name: Any) -> Any:
    if value is ABSENT:
        raise Untraceable(f"it reads {name}, which has no value")
    return value


@handles("LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_BORROW LOAD_CLOSURE")
def _load_fast(f: "Frame", i: "Instruction") -> None:
    f.stack.append(bound(f.locals[i.number], i.value))


@handles("STORE_FAST")
def _store_fast(f: "Frame", i: "Instruction") -> None:
    f.locals[i.number] = f.stack.pop()


@handles("LOAD_FAST_LOAD_FAST LOAD_FAST_BORROW_LOAD_FAST_BORROW STORE_FAST_LOAD_FAST STORE_FAST_STORE_FAST")
def _two_fast(f: "Frame", i: "Instruction") -> None:
    stores = i.name.count("STORE")
    for k, index in enumerate(divmod(i.number, 16)):
        if k < stores:
            f.locals[index] = f.stack.pop()
        else:
            f.stack.append(f.locals[index])


@handles("LOAD_FAST_AND_CLEAR")
def _load_and_clear(f: "Frame", i: "Instruction") -> None:
    f.stack.append(f.locals[i.number])
    f.locals[i.number] = ABSENT


@handles("DELETE_FAST")
def _delete_fast(f: "Frame", i: "Instruction") -> None:
    bound(f.locals[i.number], i.value)
    f.locals[i.number] = ABSENT


@handles("MAKE_CELL")
def _make_cell(f: "Frame", i: "Instruction") -> None:
    f.locals[i.number] = f.trace.new(CellType, cell_contents=f.locals[i.number])


@handles("COPY_FREE_VARS")
def _copy_free_variables(f: "Frame", i: "Instruction") -> None:
    f.locals[-i.number :] = f.closure()


@handles("LOAD_DEREF")
def _load_cell(f: "Frame", i: "Instruction") -> None:
    f.stack.append(bound(f.trace.field(f.locals[i.number], "cell_contents"), i.value))


@handles("STORE_DEREF")
def _store_cell(f: "Frame", i: "Instruction") -> None:
    f.locals[i.number].fields["cell_contents"] = f.stack.pop()


@handles("DELETE_DEREF")
def _delete_cell(f: "Frame", i: "Instruction") -> None:
    bound(f.trace.field(f.locals[i.number], "cell_contents"), i.value)
    f.locals[i.number].fields["cell_contents"] = ABSENT


def push_callable(f: "Frame", value: Any) -> None:
    """A call takes a callable and a receiver. Methods are always bound here, so the receiver is left empty."""
    f.stack += (ABSENT, value) if VERSION < (3, 13) else (value, ABSENT)


@handles("LOAD_GLOBAL")
def _load_global(f: "Frame", i: "Instruction") -> None:
    t, builtins = f.trace, f.globals.get("__builtins__", __builtins__)
    for table in (f.globals, builtins if type(builtins) is dict else vars(builtins)):
        if type(table) is not dict:
            raise Untraceable("its globals are not a plain dict")
        if f.is_library:  # whose globals never change
            value = t.constant(table.get(i.value, ABSENT))
        else:
            value = containers.get_entry(t, t.constant(table), i.value)
        if value is not ABSENT:
            break
    (push_callable if i.number & 1 else _push)(f, bound(value, i.value))


def _push(f: "Frame", value: Any) -> None:
    f.stack.append(value)


@handles("STORE_GLOBAL")
def _store_global(f: "Frame", i: "Instruction") -> None:
    containers.set_entry(f.trace, f.trace.constant(f.globals), i.value, f.stack.pop())


@handles("IMPORT_NAME")
def _import(f: "Frame", i: "Instruction") -> None:
    level, names = f.pop(2)
    t, modules = f.trace, f.trace.constant(sys.modules)
    if level or type(containers.get_entry(t, modules, i.value)) is not Shadow:
        raise Untraceable(f"it imports {i.value}")
    f.stack.append(containers.get_entry(t, modules, i.value if names else i.value.partition(".")[0]))


@handles("IMPORT_FROM")
def _import_from(f: "Frame", i: "Instruction") -> None:
    f.stack.append(bound(objects.find_attribute(f.trace, f.stack[-1], i.value), i.value))


# ---- Attributes and items ----


@handles("LOAD_ATTR LOAD_METHOD")
def _load_attribute(f: "Frame", i: "Instruction") -> None:
    is_method = i.name == "LOAD_METHOD" or VERSION >= (3, 12) and i.number & 1
    (push_callable if is_method else _push)(f, objects.get_attribute(f.trace, f.stack.pop(), i.value))


@handles("LOAD_SUPER_ATTR")
def _load_from_super(f: "Frame", i: "Instruction") -> None:
    function, *args = f.pop(3)
    proxy = calls.call(f.trace, function, tuple(args), {})
    (push_callable if i.number & 1 else _push)(f, objects.get_attribute(f.trace, proxy, i.value))


handles("STORE_ATTR")(lambda f, i: objects.set_attribute(f.trace, f.stack.pop(), i.value, f.stack.pop()))
handles("DELETE_ATTR")(lambda f, i: objects.set_attribute(f.trace, f.stack.pop(), i.value))
computes("BINARY_SUBSCR", 2, lambda t, owner, key: operators.subscript(t, owner, key))
computes("BINARY_SLICE", 3, lambda t, owner, *bounds: operators.subscript(t, owner, slice(*bounds)))
computes("STORE_SUBSCR", 3, lambda t, value, owner, key: operators.set_subscript(t, owner, key, value), False)
computes("STORE_SLICE", 4, lambda t, value, owner, *at: operators.set_subscript(t, owner, slice(*at), value), False)
computes("DELETE_SUBSCR", 2, lambda t, owner, key: t.native(operator.delitem, owner, key), False)

# ---- Operators ----

computes("UNARY_NEGATIVE", 1, lambda t, value: operators.unary(t, "neg", value))
computes("UNARY_POSITIVE", 1, lambda t, value: operators.unary(t, "pos", value))
computes("UNARY_INVERT", 1, lambda t, value: operators.unary(t, "invert", value))
computes("UNARY_NOT", 1, lambda t, value: not operators.truth(t, value))
computes("TO_BOOL", 1, lambda t, value: operators.truth(t, value))
computes("LIST_TO_TUPLE", 1, lambda t, items: tuple(items))


@handles("BINARY_OP")
def _binary(f: "Frame", i: "Instruction") -> None:
    a, b = f.pop(2)
    if i.text == "[]":
        f.stack.append(operators.subscript(f.trace, a, b))
    else:
        f.stack.append(operators.binary(f.trace, operators.ARITHMETIC[i.text.rstrip("=")], a, b, i.text[-1] == "="))


@handles("COMPARE_OP")
def _compare(f: "Frame", i: "Instruction") -> None:
    result = operators.binary(f.trace, operators.COMPARISONS[i.value], *f.pop(2))
    f.stack.append(operators.truth(f.trace, result) if i.text.startswith("bool") else result)


@handles("IS_OP CONTAINS_OP")
def _test(f: "Frame", i: "Instruction") -> None:
    a, b = f.pop(2)
    holds = operators.is_same(f.trace, a, b) if i.name == "IS_OP" else pinned(operators.contains(f.trace, b, a))
    f.stack.append(holds != bool(i.number))


@handles("CALL_INTRINSIC_1")
def _intrinsic(f: "Frame", i: "Instruction") -> None:
    names = {"INTRINSIC_LIST_TO_TUPLE": "LIST_TO_TUPLE", "INTRINSIC_UNARY_POSITIVE": "UNARY_POSITIVE"}
    if i.text in names:
        HANDLERS[names[i.text]](f, i)
    elif i.text != "INTRINSIC_STOPITERATION_ERROR":  # which Generator sees to
        raise Untraceable(f"it uses the instruction {i.text}")


# ---- Containers and strings ----

_builds("BUILD_TUPLE", tuple)
_builds("BUILD_LIST", list)
_builds("BUILD_SET", set)
_builds("BUILD_SLICE", lambda bounds: slice(*bounds))
_builds("BUILD_MAP", lambda items: dict(zip(items[::2], items[1::2])), 2)
_adds("LIST_APPEND", list.append)
_adds("LIST_EXTEND", list.extend)
_adds("SET_ADD", set.add)
_adds("SET_UPDATE", set.update)
_adds("MAP_ADD", dict.__setitem__, 2)


@handles("BUILD_CONST_KEY_MAP")
def _build_map(f: "Frame", i: "Instruction") -> None:
    *values, keys = f.pop(i.number + 1)
    f.stack.append(dict(zip(keys, values)))


@handles("DICT_UPDATE DICT_MERGE")
def _update(f: "Frame", i: "Instruction") -> None:
    added = {**containers.mapping(f.trace, f.stack.pop())}
    if i.name == "DICT_MERGE" and added.keys() & f.stack[-i.number].keys():
        raise TypeError("a keyword argument is given twice")
    f.stack[-i.number].update(added)


@handles("UNPACK_SEQUENCE UNPACK_EX")
def _unpack(f: "Frame", i: "Instruction") -> None:
    iterator = operators.iterate(f.trace, f.stack.pop())
    if i.name == "UNPACK_SEQUENCE":
        items = [item for _, item in zip(range(i.number + 1), iterator)]
        fits = len(items) == i.number
    else:
        items, (after, before) = list(iterator), divmod(i.number, 256)
        fits = len(items) >= before + after
        items[before : len(items) - after] = [items[before : len(items) - after]]
    if not fits:
        raise Untraceable("it unpacks the wrong number of values")
    f.stack += reversed(items)


def _concatenate(*parts: str) -> str:
    return "".join(parts)


def _convert(f: "Frame", conversion: int) -> None:
    if conversion:
        f.stack[-1] = operators.to_text(f.trace, (str, repr, ascii)[conversion - 1], f.stack[-1])


handles("BUILD_STRING")(lambda f, i: f.stack.append(f.trace.compute(_concatenate, *f.pop(i.number))))
handles("CONVERT_VALUE")(lambda f, i: _convert(f, i.number))
computes("FORMAT_SIMPLE", 1, lambda t, value: operators.to_text(t, format, value))
computes("FORMAT_WITH_SPEC", 2, lambda t, value, spec: operators.to_text(t, format, value, spec))


@handles("FORMAT_VALUE")
def _format(f: "Frame", i: "Instruction") -> None:
    spec = f.pop(1 if i.number & 4 else 0)
    _convert(f, i.number & 3)
    f.stack[-1] = operators.to_text(f.trace, format, f.stack[-1], *spec)
