"""A large file is read once into its tensors' own memory, and has no hold on them afterwards."""

import os

import gguf
import lazuli
import numpy as np
import pytest
import safetensors.numpy
from resident import MB, peak_growth, run_alone

ROWS, COLUMNS = 2049, 4097


def weight():
    return np.arange(ROWS * COLUMNS, dtype="float32").reshape(ROWS, COLUMNS)


def write_gguf(path, array):
    writer = gguf.GGUFWriter(path, "test")
    writer.add_tensor("w", array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def write_program(path, array):
    table = lazuli.tensor(array)
    lazuli.save_program(lambda rows: table[rows], (lazuli.arange(3),), path)


def from_archive(load):
    return lambda path: load(path)["w"].__getitem__


# For each file, how to write it, and how to load it as a function from indices to rows.
FILES = {
    "rows.npy": (np.save, lambda path: lazuli.load_npy(path).__getitem__),
    "columns.npy": (
        lambda path, a: np.save(path, np.asfortranarray(a)),
        lambda path: lazuli.load_npy(path).__getitem__,
    ),
    "a.npz": (lambda path, a: np.savez(path, w=a), from_archive(lazuli.load_npz)),
    "a.safetensors": (
        lambda path, a: safetensors.numpy.save_file({"w": a}, path),
        from_archive(lazuli.load_safetensors),
    ),
    "a.gguf": (write_gguf, from_archive(lazuli.load_gguf)),
    "a.program": (write_program, lazuli.load_program),
}


def load_and_spoil(folder):
    array, rows, loaded = weight(), [0, ROWS // 2, ROWS - 1], []
    lazuli.ones(9, 9)[lazuli.tensor([1, 2])].numpy()  # pages the library in
    for name, (_, load) in FILES.items():
        path = os.path.join(folder, name)

        def load_and_use(load=load, path=path):
            loaded.append(load(path))  # kept, so that the next load cannot use its memory
            loaded[-1](lazuli.tensor(rows)).numpy()

        live = lazuli.counters()["live_bytes"]
        assert 0.9 * array.nbytes < peak_growth(load_and_use) < array.nbytes + 12 * MB, name
        assert lazuli.counters()["peak_bytes"] - live < array.nbytes + MB, name
        with open(path, "r+b") as file:
            file.write(bytes(array.nbytes))
        np.testing.assert_array_equal(loaded[-1](lazuli.tensor(rows)).numpy(), array[rows])
        os.truncate(path, 0)
        np.testing.assert_array_equal(loaded[-1](lazuli.tensor(rows)).numpy(), array[rows])


def test_a_file_is_held_once_and_may_then_change(tmp_path):
    for name, (write, _) in FILES.items():
        write(tmp_path / name, weight())
    run_alone(load_and_spoil, str(tmp_path))


@pytest.mark.parametrize("name", ["a.npz", "a.safetensors", "a.gguf"])
def test_an_open_archive_refuses_a_file_that_has_changed(name, tmp_path):
    path, array = tmp_path / name, weight()[:301]
    FILES[name][0](path, array)
    os.utime(path, (0, 0))  # so that a write changes the time, however coarse the clock
    with lazuli.Archive(path) as archive:
        earlier = archive["w"]
        with open(path, "r+b") as file:
            file.seek(array.nbytes // 2)
            file.write(b"changed")
        with pytest.raises(OSError, match="has changed since it was opened"):
            archive["w"]
        os.truncate(path, array.nbytes * 3 // 4)
        os.utime(path, (0, 0))
        with pytest.raises(OSError, match="has shrunk since it was opened"):
            archive["w"]
    np.testing.assert_array_equal(earlier.numpy(), array)
