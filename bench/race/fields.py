"""Workloads from fields other than deep learning's usual ones, with odd sizes, short last axes, f64 and bf16."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.random import Generator
from workloads import dense_layer, normal, weight, workload

if TYPE_CHECKING:
    from workloads import Forms, Library, Tensor, Tensors

# Whatever runner loads this file must find the on_jax.py beside it, which has the ops used here.
sys.path.insert(0, str(Path(__file__).parent))


def uniform(t: Library, r: Generator, low: float, high: float, *shape: int, dtype: str = "float32") -> Tensor:
    return t.tensor(r.uniform(low, high, shape).astype(dtype))


@workload("fields", side=67)
def acoustic_wave(t: Library, r: Generator, side: int) -> Forms:
    """Two leapfrog steps of the 3-D wave equation through an uneven medium, in place and in float64."""
    speed = uniform(t, r, 0.1, 0.3, side - 2, side - 2, side - 2, dtype="float64")

    def advance(old: Tensor, u: Tensor) -> None:
        centre = u[1:-1, 1:-1, 1:-1]
        around = u[:-2, 1:-1, 1:-1] + u[2:, 1:-1, 1:-1] + u[1:-1, :-2, 1:-1] + u[1:-1, 2:, 1:-1]
        laplacian = around + u[1:-1, 1:-1, :-2] + u[1:-1, 1:-1, 2:] - 6 * centre
        old[1:-1, 1:-1, 1:-1] = 2 * centre - old[1:-1, 1:-1, 1:-1] + speed * speed * laplacian

    def step(previous: Tensor, current: Tensor) -> Tensors:
        advance(previous, current)
        advance(current, previous)
        return previous, current

    return {"plain": (step, [tuple(normal(t, r, side, side, side, dtype="float64") for _ in range(2))])}


@workload("fields", rows=201, columns=403)
def lattice_boltzmann(t: Library, r: Generator, rows: int, columns: int) -> Forms:
    """One D2Q9 step of a fluid: collide, then stream each of the nine populations to its neighbour."""
    moves = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]
    directions = t.tensor(np.array(moves, "float32"))
    weights = t.tensor(np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4, "float32"))

    def step(f: Tensor) -> Tensor:
        density = f.sum(-1, keepdim=True)
        velocity = f @ directions / density
        along = 3 * (velocity @ directions.t())
        speed = (velocity * velocity).sum(-1, keepdim=True)
        f = f + 1.7 * (weights * density * (1 + along + 0.5 * along * along - 1.5 * speed) - f)
        arrivals = [f[1 - y : rows - 1 - y, 1 - x : columns - 1 - x, i] for i, (x, y) in enumerate(moves)]
        return t.stack(arrivals, -1)

    return {"plain": (step, [(uniform(t, r, 0.05, 0.2, rows, columns, 9),)])}


@workload("fields", options=100_003)
def black_scholes(t: Library, r: Generator, options: int) -> Forms:
    """Call and put prices of a book of options, in float64."""

    def cumulative_normal(x: Tensor) -> Tensor:
        return 0.5 * (1 + t.erf(x * 0.5**0.5))

    def step(spot: Tensor, strike: Tensor, years: Tensor, volatility: Tensor) -> Tensors:
        spread, discounted = volatility * t.sqrt(years), strike * t.exp(-0.03 * years)
        d1 = (t.log(spot / strike) + (0.03 + 0.5 * volatility**2) * years) / spread
        call = spot * cumulative_normal(d1) - discounted * cumulative_normal(d1 - spread)
        return call, call - spot + discounted

    ranges = (50, 150), (50, 150), (0.1, 3), (0.1, 0.6)
    return {"plain": (step, [tuple(uniform(t, r, low, high, options, dtype="float64") for low, high in ranges)])}


@workload("fields", paths=10_007, days=63)
def asian_option(t: Library, r: Generator, paths: int, days: int) -> Forms:
    """Monte Carlo prices of an option on the average price, at eleven strikes."""
    strikes = t.tensor(np.linspace(80, 120, 11, dtype="float32"))

    def step(shocks: Tensor) -> Tensor:
        prices = 100 * t.exp(t.cumsum((0.03 - 0.5 * 0.2**2) / 252 + 0.2 / 252**0.5 * shocks, 1))
        return t.relu(prices.mean(1, keepdim=True) - strikes).mean(0)

    return {"plain": (step, [(normal(t, r, paths, days),)])}


@workload("fields", samples=80_017)
def mel_spectrogram(t: Library, r: Generator, samples: int) -> Forms:
    """Five seconds of speech to log band energies: pre-emphasis, overlapping windows, DFT and filter bank."""
    angles = 2 * np.pi * np.outer(np.arange(400), np.arange(201)) / 400
    window, cosines, sines = (t.tensor(a.astype("float32")) for a in (np.hanning(400), np.cos(angles), np.sin(angles)))
    bands = uniform(t, r, 0, 0.05, 201, 40)

    def step(signal: Tensor) -> Tensor:
        frames = (signal[1:] - 0.97 * signal[:-1]).unfold(0, 400, 160) * window
        return t.log(((frames @ cosines) ** 2 + (frames @ sines) ** 2) @ bands + 1e-6)

    return {"plain": (step, [(normal(t, r, samples),)])}


@workload("fields", rows=481, columns=643)
def harris_corners(t: Library, r: Generator, rows: int, columns: int) -> Forms:
    """The corner response of an RGB image: grey, Sobel gradients, 3x3 sums and a determinant."""
    luma = t.tensor(np.array([0.299, 0.587, 0.114], "float32") / 255)

    def box(x: Tensor) -> Tensor:
        x = x[:-2] + x[1:-1] + x[2:]
        return x[:, :-2] + x[:, 1:-1] + x[:, 2:]

    def step(image: Tensor) -> Tensor:
        grey = (image.to(t.float32) * luma).sum(-1)
        across, down = grey[:, 2:] - grey[:, :-2], grey[2:] - grey[:-2]
        dx, dy = across[:-2] + 2 * across[1:-1] + across[2:], down[:, :-2] + 2 * down[:, 1:-1] + down[:, 2:]
        xx, yy, xy = box(dx * dx), box(dy * dy), box(dx * dy)
        return xx * yy - xy * xy - 0.04 * (xx + yy) ** 2

    return {"plain": (step, [(t.tensor(r.integers(0, 256, (rows, columns, 3), dtype="uint8")),)])}


@workload("fields", batch=7, hidden=150, steps=21)
def lstm(t: Library, r: Generator, batch: int, hidden: int, steps: int) -> Forms:
    """A recurrent network over a short sequence of sensor readings."""
    F = t.nn.functional
    incoming, recurrent = dense_layer(t, r, 19, 4 * hidden), weight(t, r, 4 * hidden, hidden, scale=hidden**-0.5)

    def step(readings: Tensor, h: Tensor, c: Tensor) -> Tensors:
        for x in F.linear(readings, *incoming).unbind(0):
            admit, forget, candidate, emit = (x + F.linear(h, recurrent)).chunk(4, -1)
            c = t.sigmoid(forget) * c + t.sigmoid(admit) * t.tanh(candidate)
            h = t.sigmoid(emit) * t.tanh(c)
        return h, c

    return {
        "plain": (step, [(normal(t, r, steps, batch, 19), normal(t, r, batch, hidden), normal(t, r, batch, hidden))])
    }


@workload("fields", points=30_011, clusters=13)
def kmeans(t: Library, r: Generator, points: int, clusters: int) -> Forms:
    """One step of Lloyd's algorithm on five features."""
    labels = t.tensor(np.arange(clusters))

    def step(x: Tensor, centres: Tensor) -> Tensor:
        nearest = ((x.unsqueeze(1) - centres) ** 2).sum(-1).argmin(1)
        members = t.eq(nearest.unsqueeze(1), labels).to(t.float32)
        return members.t() @ x / members.sum(0).clamp(min=1.0).unsqueeze(1)

    # The clusters lie well apart, so that no rounding moves a point from one to another.
    centres = 10 * r.standard_normal((clusters, 5))
    x = centres[r.integers(0, clusters, points)] + 0.3 * r.standard_normal((points, 5))
    return {"plain": (step, [(t.tensor(x.astype("float32")), t.tensor(centres.astype("float32")))])}


