"""GGUF files as the gguf package writes them, and its quantized types as that package reads them."""

import os
import struct
import subprocess
import sys

import gguf
import lazuli
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

QUANTIZED = ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"]
PLAIN = ["F32", "F16", "BF16"]

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def random_rows(name, *leading):
    """Three blocks a row of any bytes, so that scales are also subnormal, infinite and NaN."""
    block_bytes = gguf.GGML_QUANT_SIZES[Type[name]][1]
    return np.random.default_rng(0).integers(0, 256, (*leading, 3 * block_bytes), "uint8")


def write(path, tensors, describe=lambda writer: None, **options):
    writer = gguf.GGUFWriter(path, "llama", **options)
    describe(writer)
    for name, rows in tensors.items():
        writer.add_tensor(name, rows, raw_dtype=Type[name])
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def assert_same_bits(found, expected):
    found, expected = (np.where(np.isnan(x), np.nan, x).view("uint32") for x in (found.float().numpy(), expected))
    np.testing.assert_array_equal(found, expected, strict=True)


def test_every_type_equals_the_gguf_packages(tmp_path):
    tensors = {name: random_rows(name, 2, 50) for name in QUANTIZED + PLAIN}
    loaded = lazuli.load_gguf(write(tmp_path / "a.gguf", tensors, lambda writer: writer.add_custom_alignment(256)))
    assert [str(loaded[name].dtype) for name in PLAIN] == ["lazuli.float32", "lazuli.float16", "lazuli.bfloat16"]
    for name, rows in tensors.items():
        assert_same_bits(loaded[name], gguf.dequantize(rows, Type[name]))


def test_compiled_kernels_give_the_same():
    command = [sys.executable, "-m", "pytest", "-qx", __file__, "-k", "every_type_equals"]
    subprocess.run(command, env=os.environ | {"LAZULI_JIT": "always"}, check=True)


@pytest.mark.parametrize("name", QUANTIZED)
def test_the_parts_make_the_values(name):
    rows, length = random_rows(name, 40), 16 if name == "Q6_K" else 32
    expected = gguf.dequantize(rows, Type[name]).reshape(40, -1, length)
    integers, scales, offsets = lazuli.unpack_blocks(lazuli.tensor(rows), name)
    assert (integers.dtype, integers.shape) == (lazuli.int8, expected.shape)
    assert (scales.dtype, scales.shape) == (lazuli.float32, (*expected.shape[:2], 1))
    assert (offsets is None) == (name in ("Q8_0", "Q4_0", "Q5_0", "Q6_K"))
    assert_same_bits(integers * scales if offsets is None else integers * scales + offsets, expected)


@pytest.mark.parametrize("name", QUANTIZED)
def test_dequantizing_is_lazy_and_fused_and_takes_any_rows(name):
    rows = random_rows(name, 40)
    stored, expected = lazuli.tensor(rows), gguf.dequantize(rows, Type[name])
    lazuli.sync()
    before = lazuli.counters()
    values = lazuli.dequantize_blocks(stored, name)
    assert lazuli.counters()["kernels"] == before["kernels"]
    assert_same_bits(values, expected)
    assert lazuli.counters()["bytes_written"] - before["bytes_written"] < 1.2 * expected.nbytes

    look_up = lazuli.compile(lambda tokens: lazuli.dequantize_blocks(stored[tokens], name))
    assert_same_bits(look_up(lazuli.tensor([7, 0, 7])), expected[[7, 0, 7]])
    assert_same_bits(lazuli.vmap(lambda row: lazuli.dequantize_blocks(row, name))(stored), expected)
    assert lazuli.dequantize_blocks(stored[:0], name).shape == expected[:0].shape


def test_other_types_are_refused_by_name(tmp_path):
    others = [t.name for t in Type if gguf.GGML_QUANT_SIZES[t][0] > 1 and t.name not in [*QUANTIZED, "Q8_1"]]
    tensors = {name: random_rows(name, 2) for name in [*others, "Q8_0"]}
    with lazuli.Archive(write(tmp_path / "a.gguf", tensors)) as archive:
        for name in others:
            with pytest.raises(NotImplementedError, match=f"is {name}, a GGUF type that Lazuli lacks"):
                archive[name]
        for name, rows in tensors.items():
            assert archive.stored_type(name) == name
            np.testing.assert_array_equal(archive.stored_bytes(name).numpy(), rows, strict=True)
    with pytest.warns(UserWarning, match="left out"):
        assert list(lazuli.load_gguf(tmp_path / "a.gguf")) == ["Q8_0"]


