"""Archives as other programs write them: 8-bit floats, shards, .npz, and files that are not what they should be."""

import gzip
import io
import json
import os
import pickle
import subprocess
import sys
import zipfile

import gguf
import lazuli
import numpy as np
import pytest
import safetensors.numpy
import torch

ARRAYS = {"first": np.arange(6.0).reshape(2, 3), "second": np.array([7, 2**31], "uint32"), "third": np.array(True)}


def assert_holds(tensors, arrays):
    assert list(tensors) == list(arrays)
    for name, array in arrays.items():
        np.testing.assert_array_equal(tensors[name].numpy(), array, strict=True)


def write_safetensors(path, entries, metadata=None):
    """Each entry is a dtype's name, a shape and bytes."""
    header, data = {"__metadata__": metadata}, b""
    for name, (dtype, shape, contents) in entries.items():
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [len(data), len(data := data + contents)]}
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def write_gguf(path, arrays):
    writer = gguf.GGUFWriter(path, "test")
    for name, array in arrays.items():
        writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


# ---- safetensors ----


@pytest.mark.parametrize(
    ("code", "name"),
    {"E4M3": "e4m3fn", "E5M2": "e5m2", "E4M3FNUZ": "e4m3fnuz", "E5M2FNUZ": "e5m2fnuz", "E8M0": "e8m0fnu"}.items(),
)
def test_every_8_bit_float_widens_exactly(tmp_path, code, name):
    path = write_safetensors(tmp_path / "a", {"x": (f"F8_{code}", [4, 64], bytes(range(256)))})
    found = lazuli.load_safetensors(path)["x"]
    expected = torch.arange(256).byte().view(getattr(torch, f"float8_{name}")).float().view(4, 64).numpy()
    assert found.dtype == lazuli.bfloat16
    np.testing.assert_array_equal(found.float().numpy(), expected)
    assert (np.signbit(found.float().numpy()) == np.signbit(expected))[~np.isnan(expected)].all()


def test_an_unsupported_entry_blocks_only_itself(tmp_path):
    entries = {"tiny": ("F4", [4], b"\1\2"), "deep": ("U8", [1] * 17, b"\0"), "plain": ("U8", [1], b"\3")}
    path = write_safetensors(tmp_path / "a", entries)
    with pytest.warns(UserWarning, match="2 of 3 tensors were left out.*'tiny' is F4"):
        loaded = lazuli.load_safetensors(path)
    assert_holds(loaded, {"plain": np.array([3], "uint8")})
    with pytest.raises(KeyError, match="is F4, a dtype that Lazuli lacks"):
        loaded["tiny"]
    with lazuli.Archive(path) as archive:
        assert (archive.stored_type("tiny"), archive.stored_bytes("tiny").tolist()) == ("F4", [1, 2])
        assert "tiny" in archive and archive.get("absent") is None
    with pytest.raises(ValueError, match="closed"):
        archive["plain"]


def test_metadata_may_hold_zero_bytes(tmp_path):
    metadata = {"note": "a\0b", "é": ""}
    path = write_safetensors(tmp_path / "a", {"x": ("U8", [], b"\3")}, metadata)
    assert lazuli.Archive(path).metadata == metadata
    assert lazuli.safetensors_metadata(path, "note") == "a\0b"
    assert lazuli.load_safetensors(path)["x"].item() == 3


@pytest.mark.parametrize("length", [0x280, 0x480, ord("{"), 0xFEFF, 0x88B1F])
def test_a_header_length_is_not_taken_for_a_signature(tmp_path, length):
    (tmp_path / "a").write_bytes(length.to_bytes(8, "little") + b"{}".ljust(length))
    assert lazuli.load_safetensors(tmp_path / "a") == {}


# ---- Shards ----

SHARDS = ["model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"]
WEIGHT_MAP = {"first": SHARDS[1], "second": SHARDS[0], "third": SHARDS[1]}


@pytest.fixture
def index(tmp_path):
    """As in a download cache, the shards are links to files outside the model's folder."""
    folder = tmp_path / "model [1]"
    folder.mkdir()
    for blob, shard in enumerate(SHARDS):
        safetensors.numpy.save_file({k: v for k, v in ARRAYS.items() if WEIGHT_MAP[k] == shard}, tmp_path / str(blob))
        (folder / shard).symlink_to(f"../{blob}")
    path = folder / "model.safetensors.index.json"
    path.write_text(json.dumps({"metadata": {"total_size": 57}, "weight_map": WEIGHT_MAP}, indent=2))
    return path


