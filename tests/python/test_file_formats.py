"""Files that NumPy and the safetensors library write load in Lazuli, and the other way round."""

import io
import json
import os
import subprocess
import sys

import lazuli
import numpy as np
import pytest
import safetensors.torch
import torch

CODES = "b1 u1 u2 u4 u8 i1 i2 i4 i8 f2 f4 f8 c8 c16".split()
SHAPES = [(), (5,), (2, 0, 3), (2, 3, 4)]


def sample(shape, code):
    values = np.random.default_rng(0).integers(0, 100, shape) * (np.indices(shape).sum(0) % 3)
    return np.asarray(values * (1 - 0.5j) if "c" in code else values).astype(code)


@pytest.mark.parametrize("code", CODES)
def test_npy_from_numpy(tmp_path, code):
    for shape in SHAPES:
        expected = sample(shape, code)
        for version, byte_order, order in ((1, 0), "<", "C"), ((2, 0), ">", "F"), ((3, 0), "<", "F"), (None, ">", "C"):
            with open(tmp_path / "a.npy", "wb") as file:
                np.lib.format.write_array(file, expected.astype(byte_order + code, order), version)
            np.testing.assert_array_equal(lazuli.load_npy(tmp_path / "a.npy").numpy(), expected, strict=True)


@pytest.mark.parametrize("code", CODES)
def test_npy_to_numpy(tmp_path, code):
    for shape in SHAPES:
        lazuli.save_npy(lazuli.tensor(sample(shape, code)), tmp_path / "a.npy")
        np.testing.assert_array_equal(np.load(tmp_path / "a.npy"), sample(shape, code), strict=True)
        reference = io.BytesIO()
        np.save(reference, sample(shape, code))
        assert (tmp_path / "a.npy").read_bytes() == reference.getvalue()


def test_safetensors_both_ways(tmp_path):
    theirs, ours = tmp_path / "theirs.safetensors", tmp_path / "ours.safetensors"
    tensors = {f"{code} «{shape}»": torch.from_numpy(sample(shape, code)) for code in CODES[:-1] for shape in SHAPES}
    tensors["brain"] = torch.linspace(-3, 3, 7, dtype=torch.bfloat16)
    safetensors.torch.save_file(tensors, theirs, {"note": "été"})

    loaded = lazuli.load_safetensors(theirs)
    np.testing.assert_array_equal(loaded["brain"].float().numpy(), tensors["brain"].float().numpy())
    np.testing.assert_array_equal(loaded["c8 «(2, 3, 4)»"].numpy(), sample((2, 3, 4), "c8"))
    lazuli.save_safetensors(dict(sorted(loaded.items())), ours, {"note": lazuli.safetensors_metadata(theirs, "note")})

    torch.testing.assert_close(safetensors.torch.load_file(ours), tensors, rtol=0, atol=0)
    contents = ours.read_bytes()
    start = 8 + int.from_bytes(contents[:8], "little")
    header = json.loads(contents[8:start])
    assert header.pop("__metadata__") == {"note": "été"}
    assert all((start + header[name]["data_offsets"][0]) % t.itemsize == 0 for name, t in tensors.items())


def test_a_large_file_is_not_held_twice(tmp_path):
    megabytes = 200
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", "u1", (megabytes << 20,))[-1] = 7
    program = """
import lazuli
peak = lambda: int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) >> 10
before = peak()
print(lazuli.load_npy("a.npy")[-1].item(), peak() - before)
"""
    environment = os.environ | {"LAZULI_DEVICE": "cpu"}
    last, grown = map(
        int, subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=environment).split()
    )
    assert last == 7 and grown < 1.25 * megabytes
