"""One of PyTorch's functional graphs: what each node is to Lazuli, and recording nodes as Lazuli's ops."""

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import cache
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.fx.node import map_aggregate

import lazuli
from lazuli import Tensor, _native
from lazuli._pytorch import Fallback
from lazuli._torch.formulas import SYMBOLIC, example, expression_of, formula, is_known
from lazuli._torch.rules import PLACEMENTS, aten, rule_for
from lazuli._torch.values import DTYPES, Unsupported, copy_of, obstacle, option, size

NUMBERS = (*SYMBOLIC, bool, int, float)
READS = frozenset((aten._local_scalar_dense.default, aten.item.default))

_CHECKS = frozenset((aten._assert_scalar.default, aten._assert_async.default, aten._assert_async.msg))
_CHECKS |= {aten._linalg_check_errors.default}

# What these say has been checked while the graph was traced, or is said again by a check.
_REMARKS = frozenset((aten._assert_tensor_metadata.default, aten.sym_constrain_range_for_size.default))
_REMARKS |= {aten.sym_constrain_range.default}

_READ_STRIDES = frozenset((aten.as_strided.default, aten.as_strided_scatter.default))


class Role(Enum):
    GIVEN = auto()  # an input or a constant
    FORMULA = auto()  # a number that follows from sizes
    VIEW = auto()  # made again by each side that needs it, so only its base crosses
    COMPUTED = auto()  # by Lazuli
    CHECK = auto()  # it has no result, and may raise
    FOREIGN = auto()  # PyTorch runs it
    UNUSED = auto()


def value_of(node: Node) -> Any:
    """A tensor without data, a number or a list of those, which says what the node gives."""
    return node.meta.get("val")


def is_part(node: Node) -> bool:
    return node.target is operator.getitem


def without_token(node: Node) -> tuple[Any, tuple[Any, ...]]:
    """Its op and arguments. An op with effects is wrapped, with a token that keeps such ops in order."""
    has_token = node.target is torch.ops.higher_order.with_effects
    return (node.args[1], node.args[2:]) if has_token else (node.target, node.args)


def is_random(node: Node) -> bool:
    """Attention has the tag for its dropout, which Lazuli's rules refuse."""
    has_tag = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return has_tag and "attention" not in str(node.target)


