"""Loops beside XLA's scan and while_loop. Both run the same function, compiled, and their results must agree."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from measure import PEER_TUNING, best_time, geometric_mean

Workload = tuple[Callable[..., Any], list[np.ndarray]]
RANDOM = np.random.default_rng(0)


def normal(*shape: int, scale: float = 1, dtype: str = "float32") -> np.ndarray:
    return (scale * RANDOM.standard_normal(shape)).astype(dtype)


def rnn_gradient(t: Any, steps: int, batch: int, width: int) -> Workload:
    def loss(weights: Any, xs: Any) -> Any:
        def step(h: Any, x: Any) -> Any:
            h = t.tanh(x @ weights[0] + h @ weights[1] + weights[2])
            return h, h

        return (t.scan(step, t.zeros_like(xs[0]), xs)[1] ** 2).mean()

    matrices = [normal(width, width, scale=0.7 / width**0.5) for _ in range(2)]
    return lambda *args: t.grad(loss)(args[:3], args[3]), [*matrices, normal(width), normal(steps, batch, width)]


def kalman_filter(t: Any, steps: int) -> Workload:
    """Tracks a position and a velocity in the plane."""

    def run(moves: Any, sees: Any, drift: Any, noise: Any, readings: Any) -> Any:
        def step(state: Any, reading: Any) -> Any:
            x, p = moves @ state[0], moves @ state[1] @ moves.T + drift
            s = sees @ p @ sees.T + noise
            adjugate = t.stack([t.stack([s[1, 1], -s[0, 1]]), t.stack([-s[1, 0], s[0, 0]])])
            gain = p @ sees.T @ (adjugate / (s[0, 0] * s[1, 1] - s[0, 1] * s[1, 0]))
            x = x + gain @ (reading - sees @ x)
            return (x, p - gain @ sees @ p), x

        return t.scan(step, (t.zeros_like(drift[0]), drift), readings)[1]

    moves = np.eye(4) + 0.1 * np.eye(4, k=2)
    return run, [moves, np.eye(2, 4), 0.01 * np.eye(4), 0.5 * np.eye(2), normal(steps, 2, dtype="float64").cumsum(0)]


def runge_kutta(slope: Any, y: Any, h: Any) -> Any:
    def ahead(k: Any, part: float) -> Any:
        return slope(*[a + h * part * b for a, b in zip(y, k)])

    k1 = slope(*y)
    k2 = ahead(k1, 0.5)
    k3 = ahead(k2, 0.5)
    return tuple([a + h / 6 * (b + 2 * c + 2 * d + e) for a, b, c, d, e in zip(y, k1, k2, k3, ahead(k3, 1))])


def van_der_pol(x: Any, v: Any) -> Any:
    return v, 2 * (1 - x * x) * v - x


def fixed_steps(t: Any, steps: int, systems: int) -> Workload:
    def run(x: Any, v: Any) -> Any:
        return t.scan(lambda y, _: (runge_kutta(van_der_pol, y, 1e-3), None), (x, v), None, length=steps)[0]

    return run, [normal(systems, dtype="float64") for _ in range(2)]


def adaptive_steps(t: Any, end: float) -> Workload:
    """Doubles each step to estimate its error."""

    def attempt(now: Any, h: Any, x: Any, v: Any) -> Any:
        coarse = runge_kutta(van_der_pol, (x, v), h)
        fine = runge_kutta(van_der_pol, runge_kutta(van_der_pol, (x, v), h / 2), h / 2)
        is_good = abs(fine[0] - coarse[0]) + abs(fine[1] - coarse[1]) < 1e-9
        now, x, v = (t.where(is_good, new, old) for new, old in zip((now + h, *fine), (now, x, v)))
        return now, t.minimum(t.where(is_good, h * 1.1, h * 0.5), end - now), x, v

    def run(*state: Any) -> Any:
        return t.while_loop(lambda now, *_: now < end - 1e-9, attempt, state)[2:]

    return run, [np.array(value) for value in (0.0, 0.01, 2.0, 0.0)]


def conjugate_gradients(t: Any, multiply: Any, b: Any) -> Any:
    def step(x: Any, r: Any, p: Any, size: Any) -> Any:
        image = multiply(p)
        length = size / (p * image).sum()
        r = r - length * image
        new_size = (r * r).sum()
        return x + length * p, r, r + new_size / size * p, new_size

    size = (b * b).sum()
    return t.while_loop(lambda x, r, p, now: now > 1e-20 * size, step, (t.zeros_like(b), b, b, size))[0]


def dense_system(t: Any, size: int) -> Workload:
    half = normal(size, size, dtype="float64")
    matrix = half @ half.T / size + 0.01 * np.eye(size)
    return lambda a, b: conjugate_gradients(t, lambda p: a @ p, b), [matrix, normal(size, dtype="float64")]


def poisson(t: Any, side: int) -> Workload:
    def laplacian(p: Any) -> Any:
        wide = t.pad(p)
        return 4 * p - wide[:-2, 1:-1] - wide[2:, 1:-1] - wide[1:-1, :-2] - wide[1:-1, 2:]

    return lambda b: conjugate_gradients(t, laplacian, b), [normal(side, side, dtype="float64")]


WORKLOADS: dict[str, Callable[[Any], Workload]] = {
    "RNN gradient, 1000 steps of 1 x 32": lambda t: rnn_gradient(t, 1000, 1, 32),
    "RNN gradient, 200 steps of 32 x 128": lambda t: rnn_gradient(t, 200, 32, 128),
    "Kalman filter, 10,000 steps": lambda t: kalman_filter(t, 10_000),
    "Runge-Kutta, 2000 steps of 256 systems": lambda t: fixed_steps(t, 2000, 256),
    "Runge-Kutta, adaptive, one system": lambda t: adaptive_steps(t, 100),
    "conjugate gradients, dense, 256": lambda t: dense_system(t, 256),
    "conjugate gradients, Poisson, 128 x 128": lambda t: poisson(t, 128),
}


def on_lazuli() -> Any:
    import lazuli as lz

    shared = {name: getattr(lz, name) for name in "scan while_loop tanh zeros_like stack where minimum".split()}
    pad = lz.nn.functional.pad
    return SimpleNamespace(
        **shared, grad=lz.func.grad, pad=lambda p: pad(p, (1,) * 4), compile=lz.compile, array=lz.tensor, wait=id
    )


def on_xla() -> Any:
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    shared = {name: getattr(jnp, name) for name in "tanh zeros_like stack where minimum array".split()}
    return SimpleNamespace(
        **shared,
        scan=jax.lax.scan,
        while_loop=lambda test, body, state: jax.lax.while_loop(lambda s: test(*s), lambda s: body(*s), state),
        grad=jax.grad,
        pad=lambda p: jnp.pad(p, 1),
        compile=jax.jit,
        wait=jax.block_until_ready,
    )


def run_to_the_end(t: Any, compiled: Any, args: list[Any]) -> None:
    t.wait(compiled(*args))


def measure(side: str, words: str, seconds: float) -> dict[str, Any]:
    t, found = on_lazuli() if side == "lazuli" else on_xla(), {}
    for name, make in WORKLOADS.items():
        function, arrays = make(t)
        if words not in name:
            continue
        compiled, args = t.compile(function), [t.array(array) for array in arrays]
        start = time.perf_counter()
        results = t.wait(compiled(*args)), compiled(*args)
        first = time.perf_counter() - start
        leaves = results[1] if isinstance(results[1], tuple) else [results[1]]
        size = sum(float(np.abs(np.asarray(leaf)).sum()) for leaf in leaves)
        found[name] = first, best_time(partial(run_to_the_end, t, compiled, args), seconds), size
    return found


def first_long_scan() -> float:
    import lazuli as lz

    xs = lz.tensor(normal(100_000, 8))
    start = time.perf_counter()
    lz.scan(lambda h, x: ((0.9 * h + x).tanh(), None), lz.zeros(8), xs)[0].tolist()
    return time.perf_counter() - start


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-k", default="", metavar="WORDS", help="only the workloads whose names have these")
    parser.add_argument("--seconds", type=float, default=0.5, help="for each measurement, after as long a warm-up")
    parser.add_argument("--side", choices=("lazuli", "XLA"), help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.side:
        print(json.dumps(measure(options.side, options.k, options.seconds)))
        return 0
    command = [sys.executable, __file__, "-k", options.k, f"--seconds={options.seconds}", "--side"]
    ours = json.loads(subprocess.check_output([*command, "lazuli"]))
    theirs = json.loads(subprocess.check_output([*command, "XLA"], env=os.environ | PEER_TUNING))
    print(f"{'milliseconds':42}{'lazuli':>9}{'XLA':>9}{'lead':>7}   first two calls: lazuli, XLA")
    for name, (first, best, size) in ours.items():
        peer = theirs[name]
        if not np.isclose(size, peer[2], rtol=1e-3):
            sys.exit(f"{name}: the results differ, with sizes {size} and {peer[2]}")
        starts = f"{first * 1e3:27.0f}{peer[0] * 1e3:5.0f}"
        print(f"{name:42}{best * 1e3:9.3f}{peer[1] * 1e3:9.3f}{peer[1] / best:7.2f}{starts}")
    print(f"geometric mean of the leads: {geometric_mean([theirs[name][1] / ours[name][1] for name in ours]):.2f}")
    print(f"a scan of 100,000 steps of 8 elements gives its first result in {first_long_scan() * 1e3:.0f} ms")
    return 0


if __name__ == "__main__":
    sys.exit(main())
