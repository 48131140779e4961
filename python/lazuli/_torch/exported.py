"""A program of torch.export as one function of Lazuli's tensors, which needs PyTorch no more once it is saved."""

import re
from collections import Counter
from dataclasses import astuple
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.exported_program import _get_shape_env
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node
from torch.utils import _pytree
from torch.utils._sympy.printers import PythonPrinter

import lazuli
from lazuli import Tensor, _native
from lazuli._torch.decompositions import decompositions
from lazuli._torch.formulas import SYMBOLIC, expression_of, formula
from lazuli._torch.freezing import freeze
from lazuli._torch.graph import NUMBERS, READS, Graph, Recording, Role, is_part, stand_in, value_of, without_token
from lazuli._torch.rules import aten, takes_whole
from lazuli._torch.values import DTYPES, Unsupported, aligned, copy_of, obstacle, size

_WRITES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION, OutputKind.USER_INPUT_MUTATION)

# torch.export takes a free size to be at least this, but its programs also serve smaller ones.
_ASSUMED_LEAST_SIZE = 2


def _functional(program: ExportedProgram) -> ExportedProgram:
    table = torch.export.default_decompositions().materialize() | decompositions()
    return program.run_decompositions({op: function for op, function in table.items() if not takes_whole(op)})


def _assumptions(program: ExportedProgram) -> list[Any]:
    """What the export found true of the sizes and relied on, such as the way that an `if` went."""
    shapes = _get_shape_env(program.graph_module)
    if not program._guards_code or shapes is None:
        return []
    # A program from a file has them only as text. Checking them on its own symbols makes them expressions again.
    if not shapes.guards and (check := getattr(program.module(), "_guards_fn", None)):
        nodes = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs)
        check(*[value_of(node) for node, spec in nodes if spec.kind == InputKind.USER_INPUT])
    return [shapes.replace(guard.expr) for guard in shapes.guards]


def _lacks(graph: Graph, assumptions: list[Any]) -> list[str]:
    """Everything that keeps the graph from running without PyTorch."""
    found = Counter(f"{op}: {reason}" for op, reason, _ in graph.fallbacks())
    for assumption in assumptions:
        try:
            formula(assumption)
        except Unsupported as reason:
            found[str(reason)] += 1
    for node in graph.nodes:
        value, role = value_of(node), graph.roles[node]
        if (
            role is Role.FOREIGN
            and node not in graph.reasons
            and node.target not in READS
            and isinstance(value, NUMBERS)
        ):
            found[f"Lazuli cannot compute the number {value}"] += 1
        elif role is Role.GIVEN and node.users and isinstance(value, torch.Tensor) and obstacle(value):
            found[f"{node.name}: {obstacle(value)}"] += 1
    return [line if count == 1 else f"{line} ({count} times)" for line, count in found.items()]