def test_bad_blocks_are_refused():
    rows = lazuli.zeros(2, 18, dtype=lazuli.uint8)
    for f in lazuli.unpack_blocks, lazuli.dequantize_blocks:
        for arguments, words in [
            ((rows, "Q4"), "no type 'Q4'"),
            ((rows, "IQ4_NL"), "cannot unpack IQ4_NL"),
            ((rows, "Q8_0"), "whole blocks of 34 bytes"),
            ((rows.float(), "Q4_0"), "needs uint8"),
        ]:
            with pytest.raises(RuntimeError, match=words):
                f(*arguments)
    with pytest.raises(RuntimeError, match="F16 is not quantized"):
        lazuli.unpack_blocks(rows, "F16")


def test_metadata_keeps_its_types(tmp_path):
    scalars = {f"uint{bits}": 2**bits - 1 for bits in (8, 16, 32, 64)} | {"float32": 0.5, "float64": 0.1}
    scalars |= {f"int{bits}": -(2 ** (bits - 1)) for bits in (8, 16, 32, 64)} | {"bool": True, "string": "é\0" * 30000}
    arrays = {"tokens": [f"Ġ{i}" for i in range(20000)], "scores": [0.25, -1.0], "nested": [[1, 2], [3]]}

    def describe(writer):
        for name, value in scalars.items():
            getattr(writer, f"add_{name}")(name, value)
        for name, value in arrays.items():
            writer.add_array(name, value)
        writer.add_array("raw", [b"\xff"])

    found = lazuli.Archive(write(tmp_path / "a.gguf", {}, describe)).metadata
    assert found.pop("raw")[0].encode(errors="surrogateescape") == b"\xff"
    assert repr(found) == repr({"general.architecture": "llama"} | scalars | arrays)


def string(text):
    return struct.pack("<Q", len(text)) + text


def tensor(name=b"x", shape=(32,), code=0, offset=0):
    return string(name) + struct.pack(f"<I{len(shape)}QIQ", len(shape), *shape, code, offset)


def header(tensors=(), fields=(), version=3):
    return b"GGUF" + struct.pack("<IQQ", version, len(tensors), len(fields)) + b"".join([*fields, *tensors])


ALIGNMENT = string(b"general.alignment") + struct.pack("<II", 4, 0)
BROKEN = {
    "version is 1": header(version=1),
    "big-endian": header(version=3 << 24),
    "limit of 134217728 bytes": header(fields=[struct.pack("<Q", 2**63)]),
    "cut short": header([tensor(shape=(2**40,))]),
    "more than 8388608 items": header(fields=[string(b"k") + struct.pack("<IIQ", 9, 0, 2**30)]),
    "nests more than 8": header(fields=[string(b"k") + struct.pack("<I", 9) + struct.pack("<IQ", 9, 1) * 20]),
    "13 is no type of metadata": header(fields=[string(b"k") + struct.pack("<I", 13)]),
    "not a power of two": header(fields=[ALIGNMENT]),
    "'x' twice": header([tensor(), tensor(offset=128)]),
    "overlaps": header([tensor(), tensor(b"y", offset=32)]),
    "bad offset": header([tensor(offset=4)]),
    "not whole Q4_0 blocks": header([tensor(shape=(16, 2), code=2)]),
    "more than 16 dimensions": header([tensor(shape=[1] * 17)]),
    "elements": header([tensor(shape=(2**63, 2))]),
    "zero byte": header([tensor(b"x\0")]),
    "is type 99": header([tensor(code=99)]),
}


@pytest.mark.parametrize("words", BROKEN)
def test_a_broken_file_is_explained(tmp_path, words):
    (tmp_path / "a.gguf").write_bytes(BROKEN[words] + bytes(400))
    with pytest.raises((ValueError, RuntimeError), match=words):
        lazuli.Archive(tmp_path / "a.gguf")["x"]
