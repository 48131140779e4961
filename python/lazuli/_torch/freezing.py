"""Work on weights that do not change, done once. PyTorch does it, so it needs none of Lazuli's rules."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from lazuli._torch.formulas import SYMBOLIC
from lazuli._torch.graph import constants_of, is_part, is_random, is_view, value_of, writes
from lazuli._torch.rules import aten

Constants = dict[Node, Any]

# A result may be this many times as large as what it is made from. A larger one, such as a mask, is cheaper to make
# again inside a kernel than to read.
_MOST_GROWTH = 2
_SMALL_ELEMENTS = 1024


def _elements(value: Any) -> Any:
    return sum(map(_elements, value)) if isinstance(value, list | tuple) else getattr(value, "numel", int)()


def _can_fold(node: Node, constants: Constants) -> bool:
    operands = node.all_input_nodes
    if not operands or not all(operand in constants for operand in operands):
        return False
    if is_part(node):
        return True
    if getattr(node.target, "namespace", None) not in ("aten", "prims") or is_random(node) or writes(node):
        return False
    elements = _elements(value_of(node))
    most = max(_MOST_GROWTH * sum(_elements(constants[operand]) for operand in operands), _SMALL_ELEMENTS)
    return not isinstance(elements, SYMBOLIC) and 0 < elements <= most


def _add_constant(before: Node, value: torch.Tensor, constants: Constants) -> Node:
    with before.graph.inserting_before(before):
        node = before.graph.create_node("get_attr", "folded")
    constants[node], node.meta["val"] = value, value.new_zeros(()).expand(value.shape)
    return node


def _as_scale_and_shift(node: Node, constants: Constants) -> tuple[Any, Any] | None:
    """If the node scales and shifts each channel of its first argument by constants."""
    x, *others = map_arg(node.args, lambda operand: constants.get(operand, operand))
    if node.kwargs or any(isinstance(other, Node) for other in others):
        return None
    if node.target is aten._native_batch_norm_legit_no_training.default:
        weight, bias, mean, variance, _, eps = others
        scale = torch.rsqrt(variance + eps) * (1 if weight is None else weight)
        return scale, (0 if bias is None else bias) - mean * scale
    if node.target not in (aten.mul.Tensor, aten.add.Tensor, aten.sub.Tensor) or not torch.is_tensor(others[0]):
        return None
    like, other = value_of(x), others[0]
    shape = (1,) * (like.ndim - other.ndim) + tuple(other.shape)
    if other.dtype != like.dtype or shape != (1, like.shape[1], *[1] * (like.ndim - 2)):
        return None
    other = other.flatten()
    return (other, 0) if node.target is aten.mul.Tensor else (1, other if node.target is aten.add.Tensor else -other)


def _absorb_next(convolution: Node, constants: Constants) -> bool:
    """Moves the scale and shift that follow a convolution into its weight and bias."""
    x, weight, bias, *settings = convolution.args
    is_transposed = settings[3]
    if len(convolution.users) != 1 or is_transposed or weight not in constants or bias and bias not in constants:
        return False
    (user,) = convolution.users
    if user.op == "output" or user.args[0] is not convolution or constants[weight].element_size() < 4:
        return False
    results = [part for part in user.users if part.users] if isinstance(value_of(user), list | tuple) else [user]
    if len(results) != 1 or is_part(results[0]) and results[0].args[1] != 0:
        return False
    affine = _as_scale_and_shift(user, constants)
    if affine is None or not torch.as_tensor(affine[0]).isfinite().all():
        return False
    scale, shift = affine
    old_weight = constants[weight]
    new_weight = (old_weight.movedim(0, -1) * scale).movedim(-1, 0)
    new_bias = (constants[bias] if bias else old_weight.new_zeros(len(old_weight))) * scale + shift
    convolution.args = (x, *[_add_constant(convolution, c, constants) for c in (new_weight, new_bias)], *settings)
    results[0].replace_all_uses_with(convolution)
    convolution.meta["val"] = value_of(results[0])
    for node in (*user.users, user):
        node.graph.erase_node(node)
    return True


def freeze(module: torch.fx.GraphModule, weights: Mapping[int, Any]) -> tuple[torch.fx.Graph, Constants]:
    """A copy of the graph in which the arguments with these indices are constants, and the constants that it reads."""
    graph, copies = torch.fx.Graph(), {}  # type: torch.fx.Graph, dict[Node, Node]
    graph.output(graph.graph_copy(module.graph, copies))
    placeholders = graph.find_nodes(op="placeholder")
    constants = {copies[node]: value for node, value in constants_of(module).items()}
    constants |= {placeholders[index]: weight.detach() for index, weight in weights.items()}

    # A result must be new memory in each call, and so must the base of one that is a view.
    returned = set(graph.output_node().all_input_nodes)
    for node in reversed(graph.nodes):
        if node in returned and (is_part(node) or is_view(node.target) or node.target is aten.as_strided.default):
            returned.add(node.args[0])
    with torch.no_grad(), torch._C._DisableAutocast():
        for node in graph.nodes:
            if node.op == "call_function" and node not in returned and _can_fold(node, constants):
                args, kwargs = map_arg((node.args, node.kwargs), constants.__getitem__)
                constants[node] = node.target(*args, **kwargs)
        for node in graph.find_nodes(op="call_function", target=aten.convolution.default):
            while node not in constants and _absorb_next(node, constants):
                pass
    for node in constants:
        node.args, node.kwargs = (), {}
    return graph, {node: value for node, value in constants.items() if node.users or node.op != "placeholder"}
