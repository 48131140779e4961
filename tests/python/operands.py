"""Makes the operands that op_table.py describes, the same for PyTorch and for Lazuli."""

import re
from dataclasses import dataclass

import numpy as np
from op_table import ANY_SHAPE

LAYOUTS = ("contiguous", "permuted", "sliced", "expanded")
RAGGED_SIZES = {"n": (3, 0, 19, 1), "m": (2, 5, 1, 18), "k": (4, 1, 17, 6)}


@dataclass(frozen=True)
class Operand:
    role: str
    limit: int
    shape: tuple  # of sizes, and letters for ragged ones

    @staticmethod
    def parse(text):
        role, limit, sizes = re.fullmatch(r"(?:([a-z])(\d*):)?(.*)", text).groups()
        shape = tuple(s if s.isalpha() else int(s) for s in sizes.split(",") if s != "-")
        return Operand(role or "", int(limit or 0), shape)

    @property
    def is_nested(self):
        return any(size in RAGGED_SIZES for size in self.shape)

    @property
    def is_value(self):
        return self.role not in ("m", "i", "u")

    def dtype(self, tested):
        return tested if self.is_value else "bool" if self.role == "m" else "int64"

    def component_shapes(self):
        return [tuple(RAGGED_SIZES[s][i] if s in RAGGED_SIZES else s for s in self.shape) for i in range(4)]

    def draw(self, r, tested, shape=None):
        """Values as an array of a wide dtype."""
        shape = self.shape if shape is None else shape
        if self.role == "u":
            return r.random((*shape[:-1], self.limit)).argsort()[..., : shape[-1]]
        if self.role == "i":
            return r.integers(0, self.limit, shape)
        if self.dtype(tested) == "bool":
            return np.asarray(r.random(shape) < (0.6 if self.role in ("", "s", "o", "m") else 1))
        if "int" in tested:
            low = 1 if self.role in ("p", "z", "o") else 0 if tested == "uint8" else -1 if self.role == "s" else -5
            values = r.integers(low, 2 if self.role == "s" else 6, shape)
        else:
            values = r.uniform(
                *{"p": (0.3, 4), "z": (0.3, 4), "o": (0.7, 1.3), "s": (-0.95, 0.95), "": (-3, 3)}[self.role], shape
            )
        if self.role in ("z", "o") and tested != "uint8":
            values = values * r.choice([-1, 1], shape)
        return np.asarray(values + 1j * r.uniform(-1, 1, shape) if "complex" in tested else values)


def alternatives(text):
    """Each list of operands that the text describes."""
    found = []
    for alternative in text.split("|"):
        for shape in ANY_SHAPE if "*" in alternative else [""]:
            found.append([Operand.parse(word) for word in alternative.replace("*", shape).split()])
    return found


def edge_values(dtype):
    if dtype == "bool":
        return np.array([False, True])
    if "int" in dtype:
        limits = np.iinfo(dtype)
        return np.array([v for v in (0, 1, -1, 2, -7, 64, limits.min + 1, limits.max) if v >= limits.min])
    return np.array([0.0, -0.0, 1, -1, 0.5, -2.5, 1e-4, 30, -30, 1000, -1000, np.inf, -np.inf, np.nan])


def upload(t, array, dtype):
    if dtype == "bfloat16":
        return t.tensor(np.array(array, "float32")).to(t.bfloat16)
    return t.tensor(np.array(array, dtype))


def lay_out(t, array, dtype, layout):
    """Returns a tensor in that layout, and the tensor that it is a view of."""
    if layout == "permuted":
        base = upload(t, np.ascontiguousarray(array.T).reshape(array.shape[::-1]), dtype)
        return base.permute(tuple(reversed(range(array.ndim)))), base
    if layout == "sliced":
        sizes = [2, *(n + 1 for n in array.shape[:-1]), *(2 * n + 1 for n in array.shape[-1:])]
        key = (1, *[slice(1, None)] * (array.ndim - 1), *[slice(1, None, 2)] * min(array.ndim, 1))
        wide = np.ones(sizes, array.dtype)
        wide[key] = array
        base = upload(t, wide, dtype)
        return base[key], base
    is_expanded = layout == "expanded" and array.ndim > 1 and array.size
    base = upload(t, np.array(array[:1] if is_expanded else array, order="C"), dtype)
    return base.expand(array.shape) if is_expanded else base, base