class _Function:
    """From the leaves of the arguments to those of the results."""

    def __init__(self, program: ExportedProgram, assumptions: list[Any]) -> None:
        signature, stored = program.graph_signature, {**program.state_dict, **program.constants}
        written = {spec.target for spec in signature.output_specs if spec.kind in _WRITES}
        specs = list(enumerate(signature.input_specs))
        if any(spec.kind == InputKind.CUSTOM_OBJ for _, spec in specs):
            raise NotImplementedError("from_exported: the program has script objects")
        weights = {i: stored[s.target] for i, s in specs if s.target in stored and s.target not in written}
        self.graph = graph = Graph(*freeze(program.graph_module, weights))
        self.assumptions = [a for a in dict.fromkeys(assumptions) if a.free_symbols <= graph.definers.keys()]
        if lacks := _lacks(graph, self.assumptions):
            raise NotImplementedError("\n  ".join(["from_exported: Lazuli cannot run this program:", *lacks]))
        graph.import_constants([*graph.nodes, graph.output])
        graph.constants.clear()

        named = {s.target or s.arg.name: graph.placeholders[i] for i, s in specs}
        graph.tensors |= {named[name]: copy_of(stored[name]) for name in written if name in stored}
        graph.tensors |= {node: tensor.to(lazuli.get_default_device()) for node, tensor in graph.tensors.items()}
        self.arguments = [graph.placeholders[i] for i, s in specs if s.kind == InputKind.USER_INPUT]
        outputs = list(zip(signature.output_specs, graph.output.args[0]))
        self.writes = [(named[spec.target], value) for spec, value in outputs if spec.kind in _WRITES]
        self.results = [value for spec, value in outputs if spec.kind == OutputKind.USER_OUTPUT]
        self.ranges = program.range_constraints

    def _check_argument(self, recording: Recording, node: Node) -> None:
        given, like = recording.values[node], value_of(node)
        if not isinstance(like, torch.Tensor):
            return self._check_size(recording, node.name, given, like) if isinstance(like, SYMBOLIC) else None
        if (given.ndim, given.dtype) != (like.ndim, DTYPES[like.dtype]):
            raise TypeError(
                f"{node.name} must be {DTYPES[like.dtype]} with {like.ndim} dimensions, "
                f"not {given.dtype} with {given.ndim}"
            )
        for dim, length in enumerate(like.shape):
            self._check_size(recording, f"dimension {dim} of {node.name}", size(given, dim), length)

    def _check_size(self, recording: Recording, name: str, given: Any, expected: Any) -> None:
        def refuse(wanted: str) -> None:
            raise ValueError(
                f"{name} must be {wanted}, not {_native._size_hint(given) if type(given) is Tensor else given}"
            )

        expression = expression_of(expected)
        if expression.free_symbols <= self.graph.definers.keys() and given != formula(expression)(recording):
            refuse("equal to the size that it was exported with" if expression.free_symbols else str(expression))
        if (limits := self.ranges.get(expression)) is not None:
            if limits.lower > _ASSUMED_LEAST_SIZE and given < int(limits.lower):
                refuse(f"at least {limits.lower}")
            if limits.upper.is_Integer and given > int(limits.upper):
                refuse(f"at most {limits.upper}")

    def _check_assumption(self, recording: Recording, assumption: Any) -> None:
        if not formula(assumption)(recording):
            places = {symbol: self.graph.definers[symbol] for symbol in assumption.free_symbols}
            names = {str(s): f"{node}" if dim is None else f"{node}.shape[{dim}]" for s, (node, dim) in places.items()}
            text = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), PythonPrinter().doprint(assumption))
            raise ValueError(f"the program was exported for sizes where {text}")

    def _check(self, recording: Recording, node: Node) -> None:
        check, args = without_token(node)
        holds, message = recording.argument(args[0]), (*args, "an assertion of the program has failed")[1]
        if check is aten._linalg_check_errors.default:
            holds, message = (holds == 0).all(), f"{message}: a matrix is singular, or not of the kind that it takes"
        is_of_sizes = not any(source.target in READS for source in self.graph.sources(node.all_input_nodes))
        if check is not aten._assert_scalar.default or not is_of_sizes:
            holds = size(lazuli.empty([(holds != 0).long()]), 0) == 1  # a run reads a value only as a size
        if not holds:
            raise RuntimeError(message)

    def __call__(self, *args: Tensor) -> list[Any]:
        recording = Recording(self.graph, zip(filter(_is_variable, self.arguments), args))
        for node in list(recording.values):
            self._check_argument(recording, node)
        for assumption in self.assumptions:
            self._check_assumption(recording, assumption)
        for node, role in self.graph.roles.items():
            if role is Role.COMPUTED:
                recording.compute(node)
            elif role is Role.CHECK and not is_part(node):
                self._check(recording, node)
            elif role is Role.FOREIGN:
                recording.values[node] = _as_number(recording.find(node.args[0]))
        results = [recording.argument(value) for value in self.results if value is not None]
        results = [
            result.clone() if type(result) is Tensor and self._is_state(result) else result for result in results
        ]
        for target, value in [(recording.find(target), recording.find(value).clone()) for target, value in self.writes]:
            target.copy_(value)
        return results

    def _is_state(self, result: Tensor) -> bool:
        return any(map(result.shares_storage, self.graph.tensors.values()))


