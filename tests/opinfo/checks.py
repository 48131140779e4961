"""Each check takes an OpInfo and a sample. It returns a verdict and its reason, or None if PyTorch has no answer."""

import re

import lazuli
import torch
from spellings import Call, convert, in_torch

# Only the dtypes and shapes of these can be compared. tests/python/test_random.py checks the distributions.
UNPREDICTABLE = re.compile(
    r"(new_)?empty|rand|bernoulli|multinomial|normal$|uniform|exponential|cauchy|geometric|log_normal|.*dropout"
    r"|.*fractional_max"
)
# An example's tensors are reversed to make a second one for vmap, but these need theirs in order.
NEED_ORDER = re.compile(
    r"searchsorted|bucketize|.*embedding_bag|.*lu_(solve|unpack)|.*cholesky|.*sqrth|.*solve_triangular"
)


def is_close(got, want):
    """Elementwise, within torch.testing's tolerance. PyTorch's complex kernels give NaN where C does not."""
    rtol, atol = torch.testing._comparison.default_tolerances(want.dtype)
    if want.is_complex():
        return torch.isclose(got, want, 100 * rtol, atol) | want.isnan()
    return torch.isclose(got, want, rtol, atol, equal_nan=True) if rtol else got == want


def is_inexact(tensor):
    return tensor.dtype.is_floating_point or tensor.dtype.is_complex


def is_random(op, sample):
    if op.name.endswith("multi_head_attention_forward"):
        return sample.args[9] and sample.kwargs["training"]
    is_noisy = sample.kwargs.get("training" if op.name.endswith("rrelu") else "dropout_p")
    return UNPREDICTABLE.match(op.name) or is_noisy


def compare(compute, compares_values=True, is_defined=None):
    """`compute(library, widen)` gives the results. Only the elements of PyTorch's that `is_defined` picks count."""
    try:
        wanted = in_torch(compute(torch, False))
    except Exception:
        return None
    try:
        results = in_torch(compute(lazuli, False))
    except Exception as error:
        return "refused", f"{type(error).__name__}: {error}"
    kinds = [[(r.dtype, tuple(r.shape)) for r in side] for side in (results, wanted)]
    if kinds[0] != kinds[1]:
        return "wrong dtype or shape", "{}, not {}".format(*kinds)
    for i, (got, want) in enumerate(zip(results, wanted) if compares_values else ()):
        good = is_close(got, want) | (~is_defined(want) if is_defined else False)
        if not good.all() and is_inexact(want):
            # PyTorch rounds too: it is enough to be as near as it is to the result in 64 bits.
            exact = in_torch(compute(torch, True))[i]
            good |= is_close(got, exact.to(got.dtype)) | ((got - exact).abs() <= (want - exact).abs())
        if not good.all():
            return "wrong value", f"result {i} has {got[~good][0].item()}, not {want[~good][0].item()}"
    return "pass", ""


def values(op, sample):
    return compare(lambda library, widen: Call(library, op.name, sample, widen)(), not is_random(op, sample))


def in_place(op, sample):
    def compute(library, widen):
        (target, *args), kwargs = convert([(sample.input, *sample.args), sample.kwargs], library, widen)
        assert getattr(target, f"{op.name}_")(*args, **kwargs) is target
        return target

    return compare(compute, not is_random(op, sample))


def error(op, sample):
    try:
        Call(torch, op.name, sample)()
    except Exception as refusal:
        try:
            in_torch(Call(lazuli, op.name, sample)())
        except Exception:
            return "pass", ""
        return "accepted", f"PyTorch raises {type(refusal).__name__}: {refusal}".partition("\n")[0]
    return None


def directions(tensors, library):
    """Fixed tangents or cotangents."""
    generator = torch.Generator().manual_seed(0)
    made = [torch.randn(t.shape, dtype=t.dtype, generator=generator) for t in in_torch(tensors)]
    return tuple(convert(made, library))


def within_domain(op, sample, tensors):
    """The derivative of an op that takes a Hermitian or triangular matrix has a meaning only among such matrices."""
    if "hermitian" in getattr(op.gradcheck_wrapper, "__name__", "") or op.name == "linalg.matrix_sqrth":
        return (tensors[0] + tensors[0].mH) / 2, *tensors[1:]
    if op.name == "triangular_solve":
        margin = int(sample.kwargs.get("unitriangular", False))
        return tensors[0], tensors[1].triu(margin) if sample.kwargs.get("upper", True) else tensors[1].tril(-margin)
    if op.name in ("cholesky_inverse", "cholesky_solve"):
        return *tensors[:-1], tensors[-1].triu() if sample.kwargs.get("upper") else tensors[-1].tril()
    return tensors


def derivative(op, sample, differentiate):
    """Where PyTorch's derivative is not finite, Lazuli may have a better one."""

    def compute(library, widen):
        call = Call(library, op.name, sample, widen, is_inexact)
        assert call.tensors
        return differentiate(
            library, lambda *x: tuple(filter(is_inexact, call(*within_domain(op, sample, x)))), tuple(call.tensors)
        )

    return None if is_random(op, sample) or not op.supports_autograd else compare(compute, is_defined=torch.isfinite)


def vjp(op, sample):
    def pull_back(library, function, tensors):
        results, pull = library.func.vjp(function, *tensors)
        return pull(directions(results, library))

    return derivative(op, sample, pull_back)


def jvp(op, sample):
    return derivative(op, sample, lambda library, f, x: library.func.jvp(f, x, directions(x, library))[1])


def vmap(op, sample):
    """Against a loop in PyTorch, with every tensor batched. A refusal counts only if PyTorch's vmap has an answer."""

    def batches(call):
        second = (lambda x: x) if NEED_ORDER.match(op.name) else (lambda x: x.flatten().flip(0).reshape(x.shape))
        return [call.library.stack([x, second(x)]) for x in call.tensors]

    def compute(library, widen, loops=True):
        call = Call(library, op.name, sample, widen, lambda tensor: True)
        if library is lazuli or not loops:
            return library.vmap(call, randomness="different")(*batches(call))
        assert call.tensors
        return [torch.stack(pair) for pair in zip(*(call(*example) for example in zip(*batches(call))))]

    outcome = None if "as_strided" in op.name else compare(compute, not is_random(op, sample))
    if outcome and outcome[0] == "refused":
        try:
            compute(torch, False, loops=False)
        except Exception:
            return None
    return outcome
