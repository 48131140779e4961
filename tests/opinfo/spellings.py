"""Calls an OpInfo's sample in either library, by the op's name."""

import functools

import lazuli
import torch

# OpInfo's samples for these list the arguments in another order.
REORDER = {
    "einsum": lambda tensors, equation: (equation, tensors),
    "where": lambda x, condition, other: (condition, x, other),
    "nn.functional.embedding": lambda weight, indices: (indices, weight),
    "nn.functional.embedding_bag": lambda weight, indices: (indices, weight),
    "polygamma": lambda x, n: (n, x),
    "special.polygamma": lambda x, n: (n, x),
}
# OpInfos of methods that exist only in place.
IN_PLACE_ONLY = {"uniform", "exponential", "cauchy", "geometric", "log_normal"}


def stable_sort(x, dim=-1, descending=False, stable=True):
    return torch.sort(x, dim=dim, descending=descending, stable=True)


def stable_topk(x, k, dim=-1, largest=True, sorted=True):
    return [r.narrow(dim, 0, k) if r.ndim else r for r in stable_sort(x, dim, largest)]


def stable_kthvalue(x, k, dim=-1, keepdim=False):
    values = torch.kthvalue(x, k, dim, keepdim).values
    indices = stable_topk(x, k, dim, largest=False)[1]
    return values, (indices.select(dim, -1) if x.ndim else indices).reshape(values.shape)


def stable_mode(x, dim=-1, keepdim=False):
    values = torch.mode(x, dim, keepdim).values
    matches = (x == torch.mode(x, dim, True).values).cumsum(dim)
    return values, matches.argmax(dim, keepdim)


# PyTorch leaves the order of equal values open, and Lazuli keeps it.
ORACLES = {
    "sort": stable_sort,
    "topk": stable_topk,
    "argsort": lambda *a, **k: stable_sort(*a, **k).indices,
    "kthvalue": stable_kthvalue,
    "mode": stable_mode,
}


def without_phases(values, vectors):
    return values, vectors * vectors[..., :1, :].conj()


def svd_without_phases(u, s, vh):
    """The vectors that only complete a basis may be any, so only their shapes count."""
    k = s.shape[-1]
    phases = u[..., :1, :k]
    return u[..., :k] * phases.conj(), s, vh[..., :k, :] * phases.mT, u[..., k:] * 0, vh[..., k:, :] * 0


# Each LAPACK chooses its own phase for a vector. These give results that are the same for any choice.
UNIQUE_FORMS = {
    "linalg.eig": without_phases,
    "linalg.eigh": without_phases,
    "linalg.svd": svd_without_phases,
    "svd": lambda u, s, v: svd_without_phases(u, s, v.mH),
}


def function_named(library, name):
    found = functools.reduce(lambda parent, part: getattr(parent, part, None), name.split("."), library)
    return found if callable(found) else None


def spelling(library, name):
    """The library's function, method or property of this name, or None."""
    if library is torch and name in ORACLES:
        return ORACLES[name]
    found = function_named(library, name) or getattr(library.Tensor, name + "_" * (name in IN_PLACE_ONLY), None)
    if found is None or name not in REORDER:
        return found if found is None or callable(found) else found.__get__
    return lambda *args, **kwargs: found(*REORDER[name](*args), **kwargs)


def map_leaves(function, x):
    if isinstance(x, dict):
        return {key: map_leaves(function, item) for key, item in x.items()}
    if isinstance(x, list | tuple):
        return (list if isinstance(x, list) else tuple)(map_leaves(function, item) for item in x)
    return function(x)


def convert(arguments, library, widen=False):
    """A copy for `library`, with the same strides, offsets and sharing of storage. `widen` makes floats 64-bit."""
    storages = {}

    def one(x):
        if isinstance(x, torch.Tensor):
            x = x.detach().resolve_conj().resolve_neg()
            key = x.untyped_storage(), x.dtype
            if key not in storages:
                flat = torch.empty(0, dtype=x.dtype).set_(x.untyped_storage()).clone()
                storages[key] = flat.to(one(x.dtype)) if library is torch else lazuli.from_dlpack(flat, copy=True)
            return storages[key].as_strided(x.shape, x.stride(), x.storage_offset())
        if library is lazuli and isinstance(x, torch.nn.PairwiseDistance):
            return functools.partial(lazuli.pairwise_distance, p=x.norm, eps=x.eps, keepdim=x.keepdim)
        if widen and isinstance(x, torch.dtype) and (x.is_floating_point or x.is_complex):
            return torch.promote_types(x, torch.float64)
        if library is lazuli and isinstance(x, torch.dtype | torch.memory_format | torch.device | torch.layout):
            name = str(x).removeprefix("torch.")
            return getattr(lazuli, name, name)
        return x

    return map_leaves(one, arguments)


def as_list(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def in_torch(results):
    return [
        torch.from_dlpack(r, copy=True) if lazuli.is_tensor(r) else torch.as_tensor(r).to_dense()
        for r in as_list(results)
    ]


class Call:
    """A sample's call, as a function of those of its tensors that `is_chosen` picks."""

    def __init__(self, library, name, sample, widen=False, is_chosen=lambda tensor: False):
        self.library, self.function, self.is_chosen = library, spelling(library, name), is_chosen
        if name == "linalg.pinv" and sample.args:  # The `singular` variant's samples are factors of its matrix.
            self.function = lambda a, b: library.linalg.pinv(a @ b.mT)
        self.arguments = convert([(sample.input, *sample.args), sample.kwargs], library, widen)
        self.tensors, self.unique_form = [], UNIQUE_FORMS.get(name, lambda *results: results)
        map_leaves(lambda x: self.chooses(x) and self.tensors.append(x), self.arguments)

    def chooses(self, x):
        return self.library.is_tensor(x) and self.is_chosen(x)

    def __call__(self, *tensors):
        given = iter(tensors)
        args, kwargs = map_leaves(lambda x: next(given) if self.chooses(x) else x, self.arguments)
        return self.unique_form(*as_list(self.function(*args, **kwargs)))
