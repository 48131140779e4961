"""The back end of torch.compile. AOTAutograd makes functional graphs, forwards and backwards, and Lazuli runs them."""

import logging
import weakref
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils._python_dispatch import _disable_current_modes

from lazuli._pytorch import recorded_fallbacks
from lazuli._torch.decompositions import decompositions
from lazuli._torch.freezing import freeze
from lazuli._torch.graph import Graph, constants_of, is_random, value_of, writes
from lazuli._torch.layer_rules import unread_arguments
from lazuli._torch.rules import aten
from lazuli._torch.segments import as_function
from lazuli._torch.values import obstacle

log = logging.getLogger("lazuli")

# A frozen weight that has changed more often than this becomes an ordinary argument.
_MOST_CHANGES = 2
_NO_VERSION = -1


@dataclass(frozen=True)
class Options:
    freezing: bool = False
    fallback: bool = True
    fallback_random: bool = False


def _build(graph: torch.fx.Graph, constants: Mapping[Any, Any], options: Options) -> Callable[..., Any]:
    with _disable_current_modes():
        analysed = Graph(graph, constants, lambda node: options.fallback_random and is_random(node))
        fallbacks = Counter(analysed.fallbacks())
        lines = [f"{op}: {reason}" + (place and f" ({place})") for op, reason, place in fallbacks]
        if lines and not options.fallback:
            raise RuntimeError("\n  ".join(["these ops would run in PyTorch:", *lines]))
        recorded_fallbacks.update(fallbacks)
        for line in lines:
            log.info("runs in PyTorch: %s", line)
        return as_function(analysed)


class _Runner:
    """Builds its function in the first call, once PyTorch's tracing modes are gone and the weights are at hand."""

    def __init__(self, module: GraphModule, options: Options) -> None:
        self.module, self.options, self._boxed_call = module, options, True
        self.function: Callable[..., Any] | None = None

    def __call__(self, args: list[Any]) -> Any:
        if self.function is None:
            self.function = _build(self.module.graph, constants_of(self.module), self.options)
        results = self.function(*args)
        args.clear()
        return results


class _Frozen:
    """The function for one model's weights. It notices a new buffer, the writes that PyTorch counts, and two kinds that
    it does not: those of a fused optimizer, and those of a batch norm to its statistics."""

    def __init__(self, module: GraphModule, weights: Mapping[int, Any], options: Options) -> None:
        self.module, self.options = module, options
        # PyTorch counts no write to what was made in inference mode, so of that only a parameter is trusted.
        self.changes = Counter({i: 0 for i, x in weights.items() if _is_parameter(x) or not x.is_inference()})
        self._freeze(weights)
        _watched_by_optimizers().add(self)

    def _freeze(self, args: Any) -> None:
        weights = {index: args[index] for index, count in self.changes.items() if count <= _MOST_CHANGES}
        self.function = _build(*freeze(self.module, weights), self.options)
        self.buffers = {index: x for index, x in weights.items() if not _is_parameter(x)}
        self.places = {id(x): index for index, x in weights.items()}
        self.versions = {index: x._version for index, x in weights.items() if not x.is_inference()}
        placeholders = self.module.graph.find_nodes(op="placeholder")
        self.statistics = {index: x for index, x in self.buffers.items() if _is_statistic(placeholders[index])}
        self.frozen_statistics = self._joined_statistics() if self.statistics else None

    def _joined_statistics(self) -> torch.Tensor:
        return torch.cat(list(self.statistics.values()))

    def _changed(self, args: list[Any]) -> list[int]:
        changed = [index for index, buffer in self.buffers.items() if args[index] is not buffer]
        changed = changed or [index for index, version in self.versions.items() if args[index]._version != version]
        has_trained = self.frozen_statistics is not None and not self.frozen_statistics.equal(self._joined_statistics())
        return list({*changed, *self.statistics}) if has_trained else changed

    def __call__(self, args: list[Any]) -> Any:
        if changed := self._changed(args):
            self.changes.update(changed)
            self._freeze(args)
        return self.function(*args)


