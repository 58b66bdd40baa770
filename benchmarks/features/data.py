"""The inputs of `benchmarks.features`, generated for one row count when first needed."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

import hashindex as hi
from hashindex.runtime.threads import spans

DIMENSIONS = 16
ATTRIBUTES = ("year", "size", "camera")
CAMERAS = np.array(["Canon EOS R5", "Nikon Z6", "iPhone 15", "Pixel 8", "Sony A7 IV", "unknown"])


class Collection:
    """Photos as a catalogue lists them, and vectors, in memory and as files in `folder`."""

    def __init__(self, n_rows, folder):
        self.n_rows, self.folder = n_rows, folder

    def saved(self, name, array):
        np.save(self.folder / name, array)
        return self.folder / name

    def written(self, name, table):
        pyarrow.csv.write_csv(table, self.folder / name)
        return self.folder / name

    @cached_property
    def codes(self):
        """64 bits, of which 16 are set only a quarter of the time; a tenth are near-copies."""
        rng, n_copies = np.random.default_rng(1), self.n_rows // 10
        words, noise = rng.integers(2**64, size=(2, self.n_rows), dtype=np.uint64)
        words &= noise | np.uint64(0xEEEE_EEEE_EEEE_EEEE)
        flips = np.uint64(1) << rng.integers(64, size=(2, n_copies), dtype=np.uint64)
        copies, originals = rng.integers(self.n_rows, size=(2, n_copies))
        words[copies] = words[originals] ^ flips[0] ^ flips[1]
        return words.view(np.uint8).reshape(-1, 8)

    @cached_property
    def codes_file(self):
        return self.saved("codes.npy", self.codes)

    @cached_property
    def table(self):
        """File names in no order, hex hashes, and an integer, a float and a string attribute."""
        rng = np.random.default_rng(2)
        years = pa.array(rng.integers(2005, 2025, self.n_rows))
        numbers = pa.array(rng.permutation(self.n_rows)).cast(pa.string())
        digits = np.frombuffer(self.codes.tobytes().hex().encode(), "S16")
        return pa.table(
            {
                "file": pc.binary_join_element_wise(
                    "photos/", years.cast(pa.string()), "/IMG_", numbers, ".jpg", ""
                ),
                "phash": pa.array(digits).cast(pa.string()),
                "year": years,
                "size": rng.lognormal(size=self.n_rows).round(3),
                "camera": pa.array(CAMERAS).take(rng.integers(len(CAMERAS), size=self.n_rows)),
            }
        )

    @cached_property
    def table_file(self):
        return self.written("photos.csv", self.table)

    @cached_property
    def numbered(self):
        """The path of an index with automatic ids."""
        return hi.build_from_codes(self.codes, self.folder / "numbered.hx").path

    @cached_property
    def named(self):
        """The path of an index with the table's ids and attributes."""
        if not (path := self.folder / "named.hx").exists():
            attributes = {name: self.table[name] for name in ATTRIBUTES}
            hi.build_from_codes(self.codes, path, ids=self.table["file"], attributes=attributes)
        return path

    @cached_property
    def vectors(self):
        """Around 200 centres, with unequal spreads along the axes."""
        rng = np.random.default_rng(3)
        centres = 2 * rng.standard_normal((200, DIMENSIONS), np.float32)
        spreads = np.geomspace(2, 0.5, DIMENSIONS, dtype=np.float32)
        vectors = rng.standard_normal((self.n_rows, DIMENSIONS), np.float32)
        for start, stop in spans(self.n_rows, 2**16):
            vectors[start:stop] += centres[rng.integers(len(centres), size=stop - start)]
            vectors[start:stop] *= spreads
        return vectors

    @cached_property
    def vectors_file(self):
        return self.saved("vectors.npy", self.vectors)