@workload("fields", hidden=333)
def adamw(t: Library, r: Generator, hidden: int) -> Forms:
    """Clips bfloat16 gradients by their global norm, then updates six float32 parameters and their moments in place."""
    shapes = (1001, hidden), (hidden,), (hidden, hidden), (hidden,), (hidden, 37), (37,)

    def step(*arguments: Tensor) -> Tensors:
        gradients, state = [g.to(t.float32) for g in arguments[:6]], arguments[6:]
        scale = t.rsqrt(sum((g * g).sum() for g in gradients)).clamp(max=1.0)
        for g, w, mean, variance in zip(gradients, state[:6], state[6:12], state[12:]):
            g = g * scale
            mean.mul_(0.9).add_(0.1 * g)
            variance.mul_(0.999).add_(0.001 * g * g)
            w.mul_(1 - 1e-5).sub_(1e-3 * mean / (t.sqrt(variance) + 1e-8))
        return state

    gradients = [normal(t, r, *shape).to(t.bfloat16) for shape in shapes]
    state = [uniform(t, r, 0.1, 1, *shape) for shape in shapes * 3]
    return {"plain": (step, [(*gradients, *state)])}


@workload("fields", users=509, history=47)
def recommender(t: Library, r: Generator, users: int, history: int) -> Forms:
    """Weighs each user's history from a bfloat16 table of items, and scores nineteen candidates against it."""
    F = t.nn.functional
    items = normal(t, r, 50_021, 72).to(t.bfloat16)

    def step(seen: Tensor, recency: Tensor, candidates: Tensor) -> Tensor:
        taste = (F.embedding(seen, items).to(t.float32) * recency.unsqueeze(-1)).mean(1)
        return t.sigmoid((F.embedding(candidates, items).to(t.float32) * taste.unsqueeze(1)).sum(-1))

    seen, candidates = (t.tensor(r.integers(0, 50_021, (users, count))) for count in (history, 19))
    return {"plain": (step, [(seen, uniform(t, r, 0, 1, users, history), candidates)])}