@cache
def _watched_by_optimizers() -> weakref.WeakSet[_Frozen]:
    watched: weakref.WeakSet[_Frozen] = weakref.WeakSet()

    def after_step(optimizer: torch.optim.Optimizer, *_: Any) -> None:
        if torch.compiler.is_compiling() or not watched:  # a compiled step's writes are counted
            return
        stepped = {id(p) for group in optimizer.param_groups for p in group["params"] if p.requires_grad}
        for frozen in list(watched):
            frozen.versions |= {frozen.places[key]: _NO_VERSION for key in stepped & frozen.places.keys()}

    register_optimizer_step_post_hook(after_step)
    return watched


class _FreezingRunner:
    """Dynamo gives one graph to all the modules that have the same code, so each set of parameters has a function."""

    def __init__(self, module: GraphModule, indices: list[int], options: Options) -> None:
        self.module, self.indices, self.options, self._boxed_call = module, indices, options, True
        self.parameters: list[int] | None = None
        self.by_parameters: dict[tuple[int, ...], tuple[_Frozen, list[Any]]] = {}

    def __call__(self, args: list[Any]) -> Any:
        if self.parameters is None:
            self.parameters = [index for index in self.indices if _is_parameter(args[index])]
        key, table = tuple([id(args[index]) for index in self.parameters]), self.by_parameters
        if (found := table.get(key)) is None:
            watches = [weakref.ref(args[index], lambda _: table.pop(key, None)) for index in self.parameters]
            found = table[key] = _Frozen(self.module, {i: args[i] for i in self.indices}, self.options), watches
        return found[0](args)


def _is_parameter(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, torch.nn.Parameter)


def _is_statistic(node: torch.fx.Node) -> bool:
    return any(user.target is aten._native_batch_norm_legit_no_training.default for user in node.users)


def _is_worth_freezing(node: torch.fx.Node) -> bool:
    """A table that is only looked up is as fast where it is."""
    value = value_of(node)
    is_dense = isinstance(value, torch.Tensor) and not obstacle(value)
    is_table = all(user.target is aten.embedding.default for user in node.users)
    return is_dense and not is_table and not any(writes(user) and user.args[0] is node for user in node.users)


def _for_inference(module: GraphModule, options: Options) -> Callable[..., Any]:
    metadata = torch._guards.TracingContext.get().fw_metadata
    placeholders = module.graph.find_nodes(op="placeholder")
    indices = [
        index
        for index in (metadata.static_input_indices if options.freezing else ())
        if index not in metadata.mutated_inp_runtime_indices and _is_worth_freezing(placeholders[index])
    ]
    return _FreezingRunner(module, indices, options) if indices else _Runner(module, options)


def _partition(joint: GraphModule, inputs: Any, **settings: Any) -> tuple[GraphModule, GraphModule]:
    """Chooses what the forward pass keeps for the backward one."""
    for node in joint.graph.nodes:
        places = unread_arguments(node.target, node.args)
        for place in places if places and not obstacle(value_of(node.args[0])) else ():
            node.update_arg(place, None)
    return min_cut_rematerialization_partition(joint, inputs, **settings)


def compile_graph(module: GraphModule, examples: Sequence[Any], settings: Mapping[str, Any]) -> Callable[..., Any]:
    known = [field.name for field in fields(Options)]
    for name, value in settings.items():
        if name not in known:
            raise ValueError(f"the lazuli back end has no option {name!r}, only {', '.join(known)}")
        if not isinstance(value, bool):
            raise TypeError(f"the option {name!r} must be True or False, not {value!r}")
    options = Options(**settings)
    return aot_autograd(
        fw_compiler=lambda graph, _: _Runner(graph, options),
        inference_compiler=lambda graph, _: _for_inference(graph, options),
        partition_fn=_partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )(module, examples)