def test_shards_load_through_their_index_or_folder(index, monkeypatch):
    monkeypatch.chdir(index.parent)
    for path in index, index.parent, index.name, ".":
        assert_holds(lazuli.load_safetensors(path), ARRAYS)
    assert lazuli.Archive(index).metadata == {"total_size": 57}
    index.write_text("\n" + index.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert_holds(lazuli.load_safetensors(index), ARRAYS)


@pytest.mark.parametrize(
    ("shard", "error", "words"),
    [
        ("../0", ValueError, "not inside the folder"),
        ("a/../../0", ValueError, "not inside the folder"),
        ("{outside}/0", ValueError, "not inside the folder"),
        ("absent", OSError, "the shard 'absent': cannot read it"),
        (".", OSError, "not a regular file"),
        (SHARDS[1], ValueError, "has no tensor named 'second'"),
        ("model.safetensors.index.json", ValueError, "it is a JSON file, not a safetensors file"),
        (SHARDS[0] + "\0", ValueError, "not a file's name"),
    ],
)
def test_a_bad_shard_is_named(index, tmp_path, shard, error, words):
    index.write_text(json.dumps({"weight_map": {"second": shard.format(outside=tmp_path)}}))
    with pytest.raises(error, match=words):
        lazuli.Archive(index)


def test_a_bad_index_is_explained(index):
    whole = index.read_text()
    for text, words in {
        whole[:40]: "cut short",
        whole.replace('"second"', '"first"'): "line 7.*duplicate",
        whole.replace("57", "57,"): "line 4",
        '{"error": "not found"}': "no object 'weight_map'",
    }.items():
        index.write_text(text)
        with pytest.raises(ValueError, match=words):
            lazuli.Archive(index)
    index.write_text(whole)
    index.write_text(whole.ljust(2**26 + 1))
    with pytest.raises(RuntimeError, match="at most 67108864 bytes"):
        lazuli.Archive(index)


def test_a_folder_is_never_loaded_in_part(index, tmp_path):
    index.unlink()
    (index.parent / SHARDS[1]).unlink()
    with pytest.raises(OSError, match="shards such as .* but no index"):
        lazuli.Archive(index.parent)
    with pytest.raises(OSError, match="the folder has no safetensors file"):
        lazuli.Archive(tmp_path)
    (tmp_path / "0").rename(tmp_path / "a.safetensors")
    assert list(lazuli.Archive(tmp_path)) == ["second"]
    (tmp_path / "1").rename(tmp_path / "b.safetensors")
    with pytest.raises(OSError, match="has both"):
        lazuli.Archive(tmp_path)


# ---- .npz ----


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("is_zip64", [False, True])
def test_npz(tmp_path, monkeypatch, save, is_zip64):
    if is_zip64:
        monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    arrays = ARRAYS | {"é/x": np.zeros((0, 2), "f2"), "large": np.asfortranarray(np.arange(10**5).reshape(100, -1))}
    save(tmp_path / "a.npz", **arrays, swapped=np.array([1, 2], ">i2"), words=np.array(["a"]), objects=np.array([{}]))
    assert (b"PK\6\6" in (tmp_path / "a.npz").read_bytes()) == is_zip64
    with pytest.warns(UserWarning, match="2 of 8 tensors were left out.*'words'.*<U1"):
        assert_holds(lazuli.load_npz(tmp_path / "a.npz"), arrays | {"swapped": np.array([1, 2], "i2")})
    save(tmp_path / "a.npz")
    assert lazuli.load_npz(tmp_path / "a.npz") == {}


def test_a_damaged_npz_is_refused(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, x=np.full(1000, 0x11223344, ">i4"))
    whole = path.read_bytes()
    path.write_bytes(whole[:3000] + b"?" + whole[3001:])
    with pytest.raises(ValueError, match="'x'.*CRC"):
        lazuli.load_npz(path)

    np.savez_compressed(path, x=np.zeros(3))
    contents = bytearray(path.read_bytes())
    size_at = contents.index(b"PK\1\2") + 24
    contents[size_at : size_at + 4] = (2**31).to_bytes(4, "little")
    path.write_bytes(contents)
    with pytest.raises(ValueError, match="more than its data can hold"):
        lazuli.load_npz(path)


# ---- Every format ----

WRITERS = {
    "safetensors": lambda path, arrays: safetensors.numpy.save_file(arrays, path),
    "npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "gguf": write_gguf,
}


@pytest.mark.parametrize("kind", WRITERS)
def test_a_file_that_changes_later_changes_no_tensor(tmp_path, kind):
    path, arrays = tmp_path / f"a.{kind}", {"x": np.arange(5000, dtype="f4")}
    WRITERS[kind](path, arrays)
    os.utime(path, (0, 0))
    archive = lazuli.Archive(path)
    pending = archive["x"] + 0
    for contents in bytes(path.stat().st_size), b"":
        path.write_bytes(contents)
        with pytest.raises(OSError, match="since it was opened"):
            archive["x"]
    assert_holds({"x": pending}, arrays)


@pytest.mark.parametrize("kind", [*WRITERS, "npy"])
def test_a_pipe_carries_any_format(tmp_path, kind):
    path, arrays = tmp_path / f"a.{kind}", {"x": np.arange(3, dtype="f4")}
    WRITERS.get(kind, lambda path, arrays: np.save(path, arrays["x"]))(path, arrays)
    reading, writing = os.pipe()
    with open(reading, "rb"), open(writing, "wb", buffering=0) as pipe:
        pipe.write(path.read_bytes())
        if kind != "npy":  # which says how long it is, and so loads while the pipe is open
            pipe.close()
        name = f"/dev/fd/{reading}"
        assert_holds({"x": lazuli.load_npy(name)} if kind == "npy" else lazuli.Archive(name), arrays)


def test_large_files_are_not_held_twice(tmp_path):
    megabytes = 64
    for kind, write in WRITERS.items():
        write(tmp_path / f"a.{kind}", {"x": np.ones(megabytes << 20, "int8")})
    program = """
import lazuli, sys
peak = lambda: int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]) >> 10
kept = []
for kind in sys.argv[1:]:
    before = peak()
    kept.append(lazuli.Archive(f"a.{kind}")["x"])
    print(peak() - before)
"""
    environment = os.environ | {"LAZULI_DEVICE": "cpu"}
    growths = subprocess.check_output([sys.executable, "-c", program, *WRITERS], cwd=tmp_path, env=environment).split()
    assert len(growths) == len(WRITERS) and all(int(grown) < 1.25 * megabytes for grown in growths)


def saved(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def zip_of_text(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("notes.txt", "no arrays")


LOADERS = [lazuli.load_npy, lazuli.load_safetensors, lazuli.load_npz, lazuli.load_gguf, lazuli.load_program]
STRANGERS = [
    ("Git LFS pointer", b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 548105171\n"),
    ("PyTorch checkpoint", saved(lambda file: torch.save({"x": torch.ones(1)}, file))),
    ("PyTorch checkpoint", saved(lambda file: torch.save({}, file, _use_new_zipfile_serialization=False))),
    *(("pickle", pickle.dumps(ARRAYS, protocol)) for protocol in range(6)),
    ("zip archive", saved(zip_of_text)),
    ("gzip", gzip.compress(b"x")),
    ("HTML page", b"\xef\xbb\xbf\n<!DOCTYPE HTML>\n<title>404</title>"),
    ("XML document", b"<?xml version='1.0'?><Error/>"),
    ("JSON file", b'{"error": "Repository not found"}'),
    ("empty", b""),
    ("starts with zeros", bytes(1000)),
    ("UTF-16", "{}".encode("utf-16")),
]


@pytest.mark.parametrize(("words", "contents"), STRANGERS, ids=[words for words, _ in STRANGERS])
def test_every_loader_says_what_a_file_is(tmp_path, words, contents):
    (tmp_path / "file").write_bytes(contents)
    for load in LOADERS:
        with pytest.raises(ValueError, match=f"file: it is [^;]*{words}"):
            load(tmp_path / "file")


def test_every_loader_names_the_other_formats_and_a_cut_off_download(tmp_path):
    writers = {"npy": lambda path, arrays: np.save(path, arrays["x"]), **WRITERS}
    for (kind, write), own_loader in zip(writers.items(), LOADERS):
        path = tmp_path / f"a.{kind}"
        write(path, {"x": np.arange(256, dtype="f4")})
        for load in set(LOADERS) - {own_loader}:
            with pytest.raises(ValueError, match=f"(?i)it is an? \\.?{kind} file|holds tensors, but no program"):
                load(path)
        for size in path.stat().st_size - 1, 100, 9, 5:
            os.truncate(path, size)
            with pytest.raises(ValueError, match="cut short"):
                own_loader(path)
    path.write_text("Entry not found")
    with pytest.raises(ValueError, match="text that starts with 'Entry not found'"):
        lazuli.Archive(path)
