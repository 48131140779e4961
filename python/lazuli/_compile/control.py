"""The bytecode instructions that jump, call, yield and raise."""

from types import FunctionType
from typing import TYPE_CHECKING, Any

from lazuli._compile import calls, objects, operators
from lazuli._compile.instructions import VERSION, bound, computes, handles, push_callable
from lazuli._compile.tape import ABSENT, Untraceable
from lazuli._compile.values import Shadow, kind_of, pinned

if TYPE_CHECKING:
    from lazuli._compile.frames import Frame, Instruction

LEAVE = object()  # returned by an instruction that leaves the frame with the top of its stack

# ---- Jumps and loops ----


@handles("JUMP_FORWARD JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT")
def _jump(f: "Frame", i: "Instruction") -> None:
    f.next = i.value


_CONDITIONS = ("TRUE", "FALSE", "NONE", "NOT_NONE")


@handles(" ".join(f"POP_JUMP_{way}IF_{when}" for way in ("", "FORWARD_", "BACKWARD_") for when in _CONDITIONS))
def _branch(f: "Frame", i: "Instruction") -> None:
    value = f.stack.pop()
    holds = value is None if i.name.endswith("NONE") else operators.truth(f.trace, value)
    if holds != i.name.endswith(("FALSE", "NOT_NONE")):
        f.next = i.value


@handles("JUMP_IF_TRUE_OR_POP JUMP_IF_FALSE_OR_POP")
def _branch_or_pop(f: "Frame", i: "Instruction") -> None:
    if operators.truth(f.trace, f.stack[-1]) == ("TRUE" in i.name):
        f.next = i.value
    else:
        f.stack.pop()


computes("GET_ITER GET_YIELD_FROM_ITER", 1, lambda t, value: operators.iterate(t, value))


@handles("FOR_ITER")
def _for(f: "Frame", i: "Instruction") -> None:
    f.stack.append(f.trace.native(next, f.stack[-1], ABSENT))
    if f.stack[-1] is ABSENT:
        f.pop(2 if VERSION < (3, 12) else 0)
        f.next = i.value


# ---- Functions ----


def _call(f: "Frame", args: list[Any], kwargs: dict[str, Any]) -> None:
    function, *receiver = [item for item in f.pop(2) if item is not ABSENT]
    f.stack.append(calls.call(f.trace, function, (*receiver, *args), kwargs))


@handles("KW_NAMES")
def _name_keywords(f: "Frame", i: "Instruction") -> None:
    f.keywords = f.code.co_consts[i.number]


@handles("CALL CALL_KW")
def _call_with_listed(f: "Frame", i: "Instruction") -> None:
    names, f.keywords = f.stack.pop() if i.name == "CALL_KW" else f.keywords, ()
    kwargs = dict(zip(names, f.pop(len(names))))
    _call(f, f.pop(i.number - len(names)), kwargs)


@handles("CALL_FUNCTION_EX")
def _call_with_unpacked(f: "Frame", i: "Instruction") -> None:
    kwargs = f.stack.pop() if i.number & 1 or VERSION >= (3, 14) else ABSENT
    _call(f, list(f.stack.pop()), {} if kwargs is ABSENT else {pinned(key): kwargs[key] for key in kwargs})


_FUNCTION_PARTS = {8: "__closure__", 4: "annotations", 2: "__kwdefaults__", 1: "__defaults__", 16: "annotate"}


@handles("MAKE_FUNCTION")
def _make_function(f: "Frame", i: "Instruction") -> None:
    code = f.stack.pop()
    names = {"__name__": code.co_name, "__qualname__": code.co_qualname}
    parts = {"__defaults__": None, "__kwdefaults__": None}
    parts |= {name: f.stack.pop() for flag, name in _FUNCTION_PARTS.items() if i.number & flag}
    f.stack.append(f.trace.new(FunctionType, __code__=code, namespace=f.globals, **names, **parts))


@handles("SET_FUNCTION_ATTRIBUTE")
def _set_function_part(f: "Frame", i: "Instruction") -> None:
    f.stack[-1].fields[_FUNCTION_PARTS[i.number]] = f.stack.pop(-2)


@handles("RETURN_VALUE RETURN_CONST")
def _return(f: "Frame", i: "Instruction") -> object:
    if i.name == "RETURN_CONST":
        f.stack.append(i.value)
    f.has_returned = True
    return LEAVE


# ---- Generators ----

handles("YIELD_VALUE")(lambda f, i: LEAVE)
handles("END_SEND")(lambda f, i: f.stack.pop(-2))


@handles("RETURN_GENERATOR")
def _start_generator(f: "Frame", i: "Instruction") -> object:
    f.stack.append(None)
    return LEAVE


@handles("SEND")
def _send(f: "Frame", i: "Instruction") -> None:
    f.stack.pop()  # None, since nothing else is ever sent
    try:
        f.stack.append(next(f.stack[-1]))
    except StopIteration as stop:
        f.pop(1 if VERSION < (3, 12) else 0)
        f.stack.append(stop.value)
        f.next = i.value


# ---- Exceptions ----


@handles("RAISE_VARARGS RERAISE")
def _raise(f: "Frame", i: "Instruction") -> None:
    error = f.stack.pop() if i.name == "RERAISE" else f.pop(i.number)[0] if i.number else f.trace.handling
    if type(error) is Shadow:
        error = calls.call(f.trace, error, (), {})
    if not isinstance(error, Exception):
        raise Untraceable(f"it raises a {kind_of(error).__name__}")
    raise f.trace.error(error)


@handles("PUSH_EXC_INFO")
def _start_handling(f: "Frame", i: "Instruction") -> None:
    f.stack.insert(-1, f.trace.handling)
    f.trace.handling = f.stack[-1]


@handles("POP_EXCEPT")
def _end_handling(f: "Frame", i: "Instruction") -> None:
    f.trace.handling = f.stack.pop()


@handles("CHECK_EXC_MATCH")
def _match_exception(f: "Frame", i: "Instruction") -> None:
    f.stack[-1] = calls.is_subclass(f.trace, type(f.stack[-2]), f.stack[-1])


def _special(f: "Frame", value: Any, name: str) -> Any:
    return bound(objects.special(f.trace, value, name), name)


@handles("BEFORE_WITH")
def _enter(f: "Frame", i: "Instruction") -> None:
    manager = f.stack.pop()
    f.stack.append(_special(f, manager, "__exit__"))
    f.stack.append(calls.call(f.trace, _special(f, manager, "__enter__"), (), {}))


handles("LOAD_SPECIAL")(lambda f, i: push_callable(f, _special(f, f.stack.pop(), i.text)))
