"""A graph as a function of PyTorch's tensors: runs of nodes become programs, and PyTorch does what lies between."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from lazuli import Tensor, _native
from lazuli._torch.formulas import SYMBOLIC, expression_of, formula
from lazuli._torch.graph import Graph, Recording, Role, is_part, laid_out, value_of, writes
from lazuli._torch.values import aligned, resolved, size

Segment = list[Node]

_MOST_RESULTS = 1024  # LZ_MAX_RESULTS
_EXCHANGE = torch.Tensor.__dlpack_c_exchange_api__


def _schedule(graph: Graph) -> Iterator[Segment | Node]:
    """In the graph's order, but a segment ends only for a node that needs it to. Checks wait for its end."""
    segment: dict[Node, None] = {}
    checks: list[Node] = []
    has_written = False
    for node in graph.nodes:
        role = graph.roles[node]
        if is_part(node) or role not in (Role.COMPUTED, Role.CHECK, Role.FOREIGN):
            continue
        must_wait = role is Role.FOREIGN and (
            has_written or writes(node) or checks or any(s in segment for s in graph.sources(node.all_input_nodes))
        )
        if must_wait or checks and writes(node):
            yield from [list(segment)] if segment else []
            yield from checks
            segment, checks, has_written = {}, [], False
        if role is Role.COMPUTED:
            segment |= dict.fromkeys((node, *filter(is_part, node.users)))
            has_written |= writes(node)
        elif role is Role.CHECK:
            checks.append(node)
        else:
            yield node
    yield from [list(segment)] if segment else []
    yield from checks


def _in_terms_of_symbols(recording: Recording, tensor: Any, like: Any) -> Any:
    """A trace cannot know that one argument's size is, say, the product of two others', unless it is told."""
    for dim, length in enumerate(like.shape if isinstance(like, torch.Tensor) else ()):
        if not isinstance(length, SYMBOLIC) or length.node.expr.is_Symbol or type(size(tensor, dim)) is int:
            continue
        definers = [recording.graph.definers.get(symbol, (None,))[0] for symbol in length.node.expr.free_symbols]
        if all(node in recording.values for node in definers):
            tensor = tensor.narrow(dim, 0, formula(length.node.expr)(recording))
    return tensor


def _record(graph: Graph, segment: Segment, inputs: list[Node], results: list[Node], args: Sequence[Any]) -> list[Any]:
    recording = Recording(graph, zip(inputs, args))
    recording.values |= {n: _in_terms_of_symbols(recording, x, value_of(n)) for n, x in zip(inputs, args)}
    for node in segment:
        recording.compute(node)
    # PyTorch takes each result for new memory, which it may write to.
    taken = [x for x in (*args, *graph.tensors.values()) if type(x) is Tensor]
    for node in results:
        result = laid_out(recording.values[node].resolve_conj().resolve_neg(), value_of(node))
        taken.append(result.clone() if any(map(result.shares_storage, taken)) else result)
    return taken[len(taken) - len(results) :]


def _program(graph: Graph, segment: Segment, inputs: list[Node], results: list[Node]) -> Callable[..., Any]:
    program = _native._program_compile(lambda *args: _record(graph, segment, inputs, results, args))

    is_random = graph.has_random(segment)
    targets = set(graph.sources(node.args[0] for node in segment if writes(node)))
    written = [index for index, node in enumerate(inputs) if node in targets]

    def lazuli_program(*args: Any) -> Any:
        # PyTorch's generator seeds each run, so torch.manual_seed and checkpoints work as usual.
        seed = int(torch.randint(2**62, (), device="cpu")) if is_random else None
        try:
            return _native._program_exchange(program, args, _EXCHANGE, seed)
        except RuntimeError as error:
            if "not aligned" not in str(error):
                raise
        copies = tuple(map(aligned, args))
        found = _native._program_exchange(program, copies, _EXCHANGE, seed)
        for index in written:
            args[index].data.copy_(copies[index])
        return found

    return lazuli_program


def _evaluator(expression: Any, symbols: list[Any]) -> Callable[..., Any]:
    def lazuli_formula(*values: Any) -> Any:
        return formula(expression)(dict(zip(symbols, values)))

    return lazuli_formula


class _Builder:
    """Writes the graph that PyTorch runs."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.outer = graph, torch.fx.Graph()
        self.attributes: dict[str, Any] = {}
        self.made = {node: self.outer.placeholder(node.name) for node in graph.placeholders}
        self.readers: dict[Node, list[Node]] = {}
        for node in (*graph.nodes, graph.output):
            if graph.roles.get(node) not in (Role.VIEW, Role.FORMULA, Role.UNUSED):
                for source in graph.sources(node.all_input_nodes):
                    self.readers.setdefault(source, []).append(node)

    def find(self, node: Node) -> Any:
        if node not in self.made:
            self.made[node] = self._make(node)
        return self.made[node]

    def _make(self, node: Node) -> Any:
        graph = self.graph
        if node in graph.constants:
            self.attributes[node.name] = graph.constants[node]
            return self.outer.get_attr(node.name)
        if graph.roles[node] is Role.FORMULA:
            return self._formula(expression_of(value_of(node)))
        if graph.roles[node] is Role.COMPUTED:  # what is left of those is a write, or a result that is None
            return self.find(node.args[0]) if writes(node) else None
        return self.outer.call_function(node.target, map_arg(node.args, self.find), map_arg(node.kwargs, self.find))

    def _formula(self, expression: Any) -> Any:
        if not expression.free_symbols:
            return formula(expression)({})
        if expression.is_Symbol:
            node, dim = self.graph.definers[expression]
            return self.find(node) if dim is None else self.outer.call_method("size", (self.find(node), dim))
        symbols = list(expression.free_symbols)
        return self.outer.call_function(_evaluator(expression, symbols), tuple(map(self._formula, symbols)))

    def _argument(self, node: Node) -> Any:
        """Dynamo guards the flags of a function's own arguments, but nothing guards those of other tensors."""
        value, is_guarded = value_of(node), node.op == "placeholder" and not node.name.startswith("tangents")
        may_have_flags = torch.is_tensor(value) and (not is_guarded or value.is_complex() or value.is_neg())
        return self.outer.call_function(resolved, (self.find(node),)) if may_have_flags else self.find(node)

    def add_segment(self, segment: Segment) -> None:
        graph, members = self.graph, set(segment)
        results = [n for n in segment if not members.issuperset(self.readers.get(n, ()))]
        results = [n for n in results if value_of(n) is not None and not writes(n)]
        if len(results) > _MOST_RESULTS:
            middle = next(i for i in range(len(segment) // 2, 0, -1) if not is_part(segment[i]))
            self.add_segment(segment[:middle])
            return self.add_segment(segment[middle:])
        sources = dict.fromkeys(graph.sources(operand for node in segment for operand in node.all_input_nodes))
        inputs = [node for node in sources if node not in members and node not in graph.constants]
        graph.import_constants(segment)
        call = self.outer.call_function(_program(graph, segment, inputs, results), tuple(map(self._argument, inputs)))
        self.made |= {node: torch.fx.Proxy(call)[index].node for index, node in enumerate(results)}


def as_function(graph: Graph) -> Callable[..., Any]:
    builder = _Builder(graph)
    for step in _schedule(graph):
        builder.add_segment(step) if isinstance(step, list) else builder.find(step)
    builder.outer.output(map_arg(graph.output.args[0], builder.find))
    graph.constants.clear()  # each side now has those that it needs
    return torch.fx.GraphModule(builder.attributes, builder.outer).forward
