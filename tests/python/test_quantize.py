"""Quantizing by tensor and by channel against PyTorch, and by block against the gguf package."""

import os
import subprocess
import sys

import gguf
import lazuli
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type

BLOCK_TYPES = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1"]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::UserWarning")


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, "float32")


def assert_same(found, expected):
    np.testing.assert_array_equal(found.numpy(), np.asarray(expected), strict=True)


@pytest.mark.parametrize("name, zero_point", [("int8", -3), ("uint8", 131), ("int32", 1000)])
@pytest.mark.parametrize("scale", [0.25, 0.013])
def test_by_tensor_equals_pytorch(name, zero_point, scale):
    x = np.concatenate([normal(5000) * 100, np.arange(-300, 300, 0.5, "float32")]) * np.float32(scale)
    expected = torch.quantize_per_tensor(torch.tensor(x), scale, zero_point, getattr(torch, f"q{name}"))
    found = lazuli.quantize_per_tensor(lazuli.tensor(x), scale, zero_point, getattr(lazuli, name))
    assert_same(found, expected.int_repr())
    assert_same(lazuli.dequantize_per_tensor(found, scale, zero_point), expected.dequantize())


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_by_channel_equals_pytorch(axis):
    x = normal(5, 6, 70) * 3
    scales, zero_points = np.linspace(0.01, 0.1, x.shape[axis], dtype="float32"), np.arange(x.shape[axis]) - 4
    expected = torch.quantize_per_channel(*map(torch.tensor, (x, scales, zero_points)), axis % 3, torch.qint8)
    parameters = lazuli.tensor(scales), lazuli.tensor(zero_points), axis
    found = lazuli.quantize_per_channel(lazuli.tensor(x), *parameters, lazuli.int8)
    assert_same(found, expected.int_repr())
    assert_same(lazuli.dequantize_per_channel(found, *parameters), expected.dequantize())


@pytest.mark.parametrize("name", ["int8", "uint8", "int16", "uint16", "int32"])
def test_ties_go_to_even_and_extremes_saturate(name):
    x, limits = lazuli.tensor([0.5, 1.5, 2.5, -2.5, 3e9, -3e9, np.inf, -np.inf, np.nan]), np.iinfo(name)
    found = lazuli.quantize_per_tensor(x, 1, 7, getattr(lazuli, name))
    assert_same(found, np.array([7, 9, 9, 5, *[limits.max, limits.min] * 2, 7], name))
    assert lazuli.dequantize_per_tensor(found[4:6], 1, 7).tolist() == [
        np.float32(limits.max - 7),
        np.float32(limits.min - 7),
    ]


def test_a_round_trip_is_one_kernel_whose_scale_is_free():
    x = lazuli.tensor(normal(40, 50))
    round_trip = lazuli.compile(lambda s: lazuli.dequantize_per_tensor(lazuli.quantize_per_tensor(x, s), s))
    round_trip(0.5)
    before = lazuli.counters()
    assert_same(round_trip(0.25), np.round(normal(40, 50) * 4) / 4 + np.float32(0))
    assert [lazuli.counters()[name] - before[name] for name in ("kernels", "traces")] == [1, 0]


def awkward_rows():
    """Ordinary blocks, ones with few distinct values and so many ties, and ones at the ends of the range."""
    x = normal(400, 96)
    coarse = torch.tensor(x).bfloat16().float().numpy()
    edges = [np.full((1, 96), value, "float32") for value in (0, -0.0, 1, -3)]
    scaled = [x[:4] * np.float32(factor) for factor in (1e-42, 1e-38, 1e-7, 1e6, 1e30)]
    return np.concatenate([x, coarse, np.round(x * 4) / 3 + np.float32(5), np.round(x * 3 + 20), *edges, *scaled])


@pytest.mark.parametrize("name", [*BLOCK_TYPES, "F32", "F16", "BF16"])
def test_blocks_equal_the_gguf_packages(name):
    x = awkward_rows()
    assert_same(lazuli.quantize_blocks(lazuli.tensor(x), name), gguf.quantize(x, Type[name]).view("uint8"))


def test_compiled_kernels_make_the_same_blocks():
    command = [sys.executable, "-m", "pytest", "-qx", __file__, "-k", "blocks_equal"]
    subprocess.run(command, env=os.environ | {"LAZULI_JIT": "always"}, check=True)


@pytest.mark.parametrize("name", BLOCK_TYPES)
def test_blocks_take_any_layout_and_dtype(name):
    x = lazuli.tensor(normal(64, 3, 2)).bfloat16().permute(2, 1, 0)
    expected = gguf.quantize(x.float().numpy(), Type[name])
    assert_same(lazuli.quantize_blocks(x, name), expected)
    assert_same(lazuli.vmap(lambda rows: lazuli.quantize_blocks(rows, name))(x), expected)
    assert_same(lazuli.quantize_blocks(x[:0], name), expected[:0])
    restored = lazuli.dequantize_blocks(lazuli.quantize_blocks(x, name), name)
    assert (restored - x).abs().max() < 8 / 2 ** int(name[1])


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda x: lazuli.quantize_blocks(x, "Q4"), "no type 'Q4'"),
        (lambda x: lazuli.quantize_blocks(x, "Q4_K"), "cannot make Q4_K"),
        (lambda x: lazuli.quantize_blocks(x[:, 1:], "Q4_0"), "whole blocks of 32"),
        (lambda x: lazuli.quantize_blocks(x.int(), "Q4_0"), "int32"),
        (lambda x: lazuli.quantize_per_tensor(x.int(), 0.1), "int32"),
        (lambda x: lazuli.quantize_per_tensor(x, 0.1, 0, lazuli.float16), "must be int8"),
        (lambda x: lazuli.quantize_per_tensor(x, 0.1, 0.5), "zero point must be an integer"),
        (lambda x: lazuli.quantize_per_tensor(x, x[0]), "scale must be 0-d"),
        (lambda x: lazuli.quantize_per_channel(x, x[0]), "one scale for each channel"),
        (lambda x: lazuli.quantize_per_channel(x, x[0], x[:, 0].int(), 1), "one zero point for each channel"),
        (lambda x: lazuli.quantize_per_channel(x, x[0], axis=2), "out of range"),
        (lambda x: lazuli.quantize_per_channel(x[0, 0], x[0]), "no channels"),
        (lambda x: lazuli.dequantize_per_tensor(x, 0.1), "must be int8"),
    ],
)
def test_bad_arguments_are_explained(call, words):
    with pytest.raises((RuntimeError, IndexError), match=words):
        call(lazuli.ones(2, 32))
