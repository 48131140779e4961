"""The table from PyTorch's ops to Lazuli's.

Lazuli has PyTorch's names and meanings, so most ops need no entry: one is found by its name, if Lazuli's op has every
parameter of the schema. A rule may refuse its arguments by raising, and the node then runs in PyTorch.

The graph is functional and its results are laid out afterwards, so a rule need not give PyTorch's strides. A size
arrives as an int or as a number, and `values.sizes` reads a tensor's without fixing them.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import torch

import lazuli
from lazuli import Tensor, _native
from lazuli._compile.tensors import parameters_of

Rule = Callable[..., Any]
aten, prims = torch.ops.aten, torch.ops.prims

# These say where a tensor is, which is checked on the node's result.
PLACEMENTS = frozenset(("layout", "device", "pin_memory"))

# What these do depends on the strides or on the storage around a tensor.
_READ_LAYOUT = frozenset("as_strided as_strided_copy as_strided_scatter resize resize_as set".split())

_written: dict[Any, Rule] = {}


def rule(*targets: Any) -> Callable[[Rule], Rule]:
    """Registers a function of the arguments that a node has."""

    def register(function: Rule) -> Rule:
        _written.update(dict.fromkeys(targets, function))
        return function

    return register


def gradients(
    forward: Callable[..., Tensor], cotangent: Tensor, inputs: Sequence[Any], are_wanted: Sequence[bool] | None = None
) -> list[Tensor | None]:
    """For a backward op: Lazuli's own derivative. What it does not need of the forward pass is dead code."""
    are_wanted = are_wanted or [True] * len(inputs)

    def of_wanted(*wanted: Tensor) -> Tensor:
        remaining = iter(wanted)
        return forward(*[next(remaining) if is_wanted else x for x, is_wanted in zip(inputs, are_wanted)])

    _, pull = lazuli.func.vjp(of_wanted, *[x for x, is_wanted in zip(inputs, are_wanted) if is_wanted])
    found = iter(pull(cotangent))
    return [next(found) if is_wanted else None for is_wanted in are_wanted]


def _namesakes(name: str) -> Iterator[Any]:
    family, _, member = name.partition("_")
    if family in ("special", "linalg", "fft"):
        yield getattr(getattr(lazuli, family, None), member, None)
    for owner in (_native, lazuli.nn.functional, lazuli.Tensor):
        yield getattr(owner, name, None)
    yield getattr(lazuli.Tensor, f"{name}_", None)


def _takes(parameters: dict[str, str], name: str, argument: Any) -> bool:
    """A word, such as a loss's reduction, may be an integer in the schema."""
    is_word = "|" in parameters.get(name, "") or parameters.get(name) == "str"
    return name in parameters and (not is_word or name == "memory_format" or "str" in str(argument.type))


def _by_name(schema: Any, op: Any) -> Rule | None:
    parameters = parameters_of(op)
    arguments = [a for a in schema.arguments if a.name not in PLACEMENTS and a.name != "generator"]
    first = next(iter(parameters), "")
    names = {a.name: first if a is arguments[0] and a.name == "self" else a.name for a in arguments}
    names = {name: "input" if own == "self" else own for name, own in names.items()}
    required = set(re.findall(r"(\w+): [\w|.]+[,)]", op.__doc__))
    if not required <= set(names.values()) or not all(_takes(parameters, names[a.name], a) for a in arguments):
        return None
    defaults = {a.name: a.default_value for a in arguments if a.has_default_value() and a.name != "memory_format"}
    defaults.pop("dtype", None)  # which a schema gives as an integer
    writes = op.__name__.endswith("_") and not schema.name.endswith("_")

    def call(*args: Any, **kwargs: Any) -> Any:
        given = {**defaults, **dict(zip(names, args)), **kwargs}
        if writes:
            given["self"] = given["self"].clone()
        return op(**{names[name]: value for name, value in given.items() if value is not None})

    return call


def _for_each(schema: Any, op: Any) -> Rule:
    """A _foreach op, which optimizers use: the op on each item of its lists. Its later numbers are keywords."""
    keywords = [a.name.replace("scalars", "value") for a in schema.arguments[3:] if not a.kwarg_only]

    def call(*args: Any, **kwargs: Any) -> list[Any]:
        count = next(len(a) for a in args if isinstance(a, list))
        rows = zip(*[a if isinstance(a, list) else [a] * count for a in args])
        return [op(*row[:3], **dict(zip(keywords, row[3:])), **kwargs) for row in rows]

    return call


@cache
def rule_for(target: Any) -> Rule | None:
    if target in _written:
        return _written[target]
    if getattr(target, "namespace", None) != "aten" or target._schema.is_mutable:
        return None
    name = target.overloadpacket.__name__
    if name in _READ_LAYOUT:
        return None
    if name.startswith("_foreach_"):
        single = getattr(_native, name.removeprefix("_foreach_"), None)
        return single and _for_each(target._schema, single)
    ops = (op for op in _namesakes(name) if type(op) is type(lazuli.add))
    return next(filter(None, (_by_name(target._schema, op) for op in ops)), None)


def takes_whole(op: Any) -> bool:
    """Whether it is kept from PyTorch's decompositions. Its own composites mostly are not, since some may alias."""
    return op in _written or not op._can_decompose() and rule_for(op) is not None
