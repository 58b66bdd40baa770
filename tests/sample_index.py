"""The committed index that proves a format version stays readable.

Run this file to write it for the current version. Keep the folders of older versions.
"""

import shutil
from pathlib import Path

import numpy as np

import hashindex as hi
from hashindex.store.manifest import FORMAT_VERSION, WRITER_FOLDER

FOLDER = Path(__file__).parent / "indexes"

# Arithmetic, since a library's random numbers may change.
VECTORS = (np.arange(30 * 6).reshape(30, 6) ** 3 % 101 - 50).astype(np.float32)
NAMES = np.array([f"photo {row} é" for row in range(30)])
ATTRIBUTES = {
    "year": 2000 + np.arange(30) % 5,
    "size": np.arange(30) / 4,
    "kind": np.array(["cat", "dog", ""] * 10),
}
DELETED = [2, 11]


def write(path):
    hasher = hi.LSH(20, random_state=0)
    with hi.build(
        VECTORS, path, hasher=hasher, ids=NAMES, attributes=ATTRIBUTES, tables=2
    ) as index:
        index.delete(NAMES[DELETED])


if __name__ == "__main__":
    target = FOLDER / f"version-{FORMAT_VERSION}"
    shutil.rmtree(target, ignore_errors=True)
    write(target)
    shutil.rmtree(target / WRITER_FOLDER)
