"""The term that asymmetric scoring adds to each row, as numbers and as bit planes.

Under the inner product it is a factor, the row's scale, which has no planes.
"""

from dataclasses import dataclass

import numpy as np

from hashindex.kernels.hamming.planes import BLOCK_ROWS, NORM_PLANES, PLANE_WORDS
from hashindex.runtime.threads import spans
from hashindex.store.arrays.declaration import Declare, Reader
from hashindex.store.files import BATCH_BYTES, ArrayFile
from hashindex.store.manifest import Manifest
from hashindex.store.output import Output


@dataclass(frozen=True)
class Norms[A: (np.ndarray, ArrayFile)]:
    values: A  # [row]
    planes: A | None  # [block, plane, word]

    @staticmethod
    def declare(array: Declare[A], manifest: Manifest, n_rows: int) -> Norms[A] | None:
        if not manifest.has_norms:
            return None
        if manifest.model and manifest.model.settings.get("metric") == "ip":
            return Norms(array("scales", "float32", (n_rows,)), None)
        return Norms(
            array("norms", "uint16", (n_rows,)),
            array("norm_planes", "uint64", (-(-n_rows // BLOCK_ROWS), NORM_PLANES, PLANE_WORDS)),
        )

    @staticmethod
    def open(reader: Reader, manifest: Manifest, n_rows: int) -> Norms[np.ndarray] | None:
        return Norms.declare(reader.require, manifest, n_rows)

    def write_planes(self: Norms[ArrayFile], output: Output, start: int, stop: int) -> None:
        """Transpose the written norms from `start`, the first row of a block."""
        from hashindex.kernels.vectors.weighted import slice_norms

        if self.planes is None:
            return
        for first, last in spans(stop, BATCH_BYTES // 4, start):
            planes = slice_norms(self.values.read_rows(first, last))
            output.write(self.planes, first // BLOCK_ROWS, planes)
