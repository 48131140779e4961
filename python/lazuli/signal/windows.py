"""The windows of torch.signal.windows. Each is symmetric unless `sym=False`, and takes a factory's options."""

from collections.abc import Sequence
from typing import Any

from lazuli import _native
from lazuli._native import Tensor


def bartlett(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    return _native.bartlett_window(M, not sym, **options)


def blackman(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    return _native.blackman_window(M, not sym, **options)


def cosine(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    return _native.cosine_window(M, not sym, **options)


def exponential(M: int, *, center: float | None = None, tau: float = 1.0, sym: bool = True, **options: Any) -> Tensor:
    if sym and center is not None:
        raise ValueError("exponential: a symmetric window takes no center")
    return _native.exponential_window(M, not sym, center, tau, **options)


def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Any) -> Tensor:
    return _native.gaussian_window(M, not sym, std, **options)


def general_cosine(
    M: int, *, a: Sequence[float], sym: bool = True, device: str | None = None, **options: Any
) -> Tensor:
    if not a:
        raise ValueError("general_cosine: it needs at least one coefficient")
    return _native.general_cosine_window(
        _native.tensor(a, dtype=options.get("dtype"), device=device), M, not sym, **options
    )


def general_hamming(M: int, *, alpha: float = 0.54, sym: bool = True, **options: Any) -> Tensor:
    return _native.hamming_window(M, not sym, alpha, 1 - alpha, **options)


def hamming(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    return _native.hamming_window(M, not sym, **options)


def hann(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    return _native.hann_window(M, not sym, **options)


def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Any) -> Tensor:
    if beta < 0:
        raise ValueError(f"kaiser: beta must not be negative, but is {beta}")
    return _native.kaiser_window(M, not sym, beta, **options)


def nuttall(M: int, *, sym: bool = True, **options: Any) -> Tensor:
    return general_cosine(M, a=[0.3635819, 0.4891775, 0.1365995, 0.0106411], sym=sym, **options)
