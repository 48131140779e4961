"""Writes scikit-learn's 8x8 digits to a folder as .npy files, shuffled and split, for examples/train.c."""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

TRAINING_COUNT = 1408


def export(folder: Path) -> None:
    images, labels = load_digits(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(labels))
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in (("train", order[:TRAINING_COUNT]), ("test", order[TRAINING_COUNT:])):
        np.save(folder / f"{name}_images.npy", (images[rows] / 16).astype(np.float32))
        np.save(folder / f"{name}_labels.npy", labels[rows].astype(np.int64))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: export_digits.py FOLDER")
    export(Path(sys.argv[1]))
