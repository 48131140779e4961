"""Prints coefficients.h, the polynomials that special.c evaluates. Each interpolates at Chebyshev's nodes."""

from collections.abc import Callable
from typing import Any

import mpmath as mp

mp.mp.dps = 60
Function = Callable[[Any], Any]
TOLERANCES = {"single": mp.mpf(2) ** -24, "double": mp.mpf(2) ** -53}
DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.46)


def erfcx(q: Any) -> Any:
    """(1 + 2x) erfcx(x), for q = (x - 3) / (x + 3)."""
    x = 3 * (1 + q) / (1 - q)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def erfinv(w: Any) -> Any:
    """erfinv(x), for w = -log(1 - x)."""
    return mp.findroot(lambda y: mp.log(mp.erfc(y)) + w, mp.sqrt(w))


def erfinv_over_x(w: Any) -> Any:
    """For w = -log(1 - x^2)."""
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def scaled_bessel(order: int, x: Any) -> Any:
    return mp.besseli(order, x) * mp.exp(-x)


# The function of each variable, and its range in float32 and in float64.
FITS: dict[str, tuple[Function, tuple[Any, Any], tuple[Any, Any]]] = {
    "ERFCX": (erfcx, (-1, 1), (-1, 1)),
    "ERFINV_MIDDLE": (erfinv_over_x, (0, 5), (0, 5)),
    "ERFINV_TAIL": (lambda u: erfinv(mp.exp(u)) / mp.exp(u / 2), (1.6, 4.7), (1.6, 6.7)),
    "LGAMMA": (lambda u: mp.loggamma(y := mp.exp(u)) / ((y - 1) * (y - 2)), (0, 2.31), (0, 2.31)),
    "DIGAMMA": (lambda u: mp.digamma(y := mp.exp(u)) * y / (y - DIGAMMA_ROOT), (0, 2.31), (0, 2.31)),
    "I0E_NEAR": (lambda v: scaled_bessel(0, 4 / v - 4), (0.25, 1), (0.25, 1)),
    "I1E_NEAR": (lambda v: scaled_bessel(1, x := 4 / v - 4) / (x * v), (0.25, 1), (0.25, 1)),
    "I0E_FAR": (lambda v: scaled_bessel(0, x := 4 / v - 4) * mp.sqrt(x), (0, 0.25), (0, 0.25)),
    "I1E_FAR": (lambda v: scaled_bessel(1, x := 4 / v - 4) * mp.sqrt(x), (0, 0.25), (0, 0.25)),
}


def polynomial(function: Function, middle: Any, radius: Any, tolerance: Any) -> list[Any]:
    """In (x - middle) / radius, lowest degree first: Chebyshev's series, cut where the rest is within the tolerance."""
    count = 64
    angles = [mp.pi * (k + mp.mpf(0.5)) / count for k in range(count)]
    values = [function(middle + radius * mp.cos(angle)) for angle in angles]
    series = [mp.fdot(values, [mp.cos(n * a) for a in angles]) * (2 if n else 1) / count for n in range(count)]
    terms = next(n for n in range(count) if sum(map(abs, series[n:])) < tolerance * min(map(abs, values)))
    total, current, previous = [mp.mpf(0)] * terms, [1] + [0] * terms, [0, 1] + [0] * terms
    for weight in series[:terms]:
        total = [sum_ + weight * c for sum_, c in zip(total, current)]
        current, previous = [2 * c - p for c, p in zip([0, *current[:-1]], previous)], current
    return total


def main() -> None:
    print("/* fit_coefficients.py writes this file, and says what each polynomial approximates. */")
    print("#ifndef OPS_COMPOSITES_COEFFICIENTS_H\n#define OPS_COMPOSITES_COEFFICIENTS_H\n")
    print("/* A polynomial in (x - middle) / radius, lowest degree first. Each pair has float32's and float64's. */")
    print("typedef struct fit {\n    double middle, radius;\n    int count;\n    const double *coefficients;\n} fit;\n")
    print(f"#define DIGAMMA_ROOT {float(DIGAMMA_ROOT)!r}\n")
    for name, (function, *ranges) in FITS.items():
        fits = []
        for (low, high), (precision, tolerance) in zip(ranges, TOLERANCES.items()):
            middle, radius = round((low + high) / 2 * 64) / 64, (high - low) / 2
            radius += abs(middle - (low + high) / 2)
            found = polynomial(function, mp.mpf(middle), mp.mpf(radius), tolerance)
            numbers = ", ".join(mp.nstr(c, 10 if precision == "single" else 18) for c in found)
            print(f"static const double {name}_{precision.upper()}[] = {{{numbers}}};")
            fits.append(f"{{{middle!r}, {radius!r}, {len(found)}, {name}_{precision.upper()}}}")
        print(f"static const fit {name}[] = {{{', '.join(fits)}}};\n")
    print("#endif")


if __name__ == "__main__":
    main()
