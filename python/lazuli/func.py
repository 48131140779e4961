"""vmap and derivatives over trees (tuples, lists and dicts) of tensors, as in torch.func."""

from collections.abc import Callable, Sequence
from typing import Any

from lazuli import _native
from lazuli._native import Tensor
from lazuli._native import _tree_flatten as _flatten
from lazuli._native import _tree_unflatten as _unflatten

Function = Callable[..., Any]
ArgumentNumbers = int | tuple[int, ...]


def _output_and_aux(returned: Any) -> tuple[Any, Any]:
    if not isinstance(returned, tuple) or len(returned) != 2:
        raise RuntimeError("with has_aux, the function must return a tuple (output, aux)")
    return returned


class _Flat:
    """`function` of one tree, as the library calls it: from flat tensors to its results and then its aux."""

    def __init__(self, function: Function, tree: Any, has_aux: bool = False) -> None:
        self.function, self.has_aux = function, has_aux
        self.arguments, self.pattern = _flatten(tree)

    def __call__(self, *leaves: Tensor) -> Any:
        returned = self.function(_unflatten(self.pattern, leaves))
        output, aux = _output_and_aux(returned) if self.has_aux else (returned, None)
        results, self.output_pattern = _flatten(output)
        extras, self.aux_pattern = _flatten(aux)
        self.aux_count, self.returns_tensor = len(extras), isinstance(output, Tensor)
        if not results:
            raise RuntimeError(f"the function must return tensors, not {type(output).__name__}")
        return results + extras

    def output(self, results: Sequence[Any]) -> Any:
        return _unflatten(self.output_pattern, results)

    def aux(self, results: Sequence[Tensor]) -> tuple[Any, ...]:
        """What has_aux appends to a transform's results."""
        return (_unflatten(self.aux_pattern, results[len(results) - self.aux_count :]),) if self.has_aux else ()

    def like_arguments(self, leaves: Sequence[Tensor]) -> Any:
        return _unflatten(self.pattern, leaves)


def _dim_of_each_tensor(dims: Any, tree: Any, name: str) -> list[int | None]:
    """Spreads `dims`, which is shaped like the top of `tree`, over the tree's tensors."""
    if isinstance(tree, dict):
        if isinstance(dims, dict) and dims.keys() == tree.keys():
            dims = [dims[key] for key in tree]
        tree = list(tree.values())
    is_one = dims is None or isinstance(dims, int)
    if isinstance(tree, (tuple, list)):
        if is_one or (isinstance(dims, (tuple, list)) and len(dims) == len(tree)):
            pairs = zip([dims] * len(tree) if is_one else dims, tree, strict=True)
            return [dim for pair in pairs for dim in _dim_of_each_tensor(*pair, name)]
    elif is_one and isinstance(tree, Tensor):
        return [dims]
    elif dims is None:
        return []
    raise ValueError(f"vmap: {dims!r} in {name} does not fit a {type(tree).__name__}")


def vmap(
    func: Function, in_dims: Any = 0, out_dims: Any = 0, randomness: str = "error", *, chunk_size: int | None = None
) -> Function:
    """Maps `func` over a dimension of its positional arguments. Keyword arguments are not mapped.

    With `chunk_size`, it maps so many examples at a time, which bounds the memory that they take.
    """
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"vmap: chunk_size must be None or at least 1, not {chunk_size}")

    def mapped(*args: Any, **kwargs: Any) -> Any:
        leaves, pattern = _flatten(args)
        dims = _dim_of_each_tensor(in_dims, args, "in_dims")
        batched = [i for i, dim in enumerate(dims) if dim is not None]
        if not batched:
            raise ValueError("vmap: at least one tensor must be mapped")
        outputs: list[tuple[int | None, Tensor | None]] = []
        output_pattern = None

        def flat(*examples: Tensor) -> list[Tensor]:
            nonlocal output_pattern
            given = dict(zip(batched, examples, strict=True))
            output = func(*_unflatten(pattern, [given.get(i, leaf) for i, leaf in enumerate(leaves)]), **kwargs)
            outputs.clear()
            results, output_pattern = _flatten(output)
            is_wrapped = isinstance(output, Tensor) and isinstance(out_dims, tuple)
            places = _dim_of_each_tensor(out_dims, (output,) if is_wrapped else output, "out_dims")
            outputs.extend((dim, y if dim is None else None) for dim, y in zip(places, results, strict=True))
            return [y for dim, y in zip(places, results, strict=True) if dim is not None]

        # The library can place the batch dimension only if its place is known before `func` has run.
        is_placed = isinstance(out_dims, int)
        inputs, places = [leaves[i] for i in batched], [dim for dim in dims if dim is not None]
        results = iter(_native._vmap(flat, inputs, places, out_dims if is_placed else 0, randomness, chunk_size or 0))
        return _unflatten(
            output_pattern,
            [
                unmapped.alias()
                if unmapped is not None
                else next(results)
                if is_placed
                else next(results).movedim(0, dim)
                for dim, unmapped in outputs
            ],
        )

    return mapped


