"""Prints coefficients.h, the minimax fits that functions.c evaluates."""

import math
from collections.abc import Callable
from typing import Any

import mpmath as mp
import numpy as np
from numpy.polynomial.polynomial import polyval, polyvander
from numpy.typing import NDArray

Array = NDArray[np.float64]
Function = Callable[[Array], Array]
POINTS, ROUNDS = 1000, 200


def nodes(low: float, high: float) -> Array:
    angles = np.pi * (np.arange(POINTS) + 0.5) / POINTS
    return np.asarray((low + high) / 2 + (high - low) / 2 * np.cos(angles))


def least_squares(columns: Array, target: Array, weight: Array) -> Array:
    weighted = columns * weight[:, None]
    scale = np.abs(weighted).max(0)
    return np.asarray(np.linalg.lstsq(weighted / scale, target * weight, rcond=None)[0] / scale)


def minimax(columns: Array, target: Array, weight: Array) -> Array:
    """Lawson's iteration: least squares, with ever more emphasis on the worst points."""
    emphasis = np.ones(POINTS)
    for _ in range(ROUNDS):
        fit = least_squares(columns, target, weight * np.sqrt(emphasis))
        emphasis = emphasis * np.abs((columns @ fit - target) * weight) + 1e-300
        emphasis /= emphasis.sum()
    return fit


def polynomial(x: Array, target: Array, weight: Array, terms: int) -> list[float]:
    """Rounds one coefficient at a time to float32, and lets the later ones make up for it."""
    columns, rounded = np.asarray(polyvander(x, terms - 1), np.float64), []
    for power in range(terms):
        rounded.append(float(np.float32(minimax(columns[:, power:], target, weight)[0])))
        target = target - rounded[-1] * columns[:, power]
    return rounded


def saturating(function: Function, limit: float, above: int, below: int) -> tuple[list[float], list[float]]:
    """P and Q such that w = (a + a^2 P(a)) / Q(a) gives function(a) = w - w^2 / 4."""
    a = nodes(0, limit)
    value = function(a)
    gap = np.sqrt(1 - value)
    w, sensitivity = 2 * value / (1 + gap), (gap + 5e-5) / value
    columns = np.hstack([-polyvander(a, above - 1) * (a * a)[:, None], polyvander(a, below - 1) * w[:, None]])
    emphasis, divisor, fits = np.ones(POINTS), np.ones(POINTS), []
    for step in range(ROUNDS):
        fit = least_squares(columns, a, sensitivity / divisor * np.sqrt(emphasis))
        q = polyval(a, fit[above:])
        error = np.abs((columns @ fit - a) / q) * sensitivity
        fits.append((error.max() if q.min() > 0 else math.inf, fit.tolist()))
        divisor = np.sqrt(divisor * np.abs(q))
        if step > 10:
            emphasis = emphasis * error + 1e-300
            emphasis /= emphasis.sum()
    best = min(fits)[1]
    return best[:above], best[above:]


def tables() -> dict[str, list[float]]:
    r = nodes(-0.6932, 0.6932)
    result = {"EXP": polynomial(r, np.expm1(r) / r, r / np.exp(r), 7)}
    r = nodes(-0.3466, 0.3466)
    result["EXPM1"] = polynomial(r, (np.expm1(r) - r) / r**2, r * r / np.expm1(r), 5)
    f = nodes(math.sqrt(0.5) - 1, math.sqrt(2) - 1)
    result["LOG"] = polynomial(f, (np.log1p(f) - f) / f**2, f * f / np.log1p(f), 8)
    r = nodes(0, 1.58)
    sine = np.sin(r) * (1 - 1.25e-8 * (r / 1.57) ** 8)  # lowered so that rounding peaks at exactly 1
    result["SIN"] = polynomial(r * r, (sine - r) / r**3, r**3 / np.sin(r), 4)
    r = nodes(0, 0.79)
    result["TAN"] = polynomial(r * r, (np.tan(r) - r) / r**3, r**3 / np.tan(r), 6)
    r = nodes(0, 0.5)
    result["ASIN"] = polynomial(r * r, (np.arcsin(r) - r) / r**3, r**3 / np.arcsin(r), 5)
    r = nodes(0, 1)
    result["ATAN"] = polynomial(r * r, (np.arctan(r) - r) / r**3, r**3 / np.arctan(r), 8)
    e = nodes(-0.07, 0.07)
    result["RSQRT"] = polynomial(e, ((1 + e) ** -0.5 - 1) / e, e, 4)
    result["ERF_ABOVE"], result["ERF_BELOW"] = saturating(np.vectorize(math.erf), 3.92, 6, 5)
    result["TANH_ABOVE"], result["TANH_BELOW"] = saturating(np.tanh, 9.02, 7, 6)
    return result


def precise(function: Callable[[Any], Any], low: float, high: float, terms: int, weight: Any = None) -> list[float]:
    """Least squares at Chebyshev nodes, which is close to minimax, in more digits than float64 has."""
    count = 4 * terms
    xs = [low + (high - low) * (1 + mp.cospi((k + mp.mpf(0.5)) / count)) / 2 for k in range(count)]
    scales = [weight(x) if weight else 1 for x in xs]
    columns = mp.matrix([[scale * x**power for power in range(terms)] for x, scale in zip(xs, scales, strict=True)])
    target = mp.matrix([scale * function(x) for x, scale in zip(xs, scales, strict=True)])
    return [float(c) for c in mp.lu_solve(columns, target)]


def odd_tail(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """P such that function(x) = x + x^3 P(x^2)."""
    return lambda square: (function(mp.sqrt(square)) / mp.sqrt(square) - 1) / square


def wide_tables() -> dict[str, list[float]]:
    mp.mp.dps = 120
    return {
        "EXP": precise(lambda r: mp.expm1(r) / r, -0.6932, 0.6932, 14),
        "EXPM1": precise(lambda r: (mp.expm1(r) - r) / r**2, -0.3466, 0.3466, 11),
        "LOG": precise(lambda f: (mp.log1p(f) - f) / f**2, -0.2929, 0.4143, 20, abs),
        "SIN": precise(odd_tail(mp.sin), 0, 2.468, 8, abs),
        "TAN": precise(odd_tail(mp.tan), 0, 0.617, 14, abs),
        "ASIN": precise(odd_tail(mp.asin), 0, 0.25, 12, abs),
        "ATAN": precise(odd_tail(mp.atan), 0, 1, 20, abs),
        "ERF": precise(lambda a: -mp.log(mp.erfc(a)) / a - 1, 0, 6, 24, lambda a: (1 + a) * mp.erfc(a)),
    }


if __name__ == "__main__":
    print("/* Made by fit_coefficients.py. Each table starts from its constant term. */")
    print("#ifndef KERNELS_LOOP_COEFFICIENTS_H\n#define KERNELS_LOOP_COEFFICIENTS_H\n")
    for name, table in tables().items():
        print(f"static const double {name}_FIT[] = {{{', '.join(f'{np.float32(c):.8e}' for c in table)}}};")
    for name, table in wide_tables().items():
        print(f"static const double {name}_WIDE_FIT[] = {{{', '.join(f'{c:.16e}' for c in table)}}};")
    print("\n#endif")