def _as_number(x: Tensor) -> Tensor:
    """As near as a tensor comes to the Python number that `item` gives."""
    x = x.reshape(())
    return x if x.dtype is lazuli.bool or x.is_complex() else x.double() if x.is_floating_point() else x.long()


def _is_variable(node: Node) -> bool:
    """A number or a string that was an argument is a constant of the program, unless it was marked as dynamic."""
    return isinstance(value_of(node), (torch.Tensor, *SYMBOLIC))


class _Trees:
    """Between the module's arguments and results, and the function's."""

    def __init__(self, program: ExportedProgram, function: _Function) -> None:
        self.takes, self.gives = program.call_spec.in_spec, program.call_spec.out_spec
        self.arguments, self.variables = function.arguments, list(filter(_is_variable, function.arguments))
        self.has_result = [value is not None for value in function.results]
        self.gives_tensor = self.gives.is_leaf() and all(self.has_result)
        self.argument_names = tuple([node.name for node in self.variables])
        paths = _pytree.tree_flatten_with_path(self.gives.unflatten(self.has_result))[0]
        self.result_names = tuple([".".join(map(_key_name, path)) or "0" for path, is_there in paths if is_there])
        names: dict[Any, str] = {}
        self.dynamic = [
            {dim: names.setdefault(length, f"{node.name}_{dim}") for dim, length in _free_sizes(node)} or None
            for node in self.variables
        ]

    def flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """The variable leaves may also be given alone, one by one."""
        names = self.takes.child(1).context
        in_order = {name: kwargs[name] for name in names} if kwargs.keys() == set(names) else kwargs
        leaves, spec = _pytree.tree_flatten((args, in_order))
        if spec == self.takes:
            for node, leaf in zip(self.arguments, leaves):
                if not _is_variable(node) and leaf != value_of(node):
                    raise ValueError(f"the program was exported with {node.name} = {value_of(node)!r}, not {leaf!r}")
            leaves = [leaf for node, leaf in zip(self.arguments, leaves) if _is_variable(node)]
        elif kwargs or len(args) != len(self.variables) or not all(map(_pytree.tree_is_leaf, args)):
            wanted, given = map(_pytree.treespec_pprint, (self.takes, spec))
            raise TypeError(f"the program takes arguments and keywords like {wanted}, not {given}")
        return tuple([x if isinstance(x, Tensor | int | float) else lazuli.as_tensor(aligned(x)) for x in leaves])

    def unflatten(self, results: tuple[Tensor, ...]) -> Any:
        remaining = iter(results)
        return self.gives.unflatten([next(remaining) if is_there else None for is_there in self.has_result])

    def examples(self) -> list[Any]:
        return [stand_in(value_of(node)) for node in self.variables]


def _key_name(key: Any) -> str:
    """An index, a dict's key or an attribute's name."""
    return str(*astuple(key))


def _free_sizes(node: Node) -> list[tuple[int, Any]]:
    lengths = map(expression_of, getattr(value_of(node), "shape", ()))
    return [(dim, length) for dim, length in enumerate(lengths) if length.free_symbols]


def import_program(program: Any) -> tuple[_Function, _Trees]:
    if not isinstance(program, ExportedProgram):
        raise TypeError(f"from_exported takes what torch.export.export returns, not a {type(program).__name__}")
    assumptions = _assumptions(program)  # before the decompositions add theirs, which concern only PyTorch's layouts
    function = _Function(_functional(program), assumptions)
    return function, _Trees(program, function)