def _of_arguments(
    func: Function, argnums: ArgumentNumbers, args: tuple[Any, ...], kwargs: dict[str, Any], has_aux: bool
) -> _Flat:
    """`func` as a function of the arguments that `argnums` names."""
    numbers = (argnums,) if isinstance(argnums, int) else argnums
    if not all(-len(args) <= n < len(args) for n in numbers) or len({n % len(args) for n in numbers}) != len(numbers):
        raise RuntimeError(f"argnums={argnums} must name different arguments among the {len(args)} given")

    def partial(chosen: Any) -> Any:
        filled = list(args)
        for n, value in zip(numbers, (chosen,) if isinstance(argnums, int) else chosen, strict=True):
            filled[n] = value
        return func(*filled, **kwargs)

    flat = _Flat(partial, args[argnums] if isinstance(argnums, int) else tuple(args[n] for n in numbers), has_aux)
    if not flat.arguments:
        raise RuntimeError(f"argnums={argnums} names no tensor")
    return flat


def _differentiate(flat: _Flat, with_results: bool) -> tuple[Any, Sequence[Tensor]]:
    results, gradients = _native._grad(flat, flat.arguments, with_results)
    if not flat.returns_tensor:
        raise RuntimeError("grad: the function must return one scalar tensor; pass has_aux=True for more")
    return flat.like_arguments(gradients), results


def grad(func: Function, argnums: ArgumentNumbers = 0, has_aux: bool = False) -> Function:
    """The gradient of a scalar function, or (gradient, aux)."""

    def gradient(*args: Any, **kwargs: Any) -> Any:
        flat = _of_arguments(func, argnums, args, kwargs, has_aux)
        gradients, results = _differentiate(flat, has_aux)
        return (gradients, *flat.aux(results)) if has_aux else gradients

    return gradient


def grad_and_value(func: Function, argnums: ArgumentNumbers = 0, has_aux: bool = False) -> Function:
    """Returns (gradient, value), or (gradient, (value, aux))."""

    def both(*args: Any, **kwargs: Any) -> Any:
        flat = _of_arguments(func, argnums, args, kwargs, has_aux)
        gradients, results = _differentiate(flat, True)
        return gradients, (results[0], *flat.aux(results)) if has_aux else results[0]

    return both


def value_and_grad(func: Function, argnums: ArgumentNumbers = 0, has_aux: bool = False) -> Function:
    """grad_and_value, with its two results the other way round."""
    both = grad_and_value(func, argnums, has_aux)
    return lambda *args, **kwargs: both(*args, **kwargs)[::-1]


def _leaves_like(pattern: Any, tree: Any, name: str) -> Any:
    leaves, own_pattern = _flatten(tree)
    if own_pattern != pattern:
        raise RuntimeError(f"the {name} must have the same structure as the values that they belong to")
    if isinstance(tree, dict):
        return [leaf for key in pattern for leaf in _leaves_like(pattern[key], tree[key], name)]
    if isinstance(tree, (tuple, list)):
        return [leaf for pair in zip(pattern, tree, strict=True) for leaf in _leaves_like(*pair, name)]
    return leaves


def jvp(func: Function, primals: tuple[Any, ...], tangents: tuple[Any, ...], *, has_aux: bool = False) -> Any:
    """Returns (output, its tangents), and then aux."""
    if not isinstance(primals, tuple):
        raise RuntimeError(f"jvp: primals must be a tuple, not {type(primals).__name__}")
    flat = _Flat(lambda args: func(*args), primals, has_aux)
    results, result_tangents = _native._jvp(flat, flat.arguments, _leaves_like(flat.pattern, tangents, "tangents"))
    return flat.output(results), flat.output(result_tangents), *flat.aux(results)


def vjp(func: Function, *primals: Any, has_aux: bool = False) -> Any:
    """Returns (output, a function from its cotangents to a tuple of gradients), and then aux."""
    flat = _Flat(lambda args: func(*args), primals, has_aux)
    results, pullback = _native._vjp(flat, flat.arguments)

    def pull(cotangents: Any) -> Any:
        return flat.like_arguments(_native._pull(pullback, _leaves_like(flat.output_pattern, cotangents, "cotangents")))

    return flat.output(results), pull, *flat.aux(results)


def _jacobian(mode: Function, func: Function, argnums: ArgumentNumbers, has_aux: bool) -> Function:
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        flat = _of_arguments(func, argnums, args, kwargs, has_aux)
        results, width = mode(flat, flat.arguments), len(flat.arguments)
        starts = range(0, len(results) - flat.aux_count, width)
        tree = flat.output([flat.like_arguments(results[i : i + width]) for i in starts])
        return (tree, *flat.aux(results)) if has_aux else tree

    return jacobian


def jacfwd(func: Function, argnums: ArgumentNumbers = 0, has_aux: bool = False) -> Function:
    """The Jacobian in forward mode, or (Jacobian, aux)."""
    return _jacobian(_native._jacfwd, func, argnums, has_aux)


def jacrev(func: Function, argnums: ArgumentNumbers = 0, *, has_aux: bool = False) -> Function:
    """The Jacobian in reverse mode, or (Jacobian, aux)."""
    return _jacobian(_native._jacrev, func, argnums, has_aux)


def hessian(func: Function, argnums: ArgumentNumbers = 0) -> Function:
    return jacfwd(jacrev(func, argnums), argnums)
