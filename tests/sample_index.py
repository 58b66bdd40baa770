"""The committed indexes that prove a format version stays readable.

Run this file to write them for the current version. Keep the folders of older versions.
"""

import shutil
from functools import partial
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


def scattered(n_rows, width):
    """Whole numbers from −512 to 511, which float16 holds exactly."""
    mixed = np.arange(1, n_rows * width + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
    return (mixed >> np.uint64(54)).astype(np.float32).reshape(n_rows, width) - 512


CODES = scattered(2_100, 4).astype(np.int64).astype(np.uint8)
POINTS = scattered(16_500, 4)  # enough for a partition
POINT_KINDS = {"float32": "l2", "float16": "cosine"}  # each stored type's metric


def write_codes(path):
    with hi.build_from_codes(CODES[:2_090], path, ids=np.arange(2_090) * 3) as index:
        index.add(CODES[2_090:], ids=np.arange(2_090, 2_100) * 3)
        index.delete(np.array(DELETED) * 3)


def write_ash(path):
    hi.build(scattered(300, 8), path, hasher=hi.ASH(16)).close()


def write_points(path, kind):
    options = {"hasher": hi.BAE(16), "metric": POINT_KINDS[kind], "store_vectors": kind}
    with hi.build(POINTS[:16_400], path, **options) as index:
        index.add(POINTS[16_400:])
        index.delete(DELETED)


WRITERS = {"lsh": write, "codes": write_codes, "ash": write_ash}
WRITERS |= {kind: partial(write_points, kind=kind) for kind in POINT_KINDS}

if __name__ == "__main__":
    for name, write_index in WRITERS.items():
        if not (target := FOLDER / f"version-{FORMAT_VERSION}" / name).exists():
            write_index(target)
            shutil.rmtree(target / WRITER_FOLDER)
