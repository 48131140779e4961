"""Results of Lazuli or PyTorch as NumPy arrays, and the comparison of the two."""

import numpy as np

TOLERANCE = {
    "float16": 4e-3,
    "bfloat16": 2e-2,
    "float32": 2e-5,
    "complex64": 2e-5,
    "float64": 1e-11,
    "complex128": 1e-11,
}
REFUSALS = (RuntimeError, ValueError, IndexError)


def dtype_name(x):
    return str(x.dtype).split(".")[-1]


def to_array(x):
    if type(x).__module__ == "torch":
        x = x.detach().resolve_conj().resolve_neg()
    return np.array((x.float() if dtype_name(x) == "bfloat16" else x).numpy())


def flatten(result):
    if isinstance(result, dict):
        result = list(result.values())
    return [leaf for item in result for leaf in flatten(item)] if isinstance(result, (tuple, list)) else [result]


def leaves(result):
    """A flat list of (dtype name, array)."""
    return [(dtype_name(x), to_array(x)) if hasattr(x, "numpy") else ("plain", np.asarray(x)) for x in flatten(result)]


def agreement(got, want, dtype):
    """Which elements agree. Floats may be off by a tolerance, relative to themselves or to a typical element."""
    if want.dtype.kind not in "fc":
        return got == want
    tolerance = TOLERANCE.get(dtype, 2e-5)
    with np.errstate(all="ignore"):
        finite = np.abs(want[np.isfinite(want)]).astype("float64")
        slack = tolerance * np.median(finite[finite > 0]) if finite.any() else 0
        return np.isclose(got, want, rtol=tolerance, atol=slack, equal_nan=True)


def compare(got, want, agree=None):
    """Compares two lists of leaves. `agree(i, got, want)` replaces the usual test of result i's elements."""
    assert len(got) == len(want), f"{len(got)} results, expected {len(want)}"
    for i, ((got_type, g), (want_type, w)) in enumerate(zip(got, want)):
        shown = f"result {i} is {got_type}{list(g.shape)}, expected {want_type}{list(w.shape)}"
        assert (got_type, g.shape) == (want_type, w.shape), shown
        same = np.asarray(agree(i, g, w) if agree else agreement(g, w, want_type))
        if not same.all():
            at = tuple(np.argwhere(~same)[0].tolist())
            raise AssertionError(f"result {i} has {g[at]} at {list(at)}, expected {w[at]}")


def assert_same(got, want):
    compare(leaves(got), leaves(want))