def writes(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def is_view(target: Any) -> bool:
    return target is aten._unsafe_view.default or getattr(target, "is_view", False) and target not in _READ_STRIDES


@cache
def _is_factory(target: Any) -> bool:
    return hasattr(target, "_schema") and {"device", "dtype"} <= {a.name for a in target._schema.arguments}


def _place(node: Node) -> str:
    places = re.findall(r'File "(.+)", line (\d+)', node.stack_trace or "")
    return ":".join(places[-1]) if places else ""


def _label(node: Node) -> str:
    """The path of the module that the node came from, or else its own name."""
    modules = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack")
    path = next(reversed(modules.values()))[0] if modules else ""
    return ".".join(re.findall(r"\w+", re.sub(r"^L\['\w+'\]|\._modules", "", path))) or node.name


def laid_out(tensor: Tensor, like: torch.Tensor) -> Tensor:
    """With its axes in the order in memory that PyTorch expects, and no gaps."""
    order = sorted(range(tensor.ndim), key=lambda dim: -example(like.stride(dim)))
    return tensor.permute(order).contiguous().permute([order.index(dim) for dim in range(tensor.ndim)])


def _has_gaps(tensor: torch.Tensor) -> bool:
    reach = 1
    for stride, length in sorted(zip(map(example, tensor.stride()), map(example, tensor.shape))):
        if length > 1 and stride != reach:
            return True
        reach *= length
    return bool(example(tensor.storage_offset()))


def stand_in(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [stand_in(part) for part in value]
    if not isinstance(value, torch.Tensor):
        return example(value)
    if reason := obstacle(value):
        raise Unsupported(reason)
    return lazuli.zeros([example(length) for length in value.shape], dtype=DTYPES[value.dtype])


def _part(parts: Sequence[Any], node: Node) -> Any:
    """The result that a getitem node picks. A rule gives a function in place of one that is seldom used."""
    whole, index = node.args
    part = parts[index]() if callable(parts[index]) else parts[index]
    # PyTorch's kernels and its tracing do not always agree on the precision of a norm's statistics.
    is_statistic = index and "_norm" in str(whole.target) and type(part) is Tensor
    return part.to(option(value_of(node).dtype)) if is_statistic else part


def _check_result(found: Any, expected: Any) -> None:
    if not isinstance(expected, torch.Tensor):
        raise Unsupported("its result is not a tensor")
    if reason := obstacle(expected):
        raise Unsupported(reason)
    if type(found) is not Tensor:
        raise Unsupported("Lazuli's op lacks one of its results")
    lengths = zip(found.shape, expected.shape)
    is_alike = found.ndim == expected.ndim and all(not is_known(want) or got == example(want) for got, want in lengths)
    if not is_alike or found.dtype is not DTYPES[expected.dtype]:
        raise Unsupported(
            f"Lazuli's op gives {found.dtype} {found.shape}, not {expected.dtype} {tuple(expected.shape)}"
        )


class Graph:
    """`constants` has the value of each node that is known already. `is_barred` names nodes that PyTorch must run."""

    def __init__(
        self,
        graph: torch.fx.Graph,
        constants: Mapping[Node, Any],
        is_barred: Callable[[Node], bool] = lambda node: False,
    ) -> None:
        *self.nodes, self.output = graph.nodes
        self.placeholders = [node for node in self.nodes if node.op == "placeholder"]
        self.constants, self.is_barred = dict(constants), is_barred
        self.bodies = {
            node: Graph(body.graph, constants_of(body), is_barred)
            for node, body in constants.items()
            if isinstance(body, torch.fx.GraphModule)
        }
        for body in self.bodies.values():
            body.import_constants([*body.nodes, body.output] if not body.reasons else [])
        self.definers = self._find_definers()
        self.roles: dict[Node, Role] = {}
        self.reasons: dict[Node, str] = {}
        self.tensors: dict[Node, Tensor] = {}
        _native._rehearse(lambda: self.roles.update((node, self._role(node)) for node in self.nodes))

    # ---- What each node is ----

    def _find_definers(self) -> dict[sympy.Symbol, tuple[Node, int | None]]:
        """Each symbol's node, and its dimension there. A tensor's own size is best, since a trace knows it by that."""
        found: dict[sympy.Symbol, tuple[Node, int | None]] = {}
        tensors = [node for node in self.placeholders if isinstance(value_of(node), torch.Tensor)]
        for node in (*[node for node in tensors if not obstacle(value_of(node))], *self.nodes):
            value = value_of(node)
            numbers = enumerate(value.shape) if isinstance(value, torch.Tensor) else [(None, value)]
            for dim, number in numbers:
                if isinstance(number, SYMBOLIC) and number.node.expr.is_Symbol:
                    found.setdefault(number.node.expr, (node, dim))
        return found

    def _is_formula(self, node: Node) -> bool:
        if not isinstance(value_of(node), NUMBERS):
            return False
        expression = expression_of(value_of(node))
        try:
            formula(expression)
        except Unsupported:
            return False
        definers = [self.definers.get(symbol, (node,))[0] for symbol in expression.free_symbols]
        return all(d is not node and (d.op == "placeholder" or d in self.roles) for d in definers)

    def _role(self, node: Node) -> Role:
        if self._is_formula(node):
            return Role.FORMULA
        if node in self.constants or node.op == "placeholder":
            return Role.GIVEN
        if is_part(node):
            return self.roles[node.args[0]]
        if without_token(node)[0] in _CHECKS:
            return Role.CHECK
        if node.target in _REMARKS:
            return Role.UNUSED
        if node.target in READS or isinstance(value_of(node), NUMBERS) and not hasattr(node.target, "_schema"):
            return Role.FOREIGN  # Python's own numbers
        try:
            self._try_out(node)
        except Exception as refusal:
            self.reasons[node] = str(refusal)
            return Role.FOREIGN
        return Role.VIEW if is_view(node.target) else Role.COMPUTED

    def _try_out(self, node: Node) -> None:
        """Records the node on tensors of the right sizes, in a trace that is thrown away."""
        if self.is_barred(node):
            raise Unsupported("an option leaves it to PyTorch")
        if not rule_for(node.target):
            raise Unsupported("Lazuli has no such op")
        for operand in node.all_input_nodes:
            self._check_operand(node, operand)
        result = apply_rule(node, lambda n: self.bodies[n].call if n in self.bodies else stand_in(value_of(n)))
        if not isinstance(value_of(node), list | tuple):
            return _check_result(result, value_of(node))
        for user in node.users:
            if is_part(user) and user.users and value_of(user) is not None:
                _check_result(_part(result, user), value_of(user))

    def _check_operand(self, node: Node, operand: Node) -> None:
        value, role = value_of(operand), self.roles[operand]
        if operand in self.bodies:
            body = self.bodies[operand]
            for inner in (n for n in body.nodes if body.roles[n] in (Role.FOREIGN, Role.CHECK)):
                raise Unsupported(f"its body has {inner.target}")
        elif isinstance(value, torch.Tensor):
            if writes(node) and operand is node.args[0] and (value.is_conj() or value.is_neg()):
                raise Unsupported("it writes to a conjugated or negated view")
            is_base = node.target in _READ_STRIDES and operand is node.args[0]
            if is_base and (role is not Role.COMPUTED or _has_gaps(value)):
                raise Unsupported("it reads the memory around a view or an input")

    def fallbacks(self) -> Iterator[Fallback]:
        for node, reason in self.reasons.items():
            yield Fallback(str(without_token(node)[0]), reason, _place(node))

    def has_random(self, nodes: Iterable[Node]) -> bool:
        bodies = [self.bodies[n] for node in nodes for n in node.all_input_nodes if n in self.bodies]
        return any(map(is_random, nodes)) or any(body.has_random(body.nodes) for body in bodies)

    def sources(self, nodes: Iterable[Node]) -> Iterator[Node]:
        """The nodes themselves, but for a view or a formula those that it is made from."""
        for node in nodes:
            if self.roles[node] is Role.VIEW:
                yield from self.sources(node.all_input_nodes)
            elif self.roles[node] is Role.FORMULA:
                symbols = sorted(expression_of(value_of(node)).free_symbols, key=str)
                yield from (self.definers[symbol][0] for symbol in symbols)
            else:
                yield node

    # ---- Recording ----

    def import_constants(self, nodes: Iterable[Node]) -> None:
        """Copies those that the nodes read. That cannot be done inside a trace."""
        for source in self.sources(operand for node in nodes for operand in node.all_input_nodes):
            if source in self.constants and source not in self.bodies and source not in self.tensors:
                self.tensors[source] = copy_of(self.constants[source])

    def call(self, *args: Any) -> Any:
        """The whole graph, as the body of a loop or a branch."""
        recording = Recording(self, zip(self.placeholders, args))
        for node in self.nodes:
            if self.roles[node] is Role.COMPUTED:
                recording.compute(node)
        return map_aggregate(self.output.args[0], recording.argument)


def constants_of(module: torch.fx.GraphModule) -> dict[Node, Any]:
    return {node: operator.attrgetter(node.target)(module) for node in module.graph.find_nodes(op="get_attr")}


def _converted(argument: Any, find: Callable[[Node], Any]) -> Any:
    if type(argument) is Node:
        return find(argument)
    return [_converted(item, find) for item in argument] if isinstance(argument, list | tuple) else option(argument)


def apply_rule(node: Node, find: Callable[[Node], Any]) -> Any:
    args = _converted(node.args, find)
    if is_part(node):
        return _part(args[0], node)
    kwargs = {k: _converted(v, find) for k, v in node.kwargs.items() if k not in PLACEMENTS and v is not None}
    if node.target in _READ_STRIDES:
        args[0] = laid_out(args[0], value_of(node.args[0])).clone()
    if _is_factory(node.target):  # which follows PyTorch's default dtype, and not Lazuli's
        kwargs.setdefault("dtype", option(value_of(node).dtype))
    rule = rule_for(node.target)
    assert rule
    return rule(*args, **kwargs)


class Recording:
    """The values of a graph's nodes in one trace. A view or a formula is made when it is first needed."""

    def __init__(self, graph: Graph, given: Iterable[tuple[Node, Any]]) -> None:
        self.graph, self.values = graph, dict(given)

    def __getitem__(self, symbol: sympy.Symbol) -> Any:
        node, dim = self.graph.definers[symbol]
        return self.find(node) if dim is None else size(self.find(node), dim)

    def find(self, node: Node) -> Any:
        graph = self.graph
        if graph.roles[node] is Role.FORMULA:
            return formula(expression_of(value_of(node)))(self)
        if node in self.values:
            return self.values[node]
        if node in graph.bodies:
            return graph.bodies[node].call
        if graph.roles[node] is Role.VIEW:
            return self.values.setdefault(node, apply_rule(node, self.find))
        return graph.tensors[node]

    def argument(self, argument: Any) -> Any:
        return _converted(argument, self.find)

    def compute(self, node: Node) -> None:
        if is_part(node) and (not node.users or value_of(node) is None):
            self.values[node] = None
            return
        outer = _native._set_label(_label(node))
        try:
            self.values[node] = apply_rule(node, self.find)
        finally:
            _native._set_label(*outer)
