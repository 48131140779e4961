"""Views, copies, indexing, factories and control flow, where PyTorch's graphs spell them in their own way."""

from collections.abc import Callable, Sequence
from string import ascii_letters
from typing import Any

import torch
from torch._inductor import inductor_prims

import lazuli
from lazuli import Tensor
from lazuli._torch.rules import aten, gradients, prims, rule
from lazuli._torch.values import Unsupported, size, sizes

higher_order = torch.ops.higher_order
Body = Callable[..., Sequence[Any]]

# ---- Views ----

rule(aten.view.default, aten._unsafe_view.default)(lazuli.reshape)
rule(aten.lift_fresh.default, aten.lift.default, prims.view_of.default)(lazuli.alias)
rule(aten._conj.default)(lazuli.conj)
rule(aten.split.Tensor, aten.unsafe_split.Tensor)(lazuli.split)
rule(aten.unsafe_split_with_sizes.default)(lazuli.split_with_sizes)
rule(aten.as_strided.default)(lazuli.as_strided)
rule(aten.as_strided_scatter.default)(lazuli.as_strided_scatter)


@rule(aten.expand.default)
def expand(x: Tensor, shape: list[Any], *, implicit: bool = False) -> Tensor:
    return x.expand(shape)


@rule(aten.slice.Tensor)
def slice_along(x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Tensor:
    return x[(*[slice(None)] * (dim % x.ndim), slice(start, end, step))]


@rule(aten.view.dtype)
def view_dtype(x: Tensor, dtype: Any) -> Tensor:
    return (x if dtype.itemsize == x.dtype.itemsize else x.contiguous()).view(dtype)


@rule(aten.view_as_complex.default)
def view_as_complex(x: Tensor) -> Tensor:
    return lazuli.complex(x[..., 0], x[..., 1])


@rule(prims.broadcast_in_dim.default)
def broadcast_in_dim(x: Tensor, shape: list[Any], dims: list[int]) -> Tensor:
    return x[tuple([slice(None) if dim in dims else None for dim in range(len(shape))])].expand(shape)


# ---- Copies ----

rule(aten.lift_fresh_copy.default, aten._lazy_clone.default)(lazuli.clone)
rule(aten._conj_physical.default)(lazuli.conj_physical)


@rule(aten._to_copy.default, prims.convert_element_type.default)
def to_copy(x: Tensor, dtype: Any = None, *, non_blocking: bool = False, memory_format: str | None = None) -> Tensor:
    return x.to(dtype or x.dtype, copy=True)


@rule(aten.copy.default)
def copy(target: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return lazuli.empty_like(target).copy_(source)


@rule(aten.copy_.default)
def write(target: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    return target.copy_(source)


# ---- Indexing ----


def _key(indices: list[Tensor | None]) -> tuple[Any, ...]:
    return tuple([slice(None) if index is None else index for index in indices])


@rule(aten.index.Tensor, aten._unsafe_index.Tensor)
def index(x: Tensor, indices: list[Tensor | None]) -> Tensor:
    if all(index is None or index.ndim or index.dtype is lazuli.bool for index in indices):
        return x[_key(indices)]
    # A subscript would take a 0-d index for a position.
    rank = max(index.ndim for index in indices if index is not None)
    found = x[_key([i if i is None or i.ndim or i.dtype is lazuli.bool else i[None] for i in indices])]
    return found if rank else found.squeeze(_result_place(indices))


def _result_place(indices: list[Tensor | None]) -> int:
    """Where the indices' dimensions go: in their place if they are adjacent, and otherwise first."""
    places = [place for place, index in enumerate(indices) if index is not None]
    return places[0] if places[-1] - places[0] == len(places) - 1 else 0


@rule(aten.index_put.default, aten._unsafe_index_put.default)
def index_put(x: Tensor, indices: list[Tensor | None], values: Tensor, accumulate: bool = False) -> Tensor:
    result, given = x.clone(), [index for index in indices if index is not None]
    if len(given) == len(indices):
        return result.index_put_(given, values, accumulate)
    if any(index.dtype is lazuli.bool and index.ndim != 1 for index in given):
        if accumulate:
            raise Unsupported("it adds under a mask of several dimensions that is not the first index")
        result[_key(indices)] = values
        return result
    # The indexed dimensions move to the front, and so do those of the values that go with them.
    places = [place for place, index in enumerate(indices) if index is not None]
    rank, first = max(index.ndim for index in given), _result_place(indices)
    values = values[(None,) * (x.ndim - len(given) + rank - values.ndim)]
    values = values.movedim(list(range(first, first + rank)), list(range(rank))) if rank else values
    result.movedim(places, list(range(len(places)))).index_put_(given, values, accumulate)
    return result


@rule(aten.embedding.default)
def embedding(weight: Tensor, indices: Tensor, *gradient_options: Any) -> Tensor:
    return lazuli.embedding(indices, weight)


@rule(aten.repeat_interleave.Tensor)
def repeated_indices(repeats: Tensor, *, output_size: Any = None) -> Tensor:
    places = lazuli.arange(size(repeats, 0), dtype=repeats.dtype)
    return lazuli.repeat_interleave(places, repeats, output_size=output_size)


@rule(aten._unique2.default, aten._unique.default)
def unique(x: Tensor, *options: bool, **named: bool) -> Any:
    return lazuli.unique(x, True, True, True)


@rule(aten.unique_dim.default)
def unique_slices(x: Tensor, dim: int, *options: bool, **named: bool) -> Any:
    return lazuli.unique(x, True, True, True, dim)


@rule(aten.unique_consecutive.default)
def unique_runs(x: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None) -> Any:
    return lazuli.unique_consecutive(x, True, True, dim)


rule(aten.isin.Tensor_Scalar, aten.isin.Scalar_Tensor)(lazuli.isin)
rule(aten._logcumsumexp.default)(lazuli.logcumsumexp)
rule(aten._is_all_true.default)(lazuli.all)
rule(aten._is_any_true.default)(lazuli.any)
rule(aten.__lshift__.Tensor, aten.__lshift__.Scalar)(lazuli.bitwise_left_shift)
rule(aten.__rshift__.Tensor, aten.__rshift__.Scalar)(lazuli.bitwise_right_shift)


@rule(aten.masked_scatter_backward.default)
def masked_scatter_backward(cotangent: Tensor, mask: Tensor, shape: list[Any]) -> Any:
    return gradients(
        cotangent.masked_scatter, cotangent, (mask, lazuli.zeros(shape, dtype=cotangent.dtype)), (False, True)
    )[1]


# ---- Products and lists ----


@rule(inductor_prims.fma)
def multiply_add(a: Any, b: Any, c: Any) -> Any:
    return a * b + c


@rule(aten._trilinear.default)
def trilinear(a: Tensor, b: Tensor, c: Tensor, *lists: Any) -> Tensor:
    *new_dims, summed = lists[:4]
    rank = a.ndim + len(new_dims[0])
    letters = ["".join(ascii_letters[dim] for dim in range(rank) if dim not in dims) for dims in (*new_dims, summed)]
    return lazuli.einsum("{},{},{}->{}".format(*letters), a, b, c)


@rule(aten._int_mm.default)
def integer_product(a: Tensor, b: Tensor) -> Tensor:
    return a.int() @ b.int()


@rule(aten._weight_int8pack_mm.default)
def scaled_product(x: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    return x @ weight.to(x.dtype).mT * scales


@rule(aten._foreach_norm.Scalar)
def norms(tensors: list[Tensor], ord: float = 2, dtype: Any = None) -> list[Tensor]:
    return [lazuli.norm(x, ord, dtype=dtype) for x in tensors]


@rule(aten._foreach_copy.default)
def copies(targets: list[Tensor], sources: list[Tensor], non_blocking: bool = False) -> list[Tensor]:
    return list(map(copy, targets, sources))


# ---- Factories ----

rule(aten.arange.default, aten.arange.start)(lazuli.arange)
rule(aten.randint.default, aten.randint.low)(lazuli.randint)
rule(aten._efficientzerotensor.default)(lazuli.zeros)


@rule(aten.arange.start_step)
def arange(start: Any, end: Any, step: Any = 1, *, dtype: Any) -> Tensor:
    """Lazuli's own would tie a trace to a step that is a size."""
    if type(step) is not Tensor or dtype.is_floating_point or not step > 0:
        return lazuli.arange(start, end, step, dtype=dtype)
    return lazuli.arange((end - start + step - 1) // step, dtype=dtype) * step + start


@rule(aten.empty_strided.default, aten.empty_permuted.default)
def empty(shape: list[Any], order: list[Any], *, dtype: Any) -> Tensor:
    return lazuli.empty(shape, dtype=dtype)


@rule(aten.new_empty_strided.default)
def new_empty(x: Tensor, shape: list[Any], strides: list[Any], *, dtype: Any) -> Tensor:
    return lazuli.empty(shape, dtype=dtype)


@rule(prims.iota.default)
def iota(length: Any, *, start: Any, step: Any, dtype: Any, requires_grad: bool) -> Tensor:
    return lazuli.arange(length, dtype=dtype) * step + start


@rule(aten.normal_functional.default)
def normal(x: Tensor, mean: float = 0, std: float = 1) -> Tensor:
    return lazuli.empty(sizes(x), dtype=x.dtype).normal_(mean, std)


@rule(aten.uniform.default)
def uniform(x: Tensor, low: float = 0, high: float = 1) -> Tensor:
    return lazuli.empty(sizes(x), dtype=x.dtype).uniform_(low, high)


# ---- Control flow. A body closes over what does not change, so that sizes among it are still sizes. ----


@rule(higher_order.cond)
def cond(predicate: Any, yes: Body, no: Body, operands: Sequence[Any]) -> Any:
    return lazuli.cond(predicate, lambda: yes(*operands), lambda: no(*operands))


@rule(higher_order.while_loop)
def while_loop(condition: Body, body: Body, carried: Sequence[Any], others: Sequence[Any]) -> Any:
    return lazuli.while_loop(lambda *now: condition(*now, *others), lambda *now: body(*now, *others), tuple(carried))


@rule(higher_order.scan)
def scan(body: Body, carried: Sequence[Tensor], sliced: Sequence[Tensor], others: Sequence[Any]) -> Any:
    def step(carry: list[Tensor], slices: list[Tensor]) -> tuple[Any, Any]:
        results = list(body(*carry, *slices, *others))
        return results[: len(carry)], results[len(carry) :]

    last, stacked = lazuli.scan(step, list(carried), list(sliced))
    return *last, *stacked


@rule(higher_order.map_impl)
def map_slices(body: Body, sliced: Sequence[Tensor], others: Sequence[Any]) -> Any:
    return scan(body, (), sliced, others)
